"""The arguments of `joint`, parsed and checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from jointmix.errors import FormulaError, check_choice, choices, first_few, spelled
from jointmix.formula.breaks import check_defined_between_visits
from jointmix.formula.parse import Formula, parse
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.likelihood.families.own import OwnFamily
from jointmix.models.events.links import check_all_mentioned
from jointmix.models.parsing.causes import read_cause
from jointmix.models.parsing.family_names import family_names, read_family
from jointmix.models.parsing.submodels import SideFormulas, read_submodel
from jointmix.models.predictor import ZEROS
from jointmix.models.residual import RESIDUAL
from jointmix.models.spec import KENWARD_ROGER, CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec

_OWN_PARTS = ("baseline", "random", "dispersion", "threshold")


def _per_name(option: str, value: Any, names: Sequence[str], default: Any) -> list[Any]:
    """One value for all, or a mapping that names some."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value:
        if name not in names:
            raise FormulaError(
                f"`{option}` names `{name}`, which the model does not have. {choices(str(name), names)}"
            )
    return [value.get(name, default) for name in names]


def _default_name(formula: Formula) -> str:
    return next(iter(formula.response.variables), "marker") if formula.response else "marker"


def named_markers(markers: str | Sequence[str] | Mapping[str, str]) -> list[tuple[str, Formula]]:
    if isinstance(markers, Mapping):
        return [(str(name), parse(text, "markers")) for name, text in markers.items()]
    texts = markers if isinstance(markers, list | tuple) else [markers]
    formulas = [parse(text, "markers") for text in texts]
    return [(_default_name(formula), formula) for formula in formulas]


def _check_names(markers: Sequence[SubmodelSpec], causes: Sequence[CauseSpec]) -> None:
    names = [*(one.name for one in markers), *(one.name for one in causes), *_OWN_PARTS]
    names += [ZEROS] * any(one.zero for one in markers) + [RESIDUAL] * any(one.residual for one in markers)
    if twice := [name for name in names if names.count(name) > 1]:
        argument = "markers" if twice[0] in names[: len(markers)] else "event"
        raise FormulaError(
            f"The name `{twice[0]}` is taken by another marker, event or part of the results. "
            f"Give `{argument}` as a mapping from names of your own to formulas."
        )


def _check_one_id(spec: Spec) -> None:
    if len(spec.groupings) > 1 or len(spec.groupings[spec.id]) > 1:
        raise FormulaError(
            "Every random term of a joint model must be grouped by the one subject id, but the markers "
            f"use {first_few(sorted(spec.groupings))}. "
            "Random effects of centres are not offered; `strata()` gives each centre a baseline, and "
            "`cluster=` allows for centres in the standard errors."
        )


