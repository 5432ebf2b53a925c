"""The emitter of the MC-AURORA paper: mutated elites, and a share of new random genomes."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mcaurora_jax.containers.elites import NOBODY, Elites
from mcaurora_jax.containers.layout import Containers
from mcaurora_jax.emitters.noise import as_uniform, uniform_at
from mcaurora_jax.emitters.selection import FIRST_SCORE, spin_roulette, update_curiosity
from mcaurora_jax.emitters.variation import PolynomialMutation
from mcaurora_jax.sharding import current_mesh, in_blocks, over_devices, replicated
from mcaurora_jax.types import Task

CACHED_GENES = 60_000
"""As many as a CPU varies at a time, so that its several passes over them stay in cache."""


class Offspring(NamedTuple):
    """N genomes to evaluate, and where they came from."""

    genomes: Array
    """[N, genome_size]"""
    parents: Array
    """[N], the parent's row in the depot, or -1 for a new random genome."""
    containers: Array
    """[N], the container whose turn it was."""


@dataclass(frozen=True)
class GeneticEmitter:
    """Selects one parent for each child and varies it. Its state is a curiosity score for each depot row."""

    selection: Literal["curiosity", "uniform"] = "curiosity"
    """Whether elites whose children were accepted are chosen more often, or all alike."""
    variation: PolynomialMutation = field(default_factory=PolynomialMutation)
    random_share: float = 0.1
    """The chance that a child is a new uniform genome. It is 1 for an empty container."""

    def __post_init__(self) -> None:
        if self.selection not in ("curiosity", "uniform"):
            raise ValueError(f"selection must be 'curiosity' or 'uniform', not {self.selection!r}")
        if not 0 <= self.random_share <= 1:
            raise ValueError(f"random_share must be from 0 to 1, not {self.random_share}")

    def init(self, depot_size: int) -> Array:
        return jnp.full(depot_size, FIRST_SCORE, jnp.int32)

    def ask(
        self,
        curiosity: Array,
        key: Array,
        task: Task,
        grids: Containers,
        elites: Elites,
        genomes: Array,
        turns: Array,
    ) -> Offspring:
        """Make one child for each container in `turns [N]`, from the depot's `genomes [rows, genes]`."""
        draws = jax.random.bits(key, (4, len(turns)), jnp.uint32)
        parent_draws, newcomer_draws, seeds = draws[0], draws[1], draws[2:].T
        weights = elites.filled * (curiosity[elites.row] if self.selection == "curiosity" else 1)
        cells = spin_roulette(parent_draws, weights, grids.offsets, turns)
        has_parent = (weights[cells] > 0) & (jnp.asarray(grids.owners)[cells] == turns)
        has_parent &= as_uniform(newcomer_draws) >= self.random_share
        parents = replicated(jnp.where(has_parent, elites.row[cells], NOBODY))

        def vary(seeds: Array, parents: Array) -> Array:
            return over_devices(
                partial(self._vary, task), seeds, genomes[jnp.maximum(parents, 0)], parents == NOBODY
            )

        # Several devices would have to exchange parents for every block.
        block = max(1, CACHED_GENES // task.genome_size) if current_mesh().size == 1 else len(turns)
        children = in_blocks(vary, block, seeds, parents)
        return Offspring(children, parents, turns)

    def tell(self, curiosity: Array, offspring: Offspring, accepted: Array, rows: Array) -> Array:
        """Learn which children were `accepted [N]`, and the depot `rows [N]` that they were given."""
        if self.selection == "uniform":
            return curiosity
        return update_curiosity(curiosity, offspring.parents, accepted, rows)

    def _vary(self, task: Task, seeds: Array, parents: Array, is_new: Array) -> Array:
        low, high = task.genome_bounds
        newcomers = low + (high - low) * uniform_at(seeds, jnp.arange(task.genome_size)[None])
        return jnp.where(is_new[:, None], newcomers, self.variation(seeds, parents, task.genome_bounds))
