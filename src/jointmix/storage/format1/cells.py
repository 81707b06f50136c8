"""The values of format 1, which wrote tuples as lists, and decimals and dates as text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.models.spec import Spec
from jointmix.storage.tables import objects

_DECIMAL = re.compile(r"-?(\d+(\.\d+)?(E[-+]\d+)?|NaN|Infinity)")


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def with_tuple_levels(frozen: Any) -> Any:
    if isinstance(frozen, list):
        return list(map(with_tuple_levels, frozen))
    if not isinstance(frozen, dict):
        return frozen
    return {
        key: list(map(_as_tuples, item))
        if key == "levels" and isinstance(item, list)
        else with_tuple_levels(item)
        for key, item in frozen.items()
    }


def _moments(values: Sequence[str | None], dtype: str) -> pd.Series:
    try:
        return pd.Series(pd.array(values, dtype=dtype))
    except (TypeError, ValueError, NotImplementedError):
        # pandas cannot rebuild every type from its name, but each value says what it is.
        read = pd.Timedelta if dtype.startswith("duration") else pd.Timestamp
        return objects(value and read(value) for value in values)


def _read_column(record: Mapping[str, Any]) -> pd.Series:
    if "codes" in record:
        categories = pd.Index(objects(map(_as_tuples, record["categories"])))
        return pd.Series(pd.Categorical.from_codes(record["codes"], categories, ordered=record["ordered"]))
    if "dtype" in record:
        return _moments(record["values"], record["dtype"])
    if record["float"]:
        return pd.Series(record["values"], dtype=float)
    return pd.Series(pd.array(objects(map(_as_tuples, record["values"])).to_numpy()))


def read_table(record: Mapping[str, Any]) -> pd.DataFrame:
    columns = {name: _read_column(column) for name, column in record["columns"].items()}
    return pd.DataFrame(columns).set_axis(list(map(_as_tuples, record["index"])))


def _with_states(
    spec: Spec, frozen: Mapping[str, Any]
) -> Iterator[tuple[list[Expression], dict[str, FactorState]]]:
    if not spec.causes:
        yield [*spec.submodels[0].response.parts, *spec.submodels[0].factors], frozen["states"]
        return
    for marker, states in zip(spec.submodels, frozen["markers"], strict=True):
        yield [*marker.response.parts, *marker.factors], states
    for cause, hazard in zip(spec.causes, frozen["hazards"], strict=True):
        yield [*cause.survival.parts, *cause.factors], hazard["states"]


def _has_text_levels(part: Expression, states: Mapping[str, FactorState]) -> bool:
    keys = (part.label, f"labels of {part.label}")
    return any(isinstance(level, str) for key in keys for level in states.get(key, {}).get("levels", []))


def _read_as_numbers(spec: Spec, frozen: Mapping[str, Any]) -> set[str]:
    """The columns that the fit computed with, less those whose labels it froze."""
    used = {spec.weights, spec.time}
    text = set(frozen.get("status_labels", {}))
    for factors, states in _with_states(spec, frozen):
        for part in (part for factor in factors for part in factor.walk()):
            names = {variable.value for variable in part.variables.values()}
            used |= names
            if _has_text_levels(part, states):
                text |= names
    return {name for name in used - text if name}


def _spells_strata(name: str, values: set[str], spec: Spec, frozen: Mapping[str, Any]) -> bool:
    """Whether the column serves only in `strata()`, and as text gives the strata that the fit had."""
    if not spec.causes:
        return False
    uses = [
        (part, hazard["baselines"])
        for cause, hazard in zip(spec.causes, frozen["hazards"], strict=True)
        for part in cause.strata
        if part.value == name
    ]
    everywhere = [
        one for factors, _ in _with_states(spec, frozen) for one in factors if name in one.variables
    ]
    strata = [set(level.split(":")) for _, levels in uses for level in levels]
    return 0 < len(uses) == len(everywhere) and all(parts & values for parts in strata)


def with_decimals(frame: pd.DataFrame, spec: Spec, frozen: Mapping[str, Any]) -> pd.DataFrame:
    """Text that the fit read as numbers can only have been decimals."""
    numbers = {}
    for name in _read_as_numbers(spec, frozen).intersection(frame.columns):
        if not isinstance(frame[name].dtype, pd.StringDtype):
            continue
        values = set(frame[name].dropna())
        if all(map(_DECIMAL.fullmatch, values)) and not _spells_strata(name, values, spec, frozen):
            numbers[name] = frame[name].to_numpy(dtype=object, na_value="NaN").astype(float)
    return frame.assign(**numbers)
