"""What is known of a response at some rows, and each kind of interval around its mean."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Predictors
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import Expected, Scale
from jointmix.prediction.observations import observation_limits

#: Each allows for more than the one before: the estimates' error, the subject's own random effects,
#: and the error of a new measurement.
INTERVALS = ("parameters", "subject", "observation")


class Belief(NamedTuple):
    """The predictors are at their means over the random effects."""

    submodel: Submodel
    scale: Scale
    at: Predictors
    #: Of the first few predictors, over those effects: (rows, predictors, predictors).
    cov: Array
    mean: Array

    @classmethod
    def of(cls, submodel: Submodel, scale: Scale, at_zero: Predictors, found: Expected) -> "Belief":
        return cls(submodel, scale, at_zero.shifted(found.shifts), found.cov, found.mean)

    @property
    def variance(self) -> Array:
        """Of the main predictor."""
        return self.cov[:, 0, 0]

    def centre(self, interval: str) -> Array:
        """What the parameters' error moves, on the scale on which it is added."""
        if interval == "parameters":
            return self.scale.unbounded(self.mean)
        if interval == "subject":
            return self.scale.unbounded(self.scale.mean(self.at))
        # An ordinal model's intercept is in its thresholds.
        intercept = -np.mean(self.at.auxiliary, axis=0) if self.submodel.ordered else 0
        return np.asarray(self.at.main + intercept)

    def limits(self, interval: str, slopes: Array, confidence: float) -> Array:
        """(2, rows), given the slopes of the centre along independent errors of the parameters."""
        error = np.square(slopes).sum(axis=-1)
        if interval == "observation":
            return observation_limits(self.submodel, self.at, self.variance + error, confidence)
        own = self.scale.unbounded_variance(self.at, self.variance) if interval == "subject" else 0
        return np.array(self.scale.band(self.centre(interval), own + error, confidence))
