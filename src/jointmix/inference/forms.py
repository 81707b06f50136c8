"""A model's designs on rows that another model shares, so that their spans can be compared."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, as_labels, concatenate
from jointmix.formula.design import evaluate_numbers
from jointmix.inference.training import Training
from jointmix.models.events.episodes import by_episode
from jointmix.models.events.hazard import Hazard, strata_of
from jointmix.models.model import Model
from jointmix.models.submodel import RowDesigns, each_design

# A hazard is looked at after these shares of each subject's follow-up.
_SHARES = np.array([0.03, 0.29, 0.53, 0.79, 1.0])


class ResponseRows(NamedTuple):
    designs: RowDesigns
    #: For each level, the group of each row.
    groups: dict[str, Array]


class EventRows(NamedTuple):
    """`design` has each link as one, so that a link's column holds what multiplies it."""

    baseline: Array
    design: Array
    offset: Array
    #: (rows, those of its curves).
    knowns: Array
    frailty: Array
    #: For each level, the group of each row.
    groups: dict[str, Array]


class Form(NamedTuple):
    """Rows for each submodel and for each hazard, in the model's order."""

    model: Model
    responses: list[ResponseRows]
    events: list[EventRows]


def paired(mine: Sequence[str], theirs: Sequence[str]) -> list[int]:
    """Where each of my parts is among theirs: by name if the names agree, or else in order."""
    return [theirs.index(name) for name in mine] if set(mine) <= set(theirs) else list(range(len(mine)))


def paired_submodels(small: Model, large: Model) -> list[int]:
    return paired(*([one.name for one in model.submodels] for model in (small, large)))


def baseline_design(hazard: Hazard, stratum: Array, time: Array) -> Array:
    """`stratum` has each row's place among the hazard's baselines."""
    baselines = enumerate(hazard.baselines.values())
    return np.hstack([one.basis(time) * (stratum == code)[:, None] for code, one in baselines if one])


def _chunks(training: Training) -> list[Any]:
    return training.study.pool.get(training.study.chunks)


def _response_rows(training: Training, index: int, order: Array) -> ResponseRows:
    model = training.estimates.model
    submodel = model.submodels[index]
    designs = []
    groups = []
    n_earlier = 0
    for chunk in _chunks(training):
        designs.append(submodel.observe(chunk, index).designs)
        groups.append({name: labels.codes + n_earlier for name, labels in model.groups(chunk, index).items()})
        n_earlier += len(chunk.ids) + len(chunk.responses[index])
    return ResponseRows(
        each_design(lambda *parts: np.concatenate(parts)[order], *designs),
        {name: np.concatenate([one[name] for one in groups])[order] for name in groups[0]},
    )


def _event_rows(training: Training, hazard: Hazard) -> EventRows:
    parts, times, ids, groups = [], [], [], []
    for cohort in _chunks(training):
        subject = np.arange(len(cohort.ids))
        entry, _, exit, _ = cohort.outcomes
        if training.estimates.model.spec.has_history:
            exposed = hazard.exposed(cohort.episodes)
            whole = cohort.episodes.subject, *by_episode(cohort.episodes)
            subject, entry, _, exit, _ = (part[exposed] for part in whole)
        subject = np.repeat(subject, len(_SHARES))
        time = (entry[:, None] + np.outer(exit - entry, _SHARES)).ravel()
        clock = training.estimates.model.spec.time
        whose = cohort.whose(subject)
        columns = cohort.event_covariates.at(hazard.spec.variables, clock, subject, time)
        stratum = strata_of(hazard.spec, hazard.states, columns, len(time)).codes_in(list(hazard.baselines))
        offsets = (
            evaluate_numbers(one, columns, hazard.states, whose) for one in hazard.spec.formula.offsets
        )
        design = hazard.design.matrix(columns, len(time), whose)
        elapsed = time - hazard.zeros(cohort.episodes)[cohort.episodes.latest(subject, time, False)]
        knowns = np.reshape(hazard.linking.knowns(columns, len(time), whose), (-1, len(time))).T
        offset = sum(offsets, np.zeros(len(time)))
        frailty = hazard.frailty_design(columns, len(time), whose)
        parts.append((baseline_design(hazard, stratum, elapsed), design, offset, knowns, frailty))
        times.append(time)
        ids.append(Labels(subject, cohort.ids))
        groups.append(
            {name: one[subject] for name, one in training.estimates.model.groups_of_subjects(cohort).items()}
        )
    # Two fits may hold their subjects in different orders.
    order = np.lexsort([_sortable(concatenate(ids)), np.concatenate(times)])
    baseline, design, offset, knowns, frailty = (
        np.concatenate(part)[order] for part in zip(*parts, strict=True)
    )
    codes = {name: as_labels(concatenate([one[name] for one in groups])).codes[order] for name in groups[0]}
    return EventRows(baseline, design, offset, knowns, frailty, codes)


