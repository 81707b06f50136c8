"""Figures of estimates and their uncertainty."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointmix.inference.effects import Predicted
from jointmix.inference.freedom import critical_value
from jointmix.plots.style import ACCENT, GREY, INK, LITERAL, PALE, add_legend, add_title, panels, thinned

_MOST_LABELS = 40


def plot_ranef(predicted: Mapping[str, Predicted], show_ids: bool, ax: Any = None) -> Any:
    effects = [(factor, one, place) for factor, one in predicted.items() for place in range(len(one.names))]
    figure, axes = panels(len(effects), size=(3.6, 3.6), ax=ax)
    for ax, (factor, one, place) in zip(axes, effects, strict=False):
        ranks = thinned(len(one.mean))
        order = np.argsort(one.mean[:, place])[ranks]
        mean = one.mean[order, place]
        reach = critical_value(0.95) * np.sqrt(np.maximum(one.cov[order, place, place], 0))
        ax.hlines(
            ranks + 1,
            mean - reach,
            mean + reach,
            color=GREY if len(ranks) <= 100 else PALE,
            linewidth=0.8,
        )
        ax.plot(mean, ranks + 1, ".", color=INK, markersize=5 if len(ranks) <= 100 else 2)
        ax.axvline(0, color=INK, linestyle="--", linewidth=0.8)
        ax.set(xlabel="Posterior mean, with 95% interval", ylabel=f"{factor}, in rank order")
        add_title(ax, one.names[place])
        if show_ids and len(order) <= _MOST_LABELS:
            ax.set_yticks(ranks + 1, map(str, one.levels[order]), fontsize=7, **LITERAL)
    return figure


def plot_profiles(curves: Mapping[str, tuple[pd.DataFrame, float, float]], confidence: float, ax: Any) -> Any:
    """Each curve comes with its estimate and standard error."""
    inside = ax is not None
    figure, axes = panels(len(curves), ax=ax)
    for ax, (name, (curve, estimate, error)) in zip(axes, curves.items(), strict=False):
        values = np.linspace(curve.value.min(), curve.value.max(), 100)
        ax.plot(curve.value, curve.deviance, color=INK, label="Profile")
        ax.plot(values, ((values - estimate) / error) ** 2, "--", color=GREY, label="Wald")
        ax.axhline(
            critical_value(confidence) ** 2, color=ACCENT, linestyle=":", label=f"{confidence:.0%} limit"
        )
        ax.set(xlabel=name, ylabel="Deviance", ylim=(0, 1.7 * critical_value(confidence) ** 2))
    add_legend(axes, inside)
    return figure


def plot_replicates(table: pd.DataFrame, replicates: pd.DataFrame, chosen: list[int], ax: Any) -> Any:
    inside = ax is not None
    figure, axes = panels(len(chosen), size=(3.4, 2.4), ax=ax)
    for ax, index in zip(axes, chosen, strict=False):
        row = table.iloc[index]
        values = replicates.iloc[:, index].dropna()
        ax.hist(values, bins=30 if values.std() > 1e-12 else 1, color=PALE, edgecolor=GREY, linewidth=0.4)
        ax.axvline(row.estimate, color=INK, label="Estimate")
        ax.vlines(
            [row.ci_low, row.ci_high],
            0,
            1,
            transform=ax.get_xaxis_transform(),
            color=INK,
            linestyle="--",
            label="Interval",
        )
        ax.set(xlabel=replicates.columns[index], ylabel="Replicates")
    add_legend(axes, inside)
    return figure
