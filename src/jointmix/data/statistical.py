"""SAS, Stata and SPSS files. A column's codes, labels and format become one typed column."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from jointmix.data.columns import CodedLabel
from jointmix.errors import DataError

_LABELLED = 0.9
_DAY = 86_400_000
_SAS_ORIGIN = np.datetime64("1960-01-01")
_DURATION = np.timedelta64(0, "ms")
_SAS_CLOCKS = [
    (r"DATETIME|DATEAMPM|MDYAMPM|\w+8601D[TN]", 1000, _SAS_ORIGIN),
    (r"(WEEK|WORD)?DAT[EX]|MMDDYY|DDMMYY|YYMMDD|DTDATE|\w+8601DA", _DAY, _SAS_ORIGIN),
    (r"TIME|HHMM|TOD|TIMEAMPM|\w+8601TM", 1000, _DURATION),
]
#: Formats of dates and times, with their unit in milliseconds and their zero. pyreadstat's own
#: conversion gives up on the whole file at one date beyond the year 9999.
_CLOCKS = {
    "sav": [("[AEJS]?DATE|DATETIME|YMDHMS", 1000, np.datetime64("1582-10-14")), ("D?TIME", 1000, _DURATION)],
    "dta": [("%-?tcHH.*", 1, _DURATION), ("%-?t[cC].*", 1, _SAS_ORIGIN), ("%-?t?d.*", _DAY, _SAS_ORIGIN)],
}


def _catalog(path: Path, encoding: str | None) -> dict[str, Any]:
    """The formats beside a SAS file. Its own catalog overrides the folder's."""
    beside = {file.name.lower(): file for file in path.parent.iterdir()}
    formats: dict[str, Any] = {}
    for catalog in filter(None, map(beside.get, ("formats.sas7bcat", f"{path.stem.lower()}.sas7bcat"))):
        try:
            formats |= pyreadstat.read_sas7bcat(str(catalog), encoding=encoding)[1].value_labels
        except pyreadstat.ReadstatError as error:
            raise DataError(
                f"{catalog.name} is unreadable ({error}). Move it to do without labels"
            ) from error
    return {name.rstrip(".").upper(): labels for name, labels in formats.items()}


def _with_labels(column: pd.Series, labels: Mapping[float, str]) -> Any:
    """A factor, even with a stray code. A scale that has labels only here and there stays numbers."""
    # In the order of the codes, so that the reference level is the one that its owner meant.
    codes = pd.Index(column.dropna().unique()).sort_values()
    if 2 * codes.isin(labels).sum() <= len(codes) or column.isin(labels).sum() < _LABELLED * column.count():
        return column
    levels = pd.Index([CodedLabel(labels.get(code, f"{code:g}"), float(code)) for code in codes], object)
    return pd.Categorical.from_codes(codes.get_indexer(column), levels) if levels.is_unique else column


def read_statistical(path: Path, kind: str, encoding: str | None) -> pd.DataFrame:
    read = getattr(pyreadstat, f"read_{kind}")
    try:
        table, meta = read(str(path), encoding=encoding, disable_datetime_conversion=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise DataError(str(error)) from error
    catalog = {} if kind in _CLOCKS else _catalog(path, encoding)
    for name, column in table.items():
        form = (meta.original_variable_types[name] or "").rstrip("0123456789.")
        clocks = [
            one for one in _CLOCKS.get(kind, _SAS_CLOCKS) if re.fullmatch(f"({one[0]})[BCDNPSX]?", form)
        ]
        if pd.api.types.infer_dtype(column) == "string":
            table[name] = column.str.strip().replace("", None)
        elif clocks:
            _, unit, zero = clocks[0]
            table[name] = zero + (unit * column.to_numpy(float)).round().astype("timedelta64[ms]")
        elif labels := meta.variable_value_labels.get(name) or catalog.get(form.upper()):
            table[name] = _with_labels(column, labels)
    return table
