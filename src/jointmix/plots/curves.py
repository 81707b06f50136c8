"""Figures of curves with their bands."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointmix.models.spec import LATENT
from jointmix.plots.style import (
    GREY,
    INK,
    LITERAL,
    MARKS,
    add_legend,
    add_title,
    panels,
    ratio_axis,
    scatter,
    series_style,
    thinned,
)
from jointmix.prediction.curves.survival import Comparison
from jointmix.prediction.curves.tables import Curves, spelled_value
from jointmix.prediction.curves.trajectories import EVERYONE, OBSERVED, SURVIVORS, Trajectories

_ALONE, _SEVERAL = (5.2, 3.5), (4.0, 3.1)
_SHADE = {"alpha": 0.16, "linewidth": 0}
# Along a factor, the width that the groups share at each level.
_DODGE = 0.3
_MOST_UPRIGHT_LETTERS = 40
_LETTERS_A_TICK, _LETTERS_A_LABEL = 24, 36
# More bands than this would hide the lines.
_MOST_BANDS = 6
_TITLES = {EVERYONE: "As if nobody left", SURVIVORS: "Among those still at risk"}
_TAIL = 0.005
# In interquartile ranges.
_FAR_OUT = 2.5
_MARGIN = 0.05


def _words(name: str, value: Any) -> str:
    shown = spelled_value(value)
    return f"Class {shown}" if name == LATENT else f"{name.strip('_')} = {shown}"


def _labels(table: pd.DataFrame, lines: Sequence[str]) -> pd.Series:
    """For each row, its line in words."""
    rows = table[list(lines)].astype(object).to_numpy()
    words = {
        tuple(row): ", ".join(_words(*pair) for pair in zip(lines, row, strict=True) if pd.notna(pair[1]))
        for row in table[list(lines)].astype(object).drop_duplicates().to_numpy()
    }
    return pd.Series([words.get(tuple(row), "") for row in rows], table.index, dtype=object)


def _lines(curves: Curves, rows: pd.DataFrame) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """A line has the same place, and so the same style, in every panel."""
    names = list(curves.table[list(curves.lines)].drop_duplicates().pipe(_labels, curves.lines)) or [""]
    for name, own in rows.groupby(_labels(rows, curves.lines), sort=False):
        yield names.index(name), name, own


def _size(count: int) -> tuple[float, float]:
    return _ALONE if count == 1 else _SEVERAL


def _n_lines(curves: Curves) -> int:
    return max(len(curves.table[list(curves.lines)].drop_duplicates()), 1) if curves.lines else 1


class _Places:
    """Where values of x lie. A factor's levels are evenly spaced, and the lines stand apart at each."""

    def __init__(self, curves: Curves, as_factor: bool = False) -> None:
        x = curves.table[curves.x]
        self._n_lines = _n_lines(curves)
        self.levels = list(x.unique()) if as_factor or x.dtype.kind not in "iuf" or x.nunique() == 1 else []

    def __call__(self, x: pd.Series, line: int) -> Any:
        if not self.levels:
            return x.to_numpy(dtype=float)
        return pd.Index(self.levels).get_indexer(x) + _DODGE * ((line + 0.5) / self._n_lines - 0.5)

    def label(self, ax: Any) -> None:
        if self.levels:
            names = [textwrap.fill(spelled_value(one), _LETTERS_A_TICK) for one in self.levels]
            slanted = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > _MOST_UPRIGHT_LETTERS else {}
            ax.set_xticks(range(len(names)), names, **LITERAL, **slanted)
            ax.set_xlim(-0.5, len(names) - 0.5)


