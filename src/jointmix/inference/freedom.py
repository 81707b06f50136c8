"""Degrees of freedom, and the t and F distributions that use them.

Satterthwaite's are twice the square of an estimate's variance, over the variance of that variance.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import DataError, FormulaError
from jointmix.models.model import Estimates, Model

# A standard error that is known better than this is taken as exact.
_MOST = 1e12


def critical_value(level: float) -> float:
    if not 0 < level < 1:
        raise FormulaError(f"The confidence level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    return float(special.ndtri((1 + level) / 2))


def critical_values(level: float, df: Array) -> Array:
    """Of Student's t; of the normal where `df` is infinite."""
    return np.where(np.isinf(df), critical_value(level), special.stdtrit(df, (1 + level) / 2))


def p_values(statistics: Array, df: Array) -> Array:
    return np.asarray(
        2 * np.where(np.isinf(df), special.ndtr(-np.abs(statistics)), special.stdtr(df, -np.abs(statistics)))
    )


def _changes(estimates: Estimates[Model], gradients: Array) -> tuple[Array, Array]:
    """The gradients in the fixed effects, and each of the covariance's changes times them."""
    changes = estimates.cov_changes
    own = gradients[:, : changes.shape[1]]
    return own, own @ changes


def _from_spread(spread: Array) -> Array:
    """From the squared coefficient of variation of a variance."""
    return np.where(spread < 2 / _MOST, np.inf, 2 / np.maximum(spread, 2 / _MOST))


def degrees_of_freedom(estimates: Estimates[Model], gradients: Array) -> Array:
    """For each row of gradients in the working parameters. Infinite where inference is normal."""
    own, moved = _changes(estimates, gradients)
    variances = ((gradients @ estimates.cov) * gradients).sum(axis=1)
    with np.errstate(all="ignore"):
        return _from_spread(np.square((moved * own).sum(axis=2) / variances).sum(axis=0))


class FTest(NamedTuple):
    f_value: float
    df_num: int
    df_den: float
    p_value: float


def _denominator(estimates: Estimates[Model], whitened: Array) -> float:
    """Fai and Cornelius's: it matches the mean of F to that of a sum of independent squared t statistics.

    Their directions are those in which the covariance is least and most certain, which no coding changes.
    """
    own, moved = _changes(estimates, whitened)
    changes = moved @ own.T
    directions = np.linalg.eigh((changes @ changes).sum(axis=0))[1]
    each = degrees_of_freedom(estimates, directions.T @ whitened)
    if each.min() <= 2 or np.isinf(each).all():
        return float(each.min())
    return float(2 + 2 * len(each) / (2 / (each - 2)).sum())


def f_test(estimates: Estimates[Model], values: Array, gradients: Array) -> FTest:
    """That these values, with linearly independent gradients in the working parameters, are all zero."""
    cov = gradients @ estimates.cov @ gradients.T
    errors = np.sqrt(cov.diagonal())
    sizes, axes = np.linalg.eigh(cov / np.outer(errors, errors))
    if sizes[0] < 1e-10:
        raise DataError(f"There are too few clusters to test {len(values)} coefficients at once.")
    whitening = (axes / np.sqrt(sizes)).T / errors
    count, df = len(values), _denominator(estimates, whitening @ gradients)
    f_value = float(np.square(whitening @ values).mean())
    tail = special.chdtrc(count, count * f_value) if np.isinf(df) else special.fdtrc(count, df, f_value)
    return FTest(f_value, count, df, float(tail))
