"""A laboratory's results, in which cells such as `<50` and `>1000` stand among the numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jointmix.arrays import Array
from jointmix.data.cells import LIKELY_POINT, MARK, misfits, typed
from jointmix.data.columns import Labels, decoded
from jointmix.data.table import Table
from jointmix.errors import DataError, first_few


def _is_numeric(cells: Any) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _unreadable(table: Table, name: str, column: Labels, bare: Any) -> DataError:
    def quoted(levels: Array) -> str:
        rows = table.rows(np.append(levels, False)[column.codes])
        return f"`{name}` has {first_few(map(repr, column.levels[levels].tolist()))} in {rows}"

    wrong = {mark: misfits(bare, mark) for mark in ".,"}
    if (neither := wrong["."] & wrong[","]).any():
        return DataError(
            f"{quoted(neither)}. A censored response takes numbers, and cells such as '<50' or '>1000' that "
            "say what the limit was."
        )
    usual = min(wrong, key=lambda mark: wrong[mark].sum())
    if wrong[usual].any():
        return DataError(
            f"{quoted(wrong[usual])}, but its other numbers have the decimal mark {usual!r}. Write all alike."
        )
    doubtful = pc.match_substring_regex(bare, "[.,]").to_numpy(False)
    return DataError(
        f"{quoted(doubtful if doubtful.any() else ~doubtful)}, whose decimal mark is in doubt. Write these "
        "with no separator of thousands, or if they come from a file, give decimal='.' or decimal=','."
    )


def marked_numbers(table: Table, name: str) -> tuple[Array, Array | None]:
    """A column's numbers; and if it is text, its marks: -1 for `<`, 1 for `>` and 0 for none."""
    column = decoded(table.column(name))
    if not isinstance(column, Labels):
        return column, None
    cells = pc.utf8_trim_whitespace(pa.array([str(level) for level in column.levels.tolist()], pa.string()))
    bare = pc.replace_substring_regex(cells, f"^{MARK}", "")
    blank = pc.equal(cells, "")
    numbers = typed(pc.if_else(blank, None, bare), None, LIKELY_POINT)
    if not _is_numeric(numbers):
        raise _unreadable(table, name, column, pc.if_else(blank, "0", bare))
    below, above = (pc.match_substring_regex(cells, signs).to_numpy(False) for signs in ("[<≤]", "[>≥]"))
    values = np.append(numbers.to_numpy(False).astype(float), np.nan)
    return values[column.codes], np.append(above * 1.0 - below, 0.0)[column.codes]
