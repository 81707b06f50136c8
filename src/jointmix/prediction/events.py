"""Survival, risk and hazard after a landmark.

Each is a ratio of two integrals over the random effects: the subject's history with the future in
question, over the history alone. Both are terms of an ordinary block, which also gives their scores.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_bounds, interval_sums
from jointmix.estimation.rungs import settle
from jointmix.inference.delta import covariance_root
from jointmix.likelihood.block import Block
from jointmix.likelihood.flat import FlatBlock
from jointmix.models.classes import probabilities_from
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import NO_EVENT
from jointmix.models.events.spells import course_of, observed_spells, spell_block
from jointmix.models.model import Model
from jointmix.prediction.roughness import rough_errors

#: The error allowed in the log of one integral, and the fineness of the time grid.
THRESHOLD = 1e-5
TIME_LEVEL = 1


class Sloped(NamedTuple):
    """Values, and their slopes (the last axis) along independent directions of one standard error."""

    value: Array
    slopes: Array

    def map(self, value: Array, derivative: Array) -> "Sloped":
        return Sloped(value, np.nan_to_num(derivative, posinf=0, neginf=0)[..., None] * self.slopes)

    def times(self, other: "Sloped") -> "Sloped":
        return Sloped(
            self.value * other.value,
            self.slopes * other.value[..., None] + other.slopes * self.value[..., None],
        )

    def exp(self) -> "Sloped":
        return self.map(np.exp(self.value), np.exp(self.value))

    def shares(self) -> "Sloped":
        """Along the first axis."""
        total = np.maximum(self.value.sum(axis=0), 1e-300)
        return self.times(Sloped(1 / total, -self.slopes.sum(axis=0) / total[..., None] / total[..., None]))

    def log_errors(self) -> Array:
        return np.asarray(np.linalg.norm(self.slopes, axis=-1) / np.maximum(self.value, 1e-300))


def history_spells(model: Model, cohort: Cohort) -> Spells:
    return observed_spells(model, cohort, model.spec.from_origin)


def history_block(model: Model, cohort: Cohort, spells: Spells, natural: Array) -> FlatBlock:
    return spell_block(model, cohort, spells, TIME_LEVEL, natural)


def mixed_history_block(model: Model, cohort: Cohort, spells: Spells, natural: Array) -> Block:
    """Summed over any latent classes."""
    return model.over_classes(cohort, partial(history_block, spells=spells, natural=natural))


def history_probabilities(
    model: Model, cohort: Cohort, spells: Spells, natural: Array
) -> Callable[[Array], Array]:
    """From natural parameters near these to each spell's chance of each class."""
    if not model.classes:
        return lambda _: np.ones((len(spells.end), 1))
    return probabilities_from(mixed_history_block(model, cohort, spells, natural), natural, model.log_concave)


def after_origin(model: Model, times: Array) -> Array:
    """A hazard may have no value at the origin itself."""
    share = max(one.near_origin for hazard in model.hazards for one, _ in hazard.fitted_baselines())
    return np.asarray(np.maximum(times, model.origin + share * (model.last_exit - model.origin)))


