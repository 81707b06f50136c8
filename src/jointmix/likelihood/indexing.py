"""Fixed columns that few subjects touch, such as those of a stratum or of a factor with many categories.

Kernels see only a few *local* columns, which stand for different *indexed* ones in different subjects.
Subjects for whom they stand for the same ones are of one *kind*, and their Hessians are added up together.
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
    #: The addend of the indexed columns, without its design.
    indexed: Addend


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
    return Local(design.reshape(width, len(subjects)), stands_for, subjects, indexed)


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


class Kinds(NamedTuple):
    """It takes derivatives in the kernels' elements to all `n_all` of them."""

    of_units: Indices
    of_rows: Indices
    #: (kinds, the kernels' elements): which of all the elements each is. None if each is itself.
    places: Indices | None = None
    n_all: int = 0

    @classmethod
    def one(cls, n_units: int, n_rows: int) -> "Kinds":
        return cls(np.zeros(n_units, dtype=np.int64), np.zeros(n_rows, dtype=np.int64))

    @property
    def n_kinds(self) -> int:
        return 1 if self.places is None else len(self.places)

    def take(self, units: Indices) -> "Kinds":
        return self._replace(of_units=self.of_units[units])

    def scores(self, own: Array) -> Array:
        """By unit."""
        if self.places is None:
            return own
        found = np.zeros((len(own), self.n_all))
        np.put_along_axis(found, self.places[self.of_units], own, axis=1)
        return found

    def hessian(self, by_kind: Array) -> Array:
        if self.places is None or not by_kind.size:
            return np.asarray(by_kind[0])
        cells = self.places[:, :, None] * self.n_all + self.places[:, None, :]
        return np.bincount(cells.ravel(), by_kind.ravel(), self.n_all**2).reshape(self.n_all, self.n_all)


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
        return [kept for kept, _ in pairs], [local for _, local in pairs if local]

    def add(self, local: Local, predictor: int, rows: slice, first_column: int) -> Columns:
        self._parts.append(_Placed(local, predictor, rows, first_column, self.n_columns))
        self.n_columns += len(local.indexed.parameters)
        return Columns(local.design, [Products.one_each(first_column, np.full(len(local.design), ZERO))])

    def products(self, first_column: int) -> list[Products]:
        """For indexed columns that are numbered from this one on."""
        return [
            Products.one_each(
                first_column + one.first_indexed, one.local.indexed.parameters, one.local.indexed.multiplier
            )
            for one in self._parts
        ]

    def add_fixed_parts(self, coefficients: Array, predictors: Array) -> None:
        """To (predictors, rows), from the indexed columns' coefficients."""
        for local, predictor, rows, _, first in self._parts:
            by_subject = coefficients[first + np.maximum(local.stands_for.T, 0)]
            predictors[predictor, rows] += np.einsum(
                "kj,kj->j", local.design, by_subject.take(local.subjects, axis=1)
            )

    def kinds(self, columns: Indices, spans: Indices, n_rows: int) -> Kinds:
        """`columns` has that of each of the kernels' elements, and `spans` is (units, sets, 2)."""
        if self._subjects is None or not self._parts:
            return Kinds.one(len(spans), n_rows)
        stands_for = np.hstack([one.local.stands_for for one in self._parts])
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
        return Kinds(of_units, of_rows, places, len(columns) + self.n_columns)


def _by_row(values: Indices, spans: Indices, n_rows: int, otherwise: int) -> Indices:
    """From the values of some spans."""
    span, position = expand(spans[:, 1] - spans[:, 0])
    found = np.full(n_rows, otherwise)
    found[spans[span, 0] + position] = values[span]
    return found
