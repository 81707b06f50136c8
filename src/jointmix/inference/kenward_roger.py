"""Kenward and Roger's covariance of a linear model's fixed effects, in its first-order form.

Let V change by D along one standard error in an independent direction of the variance parameters. The
covariance Φ becomes Φ + 2 Φ Σ (Q - P Φ P) Φ, summed over those directions, where P = Xᵀ V⁻¹ D V⁻¹ X and
Q = Xᵀ V⁻¹ D V⁻¹ D V⁻¹ X. V's second derivatives are left out, so no parameterisation changes the result.

The standard errors come from the expected information where V is a sum of variance components, as in
pbkrtest; and under `residual` or `dispersion` from the observed information, as in mmrm.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, added
from jointmix.estimation.fitting import Solution
from jointmix.inference.linear_changes import with_dispersion_changes
from jointmix.inference.variance_sums import (
    Part,
    moved_columns,
    moves_of,
    parts_of,
    random_sums,
    root_of_inverse,
)
from jointmix.inference.whitening import root_of
from jointmix.inference.working_model import WorkingModel, scaled_factor
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.parameters import values_at
from jointmix.likelihood.rows import Rows
from jointmix.models.chunks import Chunk
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model

_CELLS_AT_ONCE = 4_000_000


class _Sums(NamedTuple):
    #: P for each direction, and the sum of Q.
    once: Array
    twice: Array


def _pair_sums(factor: Array, moves: Array, part: Part) -> tuple[Array, Array]:
    """P for each move of Λ, and Q for each pair of moves."""
    rows = part.rows
    weights = part.weights[rows.subjects, None]
    size = rows.fixed.shape[1]
    whitened = rows.whitened(factor, rows.fixed)
    moved = np.hstack([np.empty((len(whitened), 0)), *moved_columns(rows, moves, whitened)])
    weighted = (moved * weights).T
    pairs = (weighted @ rows.whitened(factor, moved)).reshape(len(moves), size, len(moves), size)
    return (weighted @ whitened).reshape(len(moves), size, size), pairs.swapaxes(1, 2)


def _by_expected_information(estimates: Estimates, solution: Solution, cov: Array) -> _Sums:
    """The directions mix the moves of Λ with the scale of V as a whole, for which Q - P Φ P is zero."""
    model = estimates.model
    pool = solution.objective.pool
    parts = parts_of(model, solution)
    moves = moves_of(model)
    factor = scaled_factor(model, estimates.natural)
    random = random_sums(pool, factor, moves, parts)
    once, pairs = added(pool.run(partial(_pair_sums, factor, moves), parts))
    on_mean = np.linalg.inv(cov)
    relative = cov @ once
    on_moves = random.information(moves) - np.tensordot(pairs, cov, 2)
    on_moves += np.einsum("aij,bji->ab", relative, relative) / 2
    across = (np.tensordot(moves, random.expected, 2) - np.tensordot(once, cov, 2))[:, None] / 2
    on_scale = np.full((1, 1), (estimates.counts["weighted_responses"] - len(cov)) / 2)
    errors = root_of_inverse(np.block([[on_moves, across], [across.T, on_scale]]))
    steps, scales = errors[:, :-1], errors[:, -1]
    twice = np.tensordot(steps.T @ steps, pairs, 2) + 2 * np.tensordot(scales @ steps, once, 1)
    return _Sums(
        np.tensordot(errors, np.concatenate([once, on_mean[None]]), 1), twice + scales @ scales * on_mean
    )


def _noise_changes(rows: Rows, natural: Array, steps: Array, columns: Array) -> Array:
    """The residuals' part of D times the columns, for natural steps: (rows, steps, columns)."""
    if rows.series:
        series = rows.series[0]
        return series.at(natural).changed(columns, steps[:, series.parameters])
    (log_sd,) = rows.log_sds
    return np.asarray(2 * (log_sd.design @ steps[:, log_sd.parameters].T)[:, :, None] * columns[:, None])


def _effect_moves(model: Model, natural: Array, steps: Array) -> Iterator[Array]:
    factor = scaled_factor(model, natural)
    for step in steps:
        half = np.linalg.solve(model.effect_scaling, values_at(step, model.effects.indices)) @ factor.T
        yield half + half.T


def _step_sums(
    model: Model, working: Array, steps: Array, chunk: Chunk, block: Block, state: BlockState
) -> _Sums:
    natural = model.parameters.at(working).natural
    factor = scaled_factor(model, natural)
    rows = WorkingModel.of(model, working, chunk, block, state, mean_only=True)
    size = model.fixed_effects.n_fixed
    weights = chunk.weights[rows.subjects, None]
    whitened = rows.whitened(factor, np.ascontiguousarray(rows.fixed[:, :size]))
    once = []
    twice = np.zeros((size, size))
    n_batches = min(1 + len(steps) * whitened.size // _CELLS_AT_ONCE, len(steps))
    for some in np.array_split(steps, n_batches):
        moved = _noise_changes(block.rows, natural, some, whitened)
        moves = np.array(list(_effect_moves(model, natural, some)))
        for place, of_effects in enumerate(moved_columns(rows, moves, whitened)):
            moved[:, place] += of_effects
        flat = moved.reshape(len(moved), -1)
        weighted = flat * weights
        once.append((weighted.T @ whitened).reshape(len(some), size, size))
        twice += weighted.reshape(-1, size).T @ rows.whitened(factor, flat).reshape(-1, size)
    return _Sums(np.concatenate(once), twice)


def _by_observed_information(estimates: Estimates, solution: Solution) -> _Sums:
    objective = solution.objective
    own = slice(estimates.model.fixed_effects.n_fixed, None)
    steps = (estimates.jacobian[:, own] @ root_of(estimates.cov[own, own])).T
    work = partial(_step_sums, estimates.model, estimates.working, steps)
    return _Sums(*added(objective.pool.run(work, objective.chunks, objective.blocks, solution.at.states)))


def adjusted(estimates: Estimates, solution: Solution) -> Estimates:
    """From those of a REML fit with the plain covariance."""
    model = estimates.model
    size = model.fixed_effects.n_fixed
    plain = estimates.cov[:size, :size]
    if not size:
        once, twice = np.zeros((0, 0, 0)), plain
    elif model.submodels[0].spec.plain_noise:
        once, twice = _by_expected_information(estimates, solution, plain)
    else:
        once, twice = _by_observed_information(estimates, solution)
    cov = estimates.cov.copy()
    added_part = plain @ (twice - (once @ plain @ once).sum(axis=0)) @ plain
    cov[:size, :size] += added_part + added_part.T
    changes = with_dispersion_changes(model, solution, estimates.cov, plain @ once @ plain)
    return replace(estimates, cov=cov, expected_cov=estimates.cov, cov_changes=changes)
