"""What a prediction is of: a response's mean, its dispersion, or either part of its model for zeros."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.families.family import Predictors
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS, Predictor
from jointmix.models.submodel import RowDesigns, Submodel
from jointmix.prediction.means import EXPONENTIAL, PROBABILITY, Scale, scale_of

#: The mean of the responses that do not come from the model for zeros.
CONDITIONAL = "conditional"
#: The mean without what a marker's correlated residuals carry over from its visits: what the hazard sees.
SMOOTH = "smooth"
_OWN_SCALES = {DISPERSION: EXPONENTIAL, ZEROS: PROBABILITY}
PARTS = (MEAN, *_OWN_SCALES, CONDITIONAL, SMOOTH)


class Predictand(NamedTuple):
    """One part of a submodel. For the dispersion and the zeros, their predictor is the main and only one."""

    submodel: Submodel
    part: str = MEAN
    #: With an ordinal category, the mean is the probability of being above it.
    category: int | None = None

    @property
    def role(self) -> str:
        """Of its main predictor."""
        return self.part if self.part in _OWN_SCALES else MEAN

    @property
    def scale(self) -> Scale:
        if self.part == CONDITIONAL and (rest := self.submodel.family.rest):
            return Scale.of_family(rest)
        return _OWN_SCALES.get(self.part) or scale_of(self.submodel, self.category)

    def predictors(self, interval: str | None = None) -> list[Predictor]:
        """Those that it depends on, with this kind of interval."""
        if self.role != MEAN:
            return [self.submodel.predictors[self.role]]
        if interval == "observation":
            return list(self.submodel.predictors.values())
        return [one for one in self.submodel.shaping_mean if self.part != CONDITIONAL or one.role != ZEROS]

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
    needed = {CONDITIONAL: ZEROS, SMOOTH: MEAN}.get(part, part)
    found = [Predictand(submodel, part) for submodel in submodels if needed in submodel.predictors]
    if not found and part == DISPERSION:
        families = " or ".join(dict.fromkeys(submodel.family.name for submodel in submodels))
        raise FormulaError(f"A {families} response has no dispersion to predict.")
    if not found:
        raise FormulaError(f"The model has no `zero_inflation` or `hurdle`, so it has no part {part!r}.")
    if needed != MEAN and interval == "observation":
        raise FormulaError(
            f"Only a response has a next measurement. For the part {part!r}, `interval` is 'subject' or "
            "'parameters'."
        )
    return found
