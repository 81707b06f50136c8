"""What lies ahead of subjects of whom only the covariates are known."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums, run_starts
from jointmix.errors import FormulaError, check_choice
from jointmix.integration.rules import Rule, gauss_hermite, sobol
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import states_of, uneventful, with_states
from jointmix.models.events.spells import course_of
from jointmix.models.model import Model
from jointmix.prediction.events import history_probabilities, history_spells
from jointmix.prediction.futures import Ahead, Futures, Measure, refined, risk_targets
from jointmix.prediction.histories import check_estimable

# As shares of the time ahead.
_MOMENTS = np.array([0.1, 0.35, 0.65, 0.95])
# In log hazard: subjects who differ in a state or a stratum are this far apart.
_APART = 5.0
_LOWEST_LOG = -50.0
# For a value, and for its slopes: nodes a dimension by the number of effects, and with more, Sobol points.
_FINE_NODES, _COARSE_NODES = (1, 31, 19), (1, 15, 10)
_FINE_SAMPLE, _COARSE_SAMPLE = 512, 256
_SUBJECTS_AT_ONCE = 32
# With simple rules, the time goes to Python rather than to the points.
_POINTS_AT_ONCE = 10_000


class Kind(NamedTuple):
    """A kind of curve. `label` is the column that `names` its parts, if it has several."""

    column: str
    words: str
    label: str | None
    names: list[str]
    measure: Measure


def _survival(ahead: Ahead) -> Array:
    return 1 - ahead.ended()


def kind_of(model: Model, kind: str) -> Kind:
    check_choice("kind", kind, ("survival", "risk", "states", "events"))
    graph = model.spec.graph
    events = [hazard.name for hazard in model.hazards]
    if kind == "states":
        return Kind("probability", "Probability of the state", "state", list(graph.states), Ahead.states)
    if kind == "events":
        return Kind("expected", "Mean number of events", "event", events, Ahead.events)
    if kind == "survival":
        if not graph.terminal.any():
            raise FormulaError(
                "No event ends follow-up, so there is no survival. Pass kind='events' or 'states'."
            )
        words = "Probability of no event" if graph.terminal.all() else "Probability of no terminal event"
        return Kind("survival", words, None, [""], _survival)
    if not model.spec.has_history:
        return Kind("risk", "Cumulative incidence", "event", events, Ahead.events)
    targets = risk_targets(model)
    measure = partial(Ahead.risks, targets=list(targets.values()))
    return Kind("risk", "Cumulative incidence", "event", list(targets), measure)


def first_states(cohort: Cohort) -> Array:
    return np.asarray(states_of(cohort.episodes)[cohort.episodes.bounds[:-1]])


def unseen(cohort: Cohort, start: Array | float) -> Cohort:
    """As survivors to `start`, in their first state and any centre, with no visit or event."""
    everyone = np.arange(len(cohort.ids))
    start = np.broadcast_to(start, len(everyone)).copy()
    return replace(
        cohort,
        clusters=None,
        responses=tuple(one.where(np.zeros(len(one), dtype=bool)) for one in cohort.responses),
        episodes=with_states(
            uneventful(everyone, len(everyone), start, start, everyone), first_states(cohort)
        ),
    )


class Levels:
    """Each subject's log hazards at a few moments between two times, which tell who is alike."""

    def __init__(self, model: Model, natural: Array, start: float, end: float, cohort: Cohort) -> None:
        self._model = model
        self._cohort = cohort
        self._start = start
        self._span = end - start
        everyone = np.arange(len(cohort.ids))
        subject = np.repeat(everyone, len(_MOMENTS))
        self._time = time = np.tile(start + (end - start) * _MOMENTS, len(everyone))
        spells = Spells.surviving(everyone, np.full(len(everyone), start), np.full(len(everyone), end))
        self._designs = []
        for one, own in model.by_class(cohort):
            course = course_of(one, own, spells, 0, natural)
            for hazard in one.hazards:
                elapsed = time - start * hazard.spec.reset
                self._designs.append(
                    (hazard, hazard.designs(course.frame, course.paths, subject, time, elapsed))
                )

    def _at(self, natural: Array, effects: Array) -> Array:
        """(subjects, classes, hazards, moments, draws of the effects)."""
        first = np.zeros(len(self._time), dtype=int)
        logs = np.array([one.log_hazard(own, natural).at(effects[None], first) for one, own in self._designs])
        shape = (-1, len(self._model.hazards), len(self._cohort.ids), len(_MOMENTS), len(effects))
        return np.asarray(np.moveaxis(np.fmax(logs, _LOWEST_LOG).reshape(shape), 2, 0))

    def means(self, natural: Array) -> Array:
        """(subjects, hazards), with the effects at zero."""
        return np.asarray(
            self._at(natural, np.zeros((1, len(self._model.effects.names)))).mean(axis=(1, 3, 4))
        )

    def features(self, natural: Array) -> Array:
        model, cohort = self._model, self._cohort
        logs = self._at(natural, np.outer([0, 1], model.effects.factor(natural).sum(axis=1)))
        everyone = np.arange(len(logs))
        found = [logs[..., 0], np.diff(logs).mean(axis=(3, 4)), _APART * first_states(cohort)]
        if model.classes:
            found.append(
                np.log(np.maximum(model.classes.priors(model.classes.design(cohort), natural), 1e-6))
            )
        for hazard in (one for one in model.hazards if one.breslow):
            found.append(_APART * hazard.strata_at(cohort, model.spec.time, everyone, cohort.outcomes.exit))
        both = (cohort.marker_covariates, cohort.event_covariates)
        for steps in (own for one in both for own in one.steps.values()):
            # The moments show what a covariate changes to, but not just when.
            changes = np.maximum(steps.time - self._start, 0) * ~run_starts(steps.subject)
            found.append(_APART * group_sums(changes, steps.subject, len(logs)) / self._span)
        return np.hstack([part.reshape(len(logs), -1) for part in found])


