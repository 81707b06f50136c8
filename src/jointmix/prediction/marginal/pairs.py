"""Which cells are compared: the weights and names of a family of contrasts."""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice, first_few
from jointmix.prediction.marginal.grid import Axes, count_cells

_PAIRS = ("all", "reference", "consecutive", "interaction")
# Weights such as thirds miss a sum of zero by this share of their size, at most.
_ROUNDING = 1e-12


def _sum_to_zero(weights: Any) -> bool:
    return bool((np.abs(weights.sum(axis=1)) <= _ROUNDING * abs(weights).sum(axis=1)).all())


class Comparisons(NamedTuple):
    """The same `weights` on the `compared` cells serve each cell of `within`."""

    within: Axes
    compared: Axes
    names: list[str]
    weights: Any

    @property
    def differenced(self) -> list[str]:
        """The compared covariates, if whatever does not change with them cancels."""
        return list(self.compared) if _sum_to_zero(self.weights) else []

    @property
    def matrix(self) -> Any:
        return sparse.kron(sparse.eye_array(count_cells(self.within)), self.weights, format="csr")


def _differences(name: str, values: list[Any], pairs: str, sign: str) -> tuple[list[str], Any]:
    if len(values) < 2:
        raise FormulaError(
            f"A contrast needs two or more values of `{name}`, but it has only {first_few(values)}. "
            f"Give them as a mapping from `{name}` to a list."
        )
    places = range(len(values))
    if pairs == "reference":
        chosen = [(0, other) for other in places[1:]]
    else:
        chosen = list(pairwise(places) if pairs == "consecutive" else combinations(places, 2))
    earlier, later = np.array(chosen).T
    cells = sparse.eye_array(len(values), format="csr")
    return [f"{values[b]} {sign} {values[a]}" for a, b in chosen], cells[later] - cells[earlier]


def _interaction(axes: Axes, sign: str) -> tuple[list[str], Any]:
    if len(axes) < 2:
        raise FormulaError("A difference of differences needs two covariates. Name both in a list.")
    (names, weights), *rest = (_differences(name, values, "all", sign) for name, values in axes.items())
    for more, other in rest:
        names = [f"{outer}) x ({inner}" for outer in names for inner in more]
        weights = sparse.kron(weights, other)
    return [f"({name})" for name in names], weights


def _own(pairs: Any, first: list[Any]) -> tuple[list[str], Array]:
    """A table's columns are matched with the first covariate's values, if they are those."""
    names: list[Any] = []
    if isinstance(pairs, pd.Series):
        pairs = pairs.to_frame().T
    if isinstance(pairs, pd.DataFrame):
        names = [] if isinstance(pairs.index, pd.RangeIndex) else list(pairs.index)
        if not isinstance(pairs.columns, pd.RangeIndex):
            if set(pairs.columns) != set(first):
                raise FormulaError(f"The columns of `pairs` must be the values {first_few(first, 25)}.")
            pairs = pairs.loc[:, pairs.columns.isin(first)].reindex(columns=first)
    elif isinstance(pairs, Mapping):
        names = list(pairs)
        pairs = list(pairs.values())
    try:
        weights = np.atleast_2d(np.asarray(pairs, dtype=float))
    except (TypeError, ValueError) as error:
        raise FormulaError(
            f"`pairs` must be {first_few(_PAIRS)}, or equally long rows of weights."
        ) from error
    if weights.ndim > 2 or not (weights.size and np.isfinite(weights).all() and weights.any(axis=1).all()):
        raise FormulaError("Each row of `pairs` must be finite weights, and not all zero.")
    if names and len(names) != len(weights):
        raise FormulaError("A mapping in `pairs` must give each contrast's name a list of weights.")
    spelt = (", ".join(f"{weight:.4g}" for weight in row) for row in weights)
    return list(map(str, names or spelt)), weights


def comparisons(grid: Axes, by: Axes, pairs: Any, ratio: bool) -> Comparisons:
    """Along the grid's first covariate, unless `pairs` takes in the whole grid."""
    name = next(iter(grid))
    sign = "/" if ratio else "-"
    compared = {name: grid[name]}
    if isinstance(pairs, str):
        check_choice("pairs", pairs, _PAIRS)
        if pairs == "interaction":
            compared = grid if len(grid) > 1 else grid | dict(list(by.items())[:1])
            names, weights = _interaction(compared, sign)
        else:
            names, weights = _differences(name, grid[name], pairs, sign)
    else:
        names, weights = _own(pairs, grid[name])
        if weights.shape[1] != len(grid[name]):
            compared = grid
        if weights.shape[1] != count_cells(compared):
            whole = f", or {count_cells(grid)}, one for each cell of the grid" * (len(grid) > 1)
            raise FormulaError(
                f"Each row of `pairs` has {weights.shape[1]} weights. It needs {len(grid[name])}, for "
                f"`{name}` = {first_few(grid[name], 25)}{whole}."
            )
        if ratio and not _sum_to_zero(weights):
            raise FormulaError("For a ratio, the weights in each row of `pairs` must add up to zero.")
    within = {key: values for key, values in (by | grid).items() if key not in compared}
    return Comparisons(within, compared, names, sparse.csr_array(weights))
