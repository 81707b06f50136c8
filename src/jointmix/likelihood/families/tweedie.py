"""Amounts that may be zero: the sum of a Poisson number of gamma amounts. The variance is phi mean^power.

The power lies between 1 and 2. Its predictor is the logit of power - 1.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term, total
from jointmix.likelihood.families.counts import poisson_draws
from jointmix.likelihood.families.family import MOST_LOG_SHAPE, Family, Predictors

# The terms of a series are close to a normal curve. So many of its SDs, and so many more terms on the right,
# hold all but 1e-13 of it.
_REACH, _SKEW = 7.8, 10.0
# The power stays this far from its ends, on the logit scale.
_FARTHEST = 10.0


class _Compound(NamedTuple):
    """The log of the mean number of amounts, and the shape and log scale of each."""

    log_rate: Term
    shape: Term
    log_scale: Term
    #: The power less one.
    excess: Term

    @classmethod
    def of(cls, eta: Term, log_phi: Term, logit: Term) -> "_Compound":
        logit = np.clip(logit, -_FARTHEST, _FARTHEST)
        excess = special.expit(logit)
        log_rate = (1 - excess) * eta - log_phi - special.log_expit(-logit)
        return cls(log_rate, np.exp(-logit), excess * eta + log_phi + special.log_expit(logit), excess)


class _Series(NamedTuple):
    """The numbers of amounts that matter. Where the terms change slowly, one stands for `step` of them."""

    first: Term
    step: Term
    count: Term

    @classmethod
    def around(cls, peak: Term, sd: Term, detail: Term) -> "_Series":
        """For terms that are smooth over `detail` numbers."""
        step = np.maximum(np.rint(detail / 2 - 1.5), 1)
        first = np.maximum(np.rint(peak - _REACH * sd - 1), 1)
        return cls(first, step, (peak + _REACH * sd + _SKEW * sd * sd / peak + 3 - first) / step + 1)


def _log_density(y: Term, size: Term, eta: Term, log_phi: Term, logit: Term) -> Term:
    own = _Compound.of(eta, log_phi, logit)
    if y == 0:
        return -np.exp(own.log_rate)
    # The series does not depend on the mean, so it is taken where the mean is y.
    at_y = _Compound.of(np.log(y), log_phi, logit)
    log_ratio = at_y.log_rate + at_y.shape * (np.log(y) - at_y.log_scale)

    def log_term(number: Term) -> Term:
        return number * log_ratio - special.gammaln(number + 1) - special.gammaln(number * at_y.shape)

    peak = np.maximum(np.rint(np.exp(np.minimum(at_y.log_rate, MOST_LOG_SHAPE))), 1)
    sd = np.sqrt(peak * at_y.excess)
    first, step, count = _Series.around(peak, sd, sd)
    series = step * total(lambda k: np.exp(log_term(first + k * step) - log_term(peak)), count)
    exponent = np.exp(own.log_rate) + np.exp(np.log(y) - own.log_scale)
    return log_term(peak) + np.log(series) - exponent - np.log(y)


def _cdf(y: Array, at: Predictors) -> Array:
    own = _Compound.of(at.main, *at.auxiliary[:2])
    log_rate, shape, scaled = np.broadcast_arrays(
        np.minimum(own.log_rate, MOST_LOG_SHAPE), own.shape, np.maximum(y, 0) * np.exp(-own.log_scale)
    )
    rate = np.exp(log_rate)
    peak = np.maximum(rate, 1)
    first, step, count = _Series.around(peak, np.sqrt(peak), np.sqrt(peak / np.maximum(shape, 1)))
    found = np.exp(-rate)
    for k in range(int(np.nan_to_num(count).max(initial=0))):
        open_ = (k < count) & (scaled > 0)
        number = (first + k * step)[open_]
        chance = np.exp(number * log_rate[open_] - rate[open_] - special.gammaln(number + 1))
        found[open_] += step[open_] * chance * special.gammainc(number * shape[open_], scaled[open_])
    return np.asarray(np.minimum(found, 1) * (y >= 0))


def _sample(rng: np.random.Generator, at: Predictors) -> Array:
    own = _Compound.of(at.main, *at.auxiliary[:2])
    return np.asarray(rng.gamma(poisson_draws(rng, np.exp(own.log_rate)) * own.shape, np.exp(own.log_scale)))


def _linearise(y: Array, size: Array) -> Array:
    """A zero counts as a fifth of a small amount."""
    amounts = y[y > 0]
    return np.asarray(np.log(y + (np.median(amounts) / 5 if len(amounts) else 1.0)))


def _variance(mean: Array, at: Predictors) -> Array:
    return np.asarray(np.exp(at.auxiliary[0]) * mean ** (1 + special.expit(at.auxiliary[1])))


TWEEDIE = Family(
    name="tweedie",
    link="log",
    density=Density(_log_density, 3),
    support="numbers that are zero or more",
    supports=lambda y, size: y >= 0,
    linearise=_linearise,
    mean=lambda at: np.exp(at.main),
    variance=_variance,
    cdf=_cdf,
    sample=_sample,
    dispersions=("phi", "power"),
    scales=("log", "one to two"),
    start=lambda sd, centre: (2 * math.log(1.5 * sd) + centre / 2, 0.0),
    latent_variance=lambda mean, at: math.log1p(_variance(np.array([mean]), at)[0] / mean**2),
)
