"""Projections within the groups of one factor. Columns are one a row, and groups need not be sorted."""

import math

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline, kernel

# A column with less than this share of its sum of squares left in a group depends on the earlier ones there.
_DEPENDENT = 1e-18


@inline
def _add_products(out: Array, left: Array, right: Array, groups: Array) -> None:
    """By group. A run of one group is added up in a register."""
    group, product = groups[0], 0.0
    for row in range(len(groups)):
        if groups[row] != group:
            out[group] += product
            group, product = groups[row], 0.0
        product += left[row] * right[row]
    out[group] += product


@kernel
def orthogonalise(columns: Array, groups: Array, between: Array, scratch: Array) -> None:
    """Gram-Schmidt on the leading columns. `between`, (effects, columns, groups), gets the triangles' rows.

    It and `scratch`, (1 + effects, groups), start at zero.
    """
    shares, wholes = scratch[0], scratch[1:]
    for effect in range(1, len(between)):
        _add_products(wholes[effect], columns[effect], columns[effect], groups)
    for effect in range(len(between)):
        own, lengths = columns[effect], between[effect, effect]
        _add_products(lengths, own, own, groups)
        for group in range(len(lengths)):
            independent = lengths[group] > _DEPENDENT * wholes[effect, group]
            lengths[group] = math.sqrt(lengths[group]) if independent else 0.0
        for later in range(effect + 1, len(columns)):
            column, products = columns[later], between[effect, later]
            _add_products(products, own, column, groups)
            for group in range(len(lengths)):
                inverse = 1 / lengths[group] if lengths[group] > 0 else 0.0
                products[group] *= inverse
                shares[group] = products[group] * inverse
            for row in range(len(groups)):
                column[row] -= shares[groups[row]] * own[row]


@kernel
def fill_means(columns: Array, groups: Array, counts: Array, sums: Array, out: Array) -> None:
    """Each row's group mean. `sums` is scratch, with a place for each group."""
    for column in range(len(columns)):
        for group in range(len(sums)):
            sums[group] = 0.0
        for row in range(len(groups)):
            sums[groups[row]] += columns[column, row]
        for group in range(len(sums)):
            sums[group] /= counts[group]
        for row in range(len(groups)):
            out[column, row] = sums[groups[row]]


@kernel
def whiten(between: Array, factors: Array, table: Array, sds: Array) -> None:
    """Make each group's rows independent under each factor F, where their covariance is I + T F Fᵀ Tᵀ.

    T is the group's triangle. `table` is (factors, effects + columns, rows, groups): the covariance is
    factorised in its first columns, and the whitened ones follow.
    """
    size, n_columns, n_groups = between.shape
    for index in range(len(factors)):
        factor, cells = factors[index], table[index]
        # The loadings T F borrow the place of the whitened random columns.
        for row in range(size):
            for direction in range(size):
                for group in range(n_groups):
                    loading = 0.0
                    for effect in range(size):
                        loading += between[row, effect, group] * factor[effect, direction]
                    cells[size + direction, row, group] = loading
        for row in range(size):
            for other in range(size):
                for group in range(n_groups):
                    product = 1.0 if row == other else 0.0
                    for loading_at in range(size, 2 * size):
                        product += cells[loading_at, row, group] * cells[loading_at, other, group]
                    cells[other, row, group] = product
        for row in range(size):
            for column in range(n_columns):
                for group in range(n_groups):
                    cells[size + column, row, group] = between[row, column, group]
        _eliminate_rows(cells, sds[index])


@inline
def _eliminate_rows(cells: Array, sds: Array) -> None:
    size, n_groups = sds.shape
    for row in range(size):
        for group in range(n_groups):
            variance = cells[row, row, group]
            # Rounding aside, no variance is below the noise's.
            sds[row, group] = 1.0 if variance < 1 else math.sqrt(variance)
        for column in range(row + 1, len(cells)):
            for group in range(n_groups):
                cells[column, row, group] /= sds[row, group]
        for column in range(row + 1, len(cells)):
            for later in range(row + 1, size):
                for group in range(n_groups):
                    cells[column, later, group] -= cells[column, row, group] * cells[later, row, group]
