"""From a joint model's tables to checked, typed columns, with the subject of each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, comparable, is_missing, take
from jointmix.data.dropped import Dropped
from jointmix.data.records import per_subject
from jointmix.data.stack import Stack, member, members, members_with
from jointmix.data.table import Table, having
from jointmix.errors import DataError, first_few
from jointmix.formula.expression import Expression
from jointmix.models.chunks import check_codes, check_text
from jointmix.models.spec import Spec
from jointmix.models.submodel import SubmodelSpec

#: Where a source keeps the cluster, which may also be a covariate.
CLUSTER = "| cluster"
_ONE_VALUE = "It must have one value for each subject."


class Source(NamedTuple):
    """The columns that a model takes from one table."""

    table: Table
    columns: Columns
    #: Each row's subject, or -1 if it is not used.
    subject: Array
    #: The time from which each row's values hold.
    time: Array
    #: Whether its values hold over stated intervals, so that none needs to be carried.
    intervals: bool = False
    #: Whether each interval must state every value.
    complete: bool = True
    #: Each row's subject, counting also the visits after the exit; None if there are none.
    owner: Array | None = None
    #: For a hazard's covariate, the rows in states where no hazard uses it. It may be blank there.
    unused: Mapping[str, Array] = {}

    def apart(self) -> list["Source"]:
        """One for each of the user's tables."""
        return [
            Source(table, take(self.columns, rows), self.subject[rows], self.time[rows])
            for table, rows in members(self.table)
        ]

    def stating(self, name: str) -> "Source":
        """Without the rows of any table that lacks this column."""
        if not isinstance(self.table, Stack):
            return self
        subject = np.full(len(self.subject), -1)
        for _, rows in members_with(name, self.table):
            subject[rows] = self.subject[rows]
        return self._replace(subject=subject)


class Measurements(NamedTuple):
    """What a marker takes from its own table."""

    #: Where the table's rows are among the visits.
    rows: slice
    #: The response's columns. Another marker may use their names for something else.
    columns: Columns
    #: Those of them that a row must have. A censored response also has limits, which may be blank.
    needed: Columns
    #: The covariates that the table has. The others come from other tables.
    covariates: frozenset[str]


def holding(name: str, sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if name in source.columns]


def _disagreeing(column: Column, source: Source, row: int) -> list[Table]:
    """The table in which the value of this row's subject changes; or else two whose values differ."""
    known = (source.subject == source.subject[row]) & ~is_missing(column)
    by_value: dict[float, Table] = {}
    for table, rows in members(source.table):
        values = np.unique(comparable(column)[rows][known[rows]])
        if len(values) > 1:
            return [table]
        if len(values):
            by_value.setdefault(values[0], table)
    return list(by_value.values())[:2]


def constant(name: str, column: Column, source: Source, ids: Array, remedy: str = _ONE_VALUE) -> Column:
    values, differing = per_subject(column, source.subject, len(ids))
    if not len(differing):
        return values
    whose = first_few(ids[source.subject[differing]])
    tables = _disagreeing(column, source, differing[0])
    if len(tables) == 2:
        raise DataError(
            f"`{name}` differs between `{tables[0].name}` and `{tables[1].name}` for id {whose}. "
            "Correct it, keep it in one table, or give the columns different names."
        )
    where = tables[0].where if tables else ""
    raise DataError(f"`{name}` changes within id {whose}{where}. {remedy}")


class Sources(NamedTuple):
    """`data` and `event_data`, joined by id."""

    ids: Array
    visits: Source
    events: Source | None
    markers: Sequence[Measurements]
    #: The columns of truth values.
    logical: frozenset[str]
    #: The rows that have no subject.
    dropped: tuple[Dropped, ...]

    @property
    def events_first(self) -> list[Source]:
        return [self.visits] if self.events is None else [self.events, self.visits]

    @property
    def visits_first(self) -> list[Source]:
        return self.events_first[::-1]

    def by_subject(self, name: str, remedy: str = _ONE_VALUE) -> Column:
        source = holding(name, self.events_first)[0]
        return constant(name, source.columns[name], source, self.ids, remedy)

    def left_out(self, visits: Array, reason: str, quiet: bool) -> Iterator[Dropped]:
        """The records of the visits at these positions, one for each table."""
        for table, rows in members(self.visits.table):
            own = visits[(rows.start <= visits) & (visits < rows.stop)]
            labels = table.row_names[own - rows.start].to_numpy()
            yield Dropped(reason + table.where, self.ids[self.visits.subject[own]], labels, quiet)


