"""From the user's tables, here or spread over a cluster, to chunks in a pool."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, call, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.data.dropped import Dropped, merge_dropped
from jointmix.data.parquet import Parquet
from jointmix.data.partitions import (
    Spread,
    by_key,
    count_distinct,
    in_two_groups,
    is_spread,
    spread_counts,
    spread_table,
)
from jointmix.data.stack import Stack, member_name, members
from jointmix.data.table import Table, matching
from jointmix.errors import DataError, FormulaError, choices, first_few
from jointmix.estimation.cluster import ClusterPool
from jointmix.estimation.pool import Held, Pool
from jointmix.formula.expression import Expression
from jointmix.models.chunks import Chunk, Study, split
from jointmix.models.events.cohort import in_two_centres, read_cohort
from jointmix.models.grouping import Nesting, read_chunk, splitting_series
from jointmix.models.spec import Spec
from jointmix.models.submodel import SubmodelSpec

_NOT_SPREAD = (
    "is a Dask DataFrame or a folder, but with one table a marker all tables must be in memory. "
    "Pass `frame.compute()` or `jointmix.read(folder)`, or give the visits as one table."
)


class Loaded(NamedTuple):
    """`tables` has the columns that were used of each table, unless the tables were spread over a cluster."""

    study: Study
    dropped: list[Dropped]
    tables: dict[str, dict[str, pd.Series]]
    #: If they were: for each partition, the positions that its chunks number rows by, under the rows' labels.
    positions: Sequence[Held] = ()
    nesting: Nesting = Nesting((), True)


def _loaded(
    spec: Spec,
    pool: Pool,
    chunks: list[Held],
    dropped: Sequence[Dropped],
    tables: Iterable[Table],
) -> Loaded:
    records = merge_dropped(dropped)
    if not chunks:
        reasons = f": {first_few(record.reason for record in records)}" if records else ""
        raise DataError(f"The data have no usable rows{reasons}.")
    return Loaded(
        Study(pool, chunks).weighted(spec.weights, spec.weight_type),
        records,
        {own.name: own.used for table in tables for own, _ in members(table)},
    )


def _client_of(pool: Pool) -> Any:
    if not isinstance(pool, ClusterPool):
        raise DataError(
            "A Dask DataFrame or a folder needs `client=`. To fit it here, pass `jointmix.read(folder)` or "
            "`frame.compute()`."
        )
    return pool.client


def _variables(expressions: Iterable[Expression]) -> set[str]:
    return {variable.value for one in expressions for variable in one.variables.values()}


def _of_membership(spec: Spec) -> list[Expression]:
    return [factor for one in spec.of_membership for factor in one.factors]


def _others(spec: Spec, *others: str) -> set[str]:
    return {name for name in (spec.weights, spec.cluster, *others) if name}


def column_names(data: Any) -> list[Any]:
    if not is_spread(data):
        return Table(data).names
    return list(data.columns if hasattr(data, "columns") else Parquet(Path(data)).types)


def count_values(tables: Iterable[Any], name: str) -> tuple[int, int]:
    """The most that a column has in any of the tables, and in how many rows."""
    counts = [(0, 0)]
    for table in (one for one in tables if one is not None and matching(name, column_names(one))):
        if is_spread(table):
            counts.append(spread_counts(table, name))
        else:
            keys = Table(table).keys(name)
            counts.append((len(keys.compact().levels), int((keys.codes >= 0).sum())))
    return max(counts)


def _check_divisible(nesting: Nesting) -> None:
    if not nesting.nested:
        raise FormulaError(
            f"The crossing of {' and '.join(f'`{name}`' for name in nesting.order)} ties all rows together, "
            "so the likelihood does not factorise over a cluster. Fit it without `client`."
        )


Reader = Callable[..., tuple[Chunk, Sequence[Dropped]]]


def _read_partition(
    read: Reader,
    whole_clusters: bool,
    parts: Sequence[Callable[[pd.DataFrame], tuple[Table, pd.Series]]],
    *frames: pd.DataFrame,
) -> tuple[tuple[list[Chunk], pd.Series], Sequence[Dropped]]:
    tables, (positions, *_) = zip(*map(call, parts, frames), strict=True)
    chunk, dropped = read(*tables)
    responses = tuple(replace(one, rows=positions.to_numpy()[one.rows]) for one in chunk.responses)
    return (split(replace(chunk, responses=responses), whole_clusters), positions), dropped


def _load_spread(
    spec: Spec, pool: Pool, read: Reader, tables: Sequence[Spread], key: Sequence[str]
) -> Loaded:
    work = partial(_read_partition, read, bool(spec.centre), [table.part for table in tables])
    kept, dropped = pool.step(work, *by_key(_client_of(pool), tables, key))
    chunks = pool.flatten(pool.keep(itemgetter(0), kept))
    loaded = _loaded(spec, pool, chunks, [record for part in dropped for record in part], [])
    return loaded._replace(positions=pool.keep(itemgetter(1), kept))


def _read_groups(spec: Spec, nesting: Nesting, table: Table) -> tuple[Chunk, list[Dropped]]:
    chunk, (_, dropped) = read_chunk(spec, table, nesting)
    return chunk, dropped


def _load_rows(spec: Spec, data: Any, pool: Pool) -> tuple[Loaded, Nesting]:
    if not is_spread(data):
        table = Table(data)
        chunk, (nesting, dropped) = read_chunk(spec, table)
        if isinstance(pool, ClusterPool):
            _check_divisible(nesting)
        chunks = [chunk] if not nesting.nested and len(chunk.responses[0]) else split(chunk)
        return _loaded(
            spec, pool, pool.put([one for one in chunks if len(one.responses[0])]), dropped, [table]
        ), nesting
    client = _client_of(pool)
    keys = [column for columns in spec.all_groupings.values() for column in columns]
    submodel = spec.submodels[0]
    variables = _variables([*submodel.response.parts, *submodel.factors, *_of_membership(spec)])
    variables -= spec.supplied
    spread = spread_table(client, data, "data", variables, _others(spec, *keys), keys)
    nesting = Nesting(tuple(spec.groupings), True)
    if len(spec.groupings) > 1:
        counts = dict(
            zip(
                spec.groupings,
                count_distinct(client, spread.frame, list(spec.groupings.values())),
                strict=True,
            )
        )
        order = sorted(counts, key=counts.__getitem__)
        pairs = [spec.groupings[outer] + spec.groupings[inner] for outer, inner in itertools.pairwise(order)]
        nesting = Nesting(
            tuple(order),
            count_distinct(client, spread.frame, pairs) == [counts[inner] for inner in order[1:]],
        )
    _check_divisible(nesting)
    read = partial(_read_groups, spec, nesting)
    outermost = (
        spec.groupings[nesting.order[0]] if nesting.order else next(iter(spec.all_groupings.values()), ())
    )
    if submodel.residual and outermost != (series := submodel.residual.group):
        # A series that two partitions share would pass for two.
        n_series, n_pairs = count_distinct(client, spread.frame, [series, outermost + series])
        if n_pairs > n_series:
            raise splitting_series(submodel.residual, nesting.order[0])
    return _load_spread(spec, pool, read, [spread], outermost), nesting


def _marker_tables(spec: Spec, data: Mapping[Any, Any], name: str, optional: bool) -> Stack:
    """In the order of the markers, so that nothing depends on the order of the mapping."""
    markers = [marker.name for marker in spec.submodels]
    given = {str(key): table for key, table in data.items()}
    for key, table in given.items():
        if key not in markers:
            raise DataError(
                f"`{name}` is read as one table a marker, but `{key}` is no marker. {choices(key, markers)}"
            )
        if is_spread(table):
            raise DataError(f"`{member_name(name, key)}` {_NOT_SPREAD}")
    absent = [marker for marker in spec.submodels if marker.name not in given]
    if absent and not (optional and given):
        raise DataError(
            f"`{name}` has no table for the marker {first_few(f'`{one.name}`' for one in absent)}."
        )
    for marker in absent:
        columns = dict.fromkeys([spec.id, spec.time, *_variables(marker.response.parts)])
        given[marker.name] = pd.DataFrame(columns=list(columns), dtype=float)
    return Stack({key: Table(given[key], member_name(name, key), stacked=True) for key in markers}, name)


def joint_tables(
    spec: Spec, data: Any, event_data: Any, name: str = "data", optional: bool = False
) -> tuple[Table, Table | None]:
    """If tables are `optional`, a marker that a mapping leaves out has no values."""
    # A mapping of columns is no table, and is refused as that.
    by_marker = (
        isinstance(data, Mapping)
        and bool(spec.submodels)
        and not (
            data and all(isinstance(one, list | np.ndarray | pd.Series | Mapping) for one in data.values())
        )
    )
    visits = _marker_tables(spec, data, name, optional) if by_marker else Table(data, name)
    return visits, None if event_data is None else Table(event_data, "event_data")


def _own_columns(spec: Spec, marker: SubmodelSpec) -> set[str]:
    """Those whose names may mean something else in another marker's table."""
    if spec.marker_tables is None:
        return {marker.outcome}
    if not spec.marker_tables:
        return set()
    return _variables(marker.response.parts) - _variables(marker.factors) - {spec.id, spec.time}


