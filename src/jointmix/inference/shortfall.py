"""What the degrees of freedom of a GLMM that is not linear need: how its variances vary, and fall short.

Both come from the working linear model. With J the information on the variances, they vary by J⁻¹, as in
Satterthwaite's rule. Maximum likelihood leaves them short by J⁻¹ g, where g is the score that REML adds.
And the covariance of the fixed effects leaves out that the variances were estimated.

The variances are Λ, the scale of V as a whole, and under a dispersion formula the *stretches* of W⁻¹.
The scale leaves out a model for zeros, whose rows have a known variance.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask, added, bounds_of
from jointmix.estimation.fitting import Solution
from jointmix.estimation.pool import Held
from jointmix.inference.whitening import in_shares, root_of, symmetric_power
from jointmix.inference.working_model import WorkingModel, fixed_directions, n_terms, scaled_factor
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, ZEROS

# With this many groups for each fixed effect, the rule would widen an interval by under 0.4%.
_AMPLE_GROUPS = 300
# As shares of a typical group's variance: what keeps Λ positive definite, and the step of a difference.
_FLOOR, _STEP = 1e-5, 1e-6
# How firmly a variance that is pressed against zero counts as known. Chosen in benchmarks/levels.py.
_FIRMNESS = 2.0
_LEAST_RATIO = 1e-3
# A mixture of stretches with less variance than this is the constant.
_CONSTANT = 1e-9
_TINY = 1e-12
_NO_CURVATURE = 1e-200


class _Part(NamedTuple):
    """Some subjects' rows, and their weights."""

    rows: WorkingModel
    weights: Array
    #: The information in further rows, which no effect reaches.
    within: Array
    #: For each effect of each group.
    scores: Array


class _FixedSums(NamedTuple):
    """Weighted sums over rows. A *move* is a direction in which Λ is free, and V changes by D along it."""

    #: Xᵀ V⁻¹ X.
    information: Array
    #: For each move, Xᵀ V⁻¹ D V⁻¹ X, by which that falls.
    falls: Array
    #: The same for each stretch, and the stretches' cross-products.
    stretched_falls: Array
    stretch_products: Array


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


def _moved(rows: WorkingModel, moves: Array, columns: Array) -> Iterator[Array]:
    """D times the columns, where D = Z E Zᵀ for each move E."""
    if rows.structure is not None:
        shared = rows.structure.to_effects(rows.random, columns)
        for move in moves[:, rows.effects[:, None], rows.effects]:
            yield rows.structure.to_rows(np.dot(rows.random, move), shared)


def _stretched(rows: WorkingModel, stretches: Array, columns: Array) -> Iterator[Array]:
    """D times the columns, where D is W⁻¹ times each of these columns of `stretches`."""
    for stretch in stretches.T:
        yield columns * (stretch / np.maximum(rows.curvatures, _NO_CURVATURE))[:, None]


def _fixed_sums(factor: Array, moves: Array, part: _Part) -> _FixedSums:
    rows, weights, within, _ = part
    row_weights = weights[rows.subjects, None]
    whitened = rows.whitened(factor, rows.fixed)
    weighted = (whitened * row_weights).T
    falls = [weighted @ moved for moved in _moved(rows, moves, whitened)]
    stretched_falls = [weighted @ moved for moved in _stretched(rows, rows.stretches, whitened)]
    return _FixedSums(
        within + weighted @ rows.fixed,
        np.reshape(falls, (len(falls), *within.shape)),
        np.reshape(stretched_falls, (len(stretched_falls), *within.shape)),
        (rows.stretches * row_weights).T @ rows.stretches,
    )


def _twice_moved(factor: Array, moves: Array, mixtures: Array, part: _Part) -> Array:
    """The sum of Xᵀ V⁻¹ D V⁻¹ D V⁻¹ X over these moves, and these `mixtures` of the stretches."""
    rows = part.rows
    total = np.zeros(part.within.shape)
    whitened = rows.whitened(factor, rows.fixed)
    for moved in chain(
        _moved(rows, moves, whitened), _stretched(rows, rows.stretches @ mixtures.T, whitened)
    ):
        total += (moved * part.weights[rows.subjects, None]).T @ rows.whitened(factor, moved)
    return total


def _random_sums(factor: Array, moves: Array, part: _Part) -> _RandomSums:
    rows, weights, _, scores = part
    structure, row_weights = rows.structure, weights[rows.subjects]
    if structure is None:
        return _RandomSums(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0)), np.zeros(0))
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
    return _RandomSums(
        expected[in_model_order],
        slopes[:, places[:, None], places],
        squares[in_model_order],
        n_groups[places],
    )


def _whole(model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState) -> _Part:
    rows = WorkingModel.of(model, working, chunk, block, state)
    scores = np.zeros(0) if rows.structure is None else rows.structure.to_effects(rows.random, rows.slopes)
    return _Part(rows, chunk.weights, np.zeros((rows.fixed.shape[1],) * 2), scores)


def _sketched(
    model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState
) -> tuple[Sketch, Array]:
    part = _whole(model, working, chunk, block, state)
    return part.rows.sketch(part.weights), part.scores


