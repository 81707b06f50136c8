"""Where figures come from. No backend is needed, and none of Matplotlib's global settings is changed."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_IMPORTING = threading.Lock()
_on_screen = ContextVar("on_screen", default=True)


def _import_matplotlib() -> None:
    """Matplotlib cannot be imported while MPLBACKEND names a backend that it does not know."""
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend


@contextmanager
def off_screen() -> Iterator[None]:
    """Figures made in this block are only for saving, so pyplot never hears of them."""
    token = _on_screen.set(False)
    try:
        yield
    finally:
        _on_screen.reset(token)


def new_figure(**options: Any) -> Any:
    """One that notebooks and `pyplot.show` display if they can. Any can be saved."""
    with _IMPORTING:
        _import_matplotlib()
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

    # pyplot would give two threads the same figure, and windows belong to the main thread.
    if _on_screen.get() and threading.current_thread() is threading.main_thread():
        # A backend is any module, and each fails in its own way without its toolkit or its display.
        with suppress(Exception):
            from matplotlib import pyplot

            return pyplot.figure(**options)
    return FigureCanvasAgg(Figure(**options)).figure
