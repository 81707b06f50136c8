"""A weighted total of rows' means, with its gradient in the natural parameters.

A mean depends on the parameters only through its few predictors and their variance. Only those are
differenced, so the work does not grow with the number of coefficients.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.parameters import values_at
from jointmix.models.predictor import MEAN
from jointmix.models.submodel import RowDesigns, each_design
from jointmix.prediction.marginal.designs import NUDGE
from jointmix.prediction.marginal.population import Target
from jointmix.prediction.means import Scale, normal_mean

# Steps in a predictor: central ones for those that may be random and for a slope, and a forward one for a
# threshold.
_STEP = 5e-4
_SLOPE_STEP = 1e-3
_THRESHOLD_STEP = 1e-6


class Total(NamedTuple):
    """The rate is the derivative in the covariate of a slope."""

    value: float
    gradient: Array
    rate: float
    rate_gradient: Array


def _split(designs: RowDesigns) -> tuple[RowDesigns, RowDesigns]:
    """The designs, and their derivatives in the covariate of a slope."""
    return each_design(np.real, designs), each_design(lambda part: part.imag / NUDGE, designs)


def _blank_gradient(target: Target) -> Array:
    """With a last place for whatever is held at zero."""
    return np.zeros(len(target.estimates.natural) + 1)


def _predictor(target: Target, designs: RowDesigns, weights: Array) -> tuple[float, Array]:
    gradient = _blank_gradient(target)
    gradient[target.submodel.mean.coefficients] = weights @ designs[MEAN].fixed
    return float(gradient[:-1] @ target.estimates.natural + weights @ designs[MEAN].offset), gradient[:-1]


def predictor_total(target: Target, designs: RowDesigns, weights: Array) -> Total:
    here, change = _split(designs)
    return Total(*_predictor(target, here, weights), *_predictor(target, change, weights))


def _mean(
    target: Target, scale: Scale, factor: Array, designs: RowDesigns, weights: Array
) -> tuple[float, Array]:
    submodel = target.submodel
    at = submodel.at_zero(target.estimates.natural, designs, np.ones(len(weights)))
    loadings = submodel.loadings(designs, factor)
    cov = np.einsum("pjk,qjk->jpq", loadings, loadings)
    steps = np.diag([_STEP * target.unit, *[_STEP] * len(at.auxiliary)])

    def weighted(shifts: Array) -> Array:
        return np.asarray(weights * normal_mean(scale, at.shifted(shifts[:, None]), cov))

    means = weighted(np.zeros(1))
    used = {place: one for place, one in enumerate(submodel.predictors.values()) if one.role in designs}
    sides = {place: [weighted(way * steps[place]) for way in (-1, 1)] for place in used}

    def second_difference(one: int, other: int) -> Array:
        if one == other:
            return np.asarray(sum(sides[one]) - 2 * means)
        both = sum(weighted(way * (steps[one] + steps[other])) for way in (-1, 1)) - 2 * means
        return np.asarray((both - second_difference(one, one) - second_difference(other, other)) / 2)

    gradient = _blank_gradient(target)
    random = [place for place, one in used.items() if len(one.effects)]
    for place, predictor in used.items():
        own = designs[predictor.role]
        below, above = sides[place]
        gradient[predictor.coefficients] = (above - below) @ own.fixed / (2 * steps[place, place])
        # Under a normal mixture, the derivative in a covariance is half the second derivative in the centres.
        for other in random if place in random else ():
            bend = second_difference(place, other) / (steps[place, place] * steps[other, other])
            gradient[target.factor_indices[predictor.effects]] += (own.random.T * bend) @ loadings[other]
    for place, index in enumerate(submodel.thresholds, start=1):
        gradient[index] = (weighted(steps[place] * (_THRESHOLD_STEP / _STEP)) - means).sum() / _THRESHOLD_STEP
    return float(means.sum()), gradient[:-1]


def _moved(designs: RowDesigns, change: RowDesigns, step: float) -> RowDesigns:
    return each_design(lambda part, rate: part + step * rate, designs, change)


def mean_total(target: Target, scale: Scale, level: str, designs: RowDesigns, weights: Array) -> Total:
    submodel = target.submodel
    natural = target.estimates.natural
    factor = values_at(natural, target.factor_indices) * (level == "marginal")
    if not np.iscomplexobj(designs[MEAN].fixed):
        value, gradient = _mean(target, scale, factor, designs, weights)
        return Total(value, gradient, 0.0, np.zeros(len(gradient)))
    here, change = _split(designs)
    speeds = [
        part / (target.unit if one.role == MEAN else 1.0)
        for one in submodel.shaping_mean
        for part in (
            one.linear(change[one.role], natural).fixed,
            change[one.role].random @ factor[one.effects],
        )
    ]
    step = _SLOPE_STEP / (max(np.abs(speed).max(initial=0) for speed in speeds) or 1.0)
    (below, below_gradient), (above, above_gradient) = (
        _mean(target, scale, factor, _moved(here, change, way * step), weights) for way in (-1, 1)
    )
    return Total(
        (above + below) / 2,
        (above_gradient + below_gradient) / 2,
        (above - below) / (2 * step),
        (above_gradient - below_gradient) / (2 * step),
    )
