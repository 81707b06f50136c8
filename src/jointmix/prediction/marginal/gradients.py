"""A weighted total of rows' means, with its gradient in the natural parameters.

A mean depends on the parameters only through its few predictors and their variance. Only those are
differenced, so the work does not grow with the number of coefficients.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.parameters import values_at
from jointmix.models.predictor import MEAN, ZEROS
from jointmix.models.submodel import RowDesigns, each_design
from jointmix.prediction.marginal.designs import NUDGE
from jointmix.prediction.marginal.population import Target
from jointmix.prediction.means import Scale, normal_mean

# Steps in a predictor: central ones for the main predictor and for a slope, and a forward one for the rest.
_MAIN_STEP = 5e-4
_SLOPE_STEP = 1e-3
_AUXILIARY_STEP = 1e-6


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
    loadings = designs[MEAN].random @ factor
    sd = np.linalg.norm(loadings, axis=1)

    def weighted(moved: Predictors) -> Array:
        return np.asarray(weights * normal_mean(scale.mean, scale.link, moved, sd))

    def along(place: int) -> Array:
        moved = (part + _AUXILIARY_STEP * (other == place) for other, part in enumerate(at.auxiliary))
        return np.asarray((weighted(at._replace(auxiliary=tuple(moved))) - means) / _AUXILIARY_STEP)

    below, means, above = (weighted(at._replace(main=at.main + way * _MAIN_STEP)) for way in (-1, 0, 1))
    gradient = _blank_gradient(target)
    gradient[submodel.mean.coefficients] = (above - below) @ designs[MEAN].fixed / (2 * _MAIN_STEP)
    # Under a normal mixture, the derivative in the variance is half the second derivative in the centre.
    bend = (above - 2 * means + below) / _MAIN_STEP**2
    gradient[target.factor_indices] = (designs[MEAN].random.T * bend) @ loadings
    for place, index in enumerate(submodel.thresholds):
        gradient[index] = along(place).sum()
    if ZEROS in designs:
        gradient[submodel.predictors[ZEROS].coefficients] = (
            along(len(at.auxiliary) - 1) @ designs[ZEROS].fixed
        )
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
    speeds = [one.linear(change[one.role], natural).fixed for one in submodel.shaping_mean]
    speeds.append(change[MEAN].random @ factor)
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
