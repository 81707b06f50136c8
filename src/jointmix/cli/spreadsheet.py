"""Tables that a spreadsheet will not run."""

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def spreadsheet_csv(table: pd.DataFrame) -> str:
    """CSV in which text that looks like a formula has an apostrophe before it."""
    text = {
        name: column.astype(object).map(_as_text)
        for name, column in table.items()
        if column.dtype.kind not in "biuf"
    }
    safe = pd.DataFrame({name: text.get(name, column) for name, column in table.items()})
    return str(safe.rename(columns=_as_text).to_csv(index=False, lineterminator="\n"))
