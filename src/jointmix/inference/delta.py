"""Uncertainty of any smooth function of the parameters, by the delta method."""

from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.models.model import Estimates, Model

_STEP = 1e-4


def covariance_root(estimates: Estimates[Model]) -> Array:
    """Columns are independent directions in the working parameters, each one standard error long."""
    variances, axes = np.linalg.eigh(estimates.cov)
    kept = variances > 1e-14 * variances[-1]
    return np.asarray(axes[:, kept] * np.sqrt(variances[kept]))


def with_slopes(estimates: Estimates[Model], function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """A function of the natural parameters, and its slopes along each of those directions (the last axis)."""
    value, parameters = function(estimates.natural), estimates.model.parameters
    moved = [
        function(parameters.at(estimates.working + _STEP * step).natural)
        for step in covariance_root(estimates).T
    ]
    return value, np.stack([(other - value) / _STEP for other in moved], axis=-1)
