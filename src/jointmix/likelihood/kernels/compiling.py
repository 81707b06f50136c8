"""How kernels are compiled and cached, and the notice that says so."""

import hashlib
import sys
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

from jointmix.caching import Function, cache_of, compiled

# Kernels allocate nothing, so they can do without reference counts, which would cost more than
# the arithmetic of a small subject.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
# Numba's cache does not notice a change to a function that is inlined from another file. So the
# name of every cached kernel carries a digest of all the files that kernels are made from.
_SOURCES = sorted(Path(__file__).parent.parent.glob("*/*.py"))
DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]


def kernel(function: Function) -> Function:
    """A loop that Python calls: cached on disk, and run without the GIL."""
    function.__qualname__ += f"_{DIGEST}"
    return compiled(function, no_cfunc_wrapper=True, **OPTIONS)


def inline(function: Function) -> Function:
    """A piece of a kernel."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **OPTIONS)(function))


class _Notice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, compiling: Any) -> None:
        if not self.shown and str(compiling.data["dispatcher"].py_func.__module__).startswith("jointmix."):
            self.shown = True
            outlook = (
                "later fits will not wait"
                if cache_of(kernel).cache_path
                else "set NUMBA_CACHE_DIR to a writable folder to keep the result for later runs"
            )
            print(f"jointmix: compiling for this kind of model; {outlook}.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        """Nothing is said when a function is ready."""


event.register("numba:compile", _Notice())
