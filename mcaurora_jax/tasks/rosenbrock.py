"""The test function of the CQD paper (Kent et al., 2022), as its first author's BOP-Elites defines it."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mcaurora_jax.tasks.checks import as_genomes
from mcaurora_jax.types import Evaluation


@dataclass(frozen=True)
class Rosenbrock6d:
    """Maximise Σᵢ 100(2xᵢ₊₁ − 2xᵢ²)² + (1 − 2xᵢ)² over [0, 1]⁶. The maximum is 2005, at alternating 0 and 1.

    The hand features are (x₀ + x₁)/2 and (x₂ − 1)².
    """

    genome_size: ClassVar = 6
    genome_bounds: ClassVar = (0.0, 1.0)
    fitness_range: ClassVar = (0.0, 2005.0)
    episodes: ClassVar = 1
    feature_names: ClassVar = ("mean_of_first_two", "squared_gap_of_third")
    feature_ranges: ClassVar = ((0.0, 1.0),) * 2
    feature_grids: ClassVar = ((0, 1),)

    @functools.partial(jax.jit, static_argnums=0)
    def evaluate(self, key: Array, genomes: ArrayLike) -> Evaluation:
        """Evaluate `genomes [N, 6]`. A formula has no behaviour, so `observations [N, 6]` are the genomes."""
        x = as_genomes(genomes, self.genome_size)
        this, following = x[:, :-1], x[:, 1:]
        return Evaluation(
            fitness=jnp.sum(100 * (2 * following - 2 * this**2) ** 2 + (1 - 2 * this) ** 2, axis=1),
            observations=x,
            features=jnp.stack([(x[:, 0] + x[:, 1]) / 2, (x[:, 2] - 1) ** 2], axis=1),
            steps=jnp.ones(len(x), jnp.int32),
        )
