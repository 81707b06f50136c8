"""Proportions with a logit link; the variance is mean (1 - mean) / (1 + precision)."""

import math

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families.family import MOST_LOG_SHAPE, Family, Predictors
from jointmix.likelihood.families.lines import UNIT

# Beyond this the density is nil, and the trigamma function would overflow.
_FARTHEST = 100.0


def _log_density(y: Term, size: Term, eta: Term, log_precision: Term) -> Term:
    precision = np.exp(np.minimum(log_precision, MOST_LOG_SHAPE))
    eta = np.clip(eta, -_FARTHEST, _FARTHEST)
    a = precision * special.expit(eta)
    b = precision * special.expit(-eta)
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(precision)
    return a * np.log(y) + b * np.log1p(-y) - log_beta - np.log(y) - np.log1p(-y)


def _shapes(at: Predictors) -> tuple[Array, Array]:
    precision = np.exp(at.auxiliary[0])
    return precision * special.expit(at.main), precision * special.expit(-at.main)


def _variance_of_logit(mean: float, at: Predictors) -> float:
    return float(special.polygamma(1, np.array([mean, 1 - mean]) * np.exp(at.auxiliary[0])).sum())


BETA = Family(
    name="beta",
    link="logit",
    density=Density(_log_density, 2),
    support="numbers strictly between 0 and 1",
    supports=lambda y, size: (y > 0) & (y < 1),
    linearise=lambda y, size: np.clip(special.logit(y), -7, 7),
    mean=lambda at: special.expit(at.main),
    variance=lambda mean, at: mean * (1 - mean) * special.expit(-at.auxiliary[0]),
    cdf=lambda y, at: special.betainc(*_shapes(at), y),
    sample=lambda rng, at: np.clip(rng.beta(*_shapes(at)), np.finfo(float).tiny, 1 - 2**-53),
    dispersions=("precision",),
    start=lambda sd, centre: (math.log(1 + 4 / sd**2),),
    line=UNIT,
    log_concave=False,
    latent_variance=_variance_of_logit,
    aliases=("beta_family",),
)
