"""Eliminate the largest grouping factor from H = I + Cᵀ W C, and find the needed parts of H⁻¹.

That factor's effects lead each row of C. Its groups share no rows, so it gives small diagonal blocks.
The innermost loops use unsigned indices, which spares them the test for a negative one.
"""

import math
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.algebra import newton_step
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import WIDTH, load, pointer, store

# A transposed copy of this many rows at a time stays in the cache.
_STRIP = 32


class Pattern(NamedTuple):
    """For each leading group: its rows, the other effects that they touch, and where those are stored."""

    row_bounds: Indices  # (leading groups + 1,)
    touched_bounds: Indices  # (leading groups + 1,)
    row_slots: Indices  # (rows, other effects): the place of each among the touched effects
    starts: Indices  # by touched effect: where its row of a square of the remainder starts
    offsets: Indices  # by touched effect: its column there


class GroupScratch(NamedTuple):
    precision: Array  # (a leading group's effects, the same)
    gradient: Array  # zeros, since only the factorisation is wanted of a Newton step
    step: Array


@kernel
def multiply_blocks(blocks: Array, right: Array, out: Array) -> None:
    """out = W @ right, where W has these square blocks down its diagonal."""
    size = blocks.shape[1]
    for block in range(len(blocks)):
        for i in range(size):
            target = pointer(out, block * size + i, 0)
            for k in range(size):
                source, weight = pointer(right, block * size + k, 0), blocks[block, i, k]
                for column in range(out.shape[1]):
                    target[column] = weight * source[column] + (target[column] if k else 0.0)


@kernel
def eliminate(
    pattern: Pattern,
    loadings: Array,
    weighted: Array,
    roots: Array,
    couplings: Array,
    remainder: Array,
    scratch: GroupScratch,
) -> None:
    """Fill `roots` (R Rᵀ inverts a diagonal block), `couplings` (Rᵀ H₁₂) and the Schur complement.

    `loadings` is C and `weighted` is W C. W may couple rows that have the same groups.
    """
    size = roots.shape[1]
    for group in range(len(roots)):
        root, first, end = roots[group], pattern.row_bounds[group], pattern.row_bounds[group + 1]
        for i in range(size):
            for k in range(i + 1):
                product = 1.0 if i == k else 0.0
                for row in range(first, end):
                    product += weighted[row, i] * loadings[row, k]
                scratch.precision[i, k] = product
        if math.isnan(newton_step(scratch.precision, scratch.gradient, root, scratch.step)):
            root[0, 0] = math.nan
        for row in range(first, end):
            for a in range(pattern.row_slots.shape[1]):
                slot, pull = pattern.row_slots[row, a], weighted[row, size + a]
                for k in range(size):
                    for i in range(k + 1):
                        couplings[slot, k] += root[i, k] * loadings[row, i] * pull
                for b in range(pattern.row_slots.shape[1]):
                    remainder[pattern.starts[slot] + pattern.offsets[pattern.row_slots[row, b]]] += (
                        pull * loadings[row, size + b]
                    )
        for slot in range(pattern.touched_bounds[group], pattern.touched_bounds[group + 1]):
            for k in range(size):
                line, coupling = remainder[pattern.starts[slot] :], couplings[slot, k]
                for other in range(np.uint64(pattern.touched_bounds[group]), np.uint64(slot + 1)):
                    line[np.uint64(pattern.offsets[other])] -= coupling * couplings[other, k]


