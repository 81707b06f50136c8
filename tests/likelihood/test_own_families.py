"""`jm.Family`: a family from its log density alone."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jointmix as jm
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.families.family import Predictors
from tests.likelihood.test_families import channels, differences
from tests.models.test_every_response import Case, glmm_fit, joint_arguments, joint_fit, study


def poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def negative_binomial(y, eta, theta):
    mean = np.exp(eta)
    ways = special.gammaln(y + theta) - special.gammaln(theta) - special.gammaln(y + 1)
    return ways - theta * np.log1p(mean / theta) + y * np.log(mean / (mean + theta))


def gamma(y, eta, shape):
    rate = shape / np.exp(eta)
    return shape * np.log(rate) + (shape - 1) * np.log(y) - rate * y - special.gammaln(shape)


def gaussian(y, eta, sd):
    return -(((y - eta) / sd) ** 2) / 2 - np.log(sd * math.sqrt(2 * math.pi))


def lognormal(y, eta, sd):
    return gaussian(np.log(y), eta, sd) - np.log(y)


def beta(y, eta, precision):
    a, b = precision * special.expit(eta), precision * (1 - special.expit(eta))
    return (a - 1) * np.log(y) + (b - 1) * np.log(1 - y) - special.betaln(a, b)


def probit(y, eta, trials):
    ways = special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)
    return ways + y * special.log_ndtr(eta) + (trials - y) * special.log_ndtr(-eta)


COPIES = [
    (poisson, Case("poisson", "log")),
    (poisson, Case("poisson", "log", "hurdle")),
    (negative_binomial, Case("negative_binomial", "log", "zero_inflation")),
    (gamma, Case("gamma", "log")),
    (gamma, Case("gamma", "log", limits=(1.0, 9.0))),
    (gaussian, Case("gaussian", "identity")),
    (lognormal, Case("lognormal", "log", "hurdle")),
    (beta, Case("beta", "logit")),
    (probit, Case("binomial", "probit")),
]
each_copy = pytest.mark.parametrize(("log_density", "case"), COPIES, ids=[str(case) for _, case in COPIES])


def assert_same_fit(fit, expected):
    assert fit.llf == pytest.approx(expected.llf, abs=0.01)
    np.testing.assert_allclose(((fit.params - expected.params) / expected.bse).dropna(), 0, atol=0.02)


@each_copy
def test_a_copy_of_a_built_in_family_gives_its_results(log_density, case):
    arguments = case.arguments | {"family": jm.Family("mine", log_density), "link": None}
    fit, expected = jm.glmm(f"{case.left} ~ x + time + (1 | id)", study(case), **arguments), glmm_fit(case)
    assert_same_fit(fit, expected)
    assert fit.tidy().term.tolist() == expected.tidy().term.tolist()
    rows = study(case).iloc[:4]
    for interval in ("subject", "observation"):
        pd.testing.assert_frame_equal(
            fit.predict(rows, interval=interval),
            expected.predict(rows, interval=interval),
            rtol=0.02,
            atol=0.01,
        )
    np.testing.assert_allclose(
        fit.residuals("pearson").residual, expected.residuals("pearson").residual, rtol=0.15, atol=0.01
    )
    assert stats.kstest(fit.residuals("quantile").residual, "norm").pvalue > 1e-3
    assert not fit.check_model().flagged.any()
    assert "mine, a family defined by the analyst" in fit.methods()
    again = jm.glmm(f"{case.left} ~ x + time + (1 | id)", fit.simulate(), **arguments)
    assert ((again.params - fit.params) / np.hypot(fit.bse, again.bse)).abs().max() < 3


@each_copy
def test_it_serves_a_marker(log_density, case):
    own = {"family": {"y": jm.Family("mine", log_density)}, "link": None}
    fit, expected = jm.joint(data=study(case), **joint_arguments(case) | own), joint_fit(case)
    assert_same_fit(fit, expected)
    rows = study(case).query("id < 2")
    np.testing.assert_allclose(
        *(one.predict_marker(rows, horizon=[1])["mean"] for one in (fit, expected)), rtol=0.01
    )


def weibull(y, eta, shape):
    scaled = shape * (np.log(y) - eta)
    return np.log(shape / y) + scaled - np.exp(scaled)


def gumbel(y, eta, scale):
    z = (y - eta) / scale
    return -z - np.exp(-z) - np.log(scale)


def geometric(y, eta):
    """The predictor is the logit of stopping, so the mean falls as it rises."""
    return special.log_expit(eta) + y * special.log_expit(-eta)


def bernoulli(y, eta):
    return np.log(special.expit(eta)) if y == 1 else np.log(1 - special.expit(eta))


@pytest.mark.parametrize(
    ("log_density", "expected", "ratio"),
    [
        (weibull, stats.weibull_min(2.0, scale=np.exp(0.4)), True),
        (gumbel, stats.gumbel_r(0.4, 2.0), False),
        (geometric, stats.geom(special.expit(0.4), loc=-1), False),
        (bernoulli, stats.bernoulli(special.expit(0.4)), True),
    ],
)
def test_the_rest_of_a_distribution_follows_from_its_density(log_density, expected, ratio):
    family = pickle.loads(pickle.dumps(jm.Family("mine", log_density).family))

    def at(n):
        return Predictors(np.full(n, 0.4), np.ones(n), (np.full(n, np.log(2)),))

    y = expected.ppf([0.001, 0.3, 0.8, 0.999])
    np.testing.assert_allclose(family.cdf(y, at(4)), expected.cdf(y), atol=1e-6)
    np.testing.assert_allclose(family.mean(at(1)), expected.mean(), rtol=1e-6)
    np.testing.assert_allclose(family.variance(None, at(1)), expected.var(), rtol=1e-5)
    draws = family.sample(np.random.default_rng(0), at(4000))
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), expected.cdf(y), atol=0.025)
    assert bool(family.measure) == ratio


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_the_units_of_the_response_do_not_matter(unit):
    case = Case("gaussian", "identity")
    family = jm.Family("by_variance", lambda y, eta, variance: gaussian(y, eta, np.sqrt(variance)))
    fit = jm.glmm(f"I(y * {unit}) ~ x + time + (1 | id)", study(case), family)
    np.testing.assert_allclose(fit.params[:3] / unit, glmm_fit(case).params[:3], rtol=1e-3)
    np.testing.assert_allclose(fit.bse[:3] / unit, glmm_fit(case).bse[:3], rtol=0.03)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda y, eta: y * eta - np.exp(eta), "does not add up to one"),
        (lambda y, mean: special.xlogy(y, mean) - mean - special.gammaln(y + 1), "inverse link"),
        (lambda y, eta: -abs(y - eta) - np.log(2), "kink"),
        (lambda y, eta: y * eta - math.exp(eta), "cannot use `math`"),
        (lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)), "cannot use"),
        (lambda y, eta: np.sin(eta), "cannot use `sin`"),
        (lambda y, eta: poisson(y, max(eta, 0)), "np.maximum"),
        (lambda y, eta, unused: poisson(y, eta), "does not depend"),
        (lambda eta, y: poisson(y, eta), "over counts, .*in the order"),
        (lambda y, eta: poisson(y, eta) - np.log(-np.expm1(-np.exp(eta))), r"np.where\(y > 0"),
        (lambda y, eta: y * eta - np.exp(eta) - np.log(special.factorial(y)), r"gammaln\(y \+ 1\)"),
        (lambda y: y, "function of"),
        (lambda y, eta: None, "None"),
    ],
)
def test_an_unsound_density_is_refused_with_its_cause(log_density, message):
    with pytest.raises(jm.FormulaError, match=message):
        jm.Family("mine", log_density)


def test_a_saved_model_needs_the_same_family(tmp_path):
    family, path = jm.Family("mine", weibull), tmp_path / "fit.json"
    data = study(Case("gamma", "log"))
    fit = jm.glmm("y ~ x + (1 | id)", data, family)
    fit.save(path)
    loaded = jm.load(path, family=[jm.Family("other", poisson), jm.Family("mine", weibull)])
    pd.testing.assert_series_equal(loaded.predict(data[:5], "marginal"), fit.predict(data[:5], "marginal"))
    with pytest.raises(jm.DataError, match=r"`mine`.*family="):
        jm.load(path)
    with pytest.raises(jm.DataError, match="another log density"):
        jm.load(path, family=jm.Family("mine", gamma))


def test_an_edited_family_never_runs_its_old_code(tmp_path):
    """The function's own text stays the same. Only a number that it reads from elsewhere changes."""
    script = tmp_path / "analysis.py"
    script.write_text(
        "import sys, numpy as np, jointmix as jm\n"
        "from scipy.special import gammaln\n"
        "factor = float(sys.argv[1])\n"
        "def density(y, eta): return y * factor * eta - np.exp(factor * eta) - gammaln(y + 1)\n"
        "family = jm.Family('mine', density)\n"
        "print(jm.glmm('y ~ 1 + (1 | subject)', jm.datasets.load('epil'), family).params['Intercept'])\n"
    )
    one, two = (
        float(subprocess.run([sys.executable, script, factor], capture_output=True, check=True).stdout)
        for factor in "12"
    )
    assert one == pytest.approx(2 * two, rel=1e-3)


