"""Means under each row's tilted distribution: its normal marginal times the row's density over its site.

With r the log of that ratio and K the marginal's covariance, the tilted mean is further by K E r′, and the
tilted covariance larger by K (E r″ + Var r′) K. Neither form loses digits as K vanishes.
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
# A predictor that the others determine keeps this share of its variance, so that every root has an inverse.
_LEAST_SHARE = 1e-10
_LEAST_VARIANCE = 1e-200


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
    #: Functions of the points whose tilted means are wanted: (functions, nodes).
    features: Array


class Scratch(NamedTuple):
    """By node, for one row."""

    cells: Array  # (channels, nodes)
    site_slopes: Array  # (random predictors, nodes)
    shares: Array  # (1, nodes)


class Tilted(NamedTuple):
    """By row. All start at zero."""

    log_totals: Array
    #: E r′ in every predictor, random or not.
    slopes: Array
    #: E r″ + Var r′ in the random ones.
    bends: Array
    #: The lower Cholesky factor of K.
    roots: Array
    #: Those slopes, and then those bends, in the coordinates of the nodes.
    mismatches: Array
    features: Array


@inline
def _fill_root(cov: Array, root: Array) -> None:
    for i in range(len(cov)):
        for k in range(i + 1):
            rest = cov[i, k]
            for m in range(k):
                rest -= root[i, m] * root[k, m]
            if k < i:
                root[i, k] = rest / root[k, k]
            else:
                root[i, i] = math.sqrt(max(rest, _LEAST_SHARE * cov[i, i], _LEAST_VARIANCE))


@inline
def _place(sites: Sites, row: int, root: Array, nodes: Nodes, scratch: Scratch) -> None:
    """The predictors at the nodes, the site's slopes there, and the log weights less the site."""
    size = len(root)
    for node in range(0, nodes.points.shape[1], WIDTH):
        for p in range(size):
            shift = spread(0.0)
            for k in range(p + 1):
                shift += root[p, k] * load(nodes.points, k, node)
            store(scratch.cells, p, node, shift)
        log_weight = load(nodes.log_weights, 0, node)
        for p in range(size):
            slope = spread(sites.slopes[row, p])
            for q in range(size):
                slope -= sites.weights[row, p, q] * load(scratch.cells, q, node)
            store(scratch.site_slopes, p, node, slope)
            log_weight -= (sites.slopes[row, p] + slope) * load(scratch.cells, p, node) * 0.5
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
def _fill_means(sites: Sites, row: int, scale: float, scratch: Scratch, out: Tilted) -> None:
    size, cells = len(scratch.site_slopes), scratch.cells
    for p in range(size):
        for node in range(0, cells.shape[1], WIDTH):
            slope = load(cells, channel_of(p), node) - load(scratch.site_slopes, p, node)
            store(cells, channel_of(p), node, slope)
            for q in range(p + 1):
                bend = load(cells, channel_of(p) + 1 + q, node) + sites.weights[row, p, q]
                store(cells, channel_of(p) + 1 + q, node, bend + slope * load(cells, channel_of(q), node))
    for p in range(out.slopes.shape[1]):
        out.slopes[row, p] = scale * _weighted_sum(scratch.shares, cells, channel_of(p))
    for p in range(size):
        for q in range(p + 1):
            bend = scale * _weighted_sum(scratch.shares, cells, channel_of(p) + 1 + q)
            out.bends[row, p, q] = out.bends[row, q, p] = bend - out.slopes[row, p] * out.slopes[row, q]


@inline
def _fill_mismatches(row: int, out: Tilted) -> None:
    size = out.roots.shape[1]
    for i in range(size):
        for p in range(i, size):
            out.mismatches[row, i] += out.roots[row, p, i] * out.slopes[row, p]
            for k in range(size):
                for q in range(k, size):
                    product = out.roots[row, p, i] * out.bends[row, p, q] * out.roots[row, q, k]
                    out.mismatches[row, size * (1 + i) + k] += product


@kernel
def tilt(
    family: int, given: Array, sites: Sites, covariances: Array, nodes: Nodes, scratch: Scratch, out: Tilted
) -> None:
    """The marginals have these covariances, and their means at the sites' centres."""
    size, count = nodes.points.shape
    sizes = (given.shape[1], count, count, 1, count, size, len(given) - PREDICTOR)
    for row in range(given.shape[1]):
        _fill_root(covariances[row], out.roots[row])
        _place(sites, row, out.roots[row], nodes, scratch)
        call_family(family, pointer(given, 0, row), pointer(scratch.cells, 0, 0), sizes)
        top, weight = _weigh(scratch)
        out.log_totals[row] = top + math.log(weight)
        _fill_means(sites, row, 1 / weight, scratch, out)
        _fill_mismatches(row, out)
        for feature in range(len(nodes.features)):
            out.features[row, feature] = _weighted_sum(scratch.shares, nodes.features, feature) / weight
