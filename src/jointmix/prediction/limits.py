"""Student's t limits for a GLMM's predictions: normal limits, with every SD widened."""

from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.inference.delta import with_gradients
from jointmix.inference.freedom import critical_value, critical_values, degrees_of_freedom
from jointmix.models.estimates import Estimates
from jointmix.prediction.beliefs import Belief

# Predictions have as many degrees of freedom as rows, and t's quantiles are slow. Their ratio to the
# normal's is smooth in 1 / df, so beyond this many rows it is interpolated.
_EXACT_ROWS = 1_000
# Far outside the data an SD's error is no chi-square's, and t's quantiles for fewer than this would overflow.
_LEAST_DF = 1.0


def _widening(df: Array, confidence: float) -> Array:
    # A mean that the model fixes has no degrees of freedom, and no width to widen.
    inverse = np.nan_to_num(1 / df)
    if len(df) <= _EXACT_ROWS:
        with np.errstate(divide="ignore"):
            return critical_values(confidence, 1 / inverse) / critical_value(confidence)
    knots = np.linspace(inverse.min(), inverse.max(), _EXACT_ROWS)
    with np.errstate(divide="ignore"):
        return np.exp(np.interp(inverse, knots, np.log(_widening(1 / knots, confidence))))


def mean_limits(
    estimates: Estimates, fitted: Belief, slopes: Array, gradients: Array, confidence: float
) -> Array:
    """That allow for the parameters alone."""
    widening = _widening(degrees_of_freedom(estimates, gradients), confidence)
    return fitted.limits("parameters", slopes[None] * widening[:, None], confidence)


def _has_normal_noise(belief: Belief, kind: str) -> bool:
    return kind == "observation" and belief.submodel.linear


def _own_variance(belief: Belief, kind: str) -> Array:
    """What an interval adds to the variance of its centre."""
    if kind == "subject":
        return belief.scale.unbounded_variance(belief.at, belief.cov)
    noise = np.exp(2 * belief.at.auxiliary[0]) if _has_normal_noise(belief, kind) else 0
    return np.asarray(belief.variance + noise)


def _pooled_df(df: Array, error: Array, own: Array, own_error: Array) -> Array:
    """Satterthwaite's, for the centre's variance plus an own one. Both grow with the same variances."""
    with np.errstate(all="ignore"):
        return np.asarray(2 * np.square((error + own) / (error * np.sqrt(2 / df) + own_error)))


def limits_of(
    estimates: Estimates,
    belief: Callable[[Array], Belief],
    fitted: Belief,
    kind: str,
    confidence: float,
) -> Array:
    """`belief` is a function of the natural parameters, and `fitted` its value at the estimates."""
    if kind == "parameters":
        _, slopes, gradients = with_gradients(estimates, lambda natural: belief(natural).centres(kind)[0])
        return mean_limits(estimates, fitted, slopes, gradients, confidence)

    def centres_and_variance(natural: Array) -> Array:
        moved = belief(natural)
        return np.vstack([moved.centres(kind), _own_variance(moved, kind)])

    (*_, own), all_slopes, gradients = with_gradients(estimates, centres_and_variance)
    slopes = all_slopes[:-1]
    n_determined = slopes.shape[-1] - estimates.flat.shape[1]
    own_error = np.linalg.norm(all_slopes[-1, :, :n_determined], axis=1)
    centre_df = degrees_of_freedom(estimates, gradients[0])
    df = _pooled_df(centre_df, np.square(slopes[0]).sum(axis=1), own, own_error)
    normal_noise = _has_normal_noise(fitted, kind)
    # Under a formula, a row's SD may rest on far fewer rows than its mean does.
    own_sd = normal_noise and fitted.submodel.spec.dispersion is not None
    if own_sd and estimates.model.spec.df != "normal":
        df = np.maximum(df, _LEAST_DF)
    else:
        # A variance near zero has a large relative error, which must not cost the centre its freedom.
        df = np.where(np.isfinite(centre_df), np.fmax(df, centre_df), np.inf)
    widening = _widening(df, confidence)
    widened = fitted._replace(cov=fitted.cov * widening[:, None, None] ** 2)
    if normal_noise:
        # Student's t allows for the error of the SD, so that is not added again.
        log_sd = fitted.at.auxiliary[0] + np.log(widening)
        widened = widened._replace(at=fitted.at._replace(auxiliary=(log_sd,)))
        slopes = slopes[:1]
    return widened.limits(kind, slopes * widening[:, None], confidence)
