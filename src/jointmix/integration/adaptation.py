"""The mode and curvature of integrands that can only be evaluated."""

from collections.abc import Callable
from functools import cache

import numpy as np

from jointmix.arrays import Array

_MOST_STEPS = 200


@cache
def stencil(dimension: int) -> tuple[Array, Array, Array]:
    """Points for central differences, and the weights that give a gradient and a Hessian from them."""
    unit = np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    half = np.vstack([unit, unit[first] + unit[second]])
    points = np.vstack([np.zeros((1, dimension)), half, -half])
    pick = np.eye(len(points))
    ahead, behind = pick[1 : 1 + len(half)], pick[1 + len(half) :]
    bends = ahead + behind - 2 * pick[0]
    hessian = np.zeros((dimension, dimension, len(points)))
    hessian[np.diag_indices(dimension)] = bends[:dimension]
    hessian[first, second] = hessian[second, first] = (bends[dimension:] - bends[first] - bends[second]) / 2
    return points, (ahead - behind)[:dimension] / 2, hessian


def place(centres: Array, scales: Array, nodes: Array) -> Array:
    """The nodes (m, d) around each centre (n, d), stretched by its scale (n, d, d): shape (n, m, d)."""
    return np.asarray(centres[:, None, :] + nodes @ scales.transpose(0, 2, 1))


def find_modes(
    log_f: Callable[[Array], Array], centres: Array, scales: Array, spacing: float, tolerance: float
) -> tuple[Array, Array]:
    """Adapt many integrals of exp(log_f(z)) φ(z) at once, from first guesses of centre and scale.

    `log_f` maps points (n, m, d) to values (n, m). Each scale S comes back with S Sᵀ the inverse
    curvature at its mode. `spacing` and `tolerance` are in units of that scale.
    """
    points, slope_weights, bend_weights = stencil(centres.shape[1])
    centres, scales = centres.copy(), scales.copy()
    steps = np.zeros_like(centres)
    best = np.full(len(centres), -np.inf)
    for _ in range(_MOST_STEPS):
        trial = place(centres + steps, scales, spacing * points)
        values = log_f(trial) - np.square(trial).sum(axis=2) / 2
        better = np.isfinite(values).all(axis=1) & (values[:, 0] >= best - max(tolerance**2, 1e-9))
        centres[better] += steps[better]
        best[better] = values[better, 0]
        steps[~better] /= 4
        rises = values[better] - values[better, :1]
        bends, axes = np.linalg.eigh(-np.einsum("ijm,nm->nij", bend_weights, rises) / spacing**2)
        # On a flat or convex stretch, widen the scale by a bounded factor.
        bends = np.maximum(np.abs(bends), 1e-2)
        root = (axes / np.sqrt(bends)[:, None, :]) @ axes.transpose(0, 2, 1)
        moves = np.einsum("nij,nj->ni", root, rises @ slope_weights.T / spacing)
        scales[better] = scales[better] @ root
        steps[better] = np.einsum("nij,nj->ni", scales[better], moves)
        settled = (np.abs(moves) < tolerance).all() and (np.abs(np.log(bends)) < 0.5).all()
        if settled and (np.abs(steps[~better]) < 1e-12).all():
            return centres + steps, scales
    return centres, scales
