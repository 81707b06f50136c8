"""What is known of some subjects at their landmark."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, run_starts
from jointmix.data.columns import Labels
from jointmix.data.dropped import merge_dropped, warn_of_dropped
from jointmix.data.records import Records, sorted_rows
from jointmix.data.stack import Stack
from jointmix.data.table import Table, having, matching
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.formula.expression import numbers_of
from jointmix.models.events.cohort import (
    Cohort,
    FollowUp,
    assemble,
    outcome_columns,
    read_centres,
    read_follow_up,
    stated_centre,
    with_intervals,
)
from jointmix.models.events.course import Spells
from jointmix.models.events.covariates import Covariates
from jointmix.models.events.episodes import (
    NO_EVENT,
    Outcomes,
    by_subject,
    previous_causes,
    uneventful,
    with_aftermath,
    with_ends,
)
from jointmix.models.events.sources import (
    Source,
    Sources,
    check_columns,
    constant,
    type_columns,
    visits_and_events,
)
from jointmix.models.events.spells import course_of
from jointmix.models.events.survival import check_overlaps
from jointmix.models.model import Model
from jointmix.models.spec import Spec

_MOST_PREDICTIONS = 10_000_000


def at_landmark(spec: Spec, cohort: Cohort, landmark: Array, future: frozenset[str] = frozenset()) -> Cohort:
    """The cohort as survivors to their landmarks, with nothing later but the covariates named in `future`."""

    def known(covariates: Covariates) -> Covariates:
        steps = {
            key: one if key in future else one.until(landmark, keep_first=True)
            for key, one in covariates.steps.items()
        }
        return replace(covariates, steps=steps)

    # A gap that holds the landmark ends there.
    rows = with_aftermath(cohort.episodes, spec.graph) if spec.has_history else cohort.episodes
    limit = landmark[rows.subject]
    first = run_starts(rows.subject)
    previous_stop = np.roll(np.asarray(rows.columns["stop"]), 1)
    # An event at the landmark itself is part of the history.
    after_gap = (previous_stop < limit) | ((previous_stop == limit) & (previous_causes(rows) >= 0))
    starts = np.where(first, rows.time, np.minimum(rows.time, limit))
    episodes = replace(rows, time=starts).where(first | after_gap | (rows.time < limit))
    survived = Outcomes(
        np.minimum(cohort.outcomes.entry, landmark), landmark, landmark, np.full(len(landmark), NO_EVENT)
    )
    return replace(
        cohort,
        responses=tuple(records.until(landmark) for records in cohort.responses),
        episodes=with_ends(episodes, survived),
        marker_covariates=known(cohort.marker_covariates),
        event_covariates=known(cohort.event_covariates),
    )


def not_yet_seen(
    spec: Spec, cohort: Cohort, landmark: Array, future: frozenset[str] = frozenset()
) -> dict[str, Array]:
    """For each carried column, those whose first value comes after their landmark."""
    late: dict[str, Array] = {}
    for parts, covariates in cohort.covariates_of(spec):
        for key, variable in (pair for part in parts for pair in part.variables.items()):
            if variable.carried and key not in future:
                unseen = covariates.steps[key].until(landmark).counts == 0
                late[variable.value] = unseen | late.get(variable.value, False)
    return late


class Histories(NamedTuple):
    """A cohort whose exits are the landmarks; and whether the user gave one landmark for all."""

    cohort: Cohort
    shared: bool


def _table_of(column: pd.Series, sources: Sources) -> Source | None:
    """The table whose rows it is indexed by, if there is no doubt."""
    tables = [table for source in sources.events_first for table in source.apart()]
    found = [source for source in tables if column.index.equals(source.table.row_names)]
    return found[0] if found and all((one.subject == found[0].subject).all() for one in found) else None


def _landmarks(
    sources: Sources, id_name: str, landmark: Any, origin: float, known_until: Array | float
) -> Array:
    ids, visits = sources.ids, sources.visits
    not_by_id = isinstance(landmark, pd.Series) and not matching(id_name, [landmark.index.name])
    if landmark is None:
        values = np.maximum(np.full(len(ids), origin), known_until)
        used = (visits.subject >= 0) & ~np.isnan(visits.time)
        np.maximum.at(values, visits.subject[used], visits.time[used])
    elif isinstance(landmark, Real):
        values = np.full(len(ids), float(landmark))
    elif isinstance(landmark, str):
        values = numbers_of(sources.by_subject(landmark), len(ids))
    elif not_by_id and (source := _table_of(landmark, sources)):
        column = landmark.to_numpy(dtype=float, na_value=np.nan)
        values = np.asarray(constant("landmark", column, source, ids, "A subject has one landmark."))
    elif not_by_id and landmark.index.dtype.kind in "iuf":
        raise FormulaError(
            "It is not clear whether the index of `landmark` numbers one table's rows or ids. "
            f"Give the column's name, or if they are ids, name the index `{id_name}` or pass a dict."
        )
    elif isinstance(landmark, Mapping | pd.Series):
        values = pd.Series(landmark, dtype=float).reindex(ids).to_numpy()
    elif isinstance(visits.table, Stack) and len(ids) > 1:
        raise FormulaError(
            "With one table a marker the subjects have no one order, so `landmark` must be one number, a "
            "column's name or a mapping from id to time."
        )
    elif np.shape(landmark) == ids.shape:
        values = np.asarray(landmark, dtype=float)[np.argsort(np.argsort(_first_rows(sources)))]
    else:
        raise FormulaError(
            f"`landmark` must be one number, a column's name, a mapping from id to time, or {len(ids)} "
            "numbers in the order in which the subjects first appear."
        )
    bad = ~(np.isfinite(values) & (values >= origin))
    if bad.any():
        raise DataError(
            f"The landmark is missing, or before the model's origin of {origin:g}, for id "
            f"{first_few(ids[bad])}."
        )
    return np.asarray(values)


def _first_rows(sources: Sources) -> Array:
    first = np.full(len(sources.ids), np.iinfo(np.int64).max)
    subject = (sources.visits if sources.markers else sources.events_first[0]).subject
    np.minimum.at(first, subject[subject >= 0], np.flatnonzero(subject >= 0))
    return first


def _episodes(sources: Sources, model: Model, data: Table, table: Table | None) -> tuple[Records, Sources]:
    """Start/stop rows if the events' `table` has them. Otherwise one spell, from the entry or first visit.

    The sources are returned as they hold over these episodes.
    """
    survival = model.spec.causes[0].survival
    events = sources.events
    count = len(sources.ids)
    needed = survival.entry.variables if survival.entry else {}
    if survival.entry and events is not None and table is not None and all(name in table for name in needed):
        start = numbers_of(
            survival.entry.evaluate({name: table.column(name) for name in needed}, {}), table.n_rows
        )
        if np.isnan(start).any():
            raise DataError(
                f"`{survival.entry.label}` is missing in {table.rows(np.isnan(start))} of `event_data`."
            )
        rows = sorted_rows(events.subject, start, events.subject >= 0)
        stop = np.empty(table.n_rows)
        stop[rows] = np.append(start[rows][1:], np.inf)
        if survival.right is None and all(name in table for name in survival.time.variables):
            given = numbers_of(
                survival.time.evaluate({name: table.column(name) for name in survival.time.variables}, {}),
                table.n_rows,
            )
            stop = np.where(np.isnan(given), stop, given)
        episodes = uneventful(events.subject, count, start, stop, rows)
        check_overlaps(episodes, sources.ids)
        return episodes, sources._replace(events=events._replace(time=start, intervals=True))
    entry = np.full(count, np.inf if survival.entry else model.origin)
    visits = sources.visits
    if survival.entry and all(name in data for name in needed):
        starts = numbers_of(
            survival.entry.evaluate({name: data.column(name) for name in needed}, {}),
            data.n_rows,
        )
    else:
        starts = visits.time
    if survival.entry:
        np.fmin.at(entry, visits.subject[visits.subject >= 0], starts[visits.subject >= 0])
        # A covariate that was on start/stop rows may come on the visits instead.
        sources = sources._replace(visits=visits._replace(intervals=True, complete=False))
    everyone = np.arange(count)
    return uneventful(
        everyone, count, np.maximum(entry, model.origin), np.full(count, np.inf), everyone
    ), sources


def widen_statuses(model: Model, tables: Sequence[Table]) -> None:
    """A label of the fit that these data lack is no typing mistake."""
    for name, labels in model.follow_up.status_labels.items():
        having(name, tables)[0].widen(
            name, Labels(np.arange(len(labels)), np.array(labels, dtype=object), "own")
        )


def _so_far(model: Model, data: Table, event_data: Table | None) -> list[str]:
    """The columns that tell of earlier events, if the model needs them."""
    if not model.spec.has_history:
        return []
    names = outcome_columns(model.spec)
    if event_data is None or not all(name in event_data or name in data for name in names):
        raise DataError(
            "The prediction depends on the events so far, so it needs "
            f"{'`event_data` with ' * bool(model.submodels)}the columns "
            f"{first_few((f'`{name}`' for name in names), 8)} for each subject's start/stop rows. For "
            "someone who has just entered, one row that stops where it starts will do."
        )
    widen_statuses(model, [event_data, data])
    return names


def read_histories(model: Model, data: Table, event_data: Table | None, landmark: Any) -> Histories:
    data, event_data = visits_and_events(model.spec, data, event_data)
    others = _so_far(model, data, event_data) + ([landmark] if isinstance(landmark, str) else [])
    centre = stated_centre(model.spec, data, event_data)
    sources = type_columns(model.spec, data, event_data, others, centre)
    check_columns(model.spec, data, event_data, [])
    for record in sources.dropped:
        if len(record.ids):
            raise DataError(f"Cannot predict for row {first_few(np.asarray(record.rows))}: {record.reason}.")
    if not len(sources.ids):
        raise DataError("The new data have no rows.")
    if model.spec.has_history:
        episodes = read_follow_up(model.spec, sources, model.follow_up.from_one).episodes
        landmarks = _landmarks(sources, model.spec.id, landmark, model.origin, by_subject(episodes).exit)
        sources = with_intervals(model.spec, sources, episodes)
    else:
        landmarks = _landmarks(sources, model.spec.id, landmark, model.origin, model.origin)
        episodes, sources = _episodes(sources, model, data, event_data)
        entry = np.maximum(episodes.time[episodes.bounds[:-1]], model.origin)
        episodes = with_ends(episodes, Outcomes(entry, landmarks, landmarks, np.full(len(entry), NO_EVENT)))
    cohort, dropped, lacking = assemble(model.spec, sources, FollowUp(episodes, {}, {}))
    cohort = replace(cohort, clusters=read_centres(centre, sources))
    for reason, absent in lacking.items():
        if absent.any():
            raise DataError(f"{reason} for id {first_few(sources.ids[absent])}, and the prediction needs it.")
    warn_of_dropped(merge_dropped(dropped), "")
    variables = [pair for part in model.spec.parts for pair in part.variables.items()]
    # Only start/stop rows state a path. What was carried from the visits is not known in advance.
    paths = frozenset(
        key
        for key, variable in variables
        if event_data is not None
        and variable.value in event_data
        and not (variable.carried and variable.value in data)
    )
    for name, late in not_yet_seen(model.spec, cohort, landmarks, paths).items():
        if late.any():
            raise DataError(
                f"`{name}` has no value up to the landmark for id {first_few(sources.ids[late])}, and the "
                "prediction needs one."
            )
    return Histories(at_landmark(model.spec, cohort, landmarks, paths), isinstance(landmark, Real))


def check_estimable(model: Model, natural: Array, cohort: Cohort, times: Array) -> None:
    """A term that the fit left out counts as zero, which is wrong for anyone unlike the fit's subjects."""
    if not any(map(len, model.dependencies.values())):
        return
    everyone = np.arange(len(cohort.ids))
    entry = cohort.outcomes.entry
    spells = Spells.surviving(everyone, entry, np.maximum(times[:, -1], cohort.outcomes.exit))
    course = course_of(model, cohort, spells, 0, natural)
    refused = np.zeros(len(entry), dtype=bool)
    for marker, visits in zip(model.submodels, cohort.responses, strict=True):
        subject = np.append(visits.subject, np.repeat(everyone, times.shape[1]))
        time = np.append(visits.time, times)
        for role, designs in course.visit_designs(marker, subject, time).items():
            refused[subject[~model.estimable(marker.predictors[role].key, designs.fixed)]] = True
    for hazard, rows in course.hazard_rows(spells, any_state=True):
        effects = np.ones((len(rows.events), len(model.effects.names)))
        known = np.ones(len(effects), dtype=bool)
        if len(model.dependencies.get(hazard.name, ())):
            known = model.estimable(hazard.name, hazard.whole_design(rows.designs, natural, effects))
        for predictor, link in hazard.linking.with_predictors(rows.designs.links):
            known &= model.estimable(predictor.key, link.fixed)
        refused[rows.nodes.subject[rows.designs.possible & ~known]] = True
    if refused.any():
        raise DataError(
            f"The prediction for id {first_few(cohort.ids[refused])} needs a term that the data could not "
            "identify, as when a combination of levels was never seen. Leave out these subjects, or fit "
            "without that term."
        )


def target_times(histories: Histories, times: Any, horizon: Any) -> Array:
    """(subjects, times), rising along each row."""
    landmark = histories.cohort.outcomes.exit
    if (times is None) == (horizon is None):
        raise FormulaError(
            "Give either `times` (on the model's clock) or `horizon` (counted from the landmark)."
        )
    try:
        given = np.unique(np.asarray(horizon if times is None else times, dtype=float))
    except (TypeError, ValueError):
        given = np.array([np.nan])
    if not len(given) or not np.isfinite(given).all() or (times is None and given[0] < 0):
        raise FormulaError("`times` and `horizon` must be finite numbers, and a horizon cannot be negative.")
    if len(landmark) * len(given) > _MOST_PREDICTIONS:
        raise FormulaError(
            f"{len(landmark):,} subjects at {len(given):,} times make too many predictions; the limit is "
            f"{_MOST_PREDICTIONS:,}. Ask for fewer times, or for some of the subjects at a time."
        )
    return np.asarray(landmark[:, None] * (times is None) + given)
