"""What a fit learns of its centres, and the small-sample rule for tests when they are few.

Each centre's data act as one normal measurement of its effects, and of the fixed effects that can stand in
for those. That is a linear mixed model, whose rule is the one in `shortfall`. In standardised effects it
needs only what the data take from a centre's prior variance, and how its posterior mean moves with the
parameters.
"""

from dataclasses import replace

import numpy as np

from jointmix.estimation.fitting import Solution
from jointmix.inference.shortfall import AMPLE_GROUPS, held_at_zero
from jointmix.inference.variance_sums import RandomSums, moves_of, root_of_inverse
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.nested import outermost_in
from jointmix.likelihood.parameters import ONE, ZERO
from jointmix.models.estimates import Estimates
from jointmix.models.events.centres import KnownCentres
from jointmix.models.events.cohort import Cohort


def _centres_in(cohort: Cohort, state: BlockState) -> KnownCentres:
    labels = cohort.centres.levels.tolist()
    natural, mean, cov, slopes = outermost_in(state)
    # Any further contributions are survival to entry.
    means = slopes[: len(labels)].copy()
    means[:, :, ONE] += mean[: len(labels)] - means @ natural
    return KnownCentres(labels, means, cov[: len(labels)], np.bincount(cohort.centres.codes))


def _known_centres(solution: Solution) -> KnownCentres:
    labels, *arrays = zip(
        *solution.objective.pool.run(_centres_in, solution.objective.chunks, solution.at.states), strict=True
    )
    return KnownCentres([label for part in labels for label in part], *map(np.concatenate, arrays))


def _with_small_sample_rule(estimates: Estimates, known: KnownCentres) -> Estimates:
    model, cov = estimates.model, estimates.cov
    own = model.centre_effects
    moves = moves_of(model)[:, own[:, None], own]
    # A variance that is zero stays there whatever chance does.
    gone = model.vanished(estimates.natural)[own]
    moves = moves[moves.any(axis=(1, 2)) & ~moves[:, gone].any(axis=(1, 2))]
    if not len(moves):
        return estimates
    of_variances = model.effects.indices[own][model.effects.indices[own] != ZERO]
    jacobian = estimates.with_baseline_errors().jacobian[:, : len(cov)].copy()
    jacobian[of_variances] = 0.0
    slopes = known.means @ jacobian
    means = known.means @ estimates.natural
    explained = np.eye(len(own)) - known.cov
    sums = RandomSums(
        explained.sum(axis=0),
        -np.einsum("cij,mjk,ckl->mil", explained, moves, explained),
        means.T @ means,
        np.full(len(own), len(means)),
    )
    errors = root_of_inverse(sums.information(moves) + held_at_zero(sums, np.eye(len(own)), moves))
    moved = np.tensordot(errors, moves, 1)[:, None] @ slopes
    falls = np.einsum("cip,mciq->mpq", slopes, moved, optimize=True)
    twice = np.einsum("mcip,mciq->pq", moved, explained @ moved, optimize=True)
    shortfall = np.tensordot(np.tensordot(falls, cov, 2) / 2, falls, 1) + 2 * (
        twice - (falls @ cov @ falls).sum(axis=0)
    )
    return replace(estimates, cov_changes=cov @ falls @ cov, cov_shortfall=cov @ shortfall @ cov)


def with_centres(estimates: Estimates, solution: Solution) -> Estimates:
    known = _known_centres(solution)
    estimates = replace(estimates, model=estimates.model.changed(known_centres=known))
    ample = len(known.labels) >= AMPLE_GROUPS * len(estimates.working)
    if ample or estimates.model.spec.df == "normal" or not solution.converged:
        return estimates
    return _with_small_sample_rule(estimates, known)
