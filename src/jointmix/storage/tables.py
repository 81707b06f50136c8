"""The columns that a fit used, with their types and row labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def objects(values: Iterable[Any]) -> pd.Series:
    """One cell a value, even if they are tuples."""
    return pd.Series(np.fromiter(values, dtype=object), dtype=object)


def _name_of(dtype: Any) -> str:
    """pandas cannot rebuild every type from its name. The values of such a type come back as objects."""
    try:
        return str(dtype) if pd.api.types.pandas_dtype(str(dtype)) == dtype else "object"
    except (TypeError, NotImplementedError):
        return "object"


def _column_record(column: pd.Series | pd.Index) -> dict[str, Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {
            "codes": column.array.codes,
            "categories": _column_record(column.array.categories),
            "ordered": bool(column.array.ordered),
        }
    plain_numbers = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return {"values": column.to_numpy() if plain_numbers else list(column), "dtype": _name_of(column.dtype)}


def _column_from(record: Mapping[str, Any]) -> pd.Series:
    if "codes" in record:
        categories = pd.Index(_column_from(record["categories"]))
        return pd.Series(pd.Categorical.from_codes(record["codes"], categories, ordered=record["ordered"]))
    if record["dtype"] == "object":
        return objects(record["values"])
    return pd.Series(record["values"], dtype=record["dtype"])


def table_record(columns: Mapping[str, pd.Series]) -> dict[str, Any]:
    index = next(iter(columns.values())).index
    return {
        "index": [_column_record(index.get_level_values(level)) for level in range(index.nlevels)],
        "index_names": list(index.names),
        "columns": {name: _column_record(series) for name, series in columns.items()},
    }


def table_from(record: Mapping[str, Any]) -> pd.DataFrame:
    levels = [_column_from(level) for level in record["index"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    columns = {name: _column_from(column) for name, column in record["columns"].items()}
    return pd.DataFrame(columns).set_axis(index.set_names(record["index_names"]))
