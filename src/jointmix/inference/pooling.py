"""One table of estimates from fits of one model to multiply imputed data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import DataError, FitWarning, FormulaError, first_few, warn
from jointmix.inference.estimates import Reported
from jointmix.inference.rubin import combine
from jointmix.models.censoring import MARKED
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.quantities import from_scale, to_scale

# With a larger error on the log or Fisher scale, an estimate is too near the end of its range for that scale.
_NEAR_THE_END = 0.5
_STATE_IT = "State them in the formula, as in `ns(x, knots=c(1, 2), Boundary.knots=c(0, 3))` or `I(x - 50)`."


def _features(fit: Reported) -> Iterator[tuple[str, Any, str]]:
    """What fits must share for their coefficients to mean the same: its name, its value and a remedy."""
    model = fit.estimates.model
    yield "the kind of model", "joint" if model.transitions else "glmm", ""
    # A fit that was saved before an argument existed does not list it.
    for name in dict.fromkeys([*vars(JointArguments("", "", "")), *vars(GlmmArguments(""))]):
        yield f"`{name}`", _plain(model.spec.written.get(name)), ""
    hazards = model.hazards
    for states in [*(one.states for one in model.submodels), *(one.states for one in hazards)]:
        for label, state in sorted(states.items()):
            if "levels" in state:
                yield f"the levels of `{label}`", list(state["levels"]), ""
            elif "labels" not in state and label != MARKED:
                yield f"the knots, centre or scale of `{label}`", _plain(state), _STATE_IT
    for hazard in hazards:
        remedy = "Impute no event times, or choose a baseline without knots, such as `weibull`."
        yield f"the knots of the baseline of `{hazard.name}`", _plain(hazard.baselines), remedy
    yield "their parameters", fit.names, ""
    yield "the coefficients that were left out", np.array(fit.names)[fit.aliased].tolist(), ""


def _plain(value: Any) -> Any:
    """The same for a saved fit as for a fresh one, and whatever the spacing of a formula."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(f"{value:.10g}")
    return "".join(value.split()) if isinstance(value, str) else value


def check_poolable(fits: Sequence[Reported]) -> None:
    if len(fits) < 2:
        raise FormulaError("`pool` needs two fits or more, one for each imputed data set.")
    first = list(_features(fits[0]))
    for number, fit in enumerate(fits, 1):
        for (name, expected, remedy), (_, found, _) in zip(first, _features(fit), strict=True):
            if found != expected:
                raise FormulaError(
                    f"Fits 1 and {number} are not the same model, so they cannot be pooled. They differ in "
                    f"{name}: {expected!r} and {found!r}. {remedy}".strip()
                )
        if not fit.estimates.converged:
            raise DataError(f"Fit {number} did not converge, so it has no standard errors to pool.")


def _pooling_scales(fits: Sequence[Reported]) -> Array:
    """A variance of zero has no logarithm, nor a correlation of one a Fisher's z."""
    scales = fits[0].scales.astype(object)
    with np.errstate(invalid="ignore"):
        errors = np.array([fit.errors * to_scale(fit.values, scales)[1] for fit in fits])
    near = ~(errors < _NEAR_THE_END).all(axis=0) & (np.array(fits[0].parts) == "random")
    return np.where(near, np.where(scales == "log", "square", "linear"), scales)


def pool_estimates(fits: Sequence[Reported]) -> tuple[Reported, Array]:
    """And the share of each variance that is due to the missing data."""
    scales = _pooling_scales(fits)
    values, slopes = map(np.array, zip(*(to_scale(fit.values, scales) for fit in fits), strict=True))
    with np.errstate(all="ignore"):
        covs = np.array([fit.cov * np.outer(own, own) for fit, own in zip(fits, slopes, strict=True)])
        combined = combine(values, covs, np.array([fit.df for fit in fits]))
        pooled = from_scale(combined.values, scales)
        slope = to_scale(pooled, scales)[1]
        cov = combined.cov / np.outer(slope, slope)
    undetermined = np.any([fit.undetermined for fit in fits], axis=0)
    if undetermined.any():
        names = first_few(f"`{name}`" for name in np.array(fits[0].names)[undetermined])
        warn(f"Some of the fits do not determine {names}, so the pooled estimate is missing.", FitWarning)
    reported = fits[0]._replace(
        values=np.where(undetermined, np.nan, pooled),
        cov=cov,
        df=combined.df,
        boundary=np.any([fit.boundary for fit in fits], axis=0),
        undetermined=undetermined,
    )
    return reported, combined.missing_share
