"""The precision H = I + Cᵀ W C of all the effects together, where a row of C has one group a factor."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jointmix.arrays import Array, Indices, bounds_of, group_bounds
from jointmix.likelihood.kernels import narrow
from jointmix.likelihood.kernels.schur import (
    GroupScratch,
    Pattern,
    eliminate,
    invert_leading,
    mirror_lower,
    multiply,
    multiply_blocks,
    multiply_rows,
    solve_back,
    solve_forward,
)

# LAPACK is quicker for a block with more effects than this.
_NARROW = 24


class _Inverse(NamedTuple):
    """The parts of H⁻¹ that rows need."""

    remainder: Array  # the cells of the dense blocks
    across: Array  # (touched effects, a leading group's effects)
    leading: Array  # (leading groups, their effects, the same)


def _product(values: Array, index: Indices, right: Array, n_out: int, transposed: bool) -> Array:
    matrix = np.ascontiguousarray(right[:, None] if right.ndim == 1 else right)
    out = np.zeros((n_out, matrix.shape[1]))
    multiply(values, index, matrix, out, transposed)
    return out[:, 0] if right.ndim == 1 else out


def _blocks(groups: Indices, others: Indices, n_other: int) -> Indices:
    """A dense block for each of the other effects, such that no row or leading group joins two blocks."""
    least = np.arange(n_other)
    narrow.link(groups, others, least)
    return np.asarray((np.cumsum(least == np.arange(n_other)) - 1)[least])


def largest_first(groups: Sequence[Indices], sizes: Sequence[int]) -> list[int]:
    """The order in which to take some levels, given their codes and how many effects a group has."""
    return sorted(range(len(groups)), key=lambda level: -(groups[level].max() + 1) * sizes[level])


class Structure:
    """Which effects each row has. Rows are sorted by the first factor, which should be the largest."""

    def __init__(self, groups: Sequence[Indices], sizes: Sequence[int]) -> None:
        self.n_groups = [int(codes.max()) + 1 for codes in groups]
        self.sizes = sizes
        self.starts = bounds_of(np.multiply(self.n_groups, sizes))
        self.n_effects = int(self.starts[-1])
        self.n_leading = int(self.starts[1])
        #: (rows, a row's effects): the place of each among all the effects.
        self.index: Indices = np.empty((len(groups[0]), sum(sizes)), dtype=np.int64)
        places = iter(self.index.T)
        for start, codes, size in zip(self.starts, groups, sizes, strict=False):
            firsts = codes * size
            for effect in range(size):
                np.add(firsts, start + effect, out=next(places))
        n_other = self.n_effects - self.n_leading
        others = self.index[:, sizes[0] :] - self.n_leading
        pairs, slots = np.unique(groups[0][:, None] * n_other + others, return_inverse=True)
        toucher, self.touched = np.divmod(pairs, max(n_other, 1))
        block = _blocks(toucher, self.touched, n_other)
        widths = np.bincount(block)
        order = np.argsort(block, kind="stable")
        bounds = bounds_of(widths)
        self.cells = bounds_of(widths**2)
        few = np.flatnonzero(widths <= _NARROW)
        self.narrow = narrow.Blocks(self.cells[few], widths[few], bounds[few], order)
        #: For each of the other blocks, its first cell and its effects.
        self.wide = [
            (self.cells[one], order[bounds[one] : bounds[one + 1]])
            for one in np.flatnonzero(widths > _NARROW)
        ]
        offsets = np.empty(n_other, dtype=np.int64)
        offsets[order] = np.arange(n_other) - bounds[block[order]]
        starts = self.cells[block] + offsets * widths[block]
        self.diagonal = starts + offsets
        self.pattern = Pattern(
            np.searchsorted(groups[0], np.arange(self.n_groups[0] + 1)),
            group_bounds(toucher, self.n_groups[0]),
            slots.reshape(others.shape),
            starts[self.touched],
            offsets[self.touched],
        )

    def to_rows(self, loadings: Array, effects: Array) -> Array:
        """C @ effects."""
        return _product(loadings, self.index, effects, len(loadings), False)

    def to_effects(self, loadings: Array, values: Array) -> Array:
        """Cᵀ @ values."""
        return _product(loadings, self.index, values, self.n_effects, True)

    def to_place(self, place: int, loading: Array, values: Array) -> Array:
        """The same, for a C whose only loadings are these, on one of each row's effects."""
        index = np.ascontiguousarray(self.index[:, place : place + 1])
        return _product(loading[:, None], index, values, self.n_effects, True)


def weigh(weights: Array, columns: Array) -> Array:
    """W @ columns. `weights` is its diagonal, or its blocks for runs of consecutive rows: (runs, n, n)."""
    blocks = np.ascontiguousarray(weights[:, None, None] if weights.ndim == 1 else weights)
    product = np.empty(columns.shape)
    multiply_blocks(blocks, np.ascontiguousarray(columns), product)
    return product


