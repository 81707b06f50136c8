"""The profile likelihood of a sketch at many covariances, and the step from each. See `models.survey`."""

import math
from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline, kernel

_TINY = 1e-300
# The least information in any direction, as a share of the most; and the range of a step in a variance.
_LEAST_SHARE, _LEAST_RATIO, _MOST_RATIO = 1e-14, 1e-14, 1e6
_MOST_SWEEPS, _DIAGONAL = 30, 1e-17


class Noise(NamedTuple):
    """Its degrees of freedom, and the range of its variance."""

    freedom: float
    least: float
    most: float


class Profiles(NamedTuple):
    """By covariance, as in `Climbers`. `values` lack the rows' log SDs, and `squares` start at zero."""

    coefficients: Array
    noise_sds: Array
    values: Array
    squares: Array
    information: Array


@inline
def _least_squares(products: Array, ridge: float, coefficients: Array) -> float:
    """The residual sum of squares of the last column. The lower triangle becomes a Cholesky factor."""
    last = len(coefficients)
    for i in range(last + 1):
        for k in range(i + 1):
            rest = products[i, k]
            for m in range(k):
                rest -= products[i, m] * products[k, m]
            if k < i:
                products[i, k] = rest / products[k, k]
            else:
                products[i, i] = rest if i == last else math.sqrt(ridge + max(rest, 0.0))
    for i in range(last - 1, -1, -1):
        rest = products[last, i]
        for k in range(i + 1, last):
            rest -= products[k, i] * coefficients[k]
        coefficients[i] = rest / products[i, i]
    return float(products[last, last])


@inline
def _subtract(out: Array, factor: float, values: Array) -> None:
    for at in range(len(out)):
        out[at] -= factor * values[at]


@inline
def _add_squares(out: Array, scale: float, values: Array, weights: Array) -> None:
    for i in range(len(values)):
        for k in range(len(values)):
            product = 0.0
            for group in range(len(weights)):
                product += weights[group] * values[i, group] * values[k, group]
            out[i, k] += scale * product


@kernel
def profile(
    rows: Array,
    weights: Array,
    products: Array,
    ridge: float,
    noise: Noise,
    restricted: bool,
    shared: Array,
    out: Profiles,
) -> None:
    """From the whitened `rows`, and the cross-products of their fixed columns and response.

    `shared`, (fixed columns + 1, effects, groups), is scratch for Zᵀ V⁻¹ times those columns.
    """
    n_columns, size, n_groups = shared.shape
    last = n_columns - 1
    for index in range(len(rows)):
        own, factor, coefficients = rows[index], products[index], out.coefficients[index]
        mean_square = _least_squares(factor, ridge, coefficients) / noise.freedom
        variance = min(max(mean_square, noise.least), noise.most)
        out.noise_sds[index] = math.sqrt(variance)
        out.values[index] = -noise.freedom * (math.log(variance) + mean_square / variance) / 2
        for column in range(n_columns):
            for effect in range(size):
                for group in range(n_groups):
                    product = 0.0
                    for row in range(size):
                        product += own[effect, row, group] * own[size + column, row, group]
                    shared[column, effect, group] = product
        for column in range(last):
            for effect in range(size):
                _subtract(shared[last, effect], coefficients[column], shared[column, effect])
        _add_squares(out.squares[index], 1 / variance, shared[last], weights)
        for column in range(last if restricted else 0):
            # The columns are left multiplied by their pivots.
            for earlier in range(column):
                share = factor[column, earlier] / factor[earlier, earlier]
                for effect in range(size):
                    _subtract(shared[column, effect], share, shared[earlier, effect])
            _add_squares(out.information[index], -1 / factor[column, column] ** 2, shared[column], weights)
            out.values[index] -= math.log(factor[column, column])


@inline
def _turn(matrix: Array, one: int, other: int, cosine: float, sine: float) -> None:
    """Two of its columns."""
    for row in range(len(matrix)):
        first, second = matrix[row, one], matrix[row, other]
        matrix[row, one] = cosine * first - sine * second
        matrix[row, other] = sine * first + cosine * second


@inline
def _diagonalise(matrix: Array, axes: Array) -> None:
    """By Jacobi's rotations. The columns of `axes` become the eigenvectors."""
    for i in range(len(axes)):
        for k in range(len(axes)):
            axes[i, k] = 1.0 if i == k else 0.0
    for _ in range(_MOST_SWEEPS):
        turned = False
        for i in range(len(matrix)):
            for k in range(i):
                if abs(matrix[i, k]) > _DIAGONAL * (abs(matrix[i, i]) + abs(matrix[k, k])):
                    gap = (matrix[i, i] - matrix[k, k]) / (2 * matrix[i, k])
                    tangent = math.copysign(1.0, gap) / (abs(gap) + math.sqrt(gap * gap + 1))
                    cosine = 1 / math.sqrt(tangent * tangent + 1)
                    _turn(axes, k, i, cosine, tangent * cosine)
                    _turn(matrix, k, i, cosine, tangent * cosine)
                    _turn(matrix.T, k, i, cosine, tangent * cosine)
                    matrix[i, k] = matrix[k, i] = 0.0
                    turned = True
        if not turned:
            break


@inline
def _multiply(left: Array, right: Array, out: Array) -> None:
    for i in range(len(out)):
        for k in range(len(out)):
            product = 0.0
            for m in range(len(out)):
                product += left[i, m] * right[m, k]
            out[i, k] = product


@kernel
def step(information: Array, squares: Array, factors: Array, scratch: Array) -> None:
    """Multiply each factor by the square root of I⁻¹ U. I and U are overwritten; `scratch` is two more."""
    axes, product, size = scratch[0], scratch[1], scratch.shape[1]
    for index in range(len(factors)):
        sizes, ratios, factor = information[index], squares[index], factors[index]
        _diagonalise(sizes, axes)
        largest = sizes[0, 0]
        for i in range(size):
            largest = max(largest, sizes[i, i])
        _multiply(axes.T, factor, product)
        for i in range(size):
            root = math.sqrt(max(sizes[i, i], _LEAST_SHARE * abs(largest) + _TINY))
            for k in range(size):
                axes[k, i] /= root
                factor[i, k] = root * product[i, k]
        _multiply(ratios, axes, product)
        _multiply(axes.T, product, ratios)
        turns = sizes
        _diagonalise(ratios, turns)
        _multiply(turns.T, factor, product)
        for i in range(size):
            change = math.sqrt(min(max(ratios[i, i], _LEAST_RATIO), _MOST_RATIO))
            for k in range(size):
                product[i, k] *= change
        _multiply(axes, turns, ratios)
        _multiply(ratios, product, factor)
