from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import spearmanr
from toy import Rotating, Toy

import mcaurora_jax as mc
from mcaurora_jax.metrics.reevaluation import BatchEvaluator
from mcaurora_jax.metrics.yardstick import _measure, assess, repeatability, yardstick

KEY = jax.random.key(0)


@dataclass(frozen=True)
class Plain(Toy):
    """Gene 4 is the fitness. Evaluations are exact, but for `noise` in fitness and `blur` in observations."""

    noise: float = 0.0
    blur: float = 0.0
    published_features: bool = False

    fitness_range = (-1.0, 1.0)
    feature_grids = ((0, 3), (2, 1))

    def evaluate(self, key, genomes):
        toy = super().evaluate(key, genomes)
        return toy._replace(
            fitness=toy.fitness * 0 + genomes[:, 4] + self.noise * jax.random.normal(key, (len(genomes),)),
            observations=toy.observations + self.blur * jax.random.normal(key, toy.observations.shape),
            features=toy.features / (4 if self.published_features else 1),
        )


def searched(task, descriptors):
    algo = mc.MCAurora(
        task, mc.Grids([(6, 6)] * 2), descriptors, batch_size=64, initial_population=64, depot_size=140
    )
    return algo, jax.jit(algo.init)(KEY)


def test_the_scores_match_plain_loops():
    genomes = np.random.default_rng(0).uniform(-1.3, 1.3, (300, 8)).astype(np.float32)
    scores = yardstick(Plain(invalid_above=1.0), KEY, np.concatenate([genomes, genomes[:9]]), batch_size=128)

    genomes = genomes[genomes[:, -1] <= 1]
    fitness, places = genomes[:, 4], (genomes[:, :4].clip(-1, 1) + 1) / 2
    cells, cqds = {}, []
    targets = np.random.default_rng(1).random((3000, 1, 2))
    for pair in Plain.feature_grids:
        for value, place in zip(fitness, places[:, pair], strict=True):
            cell = pair, *(min(int(25 * along), 24) for along in place)
            cells[cell] = max(value, cells.get(cell, -np.inf))
        distances = np.linalg.norm(places[:, pair] - targets, axis=2) / 2**0.5
        cqds += [((fitness + 1) / 2 - weight * distances).max(1).mean() for weight in np.linspace(0, 1, 10)]
    assert scores.qd_score == pytest.approx(sum((value + 1) / 2 for value in cells.values()), rel=1e-5)
    assert scores.coverage == pytest.approx(100 * len(cells) / 1250)
    assert scores.walking_score == pytest.approx(sum(max(value, 0) for value in cells.values()), rel=1e-5)
    assert scores.best_fitness == pytest.approx(fitness.max())
    assert scores.cqd == pytest.approx(np.mean(cqds), abs=0.005)  # On other random targets.


def test_luck_does_not_raise_the_best_fitness():
    genomes = np.random.default_rng(0).uniform(-1, 1, (300, 8)) * (np.arange(8) != 4)
    evaluator = BatchEvaluator(Plain(noise=1.0, episodes=10), 100)
    best = [
        _measure(evaluator, jax.random.key(seed), np.float32(genomes))[0].best_fitness for seed in range(12)
    ]
    # All are worth 0, and this mean has a deviation of 0.09. The luckiest would give 2.9; a finalist, 0.49.
    assert abs(np.mean(best)) < 0.25


def test_features_are_means_over_all_steps_lived():
    @dataclass(frozen=True)
    class Uneven(Plain):
        feature_grids = ((0,),)

        def evaluate(self, key, genomes):
            # Rows alternate between the two genomes: each lives 1 step at 1 and 3 at −1/3 of its first gene.
            long = jnp.arange(len(genomes)) >= 2
            features = genomes[:, :4] * jnp.where(long, -1 / 3, 1)[:, None]
            return super().evaluate(key, genomes)._replace(features=features, steps=jnp.where(long, 3, 1))

    assert yardstick(Uneven(episodes=5), KEY, [[-0.9] * 8, [0.9] * 8], batch_size=4).coverage == 100 / 25


def test_every_evaluation_is_fresh_and_the_task_is_traced_once(monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(Plain, "evaluate", chex.assert_max_traces(Plain.evaluate, 1))
    genomes = np.arange(5, dtype=np.float32)[:, None] * np.ones(8, np.float32)
    fresh = BatchEvaluator(Plain(noise=0.01, invalid_above=9), 4).repeat(KEY, genomes, 3)
    np.testing.assert_allclose(fresh.fitness, [range(5)] * 3, atol=0.1)
    assert len(np.unique((fresh.fitness - np.arange(5)).round(6))) == 15


def test_a_search_with_published_features_is_judged_on_true_means():
    algo, state = searched(Plain(published_features=True), mc.HandFeatures())
    genomes = np.asarray(state.depot.solutions.genomes)[np.asarray(state.elites.row[state.elites.filled])]
    assessment = assess(algo, state, KEY)
    assert assessment.yardstick == pytest.approx(yardstick(Plain(), KEY, genomes, 64))
    assert assessment.best_elite == genomes[:, 4].argmax()
    assert assessment.descriptor_repeatability == pytest.approx(1)


def test_descriptors_of_noise_do_not_repeat_even_without_a_yardstick():
    class Featureless(Plain):
        feature_grids = ()

    class Squashed(Rotating):
        def describe(self, state, observations, features):
            return super().describe(state, jnp.tanh(observations / 100), features)

    assessment = assess(*searched(Featureless(blur=100), Squashed()), KEY)
    assert assessment.yardstick is None
    assert abs(assessment.descriptor_repeatability) < 0.25


def test_a_search_that_found_nothing_has_no_assessment():
    algo = mc.MCAurora(Plain(), descriptors=Rotating())
    assert assess(algo, jax.jit(algo.empty)(KEY), KEY) == (None, None, None)


def test_repeatability_is_the_mean_of_spearmans_correlations():
    random = np.random.default_rng(0)
    stored = random.integers(0, 9, (50, 3)).astype(float)
    fresh = stored + random.integers(0, 9, (50, 3))
    fresh[:, 2], fresh[0, 1] = 0.1, np.nan
    expected = sum(spearmanr(stored[1:, axis], fresh[1:, axis]).statistic for axis in (0, 1)) / 3
    assert repeatability(stored, fresh) == pytest.approx(expected)


def test_genomes_of_another_task_are_refused():
    with pytest.raises(ValueError, match=r"genomes must have shape \[N, 8\]"):
        yardstick(Plain(), KEY, np.zeros((3, 7)))
