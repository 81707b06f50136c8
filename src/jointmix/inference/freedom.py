"""Degrees of freedom, and the t and F distributions that use them.

Satterthwaite's are twice the square of an estimate's variance, over the variance of that variance.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import DataError, FormulaError
from jointmix.inference.leverage import mean_spread
from jointmix.inference.whitening import symmetric_power
from jointmix.models.estimates import Estimates

# A standard error that is known better than this is taken as exact.
_MOST = 1e12
# The level at which a biased variance is exactly made up for. Stricter tests are then a little cautious.
_MATCHED_LEVEL = 0.05
_MOST_SHORTFALL = 0.9
# Below this, the variances of the values in a test all change by the same share.
_ALL_ALIKE = 1e-8
# From the normal to half a degree of freedom.
_INVERSE_DFS = np.linspace(0, 2, 401)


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


def _changes(estimates: Estimates, gradients: Array) -> tuple[Array, Array]:
    """The gradients in the fixed effects, and each of the covariance's changes times them."""
    changes = estimates.cov_changes
    own = gradients[:, : changes.shape[1]]
    return own, own @ changes


def _from_spread(spread: Array) -> Array:
    """From the squared coefficient of variation of a variance."""
    return np.where(spread < 2 / _MOST, np.inf, 2 / np.maximum(spread, 2 / _MOST))


def _reference(estimates: Estimates) -> Array:
    """The covariance that the changes are relative to."""
    return estimates.cov if estimates.expected_cov is None else estimates.expected_cov


def _variances(cov: Array, gradients: Array) -> Array:
    own = gradients[:, : len(cov)]
    return np.asarray(((own @ cov) * own).sum(axis=1))


def _satterthwaite(estimates: Estimates, gradients: Array) -> Array:
    own, moved = _changes(estimates, gradients)
    variances = _variances(_reference(estimates), gradients)
    with np.errstate(all="ignore"):
        return _from_spread(np.square((moved * own).sum(axis=2) / variances).sum(axis=0))


@cache
def _log_critical_values(count: int) -> Array:
    """Of F at `_MATCHED_LEVEL`, with `count` and each of 1 / `_INVERSE_DFS` degrees of freedom."""
    limit = special.chdtri(count, _MATCHED_LEVEL) / count
    others = special.fdtri(count, 1 / _INVERSE_DFS[1:], 1 - _MATCHED_LEVEL)
    return np.asarray(np.log(np.append(limit, others)))


def _with_shortfall(df: Array, shortfall: Array, count: int) -> Array:
    """Allows for a variance that falls short by this share, in a test of `count` values.

    In a balanced linear design that share of the degrees of freedom went on fixed effects, and the exact
    test has the rest and a larger variance. The result gives the plain statistic that test's critical value.
    """
    left = 1 - np.clip(shortfall, 0, _MOST_SHORTFALL)
    table = _log_critical_values(count)
    critical = np.interp(1 / (df * left), _INVERSE_DFS, table) - np.log(left)
    return _from_spread(2 * np.interp(critical, table, _INVERSE_DFS))


def degrees_of_freedom(estimates: Estimates, gradients: Array) -> Array:
    """For each row of gradients in the working parameters. Infinite where inference is normal."""
    df = _satterthwaite(estimates, gradients)
    if estimates.cov_shortfall is None:
        return df
    with np.errstate(all="ignore"):
        shortfall = _variances(estimates.cov_shortfall, gradients) / _variances(estimates.cov, gradients)
        return _with_shortfall(df, shortfall, 1)


class FTest(NamedTuple):
    f_value: float
    df_num: int
    df_den: float
    p_value: float


def _denominator(estimates: Estimates, whitened: Array) -> float:
    """Fai and Cornelius's: it matches the mean of F to that of a sum of independent squared t statistics.

    Their directions are those in which the covariance is least and most certain, which no coding changes.
    """
    own, moved = _changes(estimates, whitened)
    changes = moved @ own.T
    directions = np.linalg.eigh((changes @ changes).sum(axis=0))[1]
    each = _satterthwaite(estimates, directions.T @ whitened)
    if each.min() <= 2 or np.isinf(each).all():
        return float(each.min())
    return float(2 + 2 * len(each) / (2 / (each - 2)).sum())


