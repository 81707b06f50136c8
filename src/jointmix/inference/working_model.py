"""The linear mixed model that approximates a GLMM at the mode of its effects.

Its covariance is V = W⁻¹ + Z Λ Zᵀ, where W has the curvatures of the rows' log densities. Z and Λ are those
of the scaled effects. It serves only for degrees of freedom and leverages, never for an estimate.

Each further predictor with a formula is a further response, whose effects may be correlated with the mean's.
So each row is followed by one for its log dispersion, and one for whether it is zero. The model for zeros
leaves the others only the rows that are not zero. Then no two responses share any information.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask
from jointmix.likelihood.block import AtMode, Block, BlockState
from jointmix.likelihood.densities import Densities, stacked_fixed_parts, stacked_loadings
from jointmix.likelihood.information import fixed_jacobian
from jointmix.likelihood.kernels.families import RESPONSE
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.parameters import ZERO, Point
from jointmix.likelihood.row_sets import LOG_SD, MEAN
from jointmix.likelihood.rows import Rows, fixed_design_of, loadings_of
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Precision, Structure
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, ZEROS

# Where the data say nothing of the dispersion, as when theta is infinite.
_LEAST_CURVATURE = 1e-8
# Where a zero is all but certain.
_LEAST_CHANCE = 1e-12


def further_roles(model: Model) -> list[str]:
    """Of a GLMM's auxiliary predictors that have a formula."""
    return [one.role for one in model.submodels[0].auxiliary if one.spec.parameter is None]


def working_places(model: Model, role: str) -> Indices:
    """Of the working parameters that move a GLMM's predictor."""
    coefficients = model.submodels[0].predictors[role].coefficients
    return np.flatnonzero(model.parameters.matrix[coefficients[coefficients != ZERO]].any(axis=0))


def n_terms(model: Model, role: str) -> int:
    """How many working parameters a GLMM's formula for the dispersion or the zeros has, if there is one."""
    return len(working_places(model, role)) if role in further_roles(model) else 0


def fixed_directions(model: Model) -> Array:
    """In the working parameters, a column for each fixed effect: of the mean, the dispersion and the zeros.

    An ordinal intercept moves every cut.
    """
    n_fixed = model.fixed_effects.n_fixed
    identity = np.eye(model.parameters.n_working)
    columns = [identity[:, :n_fixed]]
    if n_cuts := len(model.submodels[0].thresholds):
        columns.append(identity[:, n_fixed : n_fixed + n_cuts].sum(axis=1, keepdims=True))
    return np.hstack([*columns, *(identity[:, working_places(model, role)] for role in further_roles(model))])


def scaled_factor(model: Model, natural: Array) -> Array:
    """A square root of Λ."""
    return np.asarray(np.linalg.solve(model.effect_scaling, model.effects.factor(natural)))


def _auxiliary_columns(rows: Rows, layout: Layout, point: Point, place: int) -> Array:
    """The slopes of one of each row's auxiliary predictors in the working parameters."""
    if rows.n_gaussian:
        (log_sd,) = rows.log_sds
        return np.asarray(log_sd.design @ point.jacobian[log_sd.parameters])
    own = (rows.elements["predictor"] == place) & (rows.elements["place"] == 0)
    columns = rows.elements["column"][own] - rows.columns["first_fixed"][0, place]
    return np.asarray(fixed_design_of(layout, 0, place)[columns].T @ rows.jacobian(point)[own])


class _AnyZero(NamedTuple):
    """Whether each row is zero, as a logistic response. Under zero inflation the mean has a part in that."""

    seen: Mask
    chance: Array
    #: The slopes of its logit in the mean's predictor and in the zeros'.
    by_mean: Array
    by_own: Array
    #: Of the log of the chance of any other response, in the mean's predictor.
    curvatures_of_rest: Array

    @classmethod
    def of(cls, layout: Layout, at_mode: AtMode) -> "_AnyZero":
        predictors = stacked_fixed_parts(layout)
        if (structure := at_mode.structure) is not None:
            # At its mode, z is the slope of the rows' log density in z.
            loadings = stacked_loadings(layout)
            stacked = _with_rows_repeated(structure, layout.n_random)
            modes = stacked.to_effects(loadings, at_mode.slopes[: layout.n_random].T.ravel())
            predictors = predictors + stacked.to_rows(loadings, modes)
        given = layout.given.copy()
        given[RESPONSE] = 0.0
        densities = Densities(layout._replace(given=given), 1)
        densities.evaluate(predictors[:, None])
        log_chance, slopes, bends = densities.derivatives(0, densities.n_predictors)
        chance = np.exp(log_chance)
        rest = np.maximum(-np.expm1(log_chance), _LEAST_CHANCE)
        curvatures = chance / rest * (bends[:, MEAN, MEAN] + np.square(slopes[:, MEAN]) / rest)
        return cls(
            layout.given[RESPONSE] == 0, chance, slopes[:, MEAN] / rest, slopes[:, -1] / rest, curvatures
        )

    def columns(self, of_mean: Array, own: Array) -> Array:
        return np.asarray(self.by_mean[:, None] * of_mean + self.by_own[:, None] * own)


