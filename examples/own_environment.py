"""A functional environment as a task: controllers steer a puck, and are told apart by where it stops."""

import jax
import jax.numpy as jnp

import mcaurora_jax as mc


class Puck:
    action_size = 2

    def reset(self, key):
        position = 0.01 * jax.random.normal(key, (2,))
        return position, position  # The observation, and the state.

    def step(self, key, position, action):
        position += 0.05 * action
        return position, position, 1 - jnp.mean(action**2), jnp.abs(position).max() > 1, {}


task = mc.tasks.Environment(
    Puck(),
    steps=30,
    hidden=(4,),
    fitness_range=(0, 30),
    final_features=lambda step: step.observation,
    feature_ranges=[(-1, 1), (-1, 1)],
)

if __name__ == "__main__":
    algo = mc.MCAurora(task, mc.Grids([(10, 10)]), mc.HandFeatures(), batch_size=100, initial_population=100)
    state = jax.jit(algo.empty)(jax.random.key(0))
    state, _ = jax.lax.scan(algo.step, state, jax.random.split(jax.random.key(1), 30))
    print(f"{state.elites.filled.sum()} cells filled; the best return is {state.elites.fitness.max():.1f}")
