"""The interval for a new measurement: quantiles of its family, averaged over normal predictors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array, Indices
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import Family, Predictors
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import Scale

# Even steps, fine enough for a measurement error that is a tenth of the predictor's.
_NODES = np.linspace(-5, 5, 67)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)
# Gauss-Hermite, since a distribution function is smooth in the log of its dispersion.
_DISPERSION_NODES, _DISPERSION_WEIGHTS = special.roots_hermitenorm(11)
_NORMALS_AT_ONCE = 5_000
# Beyond this, floats skip whole numbers.
_LARGEST_COUNT = 2.0**52

#: Maps values, and the rows that they belong to, to the probability of a measurement no greater.
Cdf = Callable[[Array, Array], Array]


def _whole_quantiles(cdf: Cdf, probability: float, top: Array) -> Array:
    """The least whole numbers, up to `top`, that reach the probability: by doubling, then halving."""
    short = np.full(len(top), -1.0)
    enough = top.copy()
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

    rows = np.arange(len(centre))
    guess = special.ndtri(probability)
    bracket = elementwise.bracket_root(excess, guess - 1, guess + 1, args=(rows,)).bracket
    distance = elementwise.find_root(excess, bracket, args=(rows,), tolerances={"xatol": 1e-7}).x
    return scale.bounded(centre + sd * distance)


class _Mixture(NamedTuple):
    """For each row and each node of its log dispersion, a normal main predictor."""

    #: Each is (rows, nodes), or has one column for all the nodes.
    at: Predictors
    weights: Array
    #: Of the main predictor at any one node.
    sd: Array

    @classmethod
    def of(cls, at: Predictors, cov: Array) -> "_Mixture":
        """`cov` is that of the main predictor, or of it and the log dispersion."""
        variance = cov[:, 0, 0]
        if cov.shape[1] == 1:
            return cls(at.shifted(np.zeros((1, len(cov), 1))), np.ones(1), np.sqrt(variance))
        spread = np.sqrt(cov[:, 1, 1])
        shared = np.divide(cov[:, 0, 1], spread, out=np.zeros(len(cov)), where=spread > 0)
        return cls(
            at.shifted(np.array([shared, spread])[:, :, None] * _DISPERSION_NODES),
            _DISPERSION_WEIGHTS / _DISPERSION_WEIGHTS.sum(),
            np.sqrt(np.maximum(variance - shared**2, 0)),
        )

    def cdf(self, family: Family, values: Array, rows: Indices) -> Array:
        at = self.at.take(rows)
        sd = self.sd[rows, None]
        if family.closed_form:
            by_node = special.ndtr((values[:, None] - at.main) / np.hypot(sd, np.exp(at.auxiliary[0])))
        else:
            main = at.main[:, :, None] + sd[:, :, None] * _NODES
            spread = Predictors(main, at.size[:, :, None], tuple(one[:, :, None] for one in at.auxiliary))
            by_node = family.cdf(values[:, None, None], spread) @ _WEIGHTS
        return np.asarray(by_node @ self.weights)


def _quantiles(submodel: Submodel, at: Predictors, cov: Array, probability: float) -> Array:
    family = submodel.family
    cdf = partial(_Mixture.of(at, cov).cdf, family)
    if not family.discrete:
        noise = np.exp(2 * at.auxiliary[0]) if family.closed_form else 0
        sd = np.sqrt(cov[:, 0, 0] + noise)
        return _continuous_quantiles(cdf, probability, Scale.of(submodel), at.main, sd)
    if submodel.ordered:
        scores = submodel.ordered.scores
        category = _whole_quantiles(cdf, probability, np.full(len(cov), len(scores) - 1.0))
        return np.asarray(scores[category.astype(int)])
    top = at.size if family.has_trials else np.full(len(cov), _LARGEST_COUNT)
    return np.asarray(_whole_quantiles(cdf, probability, top) / at.size)


def observation_limits(submodel: Submodel, at: Predictors, cov: Array, confidence: float) -> Array:
    """(2, rows), on the scale of the mean. `cov` is of the main predictor and any uncertain dispersion."""
    known_dispersion = cov.shape[1] == 1
    if submodel.family.closed_form and known_dispersion:
        reach = critical_value(confidence) * np.sqrt(cov[:, 0, 0] + np.exp(2 * at.auxiliary[0]))
        return np.array([at.main - reach, at.main + reach])
    limits = np.empty((2, len(cov)))
    tail = (1 - confidence) / 2
    step = _NORMALS_AT_ONCE // (1 if known_dispersion else len(_DISPERSION_NODES))
    for start in range(0, len(cov), step):
        some = slice(start, start + step)
        limits[:, some] = [_quantiles(submodel, at.take(some), cov[some], p) for p in (tail, 1 - tail)]
    return limits
