"""From a grid of text cells, as a spreadsheet holds them, to a table. Each column is typed on its own."""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointmix.arrays import Array
from jointmix.data.table import MergedNumbers, is_number, matching, to_pandas
from jointmix.errors import DataError, first_few

#: How many rows are looked at to find the layout.
HEAD = 100
#: The cells in which a doubtful mark is a decimal point: any; or any but a column like 987, 1.234.
ANY_POINT, LIKELY_POINT = r"[^,]*", r"[^,]*\.\d+|[-+−]?\d\d?"
#: What a laboratory writes before a limit of detection.
MARK = r"([<>]=?|[≤≥])[\s\p{Zs}]*"
_MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_GROUPERS = "'’ \u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_CELLS_IN_TITLE = 2


class Grid(NamedTuple):
    """Columns of text, with their rows' numbers in the file and each column's rule for a doubtful point."""

    names: Sequence[str]
    columns: Sequence[Any]
    rows: Array
    points: Sequence[str]


def find_header(rows: Sequence[Sequence[str]], stated: int | None) -> int:
    """The position of the first row that is over half full. Titles above it are sparse."""
    filled = [sum(cell.strip() not in _MISSING for cell in row) for row in rows]
    if not any(filled):
        raise DataError("it is empty")
    if stated:
        if not any(filled[stated - 1 : stated]):
            raise DataError(f"`header` is {stated}, but that row is empty")
        return stated - 1
    half = max(filled) / 2
    numbers = {place: sum(map(is_number, row)) for place, row in enumerate(rows) if filled[place] > half}
    usual = median_low(list(numbers.values())[1:] or [0])
    first, *later = numbers
    like_data = numbers[first] >= usual > 0 or not later
    if numbers[first] == filled[first] or (any(filled[:first]) and like_data):
        raise DataError(
            f"row {first + 1} holds data or numbers where the column names should be. Give `header`"
        )
    data = next((place for place in later if numbers[place] >= usual), first)
    rivals = [
        place for place in later if place < data and not numbers[place] and filled[place] >= filled[first]
    ]
    if not (rivals and filled[first] <= _CELLS_IN_TITLE < filled[rivals[-1]]):
        rivals.insert(0, first)
    if len(rivals) > 1:
        choices = " or ".join(f"header={place + 1}" for place in rivals)
        raise DataError(f"more than one row could hold the column names. Say which, with {choices}")
    return rivals[0]


def _all_match(cells: Any, pattern: str) -> bool:
    """The first cells are tried on their own, since they usually settle it."""
    matches = (pc.match_substring_regex(part, f"^({pattern})$") for part in (cells.slice(0, HEAD), cells))
    return all(pc.all(found, min_count=0).as_py() for found in matches)


def _any_match(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, f"^({pattern})$")).as_py())


def _number_pattern(decimal: str) -> str:
    """Leading zeros make codes, such as the id 007."""
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]}{_GROUPERS}]\d{{3}})+"
    return rf"[-+−]?((({whole})([{decimal}]\d*)?|\d*[{decimal}]\d+)([eE][-+−]?\d+)?|[iI]nf)"


def misfits(cells: Any, decimal: str) -> Array:
    """Which cells are not numbers under this decimal mark."""
    return np.asarray(~pc.match_substring_regex(cells, f"^({_number_pattern(decimal)})$").to_numpy(False))


