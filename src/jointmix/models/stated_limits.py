"""Whether the limits that a new `censored()` states are limits, and whether its values reach them."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import decoded
from jointmix.errors import DataError, DataWarning, warn
from jointmix.formula.expression import LOGICAL, Expression
from jointmix.likelihood.families.tails import ABOVE, BELOW
from jointmix.models.censoring import Censoring
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model

_SIDES = {"lower": BELOW, "upper": ABOVE}
# How `Surv`, brms and lmec code the side on which a value is censored.
_FLAG_CODES = {-1.0, 0.0, 1.0, 2.0}
_RESCALING = {"log", "log2", "log10", "log1p", "sqrt", "logit"}


class _Seen(NamedTuple):
    """Of some rows. Each set has the extremes of some numbers, and any few that they consist of."""

    values: set[float]
    limits: dict[str, set[float]]
    columns: dict[str, set[float]]


def _outline(numbers: Array) -> set[float]:
    distinct = np.unique(numbers[np.isfinite(numbers)])
    return {*distinct[: len(_FLAG_CODES) + 1].tolist(), *distinct[-1:].tolist()}


def _seen(model: Model, index: int, chunk: Chunk) -> _Seen:
    submodel = model.submodels[index]
    censoring = submodel.spec.response.censoring
    assert censoring is not None
    records = chunk.responses[index]

    def outline(expression: Expression) -> set[float]:
        return _outline(censoring.numbers(expression, records.columns, submodel.states))

    columns = {key: decoded(records.columns[key]) for key in (censoring.column, *censoring.variables)}
    numeric = {key: _outline(one) for key, one in columns.items() if isinstance(one, np.ndarray)}
    limits = {name: outline(limit) for name, limit in censoring.limits.items()}
    return _Seen(outline(censoring.measured), limits, numeric)


def _sides(model: Model, index: int, chunk: Chunk) -> set[float]:
    return _outline(model.submodels[index].sides(chunk, index))


def _merged(parts: list[_Seen]) -> _Seen:
    values, limits, columns = zip(*parts, strict=True)
    by_name = (
        {key: set().union(*(part.get(key, ()) for part in own)) for key in own[0]}
        for own in (limits, columns)
    )
    return _Seen(set().union(*values), *by_name)


def _are_codes(numbers: set[float]) -> bool:
    return {0.0} < numbers <= _FLAG_CODES


def _check_not_flag(censoring: Censoring, name: str, seen: _Seen, study: Study) -> None:
    limit = bare = censoring.limits[name]
    while bare.operation == "I" and bare.arguments:
        bare = bare.arguments[0]
    logical = bare.operation in LOGICAL or (bare.operation == "column" and bare.value in study.logical)
    numbers = [seen.limits[name], *(seen.columns.get(key, set()) for key in limit.variables)]
    if not (logical or (bare is limit and all(map(_are_codes, numbers)))):
        return
    value = censoring.measured.written
    raise DataError(
        f"In `{censoring.label}`, `{limit.label}` is a flag, but `{name}` takes the limit itself, on the "
        f"scale of `{value}`. Write `censored({value}, lower=..., upper=...)` with numbers, or with columns "
        "that hold the limit in the flagged rows and are blank in any row that had none."
        + f" If those numbers really are limits, write `I({limit.written})`."
        * (not logical)
    )


def _rescalings(expression: Expression) -> set[str]:
    return {part.operation for part in expression.walk()} & _RESCALING


def _on_another_scale(censoring: Censoring, name: str, seen: _Seen) -> bool:
    """For a limit that no value reaches: whether it is transformed otherwise, or suits the bare column."""
    if own := _rescalings(censoring.limits[name]):
        return own != _rescalings(censoring.measured)
    low, high = min(seen.values), max(seen.values)
    measured = seen.columns[censoring.column]
    return any(
        min(measured) <= limit <= max(measured) and not 2 * low - high <= limit <= 2 * high - low
        for limit in seen.limits[name]
    )


def _span(numbers: set[float]) -> str:
    ends = dict.fromkeys(f"{end(numbers):.6g}" for end in (min, max) if numbers)
    return " to ".join(ends) or "blank"


def _check_reached(censoring: Censoring, seen: _Seen, sides: set[float]) -> None:
    label = censoring.measured.label
    none = not sides & {BELOW, ABOVE}
    if none and not censoring.limits:
        raise DataError(
            f"`{censoring.label}` has no limit, and no cell of `{censoring.column}` has a mark such as "
            f"'<50'. Give `lower=` or `upper=` on the scale of `{label}`, or drop `censored()`."
        )
    idle = [
        f"the {name} limit ({_span(seen.limits[name])})"
        for name in censoring.limits
        if none or (_SIDES[name] not in sides and _on_another_scale(censoring, name, seen))
    ]
    if idle:
        warn(
            f"No value of `{label}` is censored at {' or '.join(idle)}: its values run from "
            f"{_span(seen.values)}. A limit must be on the scale of `{label}`, whatever the family.",
            DataWarning,
        )


def check_limits(model: Model, study: Study) -> None:
    for index, submodel in enumerate(model.submodels):
        if censoring := submodel.spec.response.censoring:
            seen = _merged(list(study.run(_seen, model, index)))
            for name in censoring.limits:
                _check_not_flag(censoring, name, seen, study)
            if seen.values:
                _check_reached(censoring, seen, set().union(*study.run(_sides, model, index)))
