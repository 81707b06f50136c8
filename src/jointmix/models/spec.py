"""What a model is, before it has seen any data. `glmm` and `joint` both parse into this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product
from jointmix.models.events.links import Link
from jointmix.models.events.survival import Survival
from jointmix.models.submodel import SubmodelSpec

#: The state that every subject starts in.
AT_RISK = "at risk"
KENWARD_ROGER = "kenward-roger"


@dataclass(frozen=True)
class CauseSpec:
    """A kind of event: its hazard, and the state that it ends. It enters the state that has its name."""

    name: str
    formula: Formula
    survival: Survival
    terms: tuple[Product, ...]
    links: dict[Expression, Link]
    strata: tuple[Expression, ...]
    baseline: str
    knots: list[float] | None
    leaves: str = AT_RISK

    @property
    def factors(self) -> list[Expression]:
        """All that are read from covariates."""
        plain = [factor for term in self.terms for factor in term if factor not in self.links]
        return [*plain, *self.formula.offsets, *self.strata]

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
    origin: float | None = None
    after_event: str = "error"
    delayed_entry: str = "marginal"
    association: bool = True
    #: Whether the hazards are fitted after the responses, with predicted effects plugged in.
    two_stage: bool = False
    #: Whether the visits came as one table a marker; None in a saved model that does not say.
    marker_tables: bool | None = None
    #: The arguments as the user gave them, for messages.
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """Each grouping factor's name, with the columns that make it, in the order of the formulas."""
        predictors = (predictor for submodel in self.submodels for predictor in submodel.predictors)
        return {":".join(term.group): term.group for one in predictors for term in one.formula.random}

    @cached_property
    def all_groupings(self) -> dict[str, tuple[str, ...]]:
        """With those whose groups are series of correlated residuals."""
        return self.groupings | {
            one.residual.factor: one.residual.group for one in self.submodels if one.residual
        }

    @property
    def id(self) -> str:
        """The column that tells whose follow-up a row belongs to."""
        return next(iter(self.groupings))

    @property
    def parts(self) -> list[SubmodelSpec | CauseSpec]:
        return [*self.submodels, *self.causes]

    @property
    def linear(self) -> bool:
        """Whether the whole likelihood is that of a normal distribution."""
        return not self.causes and all(one.linear for one in self.submodels)
