"""From the names and values that a user gives to the cells of a table."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from jointmix.data.columns import Columns
from jointmix.data.table import Table, matching
from jointmix.errors import DataError, FormulaError, first_few, suggestion
from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.models.submodel import Submodel
from jointmix.prediction.marginal.population import StudyFor, Target, typical_values

#: A covariate's name, several, or a mapping from names to values. None stands for the usual values.
Grid = str | Sequence[str] | Mapping[str, Any]
#: Each covariate's values; the cells are their combinations, with the first changing most slowly.
Axes = dict[str, list[Any]]
Asked = dict[str, list[Any] | None]

_MOST_CELLS = 2_000


def keys_among(variables: Mapping[str, Expression], name: str) -> list[str]:
    """The names under which designs look a column up: `dose` also sets `carry(dose)`."""
    spellings = matching(name, {*variables, *(variable.value for variable in variables.values())})
    if len(spellings) > 1:
        choices = " or ".join(f"`{one}`" for one in sorted(spellings))
        raise FormulaError(f"`{name}` could be {choices}. Spell it as the formula does.")
    return [key for key, variable in variables.items() if {key, variable.value} & {*spellings}]


def keys_of(submodel: Submodel, name: str) -> list[str]:
    variables = submodel.spec.mean_variables
    keys = keys_among(variables, name)
    everywhere = submodel.spec.variables
    if not keys and matching(name, {*everywhere, *(variable.value for variable in everywhere.values())}):
        method = "predict_marker" if submodel.spec.named else "predict"
        raise FormulaError(
            f"`{name}` is only in the dispersion formula, so the mean does not change with it. Leave it out. "
            f"For its effect on the {submodel.family.dispersions[0]}, use `{method}` with part='dispersion'."
        )
    if not keys:
        hint = suggestion(str(name), variables) if variables else "It has none."
        raise FormulaError(f"`{name}` is not a covariate of the model. {hint}")
    return keys


def levels_of(submodel: Submodel, key: str) -> list[Any] | None:
    return levels_among(submodel.spec.mean_factors, submodel.states, key)


def levels_among(factors: Sequence[Expression], states: dict[str, FactorState], key: str) -> list[Any] | None:
    """A factor's levels, the reference first. None for a number."""
    for factor in factors:
        state = states.get(factor.label, {})
        if "levels" not in state and "logical" not in state:
            continue
        bare = factor.arguments[0] if "levels" in state and factor.arguments else factor
        while bare.operation in ("C", "I", "carry") and bare.arguments:
            bare = bare.arguments[0]
        if bare.operation == "column" and bare.key == key:
            return list(state.get("levels", [False, True]))
    compared = (
        states.get(f"labels of {part.label}")
        for factor in factors
        for part in factor.walk()
        if list(part.variables) == [key]
    )
    return next((list(state["levels"]) for state in compared if state), None)


def _listed(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    values = list(given) if is_list_like(given) else [given]
    if not values or any(map(is_list_like, values)):
        raise FormulaError(f"The values of `{name}` must be a flat list of one or more, not {given!r}.")
    if any(map(pd.isna, values)):
        raise DataError(f"The grid has a missing value of `{name}`.")
    return values


def read_names(option: str, grid: Grid | None) -> Asked:
    if grid is None:
        return {}
    if isinstance(grid, Mapping):
        return {name: _listed(name, given) for name, given in grid.items()}
    names = [grid] if isinstance(grid, str) else grid
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(name, str) for name in names):
        raise FormulaError(
            f"`{option}` must be a covariate's name, a list of names, or a mapping from names to values "
            "such as {'time': [0, 6, 12]}."
        )
    return dict.fromkeys(names)


def usual_values(target: Target, study: StudyFor, over: str, keys: Iterable[str]) -> Axes:
    levels = {key: levels_of(target.submodel, key) for key in keys}
    numeric = [key for key, found in levels.items() if found is None]
    check_not_changing(target, numeric)
    typical = dict(zip(numeric, typical_values(target, study, over, numeric), strict=True))
    return {key: found or typical[key] for key, found in levels.items()}


def check_not_changing(target: Target, averaged: Iterable[str]) -> None:
    for key in averaged:
        if key in target.changing:
            name = target.submodel.spec.mean_variables[key].value
            example = levels_of(target.submodel, key) or [0, 1]
            raise FormulaError(
                f"`{name}` changes during follow-up, and the data show it only for those who stayed. "
                f"Give its values in `grid` or `by`, as in {{{name!r}: {example}}}."
            )


def resolve(target: Target, study: StudyFor, over: str, *parts: Asked) -> list[Axes]:
    """Each part with values for all its names."""
    named = [(name, values) for part in parts for name, values in part.items()]
    keys = [(key, values) for name, values in named for key in keys_of(target.submodel, name)]
    if twice := [key for key, _ in keys if sum(key == other for other, _ in keys) > 1]:
        raise FormulaError(f"`{first_few(twice)}` is named twice in `grid` and `by`. Keep one.")
    bare = {name: keys_of(target.submodel, name)[0] for name, values in named if values is None}
    usual = usual_values(target, study, over, bare.values())
    axes = [{name: values or usual[bare[name]] for name, values in part.items()} for part in parts]
    if (count := prod(map(count_cells, axes))) > _MOST_CELLS:
        raise FormulaError(f"The grid has {count:,} cells; the limit is {_MOST_CELLS:,}.")
    return axes


def count_cells(axes: Axes) -> int:
    return prod(map(len, axes.values()))


def cells_of(axes: Axes) -> pd.DataFrame:
    return pd.DataFrame(list(product(*axes.values())), columns=list(axes))


def columns_of(submodel: Submodel, cells: pd.DataFrame) -> Columns:
    table = Table(cells, "grid")
    return {key: table.column(name) for name in cells for key in keys_of(submodel, name)}