@kernel
def invert_leading(
    pattern: Pattern, roots: Array, couplings: Array, inverse: Array, across: Array, own: Array
) -> None:
    """From the inverse of the remainder: H⁻¹ within each leading group, and across to what it touches."""
    size = roots.shape[1]
    for group in range(len(roots)):
        root, first, end = roots[group], pattern.touched_bounds[group], pattern.touched_bounds[group + 1]
        for slot in range(first, end):
            for k in range(size):
                line, product = inverse[pattern.starts[slot] :], 0.0
                for other in range(np.uint64(first), np.uint64(end)):
                    product += line[np.uint64(pattern.offsets[other])] * couplings[other, k]
                for i in range(k + 1):
                    across[slot, i] -= root[i, k] * product
        for i in range(size):
            for k in range(size):
                whitened = root[i, k]
                for slot in range(first, end):
                    whitened -= across[slot, i] * couplings[slot, k]
                for m in range(k + 1):
                    own[group, i, m] += whitened * root[m, k]


@kernel
def multiply_rows(
    pattern: Pattern, loadings: Array, inverse: Array, across: Array, own: Array, out: Array
) -> None:
    """H⁻¹ times each row of C, at that row's own effects."""
    size, n_other = own.shape[1], pattern.row_slots.shape[1]
    for group in range(len(own)):
        for row in range(pattern.row_bounds[group], pattern.row_bounds[group + 1]):
            for i in range(size):
                for k in range(size):
                    out[row, i] += own[group, i, k] * loadings[row, k]
            for a in range(n_other):
                slot = pattern.row_slots[row, a]
                for i in range(size):
                    out[row, i] += across[slot, i] * loadings[row, size + a]
                    out[row, size + a] += across[slot, i] * loadings[row, i]
                for b in range(n_other):
                    column = pattern.offsets[pattern.row_slots[row, b]]
                    out[row, size + a] += inverse[pattern.starts[slot] + column] * loadings[row, size + b]


@inline
def add_row(out: Array, target: int, factor: float, right: Array, source: int) -> None:
    to, values, width = pointer(out, target, 0), pointer(right, source, 0), out.shape[1]
    whole = width - width % WIDTH
    for column in range(0, whole, WIDTH):
        store(to, 0, column, load(to, 0, column) + factor * load(values, 0, column))
    for column in range(whole, width):
        to[column] += factor * values[column]


@kernel
def multiply(values: Array, index: Indices, right: Array, out: Array, transposed: bool) -> None:
    """out += M @ right, or Mᵀ @ right, where row j of M has values[j] in the columns index[j]."""
    for row in range(len(values)):
        for k in range(values.shape[1]):
            source, target = (row, index[row, k]) if transposed else (index[row, k], row)
            add_row(out, target, values[row, k], right, source)


@kernel
def solve_forward(
    bounds: Indices, touched: Indices, roots: Array, couplings: Array, right: Array, whitened: Array
) -> None:
    """Fill `whitened` with Rᵀ times the leading rows of `right`, and eliminate those from the rest."""
    size = roots.shape[1]
    for group in range(len(roots)):
        for k in range(size):
            for i in range(k + 1):
                add_row(whitened, group * size + k, roots[group, i, k], right, group * size + i)
            for slot in range(bounds[group], bounds[group + 1]):
                add_row(right, len(whitened) + touched[slot], -couplings[slot, k], whitened, group * size + k)


@kernel
def solve_back(
    bounds: Indices, touched: Indices, roots: Array, couplings: Array, solution: Array, whitened: Array
) -> None:
    """From the other rows of `solution`, add the leading ones to it."""
    size = roots.shape[1]
    for group in range(len(roots)):
        for k in range(size):
            for slot in range(bounds[group], bounds[group + 1]):
                add_row(
                    whitened, group * size + k, -couplings[slot, k], solution, len(whitened) + touched[slot]
                )
            for i in range(k + 1):
                add_row(solution, group * size + i, roots[group, i, k], whitened, group * size + k)


@kernel
def mirror_lower(matrix: Array) -> None:
    """Copy the lower triangle to the upper one."""
    for start in range(0, len(matrix), _STRIP):
        for k in range(min(start + _STRIP, len(matrix))):
            for i in range(max(start, k + 1), min(start + _STRIP, len(matrix))):
                matrix[k, i] = matrix[i, k]
