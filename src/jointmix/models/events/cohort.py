"""From one or two tables to the subjects of a joint model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, as_labels, is_missing
from jointmix.data.dropped import Dropped
from jointmix.data.records import ROUNDING, Records, sorted_rows, with_blanks
from jointmix.data.table import Table, having
from jointmix.errors import DataError, first_few
from jointmix.models.chunks import Chunk, check_codes, check_text, check_weights
from jointmix.models.events.covariates import (
    Covariates,
    Source,
    check_agreement,
    constant,
    merge_lacking,
    read_covariates,
    source_of,
)
from jointmix.models.events.survival import Outcomes, censoring_codes, read_outcomes
from jointmix.models.spec import CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec

_ONE_VALUE = "It must have one value for each subject."


@dataclass(frozen=True)
class Cohort(Chunk):
    """`episodes` are the at-risk intervals: each starts at its `time` and ends at its `stop`."""

    outcomes: Outcomes
    episodes: Records
    marker_covariates: Covariates
    event_covariates: Covariates
    #: The labels of each text column in `Surv()`, over the whole table.
    status_labels: dict[str, list[Any]]
    #: The code for no event, 0 or 1, of each status whose values show it.
    censoring_codes: dict[str, int]

    def covariates_of(self, spec: Spec) -> list[tuple[Sequence[SubmodelSpec | CauseSpec], Covariates]]:
        return [(spec.submodels, self.marker_covariates), (spec.causes, self.event_covariates)]

    def take(self, subjects: Array | slice) -> Self:
        return replace(
            super().take(subjects),
            outcomes=Outcomes(*(part[subjects] for part in self.outcomes)),
            episodes=self.episodes.take(subjects),
            marker_covariates=self.marker_covariates.take(subjects),
            event_covariates=self.event_covariates.take(subjects),
        )


def _positions(ids: Array, among: Array) -> Array:
    """Whole numbers match text that is spelt alike: one id such as 007 makes a file's whole column text."""
    found = pd.Index(among).get_indexer(ids)
    if found.max(initial=-1) < 0:
        as_text = pd.Index(among.astype(str)).get_indexer_for(ids.astype(str))
        found = as_text if len(as_text) == len(ids) and (as_text >= 0).all() else found
    return np.asarray(found)


