"""A linear mixed model with one grouping factor, reduced to as many rows a group as it has effects.

Rotating a group's rows puts all that its effects see into the first few. The other rows are those of an
ordinary regression, and are pooled over groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels.groups import orthogonalise, whiten

# The share of a sample that goes to the most extreme groups.
_EXTREME = 0.2
# A scaled fixed column with a smaller mean square than this within the groups is constant in them.
_NOT_WITHIN = 1e-12
#: Times the rows, it holds at zero the scaled fixed effects that those do not determine.
RIDGE = 1e-13


def split_off(columns: Array, n_effects: int, groups: Array, n_groups: int) -> Array:
    """Gram-Schmidt on the first `n_effects` of the `columns`, within the rows' `groups`.

    Columns are one a row. The later ones become residuals, and the result has the triangles' rows.
    """
    between = np.zeros((n_effects, len(columns), n_groups))
    # A marker may have no rows in a chunk.
    if len(groups):
        orthogonalise(columns, groups.astype(np.uint64), between, np.zeros((1 + n_effects, n_groups)))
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
        """From consecutive groups of these `sizes`. `columns` is overwritten, as by `split_off`."""
        groups = np.repeat(np.arange(len(sizes)), sizes)
        return cls.of_groups(columns, n_effects, groups, weights, most_noise)

    @classmethod
    def of_groups(
        cls, columns: Array, n_effects: int, groups: Array, weights: Array, most_noise: float
    ) -> "Sketch":
        """The same from each row's group, in any order."""
        between = split_off(columns, n_effects, groups, len(weights))
        rest = columns[n_effects:]
        if (weights == 1).all():
            return cls(between, weights, rest @ rest.T, float(len(groups)), most_noise)
        row_weights = weights[groups]
        return cls(between, weights, (rest * row_weights) @ rest.T, float(row_weights.sum()), most_noise)

    @classmethod
    def joined(cls, parts: Sequence["Sketch"]) -> "Sketch":
        if len(parts) == 1:
            return parts[0]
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

    @property
    def least_noise(self) -> float:
        """The root mean square of what is left of the response when each group has effects of its own."""
        precision = self.within[:-1, :-1] + RIDGE * self.n_rows * np.eye(len(self.within) - 1)
        left = self.within[-1, -1] - self.within[-1, :-1] @ np.linalg.solve(precision, self.within[-1, :-1])
        return float(np.sqrt(max(left, 0) / self.n_rows))

    def whitened(self, factors: Array) -> tuple[Array, Array]:
        """Under each of the relative `factors`: the groups' rows made independent, and their log SDs.

        The rows are (factors, columns, rows, groups).
        """
        size, n_columns, n_groups = self.between.shape
        table = np.empty((len(factors), size + n_columns, size, n_groups))
        sds = np.empty((len(factors), size, n_groups))
        whiten(np.ascontiguousarray(self.between), np.ascontiguousarray(factors), table, sds)
        return table[:, size:], np.log(sds)

    def sample(self, size: int) -> "Sketch":
        """Weighted to stand for all the groups. It holds the extreme ones, since one can make a maximum."""
        n_groups = len(self.weights)
        n_extreme = int(_EXTREME * size)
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
