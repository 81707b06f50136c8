"""A table that says what it holds."""

import html
from collections.abc import Mapping
from typing import Any

import pandas as pd

_LABELS = ("measure", "averaged", "random_effects", "adjustment")


class LabelledTable(pd.DataFrame):  # type: ignore[misc]
    """Its labels are columns, so that they go wherever it does. Shown, they are lines under the numbers."""

    @classmethod
    def of(cls, cells: pd.DataFrame, columns: Mapping[str, Any]) -> "LabelledTable":
        """A covariate with the name of one of the columns gains an underscore."""
        renamed = cells.rename(columns={name: f"{name}_" for name in columns})
        return cls(renamed.reset_index(drop=True).assign(**columns))

    @property
    def _constructor(self) -> type["LabelledTable"]:
        return LabelledTable

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        plain = pd.DataFrame(self)
        single = [name for name in _LABELS if list(plain.columns).count(name) == 1]
        shared = [name for name in single if plain[name].nunique(dropna=False) == 1]
        lines = [f"{name.replace('_', ' ').capitalize()}: {plain[name].iloc[0]}" for name in shared]
        return plain.drop(columns=shared), lines

    def __repr__(self) -> str:
        numbers, lines = self._shown()
        return "\n".join([numbers.to_string(max_rows=pd.get_option("display.max_rows")), *lines])

    def _repr_html_(self) -> str:
        numbers, lines = self._shown()
        table = numbers.to_html(max_rows=pd.get_option("display.max_rows"))
        return f"{table}<p>{'<br>'.join(map(html.escape, lines))}</p>"
