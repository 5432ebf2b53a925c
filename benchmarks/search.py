"""Time a generation of selection, variation and insertion beside QDax and pyribs.

    pip install ribs && pip install --no-deps qdax
    python benchmarks/search.py

All three run MAP-Elites on one 50x50 grid, in float32, on a task that costs next to nothing, with uniform
selection. pyribs has no polynomial mutation and no Sobol sampling, so it gets them here, from NumPy and
SciPy. Its strategies run without bounds, which it would keep by resampling. A strategy has a line for each
100 children. Compilation is not timed. The JAX libraries run inside one `scan` with their state donated and
the same compiler options, and compute no metrics.
"""

import argparse
import time
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from qdax.core.containers.mapelites_repertoire import compute_euclidean_centroids
from qdax.core.emitters.mutation_operators import isoline_variation, polynomial_mutation
from qdax.core.emitters.standard_emitters import MixingEmitter
from qdax.core.map_elites import MAPElites
from ribs.archives import GridArchive
from ribs.emitters import EmitterBase, EvolutionStrategyEmitter, GaussianEmitter, IsoLineEmitter
from ribs.schedulers import Scheduler
from scipy.stats import qmc

import mcaurora_jax as mc

GRID = (50, 50)
INITIAL = 2000
PROBABILITY, ETA = 0.1, 20.0
ISO_SIGMA, LINE_SIGMA = 0.01, 0.1
THRESHOLD_RATE = 0.01

genetic = partial(mc.GeneticEmitter, "uniform", random_share=0)
EMITTERS = {  # Our sigmas are shares of the range, which is 2.
    "polynomial": genetic(mc.PolynomialMutation(PROBABILITY, ETA)),
    "gaussian": genetic(mc.GaussianMutation(ISO_SIGMA / 2)),
    "isoline": genetic(mc.IsoLine(ISO_SIGMA / 2, LINE_SIGMA)),
    "sobol": mc.SobolEmitter(),
    "open-es": mc.StrategyEmitter("Open_ES", "fitness", 100, sigma=0.05),
    "sep-cma-mae": mc.StrategyEmitter(
        "Sep_CMA_ES", "improvement", 100, sigma=0.05, threshold_rate=THRESHOLD_RATE
    ),
}


def score(genomes):
    """Fitness and descriptors, for NumPy and JAX arrays alike."""
    return -(genomes[:, :8] ** 2).sum(axis=1), genomes[:, :2]


@dataclass(frozen=True)
class Sphere:
    genome_size: int
    genome_bounds = (-1.0, 1.0)
    fitness_range = (-8.0, 0.0)
    episodes = 1
    feature_names = ("x", "y")
    feature_ranges = ((-1.0, 1.0),) * 2
    feature_grids = ((0, 1),)

    def evaluate(self, key, genomes):
        fitness, features = score(genomes)
        return mc.Evaluation(fitness, features[:, :, None], features, jnp.zeros(len(genomes), int))


def scanned(step, state, generations):
    """A function that advances `state` by `generations`, with new keys each time."""

    @partial(jax.jit, donate_argnums=0, compiler_options=mc.compiler_options())
    def advance(state, key):
        key, *_ = keys = jax.random.split(key, 1 + generations)
        return jax.lax.scan(lambda state, key: (step(state, key), None), state, keys[1:])[0], key

    carry = state, jax.random.key(1)

    def run():
        nonlocal carry
        carry = jax.block_until_ready(advance(*carry))

    return run


def ours(name, genes, batch, generations):
    algo = mc.MCAurora(
        Sphere(genes),
        mc.Grids([GRID]),
        mc.HandFeatures(),
        EMITTERS[name],
        placement="turn",
        batch_size=batch,
        initial_population=INITIAL,
        depot_size=10_000,
    )
    return scanned(lambda *args: algo.step(*args)[0], jax.jit(algo.init)(jax.random.key(0)), generations)


def qdax(name, genes, batch, generations):
    bounds = {"minval": -1.0, "maxval": 1.0}
    emitter = MixingEmitter(
        mutation_fn=partial(
            polynomial_mutation, proportion_to_mutate=max(PROBABILITY, 1 / genes), eta=ETA, **bounds
        ),
        variation_fn=partial(isoline_variation, iso_sigma=ISO_SIGMA, line_sigma=LINE_SIGMA, **bounds),
        variation_percentage=float(name == "isoline"),
        batch_size=batch,
    )
    algo = MAPElites(lambda genomes, key: (*score(genomes), {}), emitter, lambda repertoire: {})
    genomes = jax.random.uniform(jax.random.key(0), (INITIAL, genes), **bounds)
    state = algo.init(genomes, compute_euclidean_centroids(GRID, **bounds), jax.random.key(2))[:2]
    return scanned(lambda state, key: algo.update(*state, key)[:2], state, generations)


