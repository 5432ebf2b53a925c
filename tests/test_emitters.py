import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toy import Toy

from mcaurora_jax.containers import Grids
from mcaurora_jax.emitters import GeneticEmitter, Offspring, PolynomialMutation
from mcaurora_jax.emitters.noise import uniform_at

UNLIKELY = 1e-3


def seeds(count):
    return jax.random.bits(jax.random.key(0), (count, 2), jnp.uint32)


def mutated(genomes, bounds=(0, 1), **settings):
    return np.array(
        jax.jit(PolynomialMutation(**settings), static_argnums=2)(seeds(len(genomes)), genomes, bounds)
    )


def deb_mutation(x, u, eta):
    """The textbook formula, for a gene in [−1, 1]."""
    down = (2 * u + (1 - 2 * u) * ((1 - x) / 2) ** (eta + 1)) ** (1 / (eta + 1)) - 1 if u < 0.5 else 0
    up = 1 - (2 * (1 - u) + (2 * u - 1) * ((1 + x) / 2) ** (eta + 1)) ** (1 / (eta + 1)) if u >= 0.5 else 0
    return x + 2 * (down + up)


def test_noise_is_uniform_and_independent_along_and_across_streams():
    draws = np.array(uniform_at(seeds(500), jnp.arange(1000)[None]))
    assert stats.kstest(draws.ravel(), "uniform").pvalue > UNLIKELY
    for pair in [(draws[:, ::2], draws[:, 1::2]), (draws[::2], draws[1::2]), np.split(draws, 2, axis=1)]:
        counts, *_ = np.histogram2d(*map(np.ravel, pair), bins=32, range=[(0, 1)] * 2)
        assert stats.chisquare(counts.ravel()).pvalue > UNLIKELY


@pytest.mark.parametrize(("genes", "probability"), [(8, 0.1), (2804, 0.1), (300, 0.004), (300, 0.6)])
def test_each_gene_mutates_independently(genes, probability):
    children = mutated(jnp.full((3000, genes), 0.5), probability=probability)
    changed = children != 0.5
    assert stats.binomtest(changed.sum(), changed.size, probability).pvalue > UNLIKELY
    assert stats.chisquare(changed.sum(axis=0)).pvalue > UNLIKELY
    assert changed.sum(axis=1).var() == pytest.approx(genes * probability * (1 - probability), rel=0.1)
    assert children[changed].mean() == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize(("genes", "probability", "eta"), [(4, 1.0, 20), (400, 0.1, 20), (400, 0.1, 2.5)])
def test_moves_follow_the_textbook_distribution(genes, probability, eta):
    starts = np.float32([-0.97, 0.3, 0.99])
    parents = jnp.broadcast_to(starts[:, None, None], (3, 1000, genes)).reshape(-1, genes)
    children = mutated(parents, (-1, 1), probability=probability, eta=eta).reshape(3, -1)
    assert np.abs(children).max() <= 1
    for start, values in zip(starts, children, strict=True):
        expected = [deb_mutation(float(start), u, eta) for u in np.linspace(0, 1, 20_000)]
        assert stats.ks_2samp(values[values != start], expected).pvalue > UNLIKELY


def ask(emitter, curiosity):
    """Offspring of three grids, of which the second is empty. Each gene of depot row r is r / 10."""
    grids = Grids([(4,), (2,), (3,)])
    elites = grids.empty()._replace(row=jnp.array([2, -1, 0, 1, -1, -1, -1, 3, -1]))
    genomes = jnp.broadcast_to(jnp.arange(4.0)[:, None] / 10, (4, 8))
    emit = jax.jit(emitter.ask, static_argnums=(2, 3))
    turns = jnp.arange(15_000) % 3
    return jax.device_get(emit(jnp.array(curiosity), jax.random.key(0), Toy(), grids, elites, genomes, turns))


@pytest.mark.parametrize(("selection", "weights"), [("curiosity", [1, 10, 29]), ("uniform", [1, 1, 1])])
def test_parents_come_from_the_container_in_turn_in_proportion_to_their_weight(selection, weights):
    offspring = ask(GeneticEmitter(selection, random_share=0), [1, 10, 29, 5])
    first, empty, third = offspring.parents.reshape(-1, 3).T
    assert stats.chisquare(np.bincount(first), 5000 * np.array(weights) / sum(weights)).pvalue > UNLIKELY
    assert set(empty) == {-1}
    assert set(third) == {3}
    inherited = np.isclose(offspring.genomes, offspring.parents[:, None] / 10)[offspring.parents >= 0]
    assert inherited.mean() == pytest.approx(0.9, abs=0.01)


def test_newcomers_are_uniform_and_take_their_share():
    offspring = ask(GeneticEmitter(random_share=0.25), [1, 1, 1, 1])
    is_new = offspring.parents < 0
    assert stats.binomtest(is_new[offspring.containers != 1].sum(), 10_000, 0.25).pvalue > UNLIKELY
    assert stats.kstest(offspring.genomes[is_new].ravel(), stats.uniform(-1, 2).cdf).pvalue > UNLIKELY


class CuriosityTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_batch_is_summed_before_the_floor_and_children_start_afresh(self):
        offspring = Offspring(None, jnp.array([0, 0, 0, 1, 1, 1, -1]), None)
        accepted = jnp.array([False, False, True, False, False, False, False])
        rows = jnp.array([4, 4, 2, 4, 4, 4, 4])
        curiosity = self.variant(GeneticEmitter().tell)(jnp.array([3, 10, 77, 40]), offspring, accepted, rows)
        assert curiosity.tolist() == [3, 1, 10, 40]