def _positions(ids: Array, among: Array) -> Array:
    """Whole numbers match text that is spelt alike: one id such as 007 makes a file's whole column text."""
    found = pd.Index(among).get_indexer(ids)
    if found.max(initial=-1) < 0:
        as_text = pd.Index(among.astype(str)).get_indexer_for(ids.astype(str))
        found = as_text if len(as_text) == len(ids) and (as_text >= 0).all() else found
    return np.asarray(found)


def _without_id(name: str, keys: Labels, table: Table) -> Dropped:
    rows = table.row_names[keys.codes < 0].to_numpy()
    return Dropped(f"`{name}` is missing in `{table.name}`", np.full(len(rows), None), rows)


def _matched(name: str, keys: Labels, table: Table, ids: Array) -> tuple[Array, Dropped]:
    """Each row's place among the `ids` of `event_data`, and the rows that have none."""
    subject = np.append(_positions(keys.levels, ids), -1)[keys.codes]
    if len(keys.levels) and len(ids) and subject.max() < 0 and not table.is_partition:
        called = table.name if table.where else "data"
        raise DataError(
            f"No `{name}` in `{called}` (such as {keys.levels[:1].tolist()[0]!r}) is in `event_data` "
            f"(such as {ids[:1].tolist()[0]!r}). Give both the same type and spelling."
        )
    alone = (subject < 0) & (keys.codes >= 0)
    rows = table.row_names[alone].to_numpy()
    return subject, Dropped(
        f"the id{table.where} is not in `event_data`", keys.levels[keys.codes[alone]], rows
    )


def _join(
    name: str, data: Table, event_data: Table | None
) -> tuple[Array, dict[Table, Array], list[Dropped]]:
    """The ids; the subject of each table's rows; and the rows that have none."""
    own = {table: table.keys(name) for table, _ in members(data)}
    dropped = [_without_id(name, keys, table) for table, keys in own.items()]
    if event_data is None:
        keys = own[data] if data in own else data.keys(name)
        return keys.levels, {data: keys.codes}, dropped
    event_keys = event_data.keys(name)
    ids = event_keys.levels
    subjects, alone = zip(*(_matched(name, keys, table, ids) for table, keys in own.items()), strict=True)
    dropped += [_without_id(name, event_keys, event_data), *alone]
    return ids, {data: np.concatenate(subjects), event_data: event_keys.codes}, dropped


def visits_and_events(spec: Spec, data: Table, event_data: Table | None) -> tuple[Table, Table | None]:
    """With no marker, `data` holds the events, and there are no visits."""
    if spec.submodels:
        return data, event_data
    if event_data is not None:
        raise DataError("A model with no marker takes one table, with its events. Drop `event_data`.")
    return Table(pd.DataFrame(columns=[spec.id, spec.time], dtype=float), data.name), data


def _visit_times(name: str, data: Table) -> Array:
    time = data.numbers(name, "the visit time")
    if np.isinf(time).any():
        raise DataError(f"The visit time `{name}` is infinite in {data.rows(np.isinf(time))}. Correct it.")
    return time


def _measurements(marker: SubmodelSpec, data: Table, covariates: Iterable[str]) -> Measurements:
    own = member(data, marker.name)
    columns = marker.response.read(own.table)
    needed = {name: columns[name] for name in marker.response.expression.variables}
    stated = frozenset(name for name in covariates if own in members_with(name, data))
    return Measurements(own.rows, columns, needed, stated)


def measured(markers: Sequence[Measurements], n_visits: int) -> Array:
    """Which visits hold a value of some marker."""
    found = np.zeros(n_visits, dtype=bool)
    for marker in markers:
        found[marker.rows] |= np.all([~is_missing(column) for column in marker.needed.values()], axis=0)
    return found


