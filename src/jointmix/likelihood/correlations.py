"""The structures that the correlation between two rows of a series can have.

Each correlation depends on one parameter: through Fisher's z, or for `car1` through the log of its range.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices


class Cells(NamedTuple):
    """For pairs of rows: their correlation, and its first two derivatives in the parameter `which`."""

    which: Indices
    values: Array
    slopes: Array
    bends: Array


def _power_of_tanh(z: Array, power: Array) -> tuple[Array, Array, Array]:
    base = np.tanh(z)
    change = 1 - base**2
    below = base ** np.maximum(power - 2, 0)
    once_below = np.where(power > 1, below * base, 1.0)
    values = once_below * base
    return values, power * once_below * change, power * change * ((power - 1) * below * change - 2 * values)


def _decay(log_range: Array, distance: Array) -> tuple[Array, Array, Array]:
    scaled = distance * np.exp(-np.maximum(log_range, -300))
    values = np.exp(-scaled)
    return values, scaled * values, (scaled - 1) * (scaled * values)


class Correlation(NamedTuple):
    name: str
    words: str
    #: From the earlier and the later position of two rows to their parameter.
    which: Callable[[Array, Array], Array]
    #: Whether the correlation falls with the distance.
    fades: bool
    #: The others that are special cases of it.
    contains: tuple[str, ...] = ()
    #: Whether positions are times, and not the numbers of a factor's levels.
    continuous: bool = False
    needs_order: bool = True

    def n_parameters(self, n_levels: int) -> int:
        return 1 if self.continuous else 1 + int(self.parameters_of(np.arange(float(n_levels))).max())

    def parameters_of(self, positions: Array) -> Indices:
        """For each pair of positions along the last axis; zero for a position with itself."""
        one, other = positions[..., :, None], positions[..., None, :]
        found = self.which(np.minimum(one, other), np.maximum(one, other))
        return np.where(one == other, 0, found).astype(np.int64)

    def cells(self, positions: Array, parameters: Array) -> Cells:
        which = self.parameters_of(positions)
        distance = np.abs(positions[..., :, None] - positions[..., None, :])
        curve = _decay if self.continuous else _power_of_tanh
        values, slopes, bends = curve(parameters[which], distance if self.fades else np.ones(distance.shape))
        apart = distance > 0
        return Cells(which, np.where(apart, values, 1.0), slopes * apart, bends * apart)


def _one_for_all(earlier: Array, later: Array) -> Array:
    return np.zeros(earlier.shape)


CORRELATIONS = {
    one.name: one
    for one in (
        Correlation(
            "us",
            "an unstructured correlation",
            lambda earlier, later: later * (later - 1) / 2 + earlier,
            fades=False,
            contains=("toep", "ar1", "cs"),
            needs_order=False,
        ),
        Correlation("cs", "compound symmetry", _one_for_all, fades=False, needs_order=False),
        Correlation("ar1", "a first-order autoregressive correlation", _one_for_all, fades=True),
        Correlation(
            "toep", "a Toeplitz correlation", lambda earlier, later: later - earlier - 1, False, ("ar1", "cs")
        ),
        Correlation(
            "car1", "a correlation that decays exponentially", _one_for_all, fades=True, continuous=True
        ),
    )
}
