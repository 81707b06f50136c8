"""Uncertainty of any smooth function of the parameters, by the delta method."""

from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.newton import FLAT
from jointmix.models.model import Estimates, Model

_STEP, _FLAT_STEP = 1e-4, 1e-6


def covariance_root(estimates: Estimates[Model]) -> Array:
    """Columns are independent directions in the working parameters, each one standard error long.

    The last are those that the data do not determine.
    """
    variances, axes = np.linalg.eigh(estimates.cov)
    kept = variances > 1e-14 * variances[-1]
    return np.hstack([axes[:, kept] * np.sqrt(variances[kept]), estimates.flat / np.sqrt(FLAT)])


def with_slopes(estimates: Estimates[Model], function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """A function of the natural parameters, and its slopes along each of those directions (the last axis)."""
    value, parameters, root = (
        function(estimates.natural),
        estimates.model.parameters,
        covariance_root(estimates),
    )
    steps = np.full(root.shape[1], _STEP)
    steps[len(steps) - estimates.flat.shape[1] :] = (
        _FLAT_STEP * np.sqrt(FLAT) / np.linalg.norm(estimates.flat, axis=0)
    )
    moved = [function(parameters.at(estimates.working + step).natural) for step in (root * steps).T]
    return value, np.stack([other - value for other in moved], axis=-1) / steps


def standard_errors(estimates: Estimates[Model], slopes: Array) -> Array:
    """Missing where most of the error is along directions that the data do not determine."""
    squares = np.square(slopes)
    total, flat = (
        squares.sum(axis=-1),
        squares[..., slopes.shape[-1] - estimates.flat.shape[1] :].sum(axis=-1),
    )
    return np.where(flat > total / 2, np.nan, np.sqrt(total))
