"""Small matrices that many series share, applied to the rows of each.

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
def add_series_products(
    matrices: Array, patterns: Indices, rows: Indices, weights: Array, columns: Array, out: Array
) -> None:
    """Half of the weighted sum over series of columnsᵀ matrix columns: add its transpose for the whole."""
    length = rows.shape[1]
    for series in range(len(rows)):
        own = matrices[patterns[series]]
        for parameter in range(len(own)):
            for j in range(length):
                left = columns[rows[series, j]]
                for k in range(j + 1):
                    if own[parameter, j, k] != 0.0:
                        right = columns[rows[series, k]]
                        weight = weights[rows[series, j]] * own[parameter, j, k] * (0.5 if j == k else 1.0)
                        for a in range(len(left)):
                            to, scaled = out[parameter, a], weight * left[a]
                            for b in range(len(right)):
                                to[b] += scaled * right[b]
