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
    #: Above zero where it rests on a link that runs to infinity, though its own gradient no longer shows it.
    unsure: Array

    @classmethod
    def of(cls, values: Array, gradients: Array, rates: Array, rate_gradients: Array) -> "Linearised":
        return cls(values, gradients, rates, rate_gradients, np.ones(len(values)), np.zeros(len(values)))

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
                found.unsure,
            )
        return found

    def combined(self, weights: Any) -> "Linearised":
        """A sum for each row of a sparse matrix, in which an estimate with no weight may be missing."""
        return Linearised(
            weights @ self.values,
            weights @ self.gradients,
            weights @ self.rates,
            weights @ self.rate_gradients,
            abs(weights) @ self.unit,
            abs(weights) @ self.unsure,
        )

    def trend(self) -> "Linearised":
        return self._replace(values=self.rates, gradients=self.rate_gradients)