def observed_form(training: Training, orders: Sequence[Array]) -> Form:
    """On the fit's own rows, with each submodel's taken in its order."""
    model = training.estimates.model
    return Form(
        model,
        [_response_rows(training, index, order) for index, order in enumerate(orders)],
        [_event_rows(training, hazard) for hazard in model.hazards],
    )


class _Table(NamedTuple):
    """One submodel's rows, in the order of the chunks."""

    positions: Array
    response: Array
    columns: dict[str, Column]

    @classmethod
    def of(cls, training: Training, index: int) -> "_Table":
        submodel = training.estimates.model.submodels[index]
        chunks = _chunks(training)
        records = [chunk.responses[index] for chunk in chunks]
        responses = [
            submodel.spec.response.evaluate(one.columns, submodel.states, chunk.whose(one.subject))
            for chunk, one in zip(chunks, records, strict=True)
        ]
        columns = {name: concatenate([one.columns[name] for one in records]) for name in records[0].columns}
        subjects = [chunk.ids[one.subject] for chunk, one in zip(chunks, records, strict=True)]
        columns["| subject"] = Labels.of(np.concatenate(subjects))
        return cls(
            np.concatenate([one.rows for one in records]),
            np.concatenate([np.column_stack(one) for one in responses]).astype(np.float32),
            columns,
        )


def _by_position(table: _Table, other: _Table) -> Array:
    return np.argsort(table.positions, kind="stable")


def _sortable(column: Column) -> Array:
    if isinstance(column, Labels):
        return np.asarray(pd.util.hash_array(column.levels.astype(str).astype(object))[column.codes])
    return column


def _by_content(table: _Table, other: _Table) -> Array:
    """By the response, then by the columns that hold the same values in both."""
    shared = sorted(table.columns.keys() & other.columns.keys())
    pairs = [(_sortable(table.columns[name]), _sortable(other.columns[name])) for name in shared]
    keys = [mine for mine, theirs in pairs if np.array_equal(np.sort(mine), np.sort(theirs))]
    return np.lexsort([table.positions, *keys, *table.response.T])


def matching_orders(small: Training, large: Training) -> Iterator[tuple[list[Array], list[Array]]]:
    """Orders of each fit's rows in which their responses agree. The tables may be sorted differently."""
    places = paired_submodels(small.estimates.model, large.estimates.model)
    pairs = [(_Table.of(small, index), _Table.of(large, place)) for index, place in enumerate(places)]
    sortings: list[Callable[[_Table, _Table], Array]] = [_by_position, _by_content]
    for sorting in sortings:
        orders = [(sorting(mine, theirs), sorting(theirs, mine)) for mine, theirs in pairs]
        if all(
            np.array_equal(mine.response[my_order], theirs.response[their_order])
            for (mine, theirs), (my_order, their_order) in zip(pairs, orders, strict=True)
        ):
            yield [one for one, _ in orders], [orders[index][1] for index in np.argsort(places)]
