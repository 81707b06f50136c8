"""A model's arguments, with R's `pi`, `T` and `F` read as its tables decide."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from jointmix.formula.rewording import each_formula, with_constants
from jointmix.models.glmm.spec import GlmmSpec
from jointmix.models.joint.spec import JointSpec

Spec = TypeVar("Spec", bound=GlmmSpec | JointSpec)


def _names(table: Any) -> Any:
    """None for a folder, whose columns are not known until it is read."""
    return table.column_names if hasattr(type(table), "column_names") else getattr(table, "columns", None)


def _reworded(spec: GlmmSpec | JointSpec, columns: set[str]) -> dict[str, Any]:
    """The arguments that have such constants."""
    reword = partial(with_constants, columns=columns)
    reworded = {field: each_formula(reword, getattr(spec, field)) for field in spec.FORMULAS}
    return {field: formulas for field, formulas in reworded.items() if formulas != getattr(spec, field)}


def for_tables(spec: Spec, *tables: Any) -> Spec:
    """The choice is written into the formulas, so that no column of later data can change it."""
    if not _reworded(spec, set()):
        return spec
    names = [_names(table) for table in tables if table is not None]
    if any(part is None for part in names):
        return spec
    return replace(spec, **_reworded(spec, {str(name) for part in names for name in part}))
