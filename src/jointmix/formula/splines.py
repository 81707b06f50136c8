"""Cubic B-spline and natural spline bases, defined everywhere."""

from functools import lru_cache
from typing import Any

import numpy as np

from jointmix.arrays import Array


def quantile_knots(values: Array, count: int, lower: float, upper: float) -> list[float]:
    """Up to `count` distinct knots at evenly spaced quantiles of the values within the bounds."""
    inside = values[(values >= lower) & (values <= upper)]
    if count <= 0 or not len(inside):
        return []
    knots = np.unique(np.quantile(inside, np.arange(1, count + 1) / (count + 1)))
    return [float(knot) for knot in knots if lower < knot < upper]


@lru_cache(maxsize=64)
def _spline(knots: tuple[float, ...], lower: float, upper: float, degree: int, natural: bool) -> Any:
    from scipy.interpolate import BSpline

    all_knots = np.concatenate([np.full(degree + 1, lower), knots, np.full(degree + 1, upper)])
    full = BSpline(all_knots, np.eye(len(knots) + degree + 1), degree)
    if not natural:
        return full
    # Without the first function, and in the null space of the second derivatives at the two ends.
    bends = full([lower, upper], 2)[:, 1:]
    return BSpline(all_knots, full.c[:, 1:] @ np.linalg.qr(bends.T, mode="complete")[0][:, 2:], degree)


def spline_basis(x: Array, knots: list[float], lower: float, upper: float, degree: int = 3) -> Array:
    """All the B-splines. Beyond the bounds, the end polynomials go on."""
    spline = _spline(tuple(knots), lower, upper, degree, False)
    values: Array = spline(x.real)
    if np.iscomplexobj(x) and degree > 0:
        return np.asarray(values + 1j * x.imag[:, None] * spline(x.real, 1))
    return values


def natural_basis(x: Array, knots: list[float], lower: float, upper: float) -> Array:
    """A natural cubic spline with no constant: zero at `lower`, and linear beyond the bounds."""
    spline = _spline(tuple(knots), lower, upper, 3, True)
    inside = np.clip(x.real, lower, upper)
    values: Array = spline(inside).astype(x.dtype, copy=False)
    off = np.flatnonzero(x != inside)
    values[off] += (x - inside)[off, None] * spline(inside[off], 1)
    return values
