"""What lies ahead of subjects whose follow-up goes on after an event: their states, and their events.

Given the random effects, the forward equations give both. That is done at each of some points, which are
weighted by what the subject's markers and history say of them.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask, group_bounds, interval_sums
from jointmix.errors import FormulaError
from jointmix.integration.rules import Rule, gauss_hermite, sobol
from jointmix.likelihood.kernels.flows import Chain, Integrals, Scratch, follow
from jointmix.models.events.baselines import Baseline
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import states_of
from jointmix.models.events.graph import Graph
from jointmix.models.events.hazard import Hazard, HazardDesigns
from jointmix.models.events.spells import course_of
from jointmix.models.events.timeline import Clock, Intervals
from jointmix.models.model import Model
from jointmix.prediction.events import history_block, history_spells
from jointmix.prediction.own import Placed

# Gauss-Hermite nodes a dimension, by the number of effects: for an estimate, and for its slopes.
_FINE_NODES, _COARSE_NODES = (1, 21, 11, 8, 6), (1, 9, 5, 4, 3)
_FINE_SAMPLE, _COARSE_SAMPLE = 2048, 256
_LARGEST_LOG = 200.0
# A horizon that is a smaller share than this of the last gets fewer steps.
_NEAREST = 0.01
_STEP_COUNTS = (16, 32, 64, 128, 256)
# Of a probability; a count above one may change more. The error that is left is about a third of it.
_CHANGE = 1e-3
# Of each Cox baseline. The last jumps are the largest, since the fewest subjects are at risk.
_LARGE_JUMPS = 16
_BEFORE = 1e-9
_TABLE_ROWS = 512
_MOST_TIMES_WITH_RESETS = 500
_ENTRIES, _ENTRY_WEIGHTS = np.polynomial.legendre.leggauss(4)


def points_for(dimension: int, fine: bool) -> Rule:
    nodes = _FINE_NODES if fine else _COARSE_NODES
    if dimension < len(nodes):
        return gauss_hermite((nodes[dimension],) * dimension)
    return sobol(dimension, _FINE_SAMPLE if fine else _COARSE_SAMPLE, (0,))


def risk_targets(model: Model) -> dict[str, Mask]:
    """By name, the causes that count: each alone, and then all that end in one state, if they are several."""
    graph = model.spec.graph
    found = {hazard.name: np.arange(len(graph.leaves)) == hazard.index for hazard in model.hazards}
    for state in np.flatnonzero(graph.absorbing):
        if (graph.enters == state).sum() > 1:
            found[graph.states[state]] = graph.enters == state
    return found


def _steps(horizons: Array, count: int) -> Array:
    """From zero. They are even up to the first horizon, and then grow in proportion."""
    last = horizons[:, -1]
    first = np.maximum(np.where(horizons > 0, horizons, last[:, None]).min(axis=1), _NEAREST * last)
    growth = np.log(np.divide(last, first, out=np.ones(len(last)), where=last > 0))
    n_later = int(np.ceil(growth.max() * count / 2))
    later = np.exp(growth[:, None] * np.arange(n_later) / max(n_later, 1))
    return np.asarray(first[:, None] * np.hstack([np.tile(np.arange(count) / count, (len(last), 1)), later]))


def _around_large_jumps(model: Model, first: float, last: float) -> Array:
    """Times that give each a step of its own. Halving the steps may never part two that are close."""
    found = [np.empty(0)]
    for baseline in (
        one for hazard in model.hazards if not hazard.spec.reset for one in hazard.baselines.values()
    ):
        if isinstance(baseline, Cox) and len(model.hazards) > 1:
            times = np.array(baseline.times)
            large = times[(np.array(baseline.jumps) > 0) & (first < times) & (times <= last)][-_LARGE_JUMPS:]
            found += [large, large - _BEFORE * (model.last_exit - model.origin)]
    return np.unique(np.concatenate(found))


class _Cumulative:
    """A baseline's integral from zero, by interpolation in a table."""

    def __init__(self, baseline: Baseline, clock: Clock, longest: float) -> None:
        # Most of a falling hazard's integral is near zero.
        even = longest * np.linspace(0, 1, _TABLE_ROWS) ** 3
        self._edges = edges = np.unique(np.clip(np.append(even, baseline.cuts), 0, longest))
        each = np.arange(len(edges) - 1)
        self._nodes = clock.nodes(Intervals(each, each, edges[:-1], edges[1:]), np.full(len(each), longest))
        self._basis = baseline.basis(self._nodes.time)

    def __call__(self, coefficients: Array, elapsed: Array) -> Array:
        rates = np.exp(np.minimum(self._basis @ coefficients, _LARGEST_LOG))
        steps = np.bincount(self._nodes.owner, self._nodes.weight * rates, len(self._edges) - 1)
        return np.asarray(np.interp(elapsed, self._edges, np.append(0, steps.cumsum())))


