"""What a model is, before it has seen any data. `glmm` and `joint` both parse into this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product
from jointmix.models.events.baselines import BASELINES
from jointmix.models.events.graph import Graph
from jointmix.models.events.links import Link, covariates_in, reads
from jointmix.models.events.survival import Survival
from jointmix.models.predictor import FRAILTY, MEMBERSHIP, PredictorSpec
from jointmix.models.submodel import SubmodelSpec

#: The state that every subject starts in.
AT_RISK = "at risk"
#: What the ids are called where each row is a subject.
ROW = "row"
#: No formula can name this clock.
NO_CLOCK = "`time`"
KENWARD_ROGER = "kenward-roger"
#: The factor that `classes` adds, and the `covariance` that gives each class its own.
LATENT, BY_CLASS = "latent", "by_class"


@dataclass(frozen=True)
class CauseSpec:
    """A kind of event: its hazard, and the states that it leaves and enters."""

    name: str
    formula: Formula
    survival: Survival
    terms: tuple[Product, ...]
    links: dict[Expression, Link]
    strata: tuple[Expression, ...]
    baseline: str
    knots: list[float] | None
    leaves: str
    enters: str
    #: Whether its baseline counts from the subject's last such event or change of state.
    reset: bool = False

    @property
    def selects_entrants(self) -> bool:
        """Whether a late entrant is known not to have had it. A reset clock starts only at entry."""
        return not (self.reset or self.leaves == self.enters)

    @property
    def strata_label(self) -> str:
        return ":".join(part.label for part in self.strata)

    @cached_property
    def linking(self) -> list[Expression]:
        """The factors that are links, or functions of them."""
        return list(
            dict.fromkeys(factor for term in self.terms for factor in term if reads(factor, self.links))
        )

    @cached_property
    def curved(self) -> bool:
        """Whether its log hazard is not linear in the links."""
        return any(factor not in self.links for factor in self.linking) or any(
            sum(factor in self.links for factor in term) > 1 for term in self.terms
        )

    def is_steady(self, clock: str) -> bool:
        """Whether, but for its baseline, its hazard changes only in steps."""
        return clock not in self.variables and all(link.kind.by_effect for link in self.links.values())

    @property
    def frailty(self) -> PredictorSpec | None:
        if not self.formula.random:
            return None
        alone = replace(self.formula, response=None, terms=(), offsets=())
        return PredictorSpec(FRAILTY, alone, self.name, f"{self.name}: ")

    @cached_property
    def factors(self) -> list[Expression]:
        """All that are read from covariates."""
        plain = [part for term in self.terms for factor in term for part in covariates_in(factor, self.links)]
        return [*plain, *self.formula.offsets, *self.strata, *(self.frailty.factors if self.frailty else ())]

    @property
    def variables(self) -> dict[str, Expression]:
        return {key: column for factor in self.factors for key, column in factor.variables.items()}


@dataclass(frozen=True)
class Spec:
    submodels: Sequence[SubmodelSpec]
    causes: Sequence[CauseSpec] = ()
    #: Which formulas' effects may be correlated: all (`full`), each submodel's (`by_marker`) or none.
    covariance: str = "full"
    reml: bool = False
    df: str = "auto"
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    #: The rest concern follow-up. `time` names the clock in formulas.
    time: str = ""
    #: The column of ids, unless it is the one grouping factor or each row is a subject.
    subject: str | None = None
    #: The column of a grouping factor above the subjects.
    centre: str | None = None
    #: The column with the state that each row is spent in.
    state: str | None = None
    origin: float | None = None
    after_event: str = "error"
    delayed_entry: str = "marginal"
    association: bool = True
    #: Whether the hazards are fitted after the responses, with predicted effects plugged in.
    two_stage: bool = False
    #: Whether the visits came as one table a marker; None in a saved model that does not say.
    marker_tables: bool | None = None
    #: How many latent classes were asked for, if any; and with several, the formula for their log odds.
    classes: int = 0
    membership: Formula | None = None
    #: The arguments as the user gave them, for messages.
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """Each grouping factor's name, with the columns that make it, in the order of the formulas."""
        predictors = [predictor for submodel in self.submodels for predictor in submodel.predictors]
        predictors += [cause.frailty for cause in self.causes if cause.frailty]
        return {":".join(term.group): term.group for one in predictors for term in one.formula.random}

    @cached_property
    def all_groupings(self) -> dict[str, tuple[str, ...]]:
        """With those whose groups are series of correlated residuals, or a GLMM's members of classes."""
        series = {one.residual.factor: one.residual.group for one in self.submodels if one.residual}
        members = {self.subject: (self.subject,)} if self.subject and not self.causes else {}
        return self.groupings | series | members

    @cached_property
    def of_membership(self) -> list[PredictorSpec]:
        """The predictor of a class's log odds, if there is one."""
        return [PredictorSpec(MEMBERSHIP, self.membership, MEMBERSHIP)] if self.membership else []

    @property
    def beside_visits(self) -> list[SubmodelSpec | PredictorSpec]:
        """The parts whose covariates are looked for among the visits first."""
        return [*self.submodels, *self.of_membership]

    @property
    def supplied(self) -> set[str]:
        """The names in formulas that are read from no column."""
        return {self.time, LATENT} if self.membership else {self.time}

    @property
    def id(self) -> str:
        """The column that tells whose follow-up a row belongs to."""
        return self.subject or next((name for name in self.groupings if name != self.centre), ROW)

    @property
    def numbers_rows(self) -> bool:
        """Whether there is no such column, and each row is a subject."""
        return not (self.subject or self.groupings.keys() - {self.centre})

    @cached_property
    def graph(self) -> Graph:
        return Graph.of([(cause.leaves, cause.enters) for cause in self.causes])

    @cached_property
    def has_history(self) -> bool:
        """Whether follow-up can go on after an event."""
        return self.state is not None or not self.graph.terminal.all()

    @property
    def has_jumps(self) -> bool:
        return any(BASELINES[cause.baseline].has_jumps for cause in self.causes)

    @property
    def from_origin(self) -> bool:
        """Whether survival up to entry counts. With nothing latent in a hazard it would cancel."""
        selects = any(cause.selects_entrants for cause in self.causes)
        latent = self.links_effects or self.membership is not None
        return self.delayed_entry == "marginal" and latent and selects and not self.two_stage

    @property
    def links_effects(self) -> bool:
        """Whether a hazard may depend on random effects."""
        return (self.association and bool(self.submodels)) or any(cause.frailty for cause in self.causes)

    @property
    def parts(self) -> list[SubmodelSpec | CauseSpec]:
        return [*self.submodels, *self.causes]

    @property
    def linear(self) -> bool:
        """Whether the whole likelihood is that of a normal distribution."""
        return not self.causes and all(one.linear for one in self.submodels)
