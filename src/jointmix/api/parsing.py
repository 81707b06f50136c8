"""A call's arguments as a spec, with the names that its tables decide."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jointmix.formula.rewording import each_formula
from jointmix.models.loading import column_names, count_values, formulas_clock
from jointmix.models.parsing.centres import with_centre
from jointmix.models.parsing.classes import with_classes
from jointmix.models.parsing.constants import for_tables
from jointmix.models.parsing.events import EventArguments
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.parsing.residuals import check_no_structure
from jointmix.models.parsing.survival import SurvivalArguments
from jointmix.models.spec import Spec


def _with_classes(spec: Spec, arguments: GlmmArguments | EventArguments, tables: list[Any]) -> Spec:
    def columns() -> list[Any]:
        return [name for table in tables if table is not None for name in column_names(table)]

    return with_classes(spec, arguments.classes, arguments.membership, columns)


def glmm_spec(arguments: GlmmArguments, data: Any) -> Spec:
    check_no_structure(arguments.formula)
    arguments = for_tables(arguments, data)
    return _with_classes(arguments.parsed(), arguments, [data])


def joint_spec(arguments: JointArguments, data: Any, event_data: Any) -> Spec:
    each_formula(check_no_structure, arguments.markers)
    visits = data.values() if isinstance(data, Mapping) else [data]
    arguments = for_tables(arguments, *visits, event_data)
    spec = arguments.parsed()
    time = formulas_clock(spec, data)
    if time != spec.time:
        spec = replace(arguments, time=time).parsed()
    spec = with_centre(spec, partial(count_values, [*visits, event_data]))
    spec = _with_classes(spec, arguments, [*visits, event_data])
    return replace(spec, marker_tables=isinstance(data, Mapping))


def survival_spec(arguments: SurvivalArguments, data: Any) -> Spec:
    arguments = for_tables(arguments, data)
    return _with_classes(with_centre(arguments.parsed(), partial(count_values, [data])), arguments, [data])
