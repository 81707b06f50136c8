"""A test that counts vary more than a Poisson or binomial family allows.

Each row gives its squared residual, less the linear function of the response that has the same mean.
That is uncorrelated with the residual, and its cumulants are known, so the test needs no minimum of groups.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.diagnostics.draws import Drawn
from jointmix.likelihood.families.family import INFLATED, Predictors
from jointmix.models.predictor import MEAN
from jointmix.models.submodel import Submodel

# Dividing by the variance alone, as Pearson does, would let one count of 2 with a tiny mean carry the test.
_ADDED_VARIANCE = 1.0
# A combination of columns that keeps less than this share of its square within groups is between them.
_BETWEEN = 1e-8


class _Counts(NamedTuple):
    """Each is (rows, draws), and leaves any extra zeros aside."""

    mean: Array
    variance: Array
    #: The slope of the variance in the mean.
    slope: Array
    #: One less the reciprocal of the number of trials, which for a Poisson count is infinite.
    pairs: Array
    #: The chance that the row is not an extra zero, before and after seeing it.
    prior: Array
    posterior: Array

    @classmethod
    def of(cls, submodel: Submodel, values: Array, at: Predictors) -> "_Counts":
        ones = np.ones(at.main.shape)
        if submodel.family.has_trials:
            share = submodel.family.mean(at)
            mean = at.size * share
            pairs = 1 - ones / np.maximum(at.size, 1)
            return cls(mean, mean * (1 - share), 1 - 2 * share, pairs, ones, ones)
        mean = np.exp(at.main)
        if not submodel.family.zeros:
            return cls(mean, mean, ones, ones, ones, ones)
        posterior = np.where(values[:, None] > 0, 1.0, special.expit(-at.auxiliary[-1] - mean))
        return cls(mean, mean, ones, ones, special.expit(-at.auxiliary[-1]) * ones, posterior)


class Excess(NamedTuple):
    """Sums over rows: the excess, with its variance and third cumulant at known parameters."""

    part: str
    total: float
    variance: float
    third: float
    #: The rows' weights in the test, and the information in the fixed columns: all, within groups, and
    #: within groups times those weights.
    weight: float
    information: Array

    @property
    def check(self) -> str:
        return "dispersion"

    @classmethod
    def pooled(cls, parts: Sequence["Excess"]) -> "Excess":
        names, *sums = zip(*parts, strict=True)
        return cls(names[0], *(np.sum(one, axis=0) for one in sums))

    def _absorbed(self) -> float:
        """What fitting the fixed effects takes from the total: each row's leverage times its weight."""
        scales = np.sqrt(self.information[0].diagonal()) + 1e-150
        _, within, weighted = self.information / scales / scales[:, None]
        values, axes = np.linalg.eigh(within)
        kept = values > _BETWEEN
        return float(((weighted @ axes) * axes).sum(axis=0)[kept] @ (1 / values[kept]))

    def test(self) -> tuple[float, int, float]:
        """As a chi-square with the same mean, variance and skewness."""
        absorbed = self._absorbed()
        left = 1 - absorbed / self.weight if self.variance > 0 else 0.0
        if left < _BETWEEN:
            return 0.0, 0, 1.0
        df = max(int(8 * left * self.variance**3 / self.third**2), 1) if self.third > 0 else 1
        statistic = max(df + (self.total + absorbed) * np.sqrt(2 * df / (left * self.variance)), 0.0)
        return float(statistic), df, float(special.chdtrc(df, statistic))


def _excess(drawn: Drawn, index: int, frequency: bool) -> Excess:
    submodel = drawn.model.submodels[index]
    values, at = drawn.response(index)
    mean, variance, slope, pairs, prior, posterior = _Counts.of(submodel, values, at)
    residual = values[:, None] - mean
    divisor = variance + _ADDED_VARIANCE
    share = variance / divisor
    excess = posterior * (residual**2 - slope * residual - variance) / divisor
    second = prior * 2 * pairs * share**2
    third = 2 * second * (slope**2 / divisor + 2 * np.maximum(2 * pairs - 1, 0) * share)
    weights = drawn.chunk.weights[drawn.chunk.responses[index].subject]
    # Repeated subjects are independent, but have one set of draws between them.
    spread = 1 + np.maximum(weights - 1, 0) / drawn.count if frequency else weights
    design = submodel.observe(drawn.chunk, index).designs[MEAN].fixed
    precision = weights * (prior * variance).mean(axis=1)
    counted = (pairs * share).mean(axis=1)
    within = drawn.within_groups(index, design, precision)
    return Excess(
        submodel.spec.label,
        float(weights @ excess.mean(axis=1)),
        float(weights * spread @ second.mean(axis=1)),
        float(weights * spread**2 @ third.mean(axis=1)),
        float(weights * prior.mean(axis=1) @ counted),
        np.array(
            [
                (design.T * precision) @ design,
                (within.T * precision) @ within,
                (within.T * precision * counted) @ within,
            ]
        ),
    )


def has_fixed_spread(submodel: Submodel) -> bool:
    """Whether it is a count whose mean sets its variance. A 0/1 response could have no other."""
    family = submodel.family
    counted = (
        submodel.spec.response.counted if family.has_trials else family.discrete and not family.thresholds
    )
    return counted and not family.dispersions


def excesses(drawn: Drawn, frequency: bool) -> Iterator[Excess]:
    for index, submodel in enumerate(drawn.model.submodels):
        family = submodel.family
        # The cumulants are those of a Poisson or a binomial, or of a Poisson with extra zeros.
        known = not family.signature and family.zeros in ("", INFLATED * (not family.has_trials))
        if known and has_fixed_spread(submodel):
            yield _excess(drawn, index, frequency)
