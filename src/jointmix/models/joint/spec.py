"""The arguments of a joint model, parsed and checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from jointmix.errors import FormulaError, check_choice, choices, first_few, spelled
from jointmix.formula.breaks import check_defined_between_visits, check_no_instants
from jointmix.formula.expression import Expression
from jointmix.formula.functions import WHOLE_TERMS
from jointmix.formula.parse import Formula, Product, parse
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.models.family_names import read_family
from jointmix.models.joint.baselines import BASELINES, WITH_KNOTS
from jointmix.models.joint.links import Link, check_all_mentioned, default_links, links_in
from jointmix.models.joint.survival import Survival
from jointmix.models.regression import RegressionSpec, with_intercept

_OWN_PARTS = ("baseline", "random", "dispersion", "threshold")
_MOST_KNOTS = 200
#: For JM's methods, and other names in use.
_OUR_BASELINES = {
    **{
        f"{theirs}-ph-{rule}": f"Write baseline={ours!r}."
        for theirs, ours in (("weibull", "weibull"), ("spline", "bspline"), ("piecewise", "piecewise"))
        for rule in ("gh", "agh")
    },
    "constant": "Write baseline='exponential'.",
    "cox": "An unspecified baseline is not offered.",
}


@dataclass(frozen=True)
class CauseSpec:
    name: str
    formula: Formula
    survival: Survival
    terms: tuple[Product, ...]
    links: dict[Expression, Link]
    strata: tuple[Expression, ...]
    knots: list[float] | None

    @property
    def factors(self) -> list[Expression]:
        """All that are read from covariates."""
        plain = [factor for term in self.terms for factor in term if factor not in self.links]
        return [*plain, *self.formula.offsets, *self.strata]

    @property
    def variables(self) -> dict[str, Expression]:
        return {key: column for factor in self.factors for key, column in factor.variables.items()}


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


@dataclass(frozen=True)
class JointSpec:
    markers: str | Sequence[str] | Mapping[str, str]
    event: str | Mapping[str, str]
    time: str
    family: str | Mapping[str, str] = "gaussian"
    link: str | Mapping[str, str] | None = None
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

    FORMULAS = ("markers", "event")

    def __post_init__(self) -> None:
        clusters = ClusterTerms(self.cluster)
        for field in self.FORMULAS:
            object.__setattr__(self, field, each_formula(clusters.taken_from, getattr(self, field)))
        object.__setattr__(self, "cluster", clusters.column)
        check_choice("df", self.df, ("auto", "normal"))
        check_choice("covariance", self.covariance, ("full", "by_marker"))
        check_choice("after_event", self.after_event, ("error", "drop"))
        check_choice("delayed_entry", self.delayed_entry, ("marginal", "conditional"))
        check_choice("method", self.method, ("ml", "two-stage"))
        if self.association not in (True, False):
            raise FormulaError(f"`association` must be true or false, not {self.association!r}.")
        if not isinstance(self.time, str):
            raise FormulaError("`time` must be the name of the column that holds the visit times.")
        if self.origin is not None and not (isinstance(self.origin, Real) and math.isfinite(self.origin)):
            raise FormulaError(f"`origin` must be a number, not {self.origin!r}.")
        names = [
            *(marker.name for marker in self.marker_specs),
            *(cause.name for cause in self.causes),
            *_OWN_PARTS,
        ]
        if twice := [name for name in names if names.count(name) > 1]:
            argument = "markers" if twice[0] in names[: len(self.marker_specs)] else "event"
            raise FormulaError(
                f"The name `{twice[0]}` is taken by another marker, event or part of the results. "
                f"Give `{argument}` as a mapping from names of your own to formulas."
            )
        _ = self.id

    @cached_property
    def marker_specs(self) -> list[RegressionSpec]:
        named = named_markers(self.markers)
        if not named:
            raise FormulaError("`markers` must hold at least one formula.")
        names = [name for name, _ in named]
        families = zip(
            _per_name("family", self.family, names, "gaussian"),
            _per_name("link", self.link, names, None),
            strict=True,
        )
        specs = [
            RegressionSpec(name, formula, read_family(*family))
            for (name, formula), family in zip(named, families, strict=True)
        ]
        for spec in specs:
            if not spec.formula.random:
                raise FormulaError(
                    f"The marker `{spec.formula.text}` has no random term. Add one, such as `(1 | id)`."
                )
            check_defined_between_visits(spec.factors, self.time)
        return specs

    @cached_property
    def id(self) -> str:
        groups = {term.group for marker in self.marker_specs for term in marker.formula.random}
        if len(groups) > 1 or len(next(iter(groups))) > 1:
            raise FormulaError(
                "Every random term of a joint model must be grouped by the one subject id, but the markers "
                f"use {first_few(sorted(':'.join(group) for group in groups))}. "
                "Random effects of centres are not offered; `strata()` gives each centre a baseline, and "
                "`cluster=` allows for centres in the standard errors."
            )
        return next(iter(groups))[0]

    @cached_property
    def causes(self) -> list[CauseSpec]:
        texts = self.event if isinstance(self.event, Mapping) else {"event": self.event}
        if not texts:
            raise FormulaError("`event` must hold at least one formula.")
        names = [str(name) for name in texts]
        kinds, knots = (
            _per_name("baseline", self.baseline, names, "spline"),
            _per_name("knots", self.knots, names, None),
        )
        causes = [
            self._cause(name, parse(text, "event"), _read_knots(kind, given))
            for name, text, kind, given in zip(names, texts.values(), kinds, knots, strict=True)
        ]
        if len({(cause.survival.time, cause.survival.entry, cause.survival.right) for cause in causes}) > 1:
            raise FormulaError(
                "Competing causes must have the same times in `Surv()`, and differ only in their status."
            )
        if self.association:
            markers = [marker.name for marker in self.marker_specs]
            check_all_mentioned([cause.formula for cause in causes], markers)
        return causes

    @property
    def parts(self) -> list[RegressionSpec | CauseSpec]:
        return [*self.marker_specs, *self.causes]

    def baseline_of(self, cause: str) -> str:
        return self.baseline.get(cause, "spline") if isinstance(self.baseline, Mapping) else self.baseline

    def _cause(self, name: str, formula: Formula, knots: list[float] | None) -> CauseSpec:
        markers = [marker.name for marker in self.marker_specs]
        if formula.random:
            raise FormulaError(
                f"The event formula `{formula.text}` cannot have a random term: a frailty of its own is not "
                f"offered. If you mean the marker's random effects, write `ranef({spelled(markers[0])})`."
            )
        stratified = [term for term in formula.terms if any(factor.operation == "strata" for factor in term)]
        if any(len(term) > 1 or not term[0].arguments or term[0].keywords for term in stratified):
            raise FormulaError(
                f"In `{formula.text}`, `strata(...)` must list columns and be a term of its own."
            )
        terms = [term for term in with_intercept(formula.terms) if term not in stratified]
        links = links_in(terms, markers)
        if any(sum(factor in links for factor in term) > 1 for term in terms):
            raise FormulaError(
                f"In `{formula.text}`, a link can be multiplied by covariates, but not by another link."
            )
        if not links:
            links = default_links(formula, markers)
            terms += [(factor,) for factor in links]
        if not self.association:
            terms = [term for term in terms if not any(factor in links for factor in term)]
        strata = tuple(part for term in stratified for part in term[0].arguments)
        if wide := [part.label for part in strata if part.operation in WHOLE_TERMS]:
            raise FormulaError(f"`{wide[0]}` gives several columns, so it cannot be inside `strata()`.")
        cause = CauseSpec(
            name,
            formula,
            Survival.of(formula),
            tuple(terms),
            links if self.association else {},
            strata,
            knots,
        )
        for factor in cause.factors:
            factor.check_functions()
        check_defined_between_visits(cause.factors, self.time)
        check_no_instants(cause.factors, self.time)
        for exit in filter(None, (cause.survival.time, cause.survival.right)):
            own = exit.variables.keys() - {
                self.time,
                *(cause.survival.entry.variables if cause.survival.entry else ()),
            }
            if len(own) == 1 and own <= cause.variables.keys():
                raise FormulaError(
                    f"`{own.pop()}` is the outcome, so it cannot be a covariate of its own hazard. For an "
                    f"effect that changes with time, use the clock `{self.time}`."
                )
        if any(self.time in part.variables for part in strata):
            raise FormulaError(
                f"`strata()` cannot depend on `{self.time}`; the baseline already changes with time."
            )
        return cause


def _read_knots(kind: str, knots: Any) -> list[float] | None:
    check_choice("baseline", kind, BASELINES, _OUR_BASELINES)
    if knots is None:
        return None
    if kind not in WITH_KNOTS:
        raise FormulaError(
            f"A {kind} baseline has no knots. Drop `knots`, or choose from: {first_few(WITH_KNOTS)}."
        )
    if np.ndim(knots) != 1 or len(knots) > _MOST_KNOTS or not all(isinstance(knot, Real) for knot in knots):
        raise FormulaError(
            f"`knots` must be a list of at most {_MOST_KNOTS} times, such as [3, 7], not {knots!r}."
        )
    return sorted({float(knot) for knot in knots})
