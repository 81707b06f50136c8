"""From a joint model's tables to checked, typed columns, with the subject of each row."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, is_missing
from jointmix.data.dropped import Dropped
from jointmix.data.records import per_subject
from jointmix.data.table import Table, having
from jointmix.errors import DataError, first_few
from jointmix.formula.expression import Expression
from jointmix.models.chunks import check_codes, check_text
from jointmix.models.spec import Spec

#: Where a source keeps the cluster, which may also be a covariate.
CLUSTER = "| cluster"
_ONE_VALUE = "It must have one value for each subject."


class Source(NamedTuple):
    """The columns that a model takes from one table."""

    name: str
    row_names: pd.Index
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


def holding(name: str, sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if name in source.columns]


def constant(name: str, column: Column, source: Source, ids: Array, remedy: str = _ONE_VALUE) -> Column:
    values, differing = per_subject(column, source.subject, len(ids))
    if len(differing):
        raise DataError(f"`{name}` changes within id {first_few(ids[source.subject[differing]])}. {remedy}")
    return values


class Sources(NamedTuple):
    """`data` and `event_data`, joined by id."""

    ids: Array
    visits: Source
    events: Source | None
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

    def left_out(self, visits: Array, reason: str, quiet: bool) -> Dropped:
        """The record of some visits, picked by a mask or by position."""
        ids = self.ids[self.visits.subject[visits]]
        return Dropped(reason, ids, self.visits.row_names[visits].to_numpy(), quiet)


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


def _join(
    name: str, data: Table, event_data: Table | None
) -> tuple[Array, dict[Table, Array], list[Dropped]]:
    """The ids; the subject of each table's rows; and the rows that have none."""
    keys = data.keys(name)
    dropped = [_without_id(name, keys, data)]
    if event_data is None:
        return keys.levels, {data: keys.codes}, dropped
    event_keys = event_data.keys(name)
    ids = event_keys.levels
    subject = np.append(_positions(keys.levels, ids), -1)[keys.codes]
    if len(keys.levels) and len(ids) and subject.max() < 0 and not data.is_partition:
        raise DataError(
            f"No `{name}` in `data` (such as {keys.levels[:1].tolist()[0]!r}) is in `event_data` "
            f"(such as {ids[:1].tolist()[0]!r}). Give both the same type and spelling."
        )
    alone = (subject < 0) & (keys.codes >= 0)
    rows = data.row_names[alone].to_numpy()
    dropped.append(_without_id(name, event_keys, event_data))
    dropped.append(Dropped("the id is not in `event_data`", keys.levels[keys.codes[alone]], rows))
    return ids, {data: subject, event_data: event_keys.codes}, dropped


def _visit_times(name: str, data: Table) -> Array:
    time = data.numbers(name, "the visit time")
    if np.isinf(time).any():
        raise DataError(f"The visit time `{name}` is infinite in {data.rows(np.isinf(time))}. Correct it.")
    return time


def measured(spec: Spec, columns: Columns) -> Array:
    """Which visits hold a value of some marker."""
    complete = [
        np.all([~is_missing(columns[name]) for name in marker.response.expression.variables], axis=0)
        for marker in spec.submodels
    ]
    return np.asarray(np.any(complete, axis=0))


def _all_keep_a_visit(spec: Spec, columns: Columns, subject: Array, n_subjects: int) -> bool:
    """Whether that is sure before the exits are known."""
    counts = np.bincount(subject[measured(spec, columns)] + 1, minlength=n_subjects + 1)[1:]
    return spec.after_event == "error" and bool(counts.all())


def _names(spec: Spec, others: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns to look for in `event_data` first; and the covariates to look for in `data` first."""
    of_hazards = [one for cause in spec.causes for key, one in cause.variables.items() if key != spec.time]
    of_markers = [one for part in spec.submodels for key, one in part.variables.items() if key != spec.time]
    return (
        [*others, *(one.value for one in of_hazards if not one.carried)],
        [*(one.value for one in of_hazards if one.carried), *(one.value for one in of_markers)],
    )


def type_columns(
    spec: Spec, data: Table, event_data: Table | None, others: Iterable[str], cluster: str | None = None
) -> Sources:
    """The responses, the covariates and some `others`, which come from `event_data` if it has them."""
    ids, subjects, dropped = _join(spec.id, data, event_data)
    time = _visit_times(spec.time, data)
    tables = list(subjects)
    columns: dict[Table, dict[str, Column]] = {table: {} for table in tables}
    by_event, by_visit = _names(spec, others)
    responses = [name for marker in spec.submodels for name in marker.response.expression.variables]
    for names, order in ((by_event, tables[::-1]), (by_visit, tables), (responses, [data])):
        for name in dict.fromkeys(names):
            table = having(name, order)[0]
            columns[table][name] = table.column(name)
    if event_data is not None and not _all_keep_a_visit(spec, columns[data], subjects[data], len(ids)):
        # A subject with no visits takes their covariates from `event_data`.
        spare = [name for name in by_visit if event_data in having(name, tables)]
        columns[event_data] |= {name: event_data.column(name) for name in spare}
    if cluster is not None:
        table = having(cluster, tables[::-1])[0]
        columns[table][CLUSTER] = table.keys(cluster)

    def source(table: Table, time: Array) -> Source:
        return Source(table.name, table.row_names, columns[table], subjects[table], time)

    events = None if event_data is None else source(event_data, np.zeros(event_data.n_rows))
    logical = frozenset().union(*(table.logical for table in tables))
    return Sources(ids, source(data, time), events, logical, tuple(dropped))


def check_columns(spec: Spec, data: Table, event_data: Table | None, others: Iterable[Expression]) -> None:
    """Look for mistakes in the text columns of the responses, the covariates and some `others`."""
    events_first = [data] if event_data is None else [event_data, data]
    check_text(others, events_first)
    check_text([factor for cause in spec.causes for factor in cause.factors], events_first, spec.time)
    check_codes([part for cause in spec.causes for part in cause.strata], events_first)
    for marker in spec.submodels:
        check_text(marker.response.parts, [data])
        check_text(marker.factors, events_first[::-1], spec.time)
