"""A linear mixed model with one grouping factor, reduced to as many rows a group as it has effects.

Rotating a group's rows puts all that its effects see into the first few. The other rows are those of an
ordinary regression, and are pooled over groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array

# A column with less than this share of its sum of squares left in a group depends on the earlier ones there.
_DEPENDENT = 1e-18
# The share of a sample that goes to the most extreme groups.
_EXTREME = 0.2
# A scaled fixed column with a smaller mean square than this within the groups is constant in them.
_NOT_WITHIN = 1e-12


def split_off(columns: Array, n_effects: int, sizes: Array) -> Array:
    """Gram-Schmidt on the first `n_effects` of the `columns`, within groups of these positive `sizes`.

    Columns are one a row. The later ones become residuals, and the result has the triangles' rows.
    """
    starts = np.cumsum(sizes) - sizes
    between = np.zeros((n_effects, len(columns), len(sizes)))
    floors = _DEPENDENT * np.add.reduceat(np.square(columns[:n_effects]), starts, axis=1)
    for effect, floor in enumerate(floors):
        own, rest = columns[effect], columns[effect + 1 :]
        products = np.add.reduceat(columns[effect:] * own, starts, axis=1)
        squares = np.where(products[0] > floor, products[0], np.inf)
        between[effect, effect:] = products / np.sqrt(squares)
        rest -= np.repeat(products[1:] / squares, sizes, axis=1) * own
    return between


class Sketch(NamedTuple):
    """The columns are those of the random effects, then the fixed effects, then the response."""

    #: (effects, columns, groups), and each group's weight.
    between: Array
    weights: Array
    #: The cross-products of the other rows, which are zero in the random effects' columns and lack them.
    within: Array
    n_rows: float
    #: The largest variance that the noise can have.
    most_noise: float

    @classmethod
    def of(cls, columns: Array, n_effects: int, sizes: Array, weights: Array, most_noise: float) -> "Sketch":
        """`columns` is overwritten, as by `split_off`."""
        between = split_off(columns, n_effects, sizes)
        rest = columns[n_effects:]
        weighted = rest if (weights == 1).all() else rest * np.repeat(weights, sizes)
        return cls(between, weights, weighted @ rest.T, float(weights @ sizes), most_noise)

    @classmethod
    def joined(cls, parts: Sequence["Sketch"]) -> "Sketch":
        return parts[0]._replace(
            between=np.concatenate([part.between for part in parts], axis=2),
            weights=np.concatenate([part.weights for part in parts]),
            within=np.sum([part.within for part in parts], axis=0),
            n_rows=sum(part.n_rows for part in parts),
        )

    @property
    def has_fixed_groups(self) -> bool:
        """Whether the fixed columns span every group's effects."""
        size, _, n_groups = self.between.shape
        if size * n_groups >= len(self.within):
            return False
        rows = self.between[:, size:-1].transpose(0, 2, 1).reshape(size * n_groups, -1)
        sizes, axes = np.linalg.eigh(self.within[:-1, :-1])
        only_between = rows @ axes[:, sizes < _NOT_WITHIN * self.n_rows]
        return bool(only_between.size and np.linalg.matrix_rank(only_between, rtol=1e-6) == len(rows))

    def whitened(self, factors: Array) -> tuple[Array, Array]:
        """Under each of the relative `factors`: the groups' rows made independent, and their log SDs.

        The rows are (factors, columns, rows, groups).
        """
        size, n_columns, n_groups = self.between.shape
        loadings = factors.transpose(0, 2, 1)[:, None] @ self.between[:, :size]
        table = np.empty((len(factors), size + n_columns, size, n_groups))
        table[:, :size] = np.einsum("kieg,kjeg->kijg", loadings, loadings) + np.eye(size)[:, :, None]
        table[:, size:] = self.between.transpose(1, 0, 2)
        sds = np.empty((len(factors), size, n_groups))
        for row in range(size):
            # Rounding aside, no variance is below the noise's.
            sds[:, row] = np.sqrt(np.maximum(table[:, row, row], 1))
            own = table[:, row + 1 :, row]
            own /= sds[:, None, row]
            table[:, row + 1 :, row + 1 :] -= own[:, :, None] * own[:, None, : size - row - 1]
        return table[:, size:], np.log(sds)

    def sample(self, size: int) -> "Sketch":
        """Weighted to stand for all the groups. It holds the extreme ones, since one can make a maximum."""
        n_groups, n_extreme = len(self.weights), int(_EXTREME * size)
        if n_groups <= size:
            return self
        order = np.argsort(-np.einsum("icg,icg->g", self.between, self.between) * self.weights)
        extreme, others = order[:n_extreme], order[n_extreme:]
        # Even steps through the order of size leave less to chance than random ones.
        steps = (np.arange(size - n_extreme) + 0.5) * len(others) / (size - n_extreme)
        typical = others[steps.astype(int)]
        inflation = self.weights[others].sum() / self.weights[typical].sum()
        return self._replace(
            between=self.between[:, :, np.append(extreme, typical)],
            weights=np.append(self.weights[extreme], inflation * self.weights[typical]),
        )
