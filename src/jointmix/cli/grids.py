"""From flags such as `--grid` and `--by` to covariates and their values."""

from collections.abc import Callable
from typing import Any

from jointmix.api.fit import Fit
from jointmix.cli.options import numbers
from jointmix.errors import FormulaError, suggestion
from jointmix.prediction.curves.groups import factor_levels, variables_of
from jointmix.prediction.marginal.grid import keys_among, keys_of, levels_of
from jointmix.prediction.marginal.population import Target

#: From a covariate's name to its levels, if it is a factor.
Levels = Callable[[str], list[Any] | None]


def in_mean(fit: Fit, marker: str | None) -> Levels:
    submodel = Target.of(fit._estimates, marker).submodel
    return lambda name: levels_of(submodel, keys_of(submodel, name)[0])


def in_any_formula(fit: Fit) -> Levels:
    """A link is a number. So is a name that is unknown, which the fit's own message then names."""
    model = fit._estimates.model
    return lambda name: factor_levels(model, next(iter(keys_among(variables_of(model), name)), name))


def read_values(flag: str, levels: list[Any] | None, name: str, text: str) -> list[Any]:
    """A factor's levels as they print, or else numbers."""
    if levels is None:
        return [int(one) if one.is_integer() else one for one in numbers(flag, [text]) or []]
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


def read_grid(flag: str, texts: list[str] | None, levels: Levels) -> dict[str, list[Any] | None]:
    """From `NAME` or `NAME=1,2`. A name that is repeated gains the values."""
    grid: dict[str, list[Any]] = {}
    for text in texts or []:
        name, equals, values = text.partition("=")
        grid.setdefault(name, []).extend(
            read_values(f"{flag} {name}=", levels(name), name, values) if equals else []
        )
    return {name: values or None for name, values in grid.items()}
