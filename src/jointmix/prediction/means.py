"""The mean of a response, integrated over the random effects, and bands around it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.data.records import Records
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.posterior import RowCloud
from jointmix.models.chunks import Chunk
from jointmix.models.submodel import Submodel

Mean = Callable[[Predictors], Array]


def normal_mean(mean: Mean, link: str, at: Predictors, sd: Array) -> Array:
    """The mean when a normal term with this SD is added to each row's main predictor."""
    if link == "identity" or not sd.any():
        return mean(at)
    spread = sd.reshape(-1, *[1] * (at.main.ndim - 1))
    if link == "log":
        return mean(at._replace(main=at.main + spread**2 / 2))
    # The trapezoid rule, with a step that resolves both the normal and the inverse link.
    step = min(0.7, 0.4 / float(sd.max()))
    z = step * np.arange(-np.ceil(7 / step), np.ceil(7 / step) + 1)
    weights = np.exp(-(z**2) / 2)
    return np.asarray(
        sum(
            w * mean(at._replace(main=at.main + spread * node))
            for node, w in zip(z, weights / weights.sum(), strict=True)
        )
    )


class Expected(NamedTuple):
    """Of some rows, over a distribution of their random effects."""

    #: The means of the random parts of their first few predictors, (predictors, rows); and the covariance
    #: of those, (rows, predictors, predictors).
    shifts: Array
    cov: Array
    #: Of the response.
    mean: Array

    @classmethod
    def joined(cls, parts: Iterable["Expected"], order: Array) -> "Expected":
        shifts, cov, mean = zip(*parts, strict=True)
        return cls(np.hstack(shifts)[:, order], np.concatenate(cov)[order], np.concatenate(mean)[order])


def expected(mean: Mean, link: str, at: Predictors, n_random: int, clouds: Iterable[RowCloud]) -> Expected:
    """For rows whose first `n_random` predictors gain these random parts."""
    n_rows = len(at.main)
    shapes = (n_random, n_rows), (n_rows, n_random, n_random), n_rows
    found = Expected(*(np.full(shape, np.nan) for shape in shapes))
    for cloud in clouds:
        found.shifts[:, cloud.rows], found.cov[cloud.rows] = cloud.moments()
        at_nodes = at.take(cloud.rows).shifted(cloud.shifts)
        means = normal_mean(mean, link, at_nodes, np.sqrt(cloud.cov[:, 0, 0]))
        found.mean[cloud.rows] = (cloud.weights * means).sum(axis=1)
    return found


def over_population(mean: Mean, link: str, at: Predictors, loadings: Array) -> Expected:
    """For rows whose predictors have these loadings on standard-normal effects."""
    cov = np.einsum("pjk,qjk->jpq", loadings, loadings)
    return Expected(np.zeros(loadings.shape[:2]), cov, normal_mean(mean, link, at, np.sqrt(cov[:, 0, 0])))


class Scale(NamedTuple):
    """A response's mean, and a map from its range to the whole line, on which bands are symmetric."""

    mean: Mean
    link: str
    low: float
    high: float

    @classmethod
    def of(cls, submodel: Submodel) -> "Scale":
        family = submodel.family
        if submodel.ordered:
            scores = submodel.ordered.scores
            return cls(submodel.ordered.mean_score, family.link, scores[0], scores[-1])
        low, high = {"identity": (-np.inf, np.inf), "log": (0, np.inf)}.get(family.link, (0, 1))
        return cls(family.mean, family.link, low, high)

    def unbounded(self, means: Array) -> Array:
        if self.link in ("identity", "log"):
            return means if self.link == "identity" else np.log(np.maximum(means, 1e-300))
        return np.asarray(
            special.logit(np.clip((means - self.low) / (self.high - self.low), 1e-300, 1 - 2**-53))
        )

    def bounded(self, values: Array) -> Array:
        if self.link in ("identity", "log"):
            return values if self.link == "identity" else np.exp(np.minimum(values, 700))
        return np.asarray(self.low + (self.high - self.low) * special.expit(values))

    def band(self, centre: Array, variance: Array, level: float) -> tuple[Array, Array]:
        """From a centre and variance on the unbounded scale."""
        reach = critical_value(level) * np.sqrt(variance)
        return self.bounded(centre - reach), self.bounded(centre + reach)

    def unbounded_variance(self, at: Predictors, variance: Array) -> Array:
        """The variance on the unbounded scale, when the main predictor has this one."""
        sd = np.sqrt(variance)
        lower, upper = (self.unbounded(self.mean(at._replace(main=at.main + k * sd))) for k in (-1, 1))
        return np.asarray(((upper - lower) / 2) ** 2)


def scale_of(submodel: Submodel, category: int | None) -> Scale:
    """For the response, or for the probability of being above an ordinal category."""
    if category is None or submodel.ordered is None:
        return Scale.of(submodel)
    return Scale(partial(submodel.ordered.above, category), submodel.family.link, 0, 1)


def link_scales(submodel: Submodel) -> list[Scale]:
    """The means whose links are averaged: an ordinal response has one for each cumulative logit."""
    return [scale_of(submodel, category) for category in range(len(submodel.thresholds)) or [None]]


def observed_values(submodel: Submodel, chunk: Chunk, records: Records) -> Array:
    """The responses on the scale of the mean."""
    values, size = submodel.spec.response.evaluate(
        records.columns, submodel.states, chunk.whose(records.subject)
    )
    return (
        submodel.ordered.scores[values.astype(int)]
        if submodel.ordered
        else values / np.where(size > 0, size, np.nan)
    )