def values_and_left(estimates: Estimates, gradients: Array) -> tuple[float, float]:
    """How many independent values judge these fixed effects, and how many all the fixed effects leave.

    Under ML Satterthwaite's degrees of freedom are the first, and under REML the second.
    """
    changes = estimates.cov_changes
    cov = estimates.cov[: changes.shape[1], : changes.shape[1]]
    whitened = symmetric_power(gradients @ estimates.cov @ gradients.T, -0.5) @ gradients
    df = _denominator(estimates, whitened)
    # As a share of those, the number that the fixed effects use is the bias that REML removes.
    biases = np.tensordot(changes, symmetric_power(cov, -1), 2) / 2
    used = max(float(_variances(np.tensordot(biases, changes, 1), whitened).mean()), 0)
    if estimates.model.restriction is not None:
        return df * (1 + used), df
    return df, df * (1 - min(used, _MOST_SHORTFALL))


def _hotelling(estimates: Estimates, whitened: Array) -> tuple[float, float]:
    """A robust covariance is taken as a Wishart matrix whose variances vary as its own do on average."""
    count = len(whitened)
    own, moved = _changes(estimates, whitened)
    wishart_df = 2 / mean_spread(moved @ own.T)
    df = max(wishart_df - count + 1, min(wishart_df, 1.0))
    return df / (df + count - 1), df


def _kenward_roger(estimates: Estimates, whitened: Array) -> tuple[float, float]:
    """Their F matches two moments, and is exact in a balanced analysis of variance or for Hotelling's T²."""
    count = len(whitened)
    own, moved = _changes(estimates, whitened)
    changes = moved @ own.T
    # The names are those of their paper.
    a1 = np.square(np.trace(changes, axis1=1, axis2=2)).sum()
    a2 = np.square(changes).sum()
    if a2 < 2 / _MOST:
        return 1.0, np.inf
    if count * a2 - a1 < _ALL_ALIKE * a1:
        # The formula has this limit, but divides zero by zero at two and at four degrees of freedom.
        return 1.0, float(2 * count / a2)
    b = (a1 + 6 * a2) / (2 * count)
    g = ((count + 1) * a1 - (count + 4) * a2) / ((count + 2) * a2)
    c1, c2, c3 = np.array([g, count - g, count + 2 - g]) / (3 * count + 2 * (1 - g))
    inverse_mean = 1 - a2 / count
    with np.errstate(all="ignore"):
        rho = (inverse_mean / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (count * (1 - c3 * b))
        df = 4 + (count + 2) / (count * rho - 1)
        scale = df * inverse_mean / (df - 2)
    if inverse_mean > 0 and 2 < df < np.inf:
        return float(scale), float(df)
    # So little is known of the variances that no F has those moments.
    return 1.0, _denominator(estimates, whitened)


def scale_and_df(estimates: Estimates, gradients: Array) -> tuple[float, float]:
    """What makes the mean square of these values an F statistic, and its degrees of freedom."""
    root = np.linalg.cholesky(gradients @ _reference(estimates) @ gradients.T)
    whitened = np.linalg.solve(root, gradients)
    if estimates.expected_cov is not None:
        return (_kenward_roger if estimates.by_kenward_roger else _hotelling)(estimates, whitened)
    if estimates.cov_shortfall is None and any(one.residual for one in estimates.model.submodels):
        # Estimated correlations between the values inflate F, as in Hotelling's T², and Fai and Cornelius
        # allow only for their variances. For one value the two agree.
        return _kenward_roger(estimates, whitened)
    return 1.0, _denominator(estimates, whitened)


def f_test(estimates: Estimates, values: Array, gradients: Array) -> FTest:
    """That these values, with linearly independent gradients in the working parameters, are all zero."""
    cov = gradients @ estimates.cov @ gradients.T
    errors = np.sqrt(cov.diagonal())
    sizes, axes = np.linalg.eigh(cov / np.outer(errors, errors))
    if sizes[0] < 1e-10:
        raise DataError(f"There are too few clusters to test {len(values)} coefficients at once.")
    whitening = (axes / np.sqrt(sizes)).T / errors
    count = len(values)
    whitened = whitening @ gradients
    scale, df = scale_and_df(estimates, whitened)
    f_value = scale * float(np.square(whitening @ values).mean())
    if estimates.cov_shortfall is not None:
        shortfall = _variances(estimates.cov_shortfall, whitened).mean()
        df = float(_with_shortfall(np.array(df), shortfall, count))
    tail = special.chdtrc(count, count * f_value) if np.isinf(df) else special.fdtrc(count, df, f_value)
    return FTest(f_value, count, df, float(tail))
