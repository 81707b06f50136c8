import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm

GROUP = np.repeat(np.arange(6), 10)


def clusters(rng, sd):
    return pd.DataFrame({"g": GROUP, "arm": GROUP % 2, "y": rng.normal(sd * rng.normal(size=6)[GROUP])})


def limits(fit, name):
    return fit.conf_int().loc[name].to_numpy()


def test_a_large_sd_has_the_exact_interval_of_its_mean_square():
    data = clusters(np.random.default_rng(0), 100)
    fit = jm.glmm("y ~ arm + (1 | g)", data)
    means = data.groupby("g").y.transform("mean")
    between = np.square(means - data.groupby("arm").y.transform("mean")).sum() / 10
    within = np.square(data.y - means).sum()
    for name, squares, df in (("sd(Intercept)", between, 4), ("dispersion: sd", within, 54)):
        expected = np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], df))
        assert limits(fit, name) == pytest.approx(expected, rel=0.002)


def test_intervals_from_six_groups_cover_and_stay_finite():
    sd = 0.5
    rng = np.random.default_rng(1)
    fits = (jm.glmm("y ~ arm + (1 | g)", clusters(rng, sd)) for _ in range(200))
    low, high = np.array([limits(fit, "sd(Intercept)") for fit in fits]).T
    given = ~np.isnan(high)
    assert 0.91 < ((low <= sd) & (sd <= high))[given].mean() < 0.995
    assert high[given].max() < 12 * sd


def test_a_correlation_near_one_is_not_given_the_whole_range():
    rng = np.random.default_rng(2)
    g, t = np.repeat(np.arange(30), 6), np.tile(np.linspace(-1, 1, 6), 30)
    near = []
    for _ in range(40):
        effects = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 30)[g]
        data = pd.DataFrame({"g": g, "t": t, "y": rng.normal(effects[:, 0] + effects[:, 1] * t)})
        fit = jm.glmm("y ~ t + (t | g)", data)
        if 0.97 < fit.params["cor(Intercept, t)"] < 0.9999:
            near.append(limits(fit, "cor(Intercept, t)"))
    low, high = np.array(near).T
    assert ((low > 0.6) & (low < 0.95) & (high == 1)).all()


def test_frequency_weights_count_as_groups():
    data = clusters(np.random.default_rng(3), 0.5)
    weighted = jm.glmm("y ~ (1 | g)", data.assign(w=2), weights="w", weight_type="frequency")
    repeated = jm.glmm("y ~ (1 | g)", pd.concat([data, data.assign(g=data.g + 6)]))
    np.testing.assert_allclose(weighted.conf_int(), repeated.conf_int(), rtol=1e-3)


def test_terms_within_groups_cost_an_sd_no_degrees_of_freedom():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(len(GROUP), 4)), columns=list("pqrs")).assign(g=GROUP, arm=GROUP % 2)
    data["y"] = rng.poisson(np.exp(4 + rng.normal(size=6)[GROUP]))
    few, many = (jm.glmm(f"y ~ arm {more} + (1 | g)", data, "poisson") for more in ("", "+ p + q + r + s"))
    expected = few.params["sd(Intercept)"] * np.sqrt(6 / stats.chi2.ppf([0.975, 0.025], 4))
    for fit in (few, many):
        assert limits(fit, "sd(Intercept)") == pytest.approx(expected, rel=0.03)