def _in_turn(parts: Sequence[Array]) -> Array:
    return np.stack(parts, axis=1).reshape(len(parts) * len(parts[0]), *parts[0].shape[1:])


def _with_rows_repeated(structure: Structure, count: int) -> Structure:
    firsts = np.cumsum([0, *structure.sizes[:-1]])
    groups = (structure.index[:, firsts] - structure.starts[:-1]) // structure.sizes
    return Structure([np.repeat(codes, count) for codes in groups.T], structure.sizes)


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
        cls,
        model: Model,
        working: Array,
        chunk: Chunk,
        block: Block,
        state: BlockState,
        *,
        mean_only: bool = False,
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
        if mean_only:
            return means
        roles, predictors = further_roles(model), model.submodels[0].predictors
        further: list[WorkingModel] = []
        counted = np.ones(len(fixed))
        if ZEROS in roles:
            place = len(predictors) - 1
            any_zero = _AnyZero.of(layout, at_mode)
            columns = _auxiliary_columns(rows, layout, point, place) @ directions
            means, zeros = means._split_at_zero(any_zero, columns, loadings_of(scaled, 0, place), at_mode)
            further.append(zeros)
            counted[any_zero.seen] = 0.0
        if DISPERSION in roles:
            columns = _auxiliary_columns(rows, layout, point, LOG_SD) @ directions
            stretches = np.column_stack([np.ones(len(fixed)), columns[:, model.fixed_effects.n_fixed :]])
            stretches *= counted[:, None]
            observed = 2 * np.square(means.slopes) if rows.n_gaussian else at_mode.curvatures[LOG_SD]
            means = means._replace(stretches=stretches)
            dispersions = means._replace(
                fixed=columns,
                random=np.zeros(means.random.shape),
                curvatures=counted,
                observed_curvatures=np.maximum(observed, 0) * counted,
            )
            if len(predictors[DISPERSION].effects):
                random = loadings_of(scaled, 0, LOG_SD)
                dispersions = dispersions._with_effects(random, at_mode, chunk.weights, counted)
            # The variance of whether a row is zero is known, so nothing stretches it.
            further = [dispersions, *(one._replace(stretches=0 * stretches) for one in further)]
        return cls._interleaved([means, *further]) if further else means

    def _weighted(self, slopes: Array, curvatures: Array) -> "WorkingModel":
        return self._replace(slopes=slopes, curvatures=curvatures, observed_curvatures=curvatures)

    def _split_at_zero(
        self, zero: _AnyZero, fixed: Array, random: Array, at_mode: AtMode
    ) -> tuple["WorkingModel", "WorkingModel"]:
        """The mean's rows given that they are not zero; and whether they are, from the zeros' columns."""
        residuals: Array = zero.seen - zero.chance
        curvatures = np.maximum(at_mode.curvatures[MEAN] - zero.curvatures_of_rest, 0)
        amounts = self._weighted(self.slopes - residuals * zero.by_mean, np.where(zero.seen, 0, curvatures))
        whether = self._replace(
            fixed=zero.columns(self.fixed, fixed), random=zero.columns(self.random, random)
        )
        return amounts, whether._weighted(residuals, np.maximum(zero.chance * (1 - zero.chance), 0))

    def _with_effects(
        self, random: Array, at_mode: AtMode, subject_weights: Array, counted: Array
    ) -> "WorkingModel":
        """For the dispersion's rows. A row's own curvature is as noisy as its squared residual."""
        shares = subject_weights[self.subjects] * counted
        shares /= shares.sum() or 1.0
        curvature = max(float(shares @ at_mode.curvatures[LOG_SD]), _LEAST_CURVATURE)
        # Residuals at the mode are too small, which would pass for a score that every group shares.
        slopes = at_mode.slopes[LOG_SD] - shares @ at_mode.slopes[LOG_SD]
        return self._replace(random=random)._weighted(slopes * counted, curvature * counted)

    @classmethod
    def _interleaved(cls, responses: Sequence["WorkingModel"]) -> "WorkingModel":
        first = responses[0]
        by_row = {
            name: _in_turn([getattr(one, name) for one in responses])
            for name in cls._fields
            if name not in ("effects", "structure")
        }
        structure = first.structure and _with_rows_repeated(first.structure, len(responses))
        return cls(effects=first.effects, structure=structure, **by_row)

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
