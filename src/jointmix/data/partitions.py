"""Tables that are spread over a Dask cluster: a Dask DataFrame, or a folder of Parquet files."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from jointmix.data.columns import Labels
from jointmix.data.table import Table, Tally
from jointmix.errors import DataError, suggestion

# Smaller partitions cost more to schedule than to compute, and are too small to start a fit from.
_FEWEST_ROWS = 20_000


def is_spread(data: Any) -> bool:
    return type(data).__module__.startswith("dask") or (
        isinstance(data, str | os.PathLike) and os.path.isdir(data)
    )


def spread_table(data: Any, name: str, wanted: Collection[str], key: Sequence[str]) -> Any:
    """As a Dask DataFrame.

    It keeps the wanted columns, and near misses so that a typing error can be named.
    """
    import dask.dataframe as dd

    if isinstance(data, str | os.PathLike):
        data = dd.read_parquet(os.fspath(data))
    elif not is_spread(data):
        import narwhals as nw

        data = dd.from_pandas(nw.from_native(data, eager_only=True).to_pandas(), npartitions=1)
    for column in key:
        if column not in data.columns:
            raise DataError(
                f"There is no column `{column}` in `{name}`. "
                f"{suggestion(column, list(map(str, data.columns)))}"
            )
    return data[
        [
            column
            for column in data.columns
            if column in wanted or suggestion(str(column), wanted).startswith("Did")
        ]
    ]


def by_key(client: Any, tables: Sequence[Any], key: Sequence[str]) -> list[list[Any]]:
    """Futures of each table's partitions, such that all rows with one key are at the same position."""
    n_rows = client.compute(tables[0].shape[0]).result()
    count = min(max(table.npartitions for table in tables), 1 + n_rows // _FEWEST_ROWS)
    if len({tuple(table.dtypes[column].kind in "iuf" for column in key) for table in tables}) > 1:
        raise DataError(
            f"`{key[0]}` is a number in one table and text in the other. Give both the same type."
        )
    return [client.compute(table.shuffle(on=list(key), npartitions=count).to_delayed()) for table in tables]


def _tallies(frame: Any, name: str) -> dict[str, Tally]:
    table = Table(frame, name)
    return {key: table.tally(key) for key in table.names if isinstance(table.column(key), Labels)}


def tally_labels(client: Any, table: Any, name: str, columns: Collection[str]) -> dict[str, Tally]:
    """Over all partitions, for those of the columns that hold labels."""
    import dask

    text = [key for key, dtype in table.dtypes.items() if key in columns and dtype.kind not in "biuf"]
    if not text:
        return {}
    tasks = [dask.delayed(_tallies)(part, name) for part in table[text].to_delayed()]
    parts = client.gather(client.compute(tasks))
    found = {key: [part[key] for part in parts if key in part] for key in text}
    return {key: Tally.merged(tallies) for key, tallies in found.items() if tallies}


def count_distinct(client: Any, table: Any, keys: Sequence[Sequence[str]]) -> list[int]:
    """For each set of columns, the number of combinations among the rows that have all the columns."""
    complete = table.dropna(subset=list({column for key in keys for column in key}))
    counts = [complete[list(dict.fromkeys(key))].drop_duplicates().shape[0] for key in keys]
    return [int(count) for count in client.gather(client.compute(counts))]
