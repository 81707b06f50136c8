"""A Parquet file, or a folder of them, as pieces of one table. The files' types need not be the same."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from jointmix.data.cells import typed
from jointmix.data.columns import common_levels
from jointmix.data.table import to_pandas
from jointmix.errors import DataError

ENDINGS = (".parquet", ".parq", ".pq")
_CODEC = re.compile(r"(?<=\.parquet)\.(gzip|gz|snappy|zstd|zst|lz4|brotli)$")


def _files(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Hive's files have no ending. Its bookkeeping, and Spark's, starts with a dot or an underscore."""
    if path.resolve() in above:
        raise DataError(f"{path} is a link to a folder that holds it.")
    for entry in sorted(path.iterdir()):
        if entry.name.startswith((".", "_")) and "=" not in entry.name:
            continue
        if entry.is_dir():
            yield from _files(entry, above | {path.resolve()})
        elif Path(_CODEC.sub("", entry.name)).suffix.lower() in ("", *ENDINGS):
            yield entry


class Parquet:
    """Making one reads only the files' footers."""

    def __init__(self, path: Path) -> None:
        from pyarrow import dataset

        path = path.resolve()
        files = list(map(str, _files(path) if path.is_dir() else [path]))
        if not files:
            raise DataError(f"There are no Parquet files in {path}.")
        # Folders such as `dose=2.5` give columns. Arrow would read 2.5 as text, and 007 as a number.
        cells: dict[str, list[str | None]] = {}
        for file in files:
            for name, cell in re.findall(r"[/\\]([^/\\=]+)=([^/\\]*)(?=[/\\])", file.removeprefix(str(path))):
                cells.setdefault(unquote(name), []).append(None if "__HIVE" in cell else unquote(cell))
        keys = pa.schema({name: typed(pa.array(own, pa.string()), ".").type for name, own in cells.items()})
        source = dataset.dataset(files, keys, "parquet", None, dataset.HivePartitioning(keys), str(path))
        self.row_groups: list[Any] = []
        #: For each column, a file with each of its types.
        self.types: dict[str, dict[Any, str]] = {}
        for fragment in source.get_fragments():
            try:
                schema = fragment.physical_schema
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{fragment.path} is not a Parquet file, or is cut short.") from error
            for field in (*schema, *(key for key in keys if key.name not in schema.names)):
                kind = field.type if fragment.metadata.num_rows else pa.null()
                self.types.setdefault(field.name, {}).setdefault(kind, fragment.path)
            self.row_groups += [group for group in fragment.split_by_row_group() if group.count_rows()]

    def _common_type(self, name: str) -> Any:
        """Numbers beside text become text, as they would be in one CSV file."""
        files = self.types[name]
        try:
            (kind,) = pa.unify_schemas(
                [pa.schema({name: kind}) for kind in files], promote_options="permissive"
            ).types
        except pa.ArrowException as error:
            if any("string" in str(kind) or pa.types.is_dictionary(kind) for kind in files):
                return pa.large_string()
            kinds = " but ".join(f"{kind} in {file}" for kind, file in files.items())
            raise DataError(f"`{name}` is {kinds}; save it with one type.") from error
        if pa.types.is_dictionary(kind):
            return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        return pa.int64() if pa.types.is_integer(kind) and kind != pa.uint64() else kind

    def schema(self, names: Iterable[str]) -> Any:
        return pa.schema({name: self._common_type(name) for name in names})


def read_row_groups(
    schema: Any, groups: Sequence[Any], first: int = 0, nullable: bool = True
) -> pd.DataFrame:
    """With rows numbered from `first`. If `nullable`, the types are the same for any groups."""
    try:
        table = pa.concat_tables([group.to_table(schema) for group in groups] or [schema.empty_table()])
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"A Parquet file is damaged or differs from the others: {error}") from error
    columns = {}
    for name, column in zip(schema.names, table.columns, strict=True):
        columns[name] = to_pandas(column, nullable)
        if pa.types.is_dictionary(column.type) and column.num_chunks > 1:
            levels, stated = common_levels([chunk.dictionary.to_numpy(False) for chunk in column.chunks])
            columns[name] = columns[name].cat.set_categories(levels, ordered=column.type.ordered and stated)
    return pd.DataFrame(columns, pd.RangeIndex(len(table))).set_axis(range(first, first + len(table)))
