"""Successes out of a number of trials, with three links."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Family, RowKernel, is_count
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, if_less, load, spread
from jointmix.likelihood.kernels.layout import write
from jointmix.likelihood.kernels.special import (
    exp,
    expm1,
    log,
    logistic,
    normal_log_cdf,
)

_STEP = 1e-4


def _logit(successes: float, trials: float, cells: Pointer, stride: int, count: int) -> None:
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        p, q, softplus = logistic(eta)
        slope = successes * q - (trials - successes) * p
        write(cells, stride, node, (successes * eta - trials * softplus, slope, -trials * p * q))


def _probit(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        value, slope, bend = spread(0.0), spread(0.0), spread(0.0)
        for sign, times in ((1.0, response), (-1.0, size - response)):
            if times > 0:
                log_cdf, ratio = normal_log_cdf(sign * eta)
                value += times * log_cdf
                slope += times * sign * ratio
                bend -= times * ratio * (ratio + sign * eta)
        write(cells, stride, node, (value, slope, bend))


def _cloglog(successes: float, trials: float, cells: Pointer, stride: int, count: int) -> None:
    failures = trials - successes
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        rate = exp(eta)
        # A success is certain from η = 7 on. Working with p / rate keeps the other tail exact.
        capped_eta, capped = if_less(eta, 7.0, eta, 7.0), if_less(eta, 7.0, rate, math.exp(7.0))
        share = if_less(capped, 1e-20, 1.0, -expm1(-capped) / capped)
        ratio = exp(-capped) / share
        lost = failures * rate
        value = successes * (capped_eta + log(share)) - lost
        write(
            cells,
            stride,
            node,
            (value, successes * ratio - lost, successes * ratio * (1.0 - capped - ratio) - lost),
        )


def _share(successes: Array, size: Array) -> Array:
    """Kept away from 0 and 1, where no link is finite."""
    return (successes + 0.2) / (size + 0.4)


def _binomial(
    link: str,
    kernel: RowKernel,
    forward: Callable[[Array], Array],
    inverse: Callable[[Array], Array],
    latent_variance: float,
) -> Family:
    def precision(successes: Array, size: Array) -> Array:
        share = _share(successes, size)
        slope = (inverse(forward(share) + _STEP) - share) / _STEP
        return np.asarray(size * slope**2 / (share * (1 - share)))

    return Family(
        name="binomial",
        link=link,
        kernel=kernel,
        support="0 or 1, true or false, two labels, or whole counts in `cbind(successes, failures)`",
        supports=lambda y, size: is_count(y, size) & is_count(size - y, size),
        linearise=lambda y, size: forward(_share(y, size)),
        precision=precision,
        mean=lambda at: inverse(at.main),
        variance=lambda mean, at: mean * (1 - mean) / np.maximum(at.size, 1),
        cdf=lambda y, at: np.where(
            y < 0, 0, special.bdtr(np.maximum(y, 0), at.size.astype(int), inverse(at.main))
        ),
        sample=lambda rng, at: rng.binomial(at.size.astype(int), inverse(at.main)),
        constant=lambda y, size: (
            -special.betaln(y + 1, size - y + 1) - np.log1p(size) if (size > 1).any() else np.zeros(len(y))
        ),
        discrete=True,
        has_trials=True,
        latent_variance=latent_variance,
        aliases=("bernoulli",),
    )


LOGIT = _binomial("logit", _logit, special.logit, special.expit, math.pi**2 / 3)
PROBIT = _binomial("probit", _probit, special.ndtri, special.ndtr, 1.0)
CLOGLOG = _binomial(
    "cloglog",
    _cloglog,
    lambda p: np.log(-np.log1p(-p)),
    lambda eta: -np.expm1(-np.exp(np.minimum(eta, 7))),
    math.pi**2 / 6,
)
