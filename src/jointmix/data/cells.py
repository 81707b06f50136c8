"""From a grid of text cells, as a spreadsheet holds them, to a table of numbers and labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointmix.arrays import Array
from jointmix.data.table import MERGED
from jointmix.errors import DataError, first_few

_MISSING = pa.array(["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])
_GROUPERS = "'’ \u00a0\u202f"
_WHOLE = r"[-+]?\d+"
_OTHER_MARK = {".": ",", ",": "."}
#: How many rows are looked at to find the header.
HEAD = 100
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]}{_GROUPERS}]\d{{3}})+"
    return rf"[-+]?((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|[-+]?[iI]nf"


def _all_match(cells: Any, pattern: str) -> bool:
    """The first cells are tried on their own, since they usually settle it."""
    matches = (pc.match_substring_regex(part, f"^({pattern})$") for part in (cells.slice(0, HEAD), cells))
    return all(pc.all(found, min_count=0).as_py() for found in matches)


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-").replace(".", "").replace(",", "").isdigit()


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that names about as many columns as the table has. Titles above it are sparse."""
    counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(counts):
        raise DataError("it is empty")
    widest = max(counts)
    # The header may lack a name for a column of row labels.
    header = next(
        index
        for index, count in enumerate(counts)
        if count >= max(widest - 1, min(widest, 2)) or count > 0.75 * widest
    )
    following = next((index for index in range(header + 1, len(rows)) if counts[index]), header)
    if (
        counts[following] > counts[header]
        and counts[header] <= 2
        and not any(_is_number(cell.strip()) for cell in rows[following])
    ):
        header = following
    if all(_is_number(cell.strip()) for cell in rows[header] if cell.strip()):
        raise DataError(f"row {header + 1} holds numbers where the column names should be")
    return header


def _possible_marks(cells: Any, decimal: str | None) -> set[str]:
    """The decimal marks under which every cell is a number."""
    if _all_match(cells, _WHOLE):
        return set(_OTHER_MARK)
    return {mark for mark in decimal or _OTHER_MARK if _all_match(cells, _number_pattern(mark))}


def _typed(cells: Any, marks: set[str], file_mark: str | None) -> Any:
    if marks and pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py():
        # Leading zeros make codes, such as the id 007.
        return cells
    if len(marks) == 2 and _all_match(cells, _WHOLE):
        fits = (pc.max(pc.utf8_length(cells)).as_py() or 0) <= 18
        return pc.utf8_ltrim(cells, "+").cast(pa.int64()) if fits else cells
    if len(marks) == 2 and not _all_match(cells, "[^.,]*"):
        marks = {file_mark} if file_mark else set()
    if not marks:
        return pc.equal(pc.utf8_upper(cells), "TRUE") if _all_match(cells, "(?i)true|false") else cells
    if "." in marks and _all_match(cells, "[-+.0-9eE]*"):
        return cells.cast(pa.float64())
    bare = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[max(marks)]}{_GROUPERS}]", "")
    return pc.replace_substring(bare, ",", ".").cast(pa.float64())


def to_pandas(column: Any, nullable: bool = False) -> pd.Series:
    """Whole numbers and truth values keep their type even if some are missing."""
    return column.to_pandas(types_mapper=_NULLABLE.get if nullable or column.null_count else None)


def _tidied(cells: Any) -> Any:
    trimmed = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    return pc.if_else(pc.is_in(trimmed, _MISSING), pa.scalar(None, trimmed.type), trimmed)


def _two_spellings(cells: Any) -> list[str]:
    """Two cells such as 3.1 and 3.10, if there are any."""
    padded = pc.unique(cells.filter(pc.ends_with(cells, "0")))
    padded = padded.filter(pc.match_substring_regex(padded, r"^\d*[.,]\d*[1-9]0+$"))
    if not len(padded):
        return []
    spellings = pa.concat_arrays(
        [padded, pc.unique(cells.filter(pc.is_in(cells, pc.utf8_rtrim(padded, "0"))))]
    )
    bare = pc.utf8_rtrim(spellings, "0").to_pandas()
    twice = bare[bare.duplicated()]
    return sorted(spellings.filter(pa.array(bare == twice.iloc[0])).to_pylist())[:2] if len(twice) else []


def typed_column(texts: Sequence[str]) -> Any:
    """From text that a program wrote, with a decimal point."""
    cells = pa.array([text or None for text in texts], pa.string())
    return _typed(cells, _possible_marks(cells, "."), ".")


def table_of(
    header: Sequence[str],
    columns: Sequence[Any],
    rows: Array,
    decimal: str | None,
    likely: str | None,
    text: Collection[str],
) -> pd.DataFrame:
    """From text columns. `rows`, the cells' row numbers in the file, become the index.

    A column such as 1,234 takes the decimal mark that the others show, or else the `likely` one,
    or else stays text.
    """
    names, tidy = [name.strip() for name in header], [_tidied(column) for column in columns]
    named = [
        (name or f"column {place + 1}", cells)
        for place, (name, cells) in enumerate(zip(names, tidy, strict=True))
        if name or cells.null_count < len(cells)
    ]
    if twice := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise DataError(
            f"more than one column is called {first_few(f'`{name}`' for name in twice)}; rename or delete one"
        )
    marks = [set() if name in text else _possible_marks(cells, decimal) for name, cells in named]
    shown = {next(iter(one)) for one in marks if len(one) == 1}
    file_mark = decimal or (next(iter(shown)) if len(shown) == 1 else None if shown else likely)
    pairs = zip(named, marks, strict=True)
    table = pd.DataFrame({name: to_pandas(_typed(cells, own, file_mark)) for (name, cells), own in pairs})
    table.index = pd.Index(rows, name="file row")
    spelt = {name: _two_spellings(cells) for name, cells in named if table[name].dtype.kind == "f"}
    if any(spelt.values()):
        table.attrs[MERGED] = {name: pair for name, pair in spelt.items() if pair}
    return table.dropna(how="all")
