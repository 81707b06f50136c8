"""What correlated residuals add to a block, beyond what the kernels make of their whitened rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jointmix.arrays import Array, Indices, expand
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.row_sets import MEAN
from jointmix.likelihood.rows import Rows, fixed_design_of, loadings_of
from jointmix.likelihood.series import Series


class SerialTerms(NamedTuple):
    """For one set of rows. `membership` is (contributions, rows): a one where the first has the second."""

    index_of_set: int
    series: Series
    membership: sparse.csc_array

    @classmethod
    def of(
        cls, index: int, series: Series, contributions: Indices, rows: Indices, count: int
    ) -> "SerialTerms":
        shape = count, len(series.covariates)
        return cls(index, series, sparse.csc_array((np.ones(len(rows)), (contributions, rows)), shape))

    @classmethod
    def of_spans(cls, rows: Rows, spans: Indices) -> list["SerialTerms"]:
        """From each contribution's (sets, 2) span of rows."""
        found = []
        for index, series in rows.series.items():
            first, end = (spans[:, index] - rows.sets["first_row"][index]).T
            contribution, position = expand(end - first)
            found.append(cls.of(index, series, contribution, first[contribution] + position, len(spans)))
        return found

    def log_roots(self, natural: Array) -> Array:
        """By contribution: log |R| / 2."""
        return np.asarray(self.membership @ np.log(self.series.at(natural).innovation_sds))

    def log_root_slopes(self, natural: Array) -> Array:
        """The same in each parameter of the correlation."""
        rows, slopes = self.series.at(natural).log_root_slopes()
        return np.asarray(self.membership[:, rows] @ slopes)

    def missing_hessian(self, natural: Array, layout: Layout, weights: Array, moments: Array) -> Array:
        """In the series' parameters, from the lower triangles of each contribution's moments of ω.

        The kernels take whitened residuals η to change as they would with their SDs alone. The rest is
        -tr((G_a G_b - G_ab)(η ηᵀ - I)) / 2.
        """
        index = self.index_of_set
        _, first, end = layout.columns[index, MEAN].tolist()
        fixed = layout.coefficients[first:end, 0] @ fixed_design_of(layout, index, MEAN)
        loadings = np.column_stack([fixed, loadings_of(layout, index, MEAN)])
        whole = np.tril(moments) + np.tril(moments, -1).transpose(0, 2, 1)
        weighted = np.where(weights[:, None, None] == 0, 0, weights[:, None, None] * whole)
        by_row = (self.membership.T @ weighted.reshape(len(whole), -1)).reshape(-1, *whole.shape[1:])
        left = np.einsum("jk,jkl->jl", loadings, by_row)
        return self.series.at(natural).curvature(left, loadings, 1.0, self.membership.T @ weights) / -2
