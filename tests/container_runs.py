"""A short search in each kind of container. Run as a script, it saves their logs in the given folder."""

import sys

import jax
import numpy as np
from toy import Rotating, Toy

import mcaurora_jax as mc
from mcaurora_jax.containers import Grids, Unstructured, Voronoi

KINDS = {
    "grids": Grids([(5,), (2, 3, 2), (1, 1)]),
    "voronoi": Voronoi([5, 12, 1], [1, 3, 2]),
    "unstructured": Unstructured([5, 12, 1], [1, 3, 2], target=0.8),
}
DEPOT = 61
UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""Compiling is nearly all the time that these small cases take."""


def search(containers):
    """What every generation holds. Neither batch nor depot divides among two devices."""
    algo = mc.MCAurora(
        Toy(invalid_above=0.9),
        containers,
        Rotating(retrain_every=12),
        mc.GeneticEmitter("uniform", mc.GaussianMutation()),
        placement="turn",
        batch_size=25,
        initial_population=25,
        depot_size=DEPOT,
    )

    def step(state, key):
        state, info = algo.step(state, key)
        stored = state.depot.solutions
        return state, state.elites._asdict() | {
            "retrained": info.retrained,
            "additions": state.depot.additions,
            "depot_fitness": stored.fitness,
            "described": algo.descriptors.describe(state.model, stored.observations, stored.features),
        }

    def run(key):
        return jax.lax.scan(step, algo.empty(key), jax.random.split(key, 20))[1]

    return jax.jit(run, compiler_options=UNOPTIMISED)(jax.random.key(0))


if __name__ == "__main__":
    for name, containers in KINDS.items():
        np.savez(f"{sys.argv[1]}/{name}.npz", devices=jax.device_count(), **search(containers))
