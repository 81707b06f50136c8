"""The commands that validate predictions. The library is imported only when one runs."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jointmix.cli.options import PRINTED, DataOptions, Numbers, OutputOptions, Switch, gather, numbers
from jointmix.errors import FormulaError


def _windows(landmark: list[str] | None, horizon: list[str] | None) -> dict[str, Any]:
    return {"landmark": numbers("landmark", landmark), "horizon": numbers("horizon", horizon)}


def _with_risks(fit: Any, model: Path) -> Any:
    if not hasattr(fit, "evaluate"):
        raise FormulaError(f"{model} is a GLMM; only a joint model predicts risks to evaluate.")
    return fit


def evaluate(
    model: Path,
    /,
    *,
    landmark: Numbers,
    horizon: Numbers,
    integrated: Switch = False,
    output: OutputOptions = PRINTED,
    tables: DataOptions | None = None,
) -> None:
    """Print the AUC, Brier score, observed over expected and calibration slope of a saved model, as CSV.

    Example:

        jointmix evaluate results/model.json --data validation.csv --landmark 2 5 --horizon 3

    Parameters
    ----------
    model
        The model.json that `fit --out` wrote.
    landmark
        The times at which predictions are made.
    horizon
        How far ahead they look.
    integrated
        Add the integrated Brier score, and that of a model with no predictors.
    """
    from jointmix.cli import actions

    actions.check_output(output)
    saved = _with_risks(actions.load_saved(model), model)
    windows = _windows(landmark, horizon)
    new = actions.read_tables(gather(None, tables))
    actions.print_table(saved.evaluate(**new, **windows, integrated=integrated), output)


def validate(
    model: Path,
    /,
    *,
    landmark: Numbers,
    horizon: Numbers,
    replicates: int = 200,
    seed: int = 0,
    integrated: bool = True,
    progress: bool | None = None,
    output: OutputOptions = PRINTED,
    tables: DataOptions | None = None,
) -> None:
    """Print a model's AUC, Brier scores and calibration slope, corrected for optimism by the bootstrap.

    Example:

        jointmix validate pbc.toml --landmark 2 5 --horizon 3

    Parameters
    ----------
    model
        A TOML model file, or a fit that was saved with its subjects.
    landmark
        The times at which predictions are made.
    horizon
        How far ahead they look.
    replicates
        The number of resamples.
    seed
        The seed of the resamples.
    integrated
        Include the integrated Brier score. It is quicker without.
    progress
        Show progress on stderr.
    """
    from jointmix.cli import actions

    actions.check_output(output)
    windows = _windows(landmark, horizon)
    with ExitStack() as stack:
        fit = _with_risks(actions.fitted(model, tables, None, stack), model)
        found = fit.validate(**windows, n=replicates, seed=seed, integrated=integrated, progress=progress)
    actions.print_table(found.table, output)


COMMANDS = (evaluate, validate)
