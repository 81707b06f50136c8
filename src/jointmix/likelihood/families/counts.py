"""Poisson and negative binomial counts, with or without extra zeros."""

from dataclasses import replace

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Family, Limit, Predictors, RowKernel, is_count
from jointmix.likelihood.kernels.compiling import inline
from jointmix.likelihood.kernels.lanes import WIDTH, Lanes, Pointer, load, spread, store
from jointmix.likelihood.kernels.layout import auxiliary, channel_of, write
from jointmix.likelihood.kernels.special import bounded_log_shape, exp, gamma_functions, logistic


def _poisson(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    """The size is an exposure, so this also serves a hazard: an event, or a quadrature weight."""
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        mean = size * exp(eta)
        write(cells, stride, node, (response * eta - mean, response - mean, -mean))


def _negative_binomial(y: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    """The variance is mean + mean² / theta."""
    log_theta = bounded_log_shape(auxiliary(cells, stride, 1))
    theta = exp(log_theta)
    after, before = gamma_functions(y + theta), gamma_functions(theta)
    for node in range(0, count, WIDTH):
        log_odds = load(cells, 0, node) - log_theta
        p, q, softplus = logistic(log_odds)
        value = after[0] - before[0] + y * log_odds - (y + theta) * softplus
        slope, bend = y * q - theta * p, -(y + theta) * p * q
        direct, cross = theta * (after[1] - before[1] - softplus), -theta * p - bend
        theta_bend = direct + theta * (theta * (after[2] - before[2]) + p) - cross
        write(cells, stride, node, (value, slope, bend, direct - slope, cross, theta_bend))


@inline
def _inflate(response: float, logit: Lanes, cells: Pointer, stride: int, count: int, n_before: int) -> None:
    """Mix in extra zeros, whose logit is one more predictor after the `n_before` of the count."""
    own = channel_of(n_before)
    extra, ordinary, softplus = logistic(logit)
    for node in range(0, count, WIDTH):
        value, counted, inflated = load(cells, 0, node), spread(1.0), spread(0.0)
        if response == 0:
            counted, inflated, gain = logistic(value - logit)
            value = logit + gain
        doubt = counted * inflated
        # Downwards, because a second derivative needs the first ones as they were.
        for second in range(n_before - 1, -1, -1):
            channel = channel_of(second)
            slope = load(cells, channel * stride, node)
            for first in range(second + 1):
                at = (channel + 1 + first) * stride
                product = doubt * slope * load(cells, channel_of(first) * stride, node)
                store(cells, at, node, counted * load(cells, at, node) + product)
            store(cells, channel * stride, node, counted * slope)
            store(cells, (own + 1 + second) * stride, node, -doubt * slope)
        store(cells, 0, node, value - softplus)
        store(cells, own * stride, node, inflated - extra)
        store(cells, (own + 1 + n_before) * stride, node, doubt - extra * ordinary)


_poisson_cells, _negative_binomial_cells = inline(_poisson), inline(_negative_binomial)


def _inflated_poisson(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    logit = auxiliary(cells, stride, 1)
    _poisson_cells(response, size, cells, stride, count)
    _inflate(response, logit, cells, stride, count, 1)


def _inflated_negative_binomial(
    response: float, size: float, cells: Pointer, stride: int, count: int
) -> None:
    logit = auxiliary(cells, stride, 2)
    _negative_binomial_cells(response, size, cells, stride, count)
    _inflate(response, logit, cells, stride, count, 2)


def _with_extra_zeros(family: Family, kernel: RowKernel) -> Family:
    def counted(at: Predictors) -> Array:
        return np.asarray(special.expit(-at.auxiliary[-1]))

    def variance(mean: Array, at: Predictors) -> Array:
        assert family.variance is not None
        within = counted(at) * family.variance(mean / counted(at), at)
        return np.asarray(within + mean**2 * np.exp(at.auxiliary[-1]))

    return replace(
        family,
        kernel=kernel,
        mean=lambda at: counted(at) * family.mean(at),
        variance=variance,
        cdf=lambda y, at: (1 - counted(at)) * (y >= 0) + counted(at) * family.cdf(y, at),
        sample=lambda rng, at: (rng.random(at.main.shape) < counted(at)) * family.sample(rng, at),
        n_auxiliary=family.n_auxiliary + 1,
        log_concave=False,
        zero_inflated=True,
    )


def _poisson_draws(rng: np.random.Generator, mean: Array) -> Array:
    # NumPy refuses means near 2^63.
    return rng.poisson(np.minimum(mean, 1e18))


POISSON = Family(
    name="poisson",
    link="log",
    kernel=_poisson,
    support="whole numbers, zero or more",
    supports=is_count,
    linearise=lambda y, size: np.log(y + 0.5),
    precision=lambda y, size: y + 0.5,
    mean=lambda at: np.exp(at.main),
    variance=lambda mean, at: mean,
    cdf=lambda y, at: np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), np.exp(at.main))),
    sample=lambda rng, at: _poisson_draws(rng, np.exp(at.main)),
    constant=lambda y, size: -special.gammaln(y + 1),
    discrete=True,
)
NEGATIVE_BINOMIAL = replace(
    POISSON,
    name="negative_binomial",
    kernel=_negative_binomial,
    precision=None,
    variance=lambda mean, at: mean + mean**2 * np.exp(-at.auxiliary[0]),
    cdf=lambda y, at: np.where(
        y < 0,
        0,
        special.betainc(
            np.exp(at.auxiliary[0]), np.maximum(y, 0) + 1, special.expit(at.auxiliary[0] - at.main)
        ),
    ),
    sample=lambda rng, at: _poisson_draws(
        rng, rng.gamma(np.exp(at.auxiliary[0]), np.exp(at.main - at.auxiliary[0]))
    ),
    dispersions=("theta",),
    start=lambda sd: (1 / max(sd, 0.1) ** 2,),
    n_auxiliary=1,
    limit=Limit("poisson", "The counts are not overdispersed"),
    aliases=("nbinom2", "negative.binomial", "negbinomial"),
)
INFLATED_POISSON = _with_extra_zeros(POISSON, _inflated_poisson)
INFLATED_NEGATIVE_BINOMIAL = _with_extra_zeros(NEGATIVE_BINOMIAL, _inflated_negative_binomial)