def _parts(model: Model, solution: Solution) -> list[Held]:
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
        [_Part(WorkingModel.of_sketch(sketch), sketch.weights, sketch.within, np.concatenate(scores))]
    )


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


def _stretch_errors(products: Array, freedom: float) -> Array:
    """Mixtures of the stretches that have a mean of zero: one standard error in each independent direction.

    The rows are taken to share the `freedom` that the effects leave equally.
    """
    if not products.size:
        return products
    n_rows = products[0, 0]
    centring = np.eye(len(products))
    centring[:, 0] -= products[0] / n_rows
    spreads, axes = np.linalg.eigh(centring @ products @ centring.T / n_rows)
    varies = spreads > _CONSTANT
    return np.asarray((axes[:, varies] / np.sqrt(spreads[varies] * max(freedom, 1) / 2)).T @ centring)


def _unbiased_part(model: Model, fixed: _FixedSums, inverse: Array) -> Array:
    """For each stretch, what the dispersion's rows add to the score of REML, though their W is known."""
    first = model.fixed_effects.n_fixed
    own = slice(first, first + n_terms(model, DISPERSION))
    return np.asarray(np.tensordot(fixed.stretched_falls[:, own, own], inverse[own, own], 2) / 2)


def _n_zeros(model: Model, chunk: Chunk) -> float:
    zero = model.submodels[0].observe(chunk, 0).values == 0
    return float(chunk.weights[chunk.responses[0].subject] @ zero)


def _scaled_shares(scaled: Mask) -> Array:
    """Of each covariance between columns, the share of the scale's change that it takes."""
    return np.add.outer(scaled / 2, scaled / 2)


def changes_and_shortfall(model: Model, solution: Solution, cov: Array, n_rows: float) -> tuple[Array, Array]:
    """`Estimates.cov_changes` and `Estimates.cov_shortfall`."""
    pool = solution.objective.pool
    parts = _parts(model, solution)
    moves = _moves(model)
    submodel = model.submodels[0]
    factor = scaled_factor(model, solution.objective.natural(solution.at.working))
    covariance = factor @ factor.T
    fixed = _FixedSums(*added(pool.run(partial(_fixed_sums, factor, moves), parts)))
    random = _RandomSums(*added(pool.run(partial(_random_sums, factor, moves), parts)))
    inverse = symmetric_power(fixed.information, -1)
    unbiased = _unbiased_part(model, fixed, inverse)

    if ZEROS in submodel.predictors:
        n_rows -= sum(pool.run(partial(_n_zeros, model), solution.objective.chunks))
    falls = fixed.falls
    scores = np.tensordot(falls, inverse, 2) / 2
    on_variances = -np.tensordot(random.expected_slopes, moves, ([1, 2], [1, 2])) / 2
    on_variances = (on_variances + on_variances.T) / 2 + _held_at_zero(random, covariance, moves)
    if submodel.family.dispersions:
        # A dispersion frees the scale of V as a whole. Its own effects take nothing from the mean's rows.
        n_values = n_rows + random.n_groups[submodel.predictors[DISPERSION].effects].sum()
        of_effects = _scaled_shares(model.effects.roles != ZEROS)
        # Effects that are correlated with the zeros' tell a little more of it.
        n_values -= np.vdot(of_effects * (1 - of_effects) * random.expected, covariance)
        across = np.tensordot(moves, of_effects * random.expected, 2)[:, None] / 2
        on_variances = np.block([[on_variances, across], [across.T, np.full((1, 1), n_values / 2)]])
        fall = fixed.information * _scaled_shares(np.arange(len(inverse))[::-1] >= n_terms(model, ZEROS))
        falls = np.concatenate([falls, fall[None]])
        scores = np.append(scores, np.vdot(fall, inverse) / 2 - unbiased[:1].sum())
    errors = _root_of_inverse(on_variances)
    absorbed = (random.expected @ covariance).diagonal()[submodel.mean.effects].sum()
    mixtures = _stretch_errors(fixed.stretch_products, n_rows - absorbed)
    stretched = np.tensordot(mixtures, fixed.stretched_falls, 1)
    falls = np.concatenate([np.tensordot(errors, falls, 1), stretched])
    biases = np.append(errors @ scores, np.tensordot(stretched, inverse, 2) / 2 - mixtures @ unbiased)

    # Weighting by estimated variances adds Kackar and Harville's term, which the scale of V has no part in.
    # It counts twice, as in Kenward and Roger's rule: the plug-in covariance is also biased by that much.
    steps = errors[:, : len(moves)]
    twice = pool.run(partial(_twice_moved, factor, np.tensordot(steps, moves, 1), mixtures), parts)
    once = np.concatenate([np.tensordot(steps, fixed.falls, 1), stretched])
    shortfall = np.tensordot(biases, falls, 1) + 2 * (sum(twice) - (once @ inverse @ once).sum(axis=0))

    # The fit's covariance changes by the same shares as the working model's.
    directions = fixed_directions(model)
    n_reached = np.flatnonzero(directions.any(axis=1)).max(initial=-1) + 1
    root = root_of(cov)
    carrier = (root @ in_shares(root, directions, fixed.information))[:n_reached]
    shortfall = carrier @ shortfall @ carrier.T
    return carrier @ falls @ carrier.T, (shortfall + shortfall.T) / 2
