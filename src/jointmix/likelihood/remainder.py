"""What is left of the precision once the largest factor is eliminated: its cells, and its factorisation.

It falls into connected blocks. Narrow ones are factorised together, and the others a front at a time.
Each is a square of cells, stored by rows, of which the lower triangle is read.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse
from scipy.linalg import blas, lapack

from jointmix.arrays import Array, Indices, bounds_of, expand, run_starts
from jointmix.errors import DataError
from jointmix.likelihood.dissection import Front, dissected
from jointmix.likelihood.kernels import narrow, trees
from jointmix.likelihood.kernels.schur import mirror_lower

# LAPACK is quicker for a block with more effects than the first, and one of up to the second is left whole.
_NARROW, _WHOLE = 24, 400
# A fit holds this many numbers for each cell: two factorisations, with their inverses.
_COPIES = 5


def connected(groups: Indices, items: Indices, n_items: int) -> Indices:
    """A block for each item, such that no run of equal `groups` joins two blocks."""
    least = np.arange(n_items)
    narrow.link(groups, items, least)
    return np.asarray((np.cumsum(least == np.arange(n_items)) - 1)[least])


def _check_memory(n_cells: int, n_effects: int) -> None:
    needed, memory = _COPIES * 8 * n_cells / 1e9, psutil.virtual_memory().total / 1e9
    if needed > memory:
        raise DataError(
            f"Besides the largest grouping factor, {n_effects:,} random effects are so closely linked that "
            f"the fit would need {needed:,.0f} GB of memory, and there are {memory:,.0f} GB. "
            "Drop a factor or a slope, or fit a part of the data."
        )


class Cells:
    """Where each cell is. The effects `touched` by each run of equal `groups` are all linked.

    Effects with the same one of `owners` belong to one group of their factor.
    """

    def __init__(self, groups: Indices, touched: Indices, owners: Indices) -> None:
        block = connected(groups, touched, len(owners))
        widths = np.bincount(block)
        order = np.argsort(block, kind="stable")
        bounds = bounds_of(widths)
        few = np.flatnonzero(widths <= _NARROW)
        wide = [order[bounds[one] : bounds[one + 1]] for one in np.flatnonzero(widths > _NARROW)]
        self.fronts = list(self._split(wide, groups, touched, owners))
        all_widths = np.array([*widths[few], *(len(front.effects) for front in self.fronts)], dtype=np.int64)
        firsts = bounds_of(all_widths**2)
        self.count = int(firsts[-1])
        if self.fronts:
            _check_memory(self.count, len(owners))
        self.narrow = narrow.Blocks(firsts[: len(few)], widths[few], bounds[few], order)
        self._firsts = firsts[len(few) :].tolist()

        squares, columns = expand(all_widths)
        effects = np.concatenate(
            [order[widths[block[order]] <= _NARROW], *(one.effects for one in self.fronts)]
        )
        lines = firsts[squares] + columns * all_widths[squares]
        # An effect is a pivot in the last square that has it.
        own = np.zeros(len(owners), dtype=np.int64)
        np.maximum.at(own, effects, np.arange(len(effects)))
        #: By effect.
        self.diagonal: Indices = (lines + columns)[own]
        found = own[touched]
        if self.is_sparse:
            # The front that first eliminates any of some linked effects has them all.
            homes = np.minimum.reduceat(squares[found], np.flatnonzero(run_starts(groups)))[groups]
            keys = squares * len(owners) + effects
            by_key = np.argsort(keys)
            found = by_key[np.searchsorted(keys[by_key], homes * len(owners) + touched)]
        #: By touched effect: where its row starts in the square that holds its group's links, and its column.
        self.lines, self.columns = lines[found], columns[found]

    @staticmethod
    def _split(blocks: list[Indices], groups: Indices, touched: Indices, owners: Indices) -> Iterator[Front]:
        if any(len(effects) > _WHOLE for effects in blocks):
            cliques = sparse.csc_array((np.ones(len(groups), dtype=np.float32), (groups, touched)))
        for effects in blocks:
            if len(effects) <= _WHOLE:
                yield Front(effects, len(effects))
            else:
                own = cliques[:, effects].tocsr()
                yield from dissected(effects, own[np.diff(own.indptr) > 0], owners[effects])

    @property
    def is_sparse(self) -> bool:
        return any(front.to_parent for front in self.fronts)

    def squares(self, cells: Array) -> list[Array]:
        """Those of the fronts."""
        return [
            cells[first:end].reshape(len(front.effects), -1)
            for front, first, end in zip(self.fronts, self._firsts, self._firsts[1:], strict=False)
        ]


class _Part(NamedTuple):
    """A front's columns of the factor L, transposed as LAPACK wants them."""

    pivots: Indices
    later: Indices
    triangle: Array  # (pivots, pivots), upper
    rest: Array  # (pivots, later)


class Factor:
    """L, where L Lᵀ has these values in its cells. It takes their place."""

    def __init__(self, cells: Cells, values: Array) -> None:
        self._cells, self._values = cells, values
        self._parts: list[_Part] = []
        self.failed = bool(narrow.factorise(cells.narrow, values))
        squares = cells.squares(values)
        for index, (front, square) in enumerate(zip(cells.fronts, squares, strict=True)):
            count = front.n_pivots
            # A whole square is factorised in place, and a part of one in a copy.
            triangle, failure = lapack.dpotrf(square[:count, :count].T, overwrite_a=True)
            self.failed |= bool(failure)
            rest = square[count:, :count].T
            if front.to_parent:
                np.fill_diagonal(square[:count, :count], triangle.diagonal())
                rest = blas.dtrsm(1.0, triangle, rest, trans_a=True)
                products = blas.dsyrk(1.0, rest, trans=True).T
                trees.pass_up(square, products, front.places, squares[index + front.to_parent])
            self._parts.append(_Part(front.effects[:count], front.effects[count:], triangle, rest))

    @property
    def diagonal(self) -> Array:
        return self._values[self._cells.diagonal]

    def solve_lower(self, right: Array) -> None:
        """Multiply by L⁻¹ in place."""
        narrow.solve_lower(self._cells.narrow, self._values, right)
        for pivots, later, triangle, rest in self._parts:
            right[pivots] = own = blas.dtrsm(1.0, triangle, right[pivots].T, side=1, overwrite_b=True).T
            if len(later):
                right[later] -= rest.T @ own

    def solve_upper(self, right: Array) -> None:
        """The same for its transpose."""
        narrow.solve_upper(self._cells.narrow, self._values, right)
        for pivots, later, triangle, rest in reversed(self._parts):
            own = right[pivots] - rest @ right[later] if len(later) else right[pivots]
            right[pivots] = blas.dtrsm(1.0, triangle, own.T, side=1, trans_a=True, overwrite_b=True).T

    def inverse(self) -> Array:
        """Every cell of (L Lᵀ)⁻¹. A front needs only its parent's, so they go from the last to the first."""
        values = np.empty_like(self._values)
        narrow.invert(self._cells.narrow, self._values, values)
        squares = self._cells.squares(values)
        for index in reversed(range(len(squares))):
            front, part, square = self._cells.fronts[index], self._parts[index], squares[index]
            count = front.n_pivots
            own = square[:count, :count]
            own[:] = part.triangle.T
            own[:] = lapack.dpotri(own.T, overwrite_c=True)[0].T
            if front.to_parent:
                trees.pass_down(squares[index + front.to_parent], front.places, square)
                shares = blas.dtrsm(-1.0, part.triangle, part.rest)
                across = np.matmul(square[count:, count:], shares.T, out=square[count:, :count])
                own += shares @ across
            mirror_lower(square)
        return values