class CohortReader:
    """Joins the tables by id, and keeps the record of what is left out."""

    def __init__(self, spec: Spec, data: Table, event_data: Table | None) -> None:
        self.spec, self.dropped, self.status_labels = spec, list[Dropped](), dict[str, list[Any]]()
        self.censoring_codes: dict[str, int] = {}
        keys = self._keys(data)
        time = data.numbers(spec.time, "the visit time")
        if np.isinf(time).any():
            raise DataError(
                f"The visit time `{spec.time}` is infinite in {data.rows(np.isinf(time))}. Correct it."
            )
        self.ids, subject, self.events = keys.levels, keys.codes, None
        if event_data is not None:
            event_keys = self._keys(event_data)
            self.ids, self.events = (
                event_keys.levels,
                Source(event_data, event_keys.codes, np.zeros(event_data.n_rows)),
            )
            subject = np.append(_positions(keys.levels, self.ids), -1)[keys.codes]
            if len(keys.levels) and len(self.ids) and subject.max() < 0 and not data.is_partition:
                raise DataError(
                    f"No `{spec.id}` in `data` (such as {keys.levels[:1].tolist()[0]!r}) is in `event_data` "
                    f"(such as {self.ids[:1].tolist()[0]!r}). Give both the same type and spelling."
                )
            alone = np.flatnonzero((subject < 0) & (keys.codes >= 0))
            self.dropped.append(
                Dropped(
                    "the id is not in `event_data`",
                    keys.levels[keys.codes[alone]],
                    data.row_names[alone].to_numpy(),
                )
            )
        self.visits = Source(data, subject, time)

    def _keys(self, table: Table) -> Labels:
        keys = table.keys(self.spec.id)
        blank = keys.codes < 0
        reason = f"`{self.spec.id}` is missing in `{table.name}`"
        self.dropped.append(Dropped(reason, np.full(blank.sum(), None), table.row_names[blank].to_numpy()))
        return keys

    @property
    def event_sources(self) -> list[Source]:
        return [self.visits] if self.events is None else [self.events, self.visits]

    def _has(self, table: Table, name: str) -> bool:
        return table in having(name, [source.table for source in self.event_sources])

    def drop_visits(self, rows: Array, reason: str, quiet: bool = False) -> None:
        visits = self.visits
        self.dropped.append(
            Dropped(reason, self.ids[visits.subject[rows]], visits.table.row_names[rows].to_numpy(), quiet)
        )

    def per_subject(self, name: str, keys: bool = False, remedy: str = _ONE_VALUE) -> Column:
        source = source_of(name, self.event_sources)
        return constant(
            name, source.table.keys(name) if keys else source.table.column(name), source, self.ids, remedy
        )

    def outcomes(self, from_one: Collection[str]) -> tuple[Outcomes, Records]:
        survivals, events = [cause.survival for cause in self.spec.causes], self.events
        rows = np.arange(len(self.ids)) if events is None else np.flatnonzero(events.subject >= 0)
        subject = rows if events is None else events.subject[rows]
        columns, parts = {}, [part for survival in survivals for part in survival.parts]
        check_text(parts, [source.table for source in self.event_sources])
        for name in dict.fromkeys(key for part in parts for key in part.variables):
            if events is not None and self._has(events.table, name):
                columns[name] = events.table.column(name)[rows]
            else:
                remedy = "`Surv()` needs one value for each subject. Pass start/stop rows as `event_data`."
                columns[name] = self.per_subject(name, remedy=remedy)[subject]
            if isinstance(column := columns[name], Labels):
                self.status_labels[name] = column.levels.tolist()
        self.censoring_codes = censoring_codes(survivals, columns, len(subject), from_one)
        outcomes, episodes = read_outcomes(
            survivals, columns, subject, self.ids, self.spec.origin, self.censoring_codes
        )
        if events is not None and len(rows) > len(self.ids):
            starts = np.full(events.table.n_rows, np.nan)
            starts[rows[episodes.rows]] = episodes.time
            self.events = events._replace(time=starts, intervals=True)
        return outcomes, episodes

    def _measured(self) -> Array:
        """Which visits hold a value of some marker."""
        table = self.visits.table
        complete = [
            np.all([~is_missing(table.column(name)) for name in marker.response.expression.variables], axis=0)
            for marker in self.spec.submodels
        ]
        return np.asarray(np.any(complete, axis=0))

    def check_late_visits(self, exit: Array) -> None:
        spec, visits = self.spec, self.visits
        limit = np.append(exit + ROUNDING * np.abs(exit), np.inf)[visits.subject]
        late = visits.time > limit
        if not late.any():
            return
        if spec.after_event == "error" and (measured := late & self._measured()).any():
            raise DataError(
                f"The visit time `{spec.time}` is later than the exit for id "
                f"{first_few(self.ids[visits.subject[measured]])}. Check that both are on one clock and in "
                "one unit, or pass after_event='drop' to leave those visits out."
            )
        self.drop_visits(late, "the visit is after the exit", quiet=True)
        self.visits = visits._replace(subject=np.where(late, -1, visits.subject), owner=visits.subject)

    def _marker_records(self, marker: SubmodelSpec, covariates: Covariates, order: Array) -> Records:
        visits, clock = self.visits, self.spec.time
        table, rows = visits.table, order
        columns = {name: table.column(name) for name in marker.response.expression.variables}
        own = {key: table.column(key) for key in marker.variables if self._has(table, key) and key != clock}
        for name, column in (*columns.items(), (clock, visits.time), *own.items()):
            missing = is_missing(column)[rows]
            if missing.any():
                self.drop_visits(
                    rows[missing],
                    f"`{name}` is missing" + (name not in columns) * f" at a visit of `{marker.name}`",
                    name in columns,
                )
                rows = rows[~missing]
        records = Records.of(visits.subject, len(self.ids), visits.time, columns, rows)
        at_visits = covariates.at(marker.variables, clock, records.subject, records.time, inclusive=True)
        for key, variable in marker.variables.items():
            # Two visits at one time each keep their own value.
            if variable.carried and self._has(table, variable.value):
                steps = covariates.steps[key]
                known = ~is_missing(table.column(variable.value))[rows]
                latest = np.append(steps.rows, -1)[
                    np.minimum(steps.latest(records.subject, records.time, True), len(steps))
                ]
                at_visits[key] = with_blanks(table.column(variable.value), np.where(known, rows, latest))
        return replace(records, columns={**records.columns, **at_visits})

    def cohort(self, outcomes: Outcomes, episodes: Records) -> tuple[Cohort, dict[str, Array]]:
        """All subjects with weights of one; and by the reason, those who lack a covariate."""
        spec, sources = self.spec, self.event_sources
        tables = [source.table for source in sources]
        check_text([factor for cause in spec.causes for factor in cause.factors], tables, spec.time)
        check_codes([part for cause in spec.causes for part in cause.strata], tables)
        for marker in spec.submodels:
            check_text(marker.response.parts, tables[-1:])
            check_text(marker.factors, tables[::-1], spec.time)
        variables = {key: variable for marker in spec.submodels for key, variable in marker.variables.items()}
        linked = {
            link.marker for cause in spec.causes for link in cause.links.values() if not link.kind.by_effect
        }
        followed = {key for marker in spec.submodels if marker.name in linked for key in marker.variables}
        for_markers, lacking = read_covariates(variables, sources[::-1], self.ids, spec.time, False, followed)
        variables = {key: variable for cause in spec.causes for key, variable in cause.variables.items()}
        for_event, also_lacking = read_covariates(variables, sources, self.ids, spec.time, True, variables)
        if self.events is not None:
            check_agreement(for_markers, for_event, self.ids)
        lacking = merge_lacking(lacking, also_lacking)
        incomplete = np.any([np.zeros(len(self.ids), dtype=bool), *lacking.values()], axis=0)
        visits = self.visits
        order = sorted_rows(visits.subject, visits.time, ~np.append(incomplete, True)[visits.subject])
        responses = tuple(self._marker_records(marker, for_markers, order) for marker in spec.submodels)
        return Cohort(
            self.ids,
            np.ones(len(self.ids)),
            None,
            responses,
            outcomes,
            episodes,
            for_markers,
            for_event,
            self.status_labels,
            self.censoring_codes,
            logical=frozenset().union(*(table.logical for table in tables)),
        ), lacking


