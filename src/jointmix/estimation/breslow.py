"""The likelihood at its maximum over a Cox baseline's jumps, for any values of the parameters.

Given the posteriors, a jump is its events over its risk set, as in Breslow's estimate. But the posteriors
move with the jumps, which slows that iteration and takes from the information. The blocks give that effect
exactly for the stretches, each of which scales many jumps together. That is enough for Newton's method;
`jump_information` adds the rest, for standard errors.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, added, group_sums
from jointmix.estimation.pool import Held, Pool
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.jumps import Changes, JumpTimes, Weighting
from jointmix.likelihood.parameters import Parameters, Point
from jointmix.likelihood.scheme import Scheme

_MOST_PASSES = 30
# The squared length of the jumps' last step, in standard errors: at most this, or a share of the parameters'.
_SETTLED, _SHARE, _LONGEST = 1e-4, 0.5, 2.0
# A weight of zero would leave no trace of its row's hazard.
_LEAST_WEIGHT = 1e-100
# A step has overshot if it lost more than a coarse rule might.
_RULE_ERROR = 1.0
_LONGEST_LOG = 20.0
_LEAST_SHARE_SEEN = 1e-3


class Baselines(NamedTuple):
    """The jumps of a model's hazards, in turn."""

    times: JumpTimes
    #: For each hazard, how many it has; and their sizes as the model has them.
    counts: Sequence[int]
    sizes: Array

    @property
    def slots(self) -> Array:
        return np.unique(self.times.slot)

    def weightings(self, block: Block) -> dict[int, Weighting]:
        firsts = np.cumsum([0, *self.counts])
        own = zip(block.rows.weightings.items(), firsts, strict=False)
        return {index: one.after(first) for (index, one), first in own}


class Jumps(NamedTuple):
    """At some working parameters."""

    baselines: Baselines
    working: Array
    sizes: Array
    running_sums: Array
    #: Of their logs: the short step that is left to their maximum, and its slopes in those parameters.
    step: Array
    slopes: Array
    #: The weighted number of events at each, and the information on the stretches at those parameters.
    events: Array
    information: Array

    def moved(self, working: Array, log_factors: Array) -> "Jumps":
        sizes = self.sizes * np.exp(np.clip(log_factors, -_LONGEST_LOG, _LONGEST_LOG))
        return self._replace(
            working=working, sizes=sizes, running_sums=self.baselines.times.running_sums(sizes[:, None])
        )

    def expected_at(self, working: Array) -> "Jumps":
        found = self.moved(working, self.step + self.slopes @ (working - self.working))
        return found._replace(step=0 * self.step)


def _weights(jumps: Jumps, weighting: Weighting) -> Array:
    weights = weighting.weights(jumps.running_sums)[:, 0]
    return np.where(np.abs(weights) < _LEAST_WEIGHT, _LEAST_WEIGHT, weights)


def with_jumps(block: Block, state: BlockState) -> Block:
    """The block under the state's jumps, if it has any."""
    if state.jumps is None:
        return block
    sizes = {
        index: _weights(state.jumps, one) for index, one in state.jumps.baselines.weightings(block).items()
    }
    other = copy.copy(block)
    other.rows = block.rows.with_sizes(sizes)
    return other


def _owners(block: Block, index: int) -> Array:
    """The contribution of each of a hazard's rows."""
    return np.repeat(block.unit_contributions, np.diff(block.rows.spans[:, index])[:, 0])


def _events(baselines: Baselines, block: Block, state: BlockState) -> tuple[Array, Array]:
    """Their jumps and weights."""
    own = baselines.weightings(block).items()
    weights = [state.weights[_owners(block, index)[one.event_rows]] for index, one in own]
    return np.concatenate([one.event_jumps for _, one in own]), np.concatenate(weights)


def _rates(block: Block, index: int, row_moments: Array) -> Array:
    """(1 + effects, rows): the weighted posterior means of a set's hazards times ω."""
    rows = block.rows
    first, end = rows.sets[["first_row", "end_row"]][index].tolist() - rows.sets["first_row"][rows.n_gaussian]
    return np.asarray(row_moments[: 1 + rows.n_effects, first:end] / -rows.sizes(index))


class _Sums(NamedTuple):
    value: float
    gradient: Array
    hessian: Array
    change: float
    #: The risk sets' sums of the hazard, and of its slopes in the parameters.
    at_risk: list[Changes]
    #: By event: its jump, and its subject's own part of that first sum.
    event_jumps: Array
    event_rates: Array