def new_joint_tables(
    spec: Spec, data: Any, event_data: Any, name: str = "data", optional: bool = False
) -> tuple[Table, Table | None]:
    """For a fitted model. One table will do only if no column of it would be read as two markers."""
    visits, events = joint_tables(spec, data, event_data, name, optional)
    if isinstance(visits, Stack):
        return visits, events
    for one, other in itertools.combinations(spec.submodels, 2):
        theirs = _own_columns(spec, other)
        if shared := sorted(column for column in _own_columns(spec, one) if matching(column, theirs)):
            mapping = ", ".join(f"{marker.name!r}: ..." for marker in spec.submodels)
            raise DataError(
                f"`{name}` is one table, but the markers `{one.name}` and `{other.name}` each have their own "
                f"`{shared[0]}`. Give one table a marker, as {name}={{{mapping}}}, or on the command line "
                f"`--data {one.name}=FILE` and so on." + " Leave out a marker that has no values." * optional
            )
    return visits, events


def as_given(spec: Spec, tables: Mapping[str, Any]) -> tuple[Any, Any]:
    """`data` and `event_data` again, from tables under the names that `Loaded` has for them."""
    if "data" in tables:
        return tables["data"], tables.get("event_data")
    by_marker = {marker.name: tables[member_name("data", marker.name)] for marker in spec.submodels}
    return by_marker, tables.get("event_data")


