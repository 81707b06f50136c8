"""Coefficients and their intervals, a row each."""

from typing import Any

import numpy as np
import pandas as pd

from jointmix.plots.style import GREY, INK, LITERAL, panels, ratio_axis

_ROW, _MARGINS = 0.26, 0.8
_LETTER = 0.072
_SIZE = 9


def _number(value: float) -> str:
    return (
        f"{value:#.3g}".rstrip(".")
        if abs(value) < 1000
        else f"{value:.3g}"
        if abs(value) > 1e6
        else f"{value:.0f}"
    )


def _in_words(row: Any) -> str:
    if np.isnan(row.ci_low):
        return "not estimated"
    return f"{_number(row.estimate)} ({_number(row.ci_low)} to {_number(row.ci_high)})"


def _draw(ax: Any, rows: pd.DataFrame, scale: str, confidence: float) -> None:
    places = np.arange(len(rows))
    known = rows.ci_low.notna().to_numpy()
    ax.axvline(float(bool(scale)), color=GREY, linewidth=0.8)
    ax.hlines(places[known], rows.ci_low[known], rows.ci_high[known], color=INK, linewidth=1.2)
    ax.plot(rows.estimate[known], places[known], "s", color=INK, markersize=5)
    ax.set_yticks(places, rows.name, **LITERAL)
    ax.set(
        ylim=(len(rows) - 0.4, -0.6),
        xlabel=f"{scale.capitalize() or 'Coefficient'}, with {100 * confidence:g}% interval",
    )
    if scale:
        ratio_axis(ax, "x")
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(places, [_in_words(row) for row in rows.itertuples()], fontsize=_SIZE)
    numbers.spines[:].set_visible(False)
    for side in (ax, numbers):
        side.tick_params(axis="y", length=0)


def plot_forest(table: pd.DataFrame, confidence: float, ax: Any = None) -> Any:
    """A panel for each `scale`: a kind of ratio, or none."""
    parts = list(table.groupby("scale", sort=False))
    heights = [_MARGINS + _ROW * len(rows) for _, rows in parts]
    size = (5.2 + _LETTER * table.name.str.len().max(), sum(heights) / len(parts))
    figure, axes = panels(len(parts), 1, size, ax, height_ratios=[len(rows) + 0.2 for _, rows in parts])
    for own, (scale, rows) in zip(axes, parts, strict=True):
        _draw(own, rows, scale, confidence)
    return figure
