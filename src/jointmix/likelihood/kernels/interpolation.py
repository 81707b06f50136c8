"""Polynomials through the nodes of each piece of time, by Björck and Pereyra's two algorithms.

A piece has the jumps from `first` up to `end`, and the nodes from its entry in `bounds` up to the next.
"""

from typing import NamedTuple

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.compiling import kernel


class Pieces(NamedTuple):
    first: Indices
    end: Indices
    bounds: Indices
    #: By node: where it lies in its stretch, and its row.
    places: Array
    rows: Indices


@kernel
def fill_weights(pieces: Pieces, running_sums: Array, weights: Array, moments: Array) -> None:
    """Weights (rows, columns) that give each piece's sums of the powers of the place, from running ones."""
    for piece in range(len(pieces.first)):
        at = pieces.bounds[piece]
        count = pieces.bounds[piece + 1] - at
        places = pieces.places[at:]
        for column in range(weights.shape[1]):
            for power in range(count):
                before = running_sums[pieces.first[piece], power, column]
                moments[power] = running_sums[pieces.end[piece], power, column] - before
            for k in range(count - 1):
                for i in range(count - 1, k, -1):
                    moments[i] -= places[k] * moments[i - 1]
            for k in range(count - 2, -1, -1):
                for i in range(k + 1, count):
                    moments[i] /= places[i] - places[i - k - 1]
                for i in range(k, count - 1):
                    moments[i] -= moments[i + 1]
            for i in range(count):
                weights[pieces.rows[at + i], column] = moments[i]


@kernel
def add_polynomials(pieces: Pieces, values: Array, changes: Array, coefficients: Array) -> None:
    """The transpose. Each piece's polynomial through `values` comes in at its end and goes at its start."""
    n_columns = values.shape[1]
    for piece in range(len(pieces.first)):
        at = pieces.bounds[piece]
        count = pieces.bounds[piece + 1] - at
        places = pieces.places[at:]
        for i in range(count):
            for column in range(n_columns):
                coefficients[i, column] = values[pieces.rows[at + i], column]
        for k in range(count - 1):
            for i in range(count - 1, k, -1):
                inverse = 1 / (places[i] - places[i - k - 1])
                for column in range(n_columns):
                    coefficients[i, column] = (
                        coefficients[i, column] - coefficients[i - 1, column]
                    ) * inverse
        for k in range(count - 2, -1, -1):
            for i in range(k, count - 1):
                for column in range(n_columns):
                    coefficients[i, column] -= places[k] * coefficients[i + 1, column]
        for power in range(count):
            for column in range(n_columns):
                changes[pieces.end[piece], power, column] += coefficients[power, column]
                changes[pieces.first[piece], power, column] -= coefficients[power, column]


@kernel
def sweep_back(
    changes: Array, at: Indices, order: Indices, places: Array, sums: Array, polynomial: Array
) -> None:
    """Add to `sums` the polynomial that holds at each jump. It changes `at` some, which `order` sorts."""
    left = len(order)
    for jump in range(len(places) - 1, -1, -1):
        while left > 0 and at[order[left - 1]] > jump:
            left -= 1
            for power in range(len(polynomial)):
                for column in range(sums.shape[1]):
                    polynomial[power, column] += changes[order[left], power, column]
        factor = 1.0
        for power in range(len(polynomial)):
            for column in range(sums.shape[1]):
                sums[jump, column] += factor * polynomial[power, column]
            factor *= places[jump]
