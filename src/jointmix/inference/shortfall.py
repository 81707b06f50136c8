"""What the degrees of freedom of a GLMM that is not linear need: how its variances vary, and fall short.

Both come from the working linear model. With J the information on the variances, they vary by J⁻¹, as in
Satterthwaite's rule. Maximum likelihood leaves them short by J⁻¹ g, where g is the score that REML adds.
And the covariance of the fixed effects leaves out that the variances were estimated.

The variances are Λ, the scale of V as a whole, and under a dispersion formula the *stretches* of W⁻¹.
The scale leaves out a model for zeros, whose rows have a known variance.
"""

from functools import partial
from typing import Any

import numpy as np

from jointmix.arrays import Array, Mask, added
from jointmix.estimation.fitting import Solution
from jointmix.inference.variance_sums import (
    FixedSums,
    RandomSums,
    fixed_sums,
    moves_of,
    parts_of,
    random_sums,
    root_of_inverse,
    twice_moved,
)
from jointmix.inference.whitening import in_shares, root_of, symmetric_power
from jointmix.inference.working_model import fixed_directions, n_terms, scaled_factor
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, ZEROS

#: With this many groups for each fixed effect, the rule would widen an interval by under 0.4%.
AMPLE_GROUPS = 300
# How firmly a variance that is pressed against zero counts as known. Chosen in benchmarks/levels.py.
_FIRMNESS = 2.0
_LEAST_RATIO = 1e-3
# A mixture of stretches with less variance than this is the constant.
_CONSTANT = 1e-9


def has_ample_groups(model: Model, counts: dict[str, Any]) -> bool:
    fewest = counts["weighted_subjects"] if model.nested else min(counts["groups"].values())
    return bool(fewest >= AMPLE_GROUPS * fixed_directions(model).shape[1])


def held_at_zero(sums: RandomSums, covariance: Array, moves: Array) -> Array:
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


def _unbiased_part(model: Model, fixed: FixedSums, inverse: Array) -> Array:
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
    parts = parts_of(model, solution)
    moves = moves_of(model)
    submodel = model.submodels[0]
    factor = scaled_factor(model, solution.objective.natural(solution.at.working))
    covariance = factor @ factor.T
    fixed = FixedSums(*added(pool.run(partial(fixed_sums, factor, moves), parts)))
    random = random_sums(pool, factor, moves, parts)
    inverse = symmetric_power(fixed.information, -1)
    unbiased = _unbiased_part(model, fixed, inverse)

    if ZEROS in submodel.predictors:
        n_rows -= sum(pool.run(partial(_n_zeros, model), solution.objective.chunks))
    falls = fixed.falls
    scores = np.tensordot(falls, inverse, 2) / 2
    on_variances = random.information(moves) + held_at_zero(random, covariance, moves)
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
    errors = root_of_inverse(on_variances)
    absorbed = (random.expected @ covariance).diagonal()[submodel.mean.effects].sum()
    mixtures = _stretch_errors(fixed.stretch_products, n_rows - absorbed)
    stretched = np.tensordot(mixtures, fixed.stretched_falls, 1)
    falls = np.concatenate([np.tensordot(errors, falls, 1), stretched])
    biases = np.append(errors @ scores, np.tensordot(stretched, inverse, 2) / 2 - mixtures @ unbiased)

    # Weighting by estimated variances adds Kackar and Harville's term, which the scale of V has no part in.
    # It counts twice, as in Kenward and Roger's rule: the plug-in covariance is also biased by that much.
    steps = errors[:, : len(moves)]
    twice = pool.run(partial(twice_moved, factor, np.tensordot(steps, moves, 1), mixtures), parts)
    once = np.concatenate([np.tensordot(steps, fixed.falls, 1), stretched])
    shortfall = np.tensordot(biases, falls, 1) + 2 * (sum(twice) - (once @ inverse @ once).sum(axis=0))

    # The fit's covariance changes by the same shares as the working model's.
    directions = fixed_directions(model)
    n_reached = np.flatnonzero(directions.any(axis=1)).max(initial=-1) + 1
    root = root_of(cov)
    carrier = (root @ in_shares(root, directions, fixed.information))[:n_reached]
    shortfall = carrier @ shortfall @ carrier.T
    return carrier @ falls @ carrier.T, (shortfall + shortfall.T) / 2
