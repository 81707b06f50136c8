"""What all figures share. Each artist is styled directly, since all threads share Matplotlib's settings."""

import math
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.plots.figures import new_figure

INK = "#1a1a1a"
GREY = "#7a7a7a"
PALE = "#d9d9d9"
ACCENT = "#0b5394"
LINES = ("-", "--", ":", "-.")
MARKS = ("o", "s", "^", "D", "v", "P")
_MOST_POINTS = 4_000
_MOST_PANELS = 36
_DPI = 110
_TITLE_SIZE = 10
_LABEL_SIZE = 9
_LEGEND_SIZE = 8
#: A dollar sign in a user's label is not mathematics.
LITERAL = {"parse_math": False}


def _style(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(which="both", labelsize=_LABEL_SIZE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(fontsize=_LABEL_SIZE, **LITERAL)
        axis.get_offset_text().set_fontsize(_LABEL_SIZE)


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> tuple[Any, list[Any]]:
    """A figure with this many axes."""
    count = min(max(count, 1), _MOST_PANELS)
    rows = math.ceil(count / columns)
    columns = min(count, columns)
    figure = new_figure(figsize=(size[0] * columns, size[1] * rows), dpi=_DPI, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    for axes in figure.axes:
        _style(axes)
    return figure, list(grid.flat[:count])


def add_title(axes: Any, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=_TITLE_SIZE, **LITERAL)


def add_legend(owner: Any, *entries: Any, **options: Any) -> None:
    """To a figure or to axes."""
    for text in owner.legend(*entries, frameon=False, fontsize=_LEGEND_SIZE, **options).get_texts():
        text.set(**LITERAL)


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

    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())
