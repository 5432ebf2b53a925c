"""Carrying out runs in their folders, with progress on the terminal and a clean stop on signals."""

import enum
import shlex
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.console import Console

from mcaurora_jax.algorithm import MCAurora
from mcaurora_jax.errors import as_bad_input
from mcaurora_jax.experiment import devices
from mcaurora_jax.experiment.assembly import assemble
from mcaurora_jax.experiment.folder import PICTURE, SUMMARY, RunFolder
from mcaurora_jax.experiment.memory import check_memory
from mcaurora_jax.experiment.run import Run
from mcaurora_jax.experiment.settings import Settings
from mcaurora_jax.experiment.sweep import plan
from mcaurora_jax.report.pictures import grids_in_text, grids_png
from mcaurora_jax.report.progress import follow
from mcaurora_jax.report.tables import summary_table


class Ending(enum.Enum):
    FINISHED = enum.auto()
    FINISHED_DESPITE_SIGNAL = enum.auto()
    STOPPED = enum.auto()


def sweep(
    sources: Sequence[str | Path],
    seeds: Iterable[int],
    out: str | Path,
    index: int | None = None,
    **changes: Any,
) -> list[Path]:
    """Run each preset or TOML file with each seed, into `out/NAME/seedN`, and return those folders.

    Finished runs are skipped and others resumed. `index` picks one run, and `changes` are settings for all.
    A signal saves the current run and raises KeyboardInterrupt.
    """
    with as_bad_input():
        jobs = plan(sources, seeds, Path(out), changes)
        if index is not None:
            if not 0 <= index < len(jobs):
                raise ValueError(f"index must be from 0 to {len(jobs) - 1} in this sweep, not {index}")
            jobs = [jobs[index]]
        algos = [assemble(job.settings) for job in jobs]
        for job in jobs:
            job.folder.check_free_for(job.settings)
    for algo, (settings, folder) in zip(algos, jobs, strict=True):
        if folder.holds(SUMMARY):
            print(f"{folder.path} is finished")
        elif carry_out(algo, settings, folder, time.monotonic()) != Ending.FINISHED:
            raise KeyboardInterrupt
    return [job.folder.path for job in jobs]


def carry_out(
    algo: MCAurora, settings: Settings, folder: RunFolder, started: float, saved: Settings | None = None
) -> Ending:
    """Start or continue the run in `folder`. If it holds other settings, `saved`, they are replaced."""
    path = folder.path
    console = Console(quiet=not folder.writable, markup=False, emoji=False, highlight=False)
    mesh = devices.whole_mesh()
    with jax.set_mesh(mesh), as_bad_input():  # Some refusals depend on shapes, and must leave no folder.
        check_memory(algo, jax.eval_shape(lambda: algo.empty(jax.random.key(0))))
    with folder.claimed(saved or settings, algo.task), jax.set_mesh(mesh):
        console.print(
            f"Running in {path} on {jax.device_count()} × {jax.devices()[0].device_kind}", soft_wrap=True
        )
        with console.status("Compiling. Later runs with these settings will skip this."):
            run = Run(algo, settings, folder, started)
        with as_bad_input():
            run.load_checkpoint()
        if saved and saved != settings:
            folder.reopen(settings)
        with _stopping_on_signals(run):
            follow(run, console)
        if not run.finished:
            console.print(f"Saved. Continue with: mcaurora resume {shlex.quote(str(path))}", soft_wrap=True)
            return Ending.STOPPED
        _conclude(run, console)
    return Ending.FINISHED_DESPITE_SIGNAL if run.stop_requested else Ending.FINISHED


def _conclude(run: Run, console: Console) -> None:
    containers, elites = run.algo.containers, jax.device_get(run.state.elites)
    cells = containers, elites.fitness, elites.descriptors[np.arange(containers.size), containers.owners]
    run.write_elites()
    run.folder.write(PICTURE, grids_png(*cells))
    with console.status("Evaluating the elites on fresh episodes."):
        summary = run.write_summary()
    if console.color_system:
        console.print(grids_in_text(*cells))
    console.print(summary_table(summary, run.settings.task))
    console.print(f"Results are in {run.folder.path}, with the elites drawn in {PICTURE}", soft_wrap=True)
    console.print(f"Explore them with: mcaurora report {shlex.quote(str(run.folder.path))}", soft_wrap=True)


@contextmanager
def _stopping_on_signals(run: Run) -> Iterator[None]:
    def request_stop(*_: object) -> None:
        run.stop_requested = True
        # Only Ctrl-C escalates: schedulers and wrappers may send SIGTERM twice.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(
            "Saving after this generation. Ctrl-C now quits and keeps the last checkpoint.", file=sys.stderr
        )

    previous = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
