"""The mean of a response, integrated over the random effects, and bands around it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.data.records import Records
from jointmix.errors import FormulaError
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import OTHER, Family, Predictors
from jointmix.likelihood.kernels.special import LARGEST_EXPONENT
from jointmix.likelihood.posterior import RowCloud
from jointmix.models.chunks import Chunk
from jointmix.models.submodel import Submodel

Mean = Callable[[Predictors], Array]
# Steps of the trapezoid rule, in SDs: for a smooth mean, and for one that bends at the end of its range.
_STEP, _FINE_STEP = 0.7, 0.1
# Under the inverse link the normal tail near zero would make any mean infinite. It is held at this share of
# the predictor's centre.
_LEAST_SHARE = 0.1


class Scale(NamedTuple):
    """A response's mean, and a map from its range to the whole line, on which bands are symmetric."""

    mean: Mean
    link: str
    low: float
    high: float
    #: Whether the link of the mean is the main predictor, plus what does not depend on that.
    shifts: bool = True
    #: The places of the other predictors that the mean depends on.
    others: tuple[int, ...] = ()
    #: If the mean is a numerical integral: what to say when that is infinite.
    refusal: str = ""

    @classmethod
    def of(cls, submodel: Submodel) -> "Scale":
        if submodel.ordered:
            scores = submodel.ordered.scores
            return cls(submodel.ordered.mean_score, submodel.ordered.link, scores[0], scores[-1], False)
        return cls.of_family(submodel.family)

    @classmethod
    def of_family(cls, family: Family) -> "Scale":
        ranges = {"identity": (-np.inf, np.inf), "log": (0, np.inf), "inverse": (0, np.inf)}
        low, high = (0, 1) if family.has_trials else ranges.get(family.link, (0, 1))
        n_dispersions = len(family.dispersions)
        others = [
            *range(1, 1 + n_dispersions * family.mean_needs_dispersions),
            *[1 + n_dispersions] * bool(family.zeros),
        ]
        refusal = family.lacking("mean") if family.signature else ""
        return cls(family.mean, family.link, low, high, family.mean_form != OTHER, tuple(others), refusal)

    def finite_mean(self, at: Predictors) -> Array:
        means = self.mean(at)
        if self.refusal:
            given = sum((at.auxiliary[place - 1] for place in self.others), at.main + at.size)
            if (np.isnan(means) & np.isfinite(given)).any():
                raise FormulaError(self.refusal)
        return means

    @property
    def linear(self) -> bool:
        return self.link == "identity" and self.shifts and not self.others

    def unbounded(self, means: Array) -> Array:
        if self.high == np.inf:
            return means if self.low == -np.inf else np.log(np.maximum(means, 1e-300))
        return np.asarray(
            special.logit(np.clip((means - self.low) / (self.high - self.low), 1e-300, 1 - 2**-53))
        )

    def bounded(self, values: Array) -> Array:
        if self.high == np.inf:
            return values if self.low == -np.inf else np.exp(np.minimum(values, 700))
        return np.asarray(self.low + (self.high - self.low) * special.expit(values))

    def band(self, centre: Array, variance: Array, level: float) -> tuple[Array, Array]:
        """From a centre and variance on the unbounded scale."""
        reach = critical_value(level) * np.sqrt(variance)
        return self.bounded(centre - reach), self.bounded(centre + reach)

    def near(self, at: Predictors, centre: Array) -> Predictors:
        """Predictors at nodes about a `centre` of the main one, kept where they have a mean."""
        return at._replace(main=np.maximum(at.main, _LEAST_SHARE * centre)) if self.link == "inverse" else at

    def unbounded_variance(self, at: Predictors, cov: Array) -> Array:
        """The variance on the unbounded scale, when the first few predictors have this covariance."""
        sds = np.sqrt(cov.diagonal(axis1=1, axis2=2))
        slopes = np.zeros(sds.shape)
        for place in (place for place in (0, *self.others) if place < sds.shape[1]):
            step = (sds * np.eye(sds.shape[1])[place]).T
            lower, upper = (
                self.unbounded(self.mean(self.near(at.shifted(way * step), at.main))) for way in (-1, 1)
            )
            np.divide(upper - lower, 2 * sds[:, place], out=slopes[:, place], where=sds[:, place] > 0)
        return np.asarray(np.einsum("jp,jpq,jq->j", slopes, cov, slopes))


