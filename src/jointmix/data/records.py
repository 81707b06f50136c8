"""Rows that are sorted by subject."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointmix.arrays import Array, bounds_of, expand, group_bounds, run_starts
from jointmix.data.columns import Column, comparable, concatenate, is_missing, stacked, take

#: Times that differ by less than this share are equal; one was probably kept in single precision.
ROUNDING = 1e-7


def time_keys(subject: Array, time: Array) -> Array:
    """Complex numbers sort by their real part and then their imaginary one: here, by subject and time."""
    keys = np.empty(len(subject), dtype=complex)
    keys.real, keys.imag = subject, time
    return keys


@dataclass(frozen=True)
class Records:
    """Subject i has rows bounds[i] to bounds[i + 1]. `time` is in order within a subject."""

    bounds: Array
    time: Array
    columns: Mapping[str, Column]
    #: Each row's position in the user's table.
    rows: Array

    @classmethod
    def of(
        cls, subject: Array, n_subjects: int, time: Array, columns: Mapping[str, Column], rows: Array
    ) -> "Records":
        """From the table's `rows`, which must already be in order; the other arrays are whole columns."""
        return cls(group_bounds(subject[rows], n_subjects), time[rows], take(columns, rows), rows)

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        """The subjects of each in turn."""
        counts, time, rows = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("counts", "time", "rows")
        )
        return cls(bounds_of(counts), time, stacked([part.columns for part in parts]), rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def counts(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def subject(self) -> Array:
        return np.repeat(np.arange(len(self.bounds) - 1), self.counts)

    @property
    def spans(self) -> Array:
        return np.column_stack([self.bounds[:-1], self.bounds[1:]])

    def rows_of(self, subjects: Array) -> tuple[Array, Array]:
        """The rows of these subjects in turn, each with the position of its subject in the argument."""
        owner, position = expand(self.bounds[subjects + 1] - self.bounds[subjects])
        return self.bounds[subjects][owner] + position, owner

    def take(self, subjects: Array | slice) -> "Records":
        rows: Array | slice
        if isinstance(subjects, slice):
            ends = self.bounds[subjects.start : subjects.stop + 1]
            rows, bounds = slice(ends[0], ends[-1]), ends - ends[0]
        else:
            rows = self.rows_of(subjects)[0]
            bounds = bounds_of(self.bounds[subjects + 1] - self.bounds[subjects])
        return Records(bounds, self.time[rows], take(self.columns, rows), self.rows[rows])

    def where(self, kept: Array) -> "Records":
        return Records(
            bounds_of(kept)[self.bounds], self.time[kept], take(self.columns, kept), self.rows[kept]
        )

    def until(self, end: Array, keep_first: bool = False, inclusive: bool = True) -> "Records":
        """The rows up to each subject's `end`."""
        limit = end[self.subject]
        kept = self.time <= limit + ROUNDING * np.abs(limit) if inclusive else self.time < limit
        return self.where(kept | (keep_first & (np.arange(len(self)) == self.bounds[self.subject])))

    def latest(self, subject: Array, time: Array, inclusive: bool) -> Array:
        """The last row before (or if `inclusive`, at) each time; the subject's first row if there is none."""
        after = np.searchsorted(
            time_keys(self.subject, self.time), time_keys(subject, time), "right" if inclusive else "left"
        )
        return np.asarray(np.maximum(after - 1, self.bounds[subject]))


def sorted_rows(subject: Array, time: Array, kept: Array) -> Array:
    """The positions of the kept rows, by subject and then time."""
    rows = np.flatnonzero(kept)
    if ((subject[1:] > subject[:-1]) | ((subject[1:] == subject[:-1]) & (time[1:] >= time[:-1]))).all():
        return rows
    return np.asarray(rows[np.argsort(time_keys(subject[rows], time[rows]), kind="stable")])


def per_subject(column: Column, subject: Array, n_subjects: int) -> tuple[Column, Array]:
    """Each subject's one value, ignoring blanks and subject -1; and rows that differ from it."""
    values = comparable(column)
    known = np.flatnonzero(run_starts(subject, values) & (subject >= 0) & ~is_missing(column))
    chosen = np.full(n_subjects, -1)
    chosen[subject[known]] = known
    return with_blanks(column, chosen), known[values[known] != values[chosen[subject[known]]]]


def with_blanks(column: Column, rows: Array) -> Column:
    """The column at these rows, and missing where the row is -1."""
    if rows.min(initial=0) < 0:
        column = concatenate([column, np.array([np.nan])])
    return column[rows]
