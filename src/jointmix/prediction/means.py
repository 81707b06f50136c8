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
from jointmix.likelihood.posterior import Cloud
from jointmix.models.chunks import Chunk
from jointmix.models.regression import Regression

Mean = Callable[[Predictors], Array]

_CELLS_AT_ONCE = 500_000


def take_rows(at: Predictors, rows: Array | slice, main: Array) -> Predictors:
    """Some rows, with a main predictor that has more axes."""
    shape = (-1, *[1] * (main.ndim - 1))
    return Predictors(
        main, at.size[rows].reshape(shape), tuple(part[rows].reshape(shape) for part in at.auxiliary)
    )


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


def posterior_mean(
    mean: Mean, link: str, at: Predictors, loadings: Array, unit: Array, clouds: Iterable[Cloud]
) -> Array:
    """For rows whose predictor gains loadings · z: its mean, its variance and the response's mean."""
    found = np.full((3, len(unit)), np.nan)
    for cloud in clouds:
        rows = np.flatnonzero(np.isin(unit, cloud.units))
        for start in range(0, len(rows), step := 1 + _CELLS_AT_ONCE // len(cloud.nodes)):
            some = rows[start : start + step]
            members = np.searchsorted(cloud.units, unit[some])
            (shifts, sd), weights = cloud.along(members, loadings[some]), cloud.weights[members]
            centre = (weights * shifts).sum(axis=1)
            variance = (weights * (shifts - centre[:, None]) ** 2).sum(axis=1) + sd**2
            means = normal_mean(mean, link, take_rows(at, some, at.main[some, None] + shifts), sd)
            found[:, some] = at.main[some] + centre, variance, (weights * means).sum(axis=1)
    return found


class Scale(NamedTuple):
    """A response's mean, and a map from its range to the whole line, on which bands are symmetric."""

    mean: Mean
    link: str
    low: float
    high: float

    @classmethod
    def of(cls, regression: Regression) -> "Scale":
        """An ordinal mean scores the categories by their own values, or if they are labels, as 1, 2, ..."""
        family = regression.family
        if not regression.ordinal:
            return cls(
                family.mean,
                family.link,
                *{"identity": (-np.inf, np.inf), "log": (0, np.inf)}.get(family.link, (0, 1)),
            )
        scores = category_scores(regression)

        def mean(at: Predictors) -> Array:
            rises = (
                rise * special.expit(at.main - cut)
                for rise, cut in zip(np.diff(scores), at.auxiliary, strict=True)
            )
            return np.asarray(scores[0] + sum(rises))

        return cls(mean, family.link, scores[0], scores[-1])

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


def _above(category: int, at: Predictors) -> Array:
    return np.asarray(special.expit(at.main - at.auxiliary[category]))


def scale_of(regression: Regression, category: int | None) -> Scale:
    """For the response, or for the probability of being above an ordinal category."""
    return Scale.of(regression) if category is None else Scale(partial(_above, category), "logit", 0, 1)


def link_scales(regression: Regression) -> list[Scale]:
    """The means whose links are averaged: an ordinal response has one for each cumulative logit."""
    return [scale_of(regression, category) for category in range(len(regression.thresholds)) or [None]]


def category_scores(regression: Regression) -> Array:
    levels = np.array([getattr(level, "code", level) for level in regression.levels])
    rising = levels.dtype.kind in "biuf" and (np.diff(levels.astype(float)) > 0).all()
    return levels.astype(float) if rising else np.arange(1.0, len(levels) + 1)


def observed_values(regression: Regression, chunk: Chunk, records: Records) -> Array:
    """The responses on the scale of the mean."""
    values, size = regression.spec.response.evaluate(
        records.columns, regression.states, chunk.whose(records.subject)
    )
    return (
        category_scores(regression)[values.astype(int)]
        if regression.ordinal
        else values / np.where(size > 0, size, np.nan)
    )
