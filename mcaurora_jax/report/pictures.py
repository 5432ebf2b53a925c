"""Grids as heat maps of fitness, for a file and for the terminal."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.columns import Columns
from rich.text import Text

from mcaurora_jax.containers import Grids

COLOURS = colormaps["viridis"].with_extremes(bad="0.85")


def grids_png(grids: Grids, fitness: np.ndarray) -> bytes:
    """`grids_figure`, with plainly numbered axes."""
    captions = [[f"axis {axis}" for axis in range(axes)] for axes in grids.dimensions]
    return figure_bytes(grids_figure(grids, fitness, captions), "png")


def grids_figure(grids: Grids, fitness: np.ndarray, captions: Sequence[Sequence[str]]) -> Figure:
    """Draw `fitness [cells]`, with empty cells in grey. There is a caption for each axis of each grid."""
    maps, scale = _heat_maps(grids, fitness)
    columns = len(maps) if len(maps) <= 4 else math.ceil(math.sqrt(len(maps)))
    rows = math.ceil(len(maps) / columns)
    figure = Figure(figsize=(3.2 * columns + 1, 3.3 * rows))
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.1)
    for index, (heat, (across, *others)) in enumerate(zip(maps, captions, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1, box_aspect=1 if others else 1 / 6)
        image = axes.imshow(
            heat, cmap=COLOURS, norm=scale, origin="lower", aspect="auto", interpolation="none"
        )
        axes.set_title(f"Grid {index}" + ", best along further axes" * (len(others) > 1), size=11)
        axes.yaxis.set_visible(bool(others))
        for axis, caption in zip((axes.xaxis, axes.yaxis), (across, *others), strict=False):
            axis.set_label_text(caption, size=9, parse_math=False)
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    figure.colorbar(image, ax=figure.axes, label="fitness", shrink=0.8 / rows)
    return figure


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """The content of a "png" or "pdf" file."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()


def grids_in_text(grids: Grids, fitness: np.ndarray) -> Columns:
    """Draw `fitness [cells]` in coloured half blocks, two cells to a character."""
    maps, scale = _heat_maps(grids, fitness)
    pictures = []
    for heat in maps:
        colours = [[to_hex(colour) for colour in row] for row in COLOURS(scale(heat))[::-1]]
        colours.append(["default"] * heat.shape[1])
        picture = Text(no_wrap=True, overflow="crop")
        for upper, lower in zip(colours[::2], colours[1::2], strict=False):
            picture.append_tokens(
                ("▀", f"{top} on {bottom}") for top, bottom in zip(upper, lower, strict=True)
            )
            picture.append("\n")
        pictures.append(picture)
    return Columns(pictures, padding=(0, 2))


def _heat_maps(grids: Grids, fitness: np.ndarray) -> tuple[list[np.ma.MaskedArray], Normalize]:
    """For each grid, the best fitness `[axis 1, axis 0]` over any further axes; and one scale for all."""
    maps = [
        np.ma.masked_invalid(cells.reshape(*(*shape, 1)[:2], -1).max(axis=-1).T)
        for shape, cells in zip(grids.shapes, np.split(fitness, grids.offsets[1:-1]), strict=True)
    ]
    filled = fitness[np.isfinite(fitness)]
    return maps, Normalize(filled.min(), filled.max()) if filled.size else Normalize(0, 1)
