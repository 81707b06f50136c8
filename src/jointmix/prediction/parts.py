"""What a prediction is of: a response's mean, its dispersion, or its chance of an extra zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.families.family import Predictors
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS, Predictor
from jointmix.models.submodel import RowDesigns, Submodel
from jointmix.prediction.means import Scale, scale_of


def _exponential(at: Predictors) -> Array:
    return np.asarray(np.exp(at.main))


def _probability(at: Predictors) -> Array:
    return np.asarray(special.expit(at.main))


_OWN_SCALES = {
    DISPERSION: Scale(_exponential, "log", 0, np.inf),
    ZEROS: Scale(_probability, "logit", 0, 1),
}
PARTS = (MEAN, *_OWN_SCALES)


class Predictand(NamedTuple):
    """One part of a submodel. For any part but the mean, its own predictor is the main and only one."""

    submodel: Submodel
    role: str = MEAN
    #: With an ordinal category, the mean is the probability of being above it.
    category: int | None = None

    @property
    def scale(self) -> Scale:
        return scale_of(self.submodel, self.category) if self.role == MEAN else _OWN_SCALES[self.role]

    def predictors(self, interval: str | None = None) -> list[Predictor]:
        """Those that it depends on, with this kind of interval."""
        if self.role != MEAN:
            return [self.submodel.predictors[self.role]]
        if interval == "observation":
            return list(self.submodel.predictors.values())
        return self.submodel.shaping_mean

    def at_zero(self, natural: Array, designs: RowDesigns, size: Array) -> Predictors:
        if self.role == MEAN:
            return self.submodel.at_zero(natural, designs, size)
        return Predictors(self.submodel.predictors[self.role].linear(designs[self.role], natural).fixed, size)

    def loadings(self, designs: RowDesigns, factor: Array) -> Array:
        """On z: (predictors, rows, effects)."""
        if self.role == MEAN:
            return self.submodel.loadings(designs, factor)
        effects = self.submodel.predictors[self.role].effects
        return np.asarray(designs[self.role].random @ factor[effects])[None]


def predictands(submodels: Sequence[Submodel], part: str, interval: str | None) -> list[Predictand]:
    """That part of each submodel that has it."""
    check_choice("part", part, PARTS)
    found = [Predictand(submodel, part) for submodel in submodels if part in submodel.predictors]
    if not found and part == DISPERSION:
        families = " or ".join(dict.fromkeys(submodel.family.name for submodel in submodels))
        raise FormulaError(f"A {families} response has no dispersion to predict.")
    if not found:
        raise FormulaError("The model has no extra zeros to predict.")
    if part != MEAN and interval == "observation":
        raise FormulaError(
            f"Only a response has a next measurement. For the part {part!r}, `interval` is 'subject' or "
            "'parameters'."
        )
    return found