#: Of one predictor alone.
EXPONENTIAL = Scale(lambda at: np.exp(np.minimum(at.main, LARGEST_EXPONENT)), "log", 0, np.inf)
PROBABILITY = Scale(lambda at: special.expit(at.main), "logit", 0, 1)


def given(cov: Array, place: int) -> tuple[Array, Array]:
    """How the predictors move with one SD of one of them, (predictors, rows); and the covariance left."""
    sd = np.sqrt(np.maximum(cov[:, place, place, None], 0))
    moves = np.divide(cov[:, place], sd, out=np.zeros(cov.shape[:2]), where=sd > 0)
    return moves.T, cov - moves[:, :, None] * moves[:, None]


def _nodes(at: Predictors, moves: Array, longest_step: float) -> Iterator[tuple[float, Predictors]]:
    """The trapezoid rule, with a step that resolves both the normal and the inverse link."""
    step = min(longest_step, 0.4 / float(np.abs(moves).max()))
    z = step * np.arange(-np.ceil(7 / step), np.ceil(7 / step) + 1)
    moves = moves.reshape(*moves.shape, *[1] * (at.main.ndim - 1))
    for node, weight in zip(z, special.softmax(-(z**2) / 2), strict=True):
        yield weight, at.shifted(moves * node)


def normal_mean(scale: Scale, at: Predictors, cov: Array) -> Array:
    """The mean when normal terms with this covariance are added to each row's first few predictors."""
    for place in scale.others:
        if place < cov.shape[1] and (cov[:, place, place] > 0).any():
            moves, left = given(cov, place)
            rest = scale._replace(others=tuple(other for other in scale.others if other != place))
            nodes = _nodes(at, moves, _STEP)
            return np.asarray(
                sum(weight * normal_mean(rest, scale.near(one, at.main), left) for weight, one in nodes)
            )
    variance = np.maximum(cov[:, 0, 0], 0)
    if (scale.shifts and scale.link == "identity") or not variance.any():
        return scale.finite_mean(at)
    if scale.shifts and scale.link == "log":
        return scale.finite_mean(
            at._replace(main=at.main + variance.reshape(-1, *[1] * (at.main.ndim - 1)) / 2)
        )
    bends = scale.link == "inverse" or (scale.link in ("identity", "log") and scale.high < np.inf)
    nodes = _nodes(at, np.sqrt(variance)[None], _FINE_STEP if bends else _STEP)
    return np.asarray(sum(weight * scale.finite_mean(scale.near(one, at.main)) for weight, one in nodes))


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


def expected(scale: Scale, at: Predictors, n_random: int, clouds: Iterable[RowCloud]) -> Expected:
    """For rows whose first `n_random` predictors gain these random parts."""
    n_rows = len(at.main)
    shapes = (n_random, n_rows), (n_rows, n_random, n_random), n_rows
    found = Expected(*(np.full(shape, np.nan) for shape in shapes))
    for cloud in clouds:
        found.shifts[:, cloud.rows], found.cov[cloud.rows] = cloud.moments()
        at_nodes = at.take(cloud.rows).shifted(cloud.shifts)
        centre = (at.main[cloud.rows] + found.shifts[0, cloud.rows])[:, None]
        means = normal_mean(scale, scale.near(at_nodes, centre), cloud.cov)
        found.mean[cloud.rows] = (cloud.weights * means).sum(axis=1)
    return found


def over_population(scale: Scale, at: Predictors, loadings: Array) -> Expected:
    """For rows whose predictors have these loadings on standard-normal effects."""
    cov = np.einsum("pjk,qjk->jpq", loadings, loadings)
    return Expected(np.zeros(loadings.shape[:2]), cov, normal_mean(scale, at, cov))


def scale_of(submodel: Submodel, category: int | None) -> Scale:
    """For the response, or for the probability of being above an ordinal category."""
    if category is None or submodel.ordered is None:
        return Scale.of(submodel)
    return Scale(partial(submodel.ordered.above, category), submodel.ordered.link, 0, 1, False)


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
