"""Each latent class's trajectories and survival."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jointmix.plots.style import ACCENT, GREY, INK, LINES, LITERAL, add_legend, panels

_COLOURS = (INK, ACCENT, GREY)
_MOST_IN_ROW = 4


def plot_classes(
    x: str, means: pd.DataFrame | None, survival: Sequence[pd.DataFrame], shares: Sequence[float]
) -> Any:
    """`means` has `response`, `latent`, `x`, `mean` and its limits; `survival` a curve for each class."""
    responses = [] if means is None else list(means.groupby("response", sort=False))
    figure, axes = panels(len(responses) + bool(survival), size=(4.2, 3.4))
    styles = [
        {"color": _COLOURS[code % len(_COLOURS)], "linestyle": LINES[code % len(LINES)]}
        for code in range(len(shares))
    ]
    for ax, (response, rows) in zip(axes, responses, strict=False):
        for style, (_, own) in zip(styles, rows.groupby("latent"), strict=True):
            ax.fill_between(own[x], own.ci_low, own.ci_high, color=style["color"], alpha=0.15, linewidth=0)
            ax.plot(own[x], own["mean"], **style)
        ax.set_ylabel(response, **LITERAL)
    for style, curve in zip(styles, survival, strict=False):
        axes[-1].plot(curve.time, curve.fitted, **style)
        axes[-1].set(ylabel="Probability of no event", ylim=(0, 1.02))
    for ax in axes:
        ax.set_xlabel(x, **LITERAL)
    labels = [f"Class {number} ({share:.0%})" for number, share in enumerate(shares, 1)]
    add_legend(
        figure, axes[0].lines, labels, loc="outside upper center", ncols=min(len(labels), _MOST_IN_ROW)
    )
    return figure