def read_cohort(
    spec: Spec, data: Table, event_data: Table | None = None, from_one: Collection[str] = ()
) -> tuple[Cohort, Sequence[Dropped]]:
    """`from_one` names the statuses that other data have shown to be coded 1/2."""
    reader = CohortReader(spec, data, event_data)
    outcomes, episodes = reader.outcomes(from_one)
    weights, clusters = np.ones(len(reader.ids)), None
    if spec.weights is not None:
        weights = check_weights(spec.weights, reader.per_subject(spec.weights), reader.ids)
    if spec.cluster is not None:
        clusters = as_labels(reader.per_subject(spec.cluster, keys=True))
        if is_missing(clusters).any():
            raise DataError(
                f"The cluster `{spec.cluster}` is missing for id "
                f"{first_few(reader.ids[is_missing(clusters)])}."
            )
    reader.check_late_visits(outcomes.exit)
    cohort, lacking = reader.cohort(outcomes, episodes)
    kept = weights > 0
    reader.dropped.append(Dropped(f"its weight `{spec.weights}` is zero", reader.ids[~kept], quiet=True))
    for reason, absent in lacking.items():
        reader.dropped.append(Dropped(reason, reader.ids[absent & kept]))
        kept &= ~absent
    cohort = replace(cohort, weights=weights, clusters=clusters)
    return cohort if kept.all() else cohort.take(np.flatnonzero(kept)), reader.dropped
