"""Matrices applied to the rows of each series.

`matrices` is (patterns, parameters, rows, rows). `rows` has each series' rows, and `patterns` its pattern.
"""

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.compiling import kernel


@kernel
def multiply_series(matrices: Array, patterns: Indices, rows: Indices, columns: Array, out: Array) -> None:
    """out[row, parameter] gains each matrix times `columns`, (rows, columns). Zeros cost little."""
    length = rows.shape[1]
    for series in range(len(rows)):
        own = matrices[patterns[series]]
        for j in range(length):
            for parameter in range(len(own)):
                to = out[rows[series, j], parameter]
                for k in range(length):
                    weight = own[parameter, j, k]
                    if weight != 0.0:
                        source = columns[rows[series, k]]
                        for column in range(len(to)):
                            to[column] += weight * source[column]


@kernel
def add_pair_products(
    which: Indices,
    slopes: Array,
    patterns: Indices,
    rows: Indices,
    weights: Array,
    columns: Array,
    out: Array,
) -> None:
    """For each pair of rows in a series, their columns' weighted product goes to the parameter `which`."""
    for series in range(len(rows)):
        pattern = patterns[series]
        for j in range(rows.shape[1]):
            left = columns[rows[series, j]]
            for k in range(j):
                right = columns[rows[series, k]]
                weight = weights[rows[series, j]] * slopes[pattern, j, k]
                for a in range(len(left)):
                    to, scaled = out[which[pattern, j, k], a], weight * left[a]
                    for b in range(len(right)):
                        to[b] += scaled * right[b]


@kernel
def add_traces(which: Indices, slopes: Array, matrices: Array, out: Array) -> None:
    """out[b, a] gains the trace of each pattern's `b`th matrix times its slopes in the parameter `a`."""
    length = which.shape[1]
    for pattern in range(len(which)):
        for b in range(matrices.shape[1]):
            for j in range(length):
                for k in range(j):
                    both = matrices[pattern, b, j, k] + matrices[pattern, b, k, j]
                    out[b, which[pattern, j, k]] += slopes[pattern, j, k] * both


@kernel
def add_rows(sources: Indices, targets: Indices, weights: Array, columns: Array, out: Array) -> None:
    """In turn, each target row of `out` gains a weighted row of `columns`. If these are one, it recurs."""
    for step in range(len(sources)):
        source, to, weight = columns[sources[step]], out[targets[step]], weights[step]
        for column in range(len(to)):
            to[column] += weight * source[column]