def _sums(
    point: Point, scheme: Scheme, bump: int, jumps: Jumps, block: Block, state: BlockState
) -> tuple[BlockState, _Sums]:
    state = state._replace(jumps=jumps)
    block = with_jumps(block, state)
    found = block.derivatives(point, scheme, state._replace(rungs=state.rungs + bump), summed=True)
    assert found.hessian is not None
    assert found.row_moments is not None
    # The first column is room for the hazard itself.
    jacobian = np.pad(
        block.rows.jacobian(point._replace(jacobian=point.jacobian[:, : len(jumps.working)])),
        ((0, 0), (1, 0)),
    )
    at_risk, event_jumps, event_rates = [], [], []
    for index, weighting in jumps.baselines.weightings(block).items():
        rates = _rates(block, index, found.row_moments)
        values = block.rows.row_slopes(index, jacobian, rates)
        values[:, 0] = rates[0]
        at_risk.append(weighting.changes(values))
        event_jumps.append(weighting.event_jumps)
        event_rates.append(rates[0, weighting.event_rows])
    weights = state.weights
    change = float(np.abs(weights) @ np.abs(found.values - state.values))
    sums = _Sums(
        float(weights @ found.values),
        found.scores,
        found.hessian,
        change,
        at_risk,
        np.concatenate(event_jumps),
        np.concatenate(event_rates),
    )
    return state._replace(values=found.values, guesses=found.guesses), sums


def left_with(jumps: Jumps, state: BlockState) -> BlockState:
    return state._replace(jumps=jumps)


class Profiled(NamedTuple):
    value: float
    gradient: Array
    hessian: Array
    change: float
    states: list[Held]


class Step(NamedTuple):
    """Newton's, in the log jumps."""

    #: The likelihood before it, and what is expected after it.
    value: float
    after: Profiled
    #: Where it starts, with the slopes and the information that were found there.
    start: Jumps
    logs: Array
    #: The gradient in them.
    residuals: Array
    #: What differences between the jumps of a stretch were taken to cost the information.
    rough_loss: Array

    @property
    def length(self) -> float:
        """Squared, in standard errors."""
        return float(abs(self.residuals @ self.logs))


def _newton(jumps: Jumps, parts: Sequence[_Sums]) -> Step:
    value, gradient, hessian, change = added([part[:4] for part in parts])
    size = len(jumps.working)
    times, events = jumps.baselines.times, jumps.events
    at_risk = times.at_jumps([one for part in parts for one in part.at_risk])
    present = events > 0
    own = np.bincount(
        np.concatenate([part.event_jumps for part in parts]),
        np.concatenate([part.event_rates for part in parts]),
        len(events),
    )
    # An interpolation that is far off could otherwise empty a risk set, and make the likelihood infinite.
    value += np.nan if (at_risk[present, 0] < own[present] / 2).any() else 0.0
    expected = jumps.sizes * at_risk[:, 0] * present
    means = at_risk[:, 1:] / np.where(present, at_risk[:, 0], np.inf)[:, None]
    value += events[present] @ np.log(jumps.sizes[present])
    stretch = np.unique(times.slot, return_inverse=True)[1]

    def by_stretch(values: Array) -> Array:
        return group_sums(values, stretch, stretch.max() + 1)

    # In a resampled study, or a part of one, a stretch may have no event.
    empty = ~(by_stretch(expected) > 0)
    totals = by_stretch(expected) + empty
    stretch_means = by_stretch(expected[:, None] * means) / totals[:, None]
    rough_means = (means - stretch_means[stretch]) * present[:, None]
    information = -hessian[size:, size:] + np.diag(empty)
    across = -hessian[size:, :size]
    breslow = np.log(np.where(present, events, 1) / np.where(present, expected, 1))
    together = np.log(np.where(empty, 1, by_stretch(events)) / totals)
    if not (np.isfinite(value) and np.isfinite(information).all() and np.isfinite(totals).all()):
        lost = Profiled(np.nan, gradient[:size], hessian[:size, :size], np.nan, [])
        return Step(np.nan, lost, jumps, np.zeros(len(events)), np.zeros(len(events)), lost.hessian)
    if np.linalg.eigvalsh(information / np.sqrt(np.outer(totals, totals)))[0] < _LEAST_SHARE_SEEN:
        # Far from the maximum the likelihood need not be concave, but with the posteriors held it is.
        information = np.diag(totals)
    steps = np.linalg.solve(information, np.column_stack([totals * together, across]))
    rough = (breslow - together[stretch]) * present
    step = rough + steps[stretch, 0]
    weighted = rough_means.T * expected
    rough_loss = weighted @ rough_means
    found = Profiled(
        float(value + (events - expected) @ step / 2),
        gradient[:size] - across.T @ steps[:, 0] - weighted @ rough,
        hessian[:size, :size] + across.T @ steps[:, 1:] + rough_loss,
        float(change),
        [],
    )
    start = jumps._replace(slopes=-rough_means - steps[stretch, 1:], information=information)
    # The quadratic holds only nearby, so a long step stays near Breslow's.
    beyond = np.abs(steps[:, 0] - together).max()
    step = breslow * present + (step - breslow * present) / max(beyond, 1)
    return Step(float(value), found, start, step, events - expected, rough_loss)


