"""From `--grid` and `--by` to the covariates and values of a table of means."""

from typing import Any

from jointmix.api.means import FitWithMeans
from jointmix.cli.options import numbers
from jointmix.errors import FormulaError, suggestion
from jointmix.models.submodel import Submodel
from jointmix.prediction.marginal.grid import keys_of, levels_of
from jointmix.prediction.marginal.population import Target


def _values(flag: str, submodel: Submodel, name: str, text: str) -> list[Any]:
    """A factor's levels as they print, or else numbers."""
    levels = levels_of(submodel, keys_of(submodel, name)[0])
    if levels is None:
        return [int(one) if one.is_integer() else one for one in numbers(f"{flag} {name}=", [text]) or []]
    spelt = {str(level): level for level in levels}
    wanted = [text] if text in spelt else text.split(",")
    # The file may have 0 for a level that prints as 0.0.
    spelt_short = {
        name.removesuffix(".0"): level for name, level in spelt.items() if isinstance(level, float)
    }
    for one in wanted:
        if one not in spelt_short | spelt:
            raise FormulaError(f"`{name}` has no level {one!r}. {suggestion(one, spelt)}")
    return [(spelt_short | spelt)[one] for one in wanted]


def read_grid(
    flag: str, texts: list[str] | None, fit: FitWithMeans, marker: str | None
) -> dict[str, list[Any] | None]:
    """From `NAME` or `NAME=1,2`. A name that is repeated gains the values."""
    submodel = Target.of(fit._estimates, marker).submodel
    grid: dict[str, list[Any]] = {}
    for text in texts or []:
        name, equals, values = text.partition("=")
        grid.setdefault(name, []).extend(_values(flag, submodel, name, values) if equals else [])
    return {name: values or None for name, values in grid.items()}
