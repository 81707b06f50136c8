"""What the degrees of freedom of a GLMM that is not linear need: how its variances vary, and fall short.

Both come from the working linear model. With J the information on the variances, they vary by J⁻¹, as in
Satterthwaite's rule. Maximum likelihood leaves them short by J⁻¹ g, where g is the score that REML adds.
And the covariance of the fixed effects leaves out that the variances were estimated.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jointmix.arrays import Array, added
from jointmix.estimation.fitting import Solution
from jointmix.inference.whitening import in_shares, root_of, symmetric_power
from jointmix.inference.working_model import WorkingModel, fixed_directions, scaled_factor
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model

# With this many groups for each fixed effect, the rule would widen an interval by under 0.4%.
_AMPLE_GROUPS = 300
# As shares of a typical group's variance: what keeps Λ positive definite, and the step of a difference.
_FLOOR, _STEP = 1e-5, 1e-6
# How firmly a variance that is pressed against zero counts as known. Chosen in benchmarks/levels.py.
_FIRMNESS = 2.0
_LEAST_RATIO = 1e-3
_TINY = 1e-12


class _FixedSums(NamedTuple):
    """Weighted sums over rows. A *move* is a direction in which Λ is free, and V changes by D along it."""

    #: Xᵀ V⁻¹ X.
    information: Array
    #: For each move, Xᵀ V⁻¹ D V⁻¹ X, by which that falls.
    falls: Array


class _RandomSums(NamedTuple):
    """Weighted sums over groups."""

    #: The groups' own blocks of Zᵀ V⁻¹ Z, and their slopes along each move.
    expected: Array
    expected_slopes: Array
    #: The squares of the groups' scores for their effects, whose expectation that is.
    squares: Array
    #: By effect.
    n_groups: Array


def has_ample_groups(model: Model, counts: dict[str, Any]) -> bool:
    fewest = counts["weighted_subjects"] if model.nested else min(counts["groups"].values())
    return bool(fewest >= _AMPLE_GROUPS * fixed_directions(model).shape[1])


def _moves(model: Model) -> Array:
    rows, columns = np.nonzero(np.tril(model.effects.free))
    moves = np.zeros((len(rows), *model.effects.free.shape))
    moves[np.arange(len(rows)), rows, columns] = moves[np.arange(len(rows)), columns, rows] = 1.0
    return moves


def _by_factor(structure: Structure, values: Array) -> list[Array]:
    """From a row for each effect of each group to (groups, effects, ...) for each factor."""
    parts = zip(np.split(values, structure.starts[1:-1]), structure.n_groups, structure.sizes, strict=True)
    return [part.reshape(count, size, *values.shape[1:]) for part, count, size in parts]


def _expected(rows: WorkingModel, group_weights: list[Array], covariance: Array) -> Array:
    """With Λ = F Fᵀ, a group's block of Fᵀ Zᵀ V⁻¹ Z F is I less the posterior covariance of its z."""
    assert rows.structure is not None
    factor = np.linalg.cholesky(covariance)
    posteriors = Precision(rows.structure, np.dot(rows.random, factor), rows.curvatures).covariances()
    explained = [
        np.tensordot(weights, np.eye(cov.shape[1]) - cov, 1)
        for weights, cov in zip(group_weights, posteriors, strict=True)
    ]
    inverse = np.linalg.inv(factor)
    return np.asarray(inverse.T @ block_diag(*explained) @ inverse)


def _moved(rows: WorkingModel, moves: Array, columns: Array) -> Iterator[Array]:
    """D times the columns, where D = Z E Zᵀ for each move E."""
    if rows.structure is not None:
        shared = rows.structure.to_effects(rows.random, columns)
        for move in moves[:, rows.effects[:, None], rows.effects]:
            yield rows.structure.to_rows(np.dot(rows.random, move), shared)


def _fixed_sums(rows: WorkingModel, weights: Array, factor: Array, moves: Array, within: Array) -> _FixedSums:
    whitened = rows.whitened(factor, rows.fixed)
    weighted = (whitened * weights[rows.subjects, None]).T
    falls = [weighted @ moved for moved in _moved(rows, moves, whitened)]
    return _FixedSums(within + weighted @ rows.fixed, np.reshape(falls, (len(moves), *within.shape)))


def _twice_moved(factor: Array, moves: Array, chunk: Chunk, rows: WorkingModel) -> Array:
    """The sum over these moves of Xᵀ V⁻¹ D V⁻¹ D V⁻¹ X."""
    total = np.zeros((rows.fixed.shape[1],) * 2)
    for moved in _moved(rows, moves, rows.whitened(factor, rows.fixed)):
        total += (moved * chunk.weights[rows.subjects, None]).T @ rows.whitened(factor, moved)
    return total


