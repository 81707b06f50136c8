"""A table of curves, and the times that it is at."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.models.model import Model
from jointmix.models.spec import NO_CLOCK

_MOST_TIMES = 400


class Curves(NamedTuple):
    """`x`, `y`, `lines` and `panel` name columns of the table, which also has `ci_low` and `ci_high`."""

    table: pd.DataFrame
    x: str
    y: str
    #: Those whose values part one line from another.
    lines: Sequence[str]
    x_label: str
    y_label: str
    panel: str | None = None
    #: Whether a value holds until the next.
    stepped: bool = False
    #: By panel, where they differ from `x_label`.
    x_labels: Mapping[str, str] = {}


def beside(cells: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A covariate with the name of one of the columns gains an underscore."""
    renamed = cells.rename(columns={name: f"{name}_" for name in columns})
    return renamed.reset_index(drop=True).assign(**columns)


def labelled(labels: Mapping[str, Any], table: pd.DataFrame) -> pd.DataFrame:
    """With a first column for each label."""
    cells = pd.DataFrame({name: [value] * len(table) for name, value in labels.items()}, range(len(table)))
    return beside(cells, {name: column.to_numpy() for name, column in table.items()})


def spelled_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def at_values(values: Mapping[str, Any]) -> str:
    """For the end of a label."""
    return ", at " * bool(values) + ", ".join(
        f"{name} = {spelled_value(one)}" for name, one in values.items()
    )


def clock_label(model: Model) -> str:
    return model.spec.time.replace(NO_CLOCK, "Time")


def read_times(times: Any, start: float = -np.inf, name: str = "times") -> Array:
    """Sorted, and each once."""
    try:
        given = np.unique(np.asarray(times, dtype=float))
    except (TypeError, ValueError) as error:
        raise FormulaError(f"`{name}` must be numbers, not {times!r}.") from error
    if not 0 < len(given) <= _MOST_TIMES or not np.isfinite(given).all():
        raise FormulaError(f"`{name}` must be from 1 to {_MOST_TIMES} finite numbers.")
    if given[0] < start:
        raise FormulaError(f"The time {given[0]:g} is before the curves start, at {start:g}.")
    return given


def graded(start: float, end: float, n_steps: int) -> Array:
    """Closer together at first, where hazards change fastest."""
    grid = start + (end - start) * np.linspace(0, 1, n_steps + 1) ** 1.5
    grid[-1] = end
    return grid
