"""Positive responses; the variance is mean² / shape."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families.family import MOST_LOG_SHAPE, Family, Predictors
from jointmix.likelihood.families.lines import POSITIVE

# Under the inverse link, a response below this share of its mean is all but impossible.
_LEAST_RATIO = 1e-30
# A predictor that has no mean is simulated as this share of a typical one.
_LEAST_SIMULATED = 0.01


def _of_ratio(y: Term, ratio: Term, log_ratio: Term, log_shape: Term) -> Term:
    """From the response over its mean."""
    log_shape = np.minimum(log_shape, MOST_LOG_SHAPE)
    shape = np.exp(log_shape)
    return shape * (log_shape + log_ratio - ratio) - special.gammaln(shape) - np.log(y)


def _with_log_link(y: Term, size: Term, eta: Term, log_shape: Term) -> Term:
    log_ratio = np.log(y) - eta
    return _of_ratio(y, np.exp(log_ratio), log_ratio, log_shape)


def _with_inverse_link(y: Term, size: Term, eta: Term, log_shape: Term) -> Term:
    """The density falls to nothing as η falls to zero. Below that, it slopes back towards positive η."""
    ratio = y * eta
    log_ratio = np.where(ratio < _LEAST_RATIO, math.log(_LEAST_RATIO) * (1 - ratio), np.log(y) + np.log(eta))
    return _of_ratio(y, ratio, log_ratio, log_shape)


def _cdf(ratio: Array, at: Predictors) -> Array:
    shape = np.exp(at.auxiliary[0])
    return np.asarray(special.gammainc(shape, shape * np.maximum(ratio, 0)))


def _sample(rng: np.random.Generator, mean: Array, at: Predictors) -> Array:
    shape = np.exp(at.auxiliary[0])
    return np.asarray(np.maximum(rng.gamma(shape, mean / shape), np.finfo(float).tiny))


def _sample_with_inverse_link(rng: np.random.Generator, at: Predictors) -> Array:
    least = _LEAST_SIMULATED * np.abs(at.main).sum() / max(at.main.size, 1)
    return _sample(rng, 1 / np.where(at.main > 0, at.main, least), at)


def _log_shape(relative_sd: float) -> float:
    return math.log(1 / relative_sd**2 + 0.4 / relative_sd)


def _inverse_tangent(y: Array, size: Array) -> Array:
    """Of 1 / y at the mean, since reciprocals of small responses are wild."""
    typical = y.sum() / max(len(y), 1)
    return np.asarray((2 - y / typical) / typical)


GAMMA = Family(
    name="gamma",
    link="log",
    density=Density(_with_log_link, 2),
    support="positive numbers",
    supports=lambda y, size: y > 0,
    linearise=lambda y, size: np.log(y),
    mean=lambda at: np.exp(at.main),
    variance=lambda mean, at: mean**2 * np.exp(-at.auxiliary[0]),
    cdf=lambda y, at: _cdf(y * np.exp(-at.main), at),
    sample=lambda rng, at: _sample(rng, np.exp(at.main), at),
    dispersions=("shape",),
    start=lambda sd, centre: (_log_shape(max(sd, 1e-100)),),
    line=POSITIVE,
    latent_variance=lambda mean, at: math.log1p(np.exp(-at.auxiliary[0][0])),
)
INVERSE_GAMMA = replace(
    GAMMA,
    link="inverse",
    density=Density(_with_inverse_link, 2),
    linearise=_inverse_tangent,
    mean=lambda at: 1 / np.where(at.main > 0, at.main, np.nan),
    cdf=lambda y, at: _cdf(y * at.main, at),
    sample=_sample_with_inverse_link,
    start=lambda sd, centre: (_log_shape(max(sd / centre, 1e-100)),),
    valid=(0.0, math.inf),
    beyond="a predictor of zero or less has no mean, and gives every response a density of zero",
    latent_variance=lambda mean, at: float(np.exp(-at.auxiliary[0][0])) / mean**2,
)
