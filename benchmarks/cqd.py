"""Time the CQD scores beside pyribs, and show that their memory stays bounded.

    pip install ribs
    python benchmarks/cqd.py

Both score the same full 50x50 grid on 10,000 targets and 10 weights, from NumPy arrays. pyribs is timed in
both of its precisions, and the speed-up is over the faster. Our first call includes compilation.
"""

import argparse
import time
from functools import partial

import jax
import numpy as np
from ribs.archives import GridArchive, cqd_score
from rich.console import Console
from rich.table import Table

import mcaurora_jax as mc

SIDE, LARGE = 50, 100_000
RANDOM = np.random.default_rng(0)
TARGETS, WEIGHTS = RANDOM.random((10_000, 2)), np.linspace(0, 1, 10)
SETTINGS = {"targets": TARGETS, "fitness_range": (0, 1), "max_distance": 2**0.5}
SCORES = {
    "cqd": partial(mc.cqd, weights=WEIGHTS, **SETTINGS),
    "cqd_threshold": partial(mc.cqd_threshold, radius=0.05, **SETTINGS),
    "cqd_hypervolume": partial(mc.cqd_hypervolume, **SETTINGS),
}


def pyribs(fitness, descriptors, dtype):
    archive = GridArchive(solution_dim=1, dims=(SIDE, SIDE), ranges=[(0, 1)] * 2, dtype=dtype)
    archive.add(fitness[:, None], fitness, descriptors)
    arrays = {"target_points": TARGETS[None].astype(dtype), "penalties": WEIGHTS.astype(dtype)}
    score = partial(cqd_score, archive, iterations=1, obj_min=0, obj_max=1, dist_max=2**0.5, **arrays)
    return lambda: score().mean / (len(TARGETS) * len(WEIGHTS))


def timed(score, clock, calls):
    """The value, and the seconds of the first and of the fastest call."""
    stamps = [clock()]
    for _ in range(calls):
        value = float(score())
        stamps.append(clock())
    return value, stamps[1] - stamps[0], np.diff(stamps).min()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    clock = time.process_time if parser.parse_args().cpu_time else time.perf_counter

    cells = np.indices((SIDE, SIDE)).reshape(2, -1).T
    grid = RANDOM.random(len(cells)), (cells + RANDOM.uniform(0.1, 0.9, cells.shape)) / SIDE
    large = RANDOM.random(LARGE), RANDOM.random((LARGE, 2))

    table = Table("Score", "Elites", "Value", "First call, s", "Fastest, s", "Working MB", "Speed-up")
    peer_seconds = []
    for dtype in (np.float64, np.float32):
        value, first, fastest = timed(pyribs(*grid, dtype), clock, 3)
        peer_seconds.append(fastest)
        table.add_row(
            f"pyribs, {dtype.__name__}", f"{len(cells):,}", f"{value:.6f}", f"{first:.3f}", f"{fastest:.3f}"
        )
    for archive in (grid, large):
        for name, score in SCORES.items():
            value, first, fastest = timed(partial(score, *archive), clock, 3)
            memory = jax.jit(score).lower(*archive).compile().memory_analysis().temp_size_in_bytes / 1e6
            ratio = f"{min(peer_seconds) / fastest:.0f}×" if archive is grid and name == "cqd" else ""
            numbers = (
                f"{len(archive[0]):,}",
                f"{value:.6f}",
                f"{first:.3f}",
                f"{fastest:.3f}",
                f"{memory:.1f}",
            )
            table.add_row(name, *numbers, ratio)
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
