"""Sum over the nodes of a rule: each unit's log integral, its score, and Louis's identity.

Nodes come in tiles that fit the cache. Weights are kept relative to the highest node so far.
"""

import math
from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import add_products, combine
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    if_less,
    lane,
    load,
    load_first,
    pointer,
    spread,
    store,
    total,
)
from jointmix.likelihood.kernels.layout import (
    Layout,
    channel_of,
    fill_cells,
    fill_loadings,
    n_pooled,
    n_rows_with,
    rows_of,
)
from jointmix.likelihood.kernels.special import exp

_ROWS_AT_ONCE = 128


class Placement(NamedTuple):
    frames: Array  # (units, effects, 1 + directions)
    priors: Array  # (units, rank, 1 + rank): the standard-normal coordinates at (1, x)
    log_scales: Array  # (units,): the Gaussian rows' density times the Jacobian


class Sums(NamedTuple):
    """What is asked for. With no rows in `scores`, only the log integrals are computed."""

    log_integrals: Array
    scores: Array  # (units, elements)
    moments: Array  # (units, n, n): second moments of the first n of (ω, pulls), lower triangle
    hessian: Array  # (kinds, elements, elements), lower triangles with room after each row; perhaps no rows
    kinds: Array  # (units,)
    weights: Array  # (units,): of each unit in the Hessian
    gaussian_pulls: Array  # (units, Gaussian columns, 1 + directions)
    node_weights: Array  # (the units of one call, nodes), not normalised; it may have no rows
    row_moments: Array  # as in the scratch from channel 2 on, weighted, for all non-Gaussian rows


class SumScratch(NamedTuple):
    loadings: Array  # (1 + rank, rows for each random predictor)
    cells: Array  # (channels, rows, tile)
    heights: Array  # (3, nodes): the log of each node's term, its weight, and exp(H) of a pooled set
    features: Array  # (effects + columns, nodes): ω, then the pulls
    row_moments: Array  # (channels, pairs of effects, rows): sums of d² log f × ω ωᵀ
    left: Array  # (any of the above, tile)
    right: Array


@inline
def _fill_heights(
    prior: Array, points: Array, log_volumes: Array, start: int, count: int, n_rows: int, scratch: SumScratch
) -> float:
    combine(scratch.left, prior, points, count)
    log_densities, highest = scratch.cells[0], spread(-math.inf)
    for node in range(0, count, WIDTH):
        height = load(log_volumes, 0, start + node)
        for k in range(len(prior)):
            standard = load(scratch.left, k, node)
            height -= 0.5 * standard * standard
        for j in range(n_rows):
            height += load(log_densities, j, node)
        store(scratch.heights, 0, start + node, height)
        highest = if_less(highest, height, height, highest)
    peak = -1e300
    for index in range(WIDTH):
        peak = max(peak, lane(highest, index))
    return peak


@inline
def _fill_weights(heights: Array, start: int, count: int, peak: float) -> float:
    mass = spread(0.0)
    for node in range(start, start + count, WIDTH):
        weight = exp(load(heights, 0, node) - peak)
        store(heights, 1, node, weight)
        mass += weight
    return float(total(mass))


@inline
def _fill_pulls(layout: Layout, unit: int, cells: Array, pulls: Array, count: int) -> None:
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        rows = layout.sets[index]
        first, end = layout.spans[unit, index, 0], layout.spans[unit, index, 1]
        for predictor in range(rows.n_predictors):
            own = layout.columns[index, predictor]
            design = layout.design[own.first - rows.first_column : own.end - rows.first_column, first:end]
            combine(pulls[own.first : own.end], design, cells[channel_of(predictor), at:], count)
        at += end - first


@inline
def _hidden_covariance(frame: Array, rank: int, one: int, other: int) -> float:
    product = 0.0
    for k in range(1 + rank, frame.shape[1]):
        product += frame[one, k] * frame[other, k]
    return product


