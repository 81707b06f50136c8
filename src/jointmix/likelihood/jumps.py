"""A baseline hazard that is a jump at each event time.

A subject's cumulative hazard is Σ λ exp(η(t)) over the jumps at which they are at risk. On a piece of time
where exp(η) is smooth, it is interpolated from a few nodes. A node's weight is then Σ λ ℓ(t), for its
Lagrange polynomial ℓ, which is a combination of running sums of λ times the powers of t. So the work is
linear in the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.interpolation import Pieces, add_polynomials, fill_weights, sweep_back

MOST_NODES = 12


class Changes(NamedTuple):
    """How a sum of polynomials in the place changes, going back past some jumps."""

    at: Indices
    coefficients: Array  # (these jumps, powers, columns)


class JumpTimes(NamedTuple):
    """By jump. Each lies in a *stretch* between two knots, over which `place` runs from -1 to 1."""

    place: Array
    #: The natural parameter that multiplies all the jumps of its stretch.
    slot: Indices

    def running_sums(self, values: Array) -> Array:
        """Of (jumps, columns) times each power of `place`, from zero: (jumps + 1, powers, columns)."""
        table = np.zeros((len(values) + 1, MOST_NODES, values.shape[1]))
        np.multiply(np.vander(self.place, MOST_NODES, True)[:, :, None], values[:, None], out=table[1:])
        return np.cumsum(table, axis=0, out=table)

    def at_jumps(self, parts: Sequence[Changes]) -> Array:
        """(jumps, columns): the sums of all their polynomials."""
        at = np.concatenate([one.at for one in parts])
        _, n_powers, n_columns = np.max([one.coefficients.shape for one in parts], axis=0)
        changes = np.zeros((len(at), n_powers, n_columns))
        for own, one in zip(
            np.split(changes, np.cumsum([len(one.at) for one in parts])), parts, strict=False
        ):
            own[:, : one.coefficients.shape[1]] = one.coefficients
        sums = np.zeros((len(self.place), n_columns))
        sweep_back(
            changes, at, np.argsort(at, kind="stable"), self.place, sums, np.zeros((n_powers, n_columns))
        )
        return sums


def weights_of(pieces: Pieces, running_sums: Array, n_rows: int) -> Array:
    """(rows, columns), and zero in a row that is no node."""
    weights = np.zeros((n_rows, running_sums.shape[2]))
    fill_weights(pieces, running_sums, weights, np.empty(MOST_NODES))
    return weights


class Weighting(NamedTuple):
    """How some hazard rows depend on the jumps."""

    #: Their `first` and `end` are places among `edges`, which are jumps.
    pieces: Pieces
    edges: Indices
    #: The rows that are events, and their jumps.
    event_rows: Indices
    event_jumps: Indices

    def after(self, n_earlier: int) -> "Weighting":
        """For the jumps of all hazards in turn."""
        return self._replace(edges=n_earlier + self.edges, event_jumps=n_earlier + self.event_jumps)

    def weights(self, running_sums: Array) -> Array:
        return weights_of(self.pieces, running_sums[self.edges], len(self.pieces.rows) + len(self.event_rows))

    def changes(self, values: Array) -> Changes:
        """Of the polynomials through (rows, columns)."""
        shape = np.diff(self.pieces.bounds).max(initial=1), values.shape[1]
        found = np.zeros((len(self.edges), *shape))
        add_polynomials(self.pieces, values, found, np.empty(shape))
        return Changes(self.edges, found)