def typed(cells: Any, decimal: str | None, point: str = ANY_POINT) -> Any:
    """Numbers or truth values, if all the cells are. A doubtful column, as of 1,234, stays text."""
    if _all_match(cells, r"0|[1-9]\d{0,17}|[-+]\d{1,17}"):
        return pc.utf8_ltrim(cells, "+").cast(pa.int64())
    if _all_match(cells, "(?i)true|false"):
        return pc.equal(pc.utf8_upper(cells), "TRUE")
    marks = [mark for mark in decimal or ".," if _all_match(cells, _number_pattern(mark))]
    # More digits than an integer holds make codes.
    if not marks or _all_match(cells, r"[-+]?\d+"):
        return cells
    if len(marks) > 1 and not (_all_match(cells, "[^.,]*") or _all_match(cells, point)):
        return cells
    if marks[0] == "." and _all_match(cells, "[-+.0-9eE]*"):
        return cells.cast(pa.float64())
    bare = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[marks[0]]}{_GROUPERS}]", "")
    return pc.replace_substring(pc.replace_substring(bare, ",", "."), "−", "-").cast(pa.float64())


def _tidied(cells: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, pa.array(_MISSING)), pa.scalar(None, trimmed.type), trimmed)


def _has_two_spellings(cells: Any) -> bool:
    padded = pc.unique(cells.filter(pc.ends_with(cells, "0")))
    bare = pc.utf8_rtrim(padded.filter(pc.match_substring_regex(padded, r"^\d*[.,]\d*[1-9]0+$")), "0")
    return len(bare) > 0 and (len(pc.unique(bare)) < len(bare) or pc.any(pc.is_in(cells, bare)).as_py())


def _results(cells: Any, decimal: str | None, point: str) -> Any:
    """Text that has cells like `<1,000` stays text, but must not be read later under another decimal mark."""
    bare = pc.replace_substring_regex(cells, f"^{MARK}", "")
    if not _any_match(bare, r".*[.,].*") or not all(_all_match(bare, _number_pattern(mark)) for mark in ".,"):
        return cells
    numbers = typed(bare, decimal, point)
    if numbers.type != pa.float64():
        return pc.replace_substring(cells, ".", ",")
    marks = pc.replace_substring_regex(cells, r"[^<>=≤≥]", "").to_pylist()
    return pa.array(
        [x if x is None else f"{mark}{x!r}" for mark, x in zip(marks, numbers.to_pylist(), strict=True)]
    )


def _series(cells: Any, decimal: str | None, point: str) -> pd.Series:
    values = typed(cells, decimal, point)
    if values is cells and _any_match(cells, f"{MARK}.*"):
        return to_pandas(_results(cells, decimal, point))
    if values.type == pa.float64() and _has_two_spellings(cells):
        return pd.Series(MergedNumbers(values.to_numpy(False).copy(), values.is_null().to_numpy(False)))
    return to_pandas(values)


def table_of(grid: Grid, decimal: str | None, text: Collection[str]) -> pd.DataFrame:
    names = [name.strip() for name in grid.names]
    if twice := [f"`{name}`" for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise DataError(f"more than one column is called {first_few(twice)}; rename one, or give `header`")
    as_text = {own for name in text for own in matching(name, names)}
    # A subject's cells repeat from visit to visit, so each run is read once.
    runs = list(map(pc.run_end_encode, grid.columns))
    tidy = [_tidied(column.values) for column in runs]
    columns, index = {}, pd.Index(grid.rows, name="file row")
    for place, (name, cells, point) in enumerate(zip(names, tidy, grid.points, strict=True)):
        guessed = point == LIKELY_POINT and not decimal and name not in as_text
        doubtful = guessed and _all_match(cells, _number_pattern(",")) and _any_match(cells, r".*\..*")
        if doubtful and any(_any_match(other, r"[-+−<>]?[\d.]+,\d+") for other in tidy):
            raise DataError(
                f"`{name}` has numbers like 1.234, but another column may have decimal commas. "
                "Give the decimal mark, with decimal='.' or decimal=','"
            )
        if name or cells.null_count < len(cells):
            series = to_pandas(cells) if name in as_text else _series(cells, decimal, point)
            lengths = np.diff(runs[place].run_ends, prepend=0)
            columns[name or f"column {place + 1}"] = series.repeat(lengths).set_axis(index)
    return pd.DataFrame(columns, index, copy=False).dropna(how="all")
