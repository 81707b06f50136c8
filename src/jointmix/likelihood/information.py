"""How a linear model's information on its fixed effects changes with the variances.

REML needs this for its derivatives, and Satterthwaite's degrees of freedom for theirs. The information is
Xᵀ V⁻¹ X / σ², where V = I + Z Λ Zᵀ. When Λ moves by E, Xᵀ V⁻¹ X moves by −Hᵀ E H, with H = Zᵀ V⁻¹ X; and
H moves by −A E H, with A = Zᵀ V⁻¹ Z.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.row_sets import MEAN
from jointmix.likelihood.rows import Rows
from jointmix.likelihood.sketch import Sketch


class InformationChange(NamedTuple):
    """Derivatives of the information at a fixed σ, in the working parameters after the fixed effects."""

    #: (parameters, fixed effects, fixed effects).
    slopes: Array
    #: The second derivatives, each traced against the fixed effects' covariance; None if they are unknown.
    bends: Array | None
    #: The derivatives of log σ.
    log_sd_slopes: Array


def fixed_elements(rows: Rows) -> Mask:
    return np.asarray((rows.elements["place"] == 0) & (rows.elements["predictor"] == MEAN))


def fixed_jacobian(rows: Rows, jacobian: Array) -> Array:
    """Of the fixed columns' coefficients, from that of the elements."""
    _, first, end = rows.columns[0, MEAN].tolist()
    fixed = fixed_elements(rows)
    found = np.zeros((end - first, jacobian.shape[1]))
    found[rows.elements["column"][fixed] - first] = jacobian[fixed]
    return found


def _log_sd_slopes(rows: Rows, point: Point, n_fixed: int) -> Array:
    if rows.has_row_wise_sd:
        return np.zeros(point.jacobian.shape[1] - n_fixed)
    return np.asarray(point.jacobian[rows.log_sds[0].parameters[0], n_fixed:])


def in_log_sd(rows: Rows, natural: Array, residuals: Array, weights: Array) -> Array:
    """The slopes in each coefficient of a log SD that differs by row, or of a correlation, given V⁻¹ X."""
    if not rows.has_row_wise_sd:
        return np.zeros((0, *residuals.shape[1:] * 2))
    if rows.series:
        return -rows.series[0].at(natural).products(residuals, weights)
    slopes = [2 * (residuals.T * (weights * covariate)) @ residuals for covariate in rows.log_sd_covariates]
    return np.reshape(slopes, (len(slopes), *residuals.shape[1:] * 2))


def from_elements(rows: Rows, point: Point, by_element: Array, n_fixed: int) -> InformationChange:
    """From the slopes of the fixed elements' Xᵀ V⁻¹ X in each element of the loadings, then `in_log_sd`."""
    jacobian = rows.jacobian(point)
    fixed = jacobian[fixed_elements(rows), :n_fixed]
    moving = (rows.elements["place"] > 0) == (rows.elements["predictor"] == MEAN)
    by_parameter = jacobian[moving, n_fixed:].T @ (fixed.T @ by_element @ fixed).reshape(
        len(by_element), n_fixed**2
    )
    slopes = by_parameter.reshape(len(by_parameter), n_fixed, n_fixed)
    return InformationChange(slopes, None, _log_sd_slopes(rows, point, n_fixed))


def without_effects(rows: Rows, point: Point, weights: Array, cov: Array) -> InformationChange:
    """For rows with these weights whose SD differs by row, or that are correlated."""
    n_fixed = len(cov)
    fixed = fixed_elements(rows)
    columns = rows.whitened_mean(point.natural)[rows.elements["column"][fixed]].T
    change = from_elements(rows, point, in_log_sd(rows, point.natural, columns, weights), n_fixed)
    if not rows.series:
        return change
    series = rows.series[0]
    design = columns @ rows.jacobian(point)[fixed, :n_fixed]
    bends = series.at(point.natural).curvature(design @ cov * weights[:, None], design, 2.0)
    steps = point.jacobian[series.parameters, n_fixed:]
    return change._replace(bends=steps.T @ bends @ steps)


def from_groups(rows: Rows, point: Point, sketch: Sketch, cov: Array) -> InformationChange:
    """For one grouping factor. `cov` is the inverse of the information from all the blocks."""
    n_fixed = len(cov)
    size = len(sketch.between)
    jacobian = rows.jacobian(point)
    column, place = rows.elements["column"], rows.elements["place"]
    cells = column[place > 0], place[place > 0] - 1
    factor = rows.coefficients(point.natural)[:size, 1:]
    factor_slopes = np.zeros((jacobian.shape[1] - n_fixed, *factor.shape))
    factor_slopes[:, *cells] = jacobian[place > 0, n_fixed:].T
    moves = factor_slopes @ factor.T
    moves = (moves + moves.transpose(0, 2, 1)).reshape(len(moves), size**2)

    whitened = sketch.whitened(factor[None])[0][0]
    own = np.einsum("aig,big->abg", whitened[:size], whitened[:size])
    shared = fixed_jacobian(rows, jacobian[:, :n_fixed]).T @ np.einsum(
        "aig,cig->acg", whitened[:size], whitened[size:]
    )
    weighted = shared * sketch.weights
    n_groups = len(sketch.weights)
    products = weighted.reshape(size * n_fixed, n_groups) @ shared.reshape(size * n_fixed, n_groups).T
    products = products.reshape(size, n_fixed, size, n_fixed).transpose(0, 2, 1, 3)
    slopes = -(moves @ products.reshape(size**2, n_fixed**2)).reshape(len(moves), n_fixed, n_fixed)

    spreads = np.einsum("apg,bpg->abg", weighted, cov @ shared)
    pairs = spreads.reshape(size**2, n_groups) @ own.reshape(size**2, n_groups).T
    pairs = pairs.reshape((size,) * 4).transpose(1, 2, 3, 0).reshape(size**2, size**2)
    spread = spreads.sum(axis=2)
    gradient = np.zeros(len(rows.elements))
    gradient[place > 0] = -2 * (spread @ factor)[cells]
    bends = 2 * moves @ pairs @ moves.T
    bends -= 2 * np.einsum("aij,bij->ab", spread @ factor_slopes, factor_slopes)
    bends += rows.chain(point, gradient)[1][n_fixed:, n_fixed:]
    return InformationChange(slopes, bends, _log_sd_slopes(rows, point, n_fixed))
