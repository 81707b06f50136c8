"""Integrals whose mass lies against the end of a link's range."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests.distributions import DISTRIBUTIONS, Response

Z = np.linspace(-8, 8, 8001)


def by_brute_force(fit, data, log_density):
    eta = fit.params["Intercept"] + fit.params["sd(Intercept)"] * Z
    with np.errstate(divide="ignore"):
        rows = log_density(data.y.to_numpy()[:, None], eta)
    groups = pd.DataFrame(rows).groupby(data.g.to_numpy()).sum().to_numpy()
    return special.logsumexp(groups + stats.norm.logpdf(Z), b=Z[1] - Z[0], axis=1).sum()


@pytest.mark.parametrize("seed", [2, 3, 5, 7])
def test_a_mode_just_short_of_a_probability_of_one_is_found(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": np.arange(360) // 6, "x": rng.normal(0, 1, 360)})
    eta = rng.normal(-1, 1.5, 60)[data.g] + 0.03 * data.x.to_numpy()
    data["y"] = DISTRIBUTIONS["binomial"]("log", 5, eta, 0, 0).rvs(random_state=rng)
    with pytest.warns(jm.FitWarning, match="Under the log link"):
        fit = jm.glmm("cbind(y, 5 - y) ~ x + (1 | g)", data, "binomial", link="log")
    shifts = fit.params["x"] * data.x.to_numpy()[:, None]
    expected = by_brute_force(
        fit, data, lambda y, eta: DISTRIBUTIONS["binomial"]("log", 5, eta + shifts, 0, 0).logpmf(y)
    )
    assert fit.llf == pytest.approx(expected, abs=0.01)
    assert fit.integration.ok


@pytest.mark.filterwarnings("ignore:Under the inverse link")
def test_past_the_end_of_the_inverse_link_a_response_is_above_any_limit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(240) // 4})
    eta = rng.normal(1.5, 0.7, 60)[data.g]
    data["y"] = np.minimum(DISTRIBUTIONS["gamma"]("inverse", 1, eta, 3, 0).rvs(random_state=rng), 1)
    fit = jm.glmm("censored(y, upper=1) ~ 1 + (1 | g)", data, "gamma", link="inverse")

    def log_density(y, eta):
        plain = DISTRIBUTIONS["gamma"]("inverse", 1, eta, np.log(fit.params["dispersion: shape"]), 0)
        return Response(plain, limits=(np.nan, 1)).log_density(y)

    assert fit.integration.ok
    assert fit.llf == pytest.approx(by_brute_force(fit, data, log_density), abs=0.01)
