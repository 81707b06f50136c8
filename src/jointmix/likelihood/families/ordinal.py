"""Ordered categories 0, 1, ..., size, with P(Y ≤ j) = logistic(threshold j - η).

The auxiliary predictors are the thresholds below and above a row's own category in the likelihood,
and all the thresholds in order everywhere else.
"""

import math

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Family, Predictors, Thresholds, is_count
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, if_less, load, spread
from jointmix.likelihood.kernels.layout import auxiliary, write
from jointmix.likelihood.kernels.special import (
    expm1,
    log,
    logistic,
)

# Stands for the infinite threshold beyond the first or the last category.
_NO_THRESHOLD = 1e4


def _ordinal(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    """P = logistic(upper - η) · logistic(η - lower) · (1 - exp(lower - upper)), which never cancels."""
    lower = auxiliary(cells, stride, 1) if response > 0 else spread(-_NO_THRESHOLD)
    upper = auxiliary(cells, stride, 2) if response < size else spread(_NO_THRESHOLD)
    gap = -expm1(lower - upper)
    log_gap, odds = if_less(0.0, gap, log(gap), math.nan), (1.0 - gap) / gap
    gap_bend = odds * (1.0 + odds)
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        under, not_under, lower_loss = logistic(lower - eta)
        over, not_over, upper_loss = logistic(eta - upper)
        lower_bend, upper_bend = under * not_under, over * not_over
        main = (log_gap - lower_loss - upper_loss, under - over, -lower_bend - upper_bend)
        in_lower = (-under - odds, lower_bend, -lower_bend - gap_bend)
        in_upper = (over + odds, upper_bend, gap_bend, -upper_bend - gap_bend)
        write(cells, stride, node, (*main, *in_lower, *in_upper))


def _cumulative(at: Predictors) -> Array:
    """P(Y ≤ j) for j = -1, 0, ..., size, along a new first axis."""
    return np.array([special.expit(threshold - at.main) for threshold in (-np.inf, *at.auxiliary, np.inf)])


def _mid_rank_logits(response: Array, size: Array) -> Array:
    shares = np.bincount(response.astype(int)) / len(response)
    return np.asarray(special.logit((np.cumsum(shares) - shares / 2)[response.astype(int)]))


ORDINAL = Family(
    name="ordinal",
    link="logit",
    kernel=_ordinal,
    support="numbers or an ordered categorical",
    supports=is_count,
    linearise=_mid_rank_logits,
    mean=lambda at: (1 - _cumulative(at)[1:]).sum(axis=0),
    cdf=lambda y, at: sum((y == j) * p for j, p in enumerate(_cumulative(at)[1:])) + 0 * at.main,
    sample=lambda rng, at: (rng.random(at.main.shape) > _cumulative(at)[1:]).sum(axis=0),
    n_auxiliary=2,
    discrete=True,
    thresholds=Thresholds(lambda threshold: special.expit(-threshold), special.logit),
    latent_variance=math.pi**2 / 3,
    aliases=("cumulative",),
)
