"""A Parquet file, or a folder of them, as pieces of one table. The files' types need not be the same."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from jointmix.data.cells import to_pandas, typed_column
from jointmix.data.columns import common_levels
from jointmix.errors import DataError

ENDINGS = (".parquet", ".parq", ".pq")
_CODEC = re.compile(r"(?<=\.parquet)\.(gzip|gz|snappy|zstd|zst|lz4|brotli)$")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_ROWS_IN_PIECE = 1_000_000


def _open(file: Path) -> Any:
    # Imported here, so that reading any other kind of file does not wait for it.
    from pyarrow import parquet

    return parquet.ParquetFile(file)


class Piece(NamedTuple):
    """Some row groups of a file. `keys` are the columns that its folders' names give, as in `site=3/`."""

    file: Path
    row_groups: list[int]
    rows: range
    keys: dict[str, Any]

    def table(self, schema: Any) -> Any:
        try:
            with _open(self.file) as source:
                stored = set(source.schema_arrow.names)
                table = source.read_row_groups(
                    self.row_groups, [name for name in schema.names if name in stored]
                )
            columns = [
                table[name].cast(kind)
                if name in stored
                else pa.repeat(pa.scalar(self.keys.get(name)), len(self.rows)).cast(kind)
                for name, kind in zip(schema.names, schema.types, strict=True)
            ]
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.file} is damaged or differs from the other files: {error}") from None
        return pa.table(columns, schema=schema)


def _files(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Hive's files have no ending. Its bookkeeping, and Spark's, starts with a dot or an underscore."""
    if path.resolve() in above:
        raise DataError(f"{path} is a link to a folder that holds it")
    for entry in sorted(path.iterdir()):
        if entry.name.startswith((".", "_")) and "=" not in entry.name:
            continue
        if entry.is_dir():
            yield from _files(entry, above | {path.resolve()})
        elif Path(_CODEC.sub("", entry.name)).suffix.lower() in ("", *ENDINGS):
            yield entry


def _folder_keys(path: Path, files: Sequence[Path]) -> dict[str, Any]:
    """For each key, its value at each file, typed as the cells of a CSV file would be."""
    folders = [[unquote(part).partition("=") for part in file.relative_to(path).parts[:-1]] for file in files]
    named = [{name: value for name, equals, value in parts if equals} for parts in folders]
    return {
        name: typed_column([keys.get(name, "").replace(_NULL_KEY, "") for keys in named])
        for name in dict.fromkeys(name for keys in named for name in keys)
    }


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()))


def _common_type(name: str, files: Mapping[Any, Path]) -> Any:
    """From a file with each type. Numbers beside text become text, as they would be in one CSV file."""
    try:
        (kind,) = pa.unify_schemas(
            [pa.schema({name: kind}) for kind in files], promote_options="permissive"
        ).types
    except pa.ArrowException:
        if not any(map(_is_text, files)):
            kinds = " but ".join(f"{kind} in {file}" for kind, file in files.items())
            raise DataError(f"`{name}` is {kinds}; save it with one type") from None
        return pa.large_string()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.int64() if pa.types.is_integer(kind) and kind != pa.uint64() else kind


def _row_groups(metadata: Any) -> Iterator[tuple[list[int], int]]:
    sizes = np.array([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)], int)
    piece = (np.cumsum(sizes) - sizes) // _ROWS_IN_PIECE
    for which in np.unique(piece[sizes > 0]):
        yield np.flatnonzero(piece == which).tolist(), int(sizes[piece == which].sum())


class Parquet:
    """Making one reads only the files' footers."""

    def __init__(self, path: Path) -> None:
        path = path.resolve()
        files, n_rows = list(_files(path)) if path.is_dir() else [path], 0
        if not files:
            raise DataError("it holds no Parquet files")
        keys = _folder_keys(path, files)
        self.pieces: list[Piece] = []
        self._types: dict[str, dict[Any, Path]] = {}
        for place, file in enumerate(files):
            try:
                with _open(file) as source:
                    metadata, schema = source.metadata, source.schema_arrow
            except pa.ArrowException:
                raise DataError(f"{file} is not a Parquet file, or is cut short") from None
            stored = dict(zip(schema.names, schema.types, strict=True))
            for name, kind in (stored | {key: keys[key].type for key in keys if key not in stored}).items():
                self._types.setdefault(name, {}).setdefault(kind if metadata.num_rows else pa.null(), file)
            own = {name: column[place].as_py() for name, column in keys.items()}
            for groups, count in _row_groups(metadata):
                self.pieces.append(Piece(file, groups, range(n_rows, n_rows + count), own))
                n_rows += count
        self.names = list(self._types)

    def schema(self, names: Sequence[str]) -> Any:
        return pa.schema({name: _common_type(name, self._types[name]) for name in names})


def _joined(pieces: Sequence[Piece], schema: Any, nullable: bool) -> pd.DataFrame:
    table, columns = pa.concat_tables([piece.table(schema) for piece in pieces] or [schema.empty_table()]), {}
    for name, column in zip(schema.names, table.columns, strict=True):
        columns[name] = to_pandas(column, nullable)
        if pa.types.is_dictionary(column.type) and column.num_chunks > 1:
            levels, stated = common_levels([chunk.dictionary.to_numpy(False) for chunk in column.chunks])
            columns[name] = columns[name].cat.set_categories(levels, ordered=column.type.ordered and stated)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def read_parquet(path: Path) -> pd.DataFrame:
    source = Parquet(path)
    return _joined(source.pieces, source.schema(source.names), nullable=False)


def read_piece(schema: Any, piece: Piece | None) -> pd.DataFrame:
    """Its rows of what `read_parquet` gives, in types that are the same for every piece. None has no rows."""
    table = _joined([piece] if piece else [], schema, nullable=True)
    return table.set_axis(piece.rows) if piece else table