def _draw(ax: Any, curves: Curves, rows: pd.DataFrame, places: _Places, alone: str | None = None) -> None:
    for line, name, own in _lines(curves, rows):
        style = series_style(line) | {"label": name or alone}
        x = places(own[curves.x], line)
        if places.levels:
            ax.vlines(x, own.ci_low, own.ci_high, color=style["color"], linewidth=1)
            ax.plot(x, own[curves.y], marker=MARKS[line % len(MARKS)], markersize=5, **style)
            continue
        if _n_lines(curves) <= _MOST_BANDS:
            step = "post" if curves.stepped else None
            ax.fill_between(x, own.ci_low, own.ci_high, color=style["color"], step=step, **_SHADE)
        ax.plot(x, own[curves.y], drawstyle="steps-post" if curves.stepped else "default", **style)
    places.label(ax)
    ax.set(xlabel=curves.x_label, ylabel=textwrap.fill(curves.y_label, _LETTERS_A_LABEL))


def _by_panel(curves: Curves, table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby(curves.panel, sort=False)) if curves.panel else [("", table)]


def _keep_to_the_lines(ax: Any, values: pd.Series) -> None:
    """A band that fans out, where few are left, must not flatten the curves."""
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * values.max()) if values.max() > 0 else None)


def plot_curves(curves: Curves, ax: Any = None, scale: str = "free", as_factor: bool = False) -> Any:
    """The `scale` of y is `free`, `positive`, a `probability` or a `ratio`."""
    parts = _by_panel(curves, curves.table)
    figure, axes = panels(len(parts), size=_size(len(parts)), ax=ax)
    for own, (title, rows) in zip(axes, parts, strict=False):
        _draw(own, curves, rows, _Places(curves, as_factor))
        own.set_xlabel(curves.x_labels.get(title, curves.x_label))
        if len(parts) > 1:
            add_title(own, title)
        if scale == "ratio":
            own.axhline(1, color=GREY, linewidth=0.8, zorder=0)
            for joined in (line for line in own.lines if line.get_marker() in MARKS):
                # Nothing lies between two levels' ratios.
                joined.set_linestyle("")
            values = np.append(rows[curves.y], 1)
            low = max(np.nanmin(np.append(rows.ci_low, values)), np.nanmin(values) / 20)
            own.set_ylim(
                low / 1.1, 1.1 * min(np.nanmax(np.append(rows.ci_high, values)), 20 * np.nanmax(values))
            )
            ratio_axis(own, "y")
        elif scale == "probability":
            own.set_ylim(0, 1.02)
        elif scale == "positive":
            _keep_to_the_lines(own, rows[curves.y])
    add_legend(axes, inside=ax is not None)
    return figure


def draw_steps(ax: Any, curve: pd.DataFrame, colour: str, label: str | None, band: str | None) -> None:
    shown = curve.iloc[thinned(len(curve))]
    if band is not None:
        ax.fill_between(
            shown.time, shown.ci_low, shown.ci_high, step="post", color=colour, label=band, **_SHADE
        )
    ax.step(shown.time, shown.observed, where="post", color=colour, linewidth=0.7, label=label)


def draw_comparison(axes: Sequence[Any], found: Comparison, confidence: float) -> None:
    curves = found.fitted
    parts = list(zip(_by_panel(curves, curves.table), _by_panel(curves, found.steps), strict=True))
    banded = found.steps.ci_low.notna().any() and _n_lines(curves) <= _MOST_BANDS // 2
    for ax, ((title, rows), (_, steps)) in zip(axes, parts, strict=False):
        for line, _, own in _lines(curves, steps):
            draw_steps(ax, own, series_style(line)["color"], None, "" if banded else None)
        for line, name, own in _lines(curves, rows):
            ax.plot(own.time, own.fitted, linewidth=2, label=name or "Fitted", **series_style(line))
        if len(parts) > 1:
            add_title(ax, title)
        ax.set(
            xlabel=curves.x_label, ylabel=curves.y_label, ylim=(0, None if curves.panel == "event" else 1.02)
        )
    band = f", {100 * confidence:g}% band" * bool(banded)
    axes[-1].plot([], [], color=GREY, linewidth=0.7, label=found.estimator + band)