@inline
def _add_row_moments(
    layout: Layout, unit: int, frame: Array, rank: int, start: int, count: int, scratch: SumScratch
) -> None:
    """Pairs (b, d ≥ b) of effects are numbered in order, so those with b = 0 come first."""
    n_effects, n_pairs = len(frame), 0
    for b in range(n_effects):
        for d in range(b, n_effects):
            hidden = _hidden_covariance(frame, rank, b, d)
            for node in range(0, count, WIDTH):
                product = load(scratch.features, b, start + node) * load(scratch.features, d, start + node)
                store(
                    scratch.left, n_pairs, node, (product + hidden) * load(scratch.heights, 1, start + node)
                )
            n_pairs += 1
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        end = at + layout.spans[unit, index, 1] - layout.spans[unit, index, 0]
        n_random = layout.sets[index].n_random
        for second in range(layout.sets[index].n_predictors):
            for first in range(second + 1):
                # A predictor with no random effects meets only the one at the front of ω.
                needed = n_pairs if second < n_random else n_effects if first < n_random else 1
                channel = channel_of(second) + 1 + first
                sums = scratch.row_moments[channel, :needed, at:end]
                add_products(sums, scratch.left, scratch.cells[channel, at:], count, False)
        at = end


@inline
def _keep_row_moments(layout: Layout, unit: int, scale: float, moments: Array, kept: Array) -> None:
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        first, count = rows_of(layout, unit, index)
        for channel in range(2, channel_of(layout.sets[index].n_predictors)):
            for pair in range(moments.shape[1]):
                moment = pointer(moments[channel], pair, at)
                to = pointer(kept[channel - 2], pair, first - layout.sets[layout.n_gaussian].first_row)
                for j in range(0, count, WIDTH):
                    store(to, 0, j, load(to, 0, j) + scale * load_first(moment, j, count))
        at += count


@inline
def _add_pooled_curvature(
    layout: Layout, frame: Array, rank: int, scale: float, scratch: SumScratch, hessian: Array
) -> None:
    rows, elements, features = layout.sets[len(layout.sets) - 1], layout.elements, scratch.features
    for e in range(rows.first_element, rows.end_element):
        a, b = len(frame) + elements[e].column, elements[e].place
        for f in range(rows.first_element, e + 1):
            c, d, bend = len(frame) + elements[f].column, elements[f].place, spread(0.0)
            hidden = _hidden_covariance(frame, rank, b, d)
            for node in range(0, features.shape[1], WIDTH):
                pulls = load(scratch.heights, 2, node) * load(features, a, node) * load(features, c, node)
                bend += (
                    load(scratch.heights, 1, node)
                    * pulls
                    * (load(features, b, node) * load(features, d, node) + hidden)
                )
            hessian[e, f] -= scale * total(bend)


@inline
def _add_posterior_sums(
    elements: Array, unit: int, n_effects: int, sums: Sums, varying: Array, scratch: SumScratch
) -> None:
    """The mean and covariance of the score, and the moments, once the weights add up to one."""
    features, heights, left, right = scratch.features, scratch.heights, scratch.left, scratch.right
    n_nodes, tile, moments = heights.shape[1], left.shape[1], sums.moments[unit]
    for e in range(len(elements)):
        a, b, mean = n_effects + elements[e].column, elements[e].place, spread(0.0)
        for node in range(0, n_nodes, WIDTH):
            mean += load(heights, 1, node) * load(features, a, node) * load(features, b, node)
        sums.scores[unit, e] = total(mean)
    for start in range(0, n_nodes, tile):
        count = min(tile, n_nodes - start)
        for i in range(len(moments)):
            for node in range(0, count, WIDTH):
                store(left, i, node, load(heights, 1, start + node) * load(features, i, start + node))
        add_products(moments, left, features[:, start:], count, True)
        for e in range(len(varying)):
            a, b, mean, weight = (
                n_effects + elements[e].column,
                elements[e].place,
                sums.scores[unit, e],
                sums.weights[unit],
            )
            for node in range(0, count, WIDTH):
                centred = load(features, a, start + node) * load(features, b, start + node) - mean
                store(right, e, node, centred)
                store(left, e, node, weight * load(heights, 1, start + node) * centred)
        add_products(varying, left, right, count, True)


