"""Poisson and negative binomial counts."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term, softplus
from jointmix.likelihood.families.family import MOST_LOG_SHAPE, Family, Limit, Predictors, is_count

# The trigamma function of a smaller theta would overflow.
_LEAST_LOG_THETA = -100.0


def log_rising(x: Term, count: Term) -> Term:
    """log(x (x + 1) ... (x + count - 1))."""
    return special.gammaln(x + count) - special.gammaln(x)


def _poisson(y: Term, exposure: Term, eta: Term) -> Term:
    """With the exposure it also serves a hazard: an event, or a quadrature weight."""
    return y * eta - exposure * np.exp(eta) - special.gammaln(y + 1)


def _negative_binomial(y: Term, size: Term, eta: Term, log_theta: Term) -> Term:
    """The variance is mean + mean² / theta."""
    log_theta = np.clip(log_theta, _LEAST_LOG_THETA, MOST_LOG_SHAPE)
    theta = np.exp(log_theta)
    log_odds = eta - log_theta
    return log_rising(theta, y) + y * log_odds - (y + theta) * softplus(log_odds) - special.gammaln(y + 1)


def _negative_binomial_1(y: Term, size: Term, eta: Term, log_phi: Term) -> Term:
    """The variance is mean (1 + phi), so theta is mean / phi."""
    if y == 0:
        return _negative_binomial(0, size, eta, eta - log_phi)
    return _negative_binomial(y, size, eta, eta - log_phi)


def poisson_draws(rng: np.random.Generator, mean: Array) -> Array:
    # NumPy refuses means near 2^63.
    return rng.poisson(np.minimum(mean, 1e18))


def _cdf(y: Array, at: Predictors) -> Array:
    theta = np.exp(at.auxiliary[0])
    below = special.betainc(theta, np.maximum(y, 0) + 1, special.expit(at.auxiliary[0] - at.main))
    return np.where(y < 0, 0, below)


def _sample(rng: np.random.Generator, at: Predictors) -> Array:
    return poisson_draws(rng, rng.gamma(np.exp(at.auxiliary[0]), np.exp(at.main - at.auxiliary[0])))


def _with_theta(at: Predictors) -> Predictors:
    return at._replace(auxiliary=(at.main - at.auxiliary[0],))


POISSON = Family(
    name="poisson",
    link="log",
    density=Density(_poisson, 1),
    support="whole numbers, zero or more",
    supports=is_count,
    linearise=lambda y, size: np.log(y + 0.5),
    precision=lambda y, size: y + 0.5,
    mean=lambda at: np.exp(at.main),
    variance=lambda mean, at: mean,
    cdf=lambda y, at: np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), np.exp(at.main))),
    sample=lambda rng, at: poisson_draws(rng, np.exp(at.main)),
    discrete=True,
    latent_variance=lambda mean, at: math.log1p(1 / mean),
)
NEGATIVE_BINOMIAL = replace(
    POISSON,
    name="negative_binomial",
    density=Density(_negative_binomial, 2),
    precision=None,
    variance=lambda mean, at: mean + mean**2 * np.exp(-at.auxiliary[0]),
    cdf=_cdf,
    sample=_sample,
    dispersions=("theta",),
    start=lambda sd, centre: (-2 * math.log(max(sd, 0.1)),),
    latent_variance=lambda mean, at: math.log1p(1 / mean + np.exp(-at.auxiliary[0][0])),
    limit=Limit("poisson", "The counts are not overdispersed"),
    aliases=("nbinom2", "negative.binomial", "negbinomial"),
)
NEGATIVE_BINOMIAL_1 = replace(
    NEGATIVE_BINOMIAL,
    name="negative_binomial_1",
    density=Density(_negative_binomial_1, 2),
    variance=lambda mean, at: mean * (1 + np.exp(at.auxiliary[0])),
    cdf=lambda y, at: _cdf(y, _with_theta(at)),
    sample=lambda rng, at: _sample(rng, _with_theta(at)),
    dispersions=("phi",),
    start=lambda sd, centre: (max(centre + 2 * math.log(sd), -1.0),),
    log_concave=False,
    latent_variance=lambda mean, at: math.log1p((1 + np.exp(at.auxiliary[0][0])) / mean),
    limit=Limit("poisson", "The counts are not overdispersed", grows=False),
    aliases=("nbinom1",),
)