def formulas_clock(spec: Spec, data: Any) -> str:
    """`time` as the formulas spell it, if they name the same column in another letter case."""
    factors = [factor for part in spec.parts for factor in part.factors]
    spellings = matching(spec.time, sorted(_variables(factors)))
    if spellings in ([], [spec.time]):
        return spec.time
    names = column_names(next(iter(data.values()), data) if isinstance(data, Mapping) else data)
    return next(
        (name for name in spellings if matching(name, names) == matching(spec.time, names)), spec.time
    )


def _load_follow_up(spec: Spec, data: Any, event_data: Any, pool: Pool) -> Loaded:
    if isinstance(data, Mapping) and is_spread(event_data):
        raise DataError(f"`event_data` {_NOT_SPREAD}")
    if not (is_spread(data) or is_spread(event_data)):
        tables = joint_tables(spec, data, event_data)
        cohort, dropped = read_cohort(spec, *tables)
        return _loaded(spec, pool, pool.put(split(cohort, bool(spec.centre))), dropped, filter(None, tables))
    expressions = [part for marker in spec.submodels for part in (*marker.response.parts, *marker.factors)]
    expressions += [part for cause in spec.causes for part in (*cause.survival.parts, *cause.factors)]
    client = _client_of(pool)
    if spec.numbers_rows:
        raise DataError("A Dask DataFrame or a folder needs `id`, to divide its subjects among the workers.")
    variables = _variables([*expressions, *_of_membership(spec)]) - (spec.supplied - {spec.time})
    others = _others(spec, spec.id, spec.time * bool(spec.submodels), spec.state or "", spec.centre or "")
    key = [spec.centre or spec.id]
    given = {name: table for name, table in (("data", data), ("event_data", event_data)) if table is not None}
    if spec.centre and not all(matching(spec.centre, column_names(table)) for table in given.values()):
        raise DataError(
            f"On a cluster the subjects are divided by `{spec.centre}`, so each table needs that column."
        )
    spread = [
        spread_table(client, table, name, variables, others, list({spec.id, *key}))
        for name, table in given.items()
    ]
    if spec.centre and (ids := in_two_groups(client, spread, spec.id, spec.centre)):
        raise in_two_centres(spec.centre, sorted(ids))
    loaded = _load_spread(spec, pool, partial(read_cohort, spec), spread, key)
    codes = loaded.study.run(attrgetter("censoring_codes"))
    from_one = {label for part in codes for label, code in part.items() if code == 1}
    for label in from_one:
        if any(part.get(label) == 0 for part in codes):
            statuses = filter(None, (cause.survival.status for cause in spec.causes))
            written = next(status.written for status in statuses if status.label == label)
            raise DataError(
                f"The status `{label}` must be coded 0/1 or 1/2, but holds 0 and 2. "
                f"Say which code is the event, as in `{written} == 2`."
            )
    if all(from_one <= part.keys() for part in codes):
        return loaded
    # A partition that holds only ones took them for events.
    return _load_spread(spec, pool, partial(read_cohort, spec, from_one=from_one), spread, key)


def load(spec: Spec, pool: Pool, data: Any, event_data: Any = None) -> Loaded:
    if spec.causes:
        order = sorted(spec.groupings, key=lambda name: name != spec.centre)
        return _load_follow_up(spec, data, event_data, pool)._replace(nesting=Nesting(tuple(order), True))
    loaded, nesting = _load_rows(spec, data, pool)
    return loaded._replace(nesting=nesting)
