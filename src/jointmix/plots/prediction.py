"""Figures of predictions and their validation."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jointmix.likelihood.families.tails import ABOVE, BELOW, EXACT
from jointmix.plots.style import ACCENT, GREY, INK, LINES, MARKS, PALE, add_legend, add_title, panels

_BANDS = {
    "parameters": "95% interval, parameters only",
    "subject": "95% interval, this subject's own",
    "observation": "95% interval, a new measurement",
}
_VISITS = {EXACT: ("o", "Observed"), BELOW: ("v", "Below this limit"), ABOVE: ("^", "Above this limit")}


def plot_patient(
    markers: Mapping[str, tuple[pd.DataFrame, pd.DataFrame]],
    risks: pd.DataFrame,
    time: str,
    title: str,
    bands: tuple[str, str],
) -> Any:
    """For each marker's label: its visits (`time`, `value`, any `side`) and its fitted path. Then the risks.

    `bands` are the kinds of interval around the markers and around the risks.
    """
    marker_band, risk_band = (_BANDS[kind] for kind in bands)
    landmark = float(risks.landmark.iloc[0])
    figure, axes = panels(len(markers) + 1, columns=1, size=(6.4, 2.1), sharex=True)
    for ax, (label, (visits, path)) in zip(axes, markers.items(), strict=False):
        ax.fill_between(path.time, path.ci_low, path.ci_high, color=PALE, label=marker_band)
        ax.plot(path.time, path["mean"], color=INK, label="Fitted")
        sides = visits.get("side", pd.Series(EXACT, visits.index))
        for side, (mark, words) in _VISITS.items():
            if len(own := visits[sides == side]):
                ax.plot(
                    own.time, own.value, mark, color=INK, markerfacecolor="white", markersize=5, label=words
                )
        ax.set_ylabel(label)
    for index, (name, rows) in enumerate(risks.groupby("event", sort=False)):
        colour = (ACCENT, INK, GREY)[index % 3]
        axes[-1].fill_between(
            rows.time, rows.ci_low, rows.ci_high, color=colour, alpha=0.18, linewidth=0, label=risk_band
        )
        axes[-1].plot(
            rows.time,
            rows.risk,
            LINES[index % 4],
            color=colour,
            label=f"Risk of {name}",
        )
    for ax in axes:
        ax.axvline(landmark, color=GREY, linestyle=":")
    add_title(axes[0], title)
    axes[-1].set(xlabel=time, ylabel="Cumulative risk", ylim=(0, 1))
    entries = {
        words: handle for ax in axes for handle, words in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    add_legend(figure, list(entries.values()), list(entries), loc="outside lower center", ncols=2)
    return figure


def _by_window(table: pd.DataFrame, draw: Any, xlabel: str, ylabel: str) -> Any:
    figure, axes = panels(table.event.nunique(), size=(4.0, 3.9))
    for ax, (name, rows) in zip(axes, table.groupby("event", sort=False), strict=False):
        ax.axline((0, 0), slope=1, color=PALE, zorder=0)
        for index, ((landmark, horizon), own) in enumerate(rows.groupby(["landmark", "horizon"])):
            style = {
                "color": (INK, ACCENT, GREY)[index % 3],
                "linestyle": LINES[index % 4],
                "label": f"From {landmark:g} to {landmark + horizon:g}",
            }
            draw(ax, own, MARKS[index % 6], style)
        top = min(1.0, max(*ax.get_xlim(), *ax.get_ylim()))
        ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(0, top), ylim=(0, 1.01 * top), aspect="equal")
        add_title(ax, name)
        add_legend(ax, loc="lower right")
    return figure


def plot_roc(table: pd.DataFrame) -> Any:
    return _by_window(
        table,
        lambda ax, rows, _, style: ax.plot(1 - rows.specificity, rows.sensitivity, **style),
        "1 - specificity",
        "Sensitivity",
    )


def plot_calibration(table: pd.DataFrame) -> Any:
    def draw(ax: Any, rows: pd.DataFrame, mark: str, style: dict[str, Any]) -> None:
        ax.vlines(rows.predicted, rows.observed_low, rows.observed_high, color=style["color"], linewidth=0.7)
        ax.plot(rows.predicted, rows.observed, marker=mark, markersize=4, **style)

    return _by_window(table, draw, "Predicted risk", "Observed risk, with 95% interval")
