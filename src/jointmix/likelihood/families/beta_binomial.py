"""Successes out of a number of trials whose probability has a beta distribution.

Two trials of a row have the correlation 1 / (1 + precision).
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families import chances
from jointmix.likelihood.families.binomial import binomial, log_ways
from jointmix.likelihood.families.chances import Chance
from jointmix.likelihood.families.counts import log_rising
from jointmix.likelihood.families.family import MOST_LOG_SHAPE, Family, Limit, Predictors

# The trigamma function of a smaller shape would overflow.
_LEAST_LOG_SHAPE = -100.0


def _beta_binomial(chance: Chance) -> Family:
    def shapes(eta: Term, log_precision: Term) -> list[Term]:
        log_precision = np.minimum(log_precision, MOST_LOG_SHAPE)
        logs = chance.log_success(eta), chance.log_failure(eta), 0
        return [np.exp(np.maximum(log_precision + one, _LEAST_LOG_SHAPE)) for one in logs]

    def log_density(successes: Term, trials: Term, eta: Term, log_precision: Term) -> Term:
        a, b, precision = shapes(eta, log_precision)
        sequence = (
            log_rising(a, successes) + log_rising(b, trials - successes) - log_rising(precision, trials)
        )
        return log_ways(successes, trials) + sequence

    def shapes_at(at: Predictors) -> list[Array]:
        with np.errstate(all="ignore"):
            return shapes(at.main, at.auxiliary[0])

    def cdf(y: Array, at: Predictors) -> Array:
        return _summed(*np.broadcast_arrays(y, at.size, *shapes_at(at)))

    plain = binomial(chance)
    return replace(
        plain,
        name="beta_binomial",
        density=Density(log_density, 2),
        precision=None,
        variance=lambda mean, at: (
            mean * (1 - mean) * (1 + (at.size - 1) * special.expit(-at.auxiliary[0])) / np.maximum(at.size, 1)
        ),
        cdf=cdf,
        sample=lambda rng, at: rng.binomial(at.size.astype(int), rng.beta(*shapes_at(at)[:2])),
        dispersions=("precision",),
        start=lambda sd, centre: (math.log(3 + 4 / max(sd, 0.1) ** 2),),
        log_concave=False,
        latent_variance=None,
        limit=Limit("binomial", "The proportions are not overdispersed"),
        aliases=("betabinomial", "beta.binomial"),
    )


def _summed(y: Array, trials: Array, a: Array, b: Array, precision: Array) -> Array:
    """The probabilities of 0 to y successes, each from the one before."""
    found = np.asarray(y >= trials, dtype=float)
    open_ = (y >= 0) & (y < trials)
    # The longest sums come first, so that those still running are a slice.
    order = np.argsort(-y[open_], kind="stable")
    y, trials, a, b, precision = (one[open_][order] for one in (y, trials, a, b, precision))
    log_term = log_rising(b, trials) - log_rising(precision, trials)
    total = np.exp(log_term)
    running = np.searchsorted(-y, -np.arange(y.max(initial=0)))
    for count, end in enumerate(running):
        left = trials[:end] - count
        log_term[:end] += np.log(left * (a[:end] + count) / ((count + 1) * (b[:end] + (left - 1))))
        total[:end] += np.exp(log_term[:end])
    found[open_] = np.minimum(total, 1)[np.argsort(order)]
    return found


BETA_BINOMIALS = tuple(map(_beta_binomial, (chances.LOGIT, chances.PROBIT, chances.CLOGLOG)))
