"""From the user's tables, here or spread over a cluster, to chunks in a pool."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from jointmix.data.dropped import Dropped, merge_dropped
from jointmix.data.partitions import by_key, count_distinct, is_spread, spread_table, tally_labels
from jointmix.data.table import Table, Tally
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.estimation.cluster import ClusterPool
from jointmix.estimation.pool import Held, Pool
from jointmix.formula.expression import Expression
from jointmix.models.chunks import Chunk, Study, split
from jointmix.models.glmm.grouping import Nesting, read_chunk
from jointmix.models.glmm.spec import GlmmSpec
from jointmix.models.joint.cohort import read_cohort
from jointmix.models.joint.spec import JointSpec


class Loaded(NamedTuple):
    """`tables` has the columns that were used of each table, unless the tables were spread over a cluster."""

    study: Study
    dropped: list[Dropped]
    tables: dict[str, dict[str, pd.Series]]


def _loaded(
    spec: GlmmSpec | JointSpec,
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
        {table.name: table.used for table in tables},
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


def _others(spec: GlmmSpec | JointSpec, *others: str) -> set[str]:
    return {name for name in (spec.weights, spec.cluster, *others) if name}


def _check_divisible(spec: GlmmSpec, nesting: Nesting) -> None:
    if spec.reml or not nesting.nested:
        why = (
            "REML"
            if nesting.nested
            else f"The crossing of {' and '.join(f'`{name}`' for name in nesting.order)}"
        )
        raise FormulaError(
            f"{why} ties all rows together, so the likelihood does not factorise over a cluster. "
            "Fit it without `client`."
        )


def _glmm_partition(
    spec: GlmmSpec, nesting: Nesting, whole: dict[str, Tally], frame: pd.DataFrame
) -> tuple[list[Chunk], list[Dropped]]:
    chunk, (_, dropped) = read_chunk(spec, Table(frame, "data", whole), nesting)
    return split(chunk), dropped


def load_glmm(spec: GlmmSpec, data: Any, pool: Pool) -> tuple[Loaded, Nesting]:
    if not is_spread(data):
        table = Table(data)
        chunk, (nesting, dropped) = read_chunk(spec, table)
        if isinstance(pool, ClusterPool):
            _check_divisible(spec, nesting)
        chunks = [chunk] if (spec.reml or not nesting.nested) and len(chunk.responses[0]) else split(chunk)
        return _loaded(
            spec, pool, pool.put([one for one in chunks if len(one.responses[0])]), dropped, [table]
        ), nesting
    client, keys, regression = (
        _client_of(pool),
        [column for columns in spec.groupings.values() for column in columns],
        spec.regression,
    )
    variables = _variables([*regression.response.parts, *regression.factors])
    frame = spread_table(data, "data", variables | _others(spec, *keys), keys)
    nesting = Nesting(tuple(spec.groupings), True)
    if len(spec.groupings) > 1:
        counts = dict(
            zip(spec.groupings, count_distinct(client, frame, list(spec.groupings.values())), strict=True)
        )
        order = sorted(counts, key=counts.__getitem__)
        pairs = [spec.groupings[outer] + spec.groupings[inner] for outer, inner in itertools.pairwise(order)]
        nesting = Nesting(
            tuple(order), count_distinct(client, frame, pairs) == [counts[inner] for inner in order[1:]]
        )
    _check_divisible(spec, nesting)
    lists, parts = pool.step(
        partial(_glmm_partition, spec, nesting, tally_labels(client, frame, "data", variables)),
        *by_key(client, [frame], spec.groupings[nesting.order[0]]),
    )
    return _loaded(
        spec, pool, pool.flatten(lists), [record for part in parts for record in part], []
    ), nesting


def joint_tables(data: Any, event_data: Any, name: str = "data") -> tuple[Table, Table | None]:
    return Table(data, name), None if event_data is None else Table(event_data, "event_data")


def _joint_partition(
    spec: JointSpec, wholes: dict[str, dict[str, Tally]], *frames: pd.DataFrame
) -> tuple[list[Chunk], Sequence[Dropped]]:
    tables = (Table(frame, name, whole) for frame, (name, whole) in zip(frames, wholes.items(), strict=True))
    cohort, dropped = read_cohort(spec, next(tables), next(tables, None))
    return split(cohort), dropped


def load_joint(spec: JointSpec, data: Any, event_data: Any, pool: Pool) -> Loaded:
    if not (is_spread(data) or is_spread(event_data)):
        tables = joint_tables(data, event_data)
        cohort, dropped = read_cohort(spec, *tables)
        return _loaded(spec, pool, pool.put(split(cohort)), dropped, filter(None, tables))
    expressions = [part for marker in spec.marker_specs for part in (*marker.response.parts, *marker.factors)]
    expressions += [part for cause in spec.causes for part in (*cause.survival.parts, *cause.factors)]
    client, variables = _client_of(pool), _variables(expressions)
    frames = {
        name: spread_table(table, name, variables | _others(spec, spec.id, spec.time), [spec.id])
        for name, table in (("data", data), ("event_data", event_data))
        if table is not None
    }
    wholes = {name: tally_labels(client, frame, name, variables) for name, frame in frames.items()}
    lists, parts = pool.step(
        partial(_joint_partition, spec, wholes), *by_key(client, list(frames.values()), [spec.id])
    )
    return _loaded(spec, pool, pool.flatten(lists), [record for part in parts for record in part], [])
