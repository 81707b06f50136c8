"""A laboratory's results, in which cells such as `<50` and `>1000` stand among the numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jointmix.arrays import Array
from jointmix.data.cells import LIKELY_POINT, MARK, typed
from jointmix.data.columns import Labels, decoded
from jointmix.data.table import Table, is_number
from jointmix.errors import DataError, first_few


def _is_numeric(cells: Any) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _unreadable(table: Table, name: str, column: Labels, bare: list[str]) -> DataError:
    wrong = np.array([not is_number(text) for text in bare])
    if not wrong.any():
        return DataError(
            f"`{name}` has numbers such as {first_few(map(repr, column.levels.tolist()), 3)}, whose decimal "
            "mark is in doubt. If it comes from a file, give that with decimal='.' or decimal=','."
        )
    return DataError(
        f"`{name}` has {first_few(map(repr, column.levels[wrong].tolist()))} in "
        f"{table.rows(np.append(wrong, False)[column.codes])}. A censored response takes numbers, and cells "
        "such as '<50' or '>1000' that say what the limit was."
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
        raise _unreadable(table, name, column, pc.if_else(blank, "0", bare).to_pylist())
    below, above = (pc.match_substring_regex(cells, signs).to_numpy(False) for signs in ("[<≤]", "[>≥]"))
    values = np.append(numbers.to_numpy(False).astype(float), np.nan)
    return values[column.codes], np.append(above * 1.0 - below, 0.0)[column.codes]
