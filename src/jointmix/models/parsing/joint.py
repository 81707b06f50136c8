"""The arguments of `joint`, parsed and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jointmix.errors import FormulaError, check_choice, spelled
from jointmix.formula.breaks import check_defined_between_visits
from jointmix.formula.parse import Formula, parse
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.likelihood.families.own import OwnFamily
from jointmix.models.parsing.events import EventArguments, per_name
from jointmix.models.parsing.family_names import family_names, read_family
from jointmix.models.parsing.submodels import SideFormulas, read_submodel
from jointmix.models.spec import BY_CLASS, Spec
from jointmix.models.submodel import SubmodelSpec


def _default_name(formula: Formula) -> str:
    return next(iter(formula.response.variables), "marker") if formula.response else "marker"


def named_markers(markers: str | Sequence[str] | Mapping[str, str]) -> list[tuple[str, Formula]]:
    if isinstance(markers, Mapping):
        return [(str(name), parse(text, "markers")) for name, text in markers.items()]
    texts = markers if isinstance(markers, list | tuple) else [markers]
    formulas = [parse(text, "markers") for text in texts]
    return [(_default_name(formula), formula) for formula in formulas]


@dataclass(frozen=True, kw_only=True)
class JointArguments(EventArguments):
    markers: str | Sequence[str] | Mapping[str, str]
    family: str | OwnFamily | Mapping[str, str | OwnFamily] = "gaussian"
    link: str | Mapping[str, str] | None = None
    dispersion: str | Mapping[str, str] | None = None
    zero_inflation: str | Mapping[str, str] | None = None
    hurdle: str | Mapping[str, str] | None = None
    residual: str | Mapping[str, str] | None = None
    covariance: str = "full"
    after_event: str = "error"
    association: bool = True
    method: str = "ml"

    FORMULAS = ("markers", "event", "dispersion", "zero_inflation", "hurdle", "membership")

    def parsed(self) -> Spec:
        clusters = ClusterTerms(self.cluster)
        formulas = {
            name: each_formula(clusters.taken_from, getattr(self, name)) for name in ("markers", "event")
        }
        given = replace(self, **formulas, cluster=clusters.column)
        given._check_options()
        spec = given._spec(
            given._markers(),
            given.association,
            covariance=given.covariance,
            subject=given.id,
            after_event=given.after_event,
            two_stage=given.method == "two-stage",
            written=vars(replace(given, family=family_names(given.family))),
        )
        if spec.two_stage and any(cause.frailty for cause in spec.causes):
            raise FormulaError("A two-stage fit has nothing to plug in for a frailty. Drop `method`.")
        if spec.two_stage and spec.has_jumps:
            raise FormulaError("A two-stage fit is not offered under a Cox baseline. Drop `method`.")
        return spec

    def _check_options(self) -> None:
        check_choice("covariance", self.covariance, ("full", "by_marker", "separate", BY_CLASS))
        check_choice("after_event", self.after_event, ("error", "drop"))
        check_choice("method", self.method, ("ml", "two-stage"))
        if self.association not in (True, False):
            raise FormulaError(f"`association` must be true or false, not {self.association!r}.")
        if not isinstance(self.id, str | None):
            raise FormulaError("`id` must name a column.")
        if not isinstance(self.time, str):
            raise FormulaError("`time` must be the name of the column that holds the visit times.")

    def _markers(self) -> list[SubmodelSpec]:
        named = named_markers(self.markers)
        if not named:
            raise FormulaError("`markers` must hold at least one formula. For events alone, use `survival`.")
        names = [name for name, _ in named]
        options = zip(
            per_name("family", self.family, names, "gaussian"),
            per_name("link", self.link, names, None),
            *(per_name(option, getattr(self, option), names, None) for option in SideFormulas._fields),
            strict=True,
        )
        specs = [
            read_submodel(name, formula, read_family(family, link), SideFormulas(*others), named=True)
            for (name, formula), (family, link, *others) in zip(named, options, strict=True)
        ]
        for spec in specs:
            if not (spec.formula.random or (self.classes and self.id)):
                raise FormulaError(
                    f"The marker `{spec.formula.text}` has no random term. Add one, such as `(1 | id)`."
                    + " For classes without random effects, name the subjects with `id`." * bool(self.classes)
                )
            self._check_residual(spec)
            check_defined_between_visits(spec.factors, self.time)
        return specs

    def _check_residual(self, marker: SubmodelSpec) -> None:
        if (residual := marker.residual) is None:
            return
        groups = [term.group for term in marker.formula.random] or [(str(self.id),)]
        group = residual.group if residual.group in groups else groups[0]
        position = residual.position
        on_clock = position.operation == "column" and position.value.casefold() == self.time.casefold()
        if not (residual.correlation.continuous and on_clock and residual.group == group):
            raise FormulaError(
                f"A marker is followed in continuous time, so the only structure for its residuals is "
                f"`car1({spelled(self.time)} | {':'.join(map(spelled, group))})`, not `{residual.text}`."
            )
