"""The distribution of a response given its predictor, from SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

THRESHOLDS = {"1|2": -1.0, "2|3": 0.3, "3|4": 1.5}
# A beta draw can round to 0 or 1.
_EDGE = 1e-12


class Family(NamedTuple):
    """`distribution(eta, extras, rows)` has `rvs`, and `logpdf` or `logpmf`."""

    options: dict
    distribution: Callable
    #: The true values of the extra parameters, which `params` lists under `part`.
    extras: dict = {}  # noqa: RUF012
    part: str = "dispersion"
    #: The extras that are in the response's own unit, if it has one.
    in_units: tuple = ()
    #: None if the extras take the intercept's place.
    intercept: float | None = 0.3
    left_side: str = "{y}"
    #: How many times the usual number of subjects it needs to be well determined.
    appetite: float = 1.0
    log_concave: bool = True

    @property
    def dispersion(self):
        """The extra that a `dispersion` formula is for, if there is one."""
        return next(iter(self.extras), None) if self.part == "dispersion" else None


class Ordinal:
    def __init__(self, eta, extras, rows):
        self.eta = eta
        self.cuts = np.array([-np.inf, *extras.values(), np.inf])

    def rvs(self, random_state):
        return np.searchsorted(self.cuts, self.eta + random_state.logistic(size=self.eta.shape))

    def logpmf(self, y):
        upper = self.cuts[y.astype(int)] - self.eta
        lower = self.cuts[y.astype(int) - 1] - self.eta
        return special.log_expit(upper) + special.log_expit(-lower) + np.log(-np.expm1(lower - upper))


class Beta:
    def __init__(self, eta, extras, rows):
        precision = extras["precision"]
        self.exact = stats.beta(precision * special.expit(eta), precision * special.expit(-eta))
        self.logpdf = self.exact.logpdf

    def rvs(self, random_state):
        return np.clip(self.exact.rvs(random_state=random_state), _EDGE, 1 - _EDGE)


def _binary(link, inverse):
    options = {"family": "binomial", "link": link}
    return Family(options, lambda eta, *_: stats.binom(1, inverse(eta)), intercept=-0.5, appetite=2.5)


def _negative_binomial(eta, extras, rows):
    return stats.nbinom(extras["theta"], special.expit(np.log(extras["theta"]) - eta))


FAMILIES = {
    "gaussian": Family(
        {"family": "gaussian"},
        lambda eta, extras, _: stats.norm(eta, extras["sd"]),
        {"sd": 0.4},
        in_units=("sd",),
    ),
    "student_t": Family(
        {"family": "student_t"},
        lambda eta, extras, _: stats.t(extras["df"], eta, extras["scale"]),
        {"scale": 0.5, "df": 3.0},
        in_units=("scale",),
        appetite=1.5,
        log_concave=False,
    ),
    "logit": _binary("logit", special.expit),
    "probit": _binary("probit", special.ndtr),
    "cloglog": _binary("cloglog", lambda eta: -np.expm1(-np.exp(eta))),
    "successes": Family(
        {"family": "binomial"},
        lambda eta, _, rows: stats.binom(rows["trials"], special.expit(eta)),
        left_side="cbind({y}, trials - {y})",
    ),
    "poisson": Family({"family": "poisson"}, lambda eta, *_: stats.poisson(np.exp(eta)), intercept=1.2),
    "negative_binomial": Family(
        {"family": "negative_binomial"}, _negative_binomial, {"theta": 2.5}, intercept=1.6, appetite=1.5
    ),
    "gamma": Family(
        {"family": "gamma"},
        lambda eta, extras, _: stats.gamma(extras["shape"], scale=np.exp(eta) / extras["shape"]),
        {"shape": 4.0},
    ),
    "beta": Family({"family": "beta"}, Beta, {"precision": 15.0}, intercept=-0.5),
    "ordinal": Family({"family": "ordinal"}, Ordinal, THRESHOLDS, "threshold", intercept=None, appetite=1.5),
}
BINARY = ("logit", "probit", "cloglog")
COUNTS = ("poisson", "negative_binomial")
