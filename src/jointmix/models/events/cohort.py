"""From a joint model's typed columns to its subjects, with their episodes and the rows of their markers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Columns, Labels, as_labels, concatenate, is_missing, take
from jointmix.data.dropped import Dropped
from jointmix.data.records import ROUNDING, Records, per_subject, sorted_rows, with_blanks
from jointmix.data.stack import members
from jointmix.data.table import Table
from jointmix.errors import DataError, first_few
from jointmix.models.chunks import Chunk, check_weights, in_turn
from jointmix.models.events.covariates import Covariates, check_agreement, merge_lacking, read_covariates
from jointmix.models.events.episodes import Outcomes, by_subject, states_of
from jointmix.models.events.moves import Moves
from jointmix.models.events.sources import (
    CLUSTER,
    Measurements,
    Sources,
    check_columns,
    constant,
    holding,
    measured,
    type_columns,
    visits_and_events,
)
from jointmix.models.events.survival import censoring_codes, read_episodes
from jointmix.models.predictor import PredictorSpec
from jointmix.models.spec import LATENT, CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec

_LEAST_CHAINED = 5


@dataclass(frozen=True)
class Cohort(Chunk):
    """Subjects who are followed through time."""

    episodes: Records
    marker_covariates: Covariates
    event_covariates: Covariates
    #: The labels of each text column in `Surv()`, over the whole table.
    status_labels: dict[str, list[Any]]
    #: The code for no event, 0 or 1, of each status whose values show it.
    censoring_codes: dict[str, int]

    @cached_property
    def outcomes(self) -> Outcomes:
        """By subject: their entry, and how their last episode ended."""
        return by_subject(self.episodes)

    @cached_property
    def centres(self) -> Labels:
        """In a model with a level above the subject, those are the clusters."""
        assert self.clusters is not None
        return self.clusters.compact()

    def covariates_of(
        self, spec: Spec
    ) -> list[tuple[Sequence[SubmodelSpec | CauseSpec | PredictorSpec], Covariates]]:
        return [(spec.beside_visits, self.marker_covariates), (spec.causes, self.event_covariates)]

    def take(self, subjects: Array | slice) -> Self:
        return replace(
            super().take(subjects),
            episodes=self.episodes.take(subjects),
            marker_covariates=self.marker_covariates.take(subjects),
            event_covariates=self.event_covariates.take(subjects),
        )

    def with_constants(self, constants: Columns) -> Self:
        """With these values for each subject at all times, in every formula."""
        return replace(
            self,
            marker_covariates=self.marker_covariates.with_constants(constants),
            event_covariates=self.event_covariates.with_constants(constants),
        )


class FollowUp(NamedTuple):
    """What `Surv()` says of each subject, as `Cohort` keeps it."""

    episodes: Records
    status_labels: dict[str, list[Any]]
    censoring_codes: dict[str, int]


def outcome_columns(spec: Spec) -> list[str]:
    names = (name for cause in spec.causes for part in cause.survival.parts for name in part.variables)
    return list(dict.fromkeys([*names, *filter(None, [spec.state])]))


def read_follow_up(spec: Spec, sources: Sources, from_one: Collection[str]) -> FollowUp:
    """From the rows of `event_data`; without it, from one row a subject."""
    events = sources.events
    rows = np.arange(len(sources.ids)) if events is None else np.flatnonzero(events.subject >= 0)
    subject = rows if events is None else events.subject[rows]
    columns = {}
    for name in outcome_columns(spec):
        if events is not None and name in events.columns:
            columns[name] = events.columns[name][rows]
        else:
            remedy = "`Surv()` needs one value for each subject. Pass start/stop rows as `event_data`."
            columns[name] = sources.by_subject(name, remedy)[subject]
    labels = {name: column.levels.tolist() for name, column in columns.items() if isinstance(column, Labels)}
    survivals = [cause.survival for cause in spec.causes]
    codes = censoring_codes(survivals, columns, len(subject), from_one)
    moves = Moves(spec.graph, [cause.name for cause in spec.causes], spec.state)
    episodes = read_episodes(survivals, columns, subject, sources.ids, spec.origin, codes, moves)
    return FollowUp(episodes, labels, codes)


def with_intervals(spec: Spec, sources: Sources, episodes: Records) -> Sources:
    """If `event_data` has start/stop rows, the values of each hold from its start."""
    events = sources.events
    if events is None or (len(episodes) == len(sources.ids) and not spec.state):
        return sources
    rows = np.flatnonzero(events.subject >= 0)[episodes.rows]
    starts = np.full(len(events.subject), np.nan)
    starts[rows] = episodes.time
    unused = {}
    for key in {key for cause in spec.causes for key in cause.variables} if spec.state else ():
        using = [key in cause.variables for cause in spec.causes]
        unused[key] = rows[~np.isin(states_of(episodes), spec.graph.leaves[using])]
    return sources._replace(events=events._replace(time=starts, intervals=True, unused=unused))


def without_late_visits(spec: Spec, sources: Sources, exit: Array) -> Sources:
    visits = sources.visits
    limit = np.append(exit + ROUNDING * np.abs(exit), np.inf)[visits.subject]
    late = visits.time > limit
    if not late.any():
        return sources
    if spec.after_event == "error" and (refused := late & measured(sources.markers, len(late))).any():
        where = " and".join(table.where for table, rows in members(visits.table) if refused[rows].any())
        raise DataError(
            f"The visit time `{spec.time}`{where} is later than the exit for id "
            f"{first_few(sources.ids[visits.subject[refused]])}. Check that both are on one clock and in "
            "one unit, or pass after_event='drop' to leave those visits out."
        )
    dropped = sources.left_out(np.flatnonzero(late), "the visit is after the exit", quiet=True)
    return sources._replace(
        visits=visits._replace(subject=np.where(late, -1, visits.subject), owner=visits.subject),
        dropped=(*sources.dropped, *dropped),
    )


def _covariates(spec: Spec, sources: Sources) -> tuple[Covariates, Covariates, dict[str, Array]]:
    """Those of the markers and those of the hazards; and by the reason, the subjects who lack one."""
    ids = sources.ids
    linked = {
        link.marker for cause in spec.causes for link in cause.links.values() if not link.kind.by_effect
    }
    followed = {key for marker in spec.submodels if marker.name in linked for key in marker.variables}
    # A marker whose own table lacks a covariate must find one value at a time in the others.
    for marker, own in zip(spec.submodels, sources.markers, strict=True):
        borrowed = sources.visits.columns.keys() - own.covariates
        followed |= {key for key, variable in marker.variables.items() if variable.value in borrowed}
    classes = {LATENT: in_turn(spec.classes, len(ids))} if spec.membership else {}
    of_markers, of_event = (
        {key: variable for part in parts for key, variable in part.variables.items() if key not in classes}
        for parts in (spec.beside_visits, spec.causes)
    )
    for_markers, lacking = read_covariates(of_markers, sources.visits_first, ids, spec.time, False, followed)
    for_event, also_lacking = read_covariates(of_event, sources.events_first, ids, spec.time, True, of_event)
    if sources.events is not None:
        check_agreement(for_markers, for_event, ids)
    return (
        for_markers.with_constants(classes),
        for_event.with_constants(classes),
        merge_lacking(lacking, also_lacking),
    )


def _complete_visits(
    marker: SubmodelSpec, own: Measurements, clock: str, sources: Sources, order: Array
) -> tuple[Array, list[Dropped]]:
    """Of its table's rows in this order, those that have all that the marker needs; and the rest's record."""
    visits = sources.visits
    rows = order[(own.rows.start <= order) & (order < own.rows.stop)]
    needed = {clock: visits.time} | {
        key: visits.columns[key] for key in marker.variables if key in own.covariates and key != clock
    }
    dropped: list[Dropped] = []
    for name, column in (*own.needed.items(), *take(needed, own.rows).items()):
        missing = is_missing(column)[rows - own.rows.start]
        if missing.any():
            of_response = name in own.needed
            where = "" if of_response else f" at a visit of `{marker.name}`"
            dropped += sources.left_out(rows[missing], f"`{name}` is missing{where}", of_response)
            rows = rows[~missing]
    return rows, dropped


def _marker_records(
    marker: SubmodelSpec, own: Measurements, clock: str, sources: Sources, covariates: Covariates, rows: Array
) -> Records:
    visits = sources.visits
    records = Records.of(visits.subject, len(sources.ids), visits.time, {}, rows)
    at_visits = covariates.at(marker.variables, clock, records.subject, records.time, inclusive=True)
    for key, variable in marker.variables.items():
        # Two visits at one time each keep their own value.
        if variable.carried and variable.value in own.covariates:
            column = visits.columns[variable.value]
            steps = covariates.steps[key]
            step = np.minimum(steps.latest(records.subject, records.time, True), len(steps))
            latest = np.append(steps.rows, -1)[step]
            at_visits[key] = with_blanks(column, np.where(is_missing(column)[rows], latest, rows))
    return replace(records, columns=take(own.columns, rows - own.rows.start) | at_visits)


class Assembled(NamedTuple):
    #: All subjects, with weights of one.
    cohort: Cohort
    dropped_rows: list[Dropped]
    #: By the reason, the subjects who lack a covariate. They have no visits in the cohort.
    lacking: Mapping[str, Array]


def assemble(spec: Spec, sources: Sources, follow_up: FollowUp) -> Assembled:
    for_markers, for_event, lacking = _covariates(spec, sources)
    incomplete = np.any([np.zeros(len(sources.ids), dtype=bool), *lacking.values()], axis=0)
    visits = sources.visits
    order = sorted_rows(visits.subject, visits.time, ~np.append(incomplete, True)[visits.subject])
    responses = []
    dropped = list(sources.dropped)
    for marker, own in zip(spec.submodels, sources.markers, strict=True):
        rows, blank = _complete_visits(marker, own, spec.time, sources, order)
        responses.append(_marker_records(marker, own, spec.time, sources, for_markers, rows))
        dropped += blank
    cohort = Cohort(
        ids=sources.ids,
        weights=np.ones(len(sources.ids)),
        clusters=None,
        responses=tuple(responses),
        episodes=follow_up.episodes,
        marker_covariates=for_markers,
        event_covariates=for_event,
        status_labels=follow_up.status_labels,
        censoring_codes=follow_up.censoring_codes,
        logical=sources.logical,
    )
    return Assembled(cohort, dropped, lacking)


def _weights(name: str | None, sources: Sources) -> Array:
    if name is None:
        return np.ones(len(sources.ids))
    return check_weights(name, sources.by_subject(name), sources.ids)


def _clusters(name: str | None, sources: Sources) -> Labels | None:
    if name is None:
        return None
    (source,) = holding(CLUSTER, sources.events_first)
    clusters = as_labels(constant(name, source.columns[CLUSTER], source, sources.ids))
    if is_missing(clusters).any():
        raise DataError(
            f"The cluster `{name}` is missing for id {first_few(sources.ids[is_missing(clusters)])}."
        )
    return clusters


def in_two_centres(name: str, ids: Iterable[Any]) -> DataError:
    return DataError(
        f"`{name}` has more than one value for id {first_few(ids)}. A subject belongs to one centre; if ids "
        "repeat between centres, give each subject one of their own."
    )


def read_centres(name: str | None, sources: Sources) -> Labels | None:
    """By subject, from any table that says."""
    found = holding(CLUSTER, sources.events_first)
    if name is None or not found:
        return None
    columns = [as_labels(source.columns[CLUSTER]) for source in found]
    if len({column.levels.dtype.kind in "iuf" for column in columns}) > 1:
        columns = [Labels(column.codes, column.levels.astype(str).astype(object)) for column in columns]
    subject = np.concatenate([source.subject for source in found])
    centres, differing = per_subject(concatenate(columns), subject, len(sources.ids))
    if len(differing):
        raise in_two_centres(name, sources.ids[subject[differing]])
    return as_labels(centres)


def stated_centre(spec: Spec, *tables: Table | None) -> str | None:
    """New data need not say which centre a subject is in."""
    return spec.centre if spec.centre and any(spec.centre in table for table in tables if table) else None


def _check_not_chained(rows: Outcomes, clusters: Labels | None) -> None:
    """Taken as subjects, one subject's rows would give the right hazards but the wrong risks and scores."""
    order = np.arange(len(rows.entry)) if clusters is None else np.lexsort((rows.entry, clusters.codes))
    entry, exit = rows.entry[order], rows.exit[order]
    chained = (entry[1:] == exit[:-1]) & (entry[:-1] < exit[:-1])
    if chained.sum() >= max(_LEAST_CHAINED, (entry > entry.min(initial=np.inf)).sum() / 2):
        raise DataError(
            f"{chained.sum():,} rows start where the one before stops, as a subject's start/stop rows do. "
            "Pass the column of subjects as `id`, and if an event can repeat, name it in `recurrent`."
        )