@kernel
def sum_nodes(
    layout: Layout,
    placement: Placement,
    units: Array,
    nodes: Array,
    log_volumes: Array,
    sums: Sums,
    scratch: SumScratch,
) -> None:
    """Apply one rule to `units`, with the same nodes for all or with each unit's own.

    A unit's `nodes` have a row of ones, then a row for each direction.
    """
    n_sets_of_nodes, width, n_nodes = nodes.shape
    tile = scratch.left.shape[1]
    n_effects, row_moments = placement.frames.shape[1], scratch.row_moments
    # With no direction to integrate there is one node, and the score has no variance.
    n_hessian = sums.hessian.shape[1]
    n_varying = n_hessian if width > 1 else 0
    for place, unit in enumerate(units):
        frame = placement.frames[unit]
        fill_loadings(layout, unit, frame, scratch.loadings)
        n_rows = n_rows_with(layout, unit, 0)
        own = min(place, n_sets_of_nodes - 1)
        peak, mass = -1e300, 0.0
        for start in range(0, n_nodes, tile):
            count, points = min(tile, n_nodes - start), nodes[own, :, start:]
            fill_cells(layout, unit, scratch.loadings, points, scratch.cells, count)
            highest = _fill_heights(
                placement.priors[unit], points, log_volumes[own], start, count, n_rows, scratch
            )
            if start == 0 or highest > peak + 20.0:
                shrink = 0.0 if start == 0 else math.exp(peak - highest)
                peak, mass = highest, mass * shrink
                for node in range(start):
                    scratch.heights[1, node] *= shrink
                for channel in range(2, len(row_moments)):
                    for pair in range(row_moments.shape[1]):
                        moment = pointer(row_moments[channel], pair, 0)
                        for j in range(0, n_rows, WIDTH):
                            store(moment, 0, j, shrink * load_first(moment, j, n_rows if start else 0))
            mass += _fill_weights(scratch.heights, start, count, peak)
            if len(sums.scores) > 0:
                features = scratch.features[:, start:]
                combine(features, frame[:, :width], points, count)
                combine(features[n_effects:], sums.gaussian_pulls[unit, :, :width], points, count)
                _fill_pulls(layout, unit, scratch.cells, features[n_effects:], count)
            if n_hessian > 0 and n_rows > 0:
                _add_row_moments(layout, unit, frame, width - 1, start, count, scratch)
                for node in range(0, count if layout.pooled else 0, WIDTH):
                    store(scratch.heights, 2, start + node, load(scratch.cells[0], n_rows, node))
        sums.log_integrals[unit] = placement.log_scales[unit] + peak + math.log(mass)
        for node in range(0, sums.node_weights.shape[1], WIDTH):
            store(sums.node_weights, place, node, load(scratch.heights, 1, node))
        if len(sums.scores) > 0:
            for node in range(0, n_nodes, WIDTH):
                store(scratch.heights, 1, node, load(scratch.heights, 1, node) * (1.0 / mass))
            varying = sums.hessian[sums.kinds[unit], :n_varying, :n_varying]
            _add_posterior_sums(layout.elements, unit, n_effects, sums, varying, scratch)
        if n_hessian > 0:
            _keep_row_moments(layout, unit, sums.weights[unit] / mass, row_moments, sums.row_moments)
            if n_pooled(layout, unit):
                hessian = sums.hessian[sums.kinds[unit]]
                _add_pooled_curvature(layout, frame, width - 1, sums.weights[unit], scratch, hessian)


@kernel
def add_row_curvature(layout: Layout, n_effects: int, moments: Array, kinds: Array, hessians: Array) -> None:
    """The posterior mean of the rows' second derivatives. Taking many units together fills the lanes."""
    elements = layout.elements
    for index in range(layout.n_gaussian, len(layout.sets)):
        rows = layout.sets[index]
        end = rows.first_row
        while end < rows.end_row:
            first = end
            while end < min(first + _ROWS_AT_ONCE, rows.end_row) and kinds[end] == kinds[first]:
                end += 1
            count = end - first
            at = first - layout.sets[layout.n_gaussian].first_row
            hessian = hessians[kinds[first]]
            for e in range(rows.first_element, rows.end_element):
                own, b = (
                    pointer(layout.design, elements[e].column - rows.first_column, first),
                    elements[e].place,
                )
                for f in range(rows.first_element, e + 1):
                    other, low = (
                        pointer(layout.design, elements[f].column - rows.first_column, first),
                        min(b, elements[f].place),
                    )
                    pair = (low * (2 * n_effects - low - 1) >> 1) + max(b, elements[f].place)
                    moment = pointer(
                        moments[channel_of(elements[e].predictor) + elements[f].predictor - 1], pair, at
                    )
                    bend, whole = spread(0.0), count - count % WIDTH
                    for j in range(0, whole, WIDTH):
                        bend += load(own, 0, j) * load(other, 0, j) * load(moment, 0, j)
                    last = load_first(own, whole, count) * load_first(other, whole, count)
                    hessian[e, f] += total(bend + last * load_first(moment, whole, count))
