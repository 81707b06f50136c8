"""Turn draws from a normal approximation to the posterior of all the effects into draws from it."""

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.likelihood.densities import Densities, stacked_fixed_parts
from jointmix.likelihood.joint_mode import JointMode

# Steps of 2.4 conditional standard deviations forget over a third of the start's error in each sweep.
_SWEEPS = 15
_STEP = 2.4


def sweep(mode: JointMode, z: Array, rng: np.random.Generator) -> None:
    """Random-walk Metropolis on `z`, (effects, a whole number of lanes).

    The groups of one factor share no rows, so they all take their steps together.
    """
    count = z.shape[1]
    densities = Densities(mode.layout, count)
    predictors = mode.by_row(stacked_fixed_parts(mode.layout)[:, None] + mode.to_rows(z))
    current = densities.evaluate(predictors.reshape(-1, count)).copy()
    sizes = _STEP / np.sqrt(1 + mode.structure.to_effects(mode.loadings**2, mode.rows.positive_weights))
    loadings = mode.by_row(mode.loadings)
    columns = [np.unique(index, return_inverse=True) for index in mode.by_row(mode.structure.index)[:, 0].T]
    for _ in range(_SWEEPS):
        for place, (own, group) in enumerate(columns):
            step = sizes[own, None] * rng.standard_normal((len(own), count))
            trial = predictors + loadings[:, :, place, None] * step[group, None]
            proposed = densities.evaluate(trial.reshape(-1, count))
            gain = group_sums(proposed - current, group, len(own)) - step * (z[own] + step / 2)
            accepted = gain > -rng.standard_exponential(gain.shape)
            z[own] += step * accepted
            np.copyto(predictors, trial, where=accepted[group, None])
            np.copyto(current, proposed, where=accepted[group])
