"""Brax's hopper as a task, which needs the extra `brax`. To search it: `mcaurora run --task hopper`."""

import jax
import numpy as np

import mcaurora_jax as mc

jax.config.update("jax_disable_most_optimizations", True)  # For so few steps, compiling is all the cost.

task = mc.tasks.Brax("hopper", steps=50, hidden=())
genomes = np.random.default_rng(0).uniform(*task.genome_bounds, (1, task.genome_size))
fitness, observations, features, steps = jax.device_get(task.evaluate(jax.random.key(0), genomes))
print(f"A random controller lived {steps[0]} steps and returned {fitness[0]:.1f}")
for name, value in zip(task.feature_names, features[0], strict=True):
    print(f"{name}: {value:.2f}")
