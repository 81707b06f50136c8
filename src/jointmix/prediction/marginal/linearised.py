"""Estimates that carry their gradients through each change of scale and each contrast."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array

#: A function's values, with its first and second derivatives.
Curve = Callable[[Array], tuple[Array, Array, Array]]


class Linearised(NamedTuple):
    """`rates` are derivatives in a covariate. Gradients are (estimates, natural parameters)."""

    values: Array
    gradients: Array
    rates: Array
    rate_gradients: Array
    #: What one unit of the link is worth on this scale; a gradient is small or large next to it.
    unit: Array

    def through(self, *curves: Curve) -> "Linearised":
        found = self
        for curve in curves:
            values, slope, bend = curve(found.values)
            found = Linearised(
                values,
                slope[:, None] * found.gradients,
                slope * found.rates,
                slope[:, None] * found.rate_gradients + (bend * found.rates)[:, None] * found.gradients,
                np.abs(slope) * found.unit,
            )
        return found

    def combined(self, weights: Any) -> "Linearised":
        """A sum for each row of a sparse matrix, in which an estimate with no weight may be missing."""
        return Linearised._make([*(weights @ part for part in self[:-1]), abs(weights) @ self.unit])

    def trend(self) -> "Linearised":
        return self._replace(values=self.rates, gradients=self.rate_gradients)
