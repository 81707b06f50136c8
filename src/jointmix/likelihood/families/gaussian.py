"""The normal distribution, of a response or of its logarithm."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families.family import MULTIPLE, Family
from jointmix.likelihood.families.lines import POSITIVE, REAL

# Below this log SD the density is nil, and the square of a residual would overflow.
_LEAST_LOG_SD = -150.0


def standardised(y: Term, eta: Term, log_sd: Term) -> Term:
    return (y - eta) * np.exp(-np.maximum(log_sd, _LEAST_LOG_SD))


def _gaussian(y: Term, size: Term, eta: Term, log_sd: Term) -> Term:
    return -0.5 * standardised(y, eta, log_sd) ** 2 - log_sd - math.log(2 * math.pi) / 2


def _lognormal(y: Term, size: Term, eta: Term, log_sd: Term) -> Term:
    return _gaussian(np.log(y), size, eta, log_sd) - np.log(y)


GAUSSIAN = Family(
    name="gaussian",
    link="identity",
    density=Density(_gaussian, 2),
    support="finite numbers",
    supports=lambda y, size: np.isfinite(y),
    linearise=lambda y, size: y,
    mean=lambda at: at.main,
    variance=lambda mean, at: np.exp(2 * at.auxiliary[0]),
    cdf=lambda y, at: special.ndtr(standardised(y, at.main, at.auxiliary[0])),
    sample=lambda rng, at: rng.normal(at.main, np.exp(at.auxiliary[0])),
    dispersions=("sd",),
    start=lambda sd, centre: (math.log(sd),),
    has_noise_scale=True,
    closed_form=True,
    line=REAL,
    latent_variance=lambda mean, at: float(np.exp(2 * at.auxiliary[0][0])),
    aliases=("normal",),
)
LOGNORMAL = replace(
    GAUSSIAN,
    name="lognormal",
    link="log",
    density=Density(_lognormal, 2),
    support="positive numbers",
    supports=lambda y, size: y > 0,
    linearise=lambda y, size: np.log(y),
    mean=lambda at: np.exp(at.main + np.exp(2 * at.auxiliary[0]) / 2),
    mean_form=MULTIPLE,
    mean_needs_dispersions=True,
    variance=lambda mean, at: mean**2 * np.expm1(np.exp(2 * at.auxiliary[0])),
    cdf=lambda y, at: GAUSSIAN.cdf(np.log(np.maximum(y, np.finfo(float).tiny)), at) * (y > 0),
    sample=lambda rng, at: np.exp(GAUSSIAN.sample(rng, at)),
    line=POSITIVE,
    aliases=("log_normal",),
)