class PolynomialEmitter(EmitterBase):
    def __init__(self, archive, batch):
        super().__init__(
            archive, solution_dim=archive.solution_dim, bounds=None, lower_bounds=None, upper_bounds=None
        )
        self.batch, self.random = batch, np.random.default_rng(0)

    def ask(self):
        children = self.archive.sample_elites(self.batch)["solution"]
        genes = children.reshape(-1)
        gaps = self.random.standard_exponential(int(1.05 * PROBABILITY * genes.size) + 50, np.float32)
        chosen = np.cumsum((gaps / np.float32(-np.log1p(-PROBABILITY))).astype(np.int64) + 1) - 1
        chosen = chosen[: np.searchsorted(chosen, genes.size)]
        values, draws = genes[chosen], 2 * self.random.random(len(chosen), np.float32) - 1
        direction, u = np.sign(draws), np.abs(draws)
        share = 1 - (u + (1 - u) * ((1 + direction * values) / 2) ** (ETA + 1)) ** (1 / (ETA + 1))
        genes[chosen] = np.clip(values + 2 * direction * share, -1, 1)
        return children


class SobolEmitter(PolynomialEmitter):
    @cached_property
    def sequence(self):
        return qmc.Sobol(self.solution_dim, scramble=False)

    def ask(self):
        return 2 * self.sequence.random(self.batch).astype(np.float32) - 1


def pyribs(name, genes, batch, generations):
    grid = partial(GridArchive, solution_dim=genes, dims=GRID, ranges=[(-1, 1)] * 2, dtype=np.float32, seed=0)
    soft = name == "sep-cma-mae"
    archive = grid(learning_rate=THRESHOLD_RATE, threshold_min=-8) if soft else grid()
    genomes = np.random.default_rng(0).uniform(-1, 1, (INITIAL, genes)).astype(np.float32)
    archive.add(genomes, *score(genomes))
    common = {"batch_size": batch, "bounds": [(-1, 1)] * genes, "x0": np.zeros(genes)}

    def lines(**options):
        options |= {"x0": np.zeros(genes), "sigma0": 0.1, "batch_size": 100, "restart_rule": "basic"}
        return [
            EvolutionStrategyEmitter(archive, selection_rule="mu", **options) for _ in range(batch // 100)
        ]

    emitters = {
        "polynomial": lambda: [PolynomialEmitter(archive, batch)],
        "gaussian": lambda: [GaussianEmitter(archive, sigma=ISO_SIGMA, **common)],
        "isoline": lambda: [IsoLineEmitter(archive, iso_sigma=ISO_SIGMA, line_sigma=LINE_SIGMA, **common)],
        "sobol": lambda: [SobolEmitter(archive, batch)],
        "open-es": lambda: lines(es="openai_es", ranker="obj"),
        "sep-cma-mae": lambda: lines(es="sep_cma_es", ranker="imp"),
    }[name]()
    scheduler = Scheduler(archive, emitters, result_archive=grid() if soft else None)

    def run():
        for _ in range(generations):
            scheduler.tell(*score(scheduler.ask()))

    return run


def milliseconds(contenders, genes, batch, clock, repeats=3):
    """The best time for a generation of each. They take turns, so that a busy spell slows them alike."""
    generations = max(3, min(100, 3_000_000 // (batch * (genes + 500))))
    runs = [contender(genes, batch, generations) for contender in contenders]
    seconds = np.zeros((1 + repeats, len(runs)))
    for repeat, index in np.ndindex(seconds.shape):
        start = clock()
        runs[index]()
        seconds[repeat, index] = clock() - start
    return 1000 * seconds[1:].min(axis=0) / generations


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--emitters", nargs="+", choices=EMITTERS, default=list(EMITTERS))
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    print(f"Milliseconds a generation, on {jax.device_count()} × {jax.devices()[0].device_kind}")
    for name in arguments.emitters:
        libraries = (ours, pyribs, qdax) if name in ("polynomial", "isoline") else (ours, pyribs)
        for genes, batch in [(8, 100), (8, 5000), (2804, 100), (2804, 1000)]:
            times = milliseconds([partial(library, name) for library in libraries], genes, batch, clock)
            each = ", ".join(
                f"{one.__name__} {spent:.3g}" for one, spent in zip(libraries, times, strict=True)
            )
            print(
                f"{name}, {genes} genes, batch {batch}: {each}; ratio {min(times[1:]) / times[0]:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
