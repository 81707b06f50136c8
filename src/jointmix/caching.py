"""Numba's cache of compiled code, made so that a missing, full or damaged one only costs time."""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _is_intact(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each file ends in a checksum, since damaged machine code would load and run without an error."""

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        with super()._open_for_write(path) as file:
            file.write(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (key, code))

    def load(self, key: Any) -> Any:
        # After a failed or a concurrent write, the index can point to the code for other argument types.
        saved_key, code = super().load(key) or (None, None)
        return code if saved_key == key else None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def cache_of(function: Callable[..., Any]) -> Any:
    """Its `cache_path` is None if no folder can be written."""
    try:
        return _Cache(function)
    except RuntimeError:
        return NullCache()


def compiled(function: Function, **options: Any) -> Function:
    """A function that Numba compiles when it is first called, keeps on disk, and runs without the GIL."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = cache_of(function)
    return cast(Function, dispatcher)
