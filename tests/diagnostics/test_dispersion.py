"""The dispersion check and Pearson residuals."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jointmix as jm
from jointmix.likelihood.families.family import Predictors
from jointmix.prediction.means import Scale
from tests.support import GLMM_KINDS, fit_of

FORMULAS = {"binomial": "cbind(y, 12 - y) ~ C(kind) + (1 | block)", "poisson": "y ~ C(kind) + (1 | block)"}


def trial(family, seed, noise):
    """Sixteen kinds in four blocks, with `noise` as the SD of each plot's own effect."""
    rng, (block, kind) = np.random.default_rng(seed), np.divmod(np.arange(64), 16)
    eta = 0.5 * rng.normal(size=16)[kind] + 0.3 * rng.normal(size=4)[block] + noise * rng.normal(size=64)
    y = rng.binomial(12, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(2 + eta / 1.5))
    return pd.DataFrame({"block": block, "kind": kind, "y": y})


def dispersion(fit):
    return fit.check_model().set_index("check").loc["dispersion"]


@pytest.mark.parametrize("family", FORMULAS)
def test_overdispersion_in_few_groups_is_flagged(family):
    fits = [jm.glmm(FORMULAS[family], trial(family, seed, 0.9), family) for seed in range(10)]
    assert sum(dispersion(fit).flagged for fit in fits) >= 9


@pytest.mark.parametrize("family", FORMULAS)
def test_the_p_value_is_uniform_under_the_model(family):
    fits = [jm.glmm(FORMULAS[family], trial(family, seed, 0), family) for seed in range(60)]
    tables = [fit.check_model().set_index("check") for fit in fits]
    # A quarter of the rows go on fixed effects, so the residuals are too small for the other checks too.
    assert sum(table.flagged.any() for table in tables) <= 2
    p_values = np.array([table.p_value["dispersion"] for table in tables])
    assert (p_values < 0.01).sum() <= 2
    assert 0.3 < (p_values < 0.5).mean() < 0.7


def test_only_counts_with_no_spread_of_their_own_are_checked():
    kinds = ["logit", "probit", "negative_binomial", "inflated_poisson", "count"]
    checked = ["dispersion" in set(fit_of(kind).check_model().check) for kind in kinds]
    assert checked == [False, True, False, True, True]
    assert dispersion(fit_of("inflated_poisson")).flagged


@pytest.mark.parametrize("kind", GLMM_KINDS)
def test_variances_are_those_of_the_samples(kind):
    estimates, count = fit_of(kind)._estimates, 200_000
    submodel, ones = estimates.model.submodels[0], np.ones(count)
    dispersions = [one.coefficients for one in submodel.auxiliary if one.role != "zero"]
    auxiliary = [*estimates.natural[np.concatenate([submodel.thresholds, *dispersions])]]
    if kind == "student_t":
        auxiliary[1] = np.log(8)
    auxiliary += [-0.5] * bool(submodel.family.zeros)
    at = Predictors(0.4 * ones, ones * (5 if kind == "probit" else 1), tuple(one * ones for one in auxiliary))
    values = submodel.family.sample(np.random.default_rng(0), at)
    values = submodel.ordered.scores[values] if submodel.ordered else values / at.size
    expected = submodel.variance(Scale.of(submodel).mean(at), at)
    assert values.var() == pytest.approx(expected[0], rel=0.03)
    assert 0.6 < fit_of(kind).residuals("pearson").residual.std() < 1.4


def test_pearson_residuals_of_counts():
    data = trial("binomial", 0, 0)
    table = jm.glmm(FORMULAS["binomial"], data, "binomial").residuals("pearson")
    expected = (data.y - 12 * table.fitted) / np.sqrt(12 * table.fitted * (1 - table.fitted))
    np.testing.assert_allclose(table.residual, expected)
    table = fit_of("count").residuals("pearson")
    np.testing.assert_allclose(table.residual, (table.observed - table.fitted) / np.sqrt(table.fitted))