def _random_sums(
    rows: WorkingModel, weights: Array, factor: Array, moves: Array, scores: Array
) -> _RandomSums:
    structure, row_weights = rows.structure, weights[rows.subjects]
    assert structure is not None
    effect_weights = np.empty(structure.n_effects)
    effect_weights[structure.index] = row_weights[:, None]
    group_weights = [part[:, 0] for part in _by_factor(structure, effect_weights)]
    n_groups = np.repeat([part.sum() for part in group_weights], structure.sizes)
    squares = block_diag(*(part.T @ part for part in _by_factor(structure, np.sqrt(effect_weights) * scores)))

    moves = moves[:, rows.effects[:, None], rows.effects]
    covariance = (factor @ factor.T)[np.ix_(rows.effects, rows.effects)]
    precisions = (row_weights * rows.curvatures) @ np.square(rows.random) / n_groups
    typical = covariance.diagonal() + 1 / np.maximum(precisions, _TINY)
    covariance += np.diag(_FLOOR * typical)
    expected = _expected(rows, group_weights, covariance)
    steps = _STEP * (moves * np.sqrt(np.outer(typical, typical))).max(axis=(1, 2))
    slopes = np.array(
        [
            (_expected(rows, group_weights, covariance + step * move) - expected) / step
            for step, move in zip(steps, moves, strict=True)
        ]
    )
    places = np.argsort(rows.effects)
    in_model_order = np.ix_(places, places)
    return _RandomSums(
        expected[in_model_order],
        slopes[:, places[:, None], places],
        squares[in_model_order],
        n_groups[places],
    )


def _sums(
    model: Model, working: Array, chunk: Chunk, block: Block, state: State
) -> tuple[WorkingModel, tuple[_FixedSums, _RandomSums]]:
    rows = WorkingModel.of(model, working, chunk, block, state)
    factor, moves = scaled_factor(model, model.parameters.at(working).natural), _moves(model)
    few, within = rows.sketched(chunk.weights)
    fixed = _fixed_sums(few, chunk.weights, factor, moves, within)
    if rows.structure is None:
        return few, (fixed, _RandomSums(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0)), np.zeros(0)))
    scores = rows.structure.to_effects(rows.random, rows.slopes)
    return few, (fixed, _random_sums(few, chunk.weights, factor, moves, scores))


def _held_at_zero(sums: _RandomSums, covariance: Array, moves: Array) -> Array:
    """Information to add where groups differ by less than their noise.

    The estimate then stays at zero whatever chance does, so it neither varies nor falls short. Without
    this, tests would hardly ever reject when the true variance is small.
    """
    free = moves.any(axis=0)
    root, inverse_root = (symmetric_power(sums.expected * free, power) for power in (0.5, -0.5))
    root /= np.sqrt(sums.n_groups)
    # Groups' spread over their noise, where that is below one; otherwise it is one plus their reliability.
    ratios, axes = np.linalg.eigh(
        root @ covariance @ root + inverse_root @ (sums.squares * free) @ inverse_root
    )
    pressures = _FIRMNESS * np.maximum(1 / np.maximum(ratios, _LEAST_RATIO) - 1, 0)
    pressed = root @ (axes * pressures) @ axes.T @ root * np.sqrt(sums.n_groups) @ moves
    return np.asarray(np.tensordot(pressed, pressed, ([1, 2], [2, 1])) / 2)


def _root_of_inverse(information: Array) -> Array:
    """Its rows are one standard error in each independent direction."""
    scales = np.sqrt(np.maximum(information.diagonal(), _TINY))
    return np.asarray(symmetric_power(information / np.outer(scales, scales), -0.5) / scales)


def changes_and_shortfall(model: Model, solution: Solution, cov: Array, n_rows: float) -> tuple[Array, Array]:
    """`Estimates.cov_changes` and `Estimates.cov_shortfall`."""
    at, objective, moves = solution.at, solution.objective, _moves(model)
    rows, parts = objective.pool.step(
        partial(_sums, model, at.working), objective.chunks, objective.blocks, at.states
    )
    fixed = _FixedSums(*added(part[0] for part in parts))
    random = _RandomSums(*added(part[1] for part in parts))

    factor, falls = scaled_factor(model, objective.natural(at.working)), fixed.falls
    on_variances = -np.tensordot(random.expected_slopes, moves, ([1, 2], [1, 2])) / 2
    on_variances = (on_variances + on_variances.T) / 2 + _held_at_zero(random, factor @ factor.T, moves)
    if model.submodels[0].family.dispersions:
        # A dispersion frees the scale of V as a whole.
        across = np.tensordot(moves, random.expected, 2)[:, None] / 2
        on_variances = np.block([[on_variances, across], [across.T, np.full((1, 1), n_rows / 2)]])
        falls = np.concatenate([falls, fixed.information[None]])
    errors, inverse = _root_of_inverse(on_variances), symmetric_power(fixed.information, -1)
    falls = np.tensordot(errors, falls, 1)
    biases = np.tensordot(falls, inverse, 2) / 2

    # Weighting by estimated variances adds Kackar and Harville's term, which the scale of V has no part in.
    # It counts twice, as in Kenward and Roger's rule: the plug-in covariance is also biased by that much.
    steps = errors[:, : len(moves)]
    twice = objective.pool.run(
        partial(_twice_moved, factor, np.tensordot(steps, moves, 1)), objective.chunks, rows
    )
    once = np.tensordot(steps, fixed.falls, 1)
    shortfall = np.tensordot(biases, falls, 1) + 2 * (sum(twice) - (once @ inverse @ once).sum(axis=0))

    # The fit's covariance changes by the same shares as the working model's.
    directions, root = fixed_directions(model), root_of(cov)
    carrier = (root @ in_shares(root, directions, fixed.information))[
        : np.count_nonzero(directions.any(axis=1))
    ]
    shortfall = carrier @ shortfall @ carrier.T
    return carrier @ falls @ carrier.T, (shortfall + shortfall.T) / 2
