"""Each kind of response, as a GLMM and as a marker, from the fit to the saved file."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from jointmix.likelihood.families import FAMILIES
from tests import brute
from tests.distributions import DISTRIBUTIONS, Response

TRIALS = 8
#: The intercept, the scale of all other terms, and the two auxiliary predictors.
TRUTHS = {
    ("binomial", "log"): (-1.6, 0.4, 0, 0),
    ("binomial", "identity"): (0.45, 0.12, 0, 0),
    ("gamma", "inverse"): (2.0, 0.4, 1.5, 0),
    "gaussian": (0.5, 1, -0.5, 0),
    "lognormal": (0.5, 1, -0.5, 0),
    "student_t": (0.5, 1, -0.5, 1.4),
    "beta": (0.2, 1, 2.0, 0),
    "ordinal": (0, 1, -0.6, 0.7),
    "negative_binomial_1": (0.8, 1, 0.3, 0),
    "tweedie": (0.3, 1, 0.3, -0.2),
}


@dataclass(frozen=True)
class Case:
    family: str
    link: str
    zeros: str = ""
    limits: tuple = ()

    def __str__(self):
        return "-".join(filter(None, [self.family, self.link, self.zeros, "censored" * bool(self.limits)]))

    @property
    def left(self):
        if self.limits:
            return "censored(y, lower={}, upper={})".format(*self.limits)
        return (
            f"cbind(y, {TRIALS} - y)"
            if self.family.endswith("binomial") and "neg" not in self.family
            else "y"
        )

    @property
    def trials(self):
        return TRIALS if self.left.startswith("cbind") else 1

    @property
    def arguments(self):
        return {"family": self.family, "link": self.link} | (
            {self.zeros: "~ x + (1 | id)"} if self.zeros else {}
        )

    def response(self, eta, a, b, logit):
        return Response(
            DISTRIBUTIONS[self.family](self.link, TRIALS, eta, a, b),
            self.zeros,
            logit if self.zeros else -np.inf,
            self.limits,
        )


CASES = [
    *(Case(family.name, family.link) for family in FAMILIES),
    *(Case(name, "log", "hurdle") for name in ("poisson", "negative_binomial", "gamma", "lognormal")),
    Case("beta", "logit", "hurdle"),
    Case("poisson", "log", "zero_inflation"),
    Case("negative_binomial", "log", "zero_inflation"),
    Case("binomial", "logit", "zero_inflation"),
    Case("gaussian", "identity", limits=(0.2, 2.0)),
    Case("student_t", "identity", limits=(0.0, 2.5)),
    Case("lognormal", "log", limits=(1.2, 8.0)),
    Case("gamma", "log", limits=(1.0, 9.0)),
    Case("beta", "logit", limits=(0.3, 0.9)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=str)


@cache
def study(case):
    rng = np.random.default_rng(5)
    intercept, unit, a, b = TRUTHS.get((case.family, case.link)) or TRUTHS.get(case.family, (0.8, 1, 1.2, 0))
    n = 70
    effects = rng.multivariate_normal([0, 0], [[0.36, -0.25], [-0.25, 1.0]], n)
    subjects = pd.DataFrame({"id": range(n), "x": np.arange(n) % 2})
    death = rng.exponential(9 * np.exp(-effects[:, 0] + 0.3 * effects[:, 1]))
    subjects = subjects.assign(exit=np.minimum(death, 8), status=death < 8)
    data = subjects.merge(pd.DataFrame({"time": np.arange(0, 8, 0.8)}), how="cross").query("time < exit")
    eta = intercept + unit * (0.4 * data.x - 0.05 * data.time + effects[data.id, 0]).to_numpy()
    logit = (-0.8 + 0.5 * data.x + effects[data.id, 1]).to_numpy()
    return data.assign(y=case.response(eta, a, b, logit).draw(rng)).reset_index(drop=True)


@cache
def glmm_fit(case):
    reml = {"reml": False} if case.family == "gaussian" else {}
    return jm.glmm(f"{case.left} ~ x + time + (1 | id)", study(case), **case.arguments, **reml)


def joint_arguments(case):
    links = "value(y)" + " + zero(y)" * (case.zeros == "hurdle")
    model = {"markers": f"{case.left} ~ x + time + (1 | id)", "event": f"Surv(exit, status) ~ {links}"}
    return model | {"time": "time", "baseline": "exponential", **case.arguments}


@cache
def joint_fit(case):
    return jm.joint(data=study(case), **joint_arguments(case))


class Stated:
    """A fit's parameters, under the names that a GLMM gives them."""

    def __init__(self, case, params):
        self.case = case
        self.params = {name.replace("y: ", ""): value for name, value in params.items()}
        self.names = ["Intercept", "zero: Intercept"] if case.zeros else ["Intercept"]
        self.cov = brute.covariance(self.params, self.names)

    def predictor(self, part, rows, effects):
        terms = {"Intercept": 1, "x": rows.x.to_numpy(), "time": rows.time.to_numpy()}
        return sum(self.params.get(part + name, 0) * column for name, column in terms.items()) + effects

    def response(self, rows, effects):
        own = [
            value
            if name.startswith("thr")
            else special.logit(value - 1)
            if "power" in name
            else np.log(value)
            for name, value in self.params.items()
            if name.startswith(("dispersion", "threshold"))
        ]
        eta, logit = self.predictor("", rows, effects[:, :1]), self.predictor("zero: ", rows, effects[:, -1:])
        return self.case.response(eta, *[*own, 0, 0][:2], logit)

    def log_density(self, rows, effects):
        return self.response(rows, effects).log_density(rows.y.to_numpy())

    def log_event(self, rows, effects):
        """Each predictor is a straight line, so the cumulative hazard has a closed form."""
        first = rows.iloc[:1].assign(time=0.0)
        value, zero = self.params["event: value(y)"], self.params.get("event: zero(y)", 0)
        start = self.params["baseline: Intercept"] + value * self.predictor("", first, effects[:, :1])
        start = start + zero * self.predictor("zero: ", first, effects[:, -1:])
        slope, exit = value * self.params["time"], first.exit.iloc[0]
        return first.status.iloc[0] * (start + slope * exit) - np.exp(start) * np.expm1(slope * exit) / slope

    @property
    def step(self):
        return 0.25 if self.case.zeros else 0.1


