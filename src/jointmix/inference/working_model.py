"""The linear mixed model that approximates a GLMM at the mode of its effects.

Its covariance is V = W⁻¹ + Z Λ Zᵀ, where W has the curvatures of the rows' log densities. Z and Λ are those
of the scaled effects. It serves only for degrees of freedom and leverages, never for an estimate.

A dispersion with a formula is a second response: each row is followed by one for its log dispersion, with
that predictor's columns of X and Z. The two share no information, but their effects may be correlated.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.block import AtMode, Block, BlockState
from jointmix.likelihood.information import fixed_jacobian
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.parameters import ZERO, Point
from jointmix.likelihood.row_sets import LOG_SD, MEAN
from jointmix.likelihood.rows import Rows, fixed_design_of, loadings_of
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION

# Where the data say nothing of the dispersion, as when theta is infinite.
_LEAST_CURVATURE = 1e-8


def n_dispersion_terms(model: Model) -> int:
    """How many working parameters a GLMM's dispersion formula has. They follow the mean's."""
    submodel = model.submodels[0]
    if submodel.spec.dispersion is None:
        return 0
    return int(model.parameters.matrix[submodel.predictors[DISPERSION].coefficients].any(axis=0).sum())


def fixed_directions(model: Model) -> Array:
    """In the working parameters, a column for each fixed effect, the mean's first.

    An ordinal intercept moves every cut.
    """
    n_fixed = model.fixed_effects.n_fixed + n_dispersion_terms(model)
    n_cuts = len(model.submodels[0].thresholds)
    directions = np.eye(model.parameters.n_working, n_fixed + bool(n_cuts))
    directions[n_fixed : n_fixed + n_cuts, n_fixed:] = 1.0
    return directions


def scaled_factor(model: Model, natural: Array) -> Array:
    """A square root of Λ."""
    return np.asarray(np.linalg.solve(model.effect_scaling, model.effects.factor(natural)))


def _dispersion_columns(rows: Rows, layout: Layout, point: Point) -> Array:
    """The slopes of each row's log dispersion in the working parameters."""
    if rows.n_gaussian:
        (log_sd,) = rows.log_sds
        return np.asarray(log_sd.design @ point.jacobian[log_sd.parameters])
    own = (rows.elements["predictor"] == LOG_SD) & (rows.elements["place"] == 0)
    columns = rows.elements["column"][own] - rows.columns["first_fixed"][0, LOG_SD]
    return np.asarray(fixed_design_of(layout, 0, LOG_SD)[columns].T @ rows.jacobian(point)[own])


def _in_turn(first: Array, second: Array) -> Array:
    return np.stack([first, second], axis=1).reshape(2 * len(first), *first.shape[1:])


