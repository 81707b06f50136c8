"""Figures of predictions and their validation."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jointmix.likelihood.families.tails import ABOVE, BELOW, EXACT
from jointmix.plots.style import GREY, INK, MARKS, PALE, add_legend, add_title, panels, series_style
from jointmix.prediction.patient import Patient

_BANDS = {
    "parameters": "95% interval, parameters only",
    "subject": "95% interval, this subject's own",
    "observation": "95% interval, a new measurement",
}
_VISITS = {EXACT: ("o", "Observed"), BELOW: ("v", "Below this limit"), ABOVE: ("^", "Above this limit")}


def _draw_marker(ax: Any, visits: pd.DataFrame, path: pd.DataFrame, band: str) -> None:
    ax.fill_between(path.time, path.ci_low, path.ci_high, color=PALE, label=_BANDS[band])
    ax.plot(path.time, path["mean"], color=INK, label="Fitted")
    for side, (mark, words) in _VISITS.items():
        if len(own := visits[visits.side == side]):
            ax.plot(own.time, own.value, mark, color=INK, markerfacecolor="white", markersize=5, label=words)


def _draw_risks(ax: Any, risks: pd.DataFrame, band: str) -> None:
    for index, (name, rows) in enumerate(risks.groupby("event", sort=False)):
        style = series_style(index)
        shade = {"color": style["color"], "alpha": 0.18, "linewidth": 0, "label": _BANDS[band]}
        ax.fill_between(rows.time, rows.ci_low, rows.ci_high, **shade)
        ax.plot(rows.time, rows.risk, label=f"Risk of {name}", **style)
    ax.set_ylim(0, 1)


def plot_patient(landmarks: Sequence[Patient], time: str, ax: Any) -> Any:
    """A column for each landmark: the markers' visits and fitted paths, and below them the risks."""
    inside = ax is not None
    labels = [*landmarks[0].markers, "Cumulative risk"]
    size = (6.4 if len(landmarks) == 1 else 3.3, 2.1)
    figure, axes = panels(len(labels) * len(landmarks), len(landmarks), size, ax, sharex=True, sharey="row")
    for place, patient in enumerate(landmarks):
        column = axes[place :: len(landmarks)]
        landmark = float(patient.risks.landmark.iloc[0])
        for ax, (visits, path) in zip(column, patient.markers.values(), strict=False):
            _draw_marker(ax, visits, path, patient.marker_band)
        _draw_risks(column[-1], patient.risks, patient.risk_band)
        for ax in column:
            ax.axvline(landmark, color=GREY, linestyle=":")
        add_title(column[0], patient.name + f", at {time} {landmark:.3g}" * (len(landmarks) > 1))
        column[-1].set_xlabel(time)
    for ax, label in zip(axes[:: len(landmarks)], labels, strict=True):
        ax.set_ylabel(label)
    add_legend(axes, inside)
    return figure


def _by_window(table: pd.DataFrame, draw: Any, xlabel: str, ylabel: str, ax: Any) -> Any:
    inside = ax is not None
    figure, axes = panels(table.event.nunique(), size=(4.0, 3.9), ax=ax)
    for ax, (name, rows) in zip(axes, table.groupby("event", sort=False), strict=False):
        ax.axline((0, 0), slope=1, color=PALE, zorder=0)
        for index, ((landmark, horizon), own) in enumerate(rows.groupby(["landmark", "horizon"])):
            style = series_style(index) | {"label": f"From {landmark:g} to {landmark + horizon:g}"}
            draw(ax, own, MARKS[index % 6], style)
        top = min(1.0, max(*ax.get_xlim(), *ax.get_ylim()))
        ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(0, top), ylim=(0, 1.01 * top), aspect="equal")
        add_title(ax, name)
    add_legend(axes, inside)
    return figure


def plot_roc(table: pd.DataFrame, ax: Any) -> Any:
    return _by_window(
        table,
        lambda ax, rows, _, style: ax.plot(1 - rows.specificity, rows.sensitivity, **style),
        "1 - specificity",
        "Sensitivity",
        ax,
    )


def plot_calibration(table: pd.DataFrame, ax: Any) -> Any:
    def draw(ax: Any, rows: pd.DataFrame, mark: str, style: dict[str, Any]) -> None:
        ax.vlines(rows.predicted, rows.observed_low, rows.observed_high, color=style["color"], linewidth=0.7)
        ax.plot(rows.predicted, rows.observed, marker=mark, markersize=4, **style)

    return _by_window(table, draw, "Predicted risk", "Observed risk, with 95% interval", ax)
