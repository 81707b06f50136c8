"""The forward equations of a process whose hazards are known, on a grid of time steps.

Within a step the hazards are in fixed proportions, and those who enter a state do so evenly. Where a hazard
depends on the time since then, they stay apart as that step's *cohort*. Cohort 0 is the present spell.
"""

import math
from typing import NamedTuple

from jointmix.arrays import Array, Indices, Mask
from jointmix.likelihood.kernels.compiling import inline, kernel

_MOST_MOVES_A_STEP = 2_000
_NOBODY = 1e-13


class Chain(NamedTuple):
    """By cause. One that `moves` nobody is only counted; one that `restarts` has a clock for each cohort."""

    leaves: Indices
    enters: Indices
    moves: Mask
    restarts: Mask


class Integrals(NamedTuple):
    """Of one subject's hazards over each step."""

    #: (points, steps, causes), on the present clocks.
    present: Array
    #: On a new clock they are `relative`, shaped alike, times `baseline`, (steps, cohorts, causes). The
    #: cohort that enters in a step has twice its mean integral there, as if it had had the whole step.
    relative: Array
    baseline: Array


class Scratch(NamedTuple):
    mass: Array  # (cohorts, states)
    arrivals: Array  # (states,)
    hazards: Array  # (causes,)


@inline
def _fill(
    chain: Chain, given: Integrals, point: int, step: int, cohort: int, state: int, hazards: Array
) -> float:
    """The integrals for a cohort in a state, and the sum of those that move it."""
    total = 0.0
    for cause in range(len(hazards)):
        if chain.leaves[cause] != state:
            hazards[cause] = 0.0
        elif cohort > 0 and chain.restarts[cause]:
            hazards[cause] = given.relative[point, step, cause] * given.baseline[step, cohort, cause]
        else:
            hazards[cause] = given.present[point, step, cause]
        if chain.moves[cause]:
            total += hazards[cause]
    return total


@inline
def _mean_survival(total: float) -> float:
    return -math.expm1(-total) / total if total > 1e-8 else 1.0 - total / 2


@inline
def _spend(chain: Chain, exposure: float, scratch: Scratch, counts: Array, point: int, step: int) -> None:
    for cause in range(len(scratch.hazards)):
        flow = exposure * scratch.hazards[cause]
        counts[point, step, cause] += flow
        if chain.moves[cause]:
            scratch.arrivals[chain.enters[cause]] += flow


@inline
def _settle(
    chain: Chain, given: Integrals, point: int, step: int, cohort: int, scratch: Scratch, counts: Array
) -> None:
    """Those who arrive may move on within the step."""
    arrivals = scratch.arrivals
    for _ in range(_MOST_MOVES_A_STEP):
        moving = False
        for state in range(len(arrivals)):
            arrived = arrivals[state]
            if arrived > _NOBODY:
                moving = True
                arrivals[state] = 0.0
                total = _fill(chain, given, point, step, cohort, state, scratch.hazards)
                staying = _mean_survival(total)
                scratch.mass[cohort, state] += arrived * staying
                exposure = (1 - staying) / total if total > 1e-5 else 0.5 - total / 6
                _spend(chain, arrived * exposure, scratch, counts, point, step)
        if not moving:
            break
    for state in range(len(arrivals)):
        scratch.mass[cohort, state] += arrivals[state]
        arrivals[state] = 0.0


@kernel
def follow(
    chain: Chain, given: Integrals, start: int, scratch: Scratch, occupied: Array, counts: Array
) -> None:
    """`occupied` (points, steps, states) gains each step's end, and `counts` the events within it."""
    mass = scratch.mass
    for point in range(len(occupied)):
        for cohort in range(len(mass)):
            for state in range(mass.shape[1]):
                mass[cohort, state] = 0.0
        mass[0, start] = 1.0
        for step in range(occupied.shape[1]):
            newest = min(step + 1, len(mass) - 1)
            for cohort in range(max(newest, 1)):
                for state in range(mass.shape[1]):
                    if mass[cohort, state] > 0:
                        total = _fill(chain, given, point, step, cohort, state, scratch.hazards)
                        exposure = mass[cohort, state] * _mean_survival(total)
                        mass[cohort, state] -= exposure * total
                        _spend(chain, exposure, scratch, counts, point, step)
            _settle(chain, given, point, step, newest, scratch, counts)
            for cohort in range(newest + 1):
                for state in range(mass.shape[1]):
                    occupied[point, step, state] += mass[cohort, state]
