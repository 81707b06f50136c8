"""The interval for a new measurement: quantiles of its family, averaged over a normal main predictor."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import Predictors
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import Scale

# Even steps, fine enough for a measurement error that is a tenth of the predictor's.
_NODES = np.linspace(-5, 5, 67)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)
_ROWS_AT_ONCE = 5_000
# Beyond this, floats skip whole numbers.
_LARGEST_COUNT = 2.0**52

#: Maps values, and the rows that they belong to, to the probability of a measurement no greater.
Cdf = Callable[[Array, Array], Array]


def _whole_quantiles(cdf: Cdf, probability: float, top: Array) -> Array:
    """The least whole numbers, up to `top`, that reach the probability: by doubling, then halving."""
    short, enough = np.full(len(top), -1.0), top.copy()
    while len(rows := np.flatnonzero(enough - short > 1)):
        trial = np.minimum(2 * short[rows] + 2, (short[rows] + enough[rows]) // 2)
        reached = cdf(trial, rows) >= probability
        enough[rows[reached]] = trial[reached]
        short[rows[~reached]] = trial[~reached]
    return enough


def _continuous_quantiles(cdf: Cdf, probability: float, scale: Scale, centre: Array, sd: Array) -> Array:
    from scipy.optimize import elementwise

    def excess(distance: Array, rows: Array) -> Array:
        rows = rows.astype(int)
        return cdf(scale.bounded(centre[rows] + sd[rows] * distance), rows) - probability

    rows, guess = np.arange(len(centre)), special.ndtri(probability)
    bracket = elementwise.bracket_root(excess, guess - 1, guess + 1, args=(rows,)).bracket
    distance = elementwise.find_root(excess, bracket, args=(rows,), tolerances={"xatol": 1e-7}).x
    return scale.bounded(centre + sd * distance)


def _quantiles(submodel: Submodel, at: Predictors, sd: Array, probability: float) -> Array:
    family = submodel.family

    def cdf(values: Array, rows: Array) -> Array:
        spread = at.take(rows).shifted(sd[None, rows, None] * _NODES)
        return np.asarray(family.cdf(values[:, None], spread) @ _WEIGHTS)

    if not family.discrete:
        return _continuous_quantiles(cdf, probability, Scale.of(submodel), at.main, sd)
    if submodel.ordered:
        scores = submodel.ordered.scores
        category = _whole_quantiles(cdf, probability, np.full(len(sd), len(scores) - 1.0))
        return np.asarray(scores[category.astype(int)])
    top = at.size if family.has_trials else np.full(len(sd), _LARGEST_COUNT)
    return np.asarray(_whole_quantiles(cdf, probability, top) / at.size)


def observation_limits(submodel: Submodel, at: Predictors, variance: Array, confidence: float) -> Array:
    """(2, rows), on the scale of the mean, when the main predictor has this variance."""
    if submodel.linear:
        reach = critical_value(confidence) * np.sqrt(variance + np.exp(2 * at.auxiliary[0]))
        return np.array([at.main - reach, at.main + reach])
    limits, tail = np.empty((2, len(variance))), (1 - confidence) / 2
    for start in range(0, len(variance), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        rows = at.take(some)
        limits[:, some] = [_quantiles(submodel, rows, np.sqrt(variance[some]), p) for p in (tail, 1 - tail)]
    return limits
