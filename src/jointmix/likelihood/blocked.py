"""A design in which each row has values in one block of columns only, as the baselines of strata do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointmix.arrays import Array, Indices, members_of
from jointmix.likelihood.scaling import triangle_of


@dataclass(frozen=True)
class Blocked:
    #: (the widest block's columns, rows), with zeros past a narrower block's end.
    values: Array
    #: By row, its block; and where each block's columns begin.
    block: Indices
    bounds: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.block), int(self.bounds[-1])

    @property
    def columns(self) -> Indices:
        """Shaped as `values`. A block's last column repeats, for the zeros."""
        own = self.bounds[:-1] + np.arange(len(self.values))[:, None]
        return np.asarray(np.minimum(own, self.bounds[1:] - 1).take(self.block, axis=1))

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.values[:, rows], self.block[rows], self.bounds)

    def __matmul__(self, coefficients: Array) -> Array:
        return np.asarray(np.einsum("kj,kj->j", self.values, coefficients[self.columns]))

    def dense(self) -> Array:
        found = np.zeros(self.shape[::-1])
        for values, columns in zip(self.values[::-1], self.columns[::-1], strict=True):
            found[columns, np.arange(len(columns))] = values
        return found.T


def dense(design: Array | Blocked) -> Array:
    return design.dense() if isinstance(design, Blocked) else design


def weighted_triangle(first: Array | Blocked, others: Array, roots: Array) -> Array:
    """That of the two designs side by side, with each row times its root weight."""
    if not isinstance(first, Blocked):
        return triangle_of((np.vstack([first.T, others.T]) * roots).T)
    n_first = first.shape[1]
    widest = len(first.values)
    triangle = np.zeros((n_first + others.shape[1],) * 2)
    columns = np.vstack([first.values, others.T]) * roots
    left_over = []
    for start, end, rows in zip(
        first.bounds[:-1], first.bounds[1:], members_of(first.block, len(first.bounds) - 1), strict=True
    ):
        width = end - start
        own = triangle_of(np.delete(columns[:, rows], slice(width, widest), axis=0).T)
        triangle[start:end, start:end] = own[:width, :width]
        triangle[start:end, n_first:] = own[:width, width:]
        left_over.append(own[width:, width:])
    triangle[n_first:, n_first:] = triangle_of(np.vstack(left_over))
    return triangle