def _points(dimension: int, fine: bool, batch: int) -> Rule:
    """Each batch has a sample of its own, so that their errors cancel."""
    nodes = _FINE_NODES if fine else _COARSE_NODES
    if dimension < len(nodes):
        return gauss_hermite((nodes[dimension],) * dimension, pruned=True)
    return sobol(dimension, _FINE_SAMPLE if fine else _COARSE_SAMPLE, (batch,))


class Prospects:
    """For a cohort that is `unseen`. `times` are (subjects, times), on a grid that is already fine."""

    def __init__(self, model: Model, natural: Array, cohort: Cohort, times: Array, measure: Measure) -> None:
        check_estimable(model, natural, cohort, times)
        self._measure = measure
        self._shares = history_probabilities(model, cohort, history_spells(model, cohort), natural)
        self.by_class = [
            refined(one, natural, own, times, measure)[1]
            if model.spec.has_history
            else Futures(one, natural, own, times, 1)
            for one, own in model.by_class(cohort)
        ]

    def mean(self, points: Rule, natural: Array, factors: Array | float = 1.0) -> Array:
        """(subjects, the measure's parts, times). `factors` multiply the hazards."""
        means = [one.mean(points, self._measure, natural, factors) for one in self.by_class]
        return np.asarray(np.einsum("jc,ckjt->jkt", self._shares(natural), means))


def batches(model: Model, count: int, fine: bool) -> Iterator[tuple[Array, Rule]]:
    """Some of so many subjects at a time, with the points for their effects."""
    rule_for = partial(_points, len(model.effects.names), fine)
    size = max(_SUBJECTS_AT_ONCE, min(_POINTS_AT_ONCE // len(rule_for(0).nodes), 8 * _SUBJECTS_AT_ONCE))
    for batch, first in enumerate(range(0, count, size)):
        yield np.arange(first, min(first + size, count)), rule_for(batch)


def expected_ahead(model: Model, natural: Array, cohort: Cohort, times: Array, measure: Measure) -> Array:
    """(subjects, the measure's parts, times), for a cohort that is `unseen`."""
    times = np.maximum(times, cohort.outcomes.exit[:, None])
    return np.concatenate(
        [
            Prospects(model, natural, cohort.take(some), times[some], measure).mean(points, natural)
            for some, points in batches(model, len(times), fine=True)
        ]
    )
