"""How kernels are compiled and cached, and the notice that says so."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without reference counts, which would cost more than
# the arithmetic of a small subject.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_DOUBLES = types.CPointer(types.float64)
_ROW_SIGNATURE = types.void(_DOUBLES, _DOUBLES, types.intp, types.intp)
_LOCK = threading.Lock()


def kernel(function: Function) -> Function:
    """A loop that Python calls: cached on disk, and run without the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A piece of a kernel."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


@cache
def _compile_row_kernel(function: Callable[..., None]) -> Any:
    return numba.cfunc(_ROW_SIGNATURE, cache=True, **_OPTIONS)(function)


def address_of(function: Callable[..., None]) -> int:
    """Where a family's row kernel is. Passing it as data lets all families share the other kernels."""
    # Without the lock, two threads could compile it twice and one would keep a dead address.
    with _LOCK:
        return int(_compile_row_kernel(function).address)


class _Notice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, compiling: Any) -> None:
        if not self.shown and compiling.data["dispatcher"].py_func.__module__.startswith("jointmix."):
            self.shown = True
            print("jointmix: compiling for this kind of model; later fits will not wait.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        """Nothing is said when a function is ready."""


event.register("numba:compile", _Notice())