def _each_row_twice(structure: Structure) -> Structure:
    firsts = np.cumsum([0, *structure.sizes[:-1]])
    groups = (structure.index[:, firsts] - structure.starts[:-1]) // structure.sizes
    return Structure([np.repeat(codes, 2) for codes in groups.T], structure.sizes)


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
    #: Under a dispersion formula: a one, and then that formula's columns, along which the log of W⁻¹ is free.
    stretches: Array
    #: W again, but with a fixed dispersion's rows as observed: a large residual has a large leverage there.
    observed_curvatures: Array

    @classmethod
    def of(
        cls, model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState
    ) -> "WorkingModel":
        point = model.parameters.at(working)
        block, state = block.with_one_mode(state)
        rows = block.rows
        at_mode = block.at_mode(point.natural, state)

        directions = fixed_directions(model)
        layout = rows.layout(point.natural)
        fixed = (
            fixed_jacobian(rows, rows.jacobian(point) @ directions).T @ fixed_design_of(layout, 0, MEAN)
        ).T
        if model.submodels[0].ordered:
            fixed -= point.jacobian[model.submodels[0].thresholds[0]] @ directions

        # The loadings are Z itself where the factor is the scaling.
        unit = point.natural.copy()
        present = model.effects.indices != ZERO
        unit[model.effects.indices[present]] = model.effect_scaling[present]
        scaled = rows.layout(unit)
        # A density that is not log-concave bends the wrong way at some rows.
        curvatures = np.maximum(at_mode.curvatures[MEAN], 0)
        means = cls(
            fixed,
            loadings_of(scaled, 0, MEAN),
            at_mode.effects,
            at_mode.structure,
            at_mode.contributions,
            at_mode.slopes[MEAN],
            curvatures,
            np.empty((len(fixed), 0)),
            curvatures,
        )
        if model.submodels[0].spec.dispersion is None:
            return means
        columns = _dispersion_columns(rows, layout, point) @ directions
        stretches = np.column_stack([np.ones(len(fixed)), columns[:, model.fixed_effects.n_fixed :]])
        observed = 2 * np.square(means.slopes) if rows.n_gaussian else at_mode.curvatures[LOG_SD]
        dispersions = means._replace(
            fixed=columns,
            random=np.zeros(means.random.shape),
            curvatures=np.ones(len(fixed)),
            observed_curvatures=np.maximum(observed, 0),
        )
        if len(model.submodels[0].predictors[DISPERSION].effects):
            dispersions = dispersions._with_effects(loadings_of(scaled, 0, LOG_SD), at_mode, chunk.weights)
        return means._followed_by(dispersions, stretches)

    def _with_effects(self, random: Array, at_mode: AtMode, subject_weights: Array) -> "WorkingModel":
        """For the dispersion's rows. A row's own curvature is as noisy as its squared residual."""
        weights = subject_weights[self.subjects]
        curvature = max(float(np.average(at_mode.curvatures[LOG_SD], weights=weights)), _LEAST_CURVATURE)
        # Residuals at the mode are too small, which would pass for a score that every group shares.
        slopes = at_mode.slopes[LOG_SD] - np.average(at_mode.slopes[LOG_SD], weights=weights)
        curvatures = np.full(len(slopes), curvature)
        return self._replace(
            random=random, slopes=slopes, curvatures=curvatures, observed_curvatures=curvatures
        )

    def _followed_by(self, other: "WorkingModel", stretches: Array) -> "WorkingModel":
        return WorkingModel(
            _in_turn(self.fixed, other.fixed),
            _in_turn(self.random, other.random),
            self.effects,
            self.structure and _each_row_twice(self.structure),
            np.repeat(self.subjects, 2),
            _in_turn(self.slopes, other.slopes),
            _in_turn(self.curvatures, other.curvatures),
            np.repeat(stretches, 2, axis=0),
            _in_turn(self.observed_curvatures, other.observed_curvatures),
        )

    def sketch(self, subject_weights: Array) -> Sketch:
        """For one grouping factor. It has no response."""
        size = len(self.effects)
        roots = np.sqrt(self.curvatures)
        columns = np.empty((size + self.fixed.shape[1], len(roots)))
        np.multiply(self.random.T, roots, out=columns[:size])
        np.multiply(self.fixed.T, roots, out=columns[size:])
        return Sketch.of_groups(columns, size, self.subjects, subject_weights, np.inf)

    @classmethod
    def of_sketch(cls, sketch: Sketch) -> "WorkingModel":
        """As many rows a group as it has effects, with no `slopes`. The others are in `sketch.within`."""
        size, n_columns, _ = sketch.between.shape
        rows = sketch.between.transpose(2, 0, 1).reshape(-1, n_columns)
        subjects = np.arange(len(rows)) // size
        ones = np.ones(len(rows))
        fixed = rows[:, size:].copy()
        random = rows[:, :size].copy()
        structure = Structure([subjects], [size])
        return cls(fixed, random, np.arange(size), structure, subjects, 0 * ones, ones, rows[:, :0], ones)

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