class _Restarted(NamedTuple):
    """A hazard on a clock that starts after the landmark. All but its baseline is taken at mid-step."""

    designs: HazardDesigns
    strata: Array
    cumulatives: Mapping[int, tuple[Callable[[Array, Array], Array], Array]]

    def baseline(self, natural: Array, edges: Array, strata: Array) -> Array:
        """For one subject: (steps, cohorts), as in `Integrals`."""
        entries = edges[:-1, None] + np.diff(edges)[:, None] * (_ENTRIES + 1) / 2
        elapsed = np.maximum(edges[:, None, None] - entries, 0)
        found = np.zeros((len(strata), len(edges)))
        for code in self.cumulatives.keys() & set(strata.tolist()):
            cumulative, indices = self.cumulatives[code]
            steps = np.diff(cumulative(natural[indices], elapsed) @ _ENTRY_WEIGHTS / 2, axis=0)
            found[strata == code, 1:] = (steps * (1 + np.eye(len(steps))))[strata == code]
        return found


class Ahead:
    """One subject's hazards at each point. Results are (points, times, states or events)."""

    def __init__(self, graph: Graph, restarts: Mask, integrals: Integrals, start: int, wanted: Array) -> None:
        self._graph = graph
        self._restarts = restarts
        self._integrals = integrals
        self._start = start
        self._wanted = wanted

    def _follow(self, moves: Mask, ending: Mask) -> tuple[Array, Array]:
        """The states and the counts, if the causes that are `ending` lead to a state of their own."""
        graph = self._graph
        n_points, n_steps, n_causes = self._integrals.present.shape
        n_states = len(graph.states) + 1
        # Without a move to a state that it leaves, no clock starts again.
        restarts = self._restarts & np.isin(graph.leaves, graph.enters[moves & ~ending]) & moves
        chain = Chain(graph.leaves, np.where(ending, n_states - 1, graph.enters), moves, restarts)
        scratch = Scratch(
            np.zeros((1 + n_steps * restarts.any(), n_states)), np.zeros(n_states), np.zeros(n_causes)
        )
        occupied, counts = np.zeros((n_points, n_steps, n_states)), np.zeros((n_points, n_steps, n_causes))
        follow(chain, self._integrals, self._start, scratch, occupied, counts)
        return occupied[:, self._wanted], counts.cumsum(axis=1)[:, self._wanted]

    @cached_property
    def _plain(self) -> tuple[Array, Array]:
        recurs = self._graph.recurs
        return self._follow(~recurs, np.zeros(len(recurs), dtype=bool))

    def states(self) -> Array:
        return np.asarray(np.clip(self._plain[0][..., :-1], 0, 1))

    def ended(self) -> Array:
        return np.asarray(self.states() @ self._graph.absorbing[:, None].astype(float))

    def events(self) -> Array:
        """The expected number of each."""
        recurs = self._graph.recurs
        counts = self._plain[1].copy()
        for cause in np.flatnonzero(recurs & self._restarts):
            own = np.arange(len(recurs)) == cause
            counts[..., cause] = self._follow(~recurs | own, np.zeros(len(recurs), dtype=bool))[1][..., cause]
        return counts

    def risks(self, targets: list[Mask]) -> Array:
        """The chance of at least one event among each target's causes."""
        found = [self._follow(~self._graph.recurs | target, target)[0][..., -1] for target in targets]
        return np.asarray(np.clip(np.stack(found, axis=-1), 0, 1))


Measure = Callable[[Ahead], Array]


