"""Following a run from the terminal."""

import math

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mcaurora_jax.experiment.run import Run


def follow(run: Run, console: Console) -> None:
    """Drive `run` behind a progress bar. A log file gets a line for each twentieth of the run instead."""
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        disable=not console.is_terminal,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=math.inf,  # Trainings are rare and long, so use the whole run's pace.
    )
    with bar:
        line = bar.add_task(_status(run), total=run.total_batches, completed=run.log.batches)
        for info in run.batches():
            status = _status(run)
            bar.update(line, advance=1, description=status)
            if math.isfinite(info.losses.training):
                console.print(
                    f"Trained on {int(run.state.depot.used_rows):,} solutions: "
                    f"loss {info.losses.training:.4g}, held out {info.losses.validation:.4g}"
                )
            if bar.disable and run.log.batches % math.ceil(run.total_batches / 20) == 0:
                left = bar.tasks[0].time_remaining
                console.print(
                    f"{run.log.batches / run.total_batches:4.0%} {status}"
                    + (f", {left} s left" if left else "")
                )


def _status(run: Run) -> str:
    status = "Initial population"
    if run.log.rows:
        status = "Generation {generation}: coverage {coverage:.1f}%, best {best_fitness:.1f}".format(
            **run.log.rows[-1]
        )
    return f"{status}, {run.log.invalid:,} invalid" if run.log.invalid else status
