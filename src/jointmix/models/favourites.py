"""Starts for a dispersion formula, under which each part of the rows can make a maximum.

If the mean cannot fit all the levels of a factor, it may follow any one closely, and give the others a large
dispersion. Random effects in the dispersion can do the same to odd groups.
A *corner* is an extreme row of the dispersion's design: a level, or an end of a covariate.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jointmix.arrays import Array, added, group_sums
from jointmix.likelihood.sketch import RIDGE, split_off
from jointmix.models.chunks import Chunk, Study
from jointmix.models.least_squares import Start
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, MEAN
from jointmix.models.submodel import Observed

# The log of the weight that a favoured corner has next to the others.
_FAVOUR = 5.0
# Corners conflict if favouring one divides its squared residuals by this.
_CONFLICT = 1.5
# With fewer rows than this for each coefficient, a corner could be fitted exactly.
_FEWEST_ROWS = 2.5
_MOST_STARTS = 8
# The mean square of normal values is this many times the median one. Odd groups raise that by a factor.
_NORMAL_TAILS, _ODD = 2.2, 1.5


class Favourite(NamedTuple):
    """The working parameters of the mean's coefficients, and of the dispersion's."""

    mean: Array
    dispersion: Array


class _Sums(NamedTuple):
    """For each corner, under the weights that favour it."""

    #: Of the mean's scaled columns and the residuals: as they are, and within groups.
    products: Array
    products_within: Array
    weights: Array
    #: How many rows are at the corner, in whole or part.
    n_near: Array


class _Fit(NamedTuple):
    coefficients: Array
    #: The weighted squares of its residuals, and by how many times those of least squares exceed them.
    squares: float
    gain: float

    @classmethod
    def of(cls, products: Array) -> "_Fit":
        precision = products[:-1, :-1] + RIDGE * products.trace() * np.eye(len(products) - 1)
        coefficients = np.linalg.lstsq(precision, products[:-1, -1])[0]
        squares = max(products[-1, -1] - products[-1, :-1] @ coefficients, np.finfo(float).tiny)
        return cls(coefficients, squares, products[-1, -1] / squares)


def _extreme(rows: Array) -> Array:
    """As many of them as there are columns, each the farthest from the span of those before it."""
    return np.asarray(rows[linalg.qr(rows.T, mode="r", pivoting=True)[1][: rows.shape[1]]])


def _corners(index: int, start: Start, chunk: Chunk) -> Array:
    design = start.submodel.observe(chunk, index).designs[DISPERSION].fixed
    rows = design @ start.predictors[DISPERSION].group.matrix
    return _extreme(rows) if len(rows) else rows


def _scaled_columns(start: Start, observed: Observed) -> Array:
    """Those of the mean's fixed terms, and then what least squares left, a row each."""
    values, trials, designs = observed
    mean = designs[MEAN]
    residuals = (
        start.submodel.family.linearise(values, trials) - mean.offset - mean.fixed @ start.coefficients
    )
    return np.vstack([start.fixed.forward.T @ mean.fixed.T, residuals / start.unit])


def _sums(model: Model, index: int, start: Start, corners: Array, chunk: Chunk) -> _Sums:
    observed = start.submodel.observe(chunk, index)
    designs = observed.designs
    columns = _scaled_columns(start, observed)
    within = columns
    for groups, own in model.groupings(chunk, index):
        stacked = np.ascontiguousarray(np.vstack([designs[MEAN].random.T[own], within]))
        split_off(stacked, len(own), groups, int(groups.max(initial=0)) + 1)
        within = stacked[len(own) :]
    # One at a corner, and zero at the others.
    rows = designs[DISPERSION].fixed @ start.predictors[DISPERSION].group.matrix
    nearness = np.clip(np.linalg.solve(corners.T, rows.T), 0, 1)
    row_weights = chunk.weights[chunk.responses[index].subject]
    weights = np.exp(_FAVOUR * (nearness - 1)) * row_weights
    return _Sums(
        np.array([(columns * own) @ columns.T for own in weights]),
        np.array([(within * own) @ within.T for own in weights]),
        weights.sum(axis=1),
        nearness @ row_weights,
    )


def _group_means(model: Model, index: int, start: Start, chunk: Chunk) -> list[Array]:
    """Of the residuals, for each level that feeds the mean."""
    residuals = _scaled_columns(start, start.submodel.observe(chunk, index))[-1]
    means = []
    for groups, _ in model.groupings(chunk, index):
        sizes = np.bincount(groups)
        means.append(group_sums(residuals, groups, len(sizes))[sizes > 0] / sizes[sizes > 0])
    return means


def has_odd_groups(model: Model, index: int, start: Start, study: Study) -> bool:
    """Whether the dispersion is random, and some groups are so far from the rest that it may explain them."""
    dispersion = start.submodel.predictors.get(DISPERSION)
    if dispersion is None or not len(dispersion.effects):
        return False
    for parts in zip(*study.run(_group_means, model, index, start), strict=True):
        means = np.concatenate(parts)
        squares = np.square(means - np.median(means))
        if squares.mean() > _ODD * _NORMAL_TAILS * np.median(squares):
            return True
    return False


def favourites(model: Model, index: int, start: Start, study: Study) -> list[Favourite]:
    """One for each corner, the most promising first; or none, if the corners agree about the mean."""
    dispersion = start.predictors.get(DISPERSION)
    if dispersion is None or dispersion.group.matrix.shape[1] < 2 or start.serial:
        return []
    corners = _extreme(np.vstack(study.run(_corners, index, start)))
    sums = _Sums(*added(study.run(_sums, model, index, start, corners)))
    n_coefficients = start.fixed.forward.shape[1]
    found = []
    for corner in np.flatnonzero(sums.n_near >= _FEWEST_ROWS * n_coefficients):
        pooled = _Fit.of(sums.products[corner])
        within = _Fit.of(sums.products_within[corner])
        # The scaled columns are orthonormal, and the residuals orthogonal to them.
        sds = np.full(
            len(corners), np.hypot(start.residual_sd / start.unit, linalg.norm(pooled.coefficients))
        )
        sds[corner] = np.sqrt(within.squares / sums.weights[corner])
        changes = [start.auxiliary_changes(sd)[0] for sd in sds]
        favourite = Favourite(pooled.coefficients, np.linalg.solve(corners, changes))
        found.append((max(pooled.gain, within.gain), favourite))
    found.sort(key=lambda pair: -pair[0])
    return [favourite for _, favourite in found[:_MOST_STARTS]] if found and found[0][0] > _CONFLICT else []
