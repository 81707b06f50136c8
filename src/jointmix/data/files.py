"""Read a table from the files that statisticians have."""

import codecs
import csv
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from pyarrow import ArrowInvalid
from python_calamine import CalamineError

from jointmix.data.cells import table_of
from jointmix.data.delimited import read_delimited
from jointmix.data.parquet import ENDINGS, Parquet, read_row_groups
from jointmix.data.workbooks import read_workbook
from jointmix.errors import DataError, FormulaError, check_choice, suggestion

_STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".dta": "dta", ".sav": "sav", ".zsav": "sav"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    text: str | Collection[str] = (),
) -> pd.DataFrame:
    """A table from CSV or TSV, a workbook, Parquet (a file or a folder), SAS, Stata or SPSS, by its ending.

    Parameters
    ----------
    path
        The file, or a folder of Parquet files.
    sheet
        The sheet, if a workbook has several.
    header
        The row with the columns' names, counted from 1. By default it is found.
    encoding
        A code page, such as `cp1250`, if the text is not UTF-8, UTF-16 or Western Windows.
    decimal
        The decimal mark, `.` or `,`, for a column that leaves it in doubt.
    text
        Columns of a text file or workbook that must not be read as numbers.
    """
    file = Path(path)
    suffix = file.suffix.lower()
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if header is not None and (not pd.api.types.is_integer(header) or header < 1):
        raise FormulaError(f"`header` must be a row's number, counted from 1, not {header!r}.")
    try:
        encoding = encoding and codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise FormulaError(f"`encoding` must name a code page, such as 'cp1250', not {encoding!r}.") from None
    if not file.exists():
        hint = suggestion(file.name, [other.name for other in file.parent.glob("*")])
        raise FileNotFoundError(f"There is no file {path}. {hint if hint.startswith('Did') else ''}".strip())
    try:
        if file.is_dir() or suffix in ENDINGS:
            source = Parquet(file)
            return read_row_groups(source.schema(source.types), source.row_groups, nullable=False)
        if suffix in _STATISTICAL:
            # pyreadstat is slow to import.
            from jointmix.data.statistical import read_statistical

            return read_statistical(file, _STATISTICAL[suffix], encoding)
        if suffix in _WORKBOOKS:
            grid = read_workbook(file, sheet, header, decimal)
        else:
            grid = read_delimited(file, header, encoding)
        return table_of(grid, decimal, [text] if isinstance(text, str) else text)
    except UnicodeError as error:
        raise DataError(f"Cannot read {path}: {error}. Name its code page with `encoding`.") from error
    except (DataError, ArrowInvalid, CalamineError, BadZipFile, zlib.error, csv.Error) as error:
        raise DataError(f"Cannot read {path}: {str(error).rstrip('.')}.".replace("?.", "?")) from error
