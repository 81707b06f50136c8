"""Read a table from the files that statisticians have."""

import csv
import datetime
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from jointmix.data.cells import HEAD, find_header, table_of
from jointmix.data.columns import CodedLabel
from jointmix.data.parquet import ENDINGS, read_parquet
from jointmix.errors import DataError, check_choice, first_few, suggestion

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".dta": "dta", ".sav": "sav", ".zsav": "sav"}
_LABELLED = 0.9
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    # With no threshold, text is not turned down for looking untidy, as rows of numbers do.
    match = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise DataError("it is not text in UTF-8, UTF-16 or a Western Windows encoding")
    return str(match)


def _head(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text[:1_000_000], newline=""), delimiter=delimiter, skipinitialspace=True)
    return list(islice(reader, HEAD))


def _delimiter(text: str) -> str:
    """The one that cuts the most rows into the same number of cells."""

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _head(text, delimiter) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(_DELIMITERS, key=regularity)


def _read_delimited(path: Path, decimal: str | None, as_text: Collection[str]) -> pd.DataFrame:
    text = read_text(path)
    # Excel can state the delimiter in a first line.
    stated = re.match(r'"?sep=(.)"?[\r\n]', text)
    delimiter = stated[1] if stated else _delimiter(text)
    head = _head(text, delimiter)
    skipped = bool(stated)
    header = skipped + find_header(head[skipped:])
    body = [row for row in head[header + 1 :] if any(row)]
    width = Counter(map(len, [*body, head[header]])).most_common(1)[0][0]
    if len(head[header]) == width - 1 and any(row[-1].strip() for row in body):
        # R's write.table gives its column of row names no name.
        head[header].insert(0, "")
    if any(name.strip() for name in head[header][width:]):
        raise DataError(f"its header has {len(head[header])} names, but most rows have {width} cells")
    names, irregular = (head[header] + [""] * width)[:width], []

    def note(row: Any) -> str:
        irregular.append(row)
        return "skip"

    keys = [str(place) for place in range(width)]
    table = arrow_csv.read_csv(
        io.BytesIO(text.encode()),
        arrow_csv.ReadOptions(column_names=keys, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    for row in irregular:
        if row.number > header + 1 and row.text.strip(delimiter + " \t"):
            raise DataError(
                f"row {row.number} has {row.actual_columns} cells where the others have {width}: "
                f"{row.text[:60]!r}"
            )
    numbers = np.delete(np.arange(1, len(table) + len(irregular) + 1), [row.number - 1 for row in irregular])
    columns = [column.combine_chunks() for column in table.slice(int((numbers <= header + 1).sum())).columns]
    likely = (
        "."
        if not any("," in cell for row in head[header + 1 :] for cell in row) and delimiter != ";"
        else None
    )
    return table_of(names, columns, numbers[numbers > header + 1], decimal, likely, as_text)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        # An exponent keeps 1.234 from being taken for a thousand.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.17e}"
    return f"{cell:%Y-%m-%d %H:%M:%S}" if isinstance(cell, datetime.date) else str(cell)


def _read_workbook(
    path: Path, sheet: str | None, decimal: str | None, as_text: Collection[str]
) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"it has no sheet `{sheet}`. {suggestion(sheet, book.sheet_names).rstrip('.')}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in ([sheet] if sheet else book.sheet_names)
        }
    filled = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    if len(filled) > 1:
        raise DataError(
            f"it has tables in the sheets {first_few(f'`{name}`' for name in filled)}; "
            "choose one with `sheet`"
        )
    rows = [list(map(_cell_text, row)) for row in next(iter(filled.values()), [])]
    header = find_header(rows[:HEAD])
    columns = [
        pa.array([row[place] for row in rows[header + 1 :]], pa.string())
        for place in range(len(rows[header]))
    ]
    return table_of(rows[header], columns, np.arange(header + 2, len(rows) + 1), decimal, None, as_text)


def _with_labels(column: pd.Series, labels: Mapping[float, str]) -> Any:
    """A factor, even with a stray code. A scale that has labels only here and there stays numbers."""
    # In the order of the codes, so that the reference level is the one that its owner meant.
    codes = sorted(column.dropna().unique())
    if (
        2 * sum(code in labels for code in codes) <= len(codes)
        or column.isin(list(labels)).sum() < _LABELLED * column.count()
    ):
        return column
    levels = pd.Index(
        [CodedLabel(labels.get(code, f"{code:g}"), float(code)) for code in codes], dtype=object
    )
    return (
        pd.Categorical.from_codes(pd.Index(codes).get_indexer(column), levels) if levels.is_unique else column
    )


def _read_statistical(path: Path, kind: str) -> pd.DataFrame:
    import pyreadstat

    catalog = path.with_suffix(".sas7bcat")
    table, meta = getattr(pyreadstat, f"read_{kind}")(str(path))
    labelled = dict(meta.variable_value_labels)
    if kind == "sas7bdat" and catalog.exists():
        formats = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
        labelled = {
            name: formats[format_] for name, format_ in meta.variable_to_label.items() if format_ in formats
        }
    for name, column in table.items():
        if pd.api.types.infer_dtype(column) == "string":
            table[name] = column.str.strip().replace("", None)
        elif labels := labelled.get(name):
            table[name] = _with_labels(column, labels)
    return table


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    text: str | Collection[str] = (),
) -> pd.DataFrame:
    """A table from CSV or TSV, a workbook, Parquet (a file or a folder), SAS, Stata or SPSS, by its ending.

    `sheet` picks one of several in a workbook. `decimal` is "." or ",", for a file that leaves it in doubt.
    `text` names columns of a text file or workbook that must not be read as numbers.
    """
    file, suffix = Path(path), Path(path).suffix.lower()
    as_text = [text] if isinstance(text, str) else text
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not file.exists():
        beside = [other.name for other in file.parent.iterdir()] if file.parent.is_dir() else []
        hint = suggestion(file.name, beside)
        raise FileNotFoundError(f"There is no file {path}. {hint if hint.startswith('Did') else ''}".strip())
    try:
        if file.is_dir() or suffix in ENDINGS:
            return read_parquet(file)
        if suffix in _WORKBOOKS:
            return _read_workbook(file, sheet, decimal, as_text)
        return (
            _read_statistical(file, _STATISTICAL[suffix])
            if suffix in _STATISTICAL
            else _read_delimited(file, decimal, as_text)
        )
    except (PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:
        # Each library has errors of its own for a damaged file.
        raise DataError(
            f"Cannot read {path}: {error}{'' if str(error).endswith(('.', '?')) else '.'}"
        ) from None
