"""The commands that give the figures of a paper, or their tables. The library is imported when one runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from jointmix.cli.options import (
    NOT_DRAWN,
    DataOptions,
    FigureOptions,
    ModelOptions,
    Numbers,
    Repeated,
    Switch,
    numbers,
)
from jointmix.errors import FormulaError, check_choice

_LACKING = {
    "trajectories": "A model with no marker has no trajectories.",
    "standardise": "A GLMM has no events.",
}


@contextmanager
def _fit(
    having: str,
    model: Path | None,
    tables: DataOptions | None,
    options: ModelOptions | None,
    output: FigureOptions,
) -> Iterator[tuple[Any, Any]]:
    """A fit that has this method, and what shows a table or its figure."""
    from jointmix.cli import actions

    actions.check_figure(output)
    with ExitStack() as stack:
        fit = actions.fitted(model, tables, options, stack)
        if not hasattr(fit, having):
            raise FormulaError(_LACKING[having])
        yield fit, partial(actions.show, output=output)


def trajectories(
    model: Path | None = None,
    /,
    *,
    by: Repeated = None,
    x: str | None = None,
    times: Numbers = None,
    marker: str | None = None,
    among: str | None = None,
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print each group's mean over time as CSV, or draw it over the data.

    Example:

        jointmix trajectories pbc.toml --by trt --plot trajectories.pdf

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    by
        A covariate whose values make the groups. Repeat for more.
    x
        In a GLMM, the covariate to go along.
    times
        Its values, for the table.
    marker
        In a joint model, the one that is wanted.
    among
        everyone or survivors; by default both.
    confidence
        The level of the intervals.
    """
    asked = {"by": by, "x": x, "marker": marker, "among": among, "confidence": confidence}
    with _fit("trajectories", model, tables, options, output) as (fit, show):
        show(
            partial(fit.trajectories, times=numbers("times", times), **asked),
            partial(fit.plot_trajectories, **asked),
        )


def curves(
    model: Path | None = None,
    /,
    *,
    by: Repeated = None,
    kind: str = "survival",
    times: Numbers = None,
    start: float | None = None,
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print or draw each group's fitted curve, beside its Kaplan-Meier or Aalen-Johansen curve.

    Example:

        jointmix curves pbc.toml --by trt --plot survival.pdf

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    by
        A covariate whose values make the groups. Repeat for more.
    kind
        survival, risk, states or events.
    times
        Times for the table, on the model's clock.
    start
        The curves are among survivors to this time.
    confidence
        The level of the intervals.
    """
    asked = {"by": by, "kind": kind, "start": start, "confidence": confidence}
    with _fit("standardise", model, tables, options, output) as (fit, show):
        show(
            partial(fit.marginal_survival, times=numbers("times", times), **asked),
            partial(fit.plot_survival, **asked),
        )


def standardise(
    model: Path | None = None,
    /,
    *,
    treatment: Repeated,
    times: Numbers = None,
    kind: str = "survival",
    start: float | None = None,
    table: str = "contrasts",
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print the risk difference and RMST under each value of a treatment, or draw the curves.

    Example:

        jointmix standardise pbc.toml --treatment trt --times 5 10

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    treatment
        A covariate, as NAME or NAME=1,2. Repeat to hold others at one value.
    times
        Times on the model's clock.
    kind
        survival, risk, states or events.
    start
        When everyone is alive and in their first state.
    table
        contrasts, curves, restricted_means or grid.
    confidence
        The level of the intervals.
    """
    from jointmix.cli.grids import in_any_formula, read_grid

    check_choice("table", table, ("contrasts", "curves", "restricted_means", "grid"))
    with _fit("standardise", model, tables, options, output) as (fit, show):
        arms = read_grid("treatment", treatment, in_any_formula(fit))
        found = fit.standardise(arms, numbers("times", times), kind=kind, start=start, confidence=confidence)
        show(partial(getattr, found, table), found.plot)


def baseline(
    model: Path | None = None,
    /,
    *,
    at: Repeated = None,
    times: Numbers = None,
    cumulative: Switch = False,
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print or draw the baseline hazards.

    Example:

        jointmix baseline pbc.toml --at age=50 --plot baseline.pdf

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    at
        A covariate or link that counts too, as NAME=VALUE. Repeat for more.
    times
        Times for the table.
    cumulative
        Draw their integrals.
    confidence
        The level of the intervals.
    """
    from jointmix.cli.grids import in_any_formula, read_grid

    with _fit("standardise", model, tables, options, output) as (fit, show):
        grid = read_grid("at", at, in_any_formula(fit))
        values = {name: own[0] if own and len(own) == 1 else own for name, own in grid.items()}
        asked = {"at": values, "confidence": confidence}
        show(
            partial(fit.baseline_hazard, numbers("times", times), **asked),
            partial(fit.plot_baseline, cumulative or None, **asked),
        )


def ratios(
    model: Path | None = None,
    /,
    *,
    x: str,
    values: Numbers = None,
    reference: str | None = None,
    times: Numbers = None,
    by: Repeated = None,
    cause: str | None = None,
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print or draw a hazard ratio, over time or over the values of a covariate or link.

    Example:

        jointmix ratios pbc.toml --x bili --plot ratio.pdf

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    x
        A covariate, a link, or a marker for its value.
    values
        Its values.
    reference
        The value to compare with.
    times
        Times on the model's clock.
    by
        What it interacts with, as NAME=1,2. Repeat for more.
    cause
        With several events, the one that is wanted.
    confidence
        The level of the intervals.
    """
    from jointmix.cli.grids import in_any_formula, read_grid, read_values

    with _fit("standardise", model, tables, options, output) as (fit, show):
        levels = in_any_formula(fit)
        asked = {
            "x": x,
            "values": values
            and [one for text in values for one in read_values("values", levels(x), x, text)],
            "reference": reference and read_values("reference", levels(x), x, reference)[0],
            "times": numbers("times", times),
            "by": read_grid("by", by, levels),
            "event": cause,
            "confidence": confidence,
        }
        show(partial(fit.hazard_ratios, **asked), partial(fit.plot_hazard_ratios, **asked))


def forest(
    model: Path | None = None,
    /,
    *,
    term: Repeated = None,
    confidence: float = 0.95,
    output: FigureOptions = NOT_DRAWN,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print the coefficients as ratios, or draw them as a forest plot.

    Example:

        jointmix forest pbc.toml --plot forest.pdf

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    term
        One to show. Repeat for more; by default the hazards' or the fixed effects.
    confidence
        The level of the intervals.
    """
    from jointmix.inference.ratios import forest_table

    with _fit("plot_forest", model, tables, options, output) as (fit, show):
        show(
            lambda: forest_table(fit._reported, term, confidence).drop(columns="name"),
            partial(fit.plot_forest, term, confidence),
        )


COMMANDS: tuple[Callable[..., None], ...] = (trajectories, curves, standardise, baseline, ratios, forest)
