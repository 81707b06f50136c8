"""Tables that are spread over a Dask cluster: a Dask DataFrame, or a folder of Parquet files."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.data.columns import Labels, as_labels
from jointmix.data.parquet import Parquet, read_row_groups
from jointmix.data.table import MergedNumbers, Table, Tally, matching
from jointmix.errors import DataError, suggestion

# Smaller partitions cost more to schedule than to compute, and are too small to start a fit from.
_FEWEST_ROWS = 20_000
#: A column that rises along the rows of the whole table, since a shuffle loses their order.
_POSITION = "= position"


def is_spread(data: Any) -> bool:
    return type(data).__module__.startswith("dask") or (
        isinstance(data, str | os.PathLike) and os.path.isdir(data)
    )


class Spread(NamedTuple):
    frame: Any
    #: Makes a table of a shuffled partition, and gives the positions of its rows under their labels.
    part: Callable[[pd.DataFrame], tuple[Table, pd.Series]]
    n_rows: int


def _part(name: str, whole: dict[str, Tally], merged: list[str], frame: Any) -> tuple[Table, pd.Series]:
    """A shuffle loses the order of the rows, and turns the `merged` columns into plain numbers."""
    marked = {key: MergedNumbers._from_sequence(frame[key].array) for key in merged}
    frame = frame.assign(**marked).sort_values(_POSITION)
    return Table(frame.drop(columns=_POSITION), name, whole), frame[_POSITION].copy()


def _kept(columns: Sequence[Any], wanted: Collection[str]) -> list[Any]:
    """Near misses are kept too, so that a typing error can be named."""
    return [name for name in columns if name in wanted or suggestion(str(name), wanted).startswith("Did")]


def _as_dask(data: Any, wanted: Collection[str]) -> Any:
    import dask.dataframe as dd

    if isinstance(data, str | os.PathLike) and is_spread(data):
        folder = Parquet(Path(data))
        read = partial(read_row_groups, folder.schema(_kept(list(folder.types), wanted)))
        parts = [[group] for group in folder.row_groups] or [[]]
        firsts = np.cumsum([0, *(group.count_rows() for group in folder.row_groups[:-1])]).tolist()
        return dd.from_map(read, parts, firsts, meta=read([]), enforce_metadata=False)
    if not is_spread(data):
        table = Table(data)
        columns = {name: table.series(name) for name in _kept(table.names, wanted)}
        # Dask would take every column of Python objects for text.
        typed = {name: one.convert_dtypes() if one.dtype == object else one for name, one in columns.items()}
        return dd.from_pandas(pd.DataFrame(typed, table.row_names), npartitions=1, sort=False)
    return data[_kept(data.columns, wanted)]


def _survey(frame: pd.DataFrame, name: str, columns: Collection[str]) -> tuple[int, dict[str, Tally]]:
    table = Table(frame, name)
    text = [key for key in columns if isinstance(table.column(key), Labels)]
    return table.n_rows, {key: table.tally(key) for key in text}


def _uniform(frame: pd.DataFrame, whole: dict[str, Tally], partition_info: Any = None) -> pd.DataFrame:
    """With its positions, and with the categories of the whole table."""
    table, columns = Table(frame, whole=whole), {}
    for key in whole.keys() & set(frame.select_dtypes("category")):
        labels = as_labels(table.column(key))
        columns[key] = pd.Categorical.from_codes(labels.codes, pd.Index(labels.levels, dtype=object))
    first = (partition_info["number"] if partition_info else 0) << 40
    return frame.assign(**columns, **{_POSITION: first + np.arange(len(frame), dtype=np.int64)})


def _plain_type(column: Any) -> Any:
    """For the values of a categorical."""
    return "Int64" if column.cat.known and column.dtype.categories.dtype.kind in "iu" else "string"


def spread_table(
    client: Any, data: Any, name: str, variables: Collection[str], others: Collection[str], key: Sequence[str]
) -> Spread:
    """`variables` are the columns of the formulas. The `others`, which `key` is among, just name things."""
    import dask

    frame = _as_dask(data, {*variables, *others})
    # Tables are shuffled by the key, so they must spell it alike.
    empty = Table(frame._meta, name)
    frame = frame.assign(**{column: frame[empty.own_name(column)] for column in key})
    variables = [own for column in variables for own in matching(column, frame.columns)]
    tasks = [dask.delayed(_survey)(part, name, list(variables)) for part in frame.to_delayed()]
    sizes, found = zip(*client.gather(client.compute(tasks)), strict=True)
    parts = {column: [one[column] for one in found if column in one] for column in variables}
    merged = [column for column, values in frame._meta.items() if isinstance(values.array, MergedNumbers)]
    whole = {column: Tally.of(found) for column, found in parts.items() if found}
    naming = [column for column in frame.select_dtypes("category").columns if column not in whole]
    frame = frame.astype({column: _plain_type(frame[column]) for column in naming})
    uniform = frame.map_partitions(_uniform, whole, meta=_uniform(frame._meta, whole), enforce_metadata=False)
    return Spread(uniform, partial(_part, name, whole, merged), sum(sizes))


def by_key(client: Any, tables: Sequence[Spread], key: Sequence[str]) -> list[list[Any]]:
    """Futures of each table's partitions, such that all rows with one key are at the same position."""
    frames = [table.frame for table in tables]
    count = min(max(frame.npartitions for frame in frames), 1 + tables[0].n_rows // _FEWEST_ROWS)
    if len({tuple(frame.dtypes[column].kind in "iuf" for column in key) for frame in frames}) > 1:
        raise DataError(
            f"`{key[0]}` is a number in one table and text in the other. Give both the same type."
        )
    frames = [frame.shuffle(on=list(key), npartitions=count) if key else frame for frame in frames]
    return [client.compute(frame.to_delayed()) for frame in frames]


def count_distinct(client: Any, table: Any, keys: Sequence[Sequence[str]]) -> list[int]:
    """For each set of columns, the number of combinations among the rows that have all the columns."""
    complete = table.dropna(subset=list({column for key in keys for column in key}))
    counts = [complete[list(dict.fromkeys(key))].drop_duplicates().shape[0] for key in keys]
    return [int(count) for count in client.gather(client.compute(counts))]


def spread_counts(data: Any, name: str) -> tuple[int, int]:
    """How many values a column has, and in how many rows."""
    frame = _as_dask(data, {name})
    column = frame[Table(frame._meta).own_name(name)]
    return int(column.nunique().compute()), int(column.count().compute())


def in_two_groups(client: Any, tables: Sequence[Spread], inner: str, outer: str) -> list[Any]:
    """The values of `inner` that go with several of `outer`, of which a missing one is one."""
    import dask.dataframe as dd

    pairs = [one.frame[[inner, outer]].dropna(subset=[inner]).drop_duplicates() for one in tables]
    sizes = dd.concat(pairs).drop_duplicates().groupby(inner, observed=True).size()
    return list(client.gather(client.compute(sizes[sizes > 1])).index)
