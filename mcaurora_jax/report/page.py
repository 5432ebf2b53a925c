"""A run as one HTML page that needs no network, and its figures as files."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from mcaurora_jax.experiment.folder import METRICS, SUMMARY, RunFolder
from mcaurora_jax.experiment.results import read_metrics, read_summary
from mcaurora_jax.experiment.saved_search import SavedSearch, read_search
from mcaurora_jax.experiment.settings import as_typed
from mcaurora_jax.report import axes, reel, scene
from mcaurora_jax.report.charts import correlation_figure, curves_figure
from mcaurora_jax.report.pictures import COLOURS, figure_bytes, grids_figure
from mcaurora_jax.report.tables import summary_sections
from mcaurora_jax.tasks.walker import BipedalWalker
from mcaurora_jax.tasks.walker_film import Course, film

PAGE, FIGURES = "report.html", "figures"
PAGE_BYTES = 14_500_000
_ASSETS = files("mcaurora_jax.report") / "assets"


def write_report(folder: str | os.PathLike, out: str | os.PathLike | None = None) -> Path:
    """Write `report.html` and `figures/` for the run in `folder`, finished or not. Return the page's path.

    They go into `out`, or else into `folder`. Each walker is filmed on the terrain of `replay`'s seed 0.
    """
    source = RunFolder(Path(folder))
    search, metrics, summary = read_search(source), read_metrics(source), read_summary(source)
    task, grids, elites = search.algo.task, search.algo.containers, search.elites
    parts = _text(source, search, metrics, summary)
    destination = RunFolder(Path(out or folder))
    (destination.path / FIGURES).mkdir(parents=True, exist_ok=True)

    distinct, solutions = axes.distinct_solutions(elites)
    names, meanings = axes.axis_names(grids), axes.axis_meanings(grids, elites)
    captions = axes.axis_captions(grids, meanings, task.feature_names)
    fitness = np.full(grids.size, -np.inf)
    fitness[grids.offsets[elites.container] + elites.cell] = elites.fitness
    figures = {
        "grids": grids_figure(grids, fitness, captions),
        "curves": curves_figure(metrics, search.settings.depot_size),
        "meanings": correlation_figure(meanings, names, task.feature_names, "rank correlation"),
        "correlations": correlation_figure(
            axes.axis_correlations(elites, distinct), names, names, "correlation"
        ),
    }
    parts |= {name: _saved(figure, name, destination) for name, figure in figures.items()}
    data = {
        **_cells(search, distinct, solutions),
        "captions": captions,
        "confirmed": summary and summary.get("best_elite"),
    }
    if isinstance(task, BipedalWalker):
        course = Course.random(0)
        data["scene"] = scene.for_player(course.heights)
        room = PAGE_BYTES - len(_page(parts, data))
        data["reel"] = reel.pack(
            film(task, elites.genomes[distinct], course), len(distinct), task.steps, room
        )
    destination.write(PAGE, _page(parts, data))
    return destination.path / PAGE


def _saved(figure: Figure, name: str, destination: RunFolder) -> str:
    """Write a figure in both formats, and return it as an element of the page."""
    png = figure_bytes(figure, "png")
    figure.set_layout_engine("none")  # The layout is the slow part, and serves both.
    destination.write(f"{FIGURES}/{name}.png", png)
    destination.write(f"{FIGURES}/{name}.pdf", figure_bytes(figure, "pdf"))
    width = round(100 * figure.get_figwidth())
    return f'<img alt="{name}" width="{width}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _text(
    folder: RunFolder, search: SavedSearch, metrics: dict[str, np.ndarray], summary: dict[str, Any] | None
) -> dict[str, str]:
    if not {"generation", "evaluations", "depot_additions", "retrained"} <= metrics.keys():
        raise ValueError(f"{folder.path / METRICS} is empty, or lacks columns that a run writes")
    status = f"{metrics['evaluations'][-1]:,.0f} evaluations after the initial population."
    if summary is None:
        status = f"Unfinished, at {status} The grids are those of the last checkpoint."
        summary = {column: values[-1] for column, values in metrics.items()}
    try:
        scores, yardstick = map(_pairs, summary_sections(summary))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"{folder.path / SUMMARY} must hold a number or null for each score") from None
    return {
        "name": html.escape(folder.path.resolve().name),
        "status": status,
        "scores": scores,
        "yardstick": yardstick,
        "settings": _pairs((setting, as_typed(value)) for setting, value in asdict(search.settings).items()),
    }


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return "".join(
        f"<div><dt>{html.escape(name)}</dt><dd>{html.escape(text)}</dd></div>" for name, text in pairs
    )


def _cells(search: SavedSearch, distinct: np.ndarray, solutions: np.ndarray) -> dict[str, Any]:
    """The elites, for the page's script. Cell n holds the solution in row `distinct[solutions[n]]`."""
    elites = search.elites
    return {
        "shapes": search.algo.containers.shapes,
        "elites": {
            "grid": elites.container.tolist(),
            "cell": elites.cell.tolist(),
            "solution": solutions.tolist(),
            "fitness": elites.fitness.tolist(),
            "descriptors": _four_digits(elites.descriptors),
        },
        "features": _four_digits(elites.features[distinct]),
        "featureNames": search.algo.task.feature_names,
        "palette": [to_hex(colour) for colour in COLOURS(np.linspace(0, 1, COLOURS.N))],
        "emptyColour": to_hex(COLOURS(np.nan)),
    }


def _four_digits(values: np.ndarray) -> list[list[float]]:
    return [[float(f"{value:.4g}") for value in row] for row in values.tolist()]


def _page(parts: dict[str, str], data: dict[str, Any]) -> bytes:
    template, style, player, explorer = (
        (_ASSETS / name).read_text("utf-8") for name in ("page.html", "page.css", "player.js", "explorer.js")
    )
    script = player + explorer
    return (
        Template(template)
        .substitute(
            parts,
            style=style,
            script=script,
            # The page's policy lets this one script run, and nothing load.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
        )
        .encode(errors="replace")
    )
