"""Population-averaged summaries of a GLMM: coefficients, means over a grid, and their contrasts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, added
from jointmix.data.columns import Column, Columns
from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError, check_choice, first_few, suggestion
from jointmix.inference.delta import standard_errors, with_slopes
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.parameters import ZERO
from jointmix.models.chunks import Chunk, Study
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.model import Estimates
from jointmix.prediction.glmm import population_means, scale_of, warn_not_estimable
from jointmix.prediction.means import Scale
from jointmix.prediction.ratios import geometric_ratio

_MOST_CELLS = 2_000
_LINKS: dict[str, Callable[[Array], Array]] = {
    "probit": special.ndtri,
    "cloglog": lambda p: np.log(-np.log1p(-p)),
}
_CONTRASTS: dict[str, Callable[[Array], Array]] = {
    "difference": lambda mean: mean,
    "ratio": np.log,
    "odds_ratio": special.logit,
}


def _wald_columns(estimate: Array, error: Array, confidence: float) -> dict[str, Array]:
    reach = critical_value(confidence) * error
    with np.errstate(all="ignore"):
        p_value = 2 * special.ndtr(-np.abs(estimate) / error)
    return {
        "estimate": estimate,
        "std_error": error,
        "ci_low": estimate - reach,
        "ci_high": estimate + reach,
        "p_value": p_value,
    }


def _normal_equations(
    estimates: Estimates[GlmmModel], basis: Array, chunk: Chunk
) -> tuple[Array, Array, Array]:
    """For regressing the link of the marginal means on the design, which `basis` makes orthonormal."""
    model, regression = estimates.model, estimates.model.regression
    designs = regression.observe(chunk, 0)[2]
    design = designs.fixed @ basis
    weighted = design.T * chunk.weights[chunk.responses[0].subject]
    # Each of an ordinal model's cumulative logits is regressed, and their slopes are averaged.
    scales = [scale_of(model, category) for category in range(len(regression.thresholds)) or [None]]

    def projected(natural: Array) -> Array:
        links = [
            _LINKS.get(one.link, one.unbounded)(population_means(model, one, designs, "marginal", natural))
            for one in scales
        ]
        return np.asarray(weighted @ (np.mean(links, axis=0) - designs.offset))

    return weighted @ design, *with_slopes(estimates, projected)


def marginal_coefficients(estimates: Estimates[GlmmModel], study: Study, confidence: float) -> pd.DataFrame:
    regression = estimates.model.regression
    shown = regression.coefficients != ZERO
    basis = estimates.model.parameters.matrix[regression.coefficients] * shown[:, None]
    basis = np.column_stack([basis[:, basis.any(axis=0)], np.eye(len(shown))[:, ~shown]])
    gram, right, slopes = added(study.run(_normal_equations, estimates, basis))
    solved = basis @ np.linalg.solve(gram, np.column_stack([right, slopes]))
    solved[~basis.any(axis=1)] = np.nan
    columns = _wald_columns(solved[shown, 0], standard_errors(estimates, solved[shown, 1:]), confidence)
    return pd.DataFrame({"term": np.array(regression.fixed.names)[shown], **columns})


def _cell_totals(
    estimates: Estimates[GlmmModel], level: str, grid: Columns, others: Columns, weights: Array
) -> tuple[Array, Array, float]:
    """For each cell of the grid, the weighted total of the means over rows of the other covariates."""
    model, scale, found = estimates.model, Scale.of(estimates.model.regression), []
    for cell in range(len(next(iter(grid.values())))):
        columns: dict[str, Column] = {
            **others,
            **{key: column[np.full(len(weights), cell)] for key, column in grid.items()},
        }
        designs = model.regression.designs(columns, len(weights), lambda mask: "a value of the grid")
        designs = designs._replace(offset=np.where(model.estimable(0, designs.fixed), designs.offset, np.nan))
        means = partial(population_means, model, scale, designs, level)
        found.append(with_slopes(estimates, lambda natural, means=means: weights @ means(natural)))  # type: ignore[misc]
    return (
        np.array([total for total, _ in found]),
        np.array([slopes for _, slopes in found]),
        float(weights.sum()),
    )


def _chunk_totals(
    estimates: Estimates[GlmmModel], level: str, grid: Columns, chunk: Chunk
) -> tuple[Array, Array, float]:
    records = chunk.responses[0]
    return _cell_totals(estimates, level, grid, records.columns, chunk.weights[records.subject])


def _grid_means(
    estimates: Estimates[GlmmModel], study: Callable[[], Study], grid: Mapping[str, Sequence[Any]], level: str
) -> tuple[pd.DataFrame, Array, Array]:
    check_choice("level", level, ("marginal", "zero"))
    variables = estimates.model.regression.spec.variables
    if not isinstance(grid, Mapping) or not grid:
        raise FormulaError("`grid` must map covariates to their values, as in {'time': [0, 6, 12]}.")
    for name in grid:
        if name not in variables:
            raise FormulaError(f"`{name}` is not a covariate of the model. {suggestion(name, variables)}")
    values = [[given] if np.ndim(given) == 0 else list(given) for given in grid.values()]
    if not 0 < prod(map(len, values)) <= _MOST_CELLS:
        raise FormulaError(f"The grid has {prod(map(len, values)):,} cells; it needs 1 to {_MOST_CELLS:,}.")
    cells = pd.DataFrame(list(product(*values)), columns=list(grid))
    if cells.isna().any(axis=None):
        raise DataError("The grid has a missing value.")
    columns = {name: Table(cells, "grid").column(name) for name in grid}
    complete = len(grid) == len(variables)
    parts = (
        [_cell_totals(estimates, level, columns, {}, np.ones(1))]
        if complete
        else study().run(_chunk_totals, estimates, level, columns)
    )
    totals, slopes, weight = added(parts)
    if np.isnan(totals).any():
        warn_not_estimable(first_few(map(str, cells[np.isnan(totals)].to_dict("records")), 3))
    return cells, np.asarray(totals / weight), np.asarray(slopes / weight)


def _through(function: Callable[[Array], Array], means: Array, slopes: Array) -> tuple[Array, Array]:
    return function(means), (function(means[:, None] + 1e-5 * slopes) - function(means)[:, None]) / 1e-5


def marginal_means(
    estimates: Estimates[GlmmModel],
    study: Callable[[], Study],
    grid: Mapping[str, Sequence[Any]],
    level: str,
    confidence: float,
) -> pd.DataFrame:
    cells, means, slopes = _grid_means(estimates, study, grid, level)
    scale = Scale.of(estimates.model.regression)
    centre, mapped = _through(scale.unbounded, means, slopes)
    low, high = scale.band(centre, standard_errors(estimates, mapped) ** 2, confidence)
    return cells.assign(mean=means, std_error=standard_errors(estimates, slopes), ci_low=low, ci_high=high)


def contrasts(
    estimates: Estimates[GlmmModel],
    study: Callable[[], Study],
    grid: Mapping[str, Sequence[Any]],
    kind: str,
    level: str,
    confidence: float,
) -> pd.DataFrame:
    """Every pair of values of the grid's first covariate, within each combination of the others."""
    check_choice("kind", kind, _CONTRASTS)
    cells, means, slopes = _grid_means(estimates, study, grid, level)
    geometric = None if kind == "difference" else geometric_ratio(estimates.model.regression, kind)
    impossible = (kind != "difference" and (means <= 0).any()) or (
        kind == "odds_ratio" and (means >= 1).any()
    )
    if impossible and not geometric:
        raise FormulaError(
            f"These means run from {means.min():.3g} to {means.max():.3g}, so they have no "
            f"{kind.replace('_', ' ')}."
        )
    first, count = cells.iloc[:, 0], np.size(next(iter(grid.values())))
    if count < 2:
        raise FormulaError(
            f"A contrast needs two or more values of `{first.name}`, the first covariate of the grid."
        )
    block = len(cells) // count
    pairs = [
        (a * block + rest, b * block + rest)
        for rest in range(block)
        for a, b in combinations(range(count), 2)
    ]
    base, other = np.array(pairs).T
    compared = partial(np.multiply, geometric.unit) if geometric else _CONTRASTS[kind]
    values, mapped = _through(compared, means, slopes)
    columns = _wald_columns(
        values[other] - values[base], standard_errors(estimates, mapped[other] - mapped[base]), confidence
    )
    if kind != "difference":
        columns |= {name: np.exp(columns[name]) for name in ("estimate", "ci_low", "ci_high")}
        columns["std_error"] *= columns["estimate"]
    names = [f"{first[b]} {'-' if kind == 'difference' else '/'} {first[a]}" for a, b in pairs]
    table = cells.iloc[base, 1:].reset_index(drop=True).assign(contrast=names, **columns)
    return table.assign(measure=f"ratio of geometric means of {geometric.quantity}") if geometric else table
