"""Cubic B-spline and natural spline bases, defined everywhere."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.caching import compiled

#: A knot on a boundary moves this share of the way to the next knot, as in R.
_INWARDS = 1 / 8


def quantile_knots(values: Array, count: int, lower: float, upper: float) -> list[float]:
    """Up to `count` distinct knots at evenly spaced quantiles of the values within the bounds."""
    inside = values[(values >= lower) & (values <= upper)]
    if count <= 0 or not len(inside):
        return []
    knots = np.unique(np.quantile(inside, np.arange(1, count + 1) / (count + 1)))
    return [float(knot) for knot in knots if lower < knot < upper]


def formula_knots(values: Array, count: int, lower: float, upper: float) -> list[float]:
    """The knots of R's `ns` and `bs`: quantiles that may be tied, but are moved off the boundaries."""
    inside = values[(values >= lower) & (values <= upper)]
    if count <= 0 or not len(inside):
        return []
    # Whole-number arithmetic, since rounding could put a knot just beside a boundary instead of on it.
    below, excess = np.divmod((len(inside) - 1) * np.arange(1, count + 1), count + 1)
    above = below + (excess > 0)
    ordered = np.partition(inside, np.append(below, above))
    knots = ordered[below] + (ordered[above] - ordered[below]) * (excess / (count + 1))
    if (knots == lower).all() or (knots == upper).all():
        # R has no usable basis here. Quantiles of the distinct values stay apart.
        return quantile_knots(np.unique(inside), count, lower, upper)
    knots[knots == lower] += _INWARDS * (knots[knots > lower].min() - lower)
    knots[knots == upper] -= _INWARDS * (upper - knots[knots < upper].max())
    return [float(knot) for knot in knots]


class _Pieces(NamedTuple):
    """Piece i is a polynomial in x - origins[i]. It begins there, but the first begins at minus infinity."""

    origins: Array
    #: (pieces, functions, powers), the highest power first.
    coefficients: Array

    def at(self, x: Array) -> Array:
        values = np.empty((self.coefficients.shape[1], len(x)), dtype=np.result_type(x, float))
        _fill(*self, np.array(x, dtype=values.dtype), values)
        return values.T


# SciPy's own evaluation holds the GIL, and a hazard needs a spline at every time node.
@compiled
def _fill(origins: Array, coefficients: Array, x: Array, values: Array) -> None:
    for row in range(len(x)):
        piece = 0
        for later in range(1, len(origins)):
            piece += x[row].real >= origins[later]
        distance = x[row] - origins[piece]
        for function in range(len(values)):
            value = 0.0 * distance
            for power in range(coefficients.shape[2]):
                value = value * distance + coefficients[piece, function, power]
            values[function, row] = value


# Each stratum of each event has knots of its own.
@lru_cache(maxsize=2048)
def _pieces(knots: tuple[float, ...], lower: float, upper: float, degree: int, natural: bool) -> _Pieces:
    from scipy.interpolate import BSpline

    all_knots = np.concatenate([np.full(degree + 1, lower), knots, np.full(degree + 1, upper)])
    spline = BSpline(all_knots, np.eye(len(knots) + degree + 1), degree)
    origins = np.array([lower, lower, *knots, upper], dtype=float)
    taylor = np.stack([spline(origins, power) / math.factorial(power) for power in range(degree, -1, -1)], 2)
    if natural:
        # Without the first function, and in the null space of the second derivatives at the two ends.
        bends = spline([lower, upper], 2)[:, 1:]
        taylor = np.linalg.qr(bends.T, mode="complete")[0][:, 2:].T @ taylor[:, 1:]
        taylor[[0, -1], :, :-2] = 0.0
    return _Pieces(origins, np.ascontiguousarray(taylor))


def spline_basis(x: Array, knots: list[float], lower: float, upper: float, degree: int = 3) -> Array:
    """All the B-splines. Beyond the bounds, the end polynomials go on."""
    return _pieces(tuple(knots), lower, upper, degree, False).at(x)


def natural_basis(x: Array, knots: list[float], lower: float, upper: float) -> Array:
    """A natural cubic spline with no constant: zero at `lower`, and linear beyond the bounds."""
    return _pieces(tuple(knots), lower, upper, 3, True).at(x)
