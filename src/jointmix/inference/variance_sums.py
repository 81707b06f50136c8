"""Sums over the rows and groups of a working model, which tell how its covariance V depends on Λ."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, added, bounds_of
from jointmix.estimation.fitting import Solution
from jointmix.estimation.pool import Held, Pool
from jointmix.inference.whitening import symmetric_power
from jointmix.inference.working_model import WorkingModel
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model

# As shares of a typical group's variance: what keeps Λ positive definite, and the step of a difference.
_FLOOR, _STEP = 1e-5, 1e-6
_TINY = 1e-12
_NO_CURVATURE = 1e-200


class Part(NamedTuple):
    """Some subjects' rows, and their weights."""

    rows: WorkingModel
    weights: Array
    #: The information in further rows, which no effect reaches.
    within: Array
    #: For each effect of each group.
    scores: Array


class FixedSums(NamedTuple):
    """Weighted sums over rows. A *move* is a direction in which Λ is free, and V changes by D along it."""

    #: Xᵀ V⁻¹ X.
    information: Array
    #: For each move, Xᵀ V⁻¹ D V⁻¹ X, by which that falls.
    falls: Array
    #: The same for each stretch, and the stretches' cross-products.
    stretched_falls: Array
    stretch_products: Array


class RandomSums(NamedTuple):
    """Weighted sums over groups."""

    #: The groups' own blocks of Zᵀ V⁻¹ Z, and their slopes along each move.
    expected: Array
    expected_slopes: Array
    #: The squares of the groups' scores for their effects, whose expectation that is.
    squares: Array
    #: By effect.
    n_groups: Array

    def information(self, moves: Array) -> Array:
        """The expected information on these moves, if the fixed effects are known."""
        found = -np.tensordot(self.expected_slopes, moves, ([1, 2], [1, 2])) / 2
        return np.asarray((found + found.T) / 2)


def moves_of(model: Model) -> Array:
    rows, columns = np.nonzero(np.tril(model.effects.free))
    moves = np.zeros((len(rows), *model.effects.free.shape))
    moves[np.arange(len(rows)), rows, columns] = moves[np.arange(len(rows)), columns, rows] = 1.0
    return moves


def _by_factor(structure: Structure, values: Array) -> list[Array]:
    """From a row for each effect of each group to (groups, effects, ...) for each factor."""
    parts = zip(np.split(values, structure.starts[1:-1]), structure.n_groups, structure.sizes, strict=True)
    return [part.reshape(count, size, *values.shape[1:]) for part, count, size in parts]


def _block_diagonal(blocks: list[Array]) -> Array:
    """SciPy's takes longer than all the rest of a chunk's sums over groups."""
    bounds = bounds_of(np.array([len(block) for block in blocks]))
    matrix = np.zeros((bounds[-1], bounds[-1]))
    for block, start, end in zip(blocks, bounds, bounds[1:], strict=False):
        matrix[start:end, start:end] = block
    return matrix


def _expected(rows: WorkingModel, group_weights: list[Array], covariance: Array) -> Array:
    """With Λ = F Fᵀ, a group's block of Fᵀ Zᵀ V⁻¹ Z F is I less the posterior covariance of its z."""
    assert rows.structure is not None
    factor = np.linalg.cholesky(covariance)
    posteriors = Precision(rows.structure, np.dot(rows.random, factor), rows.curvatures).covariances()
    explained = [
        (np.eye(cov.shape[1]) - cov).T @ weights
        for weights, cov in zip(group_weights, posteriors, strict=True)
    ]
    inverse = np.linalg.inv(factor)
    return np.asarray(inverse.T @ _block_diagonal(explained) @ inverse)


def moved_columns(rows: WorkingModel, moves: Array, columns: Array) -> Iterator[Array]:
    """D times the columns, where D = Z E Zᵀ for each move E."""
    if rows.structure is not None:
        shared = rows.structure.to_effects(rows.random, columns)
        for move in moves[:, rows.effects[:, None], rows.effects]:
            yield rows.structure.to_rows(np.dot(rows.random, move), shared)


