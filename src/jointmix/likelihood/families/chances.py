"""Links for a probability."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.symbols import Term

#: Under a log or identity link, a probability this near to leaving (0, 1) is bent away from the end.
MARGIN = 1e-3
_LOG_MARGIN = math.log(MARGIN)
_LAST_LOG = math.log1p(-MARGIN)
# Under the complementary log-log link, a success is certain from here on.
_CERTAIN = 7.0
# And from here down, its probability is exp(η) to the last digit.
_RARE = -40.0


class Chance(NamedTuple):
    """From a predictor to the logs of the probabilities of a success and of a failure, and back."""

    link: str
    log_success: Callable[[Term], Term]
    log_failure: Callable[[Term], Term]
    forward: Callable[[Array], Array]
    #: That of the distribution whose distribution function it is.
    variance: float | None = None
    valid: tuple[float, float] | None = None
    #: The probability of a success, where arrays have a quicker way to it than through its log.
    direct: Callable[[Array], Array] | None = None

    def success(self, eta: Term) -> Term:
        with np.errstate(all="ignore"):
            if self.direct and isinstance(eta, np.ndarray):
                return self.direct(eta)
            return np.exp(self.log_success(eta))

    def failure(self, eta: Term) -> Term:
        with np.errstate(all="ignore"):
            return np.exp(self.log_failure(eta))


def log_of_rest(log_p: Term) -> Term:
    """log(1 - p)."""
    return np.log(-np.expm1(log_p))


def _log_cloglog(eta: Term) -> Term:
    return np.where(eta < _RARE, eta, log_of_rest(-np.exp(np.minimum(eta, _CERTAIN))))


def _beyond_margin(distance: Term, first: float, second: float, third: float) -> Term:
    """A log probability, by its Taylor series at the margin, so that the probability is never 0.

    A tangent would leave a jump in the curvature, and no rule could then integrate the information.
    """
    return _LOG_MARGIN + distance * (first + distance * (second / 2 + distance * third / 6))


def _log_bent(p: Term) -> Term:
    return np.where(p < MARGIN, _beyond_margin(p / MARGIN - 1, 1, -1, 2), np.log(p))


def _log_within(p: Term, rest: Term) -> Term:
    """The log of a probability that is bent at both ends."""
    return np.where(rest < MARGIN, np.log1p(-np.exp(_log_bent(rest))), _log_bent(p))


def _log_failure_of_log(eta: Term) -> Term:
    beyond = _beyond_margin((_LAST_LOG - eta) / MARGIN, 1 - MARGIN, MARGIN - 1, (1 - MARGIN) * (2 - MARGIN))
    return np.where(eta < _LAST_LOG, log_of_rest(eta), beyond)


LOGIT = Chance(
    "logit",
    special.log_expit,
    lambda eta: special.log_expit(-eta),
    special.logit,
    math.pi**2 / 3,
    direct=lambda eta: 1 / (1 + np.exp(-eta)),
)
PROBIT = Chance(
    "probit", special.log_ndtr, lambda eta: special.log_ndtr(-eta), special.ndtri, 1.0, direct=special.ndtr
)
CLOGLOG = Chance(
    "cloglog", _log_cloglog, lambda eta: -np.exp(eta), lambda p: np.log(-np.log1p(-p)), math.pi**2 / 6
)
LOG = Chance(
    "log",
    lambda eta: np.where(eta < _LAST_LOG, eta, np.log1p(-np.exp(_log_failure_of_log(eta)))),
    _log_failure_of_log,
    np.log,
    valid=(-math.inf, _LAST_LOG),
)
IDENTITY = Chance(
    "identity",
    lambda eta: _log_within(eta, 1 - eta),
    lambda eta: _log_within(1 - eta, eta),
    np.asarray,
    valid=(MARGIN, 1 - MARGIN),
)
