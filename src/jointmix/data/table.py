"""A user's pandas, polars or pyarrow table, converted a column at a time."""

import datetime
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, as_labels, concatenate, decoded
from jointmix.errors import DataError, first_few, spelled, suggestion

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
_DATE = re.compile(r"\s*\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}([ T].*)?")
_TOTAL = r"(?i)[\d.]+ (grand )?(totals?|sum|mean|average):?"
# Text that is all digits may be codes; with more levels than this it is surely a number.
_MOST_CODES = 12
#: Ends the text that stands for a workbook's error cell or uncomputed formula.
NO_VALUE = " [no value]"
_VIEWS_CHANGE = int(pd.__version__.split(".")[0]) < 3


class MergedNumbers(pd.arrays.FloatingArray):  # type: ignore[misc]
    """Numbers of which a file spelt one in two ways, as 3.1 and 3.10. They cannot serve as ids."""


def matching(name: str, names: Iterable[Any]) -> list[Any]:
    """The columns of this name; failing that, those that differ from it only in letter case."""
    alike = [other for other in names if str(other).casefold() == str(name).casefold()]
    return [other for other in alike if other == name] or alike


def is_number(text: str) -> bool:
    return re.fullmatch(r"\s*[-+]?(\d[\d,.]*|[.,]\d+)([eE][-+]?\d+)?\s*", text) is not None


def to_pandas(column: Any, nullable: bool = False) -> pd.Series:
    """From Arrow. Whole numbers and truth values keep their type even if some are missing."""
    return column.to_pandas(types_mapper=_NULLABLE.get if nullable or column.null_count else None)


def _from_narwhals(series: Any) -> pd.Series:
    if series.dtype in (nw.Int128, nw.UInt128, nw.Object) or series.dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype == nw.Enum:
        return to_pandas(series.to_arrow()).cat.as_ordered()
    # A polars Categorical has no order of its own; an Arrow dictionary has.
    unordered = series.dtype == nw.Categorical and series.implementation.is_polars()
    return to_pandas((series.cast(nw.String) if unordered else series).to_arrow())


def _not_a_table(name: str, data: Any) -> DataError:
    if isinstance(data, str | os.PathLike):
        remedy = "Read it with `jointmix.read`." if os.path.exists(data) else "It does not exist."
        return DataError(f"`{name}` must be a table, not the path {data}. {remedy}")
    if isinstance(data, Mapping):
        return DataError(
            f"`{name}` must be a pandas, polars or pyarrow table, not {type(data).__name__}. "
            "Only a joint model's visits can come as one table a marker."
        )
    kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}".removeprefix("builtins.")
    return DataError(
        f"`{name}` must be a pandas, polars or pyarrow table, not {kind}. "
        "Collect or compute a lazy frame first."
    )


class Tally(NamedTuple):
    """The labels of a column, each once and in order, and how many rows have each."""

    labels: Labels
    counts: Array

    @classmethod
    def of(cls, parts: Sequence[tuple[Column, Array]]) -> "Tally":
        """From parts of a column, or their tallies: each entry comes with how many rows it stands for."""
        columns, rows = zip(*parts, strict=True)
        labels = as_labels(concatenate(columns))
        counts = np.bincount(labels.codes + 1, np.concatenate(rows), len(labels.levels) + 1)[1:]
        return cls(replace(labels, codes=np.arange(len(counts))), counts)


