import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(20), 6)
    y = rng.normal(rng.normal(size=20)[group], np.exp(rng.normal(0, 0.4, 20))[group])
    return pd.DataFrame({"g": group, "level": np.resize(list("abc"), 120), "y": y})


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_level_with_no_noise_is_refused(data, family):
    tied = data.assign(y=np.exp(data.y / 3).where(data.level != "a", 2.0))
    with pytest.raises(jm.FitError, match="exactly in 40 of its rows"):
        jm.glmm("y ~ level", tied, family, dispersion="~ level")


def test_a_level_with_one_row(data):
    data.loc[0, "level"] = "z"
    with pytest.raises(jm.FitError, match="exactly in 1 of its rows"):
        jm.glmm("y ~ level", data, dispersion="~ level", reml=False)
    with pytest.warns(jm.FitWarning, match=r"do not determine .*dispersion: level\[T.z\]"):
        jm.glmm("y ~ level", data, dispersion="~ level")
    # With a mean from the other rows, its SD is that of one residual.
    assert jm.glmm("y ~ 1", data, dispersion="~ level").tidy().df.iloc[-1] < 1.1


def test_groups_whose_ties_leave_no_maximum_are_named(data):
    tied = data.assign(y=data.y.where(data.g >= 10, np.sin(data.g)))
    with pytest.raises(jm.FitError, match="same value in every row of `g` 0, `g` 1"):
        jm.glmm("y ~ 1 + (1 | g)", tied, dispersion="~ (1 | g)")


def test_one_tied_group_leaves_a_maximum_with_the_right_likelihood(data):
    tied = data.assign(y=data.y.where(data.g > 0, 1.0))
    fit = jm.glmm("y ~ 1 + (1 | g)", tied, dispersion="~ (1 | g)")
    effects, log_masses = brute.grid(
        brute.covariance(fit.params, ["Intercept", "dispersion: Intercept"]), 0.05
    )
    mean = fit.params["Intercept"] + effects[:, 0]
    sd = np.exp(fit.params["dispersion: Intercept"] + effects[:, 1])
    groups = tied.y.to_numpy().reshape(20, 6, 1)
    llf = sum(special.logsumexp(stats.norm.logpdf(y, mean, sd).sum(axis=0) + log_masses) for y in groups)
    assert fit.llf == pytest.approx(llf, abs=0.01)
