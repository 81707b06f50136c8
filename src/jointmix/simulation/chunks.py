"""New responses and events for the subjects of a chunk, with new random effects."""

from dataclasses import replace
from typing import Any

import numpy as np

from jointmix.arrays import Array, group_bounds
from jointmix.data.columns import Column, take
from jointmix.data.records import Records, sorted_rows
from jointmix.errors import DataError, first_few
from jointmix.likelihood.posterior import pick
from jointmix.likelihood.series import Series
from jointmix.models.chunks import Chunk
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Course, Spells
from jointmix.models.events.episodes import NO_EVENT, Outcomes, with_ends
from jointmix.models.events.spells import course_of
from jointmix.models.model import Model
from jointmix.models.response import CODED, CODED_SIDE, CODED_SIZE
from jointmix.models.serial import serial_of
from jointmix.models.submodel import Submodel
from jointmix.simulation.observing import censoring_times, last_visits, recorded

# An event time is bracketed by repeated splitting, then interpolated within 4^-6 of the follow-up.
_SPLITS = 4
_ROUNDS = 6
# Under a steep baseline, all the events may lie within one such bracket.
_STEEP_ROUNDS = 14
_MOST_TRIES = 2_000
# Moving a schedule to another entry leaves this much error, which must not make one visit into two.
_ROUNDING = 4 * np.finfo(float).eps


def _with_responses(
    submodel: Submodel,
    natural: Array,
    chunk: Chunk,
    records: Records,
    size: Array,
    effects: Array,
    rng: np.random.Generator,
) -> Records:
    """`effects` has each row's random effects."""
    whose = chunk.whose(records.subject)
    designs = submodel.designs(records.columns, len(records), whose)
    at = submodel.given(natural, designs, size, effects)
    if serial := serial_of(submodel, chunk, records):
        noise = Series.of(serial).at(natural).colour(rng.standard_normal((len(records), 1)))[:, 0]
        # The family is left no noise of its own to add.
        at = at._replace(
            main=at.main + noise * np.exp(at.auxiliary[0]), auxiliary=(np.full(len(noise), -np.inf),)
        )
    values = submodel.family.sample(rng, at).astype(float)
    sides = np.zeros(len(values))
    if censoring := submodel.spec.response.censoring:
        values, sides = censoring.applied(values, records.columns, submodel.states, whose)
    return replace(records, columns={**records.columns, CODED: values, CODED_SIZE: size, CODED_SIDE: sides})


def _limit_columns(submodel: Submodel, records: Records) -> dict[str, Column]:
    censoring = submodel.spec.response.censoring
    return censoring.for_new_values(records.columns, submodel.states) if censoring else {}


def _sizes(submodel: Submodel, chunk: Chunk, records: Records) -> Array:
    return submodel.spec.response.evaluate(records.columns, submodel.states, chunk.whose(records.subject))[1]


def _simulate_responses(model: Model, natural: Array, chunk: Chunk, rng: np.random.Generator) -> Chunk:
    (submodel,) = model.submodels
    (records,) = chunk.responses
    z = np.empty((len(records), len(model.effects.names)))
    for level, labels in zip(model.levels, model.groups(chunk).values(), strict=True):
        z[:, level.effects] = rng.standard_normal((len(labels.levels), len(level.effects)))[labels.codes]
    effects = z @ model.effects.factor(natural).T
    limited = replace(records, columns={**records.columns, **_limit_columns(submodel, records)})
    drawn = _with_responses(submodel, natural, chunk, limited, _sizes(submodel, chunk, records), effects, rng)
    return replace(chunk, responses=(drawn,))


def _entrants_effects(model: Model, natural: Array, course: Course, rng: np.random.Generator) -> Array:
    """Under marginal delayed entry, effects are drawn again until the subject survives to entry."""
    entry = course.cohort.outcomes.entry
    factor = model.effects.factor(natural)
    effects = rng.standard_normal((len(entry), len(factor))) @ factor.T
    waiting = np.flatnonzero((entry > model.origin) & model.from_origin)
    tries = 1
    while len(waiting):
        if tries > _MOST_TRIES:
            raise DataError(
                f"Under these parameters almost nobody like id {first_few(course.cohort.ids[waiting])} "
                "survives to entry."
            )
        drawn = rng.standard_normal((len(waiting), tries, len(factor))) @ factor.T
        edges = np.column_stack([np.full(len(waiting), model.origin), entry[waiting]])
        alive = (
            rng.exponential(size=drawn.shape[:2])
            > course.cumulative_hazards(natural, waiting, edges, drawn).sum(axis=0)[:, 0]
        )
        effects[waiting] = drawn[np.arange(len(waiting)), alive.argmax(axis=1)]
        waiting = waiting[~alive.any(axis=1)]
        tries = 2 * tries
    return np.asarray(effects)