class Futures:
    """For a cohort whose exits are landmarks. There are about `n_steps` before each of the `times`."""

    def __init__(self, model: Model, natural: Array, cohort: Cohort, times: Array, n_steps: int) -> None:
        self._model = model
        self._history = history_block(model, cohort, history_spells(model, cohort), natural)
        self._starts = states_of(cohort.episodes)[cohort.episodes.bounds[1:] - 1]
        landmark = cohort.outcomes.exit
        inner = landmark[:, None] + _steps(times - landmark[:, None], n_steps)
        jumps = _around_large_jumps(model, landmark.min(), times.max())
        inner = np.hstack([inner, np.clip(jumps, landmark[:, None], times[:, -1:])])
        both = np.hstack([inner, times])
        order = np.argsort(both, axis=1, kind="stable")
        self._edges = edges = np.take_along_axis(both, order, axis=1)
        self._wanted = np.argsort(order, axis=1)[:, inner.shape[1] :] - 1
        self._subject = subject = np.repeat(np.arange(len(edges)), edges.shape[1] - 1)
        steps = Spells.surviving(subject, edges[:, :-1].ravel(), edges[:, 1:].ravel())
        course = course_of(model, cohort, steps, 0, natural)
        lengths = (edges[:, -1] - landmark)[subject]
        self._rows = [rows for _, rows in course.hazard_rows(steps, lengths, any_state=True)]
        graph = model.spec.graph
        # Without states, only a recurrence starts its clock again.
        self._restarts = np.array([one.spec.reset for one in model.hazards]) & (
            graph.recurs | bool(model.spec.state)
        )
        if self._restarts.any() and times.shape[1] > _MOST_TIMES_WITH_RESETS:
            raise FormulaError(f"Under a reset clock, ask for at most {_MOST_TIMES_WITH_RESETS} times.")
        middles = (steps.start + steps.end) / 2
        longest = float(lengths.max()) or 1.0

        def restarted(hazard: Hazard) -> _Restarted:
            cumulatives = {
                code: (
                    baseline.cumulative
                    if isinstance(baseline, Cox)
                    else _Cumulative(baseline, course.clock._replace(zero=0.0), longest),
                    hazard.baseline_indices[level],
                )
                for code, (level, baseline) in enumerate(hazard.baselines.items())
                if baseline
            }
            designs = hazard.designs(course.frame, course.paths, subject, middles, np.ones(len(middles)))
            return _Restarted(
                designs, hazard.strata_at(cohort, model.spec.time, subject, middles), cumulatives
            )

        self._restarted = {one.index: restarted(one) for one in model.hazards if self._restarts[one.index]}

    def _rates(
        self,
        hazard: Hazard,
        designs: HazardDesigns,
        subject: Array,
        natural: Array,
        placed: Placed,
        points: Rule,
    ) -> Array:
        """(rows, points)."""
        log_hazard = hazard.log_hazard(designs, natural)
        coefficients = log_hazard.in_frames(placed.frames[subject])
        logs = log_hazard.of_parts(coefficients[:, :, :1] + coefficients[:, :, 1:] @ points.nodes.T)
        return np.asarray(np.exp(np.minimum(logs, _LARGEST_LOG)))

    def _each(self, natural: Array, placed: Placed, points: Rule, factors: Array | float) -> Iterator[Ahead]:
        hazards = self._model.hazards
        n_subjects, n_steps = len(self._edges), self._edges.shape[1] - 1
        present = np.zeros((len(hazards), len(self._subject), len(points.nodes)))
        relative = np.zeros(present.shape if self._restarted else (len(hazards), len(self._subject), 0))
        for hazard, rows in zip(hazards, self._rows, strict=True):
            rates = self._rates(hazard, rows.designs, rows.nodes.subject, natural, placed, points)
            bounds = group_bounds(rows.nodes.owner, len(self._subject))
            present[hazard.index] = interval_sums(rates * rows.nodes.weight[:, None], bounds)
            if own := self._restarted.get(hazard.index):
                without_baseline = natural.copy()
                without_baseline[np.concatenate(list(hazard.baseline_indices.values()))] = 0.0
                relative[hazard.index] = self._rates(
                    hazard, own.designs, self._subject, without_baseline, placed, points
                )
        for subject in range(n_subjects):
            steps = slice(subject * n_steps, (subject + 1) * n_steps)
            baseline = np.zeros((n_steps, (n_steps + 1) * bool(self._restarted), len(hazards)))
            for index, one in self._restarted.items():
                baseline[..., index] = one.baseline(natural, self._edges[subject], one.strata[steps])
            own_present, own_relative = (
                np.ascontiguousarray(part[:, steps].T * factors) for part in (present, relative)
            )
            integrals = Integrals(own_present, own_relative, baseline)
            yield Ahead(
                self._model.spec.graph,
                self._restarts,
                integrals,
                int(self._starts[subject]),
                self._wanted[subject],
            )

    def placed(self, natural: Array, points: Rule) -> Placed:
        return Placed.of(self._model, natural, self._history, points)

    def at(
        self, natural: Array, points: Rule, measure: Measure, factors: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """The measure, (its kinds, subjects, times, points); and the weights, (subjects, 1, points).

        `factors` multiply each hazard after the landmark.
        """
        placed = self.placed(natural, points)
        values = np.array([measure(ahead) for ahead in self._each(natural, placed, points, factors)])
        return values.transpose(3, 0, 2, 1), placed.weights[:, None]

    def mean(self, points: Rule, measure: Measure, natural: Array, factors: Array | float = 1.0) -> Array:
        values, weights = self.at(natural, points, measure, factors)
        return np.asarray((values * weights).sum(axis=-1))


def refined(
    model: Model, natural: Array, cohort: Cohort, times: Array, measure: Measure
) -> tuple[Futures, Futures]:
    """With steps that are halved until the measure hardly changes; and with the steps before those."""
    points = points_for(len(model.effects.names), fine=False)
    coarse = Futures(model, natural, cohort, times, _STEP_COUNTS[0])
    before = coarse.mean(points, measure, natural)
    for n_steps in _STEP_COUNTS[1:]:
        fine = Futures(model, natural, cohort, times, n_steps)
        after = fine.mean(points, measure, natural)
        if (
            n_steps == _STEP_COUNTS[-1]
            or (np.abs(after - before) <= _CHANGE * np.maximum(1, 5 * after - 4)).all()
        ):
            break
        coarse, before = fine, after
    return fine, coarse
