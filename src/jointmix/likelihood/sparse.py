"""The precision H = I + Cᵀ W C of all the effects together, where a row of C has one group a factor."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of, expand, group_bounds
from jointmix.likelihood.kernels.schur import (
    GroupScratch,
    Pattern,
    eliminate,
    invert_leading,
    multiply,
    multiply_blocks,
    multiply_rows,
    solve_back,
    solve_forward,
)
from jointmix.likelihood.remainder import Cells, Factor, connected

_SOLVED_AT_ONCE = 5_000_000


class _Inverse(NamedTuple):
    """The parts of H⁻¹ that rows need."""

    remainder: Array  # by cell
    across: Array  # (touched effects, a leading group's effects)
    leading: Array  # (leading groups, their effects, the same)


def _product(values: Array, index: Indices, right: Array, n_out: int, transposed: bool) -> Array:
    matrix = np.ascontiguousarray(right[:, None] if right.ndim == 1 else right)
    out = np.zeros((n_out, matrix.shape[1]))
    multiply(values, index, matrix, out, transposed)
    return out[:, 0] if right.ndim == 1 else out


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
        self.index = self.index_of(groups)
        n_other = self.n_effects - self.n_leading
        others = self.index[:, sizes[0] :] - self.n_leading
        pairs, slots = np.unique(groups[0][:, None] * n_other + others, return_inverse=True)
        toucher, touched = np.divmod(pairs, max(n_other, 1))
        sizes_by_group = np.repeat(sizes[1:], self.n_groups[1:]).astype(np.int64)
        self.cells = Cells(toucher, touched, expand(sizes_by_group)[0])
        order: Indices | slice = slice(None)
        if self.cells.is_sparse:
            # The kernels fill a lower triangle by taking a group's effects in turn.
            order = np.argsort(toucher * n_other + self.cells.columns)
            slots = np.argsort(order)[slots]
        self.touched = touched[order]
        self.pattern = Pattern(
            np.searchsorted(groups[0], np.arange(self.n_groups[0] + 1)),
            group_bounds(toucher, self.n_groups[0]),
            slots.reshape(others.shape),
            self.cells.lines[order],
            self.cells.columns[order],
        )

    def index_of(self, groups: Sequence[Indices]) -> Indices:
        index = np.empty((len(groups[0]), sum(self.sizes)), dtype=np.int64)
        places = iter(index.T)
        for start, codes, size in zip(self.starts, groups, self.sizes, strict=False):
            firsts = codes * size
            for effect in range(size):
                np.add(firsts, start + effect, out=next(places))
        return index

    def connected_groups(self) -> Indices:
        """By row. Rows of different groups share no effect, however indirectly."""
        n_rows, width = self.index.shape
        by_effect = connected(np.repeat(np.arange(n_rows), width), self.index.ravel(), self.n_effects)
        return by_effect[self.index[:, 0]]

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


def random_signs(rng: np.random.Generator, *shape: int) -> Array:
    """White noise whose squares do not vary. That makes it the best for estimating a covariance."""
    return 2.0 * rng.integers(2, size=shape, dtype=bool) - 1.0


class Precision:
    """A factorisation of H. `log_roots`, one an effect, add up to -log|H| / 2, or to NaN if it failed.

    `weights` are as `weigh` takes them, and the rows of a run have the same groups. Without them W is I.
    """

    def __init__(self, structure: Structure, loadings: Array, weights: Array | None = None) -> None:
        self._structure, self._loadings = structure, loadings
        size = structure.sizes[0]
        self._roots = np.ones((structure.n_groups[0], size, size))
        self._couplings = np.zeros((len(structure.touched), size))
        remainder = np.zeros(structure.cells.count)
        remainder[structure.cells.diagonal] = 1.0
        scratch = GroupScratch(np.zeros((size, size)), np.zeros(size), np.zeros(size))
        weighted = loadings if weights is None else weigh(weights, loadings)
        eliminate(structure.pattern, loadings, weighted, self._roots, self._couplings, remainder, scratch)
        self._factor = Factor(structure.cells, remainder)
        leading = self._roots.diagonal(axis1=1, axis2=2).reshape(-1)
        roots = np.concatenate([leading, 1 / self._factor.diagonal])
        self.log_roots = np.full(len(roots), np.nan) if self._factor.failed else np.log(roots)

    @property
    def failed(self) -> bool:
        """Whether H is not positive definite."""
        return bool(np.isnan(self.log_roots).any())

    @property
    def _leading_factor(self) -> tuple[Indices, Indices, Array, Array]:
        return self._structure.pattern.touched_bounds, self._structure.touched, self._roots, self._couplings

    def solve(self, right: Array) -> Array:
        structure = self._structure
        solution = np.array(right.reshape(len(right), -1), order="C")
        leading, other = solution[: structure.n_leading], solution[structure.n_leading :]
        whitened = np.zeros(leading.shape)
        solve_forward(*self._leading_factor, solution, whitened)
        self._factor.solve_lower(other)
        self._factor.solve_upper(other)
        leading[:] = 0.0
        solve_back(*self._leading_factor, solution, whitened)
        return solution.reshape(right.shape)

    def coloured(self, draws: Array) -> Array:
        """White noise, (effects, count), becomes in place noise of covariance H⁻¹: by half a solve."""
        structure = self._structure
        leading, other = np.split(draws, [structure.n_leading])
        whitened = leading.copy()
        self._factor.solve_upper(other)
        leading[:] = 0.0
        solve_back(*self._leading_factor, draws, whitened)
        return draws

    @cached_property
    def _inverse(self) -> _Inverse:
        inverse = self._factor.inverse()
        across = np.zeros_like(self._couplings)
        own = np.zeros_like(self._roots)
        invert_leading(self._structure.pattern, self._roots, self._couplings, inverse, across, own)
        return _Inverse(inverse, across, own)

    @cached_property
    def solved_rows(self) -> Array:
        """H⁻¹ times each row of C, at that row's own effects."""
        out = np.zeros_like(self._loadings)
        multiply_rows(self._structure.pattern, self._loadings, *self._inverse, out)
        return out

    def row_covariances(self, run: int) -> Array:
        """The diagonal blocks of C H⁻¹ Cᵀ, for runs of so many rows that have the same groups."""
        shape = (-1, run, self._loadings.shape[1])
        solved, loadings = self.solved_rows.reshape(shape), self._loadings.reshape(shape)
        return np.ascontiguousarray(np.einsum("jpk,jqk->jpq", solved, loadings))

    def covariances_of(self, index: Indices, loadings: Array) -> Array:
        """The same for any other runs, by solving: from (runs, effects) and (runs, rows, effects)."""
        found = []
        step = max(_SOLVED_AT_ONCE // (self._structure.n_effects * loadings.shape[1]), 1)
        for start in range(0, len(index), step):
            own, some = index[start : start + step], loadings[start : start + step].transpose(0, 2, 1)
            runs = np.arange(len(own))[:, None]
            right = np.zeros((self._structure.n_effects, len(own), some.shape[2]))
            right[own, runs] = some
            found.append(np.einsum("jkp,jkq->jpq", some, self.solve(right)[own, runs]))
        return np.concatenate(found)

    def covariances(self) -> list[Array]:
        """For each factor, the diagonal blocks of H⁻¹."""
        structure = self._structure
        found = [self._inverse.leading]
        for start, end, size in zip(
            structure.starts[1:], structure.starts[2:], structure.sizes[1:], strict=False
        ):
            diagonal = structure.cells.diagonal[
                start - structure.n_leading : end - structure.n_leading
            ].reshape(-1, size, 1)
            found.append(self._inverse.remainder[diagonal + np.arange(size) - np.arange(size)[:, None]])
        return found
