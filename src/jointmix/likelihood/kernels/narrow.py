"""The diagonal blocks of a Schur complement: find them, and factorise those too narrow to be worth a call.

Each block is stored by rows. Its lower triangle becomes its Cholesky factor, as it does under LAPACK.
"""

import math
from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.schur import add_row


class Blocks(NamedTuple):
    """For each block: its first cell, its width, and where its effects start in `members`."""

    cells: Array
    widths: Array
    firsts: Array
    members: Array


@inline
def root_of(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def link(groups: Array, items: Array, parents: Array) -> None:
    """Join the items of each run of equal `groups`. A parent goes from the item to its part's least."""
    for at in range(1, len(items)):
        if groups[at] == groups[at - 1]:
            one, other = root_of(parents, items[at]), root_of(parents, items[at - 1])
            parents[max(one, other)] = min(one, other)
    for item in range(len(parents)):
        parents[item] = parents[parents[item]]


@kernel
def factorise(blocks: Blocks, matrix: Array) -> int:
    """In place. Counts the pivots that were not positive."""
    failed = 0
    for block in range(len(blocks.widths)):
        cells, width = matrix[blocks.cells[block] :], blocks.widths[block]
        for i in range(width):
            for k in range(i + 1):
                rest = cells[i * width + k]
                for m in range(k):
                    rest -= cells[i * width + m] * cells[k * width + m]
                if k < i:
                    cells[i * width + k] = rest / cells[k * width + k]
                elif rest > 0:
                    cells[i * width + i] = math.sqrt(rest)
                else:
                    failed += 1
    return failed


@inline
def _divide_row(matrix: Array, row: int, divisor: float) -> None:
    inverse = 1 / divisor
    for column in range(matrix.shape[1]):
        matrix[row, column] *= inverse


@kernel
def solve_lower(blocks: Blocks, factors: Array, right: Array) -> None:
    """Multiply by L⁻¹ in place, in the rows of the blocks' members."""
    for block in range(len(blocks.widths)):
        factor, width = factors[blocks.cells[block] :], blocks.widths[block]
        rows = blocks.members[blocks.firsts[block] :]
        for i in range(width):
            for k in range(i):
                add_row(right, rows[i], -factor[i * width + k], right, rows[k])
            _divide_row(right, rows[i], factor[i * width + i])


@kernel
def solve_upper(blocks: Blocks, factors: Array, right: Array) -> None:
    """The same for its transpose."""
    for block in range(len(blocks.widths)):
        factor, width = factors[blocks.cells[block] :], blocks.widths[block]
        rows = blocks.members[blocks.firsts[block] :]
        for i in range(width - 1, -1, -1):
            _divide_row(right, rows[i], factor[i * width + i])
            for k in range(i):
                add_row(right, rows[k], -factor[i * width + k], right, rows[i])


@kernel
def invert(blocks: Blocks, factors: Array, out: Array) -> None:
    """Both triangles of each inverse Z, from the last column back, since Z L is upper triangular."""
    for block in range(len(blocks.widths)):
        factor, inverse = factors[blocks.cells[block] :], out[blocks.cells[block] :]
        width = blocks.widths[block]
        for k in range(width - 1, -1, -1):
            pivot = factor[k * width + k]
            for i in range(width - 1, k - 1, -1):
                rest = 1 / pivot if i == k else 0.0
                for m in range(k + 1, width):
                    rest -= inverse[i * width + m] * factor[m * width + k]
                inverse[i * width + k] = inverse[k * width + i] = rest / pivot