def _all_keep_a_visit(spec: Spec, markers: Sequence[Measurements], subject: Array, n_subjects: int) -> bool:
    """Whether that is sure before the exits are known, for each covariate in a table that has it."""
    for name in frozenset().union(*(marker.covariates for marker in markers)):
        seen = measured([marker for marker in markers if name in marker.covariates], len(subject))
        if not np.bincount(subject[seen] + 1, minlength=n_subjects + 1)[1:].all():
            return False
    return spec.after_event == "error"


def _check_one_meaning(spec: Spec, name: str) -> None:
    """For a covariate that is read from the tables of several markers."""
    owners = [f"`{marker.name}`" for marker in spec.submodels if marker.outcome == name]
    if len(owners) > 1:
        raise DataError(
            f"`{name}` holds the values of {' and '.join(owners)}, each in its own table, so it is not clear "
            "which is meant as a covariate. Give that column a name of its own."
        )


def _names(spec: Spec, others: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns to look for in `event_data` first; and the covariates to look for in `data` first."""
    of_hazards, of_markers = (
        [one for part in parts for key, one in part.variables.items() if key not in spec.supplied]
        for parts in (spec.causes, spec.beside_visits)
    )
    return (
        [*others, *(one.value for one in of_hazards if not one.carried)],
        [*(one.value for one in of_hazards if one.carried), *(one.value for one in of_markers)],
    )


def type_columns(
    spec: Spec, data: Table, event_data: Table | None, others: Iterable[str], cluster: str | None = None
) -> Sources:
    """The responses, the covariates and some `others`, which come from `event_data` if it has them."""
    if event_data is not None and spec.numbers_rows:
        ids, dropped = event_data.row_names.to_numpy(), list[Dropped]()
        subjects = {data: np.zeros(0, dtype=int), event_data: np.arange(event_data.n_rows)}
    else:
        ids, subjects, dropped = _join(spec.id, data, event_data)
    time = _visit_times(spec.time, data)
    tables = list(subjects)
    columns: dict[Table, dict[str, Column]] = {table: {} for table in tables}
    by_event, by_visit = _names(spec, others)
    for names, order in ((by_event, tables[::-1]), (by_visit, tables)):
        for name in dict.fromkeys(names):
            table = having(name, order)[0]
            if isinstance(table, Stack):
                _check_one_meaning(spec, name)
            columns[table][name] = table.column(name)
    markers = [_measurements(marker, data, columns[data]) for marker in spec.submodels]
    if event_data is not None and not _all_keep_a_visit(spec, markers, subjects[data], len(ids)):
        # A subject with no visits takes their covariates from `event_data`.
        spare = [name for name in by_visit if event_data in having(name, tables)]
        columns[event_data] |= {name: event_data.column(name) for name in spare}
    if cluster is not None:
        for table in having(cluster, tables[::-1])[: 1 + (cluster == spec.centre)]:
            columns[table][CLUSTER] = table.keys(cluster)
            if cluster == spec.centre:
                table.check_spelling(cluster)

    def source(table: Table, time: Array) -> Source:
        return Source(table, columns[table], subjects[table], time)

    events = None if event_data is None else source(event_data, np.zeros(event_data.n_rows))
    logical = frozenset().union(*(table.logical for table in tables))
    return Sources(ids, source(data, time), events, markers, logical, tuple(dropped))


def check_columns(spec: Spec, data: Table, event_data: Table | None, others: Iterable[Expression]) -> None:
    """Look for mistakes in the text columns of the responses, the covariates and some `others`."""
    events_first = [data] if event_data is None else [event_data, data]
    check_text(others, events_first)
    check_text([factor for cause in spec.causes for factor in cause.factors], events_first, spec.supplied)
    strata = [part for cause in spec.causes for part in cause.strata]
    check_codes([part for part in strata if part.label not in spec.supplied], events_first)
    check_text([factor for one in spec.of_membership for factor in one.factors], events_first[::-1])
    for marker in spec.submodels:
        check_text(marker.response.plain_parts, [member(data, marker.name).table])
        check_text(marker.factors, events_first[::-1], spec.supplied)
