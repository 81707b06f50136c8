"""Figures of the checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array
from jointmix.diagnostics.plugin import Contributions
from jointmix.likelihood.families.family import Family
from jointmix.models.model import Model
from jointmix.models.submodel import Submodel
from jointmix.plots.curves import draw_steps
from jointmix.plots.style import (
    ACCENT,
    GREY,
    INK,
    LINES,
    MARKS,
    PALE,
    add_legend,
    add_title,
    log_axis,
    panels,
    scatter,
    thinned,
)
from jointmix.prediction.curves.empirical import kaplan_meier

_FLOOR = 1e-7
# Over a smaller ratio than this, a log axis might have only one label.
_WIDE_RANGE = 30


def plot_integration(table: pd.DataFrame, tolerance: float, rank: int, ax: Any) -> Any:
    rules = table[table.method != "reference"]
    measures = {
        "llf_difference": "Error in the log-likelihood",
        "max_shift": "Largest shift of an estimate (SE)",
    }
    inside = ax is not None
    figure, axes = panels(2, size=(4.2, 3.0), ax=ax)
    for ax, (column, label) in zip(axes, measures.items(), strict=True):
        for index, (method, rows) in enumerate(rules.groupby("method", sort=False)):
            total = np.maximum(rows.nodes.to_numpy(dtype=float), 1) ** (
                1 if method in ("qmc", "monte-carlo") else rank
            )
            style = {
                "marker": MARKS[index % 6],
                "linestyle": LINES[index % 4],
                "color": (INK, ACCENT, GREY)[index % 3],
            }
            ax.loglog(total, np.maximum(rows[column].abs(), _FLOOR), markersize=4, label=method, **style)
        ax.axhline(tolerance, color=PALE, linewidth=3, zorder=0, label="tolerance")
        ax.set(xlabel="Nodes for each subject", ylabel=label)
        log_axis(ax.xaxis)
        log_axis(ax.yaxis)
    add_legend(axes, inside)
    return figure


def plot_contributions(found: Contributions, title: str, ax: Any) -> Any:
    inside = ax is not None
    figure, (ax,) = panels(1, size=(5.4, 3.3), ax=ax)
    scatter(
        ax,
        found.log_hazard_ratio[:-1],
        found.contribution[:-1],
        label="Effects that the markers leave plausible",
    )
    ax.axhline(found.integrated, color=INK, label=f"Integrated: {found.integrated:.3g}")
    ax.axhline(
        found.contribution[-1],
        color=ACCENT,
        linestyle="--",
        label=f"Plug-in: {found.contribution[-1]:.3g}",
    )
    ax.plot(0, found.contribution[-1], "D", color=ACCENT)
    ax.set(
        xlabel="Log hazard at exit, relative to the predicted effects",
        ylabel="Event contribution",
        ylim=(0, None),
    )
    add_title(ax, title)
    add_legend([ax], inside, markerscale=3)
    return figure


def plot_plugin_errors(table: pd.DataFrame, ax: Any = None) -> Any:
    figure, (ax,) = panels(1, size=(5.0, 3.2), ax=ax)
    scatter(ax, table.log_integrated.to_numpy(), (table.log_plugin_mean - table.log_integrated).to_numpy())
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.set(xlabel="Log event contribution, integrated", ylabel="Plug-in less integrated")
    add_title(ax, "A point for each subject")
    return figure


def plot_gradient(table: pd.DataFrame, ax: Any = None) -> Any:
    inside = ax is not None
    figure, axes = panels(table.effect.nunique(), ax=ax)
    for ax, (effect, rows) in zip(axes, table.groupby("effect", sort=False), strict=False):
        ax.fill_between(rows.value, rows.band_low, rows.band_high, color=PALE, label="Band if normal")
        ax.axhline(1, color=GREY, linewidth=0.8)
        ax.plot(rows.value, rows.gradient, "o-", color=INK, markersize=4, label="Observed")
        ax.set(xlabel=f"Random effect {effect}", ylabel="Gradient function")
    add_legend(axes, inside)
    return figure


def _against(ax: Any, x: Array, residual: Array, label: str) -> None:
    """With the mean residual in each twelfth of x."""
    scatter(ax, x, residual)
    means = (
        pd.DataFrame({"x": x, "residual": residual})
        .groupby(np.searchsorted(np.quantile(x, np.arange(1, 12) / 12), x))
        .mean()
    )
    ax.axhline(0, color=GREY, linestyle="--", linewidth=0.8)
    ax.plot(means.x, means.residual, "o-", color=INK, markersize=3, linewidth=1.2)
    ax.set_xlabel(label)


def _against_fitted(ax: Any, fitted: Array, residual: Array, family: Family) -> None:
    known = np.isfinite(fitted)
    if not known.any():
        _against(ax, np.arange(len(residual)) + 1, residual, "Row (there is no finite mean)")
        return
    fitted = fitted[known]
    _against(ax, fitted, residual[known], "Fitted mean")
    if family.link == "log" and not family.discrete and fitted.max() > _WIDE_RANGE * fitted.min() > 0:
        ax.set_xscale("log")
        log_axis(ax.xaxis)


def _response_residuals(
    tables: Sequence[tuple[Submodel, pd.DataFrame]], kind: str, time: str | None, ax: Any
) -> Any:
    columns = 2 + (time is not None)
    figure, axes = panels(columns * len(tables), columns, ax=ax)
    for start, (submodel, table) in zip(range(0, len(axes), columns), tables, strict=False):
        table = table.dropna(subset="residual")
        row = axes[start : start + columns]
        residual = table.residual.to_numpy()
        ranks = thinned(len(table))
        _against_fitted(row[0], table.fitted.to_numpy(), residual, submodel.family)
        row[0].set(ylabel=f"{kind.capitalize()} residual")
        add_title(row[0], submodel.spec.title)
        if time is not None:
            _against(row[1], table.time.to_numpy(), residual, time)
            row[1].set_ylabel(f"{kind.capitalize()} residual")
        scatter(row[-1], special.ndtri((ranks + 0.5) / len(table)), np.sort(residual)[ranks])
        row[-1].axline((0, 0), slope=1 if kind == "quantile" else residual.std(), color=INK, linewidth=0.8)
        row[-1].set(xlabel="Normal quantile", ylabel="Ordered residual")
    return figure


def _event_residuals(table: pd.DataFrame, kind: str, ax: Any) -> Any:
    inside = ax is not None
    figure, axes = panels(table.event.nunique(), size=(4.0, 3.0), ax=ax)
    for ax, (name, rows) in zip(axes, table.groupby("event", sort=False), strict=False):
        add_title(ax, name)
        if kind == "martingale":
            _against(
                ax, np.arange(len(rows)) + 1, rows.residual.to_numpy(), "Subject, in the order of the ids"
            )
            ax.set(ylabel="Martingale residual")
            continue
        curve = kaplan_meier(rows.residual.to_numpy(), rows.observed.to_numpy() > 0)
        draw_steps(ax, curve, INK, "Kaplan-Meier", "95% interval")
        grid = np.linspace(0, curve.time.max(), 100)
        ax.plot(grid, np.exp(-grid), "--", color=ACCENT, label="Unit exponential")
        ax.set(xlabel="Cox-Snell residual", ylabel="Survival", ylim=(0, 1.02))
    add_legend(axes, inside)
    return figure


def plot_residuals(model: Model, table: pd.DataFrame, kind: str, ax: Any = None) -> Any:
    if "event" in table.columns[1:]:
        return _event_residuals(table, kind, ax)
    if not model.hazards:
        return _response_residuals([(model.submodels[0], table)], kind, None, ax)
    by_label = {one.spec.label: one for one in model.submodels}
    tables = [(by_label[label], rows) for label, rows in table.groupby("marker", sort=False)]
    return _response_residuals(tables, kind, model.spec.time, ax)
