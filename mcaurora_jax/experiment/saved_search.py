"""A run's elites together with the search that found them."""

from typing import NamedTuple

import numpy as np

from mcaurora_jax.algorithm import MCAurora
from mcaurora_jax.experiment.assembly import assemble
from mcaurora_jax.experiment.folder import CONFIG, ELITES, RunFolder
from mcaurora_jax.experiment.results import SavedElites, read_elites
from mcaurora_jax.experiment.settings import Settings


class SavedSearch(NamedTuple):
    settings: Settings
    algo: MCAurora
    elites: SavedElites


def read_search(folder: RunFolder) -> SavedSearch:
    """Read a run, finished or not, and check that its elites fit its settings."""
    settings = folder.read_settings()
    algo, elites = assemble(settings), read_elites(folder)
    grids, rows = algo.containers, len(elites.fitness)
    shapes = {
        "genomes": (rows, algo.task.genome_size),
        "descriptors": (rows, max(grids.dimensions)),
        "features": (rows, len(algo.task.feature_names)),
        "all_descriptors": (rows, sum(grids.dimensions)),
    }
    misfit = f"{folder.path / ELITES} does not fit its {CONFIG}"
    for name, array in elites._asdict().items():
        shape, kind = shapes.get(name, (rows,)), "i" if name in ("container", "cell") else "f"
        if array.shape != shape or array.dtype.kind != kind or not np.isfinite(array).all():
            numbers = "whole" if kind == "i" else "finite floating-point"
            raise ValueError(f"{misfit}: {name} must hold {numbers} numbers in the shape {shape}")
    in_a_grid = (elites.container >= 0) & (elites.container < len(grids)) & (elites.cell >= 0)
    if not in_a_grid.all() or (elites.cell >= np.diff(grids.offsets)[elites.container]).any():
        raise ValueError(f"{misfit}: it has a cell outside the grids")
    return SavedSearch(settings, algo, elites)
