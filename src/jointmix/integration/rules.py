"""Rules for the mean of a function of standard-normal coordinates."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from jointmix.arrays import Array

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# x = a sinh(t / a) is close to t up to a, and reaches far tails in few steps beyond it.
_GRID_STRETCH = 4.0
_SAMPLE_STRETCH = 3.5
# At this angle an axis is as far as it can be from both the rows and the diagonals of a grid.
_TURN = math.pi / 8
# In more dimensions, some of its weights would be negative.
_MOST_QUINTIC = 7


@dataclass(frozen=True, eq=False)
class Rule:
    """E f(z) is about the sum of exp(log_weights) * f(nodes). `size` is per dimension for a grid."""

    method: str
    size: int
    nodes: Array
    log_weights: Array

    @property
    def log_volumes(self) -> Array:
        """Weights for an integrand that carries its own exp(-|z|²/2), as after a change of centre."""
        return np.asarray(self.log_weights + np.square(self.nodes).sum(axis=1) / 2)


def _product(axes: list[tuple[Array, Array, Array]], limit: float) -> tuple[Array, Array]:
    """The product of rules given as (nodes, log weights, costs), without corners that cost over `limit`."""
    nodes = np.zeros((1, 0))
    log_weights = np.zeros(1)
    costs = np.zeros(1)
    for points, weights, cost in axes:
        old, new = np.nonzero(costs[:, None] + cost <= limit)
        nodes = np.column_stack([nodes[old], points[new]])
        log_weights = log_weights[old] + weights[new]
        costs = costs[old] + cost[new]
    return nodes, log_weights


@lru_cache(maxsize=64)
def gauss_hermite(counts: tuple[int, ...], pruned: bool = False) -> Rule:
    """The Gauss-Hermite grid with these node counts. Pruning drops corners of negligible weight."""
    axes = []
    for count in counts:
        points, weights = np.polynomial.hermite_e.hermegauss(count)
        log_weights = np.log(weights) - _LOG_ROOT_TWO_PI
        axes.append((points, log_weights, -log_weights))
    limit = max(cost.max() for _, _, cost in axes) + 14 if pruned and axes else np.inf
    return Rule("gauss-hermite", max(counts, default=1), *_product(axes, limit))


@lru_cache(maxsize=32)
def crossed(first: Rule, second: Rule) -> Rule:
    """The product of two rules, named after the larger."""
    left, right = np.divmod(np.arange(len(first.nodes) * len(second.nodes)), len(second.nodes))
    nodes = np.hstack([first.nodes[left], second.nodes[right]])
    named = max(first, second, key=lambda rule: rule.size)
    return Rule(named.method, named.size, nodes, first.log_weights[left] + second.log_weights[right])


@lru_cache(maxsize=32)
def quintic(dimension: int) -> Rule:
    """Exact to degree five, as three Gauss-Hermite nodes a dimension are, with far fewer nodes.

    They are the centre, and on one sphere the corners of a simplex and the middles of its edges, each both
    ways (Mysovskikh 1980).
    """
    if dimension < 2:
        return gauss_hermite((3,) * dimension)
    if dimension > _MOST_QUINTIC:
        return crossed(quintic(_MOST_QUINTIC), quintic(dimension - _MOST_QUINTIC))
    n = dimension
    corners = np.linalg.svd(np.eye(n + 1) - 1 / (n + 1))[0][:, :n]
    one, other = np.triu_indices(n + 1, 1)
    points = np.vstack([corners, corners[one] + corners[other]])
    points *= math.sqrt(n + 2) / np.linalg.norm(points, axis=1, keepdims=True)
    weights = np.repeat([n**2 * (7 - n) / 2, 2 * (n - 1) ** 2], [n + 1, len(one)]) / ((n + 1) * (n + 2)) ** 2
    points = np.vstack([np.zeros(n), points, -points])
    # In two or three dimensions, some of them coincide.
    first = np.isclose(points[:, None], points).all(axis=2).argmax(axis=1)
    totals = np.bincount(first, np.concatenate([[2 / (n + 2)], weights, weights]), len(points))
    return Rule("gauss-hermite", 3, points[totals > 0], np.log(totals[totals > 0]))


@lru_cache(maxsize=32)
def lean_grid(counts: tuple[int, ...]) -> Rule:
    """For counts that never rise. The directions with three nodes share one rule."""
    larger = tuple(count for count in counts if count > 3)
    return crossed(gauss_hermite(larger, pruned=True), quintic(len(counts) - len(larger)))


@lru_cache(maxsize=32)
def turned(rule: Rule) -> Rule:
    """So that no row of a grid runs along a kink that lies across an axis. Its errors would all add up."""
    turn = np.array([[np.cos(_TURN), np.sin(_TURN)], [-np.sin(_TURN), np.cos(_TURN)]])
    nodes = rule.nodes.copy()
    for pair in map(list, itertools.combinations(range(nodes.shape[1]), 2)):
        nodes[:, pair] = nodes[:, pair] @ turn
    return Rule(rule.method, rule.size, nodes, rule.log_weights)


def trapezoid_steps(step: float, reach: float) -> int:
    """How many steps from the centre it takes to get as far as `reach`."""
    return math.ceil(_GRID_STRETCH * math.asinh(reach / _GRID_STRETCH) / step)


def trapezoid_gaps(step: float, distances: Array) -> Array:
    """How long its steps are, this far from the centre."""
    return np.asarray(step * np.hypot(1, distances / _GRID_STRETCH))


@lru_cache(maxsize=32)
def trapezoid(dimension: int, step: float, reach: float) -> Rule:
    """Even steps near the centre and longer ones in the tails, within a ball of radius `reach`.

    Unlike Gauss-Hermite, it keeps converging on flat-topped and skewed integrands.
    """
    last = trapezoid_steps(step, reach)
    index = np.arange(-last, last + 1)
    angle = index * step / _GRID_STRETCH
    points = _GRID_STRETCH * np.sinh(angle)
    log_weights = np.log(step * np.cosh(angle)) - points**2 / 2 - _LOG_ROOT_TWO_PI
    axis = (points, log_weights, points**2)
    return Rule("trapezoid", len(points), *_product([axis] * dimension, points[-1] ** 2 * (1 + 1e-9)))


@lru_cache(maxsize=32)
def sobol(dimension: int, size: int, seed: tuple[int, ...]) -> Rule:
    """Scrambled Sobol points with tails heavier than the normal's, which keeps the weights bounded."""
    from scipy import special
    from scipy.stats import qmc

    half = (size + 1) // 2
    sampler = qmc.Sobol(dimension, rng=np.random.default_rng(seed))
    # Half a cell keeps a point off the edge of the cube, where the normal quantile is infinite.
    normal = special.ndtri(sampler.random_base2(math.ceil(math.log2(half)))[:half] + 2.0**-31)
    angle = normal / _SAMPLE_STRETCH
    points = _SAMPLE_STRETCH * np.sinh(angle)
    log_weights = (np.log(np.cosh(angle)) + (normal**2 - points**2) / 2).sum(axis=1)
    return balanced(Rule("qmc", half, points, log_weights))


def monte_carlo(dimension: int, size: int, seed: tuple[int, ...]) -> Rule:
    points = np.random.default_rng(seed).standard_normal((size, dimension))
    return Rule("monte-carlo", size, points, np.full(size, -math.log(size)))


def balanced(sample: Rule) -> Rule:
    """The sample with its mirror image, adjusted to be exact for polynomials up to degree three.

    The observed information is a small difference between large moments, so it needs them exact.
    """
    weights = np.exp(sample.log_weights)
    weights /= weights.sum()
    values, vectors = np.linalg.eigh((sample.nodes.T * weights) @ sample.nodes)
    points = sample.nodes @ (vectors / np.sqrt(values)) @ vectors.T
    return Rule(sample.method, 2 * len(points), np.vstack([points, -points]), np.log(np.tile(weights / 2, 2)))
