"""An event formula with its baseline, parsed and checked."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jointmix.errors import FormulaError, check_choice, first_few, spelled
from jointmix.formula.breaks import check_defined_between_visits, check_no_instants
from jointmix.formula.functions import WHOLE_TERMS
from jointmix.formula.parse import Formula
from jointmix.models.events.baselines import BASELINES
from jointmix.models.events.curves import check_curve
from jointmix.models.events.links import (
    Link,
    check_linkable,
    default_links,
    links_in,
    reads,
    shared_frailties,
    without,
)
from jointmix.models.events.survival import Survival
from jointmix.models.predictor import with_intercept
from jointmix.models.spec import NO_CLOCK, CauseSpec
from jointmix.models.submodel import SubmodelSpec

_MOST_KNOTS = 200
#: For JM's methods, and other names in use.
_OUR_BASELINES = {
    **{
        f"{theirs}-ph-{rule}": f"Write baseline={ours!r}."
        for theirs, ours in (("weibull", "weibull"), ("spline", "bspline"), ("piecewise", "piecewise"))
        for rule in ("gh", "agh")
    },
    "constant": "Write baseline='exponential'.",
    **dict.fromkeys(("cox-ph-gh", "cox-ph-agh", "breslow"), "Write baseline='cox'."),
}


def _read_knots(kind: str, knots: Any) -> list[float] | None:
    check_choice("baseline", kind, BASELINES, _OUR_BASELINES)
    if knots is None:
        return None
    if not BASELINES[kind].has_knots:
        with_knots = [name for name, one in BASELINES.items() if one.has_knots]
        raise FormulaError(
            f"A {kind} baseline has no knots. Drop `knots`, or choose from: {first_few(with_knots)}."
        )
    if np.ndim(knots) != 1 or len(knots) > _MOST_KNOTS or not all(isinstance(knot, Real) for knot in knots):
        raise FormulaError(
            f"`knots` must be a list of at most {_MOST_KNOTS} times, such as [3, 7], not {knots!r}."
        )
    return sorted({float(knot) for knot in knots})


def _check_covariates(cause: CauseSpec, time: str) -> None:
    for factor in cause.factors:
        factor.check_functions()
    check_defined_between_visits(cause.factors, time)
    check_no_instants(cause.factors, time)
    survival = cause.survival
    known_in_advance = {time, *(survival.entry.variables if survival.entry else ())}
    for exit in filter(None, (survival.time, survival.right)):
        own = exit.variables.keys() - known_in_advance
        if len(own) == 1 and own <= cause.variables.keys():
            clock = (
                "name the clock, as in time='t', and use that"
                if time == NO_CLOCK
                else f"use the clock `{time}`"
            )
            raise FormulaError(
                f"`{own.pop()}` is the outcome, so it cannot be a covariate of its own hazard. For an "
                f"effect that changes with time, {clock}."
            )
    if any(time in part.variables for part in cause.strata):
        raise FormulaError(f"`strata()` cannot depend on `{time}`; the baseline already changes with time.")


def _check_curves(cause: CauseSpec) -> None:
    for factor in cause.linking:
        check_curve(factor, cause.links)
    if cause.curved and BASELINES[cause.baseline].has_jumps:
        raise FormulaError(
            f"In `{cause.formula.text}`, a function or product of links is not offered under a Cox baseline. "
            "Use the default spline."
        )


class CauseArguments(NamedTuple):
    name: str
    formula: Formula
    baseline: str
    knots: Any
    leaves: str
    enters: str
    reset: bool


def _check_frailties(own: CauseArguments, shared: Iterable[Link], formulas: Mapping[str, Formula]) -> None:
    for link in shared:
        if link.marker == own.name or not formulas[link.marker].random:
            raise FormulaError(
                f"`ranef({spelled(link.marker)})` shares a frailty with `{own.name}`, so `{link.marker}` "
                "must be another event, with `(1 | id)` in its formula."
            )


def read_cause(
    own: CauseArguments,
    formulas: Mapping[str, Formula],
    markers: Mapping[str, SubmodelSpec],
    time: str,
    association: bool,
) -> CauseSpec:
    """`formulas` are those of all the events."""
    formula = own.formula
    knots = _read_knots(own.baseline, own.knots)
    stratified = [term for term in formula.terms if any(factor.operation == "strata" for factor in term)]
    if any(len(term) > 1 or not term[0].arguments or term[0].keywords for term in stratified):
        raise FormulaError(f"In `{formula.text}`, `strata(...)` must list columns and be a term of its own.")
    terms = [term for term in with_intercept(formula.terms) if term not in stratified]
    shared = shared_frailties(terms, formulas.keys() - markers.keys())
    _check_frailties(own, shared.values(), formulas)
    links = links_in(without(terms, shared), markers)
    check_linkable(links, markers)
    if not links:
        links = default_links(formula, markers)
        terms += [(factor,) for factor in links]
    if not association:
        terms = [term for term in terms if not any(reads(factor, links) for factor in term)]
    strata = tuple(part for term in stratified for part in term[0].arguments)
    if wide := [part.label for part in strata if part.operation in WHOLE_TERMS]:
        raise FormulaError(f"`{wide[0]}` gives several columns, so it cannot be inside `strata()`.")
    linked = (links if association else {}) | shared
    cause = CauseSpec(
        own.name,
        formula,
        Survival.of(formula),
        tuple(terms),
        linked,
        strata,
        own.baseline,
        knots,
        own.leaves,
        own.enters,
        own.reset,
    )
    _check_covariates(cause, time)
    _check_curves(cause)
    return cause
