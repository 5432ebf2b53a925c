"""Any JAX function as a task: throw a ball, steer it in flight, and find every way of doing so cheaply."""

import jax
import jax.numpy as jnp

import mcaurora_jax as mc


def flight(genome):
    thrust = genome.reshape(2, 10)
    path = jnp.cumsum(jnp.cumsum(thrust - jnp.array([[0], [0.3]]), axis=1), axis=1)
    return -jnp.mean(thrust**2), path  # Fitness, and observations [channels, time].


task = mc.tasks.Function(flight, genome_size=20, fitness_range=(-1, 0))

if __name__ == "__main__":
    algo = mc.MCAurora(task, mc.Grids([(10, 10)]), mc.PCA(period=200), batch_size=100, initial_population=200)
    state = jax.jit(algo.empty)(jax.random.key(0))
    state, _ = jax.lax.scan(algo.step, state, jax.random.split(jax.random.key(1), 100))
    print(f"{state.elites.filled.sum()} cells filled; the best fitness is {state.elites.fitness.max():.3f}")
