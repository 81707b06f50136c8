"""The tables of marginal means, of their contrasts and of their slopes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice, first_few
from jointmix.inference.delta import Wald
from jointmix.inference.multiplicity import ADJUSTMENTS, adjusted
from jointmix.likelihood.parameters import values_at
from jointmix.prediction.glmm import warn_not_estimable
from jointmix.prediction.marginal.averaging import Averaging, cell_means
from jointmix.prediction.marginal.grid import Asked, Axes, cells_of, count_cells, keys_of, levels_of, resolve
from jointmix.prediction.marginal.labelled import LabelledTable
from jointmix.prediction.marginal.linearised import Curve, Linearised
from jointmix.prediction.marginal.pairs import Comparisons, comparisons
from jointmix.prediction.marginal.population import StudyFor, Target
from jointmix.prediction.marginal.ratios import geometric_ratio
from jointmix.prediction.marginal.scales import LINKS, Affine, Measure, measure_of

#: The scale on which each kind of contrast is a difference.
_KINDS = {"difference": "identity", "ratio": "log", "odds_ratio": "logit"}


class Testing(NamedTuple):
    pairs: Any
    adjust: str
    confidence: float

    @classmethod
    def of(cls, pairs: Any, adjust: str, confidence: float) -> "Testing":
        check_choice("adjust", adjust, ADJUSTMENTS)
        if pairs is None:
            pairs = "reference" if adjust == "dunnett" else "all"
        if adjust == "tukey" and not (isinstance(pairs, str) and pairs == "all"):
            raise FormulaError(
                "Tukey's adjustment is for pairs='all'. For these contrasts, adjust='dunnett' allows for "
                "their correlations in the same way."
            )
        return cls(pairs, adjust, confidence)


def _identified(target: Target, found: Linearised) -> Array:
    columns = np.array([values_at(gradient, target.regression.coefficients) for gradient in found.gradients])
    return target.estimates.model.estimable(
        target.index, columns / np.where(found.unit, found.unit, 1)[:, None]
    )


def _wald(target: Target, found: Linearised, rows: pd.DataFrame, what: str) -> Wald:
    """`rows` name the estimates, should any be beyond what the design identifies."""
    known = _identified(target, found) | np.isnan(found.gradients).any(axis=1)
    if not known.all():
        named = (
            ", ".join(f"{key} = {value}" for key, value in row.items())
            for row in rows[~known].to_dict("records")
        )
        warn_not_estimable(first_few((f"({name})" for name in named), 3) or "the population", what)
    values = np.where(known, found.values, np.nan)
    return Wald.of(target.estimates, values, found.gradients @ target.estimates.jacobian)


def _labels(averaging: Averaging, measure: str, averaged: str) -> dict[str, str]:
    effects = "at zero" if averaging.level == "zero" else "averaged over"
    if averaging.target.joint:
        averaged += "; as if no subject had left"
    return {
        "measure": measure,
        "averaged": averaged,
        "random_effects": effects if averaging.target.factor_indices.size else "none",
    }


def _check_range(target: Target, before: Linearised, after: Linearised, lacking: str) -> None:
    lost = np.isfinite(before.gradients).all(axis=1) & ~np.isfinite(after.gradients).all(axis=1)
    known = _identified(target, before)
    if (lost & known).any():
        means = before.values[known]
        raise FormulaError(f"These means run from {means.min():.3g} to {means.max():.3g}, so {lacking}.")


def _measured(target: Target, linked: Linearised, measure: Measure) -> Linearised:
    found = linked.through(*measure.curves)
    if target.regression.family.link == "identity":
        _check_range(target, linked, found, "they cannot all be back-transformed. Use scale='formula'")
    return found


def _need_grid(grid: Asked) -> None:
    if not grid:
        raise FormulaError("A contrast needs a covariate whose values it compares. Name one.")


def marginal_means(
    averaging: Averaging, study: StudyFor, grid: Asked, by: Asked, confidence: float
) -> pd.DataFrame:
    target = averaging.target
    within, own = resolve(target, study, averaging.over, by, grid)
    cells, measure = cells_of(within | own), measure_of(target.regression, averaging.scale)
    linked, averaged = cell_means(averaging, study, within | own)
    wald, means = _wald(target, linked, cells, "mean"), _measured(target, linked, measure)
    low, high = measure.limits(*wald.limits(confidence))
    columns = {
        "mean": np.where(np.isnan(wald.values), np.nan, means.values),
        "std_error": wald.errors * means.unit,
        "ci_low": low,
        "ci_high": high,
        "df": wald.df,
    }
    return LabelledTable.of(cells, columns | _labels(averaging, measure.one, averaged))


def _tested(
    target: Target, found: Linearised, compared: Comparisons, testing: Testing
) -> tuple[pd.DataFrame, dict[str, Any], str]:
    """The cells that the contrasts are within, their columns, and their adjustment in words."""
    families, size = count_cells(compared.within), len(compared.names)
    cells = cells_of(compared.within).iloc[np.repeat(np.arange(families), size)].reset_index(drop=True)
    names = compared.names * families
    rows = LabelledTable.of(cells, {"contrast": names})
    wald = _wald(target, found.combined(compared.matrix), rows, "contrast")
    p_values, critical = adjusted(wald, size, testing.adjust, testing.confidence)
    words = ADJUSTMENTS[testing.adjust]
    if testing.adjust != "none":
        words += f", for {size} contrast{'s' * (size > 1)}"
        words += f" within each {' and '.join(compared.within)}" * (families > 1)
    return cells, {"contrast": names, **wald.columns(critical), "p_value": p_values}, words


def _on_scale_of(
    kind: str, averaging: Averaging, study: StudyFor, axes: Axes
) -> tuple[Linearised, dict[str, str]]:
    """The cells' means on the scale on which this kind of contrast is their difference."""
    target, regression = averaging.target, averaging.target.regression
    wanted, scale = kind.replace("_", " "), _KINDS[kind]
    written, measure = (measure_of(regression, one) for one in ("formula", averaging.scale))
    if kind != "difference" and averaging.scale == "link":
        raise FormulaError(f"On the link's scale a contrast is a difference. For the {wanted}, drop `scale`.")
    curves: list[Curve] | None = None
    words = f"{wanted} of {measure.several}"
    if kind == "odds_ratio" and regression.ordinal:
        averaging, curves = replace(averaging, scale="link"), []
        words = f"cumulative odds ratio of {written.subject}"
    elif kind != "difference" and len(measure.curves) == len(written.curves):
        if geometric := geometric_ratio(regression, kind):
            curves = [*written.curves, Affine(geometric.unit)]
            words = f"ratio of geometric means of {geometric.quantity}"
        elif scale == regression.family.link:
            curves = []
    linked, averaged = cell_means(averaging, study, axes)
    labels = _labels(averaging, words, averaged)
    if curves is not None:
        return linked.through(*curves), labels
    means = _measured(target, linked, measure)
    found = means.through(LINKS[scale])
    _check_range(target, means, found, f"they have no {wanted}")
    return found, labels


