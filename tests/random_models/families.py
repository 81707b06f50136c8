"""The distribution of a response given its predictor, from SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.distributions import DISTRIBUTIONS, Ordinal, Tweedie

THRESHOLDS = {"1|2": -1.0, "2|3": 0.3, "3|4": 1.5}
# A beta draw can round to 0 or 1.
_EDGE = 1e-12
_TWEEDIE_TERMS = 200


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
    #: Whether its noise has one variance on the link's scale, as `icc` needs.
    has_shares: bool = True
    #: The unit of its predictor, which is small if the link has little room. `intercept` is in this unit.
    unit: float = 1.0

    @property
    def dispersion(self):
        """The extra that a `dispersion` formula is for, if there is one."""
        return next(iter(self.extras), None) if self.part == "dispersion" else None

    @property
    def level(self):
        """Its intercept, if a link with little room puts that many units from zero."""
        return self.intercept if self.unit < 1 else 0.0


class Own(NamedTuple):
    """The arguments of a user's `Family`."""

    name: str
    log_density: Callable


def _shared(name, link=None, extras=None, **fields):
    """A family whose extras are all positive."""

    def distribution(eta, extras, rows):
        trials = rows["trials"] if "left_side" in fields else 1
        logs = [np.log(extras[key]) for key in family.extras]
        return DISTRIBUTIONS[name](link, trials, eta, *[*logs, 0, 0][:2])

    family = Family({"family": name} | ({"link": link} if link else {}), distribution, extras or {}, **fields)
    return family


class Beta:
    def __init__(self, eta, extras, rows):
        self.exact = DISTRIBUTIONS["beta"]("logit", 1, eta, np.log(extras["precision"]), 0)
        self.logpdf, self.logcdf, self.logsf = self.exact.logpdf, self.exact.logcdf, self.exact.logsf
        self.median = self.exact.median

    def rvs(self, random_state):
        return np.clip(self.exact.rvs(random_state=random_state), _EDGE, 1 - _EDGE)


def _binary(link):
    return _shared("binomial", link, intercept=-0.5, appetite=2.5)


def _of_trials(name, link, extras=None, **fields):
    return _shared(name, link, extras, left_side="cbind({y}, trials - {y})", **fields)


def _beta_binomial(link, intercept):
    return _of_trials(
        "beta_binomial", link, {"precision": 4.0}, intercept=intercept, appetite=2.5, has_shares=False
    )


def _ordinal(link):
    def distribution(eta, extras, rows):
        return Ordinal(link, eta, *extras.values(), first=1)

    options = {"family": "ordinal", "link": link}
    return Family(options, distribution, THRESHOLDS, "threshold", intercept=None, appetite=1.5)


def _tweedie(eta, extras, rows):
    return Tweedie(eta, np.log(extras["phi"]), special.logit(extras["power"] - 1), _TWEEDIE_TERMS)


def _log_weibull(y, eta, shape):
    power = shape * (np.log(y) - eta)
    return np.log(shape / y) + power - np.exp(power)


def _log_geometric(y, eta):
    return y * eta - (y + 1) * np.logaddexp(0, eta)


FAMILIES = {
    "gaussian": _shared("gaussian", extras={"sd": 0.4}, in_units=("sd",)),
    "student_t": _shared(
        "student_t", extras={"scale": 0.5, "df": 3.0}, in_units=("scale",), appetite=1.5, log_concave=False
    ),
    "logit": _binary("logit"),
    "probit": _binary("probit"),
    "cloglog": _binary("cloglog"),
    "successes": _of_trials("binomial", "logit"),
    "poisson": _shared("poisson", intercept=1.2),
    "negative_binomial": _shared("negative_binomial", extras={"theta": 2.5}, intercept=1.6, appetite=1.5),
    "gamma": _shared("gamma", "log", {"shape": 4.0}),
    "beta": Family({"family": "beta"}, Beta, {"precision": 15.0}, intercept=-0.5),
    "ordinal": _ordinal("logit"),
}
#: These are drawn less often, so that they do not crowd the others out.
RARER = {
    "lognormal": _shared("lognormal", extras={"sd": 0.4}, in_units=("sd",)),
    "negative_binomial_1": _shared("negative_binomial_1", extras={"phi": 2.0}, intercept=1.6, appetite=1.5),
    "tweedie": Family({"family": "tweedie"}, _tweedie, {"phi": 1.2, "power": 1.4}, appetite=1.5),
    "beta_binomial": _beta_binomial("logit", 0.0),
    "probit beta_binomial": _beta_binomial("probit", -0.3),
    "cloglog beta_binomial": _beta_binomial("cloglog", -0.8),
    "probit ordinal": _ordinal("probit"),
    "cloglog ordinal": _ordinal("cloglog"),
    "log binomial": _of_trials("binomial", "log", intercept=-8.0, unit=0.3, appetite=1.5),
    "identity binomial": _of_trials("binomial", "identity", intercept=6.0, unit=0.075, appetite=1.5),
    "inverse gamma": _shared("gamma", "inverse", {"shape": 30.0}, intercept=7.0, unit=0.3, appetite=1.5),
    "own weibull": Family(
        {"family": Own("own weibull", _log_weibull)},
        lambda eta, extras, _: stats.weibull_min(extras["shape"], scale=np.exp(eta)),
        {"shape": 2.5},
        has_shares=False,
    ),
    "own geometric": Family(
        {"family": Own("own geometric", _log_geometric)},
        lambda eta, *_: stats.nbinom(1, special.expit(-eta)),
        intercept=1.2,
        appetite=1.5,
        has_shares=False,
    ),
}
FAMILIES |= RARER
BINARY = ("logit", "probit", "cloglog")
ORDINAL = tuple(name for name, family in FAMILIES.items() if family.part == "threshold")
BETA_BINOMIAL = tuple(name for name in FAMILIES if name.endswith("beta_binomial"))
#: Their predictors can leave the range in which the link has a mean.
BOUNDED = tuple(name for name, family in FAMILIES.items() if family.unit < 1)
COUNTS = ("poisson", "negative_binomial", "negative_binomial_1", "own geometric")
POSITIVE = ("gamma", "inverse gamma", "lognormal", "beta", "own weibull")
CONTINUOUS = ("gaussian", "student_t", *POSITIVE)
