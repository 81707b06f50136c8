"""The cells of a workbook's sheet, as text."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError

from jointmix.data.cells import ANY_POINT, HEAD, LIKELY_POINT, Grid, find_header
from jointmix.data.table import NO_VALUE
from jointmix.errors import DataError, first_few, suggestion

# A formula of type `str` with an empty value has been computed, and gave empty text.
_UNCOMPUTED = re.compile(
    rb'<c( r="\w+")?(?![^>]*t="str")[^>]*>\s*<f\b[^>]*(/>|>[^<]*</f>)\s*(<v ?/>|<v></v>)?\s*</c>'
)


def _repacked(path: Path) -> io.BytesIO:
    """calamine takes an uncomputed formula for a blank, and refuses the time stamps of some zip programs."""
    if not zipfile.is_zipfile(path) or path.suffix.lower() == ".xls":
        return io.BytesIO(path.read_bytes())
    marked = rb'<c\1 t="str"><v>formula' + NO_VALUE.encode() + b"</v></c>"
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(packed, "w") as copy:
        for name in source.namelist():
            part = source.read(name)
            copy.writestr(name, _UNCOMPUTED.sub(marked, part) if b"</f>" in part else part)
    return io.BytesIO(packed.getvalue())


def _cell_text(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    if isinstance(cell, CellError):
        return "" if cell.value == "#N/A" else cell.value + NO_VALUE
    return str(cell)


def read_workbook(path: Path, sheet: str | None, header: int | None, decimal: str | None) -> Grid:
    with CalamineWorkbook.from_filelike(_repacked(path)) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"it has no sheet `{sheet}`. {suggestion(sheet, book.sheet_names)}")
        names = [sheet] if sheet else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    # Beside a wider table, one column is a page of notes.
    filled = [one for one in sheets if one.height > 1]
    tables = [one for one in filled if one.width > 1] or filled or sheets[:1]
    if len(tables) > 1:
        choices = first_few(f"`{one.name}`" for one in tables)
        raise DataError(f"it has tables in the sheets {choices}; choose one with `sheet`")
    stored = tables[0].to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_cell_text(cell, decimal) for cell in row] for row in stored]
    top = find_header(rows[: (header or 0) + HEAD], header)
    columns = [pa.array(cells[1:], pa.string()) for cells in zip(*rows[top:], strict=True)]
    points = [
        ANY_POINT if any(isinstance(cell, float) and cell % 1 for cell in cells) else LIKELY_POINT
        for cells in zip(*stored, strict=True)
    ]
    return Grid(rows[top], columns, np.arange(top + 2, len(rows) + 1), points)
