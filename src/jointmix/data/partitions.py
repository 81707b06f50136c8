"""Tables that are spread over a Dask cluster: a Dask DataFrame, or a folder of Parquet files."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from jointmix.errors import DataError, suggestion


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
    count = max(table.npartitions for table in tables)
    if len({tuple(table.dtypes[column].kind in "iuf" for column in key) for table in tables}) > 1:
        raise DataError(
            f"`{key[0]}` is a number in one table and text in the other. Give both the same type."
        )
    return [client.compute(table.shuffle(on=list(key), npartitions=count).to_delayed()) for table in tables]


def count_distinct(client: Any, table: Any, keys: Sequence[Sequence[str]]) -> list[int]:
    """For each set of columns, the number of combinations among the rows that have all the columns."""
    complete = table.dropna(subset=list({column for key in keys for column in key}))
    counts = [complete[list(dict.fromkeys(key))].drop_duplicates().shape[0] for key in keys]
    return [int(count) for count in client.gather(client.compute(counts))]
