"""A redundant planar arm (Cully et al., 2015; Vassiliades and Mouret, 2018)."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mcaurora_jax.sharding import over_devices
from mcaurora_jax.tasks.checks import as_genomes, check_count
from mcaurora_jax.types import Evaluation

FRAMES = 25


@dataclass(frozen=True)
class PlanarArm:
    """An arm of length 1, in equal links. A gene g turns its joint by 2π(g − ½).

    Fitness is minus the standard deviation of the genes, so the best arms curve evenly. The true
    descriptors, the position of the tip in the unit disc, are the hand features.
    """

    joints: int = 12

    genome_bounds: ClassVar = (0.0, 1.0)
    fitness_range: ClassVar = (-0.5, 0.0)
    episodes: ClassVar = 1
    feature_names: ClassVar = ("tip_x", "tip_y")
    feature_ranges: ClassVar = ((-1.0, 1.0),) * 2
    feature_grids: ClassVar = ((0, 1),)

    def __post_init__(self) -> None:
        check_count("joints", self.joints)

    @property
    def genome_size(self) -> int:
        return self.joints

    @functools.partial(jax.jit, static_argnums=0)
    def evaluate(self, key: Array, genomes: ArrayLike) -> Evaluation:
        """Evaluate `genomes [N, joints]`. `observations [N, 2, joints]` are x and y of each link's end."""
        return over_devices(self._evaluate, as_genomes(genomes, self.joints))

    @functools.partial(jax.jit, static_argnums=0)
    def joint_positions(self, genomes: ArrayLike) -> Array:
        """`[N, joints + 1, 2]` for `genomes [N, joints]`: from the base, at (0, 0), to the tip."""
        ends = self._link_ends(as_genomes(genomes, self.joints))
        return jnp.pad(ends.swapaxes(1, 2), ((0, 0), (1, 0), (0, 0)))

    def draw(self, key: Array, genome: Array) -> Array:
        """`[frames, 1, joints + 1, 2]`: the arm bends from straight into the pose of `genome [joints]`."""
        bent = jnp.linspace(0, 1, FRAMES)[:, None]
        return self.joint_positions(0.5 + bent * (genome - 0.5))[:, None]

    def _link_ends(self, genomes: Array) -> Array:
        angles = 2 * jnp.pi * jnp.cumsum(genomes - 0.5, axis=1)
        return jnp.cumsum(jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1), axis=2) / self.joints

    def _evaluate(self, genomes: Array) -> Evaluation:
        ends = self._link_ends(genomes)
        return Evaluation(-genomes.std(axis=1), ends, ends[..., -1], jnp.ones(len(genomes), jnp.int32))
