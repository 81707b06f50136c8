"""Small dense linear algebra, in place. Calling BLAS would cost more than these products do."""

import math

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    Pointer,
    lane,
    load,
    load_first,
    spread,
    store,
    total,
    totals,
)


@inline
def combine(out: Array, weights: Array, values: Array, count: int) -> None:
    """out = weights @ values over `count` nodes. Two rows at a time; an odd last one is done twice."""
    n_out, n_in = weights.shape
    for first in range(0, n_out, 2):
        second = min(first + 1, n_out - 1)
        for node in range(0, count, WIDTH):
            one, two = spread(0.0), spread(0.0)
            for k in range(n_in):
                value = load(values, k, node)
                one += weights[first, k] * value
                two += weights[second, k] * value
            store(out, first, node, one)
            store(out, second, node, two)


@inline
def add_products(out: Array, left: Array, right: Array, count: int, lower: bool) -> None:
    """out += left @ right.T over `count` nodes, in 2×2 blocks; if `lower`, not past the diagonal blocks."""
    n_left, n_right = out.shape
    for i in range(0, n_left, 2):
        next_i = min(i + 1, n_left - 1)
        for k in range(0, i + 1 if lower else n_right, 2):
            next_k = min(k + 1, n_right - 1)
            aa, ab, ba, bb = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
            for node in range(0, count, WIDTH):
                left_a, left_b = load(left, i, node), load(left, next_i, node)
                right_a, right_b = load(right, k, node), load(right, next_k, node)
                aa += left_a * right_a
                ab += left_a * right_b
                ba += left_b * right_a
                bb += left_b * right_b
            # All four are read before any is written, since at an edge they coincide.
            new = totals(aa, ab, ba, bb)
            old = out[i, k], out[i, next_k], out[next_i, k], out[next_i, next_k]
            out[i, k], out[i, next_k] = old[0] + lane(new, 0), old[1] + lane(new, 1)
            out[next_i, k], out[next_i, next_k] = old[2] + lane(new, 2), old[3] + lane(new, 3)


@inline
def dot(left: Pointer, right: Pointer, count: int) -> float:
    sums = spread(0.0)
    for at in range(0, count, WIDTH):
        sums += load_first(left, at, count) * load_first(right, at, count)
    return float(total(sums))


@inline
def newton_step(precision: Array, gradient: Array, root: Array, step: Array) -> float:
    """Solve precision @ step = gradient, from the lower triangle, which is overwritten.

    `root` becomes upper triangular with root @ root.T the inverse. Returns gradient @ step, or NaN
    if the matrix is not positive definite.
    """
    size = len(step)
    for i in range(size):
        for k in range(i + 1):
            rest = precision[i, k]
            for m in range(k):
                rest -= precision[i, m] * precision[k, m]
            if k < i:
                precision[i, k] = rest * root[k, k]
                root[i, k] = 0.0
            elif rest > 0.0:
                root[i, i] = 1.0 / math.sqrt(rest)
            else:
                return math.nan
    decrement = 0.0
    for i in range(size):
        whitened = root[i, i] * gradient[i]
        for k in range(i):
            rest = 0.0
            for m in range(k, i):
                rest -= precision[i, m] * root[k, m]
            root[k, i] = rest * root[i, i]
            whitened += root[k, i] * gradient[k]
        decrement += whitened * whitened
        step[i] = 0.0
        for k in range(i + 1):
            step[k] += root[k, i] * whitened
    return decrement


@inline
def log_diagonal(root: Array) -> float:
    """The log determinant of a triangular matrix with a positive diagonal."""
    result = 0.0
    for k in range(len(root)):
        result += math.log(root[k, k])
    return result
