"""The arguments that say what the events are, with markers or without."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from jointmix.errors import FormulaError, check_choice, choices, first_few
from jointmix.formula.parse import parse
from jointmix.models.events.links import check_all_mentioned, without
from jointmix.models.parsing.causes import CauseArguments, read_cause
from jointmix.models.predictor import FRAILTY, ZEROS
from jointmix.models.residual import RESIDUAL
from jointmix.models.spec import AT_RISK, KENWARD_ROGER, CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec

_OWN_PARTS = ("baseline", "random", "dispersion", "threshold")
_ARROW = "->"


def per_name(option: str, value: Any, names: Sequence[str], default: Any) -> list[Any]:
    """One value for all, or a mapping that names some."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value:
        if name not in names:
            raise FormulaError(
                f"`{option}` names `{name}`, which the model does not have. {choices(str(name), names)}"
            )
    return [value.get(name, default) for name in names]


def _check_names(markers: Sequence[SubmodelSpec], causes: Sequence[CauseSpec]) -> None:
    names = [*(one.name for one in markers), *(one.name for one in causes), *_OWN_PARTS]
    names += [ZEROS] * any(one.zero for one in markers) + [RESIDUAL] * any(one.residual for one in markers)
    if twice := [name for name in names if names.count(name) > 1]:
        argument = "markers" if twice[0] in names[: len(markers)] else "event"
        raise FormulaError(
            f"The name `{twice[0]}` is taken by another marker, event or part of the results. "
            f"Give `{argument}` as a mapping from names of your own to formulas."
        )


def _move(name: str, state: str | None, recurs: bool) -> tuple[str, str]:
    """The states that an event leaves and enters."""
    if state is None:
        return AT_RISK, AT_RISK if recurs else name
    left, _, entered = (part.strip() for part in name.partition(_ARROW))
    if not (left and entered) or _ARROW in entered:
        raise FormulaError(
            f"With `state`, each event is named after its move, as 'well -> ill', not {name!r}."
        )
    if recurs and left != entered:
        raise FormulaError(
            f"With `state`, a move can repeat whenever its first state is entered again, so drop `{name}` "
            f"from `recurrent`. An event that leaves the state as it is has a name such as '{left} -> "
            f"{left}'."
        )
    return left, entered


def _check_history(spec: Spec) -> None:
    causes = spec.causes
    moves = [(cause.leaves, cause.enters) for cause in causes]
    arrows = [cause.name for cause in causes if _ARROW in cause.name]
    if spec.state is None and len({name.partition(_ARROW)[0].strip() for name in arrows}) > 1:
        raise FormulaError(
            f"`{arrows[-1]}` is named as a move between states. Give `state`, the column with each row's "
            "state."
        )
    if spec.state and (
        twice := [one.name for one, move in zip(causes, moves, strict=True) if moves.count(move) > 1]
    ):
        raise FormulaError(f"{first_few(map(repr, twice))} name the same move. Keep one.")
    if not spec.has_history:
        if any(cause.reset for cause in causes):
            raise FormulaError(
                "Only an event or a change of state resets a clock, so clock='reset' needs `recurrent` or "
                "`state`."
            )
        return
    survival = causes[0].survival
    if survival.right is not None:
        raise FormulaError("Interval censoring is not offered with `recurrent` or `state`.")
    if survival.entry is None or any(cause.survival.status is None for cause in causes):
        raise FormulaError("`recurrent` and `state` need start/stop rows: write `Surv(start, stop, status)`.")
    if spec.state and (loops := [one.name for one in causes if one.reset and one.leaves == one.enters]):
        raise FormulaError(f"With `state`, the reset clock is not offered for the recurrence `{loops[0]}`.")


@dataclass(frozen=True, kw_only=True)
class EventArguments:
    event: str | Mapping[str, str]
    time: str
    recurrent: str | Sequence[str] | None = None
    state: str | None = None
    clock: str | Mapping[str, str] = "forward"
    baseline: str | Mapping[str, str] = "spline"
    knots: Sequence[float] | Mapping[str, Sequence[float]] | None = None
    delayed_entry: str = "marginal"
    origin: float | None = None
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    df: str = "auto"
    id: str | None = None
    classes: int | None = None
    membership: str | None = None

    def _check_event_options(self) -> None:
        check_choice(
            "df", self.df, ("auto", "normal"), {KENWARD_ROGER: "It is for linear models, in `glmm`."}
        )
        check_choice("delayed_entry", self.delayed_entry, ("marginal", "conditional"))
        if self.origin is not None and not (isinstance(self.origin, Real) and math.isfinite(self.origin)):
            raise FormulaError(f"`origin` must be a number, not {self.origin!r}.")
        if not isinstance(self.state, str | None):
            raise FormulaError(
                "`state` must be the name of the column with the state that each row is spent in."
            )

    def _recurring(self, names: Sequence[str]) -> list[str]:
        given = self.recurrent if isinstance(self.recurrent, list | tuple) else [self.recurrent]
        recurring = [str(name) for name in given if name is not None]
        for name in recurring:
            check_choice("recurrent", name, names)
        return recurring

    def _causes(self, markers: Mapping[str, SubmodelSpec], association: bool) -> list[CauseSpec]:
        texts = self.event
        if not isinstance(texts, Mapping):
            # A single formula takes the name that `recurrent` gives it.
            texts = {self.recurrent if isinstance(self.recurrent, str) else "event": texts}
        if not texts:
            raise FormulaError("`event` must hold at least one formula.")
        formulas = {str(name): parse(text, "event") for name, text in texts.items()}
        names = list(formulas)
        recurring = self._recurring(names)
        options = zip(
            per_name("baseline", self.baseline, names, "spline"),
            per_name("knots", self.knots, names, None),
            per_name("clock", self.clock, names, "forward"),
            strict=True,
        )
        causes = []
        for (name, formula), (baseline, knots, clock) in zip(formulas.items(), options, strict=True):
            check_choice(
                "clock",
                clock,
                ("forward", "reset"),
                {"gap": "Write 'reset'.", "calendar": "Write 'forward'."},
            )
            own = CauseArguments(
                name, formula, baseline, knots, *_move(name, self.state, name in recurring), clock == "reset"
            )
            causes.append(read_cause(own, formulas, markers, self.time, association))
        if len({(cause.survival.time, cause.survival.entry, cause.survival.right) for cause in causes}) > 1:
            raise FormulaError(
                "Competing causes must have the same times in `Surv()`, and differ only in their status."
            )
        if association:
            shared = [factor for one in causes for factor, link in one.links.items() if link.name == FRAILTY]
            check_all_mentioned(
                [replace(one, terms=without(one.terms, shared)) for one in formulas.values()], markers
            )
        return causes

    def _spec(self, markers: Sequence[SubmodelSpec], association: bool, **settings: Any) -> Spec:
        self._check_event_options()
        causes = self._causes({marker.name: marker for marker in markers}, association)
        _check_names(markers, causes)
        spec = Spec(
            markers,
            causes,
            df=self.df,
            weights=self.weights,
            weight_type=self.weight_type,
            cluster=self.cluster,
            time=self.time,
            state=self.state,
            origin=self.origin,
            delayed_entry=self.delayed_entry,
            association=association,
            **settings,
        )
        _check_history(spec)
        if spec.has_jumps and causes[0].survival.right is not None:
            raise FormulaError(
                "Interval censoring is not offered under a Cox baseline. Use 'piecewise' or 'spline'."
            )
        return spec
