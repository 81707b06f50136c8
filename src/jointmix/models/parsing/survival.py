"""The arguments of `survival`, parsed and checked."""

from dataclasses import dataclass, replace

from jointmix.errors import FormulaError
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.models.parsing.events import EventArguments
from jointmix.models.spec import NO_CLOCK, Spec


@dataclass(frozen=True, kw_only=True)
class SurvivalArguments(EventArguments):
    time: str = NO_CLOCK

    FORMULAS = ("event", "membership")

    def parsed(self) -> Spec:
        clusters = ClusterTerms(self.cluster)
        event = each_formula(clusters.taken_from, self.event)
        given = replace(self, event=event, cluster=clusters.column)
        if not (isinstance(self.id, str | None) and isinstance(self.time, str)):
            raise FormulaError("`id` must name a column, and `time` must be the clock's name in formulas.")
        spec = given._spec([], True, subject=self.id, written=vars(given))
        if any(variable.carried for cause in spec.causes for variable in cause.variables.values()):
            raise FormulaError(
                "`carry()` reads visits. Here a covariate changes with the start/stop rows; drop it."
            )
        return spec
