"""What a finer rule, or a finer time grid, changes in a pass."""

import numpy as np

from jointmix.estimation.certificate import NO_DISCREPANCY, Discrepancy, compare
from jointmix.estimation.objective import Objective, Pass
from jointmix.likelihood.scheme import Scheme


def unsigned(objective: Objective, at: Pass, finer: Pass) -> Discrepancy:
    """Errors of opposite sign in different subjects may cancel by luck, so they are added unsigned."""
    error = compare(at, finer, objective.watched(at))
    return error._replace(llf=np.inf if np.isnan(finer.change) else finer.change)


def checked(objective: Objective, at: Pass, scheme: Scheme, bump: int) -> tuple[Pass, Discrepancy]:
    """The same pass on a finer time grid and `bump` rungs up, and how much it differs."""
    finer = objective.finer_in_time(at.working)
    if finer is objective and not (bump and finer.rank):
        return at, NO_DISCREPANCY
    check = finer.evaluate(at.working, scheme, at.states, bump)
    return check, unsigned(objective, at, check)


def faint_error(objective: Objective, at: Pass, scheme: Scheme) -> Discrepancy:
    """It hardly depends on the other directions' rule, so it is found on the lowest rung."""
    if not scheme.faint:
        return NO_DISCREPANCY
    finer = objective.difference_on_lowest_rung(at, scheme, scheme.with_finer_faint())
    return unsigned(objective, at, finer)
