"""A baseline hazard that is a jump at each event time.

A subject's cumulative hazard is Σ λ exp(η(t)) over the jumps at which they are at risk. On a piece of time
where exp(η) is smooth, it is interpolated from a few nodes. A node's weight is then Σ λ ℓ(t), for its
Lagrange polynomial ℓ, which is a combination of running sums of λ times the powers of t. So the work is
linear in the rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jointmix.arrays import Array, Indices

MOST_NODES = 12


class JumpTimes(NamedTuple):
    """By jump. Each lies in a *stretch* between two knots, over which `place` runs from -1 to 1."""

    place: Array
    #: The natural parameter that multiplies all the jumps of its stretch.
    slot: Indices

    def running_sums(self, values: Array) -> Array:
        """Of values times each power of `place`, from zero: (powers · (jumps + 1), any further axes)."""
        table = np.zeros((MOST_NODES, len(values) + 1, *values.shape[1:]))
        for sums in table:
            np.cumsum(values, axis=0, out=sums[1:])
            values = (values.T * self.place).T
        return table.reshape(-1, *table.shape[2:])

    def at_jumps(self, cells: Indices, values: Array) -> Array:
        """The transpose: from (cells, columns) for these cells of the running sums, to (jumps, columns)."""
        count = len(self.place) + 1
        n_powers = cells.max(initial=0) // count + 1
        adder = sparse.csr_array(
            (np.ones(len(cells)), (cells, np.arange(len(cells)))), (n_powers * count, len(cells))
        )
        found = np.zeros((count - 1, values.shape[1]))
        for sums in (adder @ values).reshape(n_powers, count, -1)[::-1]:
            found = found * self.place[:, None] + np.cumsum(sums[:0:-1], axis=0)[::-1]
        return found


class Weighting(NamedTuple):
    """Some hazard rows' weights are `matrix` times these `cells` of the running sums."""

    matrix: sparse.coo_array
    cells: Indices
    #: The rows that are events, and their jumps.
    event_rows: Indices
    event_jumps: Indices

    def among(self, first: int, n_own: int, n_all: int) -> "Weighting":
        """For the jumps of all hazards in turn, of which its own begin at `first`."""
        power, jump = np.divmod(self.cells, n_own + 1)
        return self._replace(cells=power * (n_all + 1) + first + jump, event_jumps=first + self.event_jumps)


def lagrange_coefficients(nodes: Array) -> Array:
    """From (pieces, nodes) to each node's polynomial: (pieces, nodes, powers)."""
    count = nodes.shape[1]
    found = np.zeros((*nodes.shape, count))
    found[..., 0] = 1.0
    for step in range(1, count):
        other = np.roll(nodes, step, axis=1)[..., None]
        found = (np.roll(found, 1, axis=2) - other * found) / (nodes[..., None] - other)
    return found
