"""Whether one model's random effects can give the rows every covariance that another's can.

The covariance of the rows' predictors is linear in that of the effects. Inner products between its basis
matrices need only sums within groups, so a projection decides this, whatever the terms are called.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.inference.forms import Form, paired_submodels
from jointmix.models.least_squares import bracket_triangles
from jointmix.models.model import Model
from jointmix.models.predictor import FRAILTY, Predictor

# Shares of a squared length, and of the largest eigenvalue, that are only rounding.
_LEFT_OVER, _NO_VARIANCE = 1e-10, 1e-7


class _Owner(NamedTuple):
    """The effects that a level gives a predictor, with their design for standardised effects."""

    #: The submodel's number, and the predictor's role.
    rows: tuple[int, str]
    groups: Array
    effects: Array
    design: Array


class _Fed(NamedTuple):
    """A predictor, with its random design and groups on some rows. Two models name those `rows` alike."""

    rows: tuple[int, str]
    predictor: Predictor
    design: Array
    groups: dict[str, Array]


def _fed(form: Form, places: Sequence[int]) -> list[_Fed]:
    """In the order of the effects. `places` numbers the submodels."""
    found = [
        _Fed((place, role), predictor, designs[role].random, groups)
        for place, submodel, (designs, groups) in zip(
            places, form.model.submodels, form.responses, strict=True
        )
        for role, predictor in submodel.predictors.items()
    ]
    return found + [
        _Fed((0, f"{FRAILTY} of {hazard.name}"), hazard.frailty, rows.frailty, rows.groups)
        for hazard, rows in zip(form.model.hazards, form.events, strict=True)
        if hazard.frailty
    ]


def _scaling(form: Form) -> Array:
    """Makes effects on orthonormal designs into the user's. Made-up rows need another than the fit's."""
    pairs = [
        (triangle, len(one.design))
        for one in _fed(form, range(len(form.responses)))
        for triangle in bracket_triangles(one.predictor, one.design)
    ]
    return form.model.effects.scaling([triangle for triangle, _ in pairs], [count for _, count in pairs])


def _owners(form: Form, scaling: Array, places: list[int]) -> list[_Owner]:
    """`places` numbers the submodels' rows alike in both models."""
    found = []
    for fed, level in itertools.product(_fed(form, places), form.model.levels):
        if len(columns := level.columns_in(fed.predictor)):
            own = fed.predictor.effects[columns]
            design = fed.design[:, columns] @ scaling[np.ix_(own, own)]
            found.append(_Owner(fed.rows, fed.groups[level.name], own, design))
    return found


def _basis(model: Model) -> Array:
    """A column for each free variance or covariance: the symmetric matrix that has only it, flattened."""
    rows, columns = np.nonzero(np.tril(model.effects.free))
    basis = np.zeros((*model.effects.free.shape, len(rows)))
    basis[rows, columns, np.arange(len(rows))] = basis[columns, rows, np.arange(len(rows))] = 1.0
    return basis.reshape(-1, len(rows))


def _inner_products(mine: list[_Owner], theirs: list[_Owner], my_basis: Array, their_basis: Array) -> Array:
    """Two rows covary in both models only within a cell: a group of mine and a group of theirs."""
    pairs = [(one, other) for one, other in itertools.product(mine, theirs) if one.rows == other.rows]
    n_mine, n_theirs = (sum(len(one.effects) for one in owners) for owners in (mine, theirs))
    stride = 1 + max(int(other.groups.max(initial=0)) for other in theirs)
    cells, sums = [], []
    for one, other in pairs:
        seen, cell = np.unique(one.groups * stride + other.groups, return_inverse=True)
        cells.append(seen)
        sums.append(
            np.hstack(
                [group_sums(column[:, None] * other.design, cell, len(seen)) for column in one.design.T]
            )
        )
    products = np.zeros((n_mine, n_theirs, n_mine, n_theirs))
    # Only owners that feed different predictors have covariances between them.
    for a, b in itertools.product(range(len(pairs)), repeat=2):
        if a == b or pairs[a][0].rows != pairs[b][0].rows:
            _, in_a, in_b = np.intersect1d(cells[a], cells[b], assume_unique=True, return_indices=True)
            effects = [owner.effects for owner in (*pairs[a], *pairs[b])]
            products[np.ix_(*effects)] = (sums[a][in_a].T @ sums[b][in_b]).reshape(list(map(len, effects)))
    return np.asarray(my_basis.T @ products.transpose(0, 2, 1, 3).reshape(n_mine**2, -1) @ their_basis)


def rank_of(cov: Array) -> int:
    values = np.linalg.eigvalsh(cov)
    return int((values > _NO_VARIANCE * values.max(initial=0)).sum())


class CovarianceMap(NamedTuple):
    """From the covariance of the smaller model's standardised effects to that of the larger's."""

    matrix: Array
    small_scaling: Array
    large_scaling: Array

    def __call__(self, cov: Array) -> Array:
        return np.asarray((self.matrix @ cov.ravel()).reshape(self.large_scaling.shape))

    @property
    def interior(self) -> Array:
        """The image of a covariance that is not singular."""
        return self(np.eye(len(self.small_scaling)))


def _stays_positive(found: CovarianceMap, small: Model) -> bool:
    """Tried on single effects, and on the sums and differences of those that may be correlated."""
    unit = np.eye(len(found.small_scaling))
    for one, other in zip(*np.nonzero(small.effects.free), strict=True):
        direction = unit[one] + np.sign(one - other) * unit[other]
        values = np.linalg.eigvalsh(found(np.outer(direction, direction)))
        if values[0] < -_NO_VARIANCE * values[-1]:
            return False
    return True


def covariance_map(small: Form, large: Form, absorbed: bool) -> CovarianceMap | None:
    """None if the larger cannot give a covariance of the smaller, unless its residuals `absorbed` it."""
    my_scaling = _scaling(small)
    their_scaling = _scaling(large)
    mine = _owners(small, my_scaling, paired_submodels(small.model, large.model))
    theirs = _owners(large, their_scaling, list(range(len(large.responses))))
    if not mine or absorbed:
        return CovarianceMap(np.zeros((their_scaling.size, my_scaling.size)), my_scaling, their_scaling)
    if not theirs:
        return None
    my_basis = _basis(small.model)
    their_basis = _basis(large.model)
    lengths = _inner_products(mine, mine, my_basis, my_basis).diagonal()
    between = _inner_products(theirs, mine, their_basis, my_basis)
    within = _inner_products(theirs, theirs, their_basis, their_basis)
    scales = np.sqrt(within.diagonal())[:, None] + 1e-300
    solved = np.linalg.lstsq(within / scales / scales.T, between / scales, rcond=1e-13)[0] / scales
    if (lengths - (between * solved).sum(axis=0) > _LEFT_OVER * lengths).any():
        return None
    matrix = their_basis @ solved @ (my_basis / my_basis.sum(axis=0)).T
    found = CovarianceMap(matrix, my_scaling, their_scaling)
    return found if _stays_positive(found, small.model) else None
