import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from jointmix.inference.delta import Wald
from jointmix.inference.multiplicity import adjusted


def family(weights, statistics, df):
    """Contrasts of independent means with equal variances."""
    slopes = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    size = len(weights)
    return Wald(np.resize(statistics, size).astype(float), np.ones(size), np.full(size, float(df)), slopes)


def all_pairs(count):
    earlier, later = np.triu_indices(count, 1)
    return np.eye(count)[later] - np.eye(count)[earlier]


@pytest.mark.parametrize(("count", "df"), [(3, 2), (4, 7.3), (12, 40), (5, np.inf)])
def test_tukey_is_the_studentised_range(count, df):
    wald = family(all_pairs(count), [0.3, 2.1, 4.5], df)
    p_values, critical = adjusted(wald, len(wald.values), "tukey", 0.9)
    exact = stats.studentized_range(count, df)
    np.testing.assert_allclose(p_values[:3], exact.sf(np.sqrt(2) * wald.values[:3]), rtol=1e-4)
    assert exact.sf(np.sqrt(2) * critical[0]) == pytest.approx(0.1, rel=1e-4)
    sampled = adjusted(wald, len(wald.values), "dunnett", 0.9)
    np.testing.assert_allclose(sampled[0], p_values, rtol=0.01)
    np.testing.assert_allclose(sampled[1], critical, rtol=0.002)


@pytest.mark.parametrize("size", [0.5, 2.4, 5])
def test_dunnett_against_its_one_dimensional_integral(size):
    def inside(control):
        return (
            stats.norm.pdf(control)
            * np.diff(stats.norm.cdf(control + np.sqrt(2) * size * np.array([-1, 1])))[0] ** 4
        )

    found = adjusted(family(all_pairs(5)[:4], [size], np.inf), 4, "dunnett", 0.95)[0][0]
    assert found == pytest.approx(1 - integrate.quad(inside, -9, 9, epsabs=1e-13)[0], rel=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-40, 40), min_size=6, max_size=6), st.floats(1, 500))
def test_adjusted_values_lie_between_plain_and_bonferroni(statistics, df):
    wald = family(all_pairs(4), statistics, df)
    least, most = (np.array(adjusted(wald, 6, adjust, 0.95)) for adjust in ("none", "bonferroni"))
    for adjust in ("tukey", "holm"):
        found = np.array(adjusted(wald, 6, adjust, 0.95))
        assert (found >= least * (1 - 1e-6)).all()
        assert (found <= most * (1 + 1e-6)).all()
    p_values, critical = adjusted(wald, 6, "tukey", 0.95)
    np.testing.assert_array_equal(p_values < 0.05, np.abs(statistics) > critical)
