"""Show how time and memory grow at ten times the paper's batch, cells and depot, and at 100 containers.

    python benchmarks/growth.py [PRESET ...]

The task has the walker's genes and observations and costs next to nothing, so the search is all that is
timed. A generation includes the metrics that a run logs. The refit is that of a full depot, with one epoch
for autoencoders. Memory is XLA's count of the state and of a step's working space.
"""

import argparse
import time
from dataclasses import replace

import jax
import jax.numpy as jnp

import mcaurora_jax as mc

BASE = {"batch_size": 1000, "grids": [(25, 25)] * 4, "depot_size": 30_000}
CASES = {
    "the paper's sizes": {},
    "10 × batch": {"batch_size": 10_000},
    "10 × cells": {"grids": [(79, 79)] * 4},
    "10 × depot": {"depot_size": 300_000},
    "10 × all three": {"batch_size": 10_000, "grids": [(79, 79)] * 4, "depot_size": 300_000},
    "100 containers": {"grids": [(5, 5)] * 100},
}


class Instant(mc.tasks.BipedalWalker):
    def evaluate(self, key, genomes):
        causes = genomes[:, :240].reshape(-1, 24, 10) + genomes[:, 240:264, None] * jnp.arange(10.0) / 3
        observations = jnp.tile(causes, (1, self.episodes, 1))
        return mc.Evaluation(
            -genomes[:, :8].sum(1), observations, genomes[:, :12], jnp.ones(len(genomes), int)
        )


def measured(preset, sizes):
    """Seconds to compile, for a generation and for a refit; and gigabytes."""
    algo = mc.preset(preset, **sizes, initial_population=sizes["depot_size"], period=10**9, epochs=1)
    algo = replace(algo, task=Instant(episodes=5))

    def step(state, key):
        state, _ = algo.step(state, key)
        return state, mc.measure(algo, state)

    state, keys = jax.jit(algo.empty)(jax.random.key(0)), jax.random.split(jax.random.key(1), 1000)
    start = time.perf_counter()
    compiled = (
        jax.jit(step, donate_argnums=0, compiler_options=mc.compiler_options())
        .lower(state, keys[0])
        .compile()
    )
    compiling, times = time.perf_counter() - start, []
    for key in keys[: algo.initial_batches + 5]:
        start = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(state, key))
        times.append(time.perf_counter() - start)
    memory, generation = compiled.memory_analysis(), min(times[-5:])
    gigabytes = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9
    return compiling, generation, times[-6] - generation, gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("presets", nargs="*", default=["qt-reco-4-ns", "default"], metavar="PRESET")
    presets = parser.parse_args().presets
    mc.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    for preset in presets:
        print(
            f"{preset:18}", *(f"{title:>16}" for title in ("Compiling, s", "Generation, s", "Refit, s", "GB"))
        )
        base = None
        for name, changes in CASES.items():
            figures = measured(preset, BASE | changes)
            base = base or figures
            cells = (f"{own:.3g} ({own / usual:.1f}×)" for own, usual in zip(figures, base, strict=True))
            print(f"{name:18}", *(f"{cell:>16}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