UNARY = [
    np.exp,
    np.tanh,
    np.square,
    special.expit,
    special.log_ndtr,
    special.ndtr,
    special.log_expit,
    lambda x: np.sqrt(1 + x * x),
    lambda x: np.log1p(x**2),
    lambda x: special.gammaln(1 + x**2),
    lambda x: np.expm1(-(x**2)),
    lambda x: (2 + np.tanh(x)) ** -1.5,
]
BINARY = [np.add, np.subtract, np.multiply, np.logaddexp, lambda a, b: a / (2 + b * b)]
formulas = st.recursive(
    st.integers(0, 3).map(lambda place: lambda *given: given[place]),
    lambda inner: st.one_of(
        st.builds(lambda f, a: lambda *given: f(a(*given) / 2), st.sampled_from(UNARY), inner),
        st.builds(
            lambda f, a, b: lambda *given: f(a(*given), b(*given)), st.sampled_from(BINARY), inner, inner
        ),
    ),
    max_leaves=6,
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(formulas, formulas)
def test_any_formula_gets_its_own_derivatives(one, other):
    def function(y, *predictors):
        return one(y, *predictors) * other(*predictors, y) + predictors[0] * one(*predictors[::-1], y)

    y, point = np.array([0.7]), np.array([0.3, -0.8, 1.1])
    density = Density(lambda y, size, *predictors: function(y, *predictors), 3)
    expected = differences(lambda at: function(y[0], *at), point, 3)
    np.testing.assert_allclose(
        channels(density, y, y, point[0], point[1:])[:, 0, 0], expected, rtol=1e-5, atol=1e-5
    )


def log_logistic(y, eta, k):
    z = k * (np.log(y) - eta)
    return np.log(k / y) + z - 2 * np.log(1 + np.exp(z))


@pytest.mark.parametrize("k", [0.1, 0.4, 0.79, 1.0, 1.2, 1.9, 2.5, 8.0])
def test_a_moment_is_given_only_if_it_exists(k):
    family = jm.Family("mine", log_logistic).family
    at = Predictors(np.array([0.4]), np.ones(1), (np.log([k]),))
    expected = stats.fisk(k, scale=np.exp(0.4))
    np.testing.assert_allclose(family.mean(at), expected.mean() if k > 1 else np.nan, rtol=1e-4)
    np.testing.assert_allclose(family.variance(None, at), expected.var() if k > 2 else np.nan, rtol=1e-4)


def heavy_fit(k, log_density):
    x = np.arange(300) % 2
    y = stats.fisk(k, scale=np.exp(x)).rvs(random_state=np.random.default_rng(0))
    return jm.glmm("y ~ x", pd.DataFrame({"x": x, "y": y}), jm.Family("mine", log_density))


@pytest.mark.parametrize("log_density", [log_logistic, lambda y, eta, k: log_logistic(y, eta, 5 * k)])
def test_an_infinite_mean_is_refused(log_density, tmp_path):
    fit = heavy_fit(0.7, log_density)
    assert "ratio" not in fit.summary().replace("Integration", "")
    with pytest.raises(jm.FormulaError, match="no finite mean"):
        fit.predict(pd.DataFrame({"x": [0]}))
    with pytest.raises(jm.FormulaError, match="no finite mean"):
        fit.marginal_means({"x": [0]})
    fit.report(tmp_path / "report.html")


def test_an_infinite_variance_is_refused():
    fit = heavy_fit(1.5, log_logistic)
    expected = stats.fisk(fit.params["dispersion: k"], scale=np.exp(fit.params["Intercept"])).mean()
    assert fit.marginal_means({"x": [0]})["mean"].item() == pytest.approx(expected, rel=1e-4)
    with pytest.raises(jm.FormulaError, match="no finite variance"):
        fit.residuals("pearson")
