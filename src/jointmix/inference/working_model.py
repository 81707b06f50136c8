"""The linear mixed model that approximates a GLMM at the mode of its effects.

Its covariance is V = W⁻¹ + Z Λ Zᵀ, where W has the curvatures of the rows' log densities. Z and Λ are those
of the scaled effects. It serves only for degrees of freedom and leverages, never for an estimate.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.information import fixed_jacobian
from jointmix.likelihood.parameters import ZERO
from jointmix.likelihood.row_sets import MEAN
from jointmix.likelihood.rows import fixed_design_of, loadings_of
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model


def fixed_directions(model: Model) -> Array:
    """In the working parameters, a column for each fixed effect. An ordinal intercept moves every cut."""
    n_fixed, n_cuts = model.fixed_effects.n_fixed, len(model.submodels[0].thresholds)
    directions = np.eye(model.parameters.n_working, n_fixed + bool(n_cuts))
    directions[n_fixed : n_fixed + n_cuts, n_fixed:] = 1.0
    return directions


def scaled_factor(model: Model, natural: Array) -> Array:
    """A square root of Λ."""
    return np.asarray(np.linalg.solve(model.effect_scaling, model.effects.factor(natural)))


class WorkingModel(NamedTuple):
    """One chunk's rows. The columns of `random` are in the block's order: `effects` gives the model's."""

    fixed: Array
    random: Array
    effects: Array
    #: None if the model has no random term.
    structure: Structure | None
    subjects: Array
    #: The first derivatives of the rows' log densities, and W.
    slopes: Array
    curvatures: Array

    @classmethod
    def of(cls, model: Model, working: Array, chunk: Chunk, block: Block, state: State) -> "WorkingModel":
        point = model.parameters.at(working)
        block, state = block.with_one_mode(state)
        rows, at_mode = block.rows, block.at_mode(point.natural, state)

        directions = fixed_directions(model)
        layout = rows.layout(point.natural)
        fixed = (
            fixed_jacobian(rows, rows.jacobian(point) @ directions).T @ fixed_design_of(layout, 0, MEAN)
        ).T
        if model.submodels[0].ordered:
            fixed -= point.jacobian[model.submodels[0].thresholds[0]] @ directions

        # The loadings are Z itself where the factor is the scaling.
        unit, present = point.natural.copy(), model.effects.indices != ZERO
        unit[model.effects.indices[present]] = model.effect_scaling[present]
        return cls(
            fixed,
            loadings_of(rows.layout(unit), 0, MEAN),
            at_mode.effects,
            at_mode.structure,
            at_mode.terms,
            at_mode.slopes,
            # A density that is not log-concave bends the wrong way at some rows.
            np.maximum(at_mode.curvatures, 0),
        )

    def sketch(self, subject_weights: Array) -> Sketch:
        """For one grouping factor. It has no response."""
        size, roots = len(self.effects), np.sqrt(self.curvatures)
        columns = np.empty((size + self.fixed.shape[1], len(roots)))
        np.multiply(self.random.T, roots, out=columns[:size])
        np.multiply(self.fixed.T, roots, out=columns[size:])
        return Sketch.of_groups(columns, size, self.subjects, subject_weights, np.inf)

    @classmethod
    def of_sketch(cls, sketch: Sketch) -> "WorkingModel":
        """As many rows a group as it has effects, with no `slopes`. The others are in `sketch.within`."""
        size, n_columns, _ = sketch.between.shape
        rows = sketch.between.transpose(2, 0, 1).reshape(-1, n_columns)
        subjects, ones = np.arange(len(rows)) // size, np.ones(len(rows))
        fixed, random = rows[:, size:].copy(), rows[:, :size].copy()
        return cls(fixed, random, np.arange(size), Structure([subjects], [size]), subjects, 0 * ones, ones)

    def whitened(self, factor: Array, columns: Array) -> Array:
        """V⁻¹ times the columns, where `factor` is a square root of Λ in the model's order."""
        weighted = columns * self.curvatures[:, None]
        if self.structure is None:
            return np.asarray(weighted)
        loadings = np.dot(self.random, factor[np.ix_(self.effects, self.effects)])
        precision = Precision(self.structure, loadings, self.curvatures)
        absorbed = precision.solve(self.structure.to_effects(loadings, weighted))
        residuals = self.structure.to_rows(loadings, -absorbed)
        residuals += columns
        residuals *= self.curvatures[:, None]
        return residuals
