"""In a large study, one block shows how fine the rules of all must be.

It only spares work. A fit checks every contribution afterwards, and refines whatever the pilot misjudged.
"""

import math
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.certificate import Discrepancy
from jointmix.estimation.checking import checked, unsigned
from jointmix.estimation.objective import Objective, Pass
from jointmix.likelihood.block import Block
from jointmix.likelihood.scheme import Scheme

# With fewer, the pilot would cost more than it saves.
_LEAST_BLOCKS = 6
# Above this rung, it is cheaper for each contribution to find its own.
_HIGHEST_COMMON = 2
# The shares of the tolerance: that one rung for all may take; that a threshold aims at; and that is too near.
_COMMON_SHARE, _AIMED_SHARE, _RISKY_SHARE = 0.55, 0.25, 0.9
_MOST_LOOSENING = 6.0
# A rung that is enough for a smaller share of the contributions is skipped.
_FEW_CONTRIBUTIONS = 0.15


class Plan(NamedTuple):
    #: For one contribution.
    threshold: float
    #: The rung that all start on, and whether they climb from it.
    lowest: int = 0
    climbs: bool = True
    finer_in_time: bool = False


def _is_curved(block: Block) -> bool:
    return bool(block.rows.curved)


class _Pilot:
    def __init__(self, whole: Objective, working: Array, scheme: Scheme, tolerance: float) -> None:
        self.part = whole.thinned(1)
        self.working, self.scheme, self.tolerance = working, scheme, tolerance
        self.ladder = scheme.ladder(whole.rank)
        # A bias stays as it is while standard errors shrink.
        self.magnification = math.sqrt(whole.n_subjects / self.part.n_subjects)

    def share(self, error: Discrepancy) -> float:
        """That the whole study would have."""
        error = error._replace(shift=error.shift * self.magnification)
        return error.share_of(self.tolerance, self.part.n_subjects)

    def needs_finer_time(self, at: Pass, of_rungs: float) -> bool:
        in_time = self.share(checked(self.part, at, self.scheme, 0)[1])
        return of_rungs < in_time < math.inf and of_rungs + in_time > _RISKY_SHARE

    def one_rung(self, threshold: float) -> Plan | None:
        """Only climbing finds a second mode, so this is for integrands that cannot have one."""
        part, first = self.part, self.ladder.first_trusted
        if self.scheme.wide or any(part.pool.run(_is_curved, part.blocks)):
            return None
        at = part.evaluate(self.working, self.scheme, part.on_rung(first))
        for rung in range(first, min(_HIGHEST_COMMON + 1, self.ladder.top)):
            finer = part.evaluate(self.working, self.scheme, part.on_rung(rung + 1, at.states))
            if (share := self.share(unsigned(part, at, finer))) <= _COMMON_SHARE:
                return Plan(threshold, rung, False, self.needs_finer_time(at, share))
            at = finer
        return None

    def own_rungs(self, threshold: float) -> Plan:
        """The usual threshold allows for errors that all have one sign, which they seldom do."""
        part = self.part
        states, _, counts = part.choose_rungs(self.working, part.states, self.scheme, threshold)
        at = part.evaluate(self.working, self.scheme, states)
        share = self.share(unsigned(part, at, part.evaluate(self.working, self.scheme, at.states, 1)))
        loosening = min(max(_AIMED_SHARE / max(share, 1e-12), 1), _MOST_LOOSENING)
        common = int(np.searchsorted(np.cumsum(counts), _FEW_CONTRIBUTIONS * counts.sum()))
        lowest = min(common, self.ladder.first_trapezoid - 1)
        return Plan(threshold * loosening, lowest, True, self.needs_finer_time(at, share * loosening))


def planned(objective: Objective, working: Array, scheme: Scheme, tolerance: float, threshold: float) -> Plan:
    if len(objective.blocks) < _LEAST_BLOCKS or objective.nested or not objective.rank:
        return Plan(threshold)
    pilot = _Pilot(objective, working, scheme, tolerance)
    return pilot.one_rung(threshold) or pilot.own_rungs(threshold)
