"""The mode and curvature of integrands that can only be evaluated."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask
from jointmix.integration.modes import NewtonSteps, Search, find_modes

# On a flat or convex stretch the curvature is taken as this, which widens the scale by a bounded factor.
_LEAST_BEND = 1e-2
# A scale is settled once the log of the curvature that it shows is within this of zero.
_SETTLED_LOG_BEND = 0.5
_LEAST_SLACK = 1e-9


#: For some of the integrals: from points (integrals, points, dimension) to values (integrals, points).
LogIntegrands = Callable[[Indices, Array], Array]


class Stencil(NamedTuple):
    """Points for central differences, the origin first, and the weights that give derivatives from them."""

    points: Array  # (points, dimension)
    slope_weights: Array  # (dimension, points)
    bend_weights: Array  # (dimension, dimension, points)


class Adaptation(NamedTuple):
    """For each integral, its mode and a scale S with S Sᵀ the inverse curvature there."""

    centres: Array  # (integrals, dimension)
    scales: Array  # (integrals, dimension, dimension)

    @classmethod
    def of_prior(cls, count: int, dimension: int) -> "Adaptation":
        return cls(np.zeros((count, dimension)), np.tile(np.eye(dimension), (count, 1, 1)))

    def take(self, integrals: Indices) -> "Adaptation":
        return Adaptation(self.centres[integrals], self.scales[integrals])

    def place(self, nodes: Array) -> Array:
        """From (nodes, dimension) to (integrals, nodes, dimension)."""
        return np.asarray(self.centres[:, None, :] + nodes @ self.scales.transpose(0, 2, 1))


@cache
def stencil(dimension: int) -> Stencil:
    unit = np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    half = np.vstack([unit, unit[first] + unit[second]])
    points = np.vstack([np.zeros((1, dimension)), half, -half])
    pick = np.eye(len(points))
    ahead = pick[1 : 1 + len(half)]
    behind = pick[1 + len(half) :]
    bends = ahead + behind - 2 * pick[0]
    hessian = np.zeros((dimension, dimension, len(points)))
    hessian[np.diag_indices(dimension)] = bends[:dimension]
    hessian[first, second] = hessian[second, first] = (bends[dimension:] - bends[first] - bends[second]) / 2
    return Stencil(points, (ahead - behind)[:dimension] / 2, hessian)


class _Differenced:
    """Log posteriors, with derivatives from differences over a scale that follows their curvature."""

    def __init__(self, log_f: LogIntegrands, start: Adaptation, spacing: float, tolerance: float) -> None:
        self._log_f = log_f
        self._spacing = spacing
        self._tolerance = tolerance
        self._stencil = stencil(start.centres.shape[1])
        self.scales = start.scales.copy()

    def heights(self, functions: Indices, trials: Array) -> Array:
        self._functions = functions
        points = Adaptation(trials[:, :, 0], self.scales[functions]).place(
            self._spacing * self._stencil.points
        )
        self._values = self._log_f(functions, points) - np.square(points).sum(axis=2) / 2
        return np.where(np.isfinite(self._values).all(axis=1, keepdims=True), self._values[:, :1], -np.inf)

    def steps_from(self, gained: Mask, chosen: Indices) -> NewtonSteps:
        moved = self._functions[gained]
        rises = self._values[gained] - self._values[gained, :1]
        gradients = rises @ self._stencil.slope_weights.T / self._spacing
        precisions = -np.einsum("ijm,nm->nij", self._stencil.bend_weights, rises) / self._spacing**2
        bends, axes = np.linalg.eigh(precisions)
        bends = np.maximum(np.abs(bends), _LEAST_BEND)
        root = (axes / np.sqrt(bends)[:, None, :]) @ axes.transpose(0, 2, 1)
        moves = np.einsum("nij,nj->ni", root, gradients)
        self.scales[moved] = self.scales[moved] @ root
        settled = (np.abs(moves) < self._tolerance) & (np.abs(np.log(bends)) < _SETTLED_LOG_BEND)
        return NewtonSteps(np.einsum("nij,nj->ni", self.scales[moved], moves), settled.all(axis=1))


def adapt(log_f: LogIntegrands, start: Adaptation, spacing: float, tolerance: float) -> Adaptation:
    """Adapt many integrals of exp(log_f(z)) φ(z) at once. `spacing` and `tolerance` are in their scales."""
    surfaces = _Differenced(log_f, start, spacing, tolerance)
    # Each trial costs a whole stencil, so only the whole step is tried.
    search = Search(lengths=np.ones(1), slack=max(tolerance**2, _LEAST_SLACK))
    centres = find_modes(surfaces, search, start.centres)
    return Adaptation(centres, surfaces.scales)
