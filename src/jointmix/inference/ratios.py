"""Coefficients as odds, rate and hazard ratios."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.formula.design import ColumnPart, Design
from jointmix.formula.functions import WIDE
from jointmix.inference.estimates import Reported
from jointmix.likelihood.families.family import HURDLE, MULTIPLE, Predictors
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS
from jointmix.models.submodel import Submodel

_LIMITS = ["estimate", "ci_low", "ci_high"]
_MOST_IN_FOREST = 100


def _has_mean(submodel: Submodel, table: pd.DataFrame) -> bool:
    """An own family may have none at its estimates. A `dispersion` formula is taken at its intercept."""
    family = submodel.family.rest or submodel.family
    if not (family.signature and family.mean_form == MULTIPLE):
        return True
    rows = table[table.part == DISPERSION]
    found = dict(zip(rows.term, rows.estimate, strict=True))
    prefix = submodel.spec.prefix
    logs = [
        np.log(found[prefix + name]) if prefix + name in found else found.get(f"{prefix}Intercept", 0.0)
        for name in family.dispersions
    ]
    at = Predictors(np.zeros(1), np.ones(1), tuple(np.full(1, one) for one in logs))
    return bool(np.isfinite(family.mean(at)).all())


def _main_measure(submodel: Submodel, table: pd.DataFrame) -> str:
    family = submodel.family
    if not (family.measure and _has_mean(submodel, table)):
        return ""
    if not family.zeros:
        return family.measure
    return (
        f"{'untruncated' if family.zeros == HURDLE and family.discrete else 'conditional'} {family.measure}"
    )


def _measures(model: Model, table: pd.DataFrame) -> Iterator[tuple[str, str, Design, str]]:
    """For each predictor that is the log of something: its part, its terms' prefix, its design and that."""
    for submodel in model.submodels:
        family = submodel.family
        measures = {MEAN: _main_measure(submodel, table), ZEROS: "odds"}
        if submodel.spec.stated_dispersion:
            measures[DISPERSION] = family.dispersions[0]
        for role, one in submodel.predictors.items():
            if measures.get(role):
                yield one.spec.part, one.spec.prefix, one.fixed, measures[role]
    for hazard in model.hazards:
        yield hazard.name, "", hazard.design, "hazard"


def _intercepts(design: Design) -> set[str]:
    """Without a common one, the first term of factors alone has one for each of its levels."""
    if "Intercept" in design.names:
        return {"Intercept"}
    factors = {label for label, state in design.states.items() if state.keys() & {"levels", "logical"}}
    labels = [{part.factor.label for part in parts} for parts in design.columns]
    first = next((own for own in labels if own <= factors), None)
    return {name for name, own in zip(design.names, labels, strict=True) if own == first}


def exponential_scales(model: Model, table: pd.DataFrame) -> Array:
    """What the exponential of each estimate is, as `odds ratio`; empty where it means nothing."""
    scales = np.full(len(table), "", dtype=object)
    parts = table.part.to_numpy()
    terms = table.term.to_numpy()
    for part, prefix, design, measure in _measures(model, table):
        intercepts = _intercepts(design)
        named = {
            prefix + name: measure if name in intercepts else f"{measure} ratio" for name in design.names
        }
        for row in np.flatnonzero(parts == part):
            scales[row] = named.get(terms[row], scales[row])
    return scales


def exponentiated(table: pd.DataFrame, rows: Array) -> pd.DataFrame:
    """The standard error follows by the delta method; the test stays that of the logarithm."""
    table = table.copy()
    with np.errstate(over="ignore"):
        table.loc[rows, _LIMITS] = np.exp(table.loc[rows, _LIMITS].to_numpy())
    table["std_error"] *= np.where(rows, table.estimate, 1.0)
    return table


def with_ratios(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """The estimates as they are, and beside them each ratio with its limits."""
    scales = exponential_scales(model, table)
    rows = np.array([scale.endswith("ratio") for scale in scales]) & table.std_error.notna().to_numpy()
    with np.errstate(over="ignore"):
        ratio, low, high = np.where(rows, np.exp(table[_LIMITS].to_numpy().T), np.nan)
    return table.assign(ratio=ratio, ratio_low=low, ratio_high=high, ratio_kind=np.where(rows, scales, ""))


def _in_words(design: Design, part: ColumnPart) -> str:
    """A factor's level is named with its reference."""
    label = part.factor.label
    levels = design.states.get(label, {}).get("levels")
    if levels and part.which and part.name == f"{label}[T.{levels[part.which]}]":
        return f"{label}: {levels[part.which]} vs {levels[0]}"
    return part.name


def forest_table(reported: Reported, terms: str | Sequence[str] | None, confidence: float) -> pd.DataFrame:
    """By default the hazards' coefficients, or with no event the mean's, but for intercepts and splines.

    Those that are logs of ratios are ratios, and `scale` says of what.
    """
    model = reported.estimates.model
    table = reported.table(confidence)
    hazards = [(one.name, "", one.design) for one in model.hazards]
    means = [(one.mean.spec.part, one.mean.spec.prefix, one.mean.fixed) for one in model.submodels]
    pairs = list(zip(table.part, table.term, strict=True))
    if terms is None:
        wanted = {
            (part, prefix + name)
            for part, prefix, design in hazards or means
            for name, parts in zip(design.names, design.columns, strict=True)
            if name not in _intercepts(design) and not any(one.factor.operation in WIDE for one in parts)
        }
        rows = np.flatnonzero([pair in wanted for pair in pairs])
    else:
        rows = reported.find(terms)
    if not 0 < len(rows) <= _MOST_IN_FOREST:
        raise FormulaError(
            f"A forest plot has 1 to {_MOST_IN_FOREST} rows, not {len(rows)}. Choose them as `terms`."
        )
    scales = np.array([scale * scale.endswith("ratio") for scale in exponential_scales(model, table)])
    words = {
        (part, prefix + name): prefix + " × ".join(_in_words(design, one) for one in parts)
        for part, prefix, design in hazards + means
        for name, parts in zip(design.names, design.columns, strict=True)
    }
    names = [words.get(pair) or pair[1] for pair in pairs]
    table = exponentiated(table, scales != "").assign(scale=scales, name=names).iloc[rows]
    return table if table.part.nunique() == 1 else table.assign(name=table.part + ": " + table.name)
