"""KL coverage, against NumPy's histograms and SciPy's relative entropy in double precision."""

import chex
import jax
import numpy as np
import pytest
from scipy.stats import entropy

from mcaurora_jax.metrics import kl_coverage


def equation(reference, compared, ranges):
    total = 0
    for container, box in enumerate(ranges):
        counts = [np.histogramdd(each[:, container], 10, box)[0].ravel() for each in (reference, compared)]
        total += entropy(*(np.where(each == 0, 1e-100, each) for each in counts))
    return total


class TestKLCoverage(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_follows_the_equation_and_skips_empty_rows(self):
        score = self.variant(kl_coverage)
        for seed in range(8):
            random = np.random.default_rng(seed)
            reference = random.normal(size=(300, 3, 2)).astype(np.float32)
            compared = random.normal(0.5, 1.5, (200, 3, 2)).astype(np.float32)
            padded = [np.concatenate([each, np.full((5, 3, 2), np.nan)]) for each in (reference, compared)]
            extremes = np.stack([reference.min(0), reference.max(0)], 2).astype(float)
            given = np.stack([-1 - random.random((3, 2)), 1 + random.random((3, 2))], 2)
            np.testing.assert_allclose(score(*padded), equation(reference, compared, extremes), rtol=1e-5)
            np.testing.assert_allclose(score(*padded, given), equation(reference, compared, given), rtol=1e-5)


def test_a_set_is_like_itself_and_a_constant_axis_changes_nothing():
    reference, compared = np.random.default_rng(0).random((2, 50, 1))
    assert kl_coverage(reference, reference) == 0
    widened = [np.pad(each, [(0, 0), (0, 1)]) for each in (reference, compared)]
    np.testing.assert_allclose(kl_coverage(*widened), kl_coverage(reference, compared), rtol=1e-6)


def test_a_set_wholly_outside_is_as_unlike_as_can_be():
    np.testing.assert_allclose(kl_coverage([[0.5]], [[7.0]], [(0, 1)]), 100 * np.log(10), rtol=1e-6)


def test_an_empty_reference_raises_or_gives_nan_under_jit():
    nothing, something = np.full((3, 2), np.nan), np.ones((3, 2))
    with pytest.raises(ValueError, match="reference has no finite descriptor"):
        kl_coverage(nothing, something)
    assert np.isnan(jax.jit(kl_coverage)(nothing, something))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3), np.ones(3)), r"reference must have shape \[N, M, D\]"),
        ((np.ones((3, 4, 2)), np.ones((3, 2))), r"compared must have shape \[N, 4, 2\]"),
        ((np.ones((3, 2)), np.ones((3, 2)), [(0, 1)]), r"ranges must have shape \[1, 2, 2\] or \[2, 2\]"),
        ((np.ones((3, 9)), np.ones((3, 9))), "not 10 along each of 9 axes"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kl_coverage(*arguments)