def contrasts(
    averaging: Averaging, study: StudyFor, grid: Asked, by: Asked, kind: str, testing: Testing
) -> pd.DataFrame:
    check_choice("kind", kind, _KINDS)
    _need_grid(grid)
    own, within = resolve(averaging.target, study, averaging.over, grid, by)
    compared = comparisons(own, within, testing.pairs, ratio=kind != "difference")
    found, labels = _on_scale_of(kind, averaging, study, compared.within | compared.compared)
    cells, columns, adjustment = _tested(averaging.target, found, compared, testing)
    if kind != "difference":
        columns |= {name: np.exp(columns[name]) for name in ("estimate", "ci_low", "ci_high")}
        columns["std_error"] = columns["std_error"] * columns["estimate"]
    return LabelledTable.of(cells, columns | labels | {"adjustment": adjustment})


def slopes(
    averaging: Averaging, study: StudyFor, x: str, by: Asked, testing: Testing | None, confidence: float
) -> pd.DataFrame:
    """With `testing`, their contrasts along the first covariate of `by`."""
    target, regression = averaging.target, averaging.target.regression
    moving = keys_of(regression, x)
    if any(levels_of(regression, key) for key in moving):
        raise FormulaError(f"`{x}` is a factor in the model, so it has no slope. Use `contrasts`.")
    (axes,) = resolve(target, study, averaging.over, by)
    compared = None
    if testing is not None:
        _need_grid(by)
        compared = comparisons(axes, {}, testing.pairs, ratio=False)
        axes = compared.within | compared.compared
    measure = measure_of(regression, averaging.scale)
    linked, averaged = cell_means(averaging, study, axes, moving)
    found, words = _measured(target, linked, measure).trend(), f"in {x} of the {measure.one}"
    if testing is None or compared is None:
        cells = cells_of(axes)
        columns = _wald(target, found, cells, "slope").table(confidence)
        return LabelledTable.of(cells, columns | _labels(averaging, f"slope {words}", averaged))
    cells, columns, adjustment = _tested(target, found, compared, testing)
    labels = _labels(averaging, f"difference of slopes {words}", averaged)
    return LabelledTable.of(cells, columns | labels | {"adjustment": adjustment})