class Precision:
    """A factorisation of H. `log_roots`, one an effect, add up to -log|H| / 2, or to NaN if it failed.

    `weights` are as `weigh` takes them, and the rows of a run have the same groups. Without them W is I.
    """

    def __init__(self, structure: Structure, loadings: Array, weights: Array | None = None) -> None:
        self._structure, self._loadings = structure, loadings
        size = structure.sizes[0]
        self._roots = np.ones((structure.n_groups[0], size, size))
        self._couplings = np.zeros((len(structure.touched), size))
        self._remainder = np.zeros(structure.cells[-1])
        self._remainder[structure.diagonal] = 1.0
        scratch = GroupScratch(np.zeros((size, size)), np.zeros(size), np.zeros(size))
        weighted = loadings if weights is None else weigh(weights, loadings)
        eliminate(
            structure.pattern, loadings, weighted, self._roots, self._couplings, self._remainder, scratch
        )
        # LAPACK sees each lower triangle as an upper one, and works in place.
        self._factors = self._dense_blocks(self._remainder)
        failed = sum(lapack.dpotrf(block, overwrite_a=True)[1] for block in self._factors)
        failed += narrow.factorise(structure.narrow, self._remainder)
        leading = self._roots.diagonal(axis1=1, axis2=2).reshape(-1)
        roots = np.concatenate([leading, 1 / self._remainder[structure.diagonal]])
        self.log_roots = np.full(len(roots), np.nan) if failed else np.log(roots)

    @property
    def failed(self) -> bool:
        """Whether H is not positive definite."""
        return bool(np.isnan(self.log_roots).any())

    def _dense_blocks(self, cells: Array) -> list[Array]:
        return [
            cells[start : start + len(members) ** 2].reshape(len(members), -1).T
            for start, members in self._structure.wide
        ]

    @property
    def _leading_factor(self) -> tuple[Indices, Indices, Array, Array]:
        return self._structure.pattern.touched_bounds, self._structure.touched, self._roots, self._couplings

    def solve(self, right: Array) -> Array:
        structure = self._structure
        solution = np.array(right.reshape(len(right), -1), order="C")
        leading, other = solution[: structure.n_leading], solution[structure.n_leading :]
        whitened = np.zeros(leading.shape)
        solve_forward(*self._leading_factor, solution, whitened)
        narrow.solve_lower(structure.narrow, self._remainder, other)
        narrow.solve_upper(structure.narrow, self._remainder, other)
        for block, (_, members) in zip(self._factors, structure.wide, strict=True):
            other[members] = lapack.dpotrs(block, other[members])[0]
        leading[:] = 0.0
        solve_back(*self._leading_factor, solution, whitened)
        return solution.reshape(right.shape)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """From N(0, H⁻¹), as the second half of a solve applied to white noise: (effects, count)."""
        structure = self._structure
        draws = rng.standard_normal((structure.n_effects, count))
        leading, other = np.split(draws, [structure.n_leading])
        whitened = leading.copy()
        narrow.solve_upper(structure.narrow, self._remainder, other)
        for block, (_, members) in zip(self._factors, structure.wide, strict=True):
            other[members] = lapack.dtrtrs(block, other[members])[0]
        leading[:] = 0.0
        solve_back(*self._leading_factor, draws, whitened)
        return draws

    @cached_property
    def _inverse(self) -> _Inverse:
        inverse = self._remainder.copy()
        narrow.invert(self._structure.narrow, self._remainder, inverse)
        for block in self._dense_blocks(inverse):
            lapack.dpotri(block, overwrite_c=True)
            mirror_lower(block.T)
        across = np.zeros_like(self._couplings)
        own = np.zeros_like(self._roots)
        invert_leading(self._structure.pattern, self._roots, self._couplings, inverse, across, own)
        return _Inverse(inverse, across, own)

    def solved_rows(self) -> Array:
        """H⁻¹ times each row of C, at that row's own effects."""
        out = np.zeros_like(self._loadings)
        multiply_rows(self._structure.pattern, self._loadings, *self._inverse, out)
        return out

    def covariances(self) -> list[Array]:
        """For each factor, the diagonal blocks of H⁻¹."""
        structure = self._structure
        found = [self._inverse.leading]
        for start, end, size in zip(
            structure.starts[1:], structure.starts[2:], structure.sizes[1:], strict=False
        ):
            diagonal = structure.diagonal[start - structure.n_leading : end - structure.n_leading].reshape(
                -1, size, 1
            )
            found.append(self._inverse.remainder[diagonal + np.arange(size) - np.arange(size)[:, None]])
        return found
