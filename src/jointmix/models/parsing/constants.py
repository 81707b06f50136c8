"""A model's arguments, with R's `pi`, `T` and `F` read as its tables decide."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from jointmix.formula.rewording import each_formula, with_constants
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.parsing.survival import SurvivalArguments

Arguments = TypeVar("Arguments", GlmmArguments, JointArguments, SurvivalArguments)


def _names(table: Any) -> Any:
    """None for a folder, whose columns are not known until it is read."""
    return table.column_names if hasattr(type(table), "column_names") else getattr(table, "columns", None)


def _reworded(arguments: Arguments, columns: set[str]) -> dict[str, Any]:
    """The arguments that have such constants."""
    reword = partial(with_constants, columns=columns)
    reworded = {field: each_formula(reword, getattr(arguments, field)) for field in arguments.FORMULAS}
    return {field: formulas for field, formulas in reworded.items() if formulas != getattr(arguments, field)}


def for_tables(arguments: Arguments, *tables: Any) -> Arguments:
    """The choice is written into the formulas, so that no column of later data can change it."""
    if not _reworded(arguments, set()):
        return arguments
    names = [_names(table) for table in tables if table is not None]
    if any(part is None for part in names):
        return arguments
    return replace(arguments, **_reworded(arguments, {str(name) for part in names for name in part}))
