"""Coefficients as odds, rate and hazard ratios."""

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.formula.design import Design
from jointmix.likelihood.families.family import Family
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Model

_LIMITS = ["estimate", "ci_low", "ci_high"]


def _measure(family: Family) -> str:
    if family.link == "log":
        return "risk" if family.name == "binomial" else "rate" if family.discrete else "mean"
    return {"logit": "odds", "cloglog": "hazard"}.get(family.link, "")


def _predictors(model: Model) -> dict[str, tuple[Design, str]]:
    """For each part whose predictor is the log of something, its design and that measure."""
    found = {one.name: (one.fixed, _measure(one.family)) for one in model.regressions}
    for one in model.regressions:
        if one.zero.columns:
            found["zero"] = (one.zero, "odds")
    if isinstance(model, JointModel):
        found |= {one.name: (one.design, "hazard") for one in model.hazards}
    return {part: (design, measure) for part, (design, measure) in found.items() if measure}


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
    parts, terms = table.part.to_numpy(), table.term.to_numpy()
    for part, (design, measure) in _predictors(model).items():
        intercepts = _intercepts(design)
        own = parts == part
        scales[own] = [measure if term in intercepts else f"{measure} ratio" for term in terms[own]]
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
