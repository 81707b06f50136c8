"""Learn the knots, centres and scales of functions of links, from the markers' observed values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import DataError, FitError, FormulaError
from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.models.chunks import Chunk, Study
from jointmix.models.events.curves import learned_parts, with_columns
from jointmix.models.events.links import reads
from jointmix.models.spec import CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec

# Where these give one state, the formula has stated all of it.
_MADE_UP = (np.linspace(0.1, 0.9, 101), np.geomspace(0.2, 0.7, 101))
_OF_A_RANGE = ("log", "log2", "log10", "log1p", "logit", "sqrt")


def _observed(
    marker: SubmodelSpec, states: dict[str, FactorState], index: int, chunk: Chunk
) -> tuple[Array, Array]:
    """On the scale of the predictor, with their subjects."""
    records = chunk.responses[index]
    values, size = marker.response.evaluate(records.columns, states, chunk.whose(records.subject))
    kept = (values != 0) | (not marker.family.zeros)
    return marker.family.linearise(values[kept], size[kept]), records.subject[kept]


def _observable(spec: Spec, cause: CauseSpec, call: Expression) -> int | None:
    """The marker whose measurements show what values the call's argument takes, if there is one."""
    links = {part.label: cause.links[part] for part in call.walk() if part in cause.links}
    markers = {link.marker for link in links.values()}
    if len(markers) > 1 or with_columns(call, cause.links).variables.keys() != links.keys():
        return None
    index = [one.name for one in spec.submodels].index(markers.pop())
    family = spec.submodels[index].family
    shown = not (family.has_trials or family.thresholds) and all(
        link.kind.observed for link in links.values()
    )
    return index if shown else None


def measured_values(
    spec: Spec, study: Study, of_markers: Sequence[dict[str, FactorState]], cause: CauseSpec, call: Expression
) -> Array | None:
    """Those of the marker that this link or function of links reads, if they show what values it takes."""
    index = _observable(spec, cause, call)
    if index is None:
        return None
    return np.asarray(study.gather(partial(_observed, spec.submodels[index], of_markers[index], index)))


def _learned(call: Expression, values: Array, states: dict[str, FactorState]) -> FactorState:
    own = dict(states)
    call.evaluate(dict.fromkeys(call.variables, values), own, learn=True)
    return own[call.label]


def _stated(call: Expression, states: dict[str, FactorState]) -> FactorState:
    try:
        first, second = (_learned(call, values, states) for values in _MADE_UP)
    except DataError:
        first, second = {}, {"": None}
    if first == second:
        return first
    remedy = {
        "ns": "State `knots=c(...)` and, outside those, `Boundary.knots=c(...)`.",
        "poly": "Pass `raw=TRUE`.",
    }.get(call.operation, "Subtract and divide by numbers instead.")
    raise FormulaError(
        f"No measurement shows what values `{call.arguments[0].label}` takes, which `{call.label}` needs to "
        f"know. {remedy}"
    )


def learn_curves(
    spec: Spec,
    study: Study | None,
    of_markers: Sequence[dict[str, FactorState]],
    cause: CauseSpec,
    states: dict[str, FactorState],
) -> None:
    """Add to a hazard's `states`. There is no `study` while one is planned."""
    for call in (part for factor in cause.linking for part in learned_parts(factor, cause.links)):
        on_columns = with_columns(call, cause.links)
        values = measured_values(spec, study, of_markers, cause, call) if study else None
        states[call.label] = (
            _stated(on_columns, states) if values is None else _learned(on_columns, values, states)
        )


@contextmanager
def naming_ranges(causes: Sequence[CauseSpec]) -> Iterator[None]:
    """If a fit fails, a link outside its function's range is a likely cause."""
    try:
        yield
    except FitError as error:
        for cause in causes:
            for part in (part for factor in cause.factors for part in factor.walk()):
                if part.operation in _OF_A_RANGE and reads(part, cause.links):
                    raise FitError(
                        f"{error} A normal random effect can take the link outside the range of "
                        f"`{part.label}`. Model the marker on that scale instead, or use `ns`.",
                        error.last_iterate,
                    ) from error
        raise
