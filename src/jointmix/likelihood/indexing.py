"""Fixed columns that kernels are spared, such as those of a stratum or of a factor with many categories.

Kernels see only a few *local* columns, which stand for different *indexed* ones in different subjects.
Subjects for whom they stand for the same ones are of one *kind*, and their Hessians are added up together.

Many columns that are *steady*, or the same in all of a subject's rows, are indexed too. One local column of
ones stands for them all, and each subject is then a kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, expand, run_starts
from jointmix.likelihood.blocked import Blocked
from jointmix.likelihood.columns import Columns, Products
from jointmix.likelihood.parameters import ZERO
from jointmix.likelihood.row_sets import Addend

# Columns are indexed if at least this many are each used by less than this share of the rows.
_MANY_COLUMNS, _RARE = 16, 0.1
# In place of an indexed column, where a subject needs fewer local ones than others do.
_UNUSED = -1


class Local(NamedTuple):
    design: Array  # (local columns, rows)
    stands_for: Indices  # (subjects, local columns)
    #: By row.
    subjects: Indices
    #: Of the indexed columns, numbered from zero.
    products: list[Products]
    n_indexed: int
    #: If they are steady, their values: (subjects, indexed columns).
    steady: Array | None = None


def _local(cells: Sequence[Array], subjects: Indices, n_subjects: int, indexed: Addend) -> Local | None:
    """From the rows, columns and values of some cells. None unless that halves the columns."""
    rows, columns, values = cells
    n_columns = len(indexed.parameters)
    owners = subjects[rows]
    # Rows that are in no unit are never read, and must not widen the others.
    keys = owners * n_columns + columns * (owners < n_subjects)
    touched = np.zeros((n_subjects + 1) * n_columns, dtype=bool)
    touched[keys] = True
    pairs = np.flatnonzero(touched)
    subject, position = expand(np.bincount(pairs // n_columns))
    width = int(position.max(initial=0)) + 1
    if 2 * width > n_columns:
        return None
    stands_for = np.full((n_subjects + 1, width), _UNUSED)
    stands_for[subject, position] = pairs % n_columns
    positions = np.empty(len(touched), dtype=np.int16)
    positions[pairs] = position
    places = positions[keys].astype(np.int64) * len(subjects) + rows
    design = np.bincount(places.ravel(), values.ravel(), width * len(subjects))
    products = [Products.one_each(0, indexed.parameters, indexed.multiplier)]
    return Local(design.reshape(width, len(subjects)), stands_for, subjects, products, n_columns)


def _is_wide(addend: Addend) -> bool:
    return bool(addend.design.shape[1] >= _MANY_COLUMNS)


def _split(addend: Addend, subjects: Indices, n_subjects: int) -> tuple[Addend, Local | None]:
    """With each row's subject: what stays dense, and what does not."""
    design = addend.design
    if isinstance(design, Blocked):
        rare = np.ones(design.shape[1], dtype=bool)
        cells = [np.arange(len(subjects)), design.columns, design.values]
        rest = np.empty((len(subjects), 0))
    else:
        used = design.T != 0
        rare = used.sum(axis=1) < _RARE * len(design)
        if rare.sum() < _MANY_COLUMNS:
            return addend, None
        columns, rows = np.nonzero(used[rare])
        cells = [rows, columns, design[rows, np.flatnonzero(rare)[columns]]]
        rest = design[:, ~rare]
    indexed = addend._replace(design=np.empty((0, 0)), parameters=addend.parameters[rare])
    if local := _local(cells, subjects, n_subjects, indexed):
        return addend._replace(design=rest, parameters=addend.parameters[~rare]), local
    return addend, None


def _steady(addend: Addend, subjects: Indices, n_subjects: int) -> tuple[Addend, Local | None]:
    """With each row's subject: what stays dense, and what does not."""
    if not _is_wide(addend) or isinstance(addend.design, Blocked):
        return addend, None
    columns = addend.design.T
    in_units = subjects < n_subjects
    starts = run_starts(subjects)
    firsts = np.flatnonzero(starts & in_units)
    if 2 * len(firsts) > len(subjects):
        return addend, None
    values = np.zeros((len(columns), n_subjects + 1))
    values[:, subjects[firsts]] = columns[:, firsts]
    inside = (in_units & ~starts)[1:]
    steady = np.array([not ((one[1:] != one[:-1]) & inside).any() for one in columns])
    steady &= (values[:, subjects[firsts]] == columns[:, firsts]).all(axis=1)
    if steady.sum() < _MANY_COLUMNS:
        return addend, None
    indexed = addend._replace(design=values[steady].T, parameters=addend.parameters[steady])
    own, products = Columns.of([indexed], n_subjects + 1, 0)
    unused = np.full((n_subjects + 1, 1), _UNUSED)
    local = Local(np.ones((1, len(subjects))), unused, subjects, products, len(own), own.T)
    return addend._replace(design=columns[~steady].T, parameters=addend.parameters[~steady]), local


class Spread(NamedTuple):
    """One of the kernels' elements, which stands for some of all the elements times each kind's values."""

    element: int
    among_all: slice
    values: Array


