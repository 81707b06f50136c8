"""The structures that the correlation between two rows of a series can have.

Each correlation depends on one parameter: through Fisher's z, or for `car1` through the log of its range.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, run_starts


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

    def curve(self, parameters: Array, distance: Array) -> tuple[Array, Array, Array]:
        """The correlation of two different rows, and its first two derivatives."""
        if self.continuous:
            return _decay(parameters, distance)
        return _power_of_tanh(parameters, distance if self.fades else np.ones(distance.shape))

    def cells(self, positions: Array, parameters: Array) -> Cells:
        which = self.parameters_of(positions)
        distance = np.abs(positions[..., :, None] - positions[..., None, :])
        values, slopes, bends = self.curve(parameters[which], distance)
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


class Serial(NamedTuple):
    """By row, its series and its position; and the places of the correlation's natural parameters."""

    series: Indices
    positions: Array
    correlation: Correlation
    parameters: Indices

    def take(self, rows: Indices) -> "Serial":
        return self._replace(series=self.series[rows], positions=self.positions[rows])

    def by_length(self) -> Iterator[Indices]:
        """The rows of the series of each length, in the order of their positions: (series, length)."""
        order = np.lexsort([self.positions, self.series])
        firsts = np.flatnonzero(run_starts(self.series[order]))
        lengths = np.diff(firsts, append=len(order))
        for length in np.unique(lengths):
            yield order[firsts[lengths == length, None] + np.arange(length)]
