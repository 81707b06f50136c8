"""A subject's own hazards and risks, across the random effects that their history leaves plausible.

Everyone's posterior is laid on the same quasi-random points, moved to its own centre and scale. So one
matrix product gives the log hazards at all of them, and a subject's limits do not depend on who else is
predicted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from jointmix.arrays import Array, group_bounds
from jointmix.inference.freedom import critical_value
from jointmix.integration.ladder import Request
from jointmix.integration.rules import Rule, sobol
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Course, Spells
from jointmix.models.events.hazard import Hazard, HazardDesigns
from jointmix.models.events.spells import course_of
from jointmix.models.model import Model
from jointmix.prediction.events import history_block, history_probabilities

_POINTS_AN_EFFECT = 128
# Limits lie about two standard deviations out, so the points get this much more variance in all.
_EXTRA_VARIANCE = 4.0
# The causes' shares of the risk are taken as constant within each of so many steps between two times.
_STEPS = 8
# Single precision is twice as quick, and far finer than the points. It holds sums of e^±70.
_LARGEST_LOG = 70.0
_CELLS_AT_ONCE = 200_000


@lru_cache(maxsize=8)
def wide_points(dimension: int, seed: int) -> Rule:
    if not dimension:
        return Rule("qmc", 2, np.zeros((2, 0)), np.log([0.5, 0.5]))
    rule = sobol(dimension, _POINTS_AN_EFFECT * dimension, (seed,))
    nodes = rule.nodes * np.sqrt(1 + _EXTRA_VARIANCE / dimension)
    log_weights = rule.log_volumes - np.square(nodes).sum(axis=1) / 2
    return Rule(rule.method, rule.size, nodes, log_weights - special.logsumexp(log_weights))


@dataclass(frozen=True, kw_only=True)
class _SharedPoints(Scheme):
    """One sample for all units. The kernels get the directions that the history's hazard sees."""

    points: Rule

    def assign(self, dimension: int, levels: Array) -> Iterator[tuple[Rule, Array]]:
        points = self.points
        seen = Rule(points.method, points.size, points.nodes[:, :dimension], points.log_weights)
        yield seen, np.arange(len(levels))


class Placed(NamedTuple):
    """A spell's effects b at a point are its frame times (1, point)."""

    frames: Array
    weights: Array

    @classmethod
    def of(cls, model: Model, natural: Array, history: FlatBlock, points: Rule) -> "Placed":
        factor = model.effects.factor(natural)
        count = len(history.contributions.sign)
        found = cls(
            np.zeros((count, len(factor), 1 + len(factor))), np.tile(np.exp(points.log_weights), (count, 1))
        )
        state = history.start(np.ones(history.contributions.subject.max() + 1))
        scheme = _SharedPoints(Request("qmc"), points=points)
        for cloud in history.clouds(natural, scheme, state) if len(factor) else ():
            found.frames[cloud.units] = factor @ cloud.frames
            found.weights[cloud.units] = cloud.weights
        return found


class Spread(NamedTuple):
    """A positive quantity at each point (the last axis), and the points' posterior weights."""

    values: Array
    weights: Array

    def log_quantiles(self, probabilities: list[float]) -> list[Array]:
        """A point's weight lies half on either side of it."""
        order = np.argsort(self.values, axis=-1)
        weights = np.take_along_axis(np.broadcast_to(self.weights, order.shape), order, axis=-1)
        below = weights.cumsum(axis=-1) - weights / 2

        def quantile(probability: float) -> Array:
            after = np.clip((below < probability).sum(axis=-1, keepdims=True), 1, order.shape[-1] - 1)
            pair = after + np.array([-1, 0])
            start, stop = np.moveaxis(np.take_along_axis(below, pair, axis=-1), -1, 0)
            values = np.take_along_axis(self.values, np.take_along_axis(order, pair, axis=-1), axis=-1)
            low, high = np.moveaxis(np.log(np.maximum(values.astype(float), 1e-300)), -1, 0)
            share = np.clip((probability - start) / np.maximum(stop - start, 1e-30), 0, 1)
            return np.asarray(low + share * (high - low))

        return [quantile(probability) for probability in probabilities]

    def log_limits(self, log_errors: Array, confidence: float) -> tuple[Array, Array]:
        """On each side of the median, the parameters' reach and the subject's own add in squares."""
        tail = (1 - confidence) / 2
        low, median, high = self.log_quantiles([tail, 0.5, 1 - tail])
        reach = critical_value(confidence) * log_errors
        return median - np.hypot(median - low, reach), median + np.hypot(high - median, reach)


