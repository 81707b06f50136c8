"""A column is an array of numbers (or of booleans, if none is missing), or `Labels`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jointmix.arrays import Array, run_starts


class CodedLabel(str):
    """A value label from SPSS, Stata or SAS. It still counts as its `code` wherever a number is needed."""

    code: float

    def __new__(cls, label: str, code: float = np.nan) -> "CodedLabel":
        coded = super().__new__(cls, label)
        coded.code = code
        return coded


@dataclass(frozen=True)
class Labels:
    """Codes into `levels`, with -1 for missing. `order` is `sorted`, the user's `own`, or `ordered`."""

    codes: Array
    levels: Array
    order: str = "sorted"

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.order)

    @classmethod
    def of(cls, values: Any) -> "Labels":
        """The distinct values of an array or series, sorted. Whole numbers lose their decimal point."""
        # pandas 2 warns of its own wrapper around NumPy's arrays.
        plain = np.asarray(values) if type(values) is pd.arrays.NumpyExtensionArray else values
        if isinstance(plain, np.ndarray) and plain.dtype.kind in "iuf":
            # Ids come in runs, and hashing one of each takes a fraction of the time and memory.
            starts = np.flatnonzero(run_starts(plain))
            codes, found = pd.factorize(plain[starts], sort=True)
            codes = np.repeat(codes, np.diff(starts, append=len(plain)))
        else:
            codes, found = pd.factorize(plain, sort=True)
        levels = np.asarray(found)
        if levels.dtype.kind == "f" and ((levels == np.round(levels)) & (np.abs(levels) < 2**53)).all():
            levels = levels.astype(np.int64)
        return cls(codes, levels)

    def compact(self) -> "Labels":
        """Without the levels that do not occur."""
        if len(self.levels) > 4 * len(self.codes):
            # A chunk has few of a large table's levels, and must not take time for the others.
            present = np.unique(self.codes[self.codes >= 0])
            codes = np.where(self.codes < 0, -1, np.searchsorted(present, self.codes))
            return Labels(codes, self.levels[present], self.order)
        used = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        return Labels(np.append(np.cumsum(used) - 1, -1)[self.codes], self.levels[used], self.order)

    def codes_in(self, levels: Sequence[Any] | Array) -> Array:
        """Codes into other levels; -1 for a label that is missing or not among them."""
        position = {level: code for code, level in enumerate(np.asarray(levels, dtype=object).tolist())}
        return np.array([*(position.get(level, -1) for level in self.levels.tolist()), -1])[self.codes]


Column: TypeAlias = Array | Labels
Columns: TypeAlias = Mapping[str, Column]


def as_labels(column: Column) -> Labels:
    return column if isinstance(column, Labels) else Labels.of(column)


def are_coded(levels: Sequence[Any] | Array) -> bool:
    return len(levels) > 0 and all(isinstance(level, CodedLabel) for level in levels)


def decoded(value: Any) -> Any:
    """Value labels as their numbers; anything else as it is."""
    if isinstance(value, Labels) and are_coded(value.levels):
        return np.array([*(level.code for level in value.levels), np.nan])[value.codes]
    return value


def is_missing(column: Column) -> Array:
    return np.asarray(column.codes < 0 if isinstance(column, Labels) else np.isnan(column))


def comparable(column: Column) -> Array:
    """Numbers that are equal where the values are."""
    return column.codes if isinstance(column, Labels) else column


def take(columns: Columns, rows: Any) -> dict[str, Column]:
    return {name: column[rows] for name, column in columns.items()}


def common_levels(parts: Sequence[Array], sort: bool = False) -> tuple[Array, bool]:
    """The levels of all the parts, and whether one part stated them all.

    Failing that, parts that are each sorted give sorted levels, as their whole would have had.
    """
    parts = [part.astype(object) for part in parts]
    seen, longest = np.concatenate(parts), max(parts, key=len)
    if not sort and len(pd.unique(seen)) == len(longest):
        return longest, True
    sort = sort or all(pd.Index(part).is_monotonic_increasing for part in parts)
    return np.asarray(pd.factorize(seen, sort=sort)[1]), False


def concatenate(parts: Sequence[Column]) -> Column:
    """Parts of one column; labels from different partitions of a table get common levels."""
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, Labels) for part in parts):
        return np.concatenate([comparable(part) for part in parts])
    labels = [as_labels(part) for part in parts]
    if all(part.levels is labels[0].levels for part in labels):
        return replace(labels[0], codes=np.concatenate([part.codes for part in labels]))
    order = labels[0].order
    levels, stated = common_levels([part.levels for part in labels], sort=order == "sorted")
    order = "own" if order == "ordered" and not stated else order
    return Labels(np.concatenate([part.codes_in(levels) for part in labels]), levels, order)


def stacked(parts: Sequence[Columns]) -> dict[str, Column]:
    """The rows of each in turn."""
    return {name: concatenate([part[name] for part in parts]) for name in parts[0]}


def combine_labels(parts: Sequence[Labels]) -> Labels:
    """One label, as `a:b`, for each combination that occurs."""
    result = parts[0]
    for part in parts[1:]:
        known = (result.codes >= 0) & (part.codes >= 0)
        pairs = Labels.of(np.where(known, result.codes * len(part.levels) + part.codes, np.nan))
        outer, inner = np.divmod(pairs.levels, len(part.levels))
        names = map("{}:{}".format, result.levels[outer], part.levels[inner])
        result = Labels(pairs.codes, np.array(list(names), dtype=object))
    return result
