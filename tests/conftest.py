"""Fixtures for the tests of the report's page."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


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
