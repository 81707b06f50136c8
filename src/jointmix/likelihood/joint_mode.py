"""The mode u of all the effects together, and the precision H = I + Cᵀ W C there.

C has a line for each random predictor of each row, and W is minus the rows' second derivatives in those.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask
from jointmix.integration.modes import NewtonSteps, Search, find_modes
from jointmix.likelihood.densities import (
    Densities,
    Neighbourhood,
    RowDerivatives,
    stacked_fixed_parts,
    stacked_loadings,
)
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.kernels.modes import LONGEST_STEP, STEP_LENGTHS
from jointmix.likelihood.sparse import Precision, Structure

_SEARCH = Search(STEP_LENGTHS.ravel(), slack=0.0, longest_step=LONGEST_STEP)
# The squared length of the last Newton step, in posterior standard deviations. It is taken, which leaves
# an error of about that size.
_LAST_DECREMENT = 1e-9


class JointMode(NamedTuple):
    layout: Layout
    structure: Structure
    loadings: Array  # C, (stacked, a row's effects)
    effects: Array  # u
    precision: Precision
    rows: RowDerivatives
    #: None for Gaussian rows, which have no higher derivatives.
    around: Neighbourhood | None

    def to_rows(self, effects: Array) -> Array:
        """C @ effects."""
        return self.structure.to_rows(self.loadings, effects)

    def to_effects(self, stacked: Array) -> Array:
        """Cᵀ @ stacked."""
        return self.structure.to_effects(self.loadings, stacked)

    def by_row(self, stacked: Array) -> Array:
        """With the first axis split into rows and random predictors."""
        return stacked.reshape(-1, self.layout.n_random, *stacked.shape[1:])


class _LogPosterior:
    """One function of all the effects, for `find_modes`."""

    def __init__(self, layout: Layout, structure: Structure, loadings: Array) -> None:
        self._structure = structure
        self._loadings = loadings
        self._n_random = layout.n_random
        self._fixed = stacked_fixed_parts(layout)
        self._densities = Densities(layout, len(_SEARCH.lengths))
        #: Of an average row in its main predictor, at the latest point.
        self.curvature = 0.0

    def predictors(self, effects: Array) -> Array:
        """From (effects, points) to (stacked, points)."""
        found = self._structure.to_rows(self._loadings, effects)
        found += self._fixed[:, None]
        return found

    def heights(self, functions: Indices, trials: Array) -> Array:
        (self._trials,) = trials
        log_densities = self._densities.evaluate(self.predictors(self._trials))
        return np.asarray(np.ones(len(log_densities)) @ log_densities - np.square(trials).sum(axis=1) / 2)

    def steps_from(self, gained: Mask, chosen: Indices) -> NewtonSteps:
        (place,) = chosen
        rows = self._densities.derivatives(place, self._n_random)
        self.curvature = float(np.abs(rows.bends[:, 0, 0]).mean())
        precision = Precision(self._structure, self._loadings, rows.weights)
        if precision.failed:
            precision = Precision(self._structure, self._loadings, rows.positive_weights)
        gradient = self._structure.to_effects(self._loadings, rows.stacked_slopes) - self._trials[:, place]
        step = precision.solve(gradient)
        return NewtonSteps(step[None], final=np.array([not gradient @ step > _LAST_DECREMENT]))


def gaussian_mode(layout: Layout, structure: Structure) -> JointMode:
    loadings = stacked_loadings(layout)
    fixed = stacked_fixed_parts(layout)
    precision = Precision(structure, loadings)
    effects = -precision.solve(structure.to_effects(loadings, fixed))
    rows = RowDerivatives.of_gaussian(fixed + structure.to_rows(loadings, effects))
    return JointMode(layout, structure, loadings, effects, precision, rows, None)


def searched_mode(layout: Layout, structure: Structure, guess: Array | None = None) -> JointMode:
    guess = np.zeros(structure.n_effects) if guess is None else guess
    loadings = stacked_loadings(layout)
    posterior = _LogPosterior(layout, structure, loadings)
    (effects,) = find_modes(posterior, _SEARCH, guess[None])
    around = Neighbourhood(layout, posterior.predictors(effects[:, None]), posterior.curvature)
    rows = around.centre()
    precision = Precision(structure, loadings, rows.weights)
    return JointMode(layout, structure, loadings, effects, precision, rows, around)
