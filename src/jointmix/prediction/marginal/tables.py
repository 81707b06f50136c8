"""The tables of marginal means, of their contrasts and of their slopes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice, first_few
from jointmix.inference.delta import Wald, covariance_root, standard_errors
from jointmix.inference.multiplicity import ADJUSTMENTS, adjusted
from jointmix.likelihood.parameters import values_at
from jointmix.prediction.glmm import warn_not_estimable
from jointmix.prediction.marginal.averaging import Averaging, cell_means
from jointmix.prediction.marginal.grid import Asked, cells_of, count_cells, keys_of, levels_of, resolve
from jointmix.prediction.marginal.labelled import LabelledTable
from jointmix.prediction.marginal.linearised import Curve, Linearised
from jointmix.prediction.marginal.pairs import Comparisons, comparisons
from jointmix.prediction.marginal.population import StudyFor, Target
from jointmix.prediction.marginal.ratios import geometric_ratio
from jointmix.prediction.marginal.scales import LINKS, Affine, Measure, are_affine, measure_of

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
    columns = np.array(
        [values_at(gradient, target.submodel.mean.coefficients) for gradient in found.gradients]
    )
    return target.estimates.model.estimable(
        target.submodel.mean.key, columns / np.where(found.unit, found.unit, 1)[:, None]
    )


def _wald(target: Target, found: Linearised, rows: pd.DataFrame, what: str) -> Wald:
    """`rows` name the estimates, should any be beyond what the design identifies."""
    known = _identified(target, found)
    if not known.all():
        named = (
            ", ".join(f"{key} = {value}" for key, value in row.items())
            for row in rows[~known].to_dict("records")
        )
        warn_not_estimable(first_few((f"({name})" for name in named), 3) or "the population", what)
    values = np.where(known, found.values, np.nan)
    gradients = np.where(found.unsure[:, None], np.nan, found.gradients @ target.estimates.jacobian)
    return Wald.of(target.estimates, values, gradients)


def _labels(averaging: Averaging, measure: str, averaged: str) -> dict[str, str]:
    effects = "at zero" if averaging.level == "zero" else "averaged over"
    if averaging.target.followed:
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
    if not are_affine(measure.curves):
        slopes = linked.gradients @ target.estimates.jacobian @ covariance_root(target.estimates)
        found = found._replace(unsure=np.isnan(standard_errors(target.estimates, slopes)).astype(float))
    if target.submodel.family.link == "identity":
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
    cells = cells_of(within | own)
    measure = measure_of(target.submodel, averaging.scale)
    linked, averaged = cell_means(averaging, study, within | own)
    wald = _wald(target, linked, cells, "mean")
    means = _measured(target, linked, measure)
    low, high = measure.limits(*wald.limits(confidence))
    columns = {
        "mean": np.where(np.isnan(wald.values), np.nan, means.values),
        # The ratio of the units is the slope of the way back from the link.
        "std_error": wald.errors * means.unit / linked.unit,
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
        counts = np.isfinite(p_values).reshape(families, size).sum(axis=1)
        most = counts.max()
        words += f", for {'up to ' * bool(counts.min() < most)}{most} contrast{'s' * bool(most != 1)}"
        words += f" within each {' and '.join(compared.within)}" * (families > 1)
    return cells, {"contrast": names, **wald.columns(critical), "p_value": p_values}, words


class _Comparing(NamedTuple):
    """How a kind of contrast becomes a difference. Without `curves`, it is by a link of the table's means."""

    averaging: Averaging
    curves: list[Curve] | None
    words: str