def plot_comparison(found: Comparison, confidence: float = 0.95, ax: Any = None) -> Any:
    count = len(_by_panel(found.fitted, found.steps))
    figure, axes = panels(count, size=_size(count), ax=ax)
    draw_comparison(axes, found, confidence)
    add_legend(axes, inside=ax is not None)
    return figure


def _draw_observed(ax: Any, found: Trajectories, places: _Places) -> None:
    curves, points = found
    for line, _, own in _lines(curves, points):
        jitter = (
            _DODGE / _n_lines(curves) * 0.6 * (np.arange(len(own)) * 0.618 % 1 - 0.5) * bool(places.levels)
        )
        faint = {"alpha": float(np.clip(8 / len(points) ** 0.5, 0.12, 0.45)), "zorder": 0}
        scatter(
            ax, places(own[curves.x], line) + jitter, own["mean"], color=series_style(line)["color"], **faint
        )
    means = curves.table[curves.table.among == OBSERVED]
    hollow = {"linestyle": "", "markerfacecolor": "white", "markersize": 5}
    for line, _, own in _lines(curves, means):
        mark = MARKS[line % len(MARKS)]
        ax.plot(
            places(own[curves.x], line), own["mean"], marker=mark, color=series_style(line)["color"], **hollow
        )
    if len(means):
        ax.plot([], [], marker="o", color=INK, label="Observed mean", **hollow)


def _bulk(values: pd.Series) -> list[float]:
    """Their range, without the few that are far out."""
    if values.empty:
        return []
    low, lower, upper, high = values.quantile([_TAIL, 0.25, 0.75, 1 - _TAIL])
    reach = _FAR_OUT * (upper - lower)
    return [max(low, lower - reach), min(high, upper + reach)]


def _range(found: Trajectories) -> tuple[float, float] | None:
    """Of the means and most of the values. A band that runs away is cut off."""
    table = found.curves.table
    shown = pd.Series([*table["mean"], *_bulk(found.points["mean"])])
    low, high = shown.min(), shown.max()
    if not low < high:
        return None
    reach = (high - low) / 2
    low = np.fmin(low, np.fmax(table.ci_low.min(), low - reach))
    high = np.fmax(high, np.fmin(table.ci_high.max(), high + reach))
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)


def populations(found: Sequence[Trajectories]) -> list[str]:
    return [name for name in found[0].curves.table.among.unique() if name != OBSERVED]


def draw_trajectories(axes: Sequence[Any], found: Sequence[Trajectories]) -> None:
    """A panel for each response and population."""
    among = populations(found)
    for ax, (one, name) in zip(axes, ((one, name) for one in found for name in among), strict=False):
        curves = one.curves
        places = _Places(curves)
        _draw(ax, curves, curves.table[curves.table.among == name], places, "Fitted mean")
        _draw_observed(ax, one, places)
        ax.set_ylim(_range(one))
        if "marker" in curves.table:
            add_title(ax, _TITLES[name])


def plot_trajectories(found: Sequence[Trajectories], ax: Any = None) -> Any:
    columns = len(populations(found))
    count = columns * len(found)
    figure, axes = panels(count, columns if columns > 1 else 3, _size(count), ax)
    draw_trajectories(axes, found)
    add_legend(axes, inside=ax is not None)
    return figure


def plot_classes(
    means: Sequence[Trajectories], survival: Comparison | None, shares: Sequence[float], ax: Any
) -> Any:
    count = len(means) + (survival is not None)
    figure, axes = panels(count, size=_size(count), ax=ax)
    if means:
        draw_trajectories(axes, means)
    if survival is not None:
        draw_comparison(axes[-1:], survival, 0.95)
    with_shares = {_words(LATENT, code): f" ({share:.0%})" for code, share in enumerate(shares, 1)}
    for line in (line for own in axes for line in own.lines):
        line.set_label(line.get_label() + with_shares.get(line.get_label(), ""))
    add_legend(axes, inside=ax is not None)
    return figure
