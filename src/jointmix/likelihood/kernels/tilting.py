"""Means under each row's tilted distribution: its normal marginal times the row's density over its site.

The marginal has the covariance L Lᵀ, and t are its standard-normal coordinates.
"""

import math
from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.families import PREDICTOR
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    call_family,
    if_less,
    lane,
    load,
    pointer,
    spread,
    store,
    total,
)
from jointmix.likelihood.kernels.layout import LOG_DENSITY, channel_of
from jointmix.likelihood.kernels.special import exp

#: The log weight of a node that does not count.
NO_WEIGHT = -1e300
# Moments under less variance than this, as a share of what the row could resolve, would be mostly rounding.
_LEAST_SHARE = 1e-6


class Sites(NamedTuple):
    """For each row, a quadratic in its random predictors that stands in for its log density."""

    centres: Array  # (rows, random predictors)
    #: At the centres.
    slopes: Array
    #: Minus the second derivatives: (rows, random predictors, the same).
    weights: Array


class Nodes(NamedTuple):
    """A rule for standard-normal coordinates, in whole lanes."""

    points: Array  # (random predictors, nodes)
    log_weights: Array  # (1, nodes)
    #: The entries of the Hermite tensors of orders one, two and perhaps more: (entries, nodes).
    hermite: Array


class Scratch(NamedTuple):
    """For one row."""

    cells: Array  # (channels, nodes)
    shares: Array  # (1, nodes)
    root: Array  # L


class Tilted(NamedTuple):
    """By row. All start at zero."""

    log_totals: Array
    hermite: Array
    #: L⁻¹.
    whitenings: Array
    #: To first order, what a site's slopes and second derivatives must gain to match the tilted moments.
    #: The slope in a predictor that is not random is the tilted mean of the log density's.
    slopes: Array
    bends: Array


@inline
def _fill_roots(cov: Array, weights: Array, unit: float, root: Array, inverse: Array) -> None:
    for i in range(len(cov)):
        for k in range(i + 1):
            rest = cov[i, k]
            for m in range(k):
                rest -= root[i, m] * root[k, m]
            if k < i:
                root[i, k] = rest / root[k, k]
            else:
                least = _LEAST_SHARE / (abs(weights[i, i]) + (1.0 if i else 1 / unit**2))
                root[i, i] = math.sqrt(max(rest, least))
        inverse[i, i] = 1 / root[i, i]
        for k in range(i):
            for m in range(k, i):
                inverse[i, k] -= root[i, m] * inverse[m, k] * inverse[i, i]


@inline
def _place(sites: Sites, row: int, nodes: Nodes, scratch: Scratch) -> None:
    """The predictors at the nodes, and the log weights less the site."""
    size = len(scratch.root)
    for node in range(0, nodes.points.shape[1], WIDTH):
        log_weight = load(nodes.log_weights, 0, node)
        for p in range(size):
            shift = spread(0.0)
            for k in range(p + 1):
                shift += scratch.root[p, k] * load(nodes.points, k, node)
            store(scratch.cells, p, node, shift)
            slope = sites.slopes[row, p] - 0.5 * sites.weights[row, p, p] * shift
            for q in range(p):
                slope -= sites.weights[row, p, q] * load(scratch.cells, q, node)
            log_weight -= slope * shift
        store(scratch.shares, 0, node, log_weight)
        for p in range(size):
            store(scratch.cells, p, node, load(scratch.cells, p, node) + sites.centres[row, p])


@inline
def _weigh(scratch: Scratch) -> tuple[float, float]:
    """Leaves the tilted weights over the largest. Gives the log of that, and their sum."""
    count = scratch.shares.shape[1]
    highest = spread(NO_WEIGHT)
    for node in range(0, count, WIDTH):
        logs = load(scratch.shares, 0, node) + load(scratch.cells, LOG_DENSITY, node)
        store(scratch.shares, 0, node, logs)
        highest = if_less(highest, logs, logs, highest)
    top = lane(highest, 0)
    for index in range(1, WIDTH):
        top = max(top, lane(highest, index))
    sums = spread(0.0)
    for node in range(0, count, WIDTH):
        logs = load(scratch.shares, 0, node)
        weights = if_less(NO_WEIGHT, logs, exp(logs - top), 0.0)
        store(scratch.shares, 0, node, weights)
        sums += weights
    return top, total(sums)


@inline
def _weighted_sum(shares: Array, values: Array, line: int) -> float:
    """A node with no weight may have overflowed."""
    sums = spread(0.0)
    for node in range(0, shares.shape[1], WIDTH):
        share = load(shares, 0, node)
        sums += if_less(0.0, share, share * load(values, line, node), 0.0)
    return float(total(sums))


@inline
def _fill_gains(row: int, out: Tilted) -> None:
    """The mean of t and its covariance less I, in the predictors' own coordinates."""
    size = out.bends.shape[1]
    for p in range(size):
        for i in range(p, size):
            mean = out.hermite[row, i]
            out.slopes[row, p] += out.whitenings[row, i, p] * mean
            for q in range(size):
                for k in range(q, size):
                    excess = out.hermite[row, size * (1 + i) + k] - mean * out.hermite[row, k]
                    out.bends[row, p, q] += out.whitenings[row, i, p] * excess * out.whitenings[row, k, q]


@kernel
def tilt(
    sets: Array, given: Array, sites: Sites, covariances: Array, nodes: Nodes, scratch: Scratch, out: Tilted
) -> None:
    """For one set of rows. The marginals have these covariances, and their means at the sites' centres."""
    size, count = nodes.points.shape
    sizes = (given.shape[1], count, count, 1, count, size, len(given) - PREDICTOR)
    for row in range(given.shape[1]):
        _fill_roots(covariances[row], sites.weights[row], sets[0].unit, scratch.root, out.whitenings[row])
        _place(sites, row, nodes, scratch)
        call_family(sets[0].kernel, pointer(given, 0, row), pointer(scratch.cells, 0, 0), sizes)
        top, weight = _weigh(scratch)
        out.log_totals[row] = top + math.log(weight)
        for entry in range(len(nodes.hermite)):
            out.hermite[row, entry] = _weighted_sum(scratch.shares, nodes.hermite, entry) / weight
        for p in range(size, out.slopes.shape[1]):
            out.slopes[row, p] = _weighted_sum(scratch.shares, scratch.cells, channel_of(p)) / weight
        _fill_gains(row, out)
