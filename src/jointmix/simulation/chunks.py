"""New responses and events for the subjects of a chunk, with new random effects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jointmix.arrays import Array, Indices, group_bounds
from jointmix.data.columns import Column, take
from jointmix.data.records import Records, sorted_rows
from jointmix.likelihood.series import Series
from jointmix.models.chunks import Chunk
from jointmix.models.classes import drawn_classes, in_classes, probabilities_from
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import NO_EVENT, Outcomes, by_subject, with_ends
from jointmix.models.events.spells import course_of, entries_of, entry_block
from jointmix.models.model import Model
from jointmix.models.response import CODED, CODED_SIDE, CODED_SIZE
from jointmix.models.serial import serial_of
from jointmix.models.submodel import Submodel
from jointmix.simulation.events import entrants_effects, event_times, new_histories
from jointmix.simulation.observing import censoring_times, last_visits, recorded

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


def _in_own_class(by_covariance: Sequence[Array], codes: Indices) -> Array:
    """Of effects that were drawn under each covariance, each row's own."""
    return np.asarray(np.array(by_covariance)[codes % len(by_covariance), np.arange(len(codes))])


def _simulate_responses(
    model: Model, natural: Array, chunk: Chunk, codes: Indices, rng: np.random.Generator
) -> Chunk:
    (submodel,) = model.submodels
    (records,) = chunk.responses
    z = np.empty((len(records), len(model.effects.names)))
    for level, labels in zip(model.levels, model.groups(chunk).values(), strict=True):
        z[:, level.effects] = rng.standard_normal((len(labels.levels), len(level.effects)))[labels.codes]
    effects = _in_own_class([z @ one.factor(natural).T for one in model.all_effects], codes[records.subject])
    limited = replace(records, columns={**records.columns, **_limit_columns(submodel, records)})
    drawn = _with_responses(submodel, natural, chunk, limited, _sizes(submodel, chunk, records), effects, rng)
    return replace(chunk, responses=(drawn,))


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


def _simulate_follow_up(
    model: Model, natural: Array, cohort: Cohort, codes: Indices, rng: np.random.Generator
) -> Cohort:
    old = cohort.outcomes
    old = old._replace(cause=np.where(model.spec.graph.terminal[old.cause], old.cause, NO_EVENT))
    end = censoring_times(old, rng)
    course = course_of(model, cohort, Spells.surviving(np.arange(len(end)), old.entry, end), 0, natural)
    models = [model.given_class(code) for code in range(len(model.all_effects))] if model.classes else [model]
    effects = _in_own_class([entrants_effects(one, natural, course, rng) for one in models], codes)
    if model.spec.has_history:
        episodes = new_histories(model, natural, cohort, effects, end, rng)
        outcomes = by_subject(episodes)
    else:
        outcomes = recorded(
            old, cohort.episodes, *event_times(natural, course, effects, old.entry, end, rng), end, rng
        )
        episodes = with_ends(cohort.episodes.until(outcomes.exit, keep_first=True, inclusive=False), outcomes)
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
    return replace(cohort, responses=tuple(responses), episodes=episodes)


def _entrants_classes(model: Model, natural: Array, chunk: Any, rng: np.random.Generator) -> Indices:
    """Under marginal delayed entry, they are given survival to entry."""
    assert model.classes is not None
    chances = model.classes.priors(model.classes.design(chunk), natural)
    if model.hazards and len(entries_of(model, chunk).subject):
        block = model.over_classes(chunk, partial(entry_block, natural=natural))
        chances = probabilities_from(block, natural, model.log_concave)(natural)
    return drawn_classes(chances, rng)


def simulate_chunk(model: Model, natural: Array, chunk: Any, seed: tuple[int, ...]) -> Chunk:
    rng = np.random.default_rng(seed)
    codes = np.zeros(len(chunk.ids), dtype=np.int64)
    if model.classes:
        codes = _entrants_classes(model, natural, chunk, rng)
        chunk = in_classes(model.classes.count, codes, chunk)
    simulate = _simulate_follow_up if model.hazards else _simulate_responses
    return simulate(model, natural, chunk, codes, rng)
