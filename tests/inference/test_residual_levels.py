"""Small-sample rules and starts under `residual`, and the false alarms of the serial checks."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm

US = "us(visit | id)"
AR1 = "ar1(visit | id)"


def series(seed, n_subjects, n_visits, cor):
    visits = np.arange(n_visits)
    root = np.linalg.cholesky(cor ** np.abs(visits[:, None] - visits))
    y = np.random.default_rng(seed).normal(size=(n_subjects, n_visits)) @ root.T
    subject, visit = np.divmod(np.arange(y.size), n_visits)
    return pd.DataFrame({"id": subject, "visit": visit, "y": y.ravel()})


def alternating(seed, n_complete):
    table = series(seed, 20, 6, -0.6)
    return table[(table.visit % 2 == table.id % 2) | (table.id < n_complete)]


def test_the_default_f_test_of_a_complete_mmrm_is_hotellings():
    table = series(0, 10, 4, 0.6)
    changes = np.diff(table.y.to_numpy().reshape(10, 4))
    mean = changes.mean(axis=0)
    f_value = 10 * mean @ np.linalg.solve(np.cov(changes.T), mean) * 7 / (3 * 9)
    found = jm.glmm("y ~ C(visit)", table, residual=US).anova().iloc[0]
    assert [found.f_value, found.df_den] == pytest.approx([f_value, 7], rel=1e-3)


def test_a_correlations_interval_touches_zero_when_pearsons_test_does():
    table = series(1, 10, 2, 0.6)
    p_value = stats.pearsonr(*table.y.to_numpy().reshape(10, 2).T).pvalue
    found = jm.glmm("y ~ C(visit)", table, residual=US).tidy(1 - p_value).iloc[-1]
    assert found.ci_low == pytest.approx(0, abs=1e-3)


def test_compound_symmetry_within_us_has_nearly_boxs_correction():
    table = series(2, 20, 4, 0.5)
    fits = [jm.glmm("y ~ C(visit)", table, residual=one) for one in ("cs(visit | id)", US)]
    test = jm.compare(*fits).iloc[1]
    box = 1 - 4 * 5**2 * 5 / (6 * 19 * 3 * 16)
    assert stats.chi2.isf(test.p_value, 8) == pytest.approx(box * test.statistic, rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_either_sign_of_ar1_is_found_from_a_few_odd_lags(seed):
    table = alternating(seed, 1)
    mirror = table.assign(y=table.y * (-1) ** table.visit)
    one, other = (jm.glmm("y ~ C(visit)", rows, residual=AR1) for rows in (table, mirror))
    assert one.params["residual: cor"] == pytest.approx(-other.params["residual: cor"], abs=1e-3)


def test_even_lags_alone_do_not_show_the_sign():
    with pytest.warns(jm.FitWarning, match="sign of `cor`"):
        jm.glmm("y ~ 1", alternating(0, 0), residual=AR1)


def test_a_singular_correlation_is_named():
    table = series(0, 10, 4, 0.6)
    with pytest.warns(jm.FitWarning, match="run to a singular matrix"):
        jm.glmm("y ~ C(visit)", table[(table.visit < 3) | (table.id < 4)], residual=US)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_rare_events_raise_no_false_alarms(family):
    subject, visit = np.divmod(np.arange(500), 5)
    for seed in range(15):
        rng = np.random.default_rng(seed)
        mean = np.exp(-3.5 + 0.7 * rng.normal(size=100)[subject])
        y = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean / (1 + mean))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jm.FitWarning)
            fit = jm.glmm(
                "y ~ visit + (1 | id)", pd.DataFrame({"id": subject, "visit": visit, "y": y}), family
            )
        assert not fit.check_model().flagged.any()


def test_fixed_effects_of_subjects_are_not_serial_correlation():
    checks = jm.glmm("y ~ C(id)", series(0, 60, 4, 0.0), residual=AR1).check_model()
    assert not checks.flagged[checks.check.str.startswith("serial")].any()


def test_the_check_shows_a_correlation_that_no_intercept_can_take_up():
    checks = jm.glmm("y ~ visit + (1 | id)", series(0, 500, 6, -0.5)).check_model().set_index("check")
    assert checks.flagged["serial correlation at lag 1"]
    assert checks.correlation.dropna().tolist() == pytest.approx([-0.5, 0.25, -0.125], abs=0.05)