class OwnEffects:
    """The random effects given each of some spells of survival, which end at the landmarks."""

    def __init__(self, estimates: Estimates, cohort: Cohort, spells: Spells, seed: int) -> None:
        self._model = model = estimates.model
        self._natural = natural = estimates.natural
        self._cohort = cohort
        self._spells = spells
        points = wide_points(len(model.effects.names), seed)
        self._points = np.vstack([np.ones(len(points.nodes)), points.nodes.T]).astype(np.float32)
        self._frames, weights = Placed.of(
            model, natural, history_block(model, cohort, spells, natural), points
        )
        self._weights = weights.astype(np.float32)

    def _course(self, end: Array) -> Course:
        return course_of(self._model, self._cohort, self._spells._replace(end=end), 0, self._natural)

    def _rates(self, hazard: Hazard, designs: HazardDesigns, spell: Array) -> Callable[[slice], Array]:
        """A function from some of the rows to their hazards at each point."""
        log_hazard = hazard.log_hazard(designs, self._natural)
        lowest = np.finfo(np.float32).min / 2
        coefficients = np.maximum(log_hazard.in_frames(self._frames[spell]), lowest).astype(np.float32)

        def rates(rows: slice) -> Array:
            logs = log_hazard.of_parts(coefficients[:, rows] @ self._points, rows)
            return np.asarray(np.exp(np.minimum(logs, _LARGEST_LOG, out=logs), out=logs))

        return rates

    def _increments(self, times: Array, steps: int) -> Array:
        """The hazards' integrals over equal steps between the times: (causes, spells, steps, points)."""
        left = np.column_stack([self._spells.end, times[:, :-1]])
        inner = left[:, :, None] + (times - left)[:, :, None] * np.arange(1, steps + 1) / steps
        edges = np.column_stack([self._spells.end, inner.reshape(len(times), -1)])
        spell = np.repeat(np.arange(len(times)), edges.shape[1] - 1)
        pieces = Spells.surviving(self._spells.subject[spell], edges[:, :-1].ravel(), edges[:, 1:].ravel())
        n_points = self._points.shape[1]
        totals = np.empty((len(self._model.hazards), len(spell), n_points), dtype=np.float32)
        by_cause = self._course(times[:, -1]).hazard_rows(pieces, np.repeat(times - left, steps))
        for total, (hazard, rows) in zip(totals, by_cause, strict=True):
            rates = self._rates(hazard, rows.designs, spell[rows.nodes.owner])
            weights = rows.nodes.weight.astype(np.float32)
            bounds = group_bounds(rows.nodes.owner, len(spell))
            step = 1 + _CELLS_AT_ONCE * len(spell) // (n_points * max(len(weights), len(spell)))
            for start in range(0, len(spell), step):
                ends = bounds[start : start + step + 1]
                some = slice(ends[0], ends[-1])
                count = ends[-1] - ends[0]
                adder = sparse.csr_array(
                    (weights[some], np.arange(count), ends - ends[0]), shape=(len(ends) - 1, count)
                )
                total[start : start + step] = adder @ rates(some)
        return totals.reshape(len(totals), len(times), -1, n_points)

    def hazards(self) -> Spread:
        """At the end of each spell: (causes, spells, points)."""
        subject, end = self._spells.subject, self._spells.end
        course = self._course(end)
        rates = []
        for hazard in self._model.hazards:
            designs = hazard.designs(course.frame, course.paths, subject, end, end)
            rates.append(self._rates(hazard, designs, np.arange(len(end)))(slice(None)))
        return Spread(np.array(rates), self._weights)

    def cumulative_hazards(self, times: Array) -> Spread:
        """(causes, spells, times, points)."""
        return Spread(_running_sums(self._increments(times, 1)), self._weights[:, None])

    def intensities(self, times: Array) -> Spread:
        """-log(1 - risk): (causes, spells, times, points)."""
        if len(self._model.hazards) == 1:
            return self.cumulative_hazards(times)
        hazards = self._increments(times, _STEPS)
        total = np.maximum(hazards.sum(axis=0), np.finfo(np.float32).tiny)
        survival = np.exp(-_running_sums(total.copy()))
        falls = -np.expm1(-total)
        falls[:, 1:] *= survival[:, :-1]
        by_step = (hazards * (falls / total)).reshape(len(hazards), *times.shape, _STEPS, -1)
        risks = _running_sums(by_step.sum(axis=3))
        return Spread(intensity(risks.astype(float)), self._weights[:, None])


class OwnClasses:
    """The same over the subject's class too, if there are any: each class has points of its own."""

    def __init__(self, estimates: Estimates, cohort: Cohort, spells: Spells, seed: int) -> None:
        model, natural = estimates.model, estimates.natural
        self._shares = history_probabilities(model, cohort, spells, natural)(natural).T.astype(np.float32)
        self._by_class = [
            OwnEffects(replace(estimates, model=one), own, spells, seed)
            for one, own in model.by_class(cohort)
        ]

    def spread(self, of_class: Callable[[OwnEffects], Spread]) -> Spread:
        spreads = list(map(of_class, self._by_class))
        if len(spreads) == 1:
            return spreads[0]
        weights = [(one.weights.T * share).T for one, share in zip(spreads, self._shares, strict=True)]
        return Spread(
            np.concatenate([one.values for one in spreads], axis=-1), np.concatenate(weights, axis=-1)
        )


def _running_sums(values: Array) -> Array:
    """In place, along the last axis but one, where `cumsum` is several times slower."""
    for index in range(1, values.shape[-2]):
        values[..., index, :] += values[..., index - 1, :]
    return values


def intensity(risk: Array) -> Array:
    return np.asarray(-np.log1p(-np.minimum(risk, 1 - 1e-16)))