@each_case
def test_a_glmm_has_the_likelihood_of_brute_force(case):
    fit = glmm_fit(case)
    stated = Stated(case, fit.params)
    assert fit.integration.ok
    assert fit.llf == pytest.approx(
        brute.glmm_terms(study(case), "id", stated.cov, stated.log_density, stated.step).sum(), abs=0.01
    )


@each_case
def test_a_joint_model_has_the_likelihood_of_brute_force(case):
    fit = joint_fit(case)
    stated = Stated(case, fit.params)

    def log_both(rows, effects):
        return np.hstack([stated.log_density(rows, effects), stated.log_event(rows, effects)])

    assert fit.integration.ok
    assert fit.llf == pytest.approx(
        brute.glmm_terms(study(case), "id", stated.cov, log_both, stated.step).sum(), abs=0.01
    )


@each_case
def test_means_and_intervals_are_those_of_brute_force(case):
    fit, rows = glmm_fit(case), study(case).query("id == 3")
    stated = Stated(case, fit.params)
    effects, log_masses = brute.grid(stated.cov, stated.step, 5.5 if case.link == "inverse" else 7)
    response = stated.response(rows, effects)
    means = response.mean() / case.trials
    posterior = special.softmax(log_masses + stated.log_density(rows, effects).sum(axis=1))
    np.testing.assert_allclose(fit.predict(rows), posterior @ means, rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(fit.predict(rows, "marginal"), np.exp(log_masses) @ means, rtol=1e-4)
    table = fit.marginal_means({"x": [1], "time": [0]})
    assert table["mean"].iloc[0] == pytest.approx(np.exp(log_masses) @ means[:, 0], rel=1e-4)

    # Both take the delta method, one by differencing the whole prediction.
    band = fit.predict(rows.iloc[:1], "marginal", interval="parameters").iloc[0]
    assert table.ci_high.iloc[0] - table.ci_low.iloc[0] == pytest.approx(band.ci_high - band.ci_low, rel=0.03)

    limits = (
        fit.predict(rows.iloc[:1], "marginal", interval="observation", confidence=0.8).iloc[0] * case.trials
    )
    low, high = (np.exp(log_masses) @ response.cdf(np.full(len(rows), end))[:, 0] for end in limits[1:])
    if hasattr(response.plain, "logpmf") or limits.ci_low == 0:
        assert low > 0.085
        assert high > 0.895
    else:
        assert (low, high) == pytest.approx((0.095, 0.905), abs=0.012)


@each_case
@pytest.mark.parametrize("fitted", [glmm_fit, joint_fit])
def test_it_checks_reports_simulates_and_is_saved(case, fitted, tmp_path):
    fit = fitted(case)
    assert stats.kstest(fit.residuals("quantile").residual, "norm").pvalue > 1e-3
    assert not fit.check_model().flagged.any()
    assert fit.residuals("pearson").residual.abs().mean() < 1
    assert case.family.replace("_", " ") in fit.methods()

    fit.save(tmp_path / "fit.json")
    loaded = jm.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    rows = study(case).query("id < 3")
    if fitted is glmm_fit:
        predictions = [one.predict(rows, "marginal", interval=True) for one in (fit, loaded)]
        again = jm.glmm(f"{case.left} ~ x + time + (1 | id)", fit.simulate(1), **case.arguments)
    else:
        predictions = [one.predict_marker(rows, horizon=[1], interval="observation") for one in (fit, loaded)]
        assert fit.predict_risk(rows, horizon=[1]).risk.between(0, 1).all()
        again = jm.joint(data=fit.simulate(1), **joint_arguments(case))
    pd.testing.assert_frame_equal(*predictions)
    assert (predictions[0].ci_low < predictions[0].ci_high).all()
    shifts = (again.params - fit.params) / np.hypot(fit.bse, again.bse)
    assert shifts.abs().max() < 3


@pytest.mark.parametrize(
    ("case", "scale", "words"),
    [
        (Case("poisson", "log", "hurdle"), "untruncated rate ratio", "before their zeros are truncated"),
        (Case("lognormal", "log", "hurdle"), "conditional mean ratio", "that are not zero"),
        (Case("poisson", "log", "zero_inflation"), "conditional rate ratio", "that are not extra zeros"),
    ],
    ids=str,
)
def test_ratios_beside_a_model_for_zeros_say_what_they_compare(case, scale, words):
    fit = glmm_fit(case)
    assert fit.tidy(exponentiate=True).scale[1] == scale
    assert words in fit.methods()
    assert words in " ".join(fit.summary().split())
