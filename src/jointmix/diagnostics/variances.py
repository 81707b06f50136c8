"""The variance of a response given the random effects, on the scale of its mean."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.families.ordinal import cumulative_probabilities
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import category_scores


def _student(mean: Array, at: Predictors) -> Array:
    scale, df = np.exp(at.auxiliary)
    if (df <= 2).any():
        raise FormulaError(
            f"With {df.min():.2g} degrees of freedom the response has no variance, and so no Pearson "
            "residuals or shares of variance. For residuals, use residuals('quantile')."
        )
    return np.asarray(scale**2 * df / (df - 2))


_VARIANCES: dict[str, Callable[[Array, Predictors], Array]] = {
    "gaussian": lambda mean, at: np.exp(2 * at.auxiliary[0]),
    "student_t": _student,
    "binomial": lambda mean, at: mean * (1 - mean) / np.maximum(at.size, 1),
    "poisson": lambda mean, at: mean,
    "negative_binomial": lambda mean, at: mean + mean**2 * np.exp(-at.auxiliary[0]),
    "gamma": lambda mean, at: mean**2 * np.exp(-at.auxiliary[0]),
    "beta": lambda mean, at: mean * (1 - mean) * special.expit(-at.auxiliary[0]),
}


def response_variance(submodel: Submodel, mean: Array, at: Predictors) -> Array:
    """At this mean; or for an ordinal response, whose mean does not fix it, at these predictors."""
    family = submodel.family
    if submodel.ordinal:
        shares, scores = np.diff(cumulative_probabilities(at), axis=0), category_scores(submodel)
        return np.asarray((shares * (scores[:, None] - scores @ shares) ** 2).sum(axis=0))
    if family.name not in _VARIANCES:
        raise FormulaError(f"The {family.name} family has no Pearson residuals. Use residuals('quantile').")
    if not family.zero_inflated:
        return _VARIANCES[family.name](mean, at)
    counted = special.expit(-at.auxiliary[-1])
    return np.asarray(
        counted * _VARIANCES[family.name](mean / counted, at) + mean**2 * np.exp(at.auxiliary[-1])
    )
