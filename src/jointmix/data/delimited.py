"""The cells of a text file. Every row is read, or the file is refused."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from jointmix.data.cells import ANY_POINT, HEAD, LIKELY_POINT, Grid, find_header
from jointmix.data.table import is_number
from jointmix.errors import DataError

# Commas come last, so that they lose a tie: they may be decimal marks. Semicolons leave 1.234 in doubt.
_POINTS = {"\t": LIKELY_POINT, ";": "", "|": LIKELY_POINT, ",": ANY_POINT}
_QUOTED = re.compile(r'(?<![^,;|\t\n ])"(?:[^"]++|"")*+"(?![^,;|\t\n ])')


def read_text(path: Path, encoding: str | None = None) -> str:
    from ftfy import guess_bytes

    content = path.read_bytes()
    text = content.decode(encoding) if encoding else guess_bytes(content)[0]
    if "\0" in text:
        raise DataError("it is not text. If it is UTF-16 with no byte-order mark, give encoding='utf-16-le'")
    return text.removeprefix("\ufeff")


def _holds_rows(row: str, delimiter: str) -> bool:
    """Whether the lines of one row look like rows themselves, as those between two ditto marks do."""
    width = _QUOTED.sub("", row).count(delimiter) + 1
    opened = _QUOTED.sub(lambda quoted: quoted[0] if "\n" in quoted[0] else "", row)
    first, *others = ([*map(str.strip, line.split(delimiter))] for line in opened.split("\n") if line)
    numeric = [place for place, cell in enumerate(first) if is_number(cell)]
    dittos = '"' in first and '"' in others[-1]
    full = [line for line in others if len(line) == len(first) == width]
    alike = [line for line in full if dittos or any(is_number(line[place]) for place in numeric)]
    return 2 * len(alike) > len(others)


def _check_quotes(text: str, delimiter: str) -> None:
    """For a file with line breaks in its cells. There, a quote that breaks the rules can swallow rows."""
    cell = rf'(?:"(?:[^"]++|"")*+" *|[^"{re.escape(delimiter)}\n]*+)'
    rows = re.finditer(rf'[^"\n]*+(?:\n|\Z)|{cell}(?:{re.escape(delimiter)}{cell})*+(?:\n|\Z)|(.)', text)
    for number, row in enumerate(rows, 1):
        if row[1] or ("\n" in row[0][:-1] and _holds_rows(row[0], delimiter)):
            raise DataError(f"row {number} has a stray quotation mark or ditto mark; delete it")


def _regularity(lines: Sequence[str], delimiter: str) -> tuple[int, int]:
    """How many rows have a delimiter equally often outside quotes, and how often."""
    widths = [line.count(delimiter) for line in _QUOTED.sub("", "".join(lines)).split("\n")]
    return max(((widths.count(width), width) for width in set(widths) - {0}), default=(0, 0))


def read_delimited(path: Path, header: int | None, encoding: str | None) -> Grid:
    text = read_text(path, encoding).replace("\r\n", "\n").replace("\r", "\n")
    content = text.encode()
    skipped = (header or 1) - 1
    lines = [line.decode() for line in islice(io.BytesIO(content), skipped + HEAD)]
    # Excel can state the delimiter in a first line.
    stated = re.match(r'"?sep=([ -~\t])"?\n', text)
    delimiter = stated[1] if stated else max(_POINTS, key=lambda one: _regularity(lines[skipped:], one))
    head = list(csv.reader(["", *lines[1:]] if stated else lines, delimiter=delimiter, skipinitialspace=True))
    top = find_header(head, header)
    names = head[top]
    body = [row for row in head[top + 1 :] if any(row)]
    width = mode(map(len, [*body, names]))
    keys = [str(place) for place in range(width)]
    # In one block, an unclosed quote is parsed like any other, so that its row can be named.
    block_size = min(len(content) + 1, 2**30)
    irregular = []
    table = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(use_threads=False, block_size=block_size, column_names=keys),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: irregular.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    n_rows = len(table) + len(irregular)
    if n_rows < text.count("\n") + (not text.endswith("\n")):
        _check_quotes(text, delimiter)
    for row in irregular:
        if row.number > top + 1 and row.text.strip(delimiter + " \t"):
            raise DataError(
                f"row {row.number} has {row.actual_columns} cells, not {width}: {row.text[:60]!r}"
            )
    if len(names) == width - 1 > 1 and any(row[-1].strip() for row in body):
        # R's write.table gives its column of row names no name.
        names = ["", *names]
    if any(map(str.strip, names[width:])) or any(cell.strip() for row in body for cell in row[len(names) :]):
        raise DataError(
            f"row {top + 1} has {len(names)} names, but most rows have {width} cells. Check `header`"
        )
    numbers = np.delete(np.arange(1, n_rows + 1), [row.number - 1 for row in irregular])
    below = numbers[numbers > top + 1]
    columns = [column.combine_chunks() for column in table.slice(len(table) - len(below)).columns]
    point = _POINTS.get(delimiter, LIKELY_POINT)
    return Grid((names + [""] * width)[:width], columns, below, [point] * width)
