"""Uncertainty of any smooth function of the parameters, by the delta method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.newton import FLAT
from jointmix.inference.freedom import critical_values, degrees_of_freedom, p_values
from jointmix.models.estimates import Estimates

_STEP, _FLAT_STEP = 1e-4, 1e-6


def _axes(estimates: Estimates) -> tuple[Array, Array, Array]:
    """The covariance's variances and axes, and which of them have any variance."""
    variances, axes = np.linalg.eigh(estimates.cov)
    return variances, axes, variances > 1e-14 * variances[-1]


def covariance_root(estimates: Estimates) -> Array:
    """Columns are independent directions in the working parameters, each one standard error long.

    The last are those that the data do not determine.
    """
    variances, axes, kept = _axes(estimates)
    return np.hstack([axes[:, kept] * np.sqrt(variances[kept]), estimates.flat / np.sqrt(FLAT)])


def with_slopes(estimates: Estimates, function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """A function of the natural parameters, and its slopes along each of those directions (the last axis)."""
    value = function(estimates.natural)
    parameters = estimates.model.parameters
    root = covariance_root(estimates)
    steps = np.full(root.shape[1], _STEP)
    steps[len(steps) - estimates.flat.shape[1] :] = (
        _FLAT_STEP * np.sqrt(FLAT) / np.linalg.norm(estimates.flat, axis=0)
    )
    moved = [function(parameters.at(estimates.working + step).natural) for step in (root * steps).T]
    return value, np.stack([other - value for other in moved], axis=-1) / steps


def gradients_from(estimates: Estimates, slopes: Array) -> Array:
    """In the working parameters, as far as such slopes show them."""
    variances, axes, kept = _axes(estimates)
    return np.asarray(slopes[..., : kept.sum()] @ (axes[:, kept] / np.sqrt(variances[kept])).T)


def with_gradients(estimates: Estimates, function: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """The value, those slopes, and the gradients in the working parameters."""
    value, slopes = with_slopes(estimates, function)
    _, axes, kept = _axes(estimates)
    gradients = gradients_from(estimates, slopes)
    # Few clusters leave axes with no variance, and the degrees of freedom still depend on those.
    for axis in axes[:, ~kept].T:
        moved = function(estimates.model.parameters.at(estimates.working + _FLAT_STEP * axis).natural)
        gradients += (moved - value)[..., None] * axis / _FLAT_STEP
    return value, slopes, gradients


def standard_errors(estimates: Estimates, slopes: Array) -> Array:
    """Missing where most of the error is along directions that the data do not determine."""
    squares = np.square(slopes)
    total = squares.sum(axis=-1)
    flat = squares[..., slopes.shape[-1] - estimates.flat.shape[1] :].sum(axis=-1)
    return np.where(flat > total / 2, np.nan, np.sqrt(total))


class Wald(NamedTuple):
    """Estimates with their standard errors and degrees of freedom, and their slopes along the root."""

    values: Array
    errors: Array
    df: Array
    slopes: Array

    @classmethod
    def of(cls, estimates: Estimates, values: Array, gradients: Array, slopes: Array | None = None) -> "Wald":
        """From gradients in the working parameters."""
        if slopes is None:
            slopes = gradients @ covariance_root(estimates)
        # Away from a maximum, the curvature says nothing of the sampling error.
        errors = np.where(
            np.isfinite(values) & estimates.converged, standard_errors(estimates, slopes), np.nan
        )
        df = np.full(len(values), np.nan)
        known = np.isfinite(errors)
        df[known] = degrees_of_freedom(estimates, gradients[known])
        return cls(values, errors, df, slopes)

    @property
    def statistics(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.values / self.errors)

    def _reach(self, critical: Array) -> Array:
        """A value that the model fixes has no error, and no degrees of freedom."""
        return np.where(self.errors == 0, 0.0, critical * self.errors)

    def limits(self, confidence: float) -> tuple[Array, Array]:
        reach = self._reach(critical_values(confidence, self.df))
        return self.values - reach, self.values + reach

    def columns(self, critical: Array) -> dict[str, Array]:
        """With limits this many standard errors away."""
        return {
            "estimate": self.values,
            "std_error": self.errors,
            "ci_low": self.values - self._reach(critical),
            "ci_high": self.values + self._reach(critical),
            "p_value": p_values(self.statistics, self.df),
            "statistic": self.statistics,
            "df": self.df,
        }

    def table(self, confidence: float) -> dict[str, Array]:
        return self.columns(critical_values(confidence, self.df))
