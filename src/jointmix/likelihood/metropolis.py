"""Turn draws from a normal approximation to the posterior of all the effects into draws from it."""

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.kernels.compiling import PREDICTOR
from jointmix.likelihood.kernels.lanes import aligned
from jointmix.likelihood.kernels.layout import Layout, evaluate_rows
from jointmix.likelihood.sparse import Structure

# Steps of 2.4 conditional standard deviations forget over a third of the start's error in each sweep.
_SWEEPS, _STEP = 15, 2.4


def sweep(
    structure: Structure, layout: Layout, loadings: Array, weights: Array, z: Array, rng: np.random.Generator
) -> None:
    """Random-walk Metropolis on `z`, (effects, a whole number of lanes). `weights` are the rows' at the mode.

    The groups of one factor share no rows, so they all take their steps together.
    """
    cells = aligned(n_channels(int(layout.sets["n_predictors"][0])), len(loadings), z.shape[1])

    def log_densities(predictor: Array) -> Array:
        cells[0] = predictor
        evaluate_rows(layout.sets["kernel"][0], layout.given, cells, 1)
        return np.asarray(cells[0])

    predictor = layout.given[PREDICTOR][:, None] + structure.to_rows(loadings, z)
    current = log_densities(predictor).copy()
    sizes = _STEP / np.sqrt(1 + structure.to_effects(loadings**2, np.maximum(weights, 0)))
    columns = [np.unique(index, return_inverse=True) for index in structure.index.T]
    for _ in range(_SWEEPS):
        for (own, group), loading in zip(columns, loadings.T, strict=True):
            step = sizes[own, None] * rng.standard_normal((len(own), z.shape[1]))
            trial = predictor + loading[:, None] * step[group]
            proposed = log_densities(trial)
            gain = group_sums(proposed - current, group, len(own)) - step * (z[own] + step / 2)
            accepted = gain > -rng.standard_exponential(gain.shape)
            z[own] += step * accepted
            np.copyto(predictor, trial, where=accepted[group])
            np.copyto(current, proposed, where=accepted[group])
