"""A model's follow-up as rows: each marker's visits, and each cause's hazard at its time nodes."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask
from jointmix.formula.breaks import may_be_singular
from jointmix.likelihood.block import Block, Contributions, Mixture
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.row_sets import RowSet
from jointmix.models.chunks import Chunk
from jointmix.models.events.centres import centre_block
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Course, Spells
from jointmix.models.events.paths import Timeframe
from jointmix.models.events.steepness import hazard_steepness
from jointmix.models.events.timeline import Clock
from jointmix.models.model import Model
from jointmix.models.response_rows import split_rows, whole_rows

# In s, with t = s^power, a hazard whose integral is t^order behaves as s^(power · order - 1).
# This product keeps that smooth.
_SMOOTHNESS = 3.3
_HIGHEST_POWER = 40.0


def clock_of(model: Model, level: int, natural: Array) -> Clock:
    baselines = [pair for hazard in model.hazards for pair in hazard.fitted_baselines()]
    orders = [
        order for one, indices in baselines if (order := one.order_at_zero(natural[indices])) is not None
    ]
    if orders:
        return Clock(
            level, _SMOOTHNESS / float(np.clip(min(orders), _SMOOTHNESS / _HIGHEST_POWER, _SMOOTHNESS))
        )
    factors = [factor for part in model.spec.parts for factor in part.factors]
    singular = may_be_singular(factors, model.spec.time)
    return Clock(level, _SMOOTHNESS, model.origin) if singular else Clock(level)


def observed_spells(model: Model, cohort: Cohort, from_origin: bool) -> Spells:
    entry, left, exit, cause = cohort.outcomes
    start = np.full(len(entry), model.origin) if from_origin else entry
    return Spells(np.arange(len(entry)), start, left, exit, cause, np.ones(len(entry), dtype=bool))


def response_rows(model: Model, chunk: Chunk, subject: Indices, included: Mask) -> tuple[list[RowSet], Array]:
    """For units of these subjects; and each subject's constant."""
    row_sets = []
    constants = np.zeros(len(chunk.ids))
    for index, submodel in enumerate(model.submodels):
        spans = chunk.responses[index].spans[subject] * included[:, None]
        rows, constant = whole_rows(submodel, chunk, index, model.effects.indices, spans)
        row_sets += split_rows(submodel, rows)
        constants += constant
    return row_sets, constants


def course_of(model: Model, cohort: Cohort, spells: Spells, time_rung: int, natural: Array) -> Course:
    end = np.full(len(cohort.ids), model.origin)
    np.maximum.at(end, spells.subject, spells.end)
    return Course(
        Timeframe(cohort, model.spec.time, model.origin, end, clock_of(model, time_rung, natural)),
        [*model.predictors, *model.frailties.values()],
        model.hazards,
        [hazard_steepness(hazard, natural, model.origin, model.last_exit) for hazard in model.hazards],
    )


class _Terms(NamedTuple):
    """What a block is made of."""

    row_sets: list[RowSet]
    contributions: Contributions
    mixture: Mixture | None = None


def _terms(
    model: Model, cohort: Cohort, spells: Spells, sign: Array, time_rung: int, natural: Array, pooled: bool
) -> _Terms:
    course = course_of(model, cohort, spells, time_rung, natural)
    units, hazards, mixture = course.row_sets(
        spells, lambda hazard, rows, empty: hazard.added_to(empty, rows.designs, natural), pooled
    )
    markers, constants = response_rows(model, cohort, units.subject, units.markers)
    contributions = Contributions(spells.subject, sign, constants[spells.subject] * spells.markers)
    return _Terms(markers + hazards, contributions, mixture)


def _flat(model: Model, terms: _Terms) -> FlatBlock:
    row_sets, contributions, mixture = terms
    return FlatBlock(
        row_sets, len(model.effects.names), contributions, model.parameters.generic(), mixture, indexed=True
    )


def _of_all(model: Model, cohort: Cohort, terms: _Terms) -> Block:
    """Within their centres, if the model has any."""
    if model.spec.centre is None:
        return _flat(model, terms)
    centres = cohort.centres.codes
    return centre_block(
        *terms, centres, model.centre_effects, len(model.effects.names), model.parameters.generic()
    )


def spell_block(model: Model, cohort: Cohort, spells: Spells, time_rung: int, natural: Array) -> FlatBlock:
    """Each spell alone. A centre's effects are as the fit found them, or if it is new, as any centre's."""
    terms = _terms(model, cohort, spells, np.ones(len(spells.end)), time_rung, natural, True)
    if (known := model.known_centres) and (
        (places := known.places_of(cohort.clusters, len(cohort.ids))) >= 0
    ).any():
        subjects = spells.subject if terms.mixture is None else terms.mixture.per_item(spells.subject)
        terms.row_sets.append(known.rows(places, subjects, model.centre_effects, len(model.effects.names)))
    return _flat(model, terms)


def entries_of(model: Model, cohort: Cohort) -> Spells:
    """Those who entered late are survivors, so the likelihood is divided by the probability of being one."""
    entry = cohort.outcomes.entry
    late = np.flatnonzero((entry > model.origin) & model.spec.from_origin)
    return Spells.surviving(late, np.full(len(late), model.origin), entry[late], markers=False)


def follow_up_block(
    model: Model, cohort: Cohort, time_rung: int, natural: Array, pooled: bool = True
) -> Block:
    """Of all that was observed."""
    spells = observed_spells(model, cohort, model.spec.from_origin)
    entries = entries_of(model, cohort)
    sign = np.repeat([1.0, -1.0], [len(spells.end), len(entries.end)])
    return _of_all(
        model, cohort, _terms(model, cohort, Spells.joined(spells, entries), sign, time_rung, natural, pooled)
    )


def entry_block(model: Model, cohort: Cohort, natural: Array) -> Block:
    """Of everyone's survival to entry, and nothing else."""
    spells = observed_spells(model, cohort, model.spec.from_origin)
    entries = Spells.surviving(spells.subject, spells.start, cohort.outcomes.entry, markers=False)
    return _of_all(model, cohort, _terms(model, cohort, entries, np.ones(len(entries.end)), 1, natural, True))


def markers_block(model: Model, cohort: Cohort) -> Block:
    everyone = np.arange(len(cohort.ids))
    row_sets, constants = response_rows(model, cohort, everyone, np.ones(len(everyone), dtype=bool))
    return _of_all(model, cohort, _Terms(row_sets, Contributions.one_each(constants)))
