"""The commands that validate predictions. The library is imported only when one runs."""

from pathlib import Path
from typing import Any

from jointmix.cli.options import PRINTED, DataOptions, Numbers, OutputOptions, gather, numbers
from jointmix.errors import FormulaError


def evaluate(
    model: Path,
    /,
    *,
    landmark: Numbers,
    horizon: Numbers,
    output: OutputOptions = PRINTED,
    tables: DataOptions | None = None,
) -> None:
    """Print the AUC, Brier score and calibration of a saved joint model, as CSV.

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
    """
    from jointmix.cli import actions

    actions.check_output(output)
    saved = actions.load_saved(model)
    if not hasattr(saved, "evaluate"):
        raise FormulaError(f"{model} is a GLMM; only a joint model predicts risks to evaluate.")
    grid: dict[str, Any] = {"landmark": numbers("landmark", landmark), "horizon": numbers("horizon", horizon)}
    actions.print_table(saved.evaluate(**actions.read_tables(gather(None, tables)), **grid), output)


COMMANDS = (evaluate,)
