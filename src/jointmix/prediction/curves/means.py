"""A table of marginal means as curves."""

from collections.abc import Sequence

import pandas as pd

from jointmix.errors import FormulaError
from jointmix.prediction.curves.axis import range_of
from jointmix.prediction.curves.tables import Curves
from jointmix.prediction.marginal.grid import Asked, keys_of, levels_of, usual_values
from jointmix.prediction.marginal.population import StudyFor, Target

# So few values are points with bars, rather than a line with a band.
_MOST_BARS = 2


def with_range(target: Target, study: StudyFor, grid: Asked) -> tuple[Asked, bool]:
    """With values for its first covariate; and whether that is drawn as a factor."""
    if not grid:
        raise FormulaError("Name the covariate to go along, as in plot_means('visit', by='arm').")
    name, values = next(iter(grid.items()))
    key = keys_of(target.submodel, name)[0]
    if levels_of(target.submodel, key) is not None:
        return grid, True
    if values is None:
        usual = [] if key in target.changing else usual_values(target, study, "data", [key])[key]
        values = usual if len(usual) > 1 else range_of(target, study([key]), key).tolist()
    return grid | {name: values}, len(values) <= _MOST_BARS


def mean_curves(table: pd.DataFrame, n_by: int, grid: Sequence[str], as_factor: bool) -> Curves:
    """Its first columns are the covariates of `by`, and then those of the grid."""
    names = list(table.columns[: n_by + len(grid)])
    x = names.pop(n_by)
    measure = str(table.measure.iloc[0])
    ordered = pd.DataFrame(table) if as_factor else pd.DataFrame(table).sort_values(x, kind="stable")
    return Curves(ordered, x, "mean", names, grid[0], measure[:1].upper() + measure[1:])
