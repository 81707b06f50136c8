"""The data of a fit, kept for what is computed afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from jointmix.arrays import Array
from jointmix.data.dropped import Dropped
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Held
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import Block, Posterior, State
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Study
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.stages import MarkerStage
from jointmix.models.model import Estimates, Model


def _posteriors(natural: Array, scheme: Scheme, block: Block, state: State) -> list[Posterior]:
    return block.posteriors(natural, scheme, state)


def _subject_values(natural: Array, scheme: Scheme, block: Block, state: State) -> Array:
    return block.by_subject(
        block.valuer(natural, scheme, state)(state.levels) + block.constants(natural, state)
    )


class Settled(NamedTuple):
    """A likelihood at the estimates, with rules that meet the tolerance there."""

    objective: Objective
    scheme: Scheme
    states: list[Held]
    natural: Array

    @classmethod
    def of(cls, objective: Objective, request: Request, working: Array) -> "Settled":
        return cls(objective, *Fitter(objective, request).accurate(working), objective.natural(working))

    def run(self, function: Callable[[Array, Scheme, Block, State], Any]) -> list[Any]:
        return self.objective.pool.run(
            partial(function, self.natural, self.scheme), self.objective.blocks, self.states
        )

    def posteriors(self) -> list[list[Posterior]]:
        """By chunk, then by grouping factor."""
        return self.run(_posteriors)

    def subject_values(self) -> list[Array]:
        """By chunk, each subject's log-likelihood."""
        return self.run(_subject_values)


@dataclass(frozen=True)
class Training:
    """Blocks are the bulk of a fit's memory, so they are built again only if something needs them."""

    estimates: Estimates[Model]
    study: Study
    request: Request
    time_level: int
    dropped: Sequence[Dropped]
    #: The user's row labels, if the table was here and not spread over a cluster.
    row_names: Any

    @cached_property
    def objective(self) -> Objective:
        return Objective.build(
            self.estimates.model, self.study.pool, self.study.chunks, self.time_level, self.estimates.natural
        )

    @cached_property
    def given_all(self) -> Settled:
        return Settled.of(self.objective, self.request, self.estimates.working)

    @cached_property
    def given_markers(self) -> Settled:
        model = self.estimates.model
        if not isinstance(model, JointModel):
            return self.given_all
        objective = Objective.build(
            MarkerStage(model), self.study.pool, self.study.chunks, 0, self.estimates.natural
        )
        return Settled.of(objective, self.request, self.estimates.working)
