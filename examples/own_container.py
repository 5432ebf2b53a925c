"""Search in a container of your own: rings and sectors of the disc that an arm can reach."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import mcaurora_jax as mc


@dataclass(frozen=True)
class Dartboard(mc.Containers):
    rings: int = 5
    sectors: int = 12

    dimensions = (2,)

    @property
    def sizes(self):
        return (self.rings * self.sectors,)

    def locate(self, descriptors, elites, state):
        """From descriptors [N, 1, 2] in the unit square to cells [N, 1], which are `size` off the board."""
        x, y = jnp.unstack(2 * descriptors - 1, axis=-1)
        radius = jnp.hypot(x, y)
        ring = (radius * self.rings).astype(int)
        sector = jnp.floor(jnp.arctan2(y, x) / (2 * jnp.pi) * self.sectors).astype(int) % self.sectors
        return jnp.where(radius < 1, ring * self.sectors + sector, self.size)


board = Dartboard()
algo = mc.MCAurora(
    mc.tasks.PlanarArm(),
    board,
    mc.HandFeatures(),
    mc.GeneticEmitter(),
    batch_size=100,
    initial_population=100,
    depot_size=1000,
)
keys = jax.random.split(jax.random.key(1), 200)
state, _ = jax.lax.scan(algo.step, algo.empty(jax.random.key(0)), keys)
for ring, filled in enumerate(state.elites.filled.reshape(board.rings, board.sectors)):
    print(f"ring {ring}: {filled.sum()} of {board.sectors} sectors reached")