def _stretched(rows: WorkingModel, stretches: Array, columns: Array) -> Iterator[Array]:
    """D times the columns, where D is W⁻¹ times each of these columns of `stretches`."""
    for stretch in stretches.T:
        yield columns * (stretch / np.maximum(rows.curvatures, _NO_CURVATURE))[:, None]


def fixed_sums(factor: Array, moves: Array, part: Part) -> FixedSums:
    rows, weights, within, _ = part
    row_weights = weights[rows.subjects, None]
    whitened = rows.whitened(factor, rows.fixed)
    weighted = (whitened * row_weights).T
    falls = [weighted @ moved for moved in moved_columns(rows, moves, whitened)]
    stretched_falls = [weighted @ moved for moved in _stretched(rows, rows.stretches, whitened)]
    return FixedSums(
        within + weighted @ rows.fixed,
        np.reshape(falls, (len(falls), *within.shape)),
        np.reshape(stretched_falls, (len(stretched_falls), *within.shape)),
        (rows.stretches * row_weights).T @ rows.stretches,
    )


def twice_moved(factor: Array, moves: Array, mixtures: Array, part: Part) -> Array:
    """The sum of Xᵀ V⁻¹ D V⁻¹ D V⁻¹ X over these moves, and these `mixtures` of the stretches."""
    rows = part.rows
    total = np.zeros(part.within.shape)
    whitened = rows.whitened(factor, rows.fixed)
    for moved in chain(
        moved_columns(rows, moves, whitened), _stretched(rows, rows.stretches @ mixtures.T, whitened)
    ):
        total += (moved * part.weights[rows.subjects, None]).T @ rows.whitened(factor, moved)
    return total


def _own_random_sums(factor: Array, moves: Array, part: Part) -> RandomSums:
    rows, weights, _, scores = part
    structure, row_weights = rows.structure, weights[rows.subjects]
    if structure is None:
        return RandomSums(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0)), np.zeros(0))
    effect_weights = np.empty(structure.n_effects)
    effect_weights[structure.index] = row_weights[:, None]
    group_weights = [one[:, 0] for one in _by_factor(structure, effect_weights)]
    n_groups = np.repeat([one.sum() for one in group_weights], structure.sizes)
    squares = _block_diagonal(
        [one.T @ one for one in _by_factor(structure, np.sqrt(effect_weights) * scores)]
    )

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
    return RandomSums(
        expected[in_model_order],
        slopes[:, places[:, None], places],
        squares[in_model_order],
        n_groups[places],
    )


def random_sums(pool: Pool, factor: Array, moves: Array, parts: list[Held]) -> RandomSums:
    return RandomSums(*added(pool.run(partial(_own_random_sums, factor, moves), parts)))


def _whole(model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState) -> Part:
    rows = WorkingModel.of(model, working, chunk, block, state)
    scores = np.zeros(0) if rows.structure is None else rows.structure.to_effects(rows.random, rows.slopes)
    return Part(rows, chunk.weights, np.zeros((rows.fixed.shape[1],) * 2), scores)


def _sketched(
    model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState
) -> tuple[Sketch, Array]:
    part = _whole(model, working, chunk, block, state)
    return part.rows.sketch(part.weights), part.scores


def parts_of(model: Model, solution: Solution) -> list[Held]:
    """One factor's groups, which are few unless they are ample, make a single small part.

    That mixes a group's rows, which a dispersion formula must tell apart.
    """
    at, pool = solution.at, solution.objective.pool
    held = solution.objective.chunks, solution.objective.blocks, at.states
    if len(model.levels) != 1 or model.submodels[0].spec.dispersion:
        return pool.keep(partial(_whole, model, at.working), *held)
    sketches, scores = zip(*pool.run(partial(_sketched, model, at.working), *held), strict=True)
    sketch = Sketch.joined(sketches)
    return pool.put(
        [Part(WorkingModel.of_sketch(sketch), sketch.weights, sketch.within, np.concatenate(scores))]
    )


def root_of_inverse(information: Array) -> Array:
    """Its rows are one standard error in each independent direction."""
    scales = np.sqrt(np.maximum(information.diagonal(), _TINY))
    return np.asarray(symmetric_power(information / np.outer(scales, scales), -0.5) / scales)
