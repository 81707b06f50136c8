"""Write files whole or not at all, and tables that a spreadsheet will not run."""

import os
import secrets
from pathlib import Path

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            if target.is_file():
                # A file that its owner had made private stays so.
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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