def _event_times(
    natural: Array, course: Course, effects: Array, end: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each subject's exit and cause: the cumulative hazard runs until it has used up an exponential draw."""
    exit = end.copy()
    cause = np.full(len(end), NO_EVENT)
    subject = np.arange(len(end))
    low = course.cohort.outcomes.entry
    high = end
    rest = rng.exponential(size=len(end))
    for round_ in range(_STEEP_ROUNDS if any(one.curves for one in course.steepness) else _ROUNDS):
        edges = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _SPLITS + 1)
        by_cause = course.cumulative_hazards(natural, subject, edges, effects[subject, None])[..., 0]
        totals = np.cumsum(by_cause.sum(axis=0), axis=1)
        # After the first round the event is known to be inside, whatever the quadrature's last digits say.
        rest = np.minimum(rest, totals[:, -1]) if round_ else rest
        rows = np.flatnonzero(rest <= totals[:, -1])
        step = (totals[rows] < rest[rows, None]).sum(axis=1)
        subject = subject[rows]
        low = edges[rows, step]
        high = edges[rows, step + 1]
        within = by_cause[:, rows, step]
        rest = rest[rows] - totals[rows, step] + within.sum(axis=0)
        if not len(subject):
            return exit, cause
    exit[subject] = low + (high - low) * np.clip(rest / within.sum(axis=0), 1e-9, 1)
    cause[subject] = pick(
        (within / within.sum(axis=0)).T.ravel(), np.arange(len(subject) + 1) * len(within), rng, 1
    )[:, 0] % len(within)
    return exit, cause


def _visits(
    records: Records, old: Outcomes, until: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The subject, time and template row of each visit.

    A schedule that an event cut short goes on as that of someone who was followed for long enough.
    """
    cut_short = np.flatnonzero((old.cause != NO_EVENT) & (records.counts > 0))
    lengths = old.left - old.entry
    donors = np.flatnonzero(records.counts)
    donors = donors[np.argsort(lengths[donors], kind="stable")]
    first = np.minimum(np.searchsorted(lengths[donors], (until - old.entry)[cut_short]), len(donors) - 1)
    donor = donors[rng.integers(first, max(len(donors), 1))]
    rows, owner = records.rows_of(donor)
    borrower = cut_short[owner]
    added = records.time[rows] + (old.entry[borrower] - old.entry[donor[owner]])
    subject, time = np.append(records.subject, borrower), np.append(records.time, added)
    own = np.ones(len(records), dtype=bool)
    last = records.bounds[borrower + 1] - 1
    rounding = _ROUNDING * (np.abs(records.time[rows]) + np.abs(added))
    later = added > np.maximum(old.left[borrower], records.time[last]) + rounding
    order = sorted_rows(subject, time, (time <= until[subject]) & np.append(own, later))
    return subject[order], time[order], np.append(np.arange(len(records)), last)[order]


def _simulate_follow_up(model: Model, natural: Array, cohort: Cohort, rng: np.random.Generator) -> Cohort:
    old = cohort.outcomes
    end = censoring_times(old, rng)
    course = course_of(model, cohort, Spells.surviving(np.arange(len(end)), old.entry, end), 0, natural)
    effects = _entrants_effects(model, natural, course, rng)
    outcomes = recorded(old, cohort.episodes, *_event_times(natural, course, effects, end, rng), end, rng)
    responses = []
    for marker, records in zip(model.submodels, cohort.responses, strict=True):
        subject, time, template = _visits(records, old, last_visits(old, records, outcomes), rng)
        columns = cohort.marker_covariates.at(
            marker.spec.variables, model.spec.time, subject, time, inclusive=True
        )
        limits = take(_limit_columns(marker, records), template)
        if model.spec.time in limits:
            limits[model.spec.time] = time
        columns = {**limits, **columns}
        visits = Records(group_bounds(subject, len(end)), time, columns, records.rows[template])
        size = _sizes(marker, cohort, records)[template]
        responses.append(_with_responses(marker, natural, cohort, visits, size, effects[subject], rng))
    episodes = cohort.episodes.until(outcomes.exit, keep_first=True, inclusive=False)
    return replace(cohort, responses=tuple(responses), episodes=with_ends(episodes, outcomes))


def simulate_chunk(model: Model, natural: Array, chunk: Any, seed: tuple[int, ...]) -> Chunk:
    simulate = _simulate_follow_up if model.transitions else _simulate_responses
    return simulate(model, natural, chunk, np.random.default_rng(seed))
