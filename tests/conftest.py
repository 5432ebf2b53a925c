"""Fixtures for the tests that start processes, and for those of the report's page."""

import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Starts processes that share a compilation cache, and kills those that outlive the module."""
    cache, started = tmp_path_factory.mktemp("cache"), []

    def start(devices, *arguments, **variables):
        variables |= {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "XDG_CACHE_HOME": str(cache),
        }
        command = [sys.executable, *arguments]
        started.append(
            subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing them takes most of a small report's time."""
    monkeypatch.setattr("mcaurora_jax.report.page.figure_bytes", lambda *_: b"")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, "--disable-gpu", "--no-first-run"]
        )


@pytest.fixture
def tab(browser):
    tab, troubles = browser.new_page(offline=True, viewport={"width": 1300, "height": 1400}), []
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    tab.on("request", lambda request: request.resource_type != "document" and troubles.append(request.url))
    yield tab
    tab.close()
    assert not troubles