def read_cohort(
    spec: Spec,
    data: Table,
    event_data: Table | None = None,
    from_one: Collection[str] = (),
    new: bool = False,
) -> tuple[Cohort, Sequence[Dropped]]:
    """`from_one` names the statuses that other data have shown to be coded 1/2. `new` data get no fit."""
    data, event_data = visits_and_events(spec, data, event_data)
    others = outcome_columns(spec) + ([] if spec.weights is None else [spec.weights])
    centre = stated_centre(spec, data, event_data) if new else spec.centre
    sources = type_columns(spec, data, event_data, others, spec.cluster or centre)
    check_columns(spec, data, event_data, [part for cause in spec.causes for part in cause.survival.parts])

    follow_up = read_follow_up(spec, sources, from_one)
    weights = _weights(spec.weights, sources)
    clusters = _clusters(spec.cluster, sources) if centre is None else read_centres(centre, sources)
    if spec.numbers_rows and not new:
        _check_not_chained(by_subject(follow_up.episodes), clusters)
    sources = with_intervals(spec, sources, follow_up.episodes)
    sources = without_late_visits(spec, sources, by_subject(follow_up.episodes).exit)
    cohort, dropped, lacking = assemble(spec, sources, follow_up)

    kept = weights > 0
    dropped.append(Dropped(f"its weight `{spec.weights}` is zero", sources.ids[~kept], quiet=True))
    if centre and clusters is not None and not new:
        lacking = merge_lacking(lacking, {f"`{centre}` is missing": is_missing(clusters)})
    for reason, absent in lacking.items():
        dropped.append(Dropped(reason, sources.ids[absent & kept]))
        kept &= ~absent
    cohort = replace(cohort, weights=weights, clusters=clusters)
    if centre and clusters is not None and not new:
        order = np.argsort(clusters.codes, kind="stable")
        return cohort.take(order[kept[order]]), dropped
    return cohort if kept.all() else cohort.take(np.flatnonzero(kept)), dropped
