"""Laplace's expansion about the joint mode: the derivatives of its value, and its next term.

The value is Σ f − |u|² / 2 − log |H| / 2, where f is a row's log density. K = C H⁻¹ Cᵀ is the covariance of
the rows' random predictors.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.joint_mode import JointMode
from jointmix.likelihood.sparse import random_signs, weigh

# The double sum in the next term is estimated from this many fixed draws.
_DRAWS = 16


class _Profile(NamedTuple):
    """For stacked columns X: W X times the rows' weights in the likelihood, and X - C H⁻¹ Cᵀ W X.

    `weighted.T @ residual` is their information once the effects are profiled out.
    """

    weighted: Array
    residual: Array


def _scores(
    mode: JointMode, by_predictor: Array, by_loading: Array, row_contributions: Indices, n_contributions: int
) -> Array:
    """From the derivatives in the rows' predictors, and in C apart from its part in those."""
    moved = by_predictor[:, : mode.layout.n_random].reshape(-1, 1) * mode.effects[mode.structure.index]
    by_loading = mode.by_row(by_loading + moved)
    scores = np.empty((n_contributions, len(mode.layout.elements)))
    for element, (column, place, predictor) in enumerate(mode.layout.elements.tolist()):
        factor = by_loading[:, predictor, place - 1] if place else by_predictor[:, predictor]
        design = mode.layout.design[column]
        scores[:, element] = (
            design @ factor if n_contributions == 1 else np.bincount(row_contributions, design * factor)
        )
    return scores


def stationary_scores(mode: JointMode, row_contributions: Indices, n_contributions: int) -> Array:
    """Of a value that is stationary in the rows' slopes and weights: (contributions, elements)."""
    by_loading = -weigh(mode.rows.weights, mode.precision.solved_rows)
    return _scores(mode, mode.rows.slopes, by_loading, row_contributions, n_contributions)


def element_scores(mode: JointMode, row_contributions: Indices, n_contributions: int) -> Array:
    """The exact gradient of each contribution's value: (contributions, elements)."""
    assert mode.around is not None
    rows = mode.rows
    # -log|H| / 2 changes with the weights W: directly with each predictor, and as the mode shifts.
    direct = np.einsum("japq,jpq->ja", mode.around.third(), mode.precision.row_covariances(rows.n_random)) / 2
    shift = mode.precision.solve(mode.to_effects(direct[:, : rows.n_random].ravel()))
    through_mode = np.einsum("jap,jp->ja", rows.bends, mode.by_row(mode.to_rows(shift)))
    by_loading = rows.stacked_slopes[:, None] * shift[mode.structure.index]
    by_loading -= weigh(rows.weights, mode.precision.solved_rows)
    return _scores(mode, rows.slopes + direct + through_mode, by_loading, row_contributions, n_contributions)


def _stacked_design(mode: JointMode, elements: Array) -> Array:
    """(stacked, elements): each element's column in the lines of its predictor, and zero in the others."""
    design = mode.layout.design
    stacked = np.zeros((design.shape[1], mode.layout.n_random, len(elements)))
    bounds = np.searchsorted(elements["predictor"], np.arange(mode.layout.n_random + 1))
    for predictor in range(mode.layout.n_random):
        own = slice(bounds[predictor], bounds[predictor + 1])
        stacked[:, predictor, own] = design[elements["column"][own]].T
    return stacked.reshape(len(mode.loadings), len(elements))


def _loading_columns(mode: JointMode, elements: Array) -> Array:
    """For each of these elements in the loadings, with D the derivative of C in it: D u + C Dᵀ f′."""
    design = _stacked_design(mode, elements)
    index = mode.structure.index[:, elements["place"] - 1]
    cells = index * len(elements) + np.arange(len(elements))
    pulls = np.bincount(
        cells.ravel(), (design * mode.rows.stacked_slopes[:, None]).ravel(), len(mode.effects) * len(elements)
    )
    return np.asarray(mode.to_rows(pulls.reshape(len(mode.effects), -1)) + design * mode.effects[index])


def _profiled(mode: JointMode, columns: Array, row_weights: Array) -> _Profile:
    weighted = weigh(mode.rows.weights, columns)
    residual = mode.to_rows(-mode.precision.solve(mode.to_effects(weighted)))
    residual += columns
    if (row_weights != 1).any():
        weighted *= np.repeat(row_weights, mode.layout.n_random)[:, None]
    return _Profile(weighted, residual)


def hessian_guess(mode: JointMode, row_weights: Array) -> Array:
    """In the elements of the random predictors, and zero in the others.

    Between the loadings it is the average of the observed and expected information, which needs none of the
    traces that make either one dear.
    """
    elements = mode.layout.elements
    guessed = elements["predictor"] < mode.layout.n_random
    of_fixed = np.flatnonzero(guessed & (elements["place"] == 0))
    of_loadings = np.flatnonzero(guessed & (elements["place"] > 0))
    fixed = _profiled(mode, _stacked_design(mode, elements[of_fixed]), row_weights)
    loadings = _profiled(mode, _loading_columns(mode, elements[of_loadings]), row_weights)
    across = loadings.weighted.T @ fixed.residual
    information = np.zeros((len(elements), len(elements)))
    information[of_fixed[:, None], of_fixed] = fixed.weighted.T @ fixed.residual
    information[of_loadings[:, None], of_fixed] = across
    information[of_fixed[:, None], of_loadings] = across.T
    information[of_loadings[:, None], of_loadings] = loadings.weighted.T @ loadings.residual / 2
    return -information


def next_term(mode: JointMode, n_draws: int = _DRAWS) -> float:
    """It estimates Laplace's error, from three sums: f⁗ K K / 8, (f‴ K) K (f‴ K) / 8 and f‴ K K K f‴ / 12.

    The last is over all pairs of rows. Two of its K's are estimated by products of draws of covariance K.
    """
    assert mode.around is not None
    n_random = mode.layout.n_random
    own = mode.precision.row_covariances(n_random)
    third = mode.around.third()[:, :n_random]
    fourth = mode.around.fourth()
    signs = random_signs(np.random.default_rng(0), len(mode.effects), n_draws)
    draws = mode.by_row(mode.to_rows(mode.precision.coloured(signs)))
    products = draws[:, :, None] * np.roll(draws, 1, axis=2)[:, None]
    pairs = np.concatenate([own[..., None], products], axis=3)
    pulls = mode.to_effects(np.einsum("japq,jpqd->jad", third, pairs).reshape(len(mode.loadings), -1))
    within, *between = (pulls * mode.precision.solve(pulls)).sum(axis=0)
    quartic = np.einsum("jpqrs,jpq,jrs->", fourth, own, own)
    return float(quartic / 8 + within / 8 + np.mean(between) / 12)
