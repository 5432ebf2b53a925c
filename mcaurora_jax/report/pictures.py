"""Grids as heat maps of fitness, for a file and for the terminal."""

import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.columns import Columns
from rich.text import Text

from mcaurora_jax.containers import Grids

_COLOURS = colormaps["viridis"].with_extremes(bad="0.85")


def grids_png(grids: Grids, fitness: np.ndarray) -> bytes:
    """Draw `fitness [cells]`, with empty cells in grey."""
    maps, scale = _heat_maps(grids, fitness)
    columns = len(maps) if len(maps) <= 4 else math.ceil(math.sqrt(len(maps)))
    rows = math.ceil(len(maps) / columns)
    figure = Figure(figsize=(3 * columns + 1, 3.1 * rows), layout="constrained")
    for index, heat in enumerate(maps):
        axes = figure.add_subplot(rows, columns, index + 1, box_aspect=1)
        image = axes.imshow(heat, cmap=_COLOURS, norm=scale, origin="lower", aspect="auto")
        axes.set(title=f"Grid {index}", xlabel="cell along descriptor 0", ylabel="cell along descriptor 1")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    figure.colorbar(image, ax=figure.axes, label="fitness")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    return png.getvalue()


def grids_in_text(grids: Grids, fitness: np.ndarray) -> Columns:
    """Draw `fitness [cells]` in coloured half blocks, two cells to a character."""
    maps, scale = _heat_maps(grids, fitness)
    pictures = []
    for heat in maps:
        colours = [[to_hex(colour) for colour in row] for row in _COLOURS(scale(heat))[::-1]]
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
