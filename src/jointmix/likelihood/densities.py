"""A family's log density and its derivatives, for one set of rows that belong to no unit.

A *stacked* array has a line for each random predictor of each row, with those of a row together.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.integration.adaptation import Stencil, stencil
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.kernels.families import PREDICTOR
from jointmix.likelihood.kernels.lanes import aligned, padded
from jointmix.likelihood.kernels.layout import LOG_DENSITY, Layout, evaluate_rows
from jointmix.likelihood.rows import loadings_of

# Of the differences in a predictor: this share of its unit, or of ten noise SDs if that is less.
_SPACING = 2e-3
_NOISE_SDS = 10.0


def stacked_loadings(layout: Layout) -> Array:
    """(stacked, effects)."""
    by_predictor = [loadings_of(layout, 0, predictor) for predictor in range(layout.n_random)]
    n_rows, n_effects = by_predictor[0].shape
    return np.hstack(by_predictor).reshape(n_rows * layout.n_random, n_effects)


def stacked_fixed_parts(layout: Layout) -> Array:
    return layout.given[PREDICTOR : PREDICTOR + layout.n_random].T.ravel()


class RowDerivatives(NamedTuple):
    """Of each row's log density, in its predictors."""

    values: Array  # (rows,)
    slopes: Array  # (rows, predictors)
    bends: Array  # (rows, predictors, random predictors)

    @classmethod
    def of_gaussian(cls, residuals: Array) -> "RowDerivatives":
        """For rows that are scaled to have a variance of one."""
        return cls(-(residuals**2) / 2, -residuals[:, None], np.full((len(residuals), 1, 1), -1.0))

    @property
    def n_random(self) -> int:
        return int(self.bends.shape[2])

    @property
    def stacked_slopes(self) -> Array:
        return self.slopes[:, : self.n_random].ravel()

    @property
    def weights(self) -> Array:
        """The blocks of W: (rows, random predictors, the same)."""
        return -self.bends[:, : self.n_random]

    @property
    def positive_weights(self) -> Array:
        """Stacked: a diagonal W that is never negative."""
        return np.asarray(np.maximum(self.weights.diagonal(axis1=1, axis2=2), 0).ravel())


@cache
def _bend_channels(n_predictors: int, n_random: int) -> Indices:
    one, other = np.indices((n_predictors, n_random))
    return np.asarray(np.vectorize(n_channels)(np.maximum(one, other)) + 1 + np.minimum(one, other))


class Densities:
    """Room for the rows at `count` values of their random predictors. It holds the latest evaluation."""

    def __init__(self, layout: Layout, count: int) -> None:
        self._layout = layout
        self.n_predictors = int(layout.sets["n_predictors"][0])
        self._cells = aligned(n_channels(self.n_predictors), layout.given.shape[1], padded(count))

    def evaluate(self, predictors: Array) -> Array:
        """From (stacked, padded count or 1) to log densities (rows, padded count), in the same room."""
        layout = self._layout
        by_row = predictors.reshape(-1, layout.n_random, predictors.shape[1])
        self._cells[: layout.n_random] = by_row.transpose(1, 0, 2)
        evaluate_rows(layout.sets["kernel"][0], layout.given, self._cells, layout.n_random)
        return np.asarray(self._cells[LOG_DENSITY])

    def derivatives(self, place: int, n_predictors: int) -> RowDerivatives:
        """At one of the values, in the first so many predictors."""
        cells = self._cells[:, :, place]
        slopes = cells[[n_channels(predictor) for predictor in range(n_predictors)]]
        bends = cells[_bend_channels(n_predictors, self._layout.n_random)]
        return RowDerivatives(cells[LOG_DENSITY], slopes.T, bends.transpose(2, 0, 1))

    def own_bends(self, place: int) -> Array:
        """At one of the values: the second derivative in each predictor alone, (predictors, rows)."""
        return self._cells[_bend_channels(self.n_predictors, self.n_predictors).diagonal(), :, place]

    def mixed_bends(self, weights: Array, n_predictors: int) -> Array:
        """Weighted sums of the bends over the values. The last axes are the first ones of `weights`."""
        channels = _bend_channels(n_predictors, self._layout.n_random)
        columns = weights.reshape(-1, weights.shape[-1]).T
        sums = np.array([self._cells[channel] @ columns for channel in channels.flat])
        return sums.transpose(1, 0, 2).reshape(-1, *channels.shape, *weights.shape[:-1])


def slopes_and_curvatures(layout: Layout, predictors: Array) -> tuple[Array, Array]:
    """At these stacked predictors: in each predictor, random or not, and by row."""
    if layout.n_gaussian:
        return -predictors[None], np.ones((1, len(predictors)))
    densities = Densities(layout, 1)
    densities.evaluate(predictors[:, None])
    slopes = densities.derivatives(0, densities.n_predictors).slopes
    return slopes.T.copy(), -densities.own_bends(0)


@cache
def _fine_stencil(dimension: int) -> Stencil:
    """Richardson's extrapolation from a stencil and its double, padded to whole vectors."""
    near = stencil(dimension)
    points = np.vstack([near.points, 2 * near.points[1:]])
    padding = padded(len(points)) - len(points)

    def extrapolated(weights: Array, order: int) -> Array:
        far = weights / 2**order
        both = np.concatenate([4 * weights, -far[..., 1:], np.zeros((*far.shape[:-1], padding))], axis=-1)
        both[..., 0] -= far[..., 0]
        return np.asarray(both / 3)

    return Stencil(
        np.pad(points, ((0, padding), (0, 0))),
        extrapolated(near.slope_weights, 1),
        extrapolated(near.bend_weights, 2),
    )


class Neighbourhood:
    """The rows at and around some predictors. Third and fourth derivatives are differences of the second.

    `curvature` is that of a typical row in its main predictor, which may be in the response's units.
    """

    def __init__(self, layout: Layout, predictors: Array, curvature: float) -> None:
        self._stencil = _fine_stencil(layout.n_random)
        unit = float(layout.sets["unit"][0])
        self._spacings = np.full(layout.n_random, _SPACING)
        self._spacings[0] *= unit / max(1.0, unit * curvature**0.5 / _NOISE_SDS)
        around = predictors.reshape(-1, layout.n_random, 1) + (self._stencil.points * self._spacings).T
        self._densities = Densities(layout, around.shape[2])
        self._densities.evaluate(around.reshape(len(predictors), -1))

    def centre(self) -> RowDerivatives:
        return self._densities.derivatives(0, self._densities.n_predictors)

    def third(self) -> Array:
        """(rows, predictors), then two axes of random predictors."""
        weights = self._stencil.slope_weights / self._spacings[:, None]
        return self._densities.mixed_bends(weights, self._densities.n_predictors)

    def fourth(self) -> Array:
        """(rows,), then four axes of random predictors."""
        areas = np.outer(self._spacings, self._spacings)
        return self._densities.mixed_bends(self._stencil.bend_weights / areas[:, :, None], len(areas))
