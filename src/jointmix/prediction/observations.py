"""The interval for a new measurement: quantiles of its family, averaged over normal predictors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array, Indices
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import Family, Predictors
from jointmix.likelihood.families.quantiles import LARGEST_COUNT, roots, whole_quantiles
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import PROBABILITY, Scale, given, normal_mean

# Even steps, fine enough for a measurement error that is a tenth of the predictor's.
_NODES = np.linspace(-5, 5, 67)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)
# Gauss-Hermite, since a distribution function is smooth in the log of its dispersion.
_DISPERSION_NODES, _DISPERSION_WEIGHTS = special.roots_hermitenorm(11)
_NORMALS_AT_ONCE = 5_000


def _is_dispersion_uncertain(family: Family, cov: Array) -> bool:
    return bool(family.dispersions and cov[:, 1:2, 1:2].any())


class _Mixture(NamedTuple):
    """For each row, nodes of its log dispersion and of its main predictor given that."""

    family: Family
    #: Each is (rows, nodes, nodes), or has an axis of one for all those nodes.
    at: Predictors
    #: Less the share of each node that is a zero from the model for zeros.
    weights: Array
    #: Of a main predictor that has one node, being normal like the noise.
    sd: Array

    @classmethod
    def of(cls, submodel: Submodel, at: Predictors, cov: Array) -> "_Mixture":
        """`cov` is that of the first few predictors."""
        family = submodel.family
        shifts = np.zeros((cov.shape[1], len(cov), 1, 1))
        weights = np.ones((len(cov), 1, 1))
        if _is_dispersion_uncertain(family, cov):
            moves, cov = given(cov, 1)
            shifts = shifts + moves[:, :, None, None] * _DISPERSION_NODES[:, None]
            weights = weights * (_DISPERSION_WEIGHTS / _DISPERSION_WEIGHTS.sum())[:, None]
        if not family.closed_form:
            moves, cov = given(cov, 0)
            shifts = shifts + moves[:, :, None, None] * _NODES
            weights = weights * _WEIGHTS
        # A dispersion that does not move keeps its axes of one, which spares the family most of its work.
        moved = at.shifted(shifts)
        still = at.shifted(np.zeros((1, len(cov), 1, 1)))
        pairs = zip(
            moved.auxiliary, still.auxiliary, [*shifts[1:], *[np.zeros(1)] * len(at.auxiliary)], strict=False
        )
        at = moved._replace(auxiliary=tuple(one if shift.any() else other for one, other, shift in pairs))
        if family.zeros:
            weights = weights * (
                1 - normal_mean(PROBABILITY, Predictors(at.auxiliary[-1], at.size), cov[:, -1:, -1:])
            )
        return cls(family.rest or family, at, weights, np.sqrt(np.maximum(cov[:, 0, 0], 0)))

    def cdf(self, values: Array, rows: Indices) -> Array:
        at = self.at.take(rows)
        if self.family.closed_form:
            whole_sd = np.hypot(self.sd[rows, None, None], np.exp(at.auxiliary[0]))
            at = at._replace(auxiliary=(np.log(whole_sd),))
        above = 1 - self.family.cdf(values[:, None, None], at)
        return np.asarray(1 - (self.weights[rows] * above).sum(axis=(1, 2)))


def _continuous_quantiles(
    submodel: Submodel, mixture: _Mixture, at: Predictors, sd: Array, probability: float
) -> Array:
    family = submodel.family
    scale = Scale.of(submodel)
    rows = np.arange(len(sd))
    if family.line is None:
        # The others' quantile is within the mass at zero.
        rows = rows[mixture.cdf(np.zeros(len(rows)), rows) < probability]
    centre = at.main
    if family.link == "inverse":
        centre = -np.log(np.maximum(at.main, sd))
        sd = sd * np.exp(centre)
    if family.has_noise_scale:
        sd = np.hypot(sd, np.exp(at.auxiliary[0]))
    sd = np.where(sd > 0, sd, 1.0)

    def excess(values: Array, some: Indices) -> Array:
        return mixture.cdf(scale.bounded(values), rows[some]) - probability

    found = np.zeros(len(sd))
    if len(rows):
        found[rows] = scale.bounded(roots(excess, (centre + sd * special.ndtri(probability))[rows], sd[rows]))
    return found


def _quantiles(submodel: Submodel, at: Predictors, cov: Array, probability: float) -> Array:
    family = submodel.family
    mixture = _Mixture.of(submodel, at, cov)
    if not family.discrete:
        return _continuous_quantiles(submodel, mixture, at, np.sqrt(cov[:, 0, 0]), probability)
    probabilities = np.full(len(cov), probability)
    if submodel.ordered:
        scores = submodel.ordered.scores
        category = whole_quantiles(mixture.cdf, probabilities, np.full(len(cov), len(scores) - 1.0))
        return np.asarray(scores[category.astype(int)])
    top = at.size if family.has_trials else np.full(len(cov), LARGEST_COUNT)
    return np.asarray(whole_quantiles(mixture.cdf, probabilities, top) / at.size)


def observation_limits(submodel: Submodel, at: Predictors, cov: Array, confidence: float) -> Array:
    """(2, rows), on the scale of the mean. `cov` is of the first few predictors."""
    known_dispersion = not _is_dispersion_uncertain(submodel.family, cov)
    if submodel.family.closed_form and known_dispersion:
        reach = critical_value(confidence) * np.sqrt(cov[:, 0, 0] + np.exp(2 * at.auxiliary[0]))
        return Scale.of(submodel).bounded(np.array([at.main - reach, at.main + reach]))
    limits = np.empty((2, len(cov)))
    tail = (1 - confidence) / 2
    step = _NORMALS_AT_ONCE // (1 if known_dispersion else len(_DISPERSION_NODES))
    for start in range(0, len(cov), step):
        some = slice(start, start + step)
        limits[:, some] = [_quantiles(submodel, at.take(some), cov[some], p) for p in (tail, 1 - tail)]
    return limits