def _comparing(kind: str, averaging: Averaging) -> _Comparing:
    submodel = averaging.target.submodel
    wanted = kind.replace("_", " ")
    written, measure = (measure_of(submodel, one) for one in ("formula", averaging.scale))
    words = f"{wanted} of {measure.several}"
    if kind == "difference":
        return _Comparing(averaging, measure.curves if are_affine(measure.curves) else None, words)
    if averaging.scale == "link":
        raise FormulaError(f"On the link's scale a contrast is a difference. For the {wanted}, drop `scale`.")
    if kind == "odds_ratio" and submodel.ordered:
        return _Comparing(replace(averaging, scale="link"), [], f"cumulative odds ratio of {written.subject}")
    if kind == "odds_ratio" and measure.noun == "probability":
        words = f"odds ratio of {measure.subject}"
    if len(measure.curves) > len(written.curves):
        return _Comparing(averaging, None, words)
    if geometric := geometric_ratio(submodel, kind):
        curves: list[Curve] = [*written.curves, Affine(geometric.unit)]
        return _Comparing(averaging, curves, f"ratio of geometric means of {geometric.quantity}")
    return _Comparing(averaging, [] if _KINDS[kind] == submodel.family.link else None, words)


def _on_scale_of(
    kind: str, asked: Averaging, study: StudyFor, compared: Comparisons
) -> tuple[Linearised, dict[str, str]]:
    """The cells' means on the scale on which this kind of contrast is their difference; and their labels."""
    target = asked.target
    averaging, curves, words = _comparing(kind, asked)
    differenced = compared.differenced if curves is not None and are_affine(curves) else []
    varying = [key for name in differenced for key in keys_of(target.submodel, name)]
    linked, averaged = cell_means(averaging, study, compared.within | compared.compared, varying=varying)
    labels = _labels(averaging, words, averaged)
    if curves is not None:
        return linked.through(*curves), labels
    means = _measured(target, linked, measure_of(target.submodel, averaging.scale))
    found = means.through(LINKS[_KINDS[kind]])
    _check_range(target, means, found, f"they have no {kind.replace('_', ' ')}")
    return found, labels


def contrasts(
    averaging: Averaging, study: StudyFor, grid: Asked, by: Asked, kind: str, testing: Testing
) -> pd.DataFrame:
    check_choice("kind", kind, _KINDS)
    _need_grid(grid)
    own, within = resolve(averaging.target, study, averaging.over, grid, by)
    compared = comparisons(own, within, testing.pairs, ratio=kind != "difference")
    found, labels = _on_scale_of(kind, averaging, study, compared)
    cells, columns, adjustment = _tested(averaging.target, found, compared, testing)
    if kind != "difference":
        columns |= {name: np.exp(columns[name]) for name in ("estimate", "ci_low", "ci_high")}
        columns["std_error"] = columns["std_error"] * columns["estimate"]
    return LabelledTable.of(cells, columns | labels | {"adjustment": adjustment})


def slopes(
    averaging: Averaging, study: StudyFor, x: str, by: Asked, testing: Testing | None, confidence: float
) -> pd.DataFrame:
    """With `testing`, their contrasts along the first covariate of `by`."""
    target = averaging.target
    submodel = averaging.target.submodel
    moving = keys_of(submodel, x)
    if any(levels_of(submodel, key) for key in moving):
        raise FormulaError(f"`{x}` is a factor in the model, so it has no slope. Use `contrasts`.")
    (axes,) = resolve(target, study, averaging.over, by)
    compared = None
    if testing is not None:
        _need_grid(by)
        compared = comparisons(axes, {}, testing.pairs, ratio=False)
        axes = compared.within | compared.compared
    measure = measure_of(submodel, averaging.scale)
    linked, averaged = cell_means(
        averaging, study, axes, moving, moving if are_affine(measure.curves) else ()
    )
    found = _measured(target, linked, measure).trend()
    words = f"in {x} of the {measure.one}"
    if testing is None or compared is None:
        cells = cells_of(axes)
        columns = _wald(target, found, cells, "slope").table(confidence)
        return LabelledTable.of(cells, columns | _labels(averaging, f"slope {words}", averaged))
    cells, columns, adjustment = _tested(target, found, compared, testing)
    labels = _labels(averaging, f"difference of slopes {words}", averaged)
    return LabelledTable.of(cells, columns | labels | {"adjustment": adjustment})