@dataclass(frozen=True)
class JointArguments:
    markers: str | Sequence[str] | Mapping[str, str]
    event: str | Mapping[str, str]
    time: str
    family: str | OwnFamily | Mapping[str, str | OwnFamily] = "gaussian"
    link: str | Mapping[str, str] | None = None
    dispersion: str | Mapping[str, str] | None = None
    zero_inflation: str | Mapping[str, str] | None = None
    hurdle: str | Mapping[str, str] | None = None
    residual: str | Mapping[str, str] | None = None
    baseline: str | Mapping[str, str] = "spline"
    knots: Sequence[float] | Mapping[str, Sequence[float]] | None = None
    covariance: str = "full"
    after_event: str = "error"
    delayed_entry: str = "marginal"
    origin: float | None = None
    association: bool = True
    method: str = "ml"
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    df: str = "auto"

    FORMULAS = ("markers", "event", "dispersion", "zero_inflation", "hurdle")

    def parsed(self) -> Spec:
        clusters = ClusterTerms(self.cluster)
        formulas = {
            name: each_formula(clusters.taken_from, getattr(self, name)) for name in ("markers", "event")
        }
        given = replace(self, **formulas, cluster=clusters.column)
        given._check_options()
        markers = given._markers()
        causes = given._causes({marker.name: marker for marker in markers})
        _check_names(markers, causes)
        spec = Spec(
            markers,
            causes,
            covariance=given.covariance,
            df=given.df,
            weights=given.weights,
            weight_type=given.weight_type,
            cluster=given.cluster,
            time=given.time,
            origin=given.origin,
            after_event=given.after_event,
            delayed_entry=given.delayed_entry,
            association=given.association,
            two_stage=given.method == "two-stage",
            written=vars(replace(given, family=family_names(given.family))),
        )
        _check_one_id(spec)
        return spec

    def _check_options(self) -> None:
        check_choice(
            "df", self.df, ("auto", "normal"), {KENWARD_ROGER: "It is for linear models, in `glmm`."}
        )
        check_choice("covariance", self.covariance, ("full", "by_marker", "separate"))
        check_choice("after_event", self.after_event, ("error", "drop"))
        check_choice("delayed_entry", self.delayed_entry, ("marginal", "conditional"))
        check_choice("method", self.method, ("ml", "two-stage"))
        if self.association not in (True, False):
            raise FormulaError(f"`association` must be true or false, not {self.association!r}.")
        if not isinstance(self.time, str):
            raise FormulaError("`time` must be the name of the column that holds the visit times.")
        if self.origin is not None and not (isinstance(self.origin, Real) and math.isfinite(self.origin)):
            raise FormulaError(f"`origin` must be a number, not {self.origin!r}.")

    def _markers(self) -> list[SubmodelSpec]:
        named = named_markers(self.markers)
        if not named:
            raise FormulaError("`markers` must hold at least one formula.")
        names = [name for name, _ in named]
        options = zip(
            _per_name("family", self.family, names, "gaussian"),
            _per_name("link", self.link, names, None),
            *(_per_name(option, getattr(self, option), names, None) for option in SideFormulas._fields),
            strict=True,
        )
        specs = [
            read_submodel(name, formula, read_family(family, link), SideFormulas(*others), named=True)
            for (name, formula), (family, link, *others) in zip(named, options, strict=True)
        ]
        for spec in specs:
            if not spec.formula.random:
                raise FormulaError(
                    f"The marker `{spec.formula.text}` has no random term. Add one, such as `(1 | id)`."
                )
            self._check_residual(spec)
            check_defined_between_visits(spec.factors, self.time)
        return specs

    def _check_residual(self, marker: SubmodelSpec) -> None:
        if (residual := marker.residual) is None:
            return
        group = marker.formula.random[0].group
        position = residual.position
        on_clock = position.operation == "column" and position.value.casefold() == self.time.casefold()
        if not (residual.correlation.continuous and on_clock and residual.group == group):
            raise FormulaError(
                f"A marker is followed in continuous time, so the only structure for its residuals is "
                f"`car1({spelled(self.time)} | {':'.join(map(spelled, group))})`, not `{residual.text}`."
            )

    def _causes(self, markers: Mapping[str, SubmodelSpec]) -> list[CauseSpec]:
        texts = self.event if isinstance(self.event, Mapping) else {"event": self.event}
        if not texts:
            raise FormulaError("`event` must hold at least one formula.")
        names = [str(name) for name in texts]
        baselines = _per_name("baseline", self.baseline, names, "spline")
        knots = _per_name("knots", self.knots, names, None)
        causes = [
            read_cause(name, parse(text, "event"), baseline, own, markers, self.time, self.association)
            for name, text, baseline, own in zip(names, texts.values(), baselines, knots, strict=True)
        ]
        if len({(cause.survival.time, cause.survival.entry, cause.survival.right) for cause in causes}) > 1:
            raise FormulaError(
                "Competing causes must have the same times in `Surv()`, and differ only in their status."
            )
        if self.association:
            check_all_mentioned([cause.formula for cause in causes], markers)
        return causes
