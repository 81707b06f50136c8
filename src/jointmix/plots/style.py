"""What all figures share. Each artist is styled directly, since all threads share Matplotlib's settings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.plots.figures import new_figure

INK = "#1a1a1a"
GREY = "#7a7a7a"
PALE = "#d9d9d9"
ACCENT = "#0b5394"
COLOURS = (ACCENT, "#d55e00", INK, "#009e73", "#cc79a7", GREY, "#56b4e9")
LINES = ("-", "--", ":", "-.")
MARKS = ("o", "s", "^", "D", "v", "P")
_MOST_POINTS = 4_000
_MOST_PANELS = 36
_DPI = 110
_TITLE_SIZE = 10
_LABEL_SIZE = 9
_LEGEND_SIZE = 8
# Between the columns of a legend, in inches.
_GAP = 0.2
#: A dollar sign in a user's label is not mathematics.
LITERAL = {"parse_math": False}


def _style(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(which="both", labelsize=_LABEL_SIZE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(fontsize=_LABEL_SIZE, **LITERAL)
        axis.get_offset_text().set_fontsize(_LABEL_SIZE)


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.6, 2.9), ax: Any = None, **options: Any
) -> tuple[Any, list[Any]]:
    """A figure with this many axes: a new one, or that of the user's own `ax`."""
    count = min(max(count, 1), _MOST_PANELS)
    if ax is not None:
        return _borrowed(count, list(np.ravel(ax)))
    rows = math.ceil(count / columns)
    columns = min(count, columns)
    figure = new_figure(figsize=(size[0] * columns, size[1] * rows), dpi=_DPI, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    for axes in figure.axes:
        _style(axes)
    return figure, list(grid.flat[:count])


def _borrowed(count: int, axes: list[Any]) -> tuple[Any, list[Any]]:
    if not all(hasattr(one, "xaxis") for one in axes):
        raise FormulaError("`ax` must be Matplotlib axes, as `pyplot.subplots` gives them.")
    if len(axes) != count:
        raise FormulaError(f"This plot has {count} panel{'s' * (count > 1)}, but `ax` has {len(axes)}.")
    for one in axes:
        one.xaxis.label.set(**LITERAL)
        one.yaxis.label.set(**LITERAL)
    return axes[0].figure, axes


def series_style(index: int) -> dict[str, str]:
    """They differ in more than colour."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": LINES[index % len(LINES)]}


def add_title(axes: Any, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=_TITLE_SIZE, **LITERAL)


def _legend(owner: Any, entries: Mapping[str, Any], **options: Any) -> Any:
    legend = owner.legend(
        list(entries.values()), list(entries), frameon=False, fontsize=_LEGEND_SIZE, **options
    )
    for text in legend.get_texts():
        text.set(**LITERAL)
    return legend


def add_legend(axes: Sequence[Any], inside: bool = False, **options: Any) -> None:
    """Of all that is labelled. It is `inside` the first panel, or else the figure grows to hold it."""
    entries = dict[str, Any]()
    for ax in axes:
        for handle, words in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(words, handle)
    if not entries:
        return
    if inside:
        _legend(axes[0], entries, **options)
        return
    figure = axes[0].figure
    stacked = _legend(figure, entries, **options)
    widest = stacked.get_window_extent().width / figure.dpi + _GAP
    stacked.remove()
    width = max(figure.get_figwidth(), widest)
    rows = math.ceil(len(entries) / (width // widest))
    legend = _legend(
        figure, entries, loc="outside lower center", ncols=math.ceil(len(entries) / rows), **options
    )
    figure.set_size_inches(width, figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def thinned(count: int) -> Array:
    """Evenly spread positions, few enough to draw."""
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))


def scatter(axes: Any, x: Array, y: Array, **options: Any) -> None:
    """The fewer the points, the bolder."""
    shown = thinned(len(x))
    sparse = float(np.clip(np.log(_MOST_POINTS / max(len(shown), 1)) / 4, 0, 1))
    style = {"color": GREY, "markersize": 3 + 4 * sparse, "alpha": 0.4 + 0.4 * sparse, "markeredgewidth": 0}
    axes.plot(np.asarray(x)[shown], np.asarray(y)[shown], ".", **style | options)


def log_axis(axis: Any) -> None:
    """Plain numbers on a log axis, whose usual labels are written as mathematics."""
    from matplotlib import ticker

    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def ratio_axis(axes: Any, which: str) -> None:
    """Make its `x` or `y` a log axis, with labels that suit its range."""
    from matplotlib import ticker

    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif high < 300 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(ticker.NullLocator())
    log_axis(axis)
