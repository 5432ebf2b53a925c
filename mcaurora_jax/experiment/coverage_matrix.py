"""Table 4 of the MC-AURORA paper: how well each run's elites cover the descriptors of each other run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcaurora_jax.algorithm import MCAurora
from mcaurora_jax.containers import Elites
from mcaurora_jax.containers.depot import Solutions
from mcaurora_jax.descriptors import HandFeatures
from mcaurora_jax.experiment.assembly import assemble
from mcaurora_jax.experiment.checkpoint import restore
from mcaurora_jax.experiment.folder import CHECKPOINT, RunFolder
from mcaurora_jax.experiment.results import open_arrays
from mcaurora_jax.experiment.settings import Settings
from mcaurora_jax.metrics import kl_coverage, unique_fitness
from mcaurora_jax.metrics.reevaluation import BatchEvaluator


class _Space(NamedTuple):
    """The descriptors of one run, and where its own elites lie in them."""

    settings: Settings
    algo: MCAurora
    model: Any
    reference: np.ndarray


def kl_matrix(folders: Sequence[RunFolder]) -> np.ndarray:
    """[runs, runs]: the KL coverage of each row's elites, in the descriptors and grids of each column.

    Each run needs its checkpoint. An entry is NaN if either run has no elites, or their controllers differ.
    """
    spaces = [_space(folder) for folder in folders]
    evaluator: Callable[..., BatchEvaluator] = cache(BatchEvaluator)
    matrix = np.full((len(folders), len(folders)), np.nan)
    for row, folder in enumerate(folders):
        # Read again, so that only one run's elites are in memory at a time.
        settings, algo, _, stored = _load(folder)
        seen = {algo.task: stored}
        for column, space in enumerate(spaces):
            is_empty = np.isneginf(stored.fitness).all() or np.isnan(space.reference).all()
            if is_empty or settings.hidden != space.settings.hidden:
                continue
            task = algo.task if _suits(settings, space) else space.algo.task
            if task not in seen:
                seen[task] = _evaluated_again(evaluator(task, space.algo.batch_size), stored)
            ranges = [(0, 1)] * space.reference.shape[2] if _is_hand(space.algo) else None
            _, compared = _describe(space.algo, space.model, seen[task])
            matrix[row, column] = kl_coverage(space.reference, compared, ranges)
    return matrix


def _load(folder: RunFolder) -> tuple[Settings, MCAurora, Any, Solutions]:
    """A run's model, and a row for each cell, with a fitness of −inf in all but one of each solution."""
    settings = replace(folder.read_settings(), gpu_kernel=False)  # The same walker, on any machine.
    algo = assemble(settings)
    with open_arrays(folder.path / CHECKPOINT) as arrays:
        state = restore(_empty(algo, jax.random.key(0)), arrays)
    return settings, algo, state.model, _distinct(state.elites, state.depot.solutions)


def _space(folder: RunFolder) -> _Space:
    settings, algo, model, stored = _load(folder)
    return _Space(settings, algo, model, np.asarray(_describe(algo, model, stored)[0]))


def _suits(settings: Settings, space: _Space) -> bool:
    """Whether a run with these `settings` recorded what the descriptors of `space` read."""
    if not _is_hand(space.algo):  # The formula of the hand features leaves the observations as they are.
        settings = replace(settings, published_features=space.settings.published_features)
    return assemble(settings).task == space.algo.task


def _evaluated_again(evaluator: BatchEvaluator, stored: Solutions) -> Solutions:
    kept = np.isfinite(stored.fitness)
    fresh = evaluator.repeat(jax.random.key(0), np.asarray(stored.genomes)[kept], 1)
    rows = np.cumsum(kept) - 1
    return stored._replace(observations=fresh.observations[0][rows], features=fresh.features[0][rows])


def _is_hand(algo: MCAurora) -> bool:
    return isinstance(algo.descriptors, HandFeatures)


_empty = jax.jit(MCAurora.empty, static_argnums=0)


@jax.jit
def _distinct(elites: Elites, depot: Solutions) -> Solutions:
    by_cell = Solutions(*(values[elites.row] for values in depot))
    return by_cell._replace(fitness=unique_fitness(elites.fitness, elites.row))


@partial(jax.jit, static_argnums=0)
def _describe(algo: MCAurora, model: Any, solutions: Solutions) -> tuple[Array, Array]:
    """The descriptors `[N, containers, axes]` of `solutions`, and of those that win a cell of emptied grids.

    Other rows are NaN. One program gives both, so a solution at the reference's extreme never rounds past it.
    """
    described = algo.descriptors.describe(model, solutions.observations, solutions.features)
    offered = jnp.isfinite(solutions.fitness)
    cells = algo.containers.locate(described)
    winners = algo.containers.empty().contest(cells, solutions.fitness, offered[:, None])
    won = jnp.zeros_like(offered).at[winners].set(True, mode="drop")
    if _is_hand(algo):  # The paper counts in all hand-designed grids, even where it searches only the first.
        dimensions = tuple(map(len, algo.task.feature_grids))
        model = algo.descriptors.init(jax.random.key(0), algo.task, dimensions, solutions)  # type: ignore[arg-type]
        described = algo.descriptors.describe(model, solutions.observations, solutions.features)
    return jnp.where(offered[:, None, None], described, jnp.nan), jnp.where(
        won[:, None, None], described, jnp.nan
    )
