"""The soft thresholds of CMA-MAE (Fontaine and Nikolaidis 2023), from which improvement is measured."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mcaurora_jax.emitters.emitter import Archive, Outcome


class Thresholds(NamedTuple):
    """Heights are counted from the lower end of the task's fitness range."""

    heights: Array
    """[cells]"""
    progress: Array
    """The heights' sum, as a share of what it would be if each had reached its cell's elite."""

    @classmethod
    def empty(cls, archive: Archive) -> "Thresholds":
        return cls(jnp.zeros(archive.containers.size, jnp.float32), jnp.float32(0))

    def improvement(self, archive: Archive, outcome: Outcome) -> Array:
        """[N]: fitness above the threshold, averaged over the containers where the child has a cell.

        A child without any cell is measured against the highest threshold.
        """
        located = outcome.cells < len(self.heights)
        heights = jnp.mean(self.heights[outcome.cells], axis=1, where=located)
        return _height(archive, outcome.fitness) - jnp.where(located.any(axis=1), heights, self.heights.max())

    def updated(self, archive: Archive, outcome: Outcome, rate: float) -> "Thresholds":
        """Move a threshold t that k children pass, with mean fitness f, to f + (1 − rate)ᵏ(t − f).

        After a retraining, every threshold stands at the old `progress` towards its cell's new elite.
        """
        bids = jnp.broadcast_to(_height(archive, outcome.fitness)[:, None], outcome.cells.shape)
        passed = jnp.where(bids > self.heights[outcome.cells], outcome.cells, len(self.heights))
        counts, sums = (jnp.zeros_like(self.heights).at[passed].add(each, mode="drop") for each in (1, bids))
        means = sums / jnp.maximum(counts, 1)
        heights = means + jnp.where(counts > 0, (1 - rate) ** counts, 1) * (self.heights - means)

        elites = jnp.maximum(_height(archive, archive.elites.fitness), 0)
        # A threshold can pass its elite only if the cell was dropped, or the child was placed elsewhere.
        heights = jnp.where(outcome.refilled, self.progress * elites, jnp.minimum(heights, elites))
        return Thresholds(heights, jnp.minimum(heights.sum() / jnp.maximum(elites.sum(), 1e-30), 1))


def _height(archive: Archive, fitness: Array) -> Array:
    return fitness - archive.task.fitness_range[0]