class Kinds(NamedTuple):
    """It takes derivatives in the kernels' elements to all `n_all` of them."""

    of_units: Indices
    of_rows: Indices
    n_kinds: int = 1
    #: (kinds, the kernels' elements): which of all the elements each is. None if each is itself.
    places: Indices | None = None
    n_all: int = 0
    spreads: Sequence[Spread] = ()

    @classmethod
    def one(cls, n_units: int, n_rows: int) -> "Kinds":
        return cls(np.zeros(n_units, dtype=np.int64), np.zeros(n_rows, dtype=np.int64))

    def take(self, units: Indices) -> "Kinds":
        return self._replace(of_units=self.of_units[units])

    def _among_all(self, own: Array, kinds: Indices | slice) -> Array:
        found = np.zeros((len(own), self.n_all))
        if self.places is None:
            found[:, : own.shape[1]] = own
        else:
            np.put_along_axis(found, self.places[kinds], own, axis=1)
        for element, among_all, values in self.spreads:
            found[:, among_all] = own[:, element, None] * values[kinds]
        return found

    def scores(self, own: Array) -> Array:
        """By unit."""
        return self._among_all(own, self.of_units) if self.n_all else own

    def hessian(self, lower: Array) -> Array:
        """From each kind's lower triangle."""
        size = lower.shape[1]
        if not (self.n_all and size):
            return _mirrored(lower[0])
        if self.places is None:
            found = np.pad(_mirrored(lower.sum(axis=0)), (0, self.n_all - size))
        else:
            cells = self.places[:, :, None] * self.n_all + self.places[:, None, :]
            found = np.bincount(cells.ravel(), _mirrored(lower).ravel(), self.n_all**2).reshape(
                self.n_all, -1
            )
        for element, among_all, values in self.spreads:
            own = np.hstack([lower[:, element, :element], lower[:, element:, element]])
            found[among_all] = values.T @ self._among_all(own, slice(None))
            found[:, among_all] = found[among_all].T
        return found


def _mirrored(lower: Array) -> Array:
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, np.swapaxes(lower, -1, -2))


class _Placed(NamedTuple):
    local: Local
    predictor: int
    rows: slice
    #: Among the kernels' columns, and among the indexed ones.
    first_column: int
    first_indexed: int


class Indexing:
    """The indexed columns of some rows. Without each unit's subject there are none."""

    def __init__(self, subjects: Indices | None) -> None:
        self._subjects = subjects
        self._parts: list[_Placed] = []
        self.n_columns = 0

    def split(
        self, addends: Sequence[Addend], spans: Indices, n_rows: int
    ) -> tuple[Sequence[Addend], list[Local]]:
        """Fixed addends as those that stay dense, and local columns."""
        if self._subjects is None or not (n_rows and any(map(_is_wide, addends))):
            return addends, []
        n_subjects = int(self._subjects.max()) + 1
        subjects = _by_row(self._subjects, spans, n_rows, n_subjects)
        pairs = [_split(one, subjects, n_subjects) if _is_wide(one) else (one, None) for one in addends]
        rest = [_steady(kept, subjects, n_subjects) for kept, _ in pairs]
        return [kept for kept, _ in rest], [local for _, local in pairs + rest if local]

    def add(self, local: Local, predictor: int, rows: slice, first_column: int) -> Columns:
        self._parts.append(_Placed(local, predictor, rows, first_column, self.n_columns))
        self.n_columns += local.n_indexed
        return Columns(local.design, [Products.one_each(first_column, np.full(len(local.design), ZERO))])

    def products(self, first_column: int) -> list[Products]:
        """For indexed columns that are numbered from this one on."""
        return [
            own._replace(column=own.column + first_column + one.first_indexed)
            for one in self._parts
            for own in one.local.products
        ]

    def add_fixed_parts(self, coefficients: Array, predictors: Array) -> None:
        """To (predictors, rows), from the indexed columns' coefficients."""
        for local, predictor, rows, _, first in self._parts:
            if local.steady is None:
                by_subject = coefficients[first + np.maximum(local.stands_for.T, 0)]
            else:
                by_subject = (local.steady @ coefficients[first : first + local.n_indexed])[None]
            predictors[predictor, rows] += np.einsum(
                "kj,kj->j", local.design, by_subject.take(local.subjects, axis=1)
            )

    def kinds(self, columns: Indices, spans: Indices, n_rows: int) -> Kinds:
        """`columns` has that of each of the kernels' elements, and `spans` is (units, sets, 2)."""
        if self._subjects is None or not self._parts:
            return Kinds.one(len(spans), n_rows)
        spreads = [
            Spread(
                int(np.searchsorted(columns, one.first_column)),
                slice(first := len(columns) + one.first_indexed, first + one.local.n_indexed),
                one.local.steady,
            )
            for one in self._parts
            if one.local.steady is not None
        ]
        stands_for = np.hstack([one.local.stands_for for one in self._parts])
        if spreads:
            stands_for = np.arange(len(stands_for))[:, None]
        order = np.lexsort(stands_for.T)
        fresh = run_starts(*stands_for[order].T)
        of_subjects = np.empty(len(order), dtype=np.int64)
        of_subjects[order] = np.cumsum(fresh) - 1
        places = np.tile(np.arange(len(columns)), (fresh.sum(), 1))
        for one in self._parts:
            indexed = one.local.stands_for[order[fresh]]
            own = np.searchsorted(columns, one.first_column + np.arange(indexed.shape[1]))
            places[:, own] = np.where(indexed == _UNUSED, own, len(columns) + one.first_indexed + indexed)
        of_units = of_subjects[self._subjects]
        of_rows = _by_row(np.repeat(of_units, spans.shape[1]), spans.reshape(-1, 2), n_rows, 0)
        moved = places if len(spreads) < len(self._parts) else None
        return Kinds(of_units, of_rows, len(places), moved, len(columns) + self.n_columns, spreads)


def _by_row(values: Indices, spans: Indices, n_rows: int, otherwise: int) -> Indices:
    """From the values of some spans."""
    span, position = expand(spans[:, 1] - spans[:, 0])
    found = np.full(n_rows, otherwise)
    found[spans[span, 0] + position] = values[span]
    return found