class Table:
    """A partition of a larger table is given the `whole` table's tallies, so that all read text alike."""

    def __init__(
        self, data: Any, name: str = "data", whole: Mapping[str, Tally] | None = None, stacked: bool = False
    ) -> None:
        #: Follows what is said of its rows, if their labels alone would not tell which table they are in.
        self.where = f" in `{name}`" if stacked else ""
        self.name, self.is_partition, self._tallies = name, whole is not None, dict(whole or {})
        if isinstance(data, pd.DataFrame):
            self._frame, self.row_names = data, data.index
        else:
            try:
                self._frame = nw.from_native(data, eager_only=True)
            except TypeError:
                raise _not_a_table(name, data) from None
            self.row_names = pd.RangeIndex(len(self._frame))
        self.names: list[Any] = list(self._frame.columns)
        self.n_rows: int = len(self._frame)
        self._columns: dict[str, Column] = {}
        #: The columns that have been read.
        self.used: dict[str, pd.Series] = {}
        #: Of the columns typed so far, those of truth values. With blanks they are held as numbers.
        self.logical = frozenset[str]()

    def __contains__(self, name: str) -> bool:
        return bool(matching(name, self.names))

    def own_name(self, name: str) -> Any:
        found = matching(name, having(name, [self])[0].names)
        if len(found) > 1:
            called = " or ".join(dict.fromkeys(f"`{one}`" for one in found))
            raise DataError(f"`{self.name}` has more than one column called {called}. Rename or drop one.")
        return found[0]

    def series(self, name: str) -> pd.Series:
        if name not in self.used:
            own = self._frame[self.own_name(name)]
            # A fit keeps these, and must not change when the user's table does.
            own = own.copy(deep=_VIEWS_CHANGE) if isinstance(own, pd.Series) else _from_narwhals(own)
            swapped = isinstance(own.dtype, np.dtype) and not own.dtype.isnative
            self.used[name] = own.astype(own.dtype.newbyteorder()) if swapped else own
        return self.used[name]

    def rows(self, which: Array) -> str:
        """Names the rows that a mask or positions pick."""
        return f"{self.row_names.name or 'row'} {first_few(self.row_names[which])}{self.where}"

    def keys(self, name: str) -> Labels:
        """A column of ids. The order is that of the values, whatever their type and storage."""
        series = self.series(name)
        self.check_not_merged(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            order = Labels.of(series.array.categories.to_numpy())
            return Labels(np.append(order.codes, -1)[series.array.codes], order.levels).compact()
        labels = self._labels(name)
        # Words sort after digits, so a lone word among numbers is the last level.
        if re.fullmatch(_TOTAL, " ".join(map(str, labels.levels[-2:]))):
            rows = self.rows(labels.codes == len(labels.levels) - 1)
            raise DataError(f"`{name}` is {labels.levels[-1]!r} in {rows}. Delete that row of totals.")
        return labels

    def _labels(self, name: str) -> Labels:
        series = self.series(name)
        try:
            labels = Labels.of(series.array)
        except (TypeError, NotImplementedError) as error:
            example = series.dropna().head(1).tolist()[0]
            raise DataError(
                f"`{name}` must hold one number or label in each row, not {example!r}."
            ) from error
        texts = labels.levels if labels.levels.dtype == object else ()
        if void := [code for code, text in enumerate(texts) if str(text).endswith(NO_VALUE)]:
            raise DataError(
                f"`{name}` has {first_few(labels.levels[void])} in {self.rows(np.isin(labels.codes, void))}. "
                "Correct or clear those cells, and save the workbook from a spreadsheet program."
            )
        return labels

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._convert(name, self.series(name))
            if whole := self._tallies.get(self.own_name(name)):
                self.widen(name, whole.labels)
        return self._columns[name]

    def widen(self, name: str, wider: Labels) -> None:
        """Give a column the levels of a wider one, unless it has a label that is not among them."""
        own = as_labels(self.column(name))
        codes = own.codes_in(wider.levels)
        if ((codes >= 0) | (own.codes < 0)).all():
            self._columns[name] = replace(wider, codes=codes)

    def tally(self, name: str) -> Tally:
        return self._tallies.get(self.own_name(name)) or Tally.of([(self.column(name), np.ones(self.n_rows))])

    def numbers(self, name: str, role: str) -> Array:
        column: Column = decoded(self.column(name))
        if isinstance(column, Labels):
            self.check_not_numbers(name, most_codes=0)
            raise DataError(
                f"`{name}` is {role}, so it must hold numbers, not {first_few(column.levels, 3)}."
            )
        return column.astype(float, copy=False)

    def _convert(self, name: str, series: pd.Series) -> Column:
        if isinstance(series.dtype, pd.CategoricalDtype):
            order, levels = "ordered" if series.array.ordered else "own", series.array.categories
            levels = levels.astype(str) if isinstance(levels, pd.IntervalIndex) else levels
            return Labels(series.array.codes.astype(np.intp), levels.to_numpy(), order)
        kind = pd.api.types.infer_dtype(series)
        if kind == "boolean":
            self.logical |= {name}
        if series.dtype.kind == "b" and not series.hasnans:
            return np.asarray(series.to_numpy(dtype=bool))
        if kind in _NUMERIC:
            return np.asarray(series.to_numpy(dtype=float, na_value=np.nan))
        labels = self._labels(name)
        first = labels.levels[0] if len(labels.levels) else ""
        dated = isinstance(first, datetime.date | datetime.timedelta) or _DATE.fullmatch(str(first))
        if series.dtype.kind in "mM" or dated:
            raise DataError(
                f"`{name}` holds dates or durations, such as {first}. Give the time since each subject's "
                f"start as a number instead, as in `(data[{name!r}] - start).dt.days / 365.25`."
            )
        return labels

    def check_not_numbers(self, name: str, most_codes: int = _MOST_CODES) -> None:
        """Refuse text that was meant as numbers: one `<0.1` must not turn a measurement into a factor."""
        column = self.column(name)
        if not isinstance(column, Labels) or (column.order != "sorted" and most_codes):
            return
        numeric = np.array([is_number(str(level)) for level in column.levels], dtype=bool)
        # Digits of another script, such as full-width ones, were meant as numbers but are not read as any.
        stray = ~(numeric & np.array([str(level).strip().isascii() for level in column.levels], dtype=bool))
        counts, is_text = self.tally(name).counts, np.append(stray, False)[column.codes]
        as_factor = f" If it is a factor, write C({spelled(name)})." if most_codes else ""
        if is_text.any() and counts[numeric].sum() > counts[~numeric].sum():
            if any(str(level).lstrip().startswith(tuple("<>≤≥")) for level in column.levels[~numeric]):
                as_factor += (
                    f" If it is a response with limits of detection, write censored({spelled(name)})."
                )
            raise DataError(
                f"`{name}` is mostly numbers, but has "
                f"{first_few(map(repr, column.levels[stray].tolist()))} in {self.rows(is_text)}. "
                f"Replace these by numbers or leave them blank.{as_factor}"
            )
        fractions = any(mark in str(level) for level in column.levels[: most_codes + 1] for mark in ".,")
        last = column.codes.max(initial=-1)
        if last >= 0 and not counts[~numeric].any() and (numeric.sum() > most_codes or fractions):
            raise DataError(
                f"`{name}` holds numbers stored as text, such as {column.levels[last]!r} in "
                f"{self.rows(column.codes == last)}. Convert it, or if it comes from a file, "
                f"give its decimal mark with decimal='.' or decimal=','.{as_factor}"
            )

    def check_not_merged(self, name: str) -> None:
        if isinstance(self.series(name).array, MergedNumbers):
            raise DataError(
                f"`{name}` was read as numbers, which made codes like 3.1 and 3.10 the same. If they differ, "
                f"read it with text={name!r} (`--text` on the command line). If not, write them alike."
            )

    def check_spelling(self, name: str) -> None:
        """Refuse labels that differ only in case or spacing."""
        column = self.column(name)
        if not isinstance(column, Labels) or column.order != "sorted":
            return
        spellings, counts = dict[str, int](), self.tally(name).counts
        for code, level in enumerate(column.levels.tolist()):
            other = spellings.setdefault(without_case_or_spacing(level), code)
            # The partition that has the rarer spelling can name its rows.
            if other != code and (rarer := column.codes == min(other, code, key=counts.__getitem__)).any():
                raise DataError(
                    f"`{name}` has the labels {column.levels[other]!r} and {level!r}, which differ only in "
                    f"case or spacing (see {self.rows(rarer)}). Spell them alike, or if "
                    "they really differ, rename one or store the column as a categorical."
                )


def without_case_or_spacing(label: Any) -> str:
    return "".join(str(label).split()).casefold()


def having(name: str, tables: Sequence[Table]) -> list[Table]:
    """The tables that have this column. Another letter case counts only if none has the name itself."""
    exact = [table for table in tables if name in table.names]
    if found := exact or [table for table in tables if name in table]:
        return found
    places = " or ".join(dict.fromkeys(f"`{table.name}`" for table in tables))
    hint = suggestion(name, [str(other) for table in tables for other in table.names])
    if any(name in table.row_names.names for table in tables):
        hint = "It is an index; use `reset_index()`."
    raise DataError(f"There is no column `{name}` in {places}. {hint}")


def with_ids(name: str, ids: Array, columns: dict[str, Any]) -> dict[str, Any]:
    """The ids first, under the user's name for them unless one of our columns has it."""
    return {"id" if name in columns else name: ids} | columns
