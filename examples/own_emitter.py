"""Mix an emitter of your own with a built-in one, and see whose children get in."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import mcaurora_jax as mc


@dataclass(frozen=True)
class Arcs(mc.Emitter):
    """Poses in which every joint but the first has the same angle."""

    def ask(self, state, key, archive, turns):
        low, high = archive.task.genome_bounds
        first, rest = jax.random.uniform(key, (2, len(turns), 1), minval=low, maxval=high)
        return mc.Offspring(jnp.where(jnp.arange(archive.task.genome_size) == 0, first, rest), turns)


emitter = mc.Mix(arcs=(Arcs(), 1), isoline=(mc.GeneticEmitter(variation=mc.IsoLine()), 3))
algo = mc.MCAurora(
    mc.tasks.PlanarArm(), mc.Grids([(25, 25)]), mc.HandFeatures(), emitter, initial_population=100
)
state, info = jax.lax.scan(algo.step, algo.empty(jax.random.key(0)), jax.random.split(jax.random.key(1), 50))
for name, rates in info.acceptance.items():
    print(f"{name}: {rates[-10:].mean():.1%} accepted in the last ten generations")