class Forecast:
    """For a cohort whose exits are landmarks. Without `sloped`, the last axis of slopes is empty."""

    def __init__(self, estimates: Estimates, cohort: Cohort, sloped: bool) -> None:
        self.estimates = estimates
        self.model = estimates.model
        self.cohort = cohort
        self.landmark = cohort.outcomes.exit
        self.past = history_spells(estimates.model, cohort)
        self._root = covariance_root(estimates) if sloped else None
        self._base = self._log_integrals(self.past)

    def _log_integrals(self, spells: Spells) -> Sloped:
        estimates = self.estimates
        block = mixed_history_block(self.model, self.cohort, spells, estimates.natural)
        scheme, state = settle(block, estimates.natural, self.model.log_concave, THRESHOLD)
        if self._root is None:
            return Sloped(state.values, np.empty((len(state.values), 0)))
        scores = block.derivatives(self.model.parameters.at(estimates.working), scheme, state).scores
        return Sloped(state.values, scores @ self._root)

    def _log_ratio(self, subject: Array, left: Array, end: Array, cause: int) -> Sloped:
        """Of surviving to `left` and then having `cause` by `end`. All arrays have one shape."""
        spells = self.past.take(subject.ravel())
        found = self._log_integrals(
            spells._replace(left=left.ravel(), end=end.ravel(), cause=np.full(end.size, cause))
        )
        slopes = found.slopes.reshape(*end.shape, found.slopes.shape[1])
        return Sloped(
            found.value.reshape(end.shape) - self._base.value[subject], slopes - self._base.slopes[subject]
        )

    def _subjects(self, times: Array) -> Array:
        return np.broadcast_to(np.arange(len(times))[:, None], times.shape)

    def cumulative_hazard(self, times: Array) -> Sloped:
        """Minus the log survival, (subjects, times)."""
        log_survival = self._log_ratio(self._subjects(times), times, times, NO_EVENT)
        # Each time has its own integral, so rounding could otherwise make survival rise.
        value = np.maximum.accumulate(
            np.maximum(-log_survival.value, 0) * (times > self.landmark[:, None]), axis=1
        )
        found = log_survival.map(value, -1.0 * (value > 0))
        if self._root is None or not self.model.spec.has_jumps:
            return found
        # With several causes, the forward equations are used instead.
        errors = rough_errors(self.model.hazards[0], self.model.spec.time, self.cohort, times)
        return found._replace(slopes=np.dstack([found.slopes, value * errors]))

    def _by_cause(self, parts: list[Sloped]) -> Sloped:
        return Sloped(*map(np.array, zip(*parts, strict=True)))

    def risks(self, times: Array) -> Sloped:
        """(causes, subjects, times). They add up to one less the survival."""
        hazard = self.cumulative_hazard(times)
        any_cause = hazard.map(-np.expm1(-hazard.value), np.exp(-hazard.value))
        if len(self.model.hazards) == 1:
            return self._by_cause([any_cause])
        subject = self._subjects(times)
        left = np.column_stack([self.landmark, times[:, :-1]])
        steps = self._by_cause(
            [self._log_ratio(subject, left, times, cause).exp() for cause in range(len(self.model.hazards))]
        )
        steps = steps.times(Sloped((times > left) * 1.0, np.zeros_like(hazard.slopes)))
        return Sloped(steps.value.cumsum(axis=2), steps.slopes.cumsum(axis=2)).shares().times(any_cause)

    def _hazards_at(self, subject: Array, times: Array) -> Sloped:
        alive = self._log_ratio(subject, times, times, NO_EVENT)
        ended = self._by_cause(
            [self._log_ratio(subject, times, times, cause) for cause in range(len(self.model.hazards))]
        )
        return Sloped(ended.value - alive.value, ended.slopes - alive.slopes).exp()

    def hazards(self, times: Array) -> tuple[Sloped, Sloped]:
        """Each cause's hazard among survivors, and its integral: (causes, subjects, times)."""
        subject, total = self._subjects(times), self.cumulative_hazard(times)
        hazard = self._hazards_at(subject, after_origin(self.model, times))
        if len(self.model.hazards) == 1 or not total.value.any():
            return hazard, self._by_cause([total] * len(self.model.hazards))
        steps = Spells.surviving(
            subject.ravel(), np.column_stack([self.landmark, times[:, :-1]]).ravel(), times.ravel()
        )
        course = course_of(self.model, self.cohort, steps, 0, self.estimates.natural)
        at_risk = course.at_risk(steps.subject, steps.start, steps.end)
        nodes = course.shared_nodes(at_risk, (times - self.landmark[:, None]).ravel())
        bounds = group_bounds(nodes.owner, times.size)

        def accumulate(part: Array) -> Array:
            sums = interval_sums((np.moveaxis(part, 0, 1).T * nodes.weight).T, bounds)
            return np.moveaxis(sums.reshape(*times.shape, *sums.shape[1:]).cumsum(axis=1), 2, 0)

        return hazard, Sloped(*map(accumulate, self._hazards_at(nodes.subject, nodes.time))).shares().times(
            total
        )