def with_stretches(parameters: Parameters, jumps: Jumps) -> Point:
    """At the jumps' working parameters, with one more for each stretch."""
    slots = jumps.baselines.slots
    stretches = np.zeros((len(parameters.origin), len(slots)))
    stretches[slots, np.arange(len(slots))] = 1.0
    freed = replace(parameters, matrix=np.hstack([parameters.matrix, stretches]))
    return freed.at(np.append(jumps.working, np.zeros(len(slots))))


def newton_pass(
    parameters: Parameters,
    jumps: Jumps,
    scheme: Scheme,
    bump: int,
    pool: Pool,
    blocks: Sequence[Held],
    states: Sequence[Held],
) -> tuple[list[Held], Step]:
    """At these jumps and their working parameters."""
    point = with_stretches(parameters, jumps)
    states, parts = pool.step(partial(_sums, point, scheme, bump, jumps), blocks, states)
    with np.errstate(all="ignore"):
        return states, _newton(jumps, parts)


def _decrement(at: Profiled) -> float:
    with np.errstate(all="ignore"):
        return float(at.gradient**2 @ (1 / np.maximum(np.abs(at.hessian.diagonal()), 1e-3)))


def event_counts(baselines: Baselines, pool: Pool, blocks: Sequence[Held], states: Sequence[Held]) -> Array:
    which, weights = map(
        np.concatenate, zip(*pool.run(partial(_events, baselines), blocks, states), strict=True)
    )
    return np.bincount(which, weights, len(baselines.sizes))


def jumps_in(pool: Pool, states: Sequence[Held]) -> Jumps | None:
    found: Jumps | None = pool.run(attrgetter("jumps"), states[:1])[0]
    return found


def _first_jumps(baselines: Baselines, working: Array) -> Jumps:
    none = np.zeros(len(baselines.sizes))
    return Jumps(
        baselines,
        working,
        baselines.sizes,
        none,
        none,
        np.outer(none, working),
        none,
        np.eye(len(baselines.slots)),
    )


def profiled(
    baselines: Baselines,
    parameters: Parameters,
    working: Array,
    scheme: Scheme,
    bump: int,
    pool: Pool,
    blocks: Sequence[Held],
    states: Sequence[Held],
) -> Profiled:
    """It starts from where the states' jumps are expected to be at these parameters."""
    events = event_counts(baselines, pool, blocks, states)
    jumps = jumps_in(pool, states) or _first_jumps(baselines, working)
    longest = _LONGEST
    if not np.array_equal(events, jumps.events):
        sizes = np.where(
            events > 0, np.where(jumps.sizes > 0, jumps.sizes, np.median(jumps.sizes[jumps.sizes > 0])), 0
        )
        jumps = jumps._replace(sizes=sizes, events=events).expected_at(working)
    elif not np.array_equal(working, jumps.working):
        jumps = jumps.expected_at(working)
    else:
        # A climb that starts again here may have been misled by what a long step was expected to give.
        longest = _SETTLED
    changes = []
    latest = states
    best = None
    for _ in range(_MOST_PASSES):
        latest, step = newton_pass(parameters, jumps, scheme, bump, pool, blocks, latest)
        found = step.after
        changes.append(found.change)
        overshot = best is not None and not step.value > best.value - _RULE_ERROR
        if not overshot and not step.length > np.clip(_SHARE * _decrement(found), _SETTLED, longest):
            break
        best = best._replace(logs=best.logs / 2) if best is not None and overshot else step
        jumps = best.start.moved(working, best.logs)
    else:
        found = found._replace(value=np.nan)
    jumps = step.start._replace(step=step.logs)
    # Only the first pass has the jumps of the values that it is compared with.
    return found._replace(change=changes[0], states=pool.keep(partial(left_with, jumps), latest))


def efficient_scores(point: Point, scheme: Scheme, block: Block, state: BlockState) -> Array:
    """By contribution. Any jumps move with the parameters, but not with stretches that follow those."""
    block = with_jumps(block, state)
    found = block.derivatives(point, scheme, state)
    jumps: Jumps | None = state.jumps
    if jumps is None:
        return found.scores
    assert found.row_moments is not None
    scores = found.scores
    moves = jumps.baselines.times.running_sums(jumps.sizes[:, None] * jumps.slopes)
    for index, weighting in jumps.baselines.weightings(block).items():
        owners = _owners(block, index)
        rates = _rates(block, index, found.row_moments)[0] / state.weights[owners]
        by_row = -rates[:, None] * weighting.weights(moves)
        by_row[weighting.event_rows] = jumps.slopes[weighting.event_jumps]
        scores[:, : len(jumps.working)] += group_sums(by_row, owners, len(scores))
    return scores
