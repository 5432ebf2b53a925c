"""The quantile transform, against scikit-learn and finite differences."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.preprocessing import QuantileTransformer

from mcaurora_jax.descriptors import fit_quantiles, quantile_transform


def fit_and_transform(samples, count, values):
    return quantile_transform(fit_quantiles(samples, count), values)


jitted = jax.jit(fit_and_transform)


@pytest.mark.parametrize("count", [2, 7, 999, 1000, 1001, 3000])
def test_matches_scikit_learn_whatever_the_padding_holds(count):
    random = np.random.default_rng(count)
    samples = np.stack([random.normal(size=3000), random.exponential(size=3000)], 1).astype(np.float32)
    values = np.concatenate([samples[:100], 3 * random.normal(size=(200, 2)).astype(np.float32)])
    transformer = QuantileTransformer(n_quantiles=min(count, 1000)).fit(samples[:count])
    if count > 1000:
        # scikit-learn 1.10 changed its knots from these, which it had in the paper's time.
        transformer.quantiles_ = np.quantile(samples[:count], transformer.references_, axis=0)
    expected = transformer.transform(values)
    samples[count:] = np.nan
    np.testing.assert_allclose(jitted(samples, count, values), expected, atol=1e-5)


class TestEdges(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_ties_map_to_the_middle_of_their_levels(self):
        samples = jnp.array([1, 1, 1, 2, 3, 3, 3, 4, 5, 5, 5], jnp.float32)
        levels = self.variant(fit_and_transform)(samples, 11, jnp.array([1, 3, 5, 2, 3.5, 0, 6, jnp.nan]))
        np.testing.assert_allclose(levels, [0.1, 0.5, 0.9, 0.3, 0.65, 0, 1, np.nan], atol=1e-6)

    def test_identical_samples_and_a_single_one_map_to_the_middle(self):
        samples = jnp.array([10.0, 10, 0, 0, 0, 0, 0, 0])
        for count in (1, 2):
            np.testing.assert_array_equal(fit_quantiles(samples, count).values, 10)
            np.testing.assert_array_equal(jitted(samples, count, jnp.array([9.0, 10, 11])), [0, 0.5, 1])


@pytest.mark.parametrize("argument", [0, 1], ids=["samples", "values"])
def test_gradient_matches_finite_differences(argument):
    random = np.random.default_rng(0)
    arguments = [random.normal(size=(40, 2)), random.normal(size=(25, 2))]
    direction = random.normal(size=arguments[argument].shape)

    @jax.jit
    def total(samples, values):
        return jnp.sum(quantile_transform(fit_quantiles(samples, 30, size=11), values) ** 2)

    def moved(step):
        return total(
            *(given + step * direction if i == argument else given for i, given in enumerate(arguments))
        )

    with jax.enable_x64():
        slope = np.sum(np.asarray(jax.jit(jax.grad(total, argument))(*arguments)) * direction)
        assert abs(slope) > 0.01
        np.testing.assert_allclose(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-5)
