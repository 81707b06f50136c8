"""The commands `means`, `contrasts` and `slopes`. The library is imported only when one runs."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from jointmix.cli.options import (
    NOT_DRAWN,
    PRINTED,
    DataOptions,
    FigureOptions,
    MeansOptions,
    ModelOptions,
    OutputOptions,
    Repeated,
    numbers,
)
from jointmix.errors import FormulaError


def _read_pairs(texts: list[str] | None) -> Any:
    """A word, or rows of weights."""
    if texts is None:
        return None
    return texts[0] if len(texts) == 1 and texts[0].isalpha() else [numbers("pairs", [row]) for row in texts]


def _run(
    method: str,
    model: Path | None,
    tables: DataOptions | None,
    options: ModelOptions | None,
    averaging: MeansOptions | None,
    output: OutputOptions,
    **own: Any,
) -> None:
    """Print the table that this method of the fit gives, with the averaging flags and its `own` arguments."""
    from jointmix.api.survival import SurvivalFit
    from jointmix.cli import actions
    from jointmix.cli.grids import in_mean, read_grid

    shown = FigureOptions(**vars(output))
    actions.check_figure(shown)
    arguments = vars(averaging or MeansOptions()) | own
    with ExitStack() as stack:
        fit = actions.fitted(model, tables, options, stack)
        if isinstance(fit, SurvivalFit):
            raise FormulaError("A model with no marker has no means. Use `predict`.")
        for flag in ("by", "grid"):
            if flag in arguments:
                arguments[flag] = read_grid(flag, arguments[flag], in_mean(fit, arguments["marker"]))
        actions.show(partial(getattr(fit, method), **arguments), partial(fit.plot_means, **arguments), shown)


def means(
    model: Path | None = None,
    /,
    *,
    grid: Repeated = None,
    output: FigureOptions = NOT_DRAWN,
    averaging: MeansOptions | None = None,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print marginal means as CSV, or draw them.

    Example:

        jointmix means toenail.toml --grid treatment --by time=3,12

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    grid
        A covariate, as NAME or NAME=1,2. Repeat for more.
    """
    _run("marginal_means", model, tables, options, averaging, output, grid=grid)


def contrasts(
    model: Path | None = None,
    /,
    *,
    grid: Repeated,
    kind: str = "difference",
    pairs: Repeated = None,
    adjust: str = "none",
    output: OutputOptions = PRINTED,
    averaging: MeansOptions | None = None,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print contrasts of marginal means, as CSV.

    Example:

        jointmix contrasts toenail.toml --grid treatment --by time=3,12 --kind odds_ratio

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    grid
        The covariate whose values are compared, as NAME or NAME=1,2. Repeat for an interaction.
    kind
        difference, ratio or odds_ratio.
    pairs
        all, reference, consecutive or interaction; or weights, as --pairs=-1,0.5,0.5, once for each contrast.
    adjust
        none, tukey, dunnett, holm or bonferroni.
    """
    _run(
        "contrasts",
        model,
        tables,
        options,
        averaging,
        output,
        grid=grid,
        kind=kind,
        pairs=_read_pairs(pairs),
        adjust=adjust,
    )


def slopes(
    model: Path | None = None,
    /,
    *,
    x: str,
    pairs: Repeated = None,
    adjust: str = "none",
    output: OutputOptions = PRINTED,
    averaging: MeansOptions | None = None,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Print the slopes of marginal means in a numeric covariate, as CSV.

    Example:

        jointmix slopes toenail.toml --x time --by treatment --scale link

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    x
        The covariate.
    pairs
        Compare the slopes along the first `--by`, as `contrasts` does.
    adjust
        none, tukey, dunnett, holm or bonferroni.
    """
    _run("slopes", model, tables, options, averaging, output, x=x, pairs=_read_pairs(pairs), adjust=adjust)
