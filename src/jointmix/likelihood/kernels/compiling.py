"""How kernels are compiled and cached, and the notice that says so."""

import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from numba import types
from numba.core import event
from numba.core.ccallback import CFunc

from jointmix.caching import Function, cache_of, compiled
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, advanced, store

# Kernels allocate nothing, so they can do without reference counts, which would cost more than
# the arithmetic of a small subject.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_DOUBLES = types.CPointer(types.float64)
_ROWS_ARGUMENTS = (_DOUBLES, _DOUBLES, *[types.intp] * 7)
_LOCK = threading.Lock()

#: Places in what is given of a row. The fixed parts of the auxiliary predictors follow the main one's.
RESPONSE, SIZE, PREDICTOR = 0, 1, 2

# Numba's cache does not notice a change to a function that is inlined from another file. So the
# name of every cached kernel carries a digest of all the files that kernels are made from.
_SOURCES = sorted(Path(__file__).parent.parent.glob("*/*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]


def kernel(function: Function) -> Function:
    """A loop that Python calls: cached on disk, and run without the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    return compiled(function, no_cfunc_wrapper=True, **_OPTIONS)


def inline(function: Function) -> Function:
    """A piece of a kernel."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def _row_kernel(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    """Stands for a family's row kernel in `_over_rows`."""


def _over_rows(
    given: Pointer,
    cells: Pointer,
    given_stride: int,
    row_stride: int,
    stride: int,
    n_rows: int,
    count: int,
    n_random: int,
    n_predictors: int,
) -> None:
    # A kernel does its work on the auxiliary predictors once, so where those vary it gets one vector a call.
    step = count if n_random == 1 else WIDTH
    for j in range(n_rows):
        row = advanced(given, j)
        node = 0
        # A range would divide by the step for every row.
        while node < count:
            own = advanced(cells, j * row_stride + node)
            for predictor in range(n_random, n_predictors):
                store(own, predictor * stride, 0, row[(PREDICTOR + predictor) * given_stride])
            _row_kernel(row[RESPONSE * given_stride], row[SIZE * given_stride], own, stride, step)
            node += step


@cache
def _compile_family(function: Callable[..., None]) -> Any:
    # A closure would miss the cache, so the loop is copied with other globals and a name of its own.
    loop = FunctionType(_over_rows.__code__, globals() | {"_row_kernel": inline(function)})
    loop.__qualname__ = f"{function.__module__.rpartition('.')[2]}{function.__name__}_{_DIGEST}"
    callback: Any = CFunc(loop, (_ROWS_ARGUMENTS, types.void), locals={}, options=dict(_OPTIONS))
    callback._cache = cache_of(loop)
    callback.compile()
    return callback


def address_of(function: Callable[..., None]) -> int:
    """Where a family's loop over rows is. Passing it as data lets all families share the other kernels."""
    # Without the lock, two threads could compile it twice and one would keep a dead address.
    with _LOCK:
        return int(_compile_family(function).address)


class _Notice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, compiling: Any) -> None:
        if not self.shown and str(compiling.data["dispatcher"].py_func.__module__).startswith("jointmix."):
            self.shown = True
            outlook = (
                "later fits will not wait"
                if cache_of(_over_rows).cache_path
                else "set NUMBA_CACHE_DIR to a writable folder to keep the result for later runs"
            )
            print(f"jointmix: compiling for this kind of model; {outlook}.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        """Nothing is said when a function is ready."""


event.register("numba:compile", _Notice())
