"""Write a descriptor model: this one takes as axes the observations that vary most."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import mcaurora_jax as mc


@dataclass(frozen=True)
class MostVaried(mc.LearnedDescriptors):
    """The base class scales the observations, spreads the latents over [0, 1] and schedules the refits."""

    def untrained(self, key, shapes):
        return jnp.zeros(shapes.used.shape, int)  # One column for each container and axis.

    def learn(self, key, state, observations, count):
        flat = observations.reshape(len(observations), -1)
        variances = flat.var(axis=0, where=jnp.arange(len(flat))[:, None] < count)
        columns = jnp.argsort(-variances)[: state.used.size].reshape(state.used.shape)
        return columns, mc.Losses(jnp.float32(jnp.nan), jnp.float32(jnp.nan))

    def encode(self, state, observations):
        return observations.reshape(len(observations), -1)[:, state.variables]


algo = mc.MCAurora(
    task=mc.tasks.PlanarArm(),
    containers=mc.Grids([(10, 10)] * 2),
    descriptors=MostVaried(transform="quantile", period=300),
    emitter=mc.GeneticEmitter(),
    batch_size=100,
    initial_population=500,
    depot_size=1000,
)
keys = jax.random.split(jax.random.key(0), 50)
state, info = jax.jit(lambda: jax.lax.scan(algo.step, algo.empty(keys[0]), keys[1:]))()
print(f"After {info.retrained.sum()} fits, the axes are the columns {state.model.variables.tolist()}.")
print(f"{state.elites.filled.sum()} of {algo.containers.size} cells are filled.")
