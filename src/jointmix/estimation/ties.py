"""Thresholds that must keep their distance, since a part or a resample of the data has no row between them.

They would otherwise cross, and the other categories' chances would add up to more than one.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array

# Not zero, so that a row of that category in other data keeps a likelihood.
_CLOSED = 1e-9


class Ties(NamedTuple):
    """The distances are `starts + slopes @ working`, and are held at `distances`."""

    starts: Array
    slopes: Array
    distances: Array

    def closed(self) -> "Ties":
        """As they are at the maximum."""
        return self._replace(distances=np.full(len(self.starts), _CLOSED))

    def onto(self, working: Array) -> Array:
        """The nearest working parameters that keep them."""
        excess = self.starts + self.slopes @ working - self.distances
        return np.asarray(working - np.linalg.pinv(self.slopes) @ excess)

    def held(self, gradient: Array, hessian: Array) -> tuple[Array, Array]:
        """As if each distance were at a maximum of its own."""
        tied = np.linalg.pinv(self.slopes) @ self.slopes
        free = np.eye(len(tied)) - tied
        return free @ gradient, free @ hessian @ free - tied
