"""What all figures share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jointmix.arrays import Array

INK, GREY, PALE, ACCENT = "#1a1a1a", "#7a7a7a", "#d9d9d9", "#0b5394"
LINES, MARKS = ("-", "--", ":", "-."), ("o", "s", "^", "D", "v", "P")
_MOST_POINTS, _MOST_PANELS = 4_000, 36
_SETTINGS = {
    # A dollar sign in a user's label is not mathematics.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.dpi": 110,
}


@contextmanager
def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> Iterator[tuple[Any, list[Any]]]:
    """A figure with this many axes."""
    from matplotlib import pyplot

    count = min(max(count, 1), _MOST_PANELS)
    columns, rows = min(count, columns), math.ceil(count / columns)
    with pyplot.rc_context(_SETTINGS):
        figure, axes = pyplot.subplots(
            rows,
            columns,
            figsize=(size[0] * columns, size[1] * rows),
            layout="constrained",
            squeeze=False,
            **options,
        )
        for spare in axes.flat[count:]:
            spare.remove()
        yield figure, list(axes.flat[:count])


def thinned(count: int) -> Array:
    """Evenly spread positions, few enough to draw."""
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))


def scatter(axes: Any, x: Array, y: Array, **options: Any) -> None:
    shown = thinned(len(x))
    axes.plot(
        np.asarray(x)[shown],
        np.asarray(y)[shown],
        ".",
        color=GREY,
        markersize=3,
        alpha=0.6,
        markeredgewidth=0,
        **options,
    )


def log_axis(axis: Any) -> None:
    """Plain numbers on a log axis, whose usual labels are written as mathematics."""
    from matplotlib import ticker

    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())
