"""A family's row kernel, compiled into a loop over rows.

A *row kernel* `(response, size, cells, stride, count)` reads the predictors of one row from `cells`: the main
one at `count` nodes, and each auxiliary one once. It writes over them the log density and its derivatives:

    f;  f_η, f_ηη;  f_a, f_ηa, f_aa;  f_b, f_ηb, f_ab, f_bb

where a and b are the auxiliary predictors (a log dispersion, a threshold), as far as it has any.
"""

import hashlib
import math
import threading
from functools import cache
from types import FunctionType
from typing import Any

from numba import types
from numba.core.ccallback import CFunc

from jointmix.caching import cache_of
from jointmix.likelihood.kernels import lanes, special
from jointmix.likelihood.kernels.compiling import DIGEST, OPTIONS, inline
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, advanced, store

#: Places in what is given of a row. The fixed parts of the auxiliary predictors follow the main one's.
RESPONSE, SIZE, PREDICTOR = 0, 1, 2
_DOUBLES = types.CPointer(types.float64)
_ROWS_ARGUMENTS = (_DOUBLES, _DOUBLES, *[types.intp] * 7)
_LOCK = threading.Lock()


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
    n_given: int,
) -> None:
    # A kernel does its work on the auxiliary predictors once, so where those vary it gets one vector a call.
    step = count if n_random == 1 else WIDTH
    for j in range(n_rows):
        row = advanced(given, j)
        node = 0
        # A range would divide by the step for every row.
        while node < count:
            own = advanced(cells, j * row_stride + node)
            for predictor in range(n_random, n_given):
                store(own, predictor * stride, 0, row[(PREDICTOR + predictor) * given_stride])
            _row_kernel(row[RESPONSE * given_stride], row[SIZE * given_stride], own, stride, step)
            node += step


@cache
def _compiled(kernel: str) -> Any:
    names: dict[str, Any] = vars(lanes) | vars(special) | {"inf": math.inf, "nan": math.nan}
    exec(kernel, names)
    # A closure would miss the cache, so the loop is copied with other globals and a name of its own.
    loop = FunctionType(_over_rows.__code__, globals() | {"_row_kernel": inline(names["row_kernel"])})
    loop.__qualname__ = f"family_{hashlib.sha256(kernel.encode()).hexdigest()[:20]}_{DIGEST}"
    names["row_kernel"].__qualname__ = f"row_of_{loop.__qualname__}"
    callback: Any = CFunc(loop, (_ROWS_ARGUMENTS, types.void), locals={}, options=dict(OPTIONS))
    callback._cache = cache_of(loop)
    callback.compile()
    return callback


def address_of(kernel: str) -> int:
    """Of the loop for the row kernel with this text. Passed as data, it lets families share other kernels."""
    # Without the lock, two threads could compile it twice and one would keep a dead address.
    with _LOCK:
        return int(_compiled(kernel).address)
