"""A submodel's working parameters: centred on a least-squares fit, and scaled by its designs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, bounds_of
from jointmix.errors import DataError
from jointmix.likelihood.families.family import HURDLE
from jointmix.likelihood.parameters import Group
from jointmix.likelihood.scaling import Scaling, scaling_of, triangle_of
from jointmix.models.chunks import Chunk, Study
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS, Designs, Predictor
from jointmix.models.serial import SerialStart, serial_start
from jointmix.models.submodel import Submodel

# The share of the residual SD that the noise starts with, and the logit that an extra zero does.
_NOISE_SHARE = 0.6
_ZERO_START = -1.0
# A residual below this share of the response is rounding.
_EXACT = 1e-11
# The fixed terms may leave a rare visit no residual at all.
_LEAST_SD_RATIO = 0.1


class _Triangles(NamedTuple):
    """Of a predictor's designs. `fixed` ends with the mean's target, or else with a one and the offset."""

    fixed: Array
    random: Array

    @classmethod
    def stacked(cls, parts: Sequence["_Triangles"]) -> "_Triangles":
        if len(parts) == 1:
            return parts[0]
        return cls(*(triangle_of(np.vstack(own)) for own in zip(*parts, strict=True)))


class _Summary(NamedTuple):
    """Of one chunk's rows."""

    n_rows: int
    #: By role, for the predictors that have a formula.
    triangles: dict[str, _Triangles]
    lowest: float
    highest: float
    category_counts: Array
    #: Of the linearised response.
    total: float
    n_censored: int


class PredictorStart(NamedTuple):
    group: Group
    #: For each bracket of random effects.
    triangles: list[Array]
    #: The combinations of its fixed columns that are zero in every row.
    dependencies: Array
    n_rows: int
    #: For an auxiliary predictor: the mean of each fixed column and of the offset, and the working
    #: parameters that raise it by one.
    centre: Array = np.ones(0)
    raising: Array = np.ones(0)


class Start(NamedTuple):
    submodel: Submodel
    #: By role.
    predictors: dict[str, PredictorStart]
    #: The size of a large step in the main predictor.
    unit: float
    n_rows: int
    fixed: Scaling
    #: Of least squares on the linearised response.
    coefficients: Array
    residual_sd: float
    #: The mean of the linearised response.
    centre: float
    serial: SerialStart | None

    @property
    def groups(self) -> list[Group]:
        return [
            *(one.group for one in self.predictors.values()),
            *([self.serial.group] if self.serial else []),
        ]

    def auxiliary_changes(self, sd: float) -> Array:
        """How far each auxiliary predictor must move from here, for noise with this SD in `unit`s."""
        here = _levels(self.submodel, _NOISE_SHARE * self.residual_sd, self.centre)
        return np.asarray(_levels(self.submodel, sd * self.unit, self.centre) - here)

    def with_no_effects(self) -> Array:
        """Its working parameters but the correlation's, where correlated residuals are all that is left."""
        assert self.serial is not None
        working = self.working_for(np.zeros(self.fixed.forward.shape[1]), self.residual_sd / self.unit)
        designs = self.serial.visit_designs @ self.predictors[DISPERSION].group.matrix
        ratios = np.maximum(self.serial.visit_sds / self.residual_sd, _LEAST_SD_RATIO)
        working[len(working) - designs.shape[1] :] += np.linalg.lstsq(designs, np.log(ratios))[0]
        return working

    def working_for(self, coefficients: Array, sd: float) -> Array:
        """Its working parameters, from a fit of the scaled design to what least squares left, in `unit`s."""
        submodel = self.submodel
        if submodel.ordered:
            coefficients = submodel.ordered.working_for(coefficients)
        pairs = zip(self.auxiliary_changes(sd), submodel.auxiliary, strict=True)
        return np.concatenate(
            [coefficients, *(change * self.predictors[one.role].raising for change, one in pairs)]
        )


def _levels(submodel: Submodel, sd: float, centre: float) -> Array:
    """Of the auxiliary predictors, for this SD of the linearised noise."""
    zero = [_ZERO_START] * (ZEROS in submodel.predictors)
    return np.array([*submodel.family.start(max(sd, 1e-300), centre), *zero])


def _triangles(designs: Designs, target: Array | None) -> _Triangles:
    last = [np.ones(len(designs.offset)), designs.offset] if target is None else [target - designs.offset]
    return _Triangles(triangle_of(np.vstack([designs.fixed.T, *last]).T), triangle_of(designs.random))


def _without_zeros(submodel: Submodel, index: int, chunk: Chunk) -> Chunk:
    responses = list(chunk.responses)
    responses[index] = responses[index].where(submodel.observe(chunk, index).values != 0)
    return replace(chunk, responses=tuple(responses))


def rows_of_mean(submodel: Submodel, index: int, whole: Study) -> Study:
    """The rows that say anything of the mean: under a hurdle, those that are not zero."""
    return whole.map(_without_zeros, submodel, index) if submodel.family.zeros == HURDLE else whole


def _hurdle_summary(submodel: Submodel, index: int, chunk: Chunk) -> tuple[int, _Triangles]:
    values, _, designs = submodel.observe(chunk, index)
    return len(values), _triangles(designs[ZEROS], None)


def _summary(submodel: Submodel, index: int, chunk: Chunk) -> _Summary:
    values, size, designs = submodel.observe(chunk, index)
    linearised = submodel.family.linearise(values, size)
    triangles = {
        role: _triangles(own, linearised if role == MEAN else None)
        for role, own in designs.items()
        if submodel.predictors[role].spec.parameter is None
    }
    shares = (values / size)[size > 0]
    counted = values.astype(int) if submodel.ordered else np.zeros(0, dtype=int)
    return _Summary(
        len(values),
        triangles,
        float(shares.min(initial=np.inf)),
        float(shares.max(initial=-np.inf)),
        np.bincount(counted, minlength=len(submodel.categories)),
        float(linearised.sum()),
        int(np.count_nonzero(submodel.sides(chunk, index))) if submodel.spec.response.censoring else 0,
    )


def bracket_triangles(predictor: Predictor, random: Array) -> list[Array]:
    bounds = bounds_of(np.array([len(design.names) for design in predictor.random], dtype=int))
    return [triangle_of(random[:, first:end]) for first, end in pairwise(bounds)]


def _auxiliary_start(
    predictor: Predictor, triangles: _Triangles | None, n_rows: int, level: float
) -> PredictorStart:
    """As near to `level` in every row as its terms allow."""
    if triangles is None:
        group = Group(predictor.coefficients, np.array([level]), np.eye(1))
        return PredictorStart(group, [], np.zeros((0, 1)), n_rows, np.array([1.0, 0.0]), np.ones(1))
    fixed = triangles.fixed
    scaling = scaling_of(fixed[:-2, :-2], n_rows)
    raising, offset = fixed[:, -2:].T @ fixed[:, :-2] @ scaling.forward / n_rows
    group = Group(predictor.coefficients, scaling.forward @ (level * raising - offset), scaling.forward)
    centre = np.delete(fixed[:, -2] @ fixed, -2) / n_rows
    return PredictorStart(
        group, bracket_triangles(predictor, triangles.random), scaling.dependencies(), n_rows, centre, raising
    )


def _check_varies(submodel: Submodel, parts: Sequence[_Summary]) -> None:
    response = submodel.spec.response
    n_rows = sum(part.n_rows for part in parts)
    if sum(part.n_censored for part in parts) == n_rows > 0:
        raise DataError(
            f"Every value of `{response.label}` is at or beyond a limit, so there is nothing to model. "
            f"Check that the limits are on the scale of `{response.label}`."
        )
    lowest = min(part.lowest for part in parts)
    if not n_rows or (
        lowest == max(part.highest for part in parts) and not (response.counted and 0 < lowest < 1)
    ):
        rows = "row that is not zero" if n_rows and submodel.family.zeros == HURDLE else "row"
        raise DataError(
            f"`{response.label}` has the same value in every {rows}, so there is nothing to model."
        )


def _hurdle_start(submodel: Submodel, index: int, study: Study, n_others: int) -> PredictorStart:
    counts, parts = zip(*study.run(_hurdle_summary, submodel, index), strict=True)
    n_zeros = sum(counts) - n_others
    if not n_zeros:
        raise DataError(
            f"`{submodel.spec.response.label}` is never zero, so it has no hurdle. Drop `hurdle`."
        )
    logit = float(np.log(n_zeros / n_others))
    return _auxiliary_start(submodel.predictors[ZEROS], _Triangles.stacked(parts), sum(counts), logit)


def start_of(submodel: Submodel, index: int, whole: Study) -> Start:
    """Least squares on the linearised response; the optimiser does the rest."""
    family = submodel.family
    study = rows_of_mean(submodel, index, whole)
    parts = study.run(_summary, submodel, index)
    _check_varies(submodel, parts)
    n_rows = sum(part.n_rows for part in parts)
    triangles = {
        role: _Triangles.stacked([part.triangles[role] for part in parts]) for role in parts[0].triangles
    }
    fixed, random = triangles[MEAN]
    scaling = scaling_of(fixed[:-1, :-1], n_rows)
    forward = scaling.forward
    coefficients = forward @ ((fixed[:-1, :-1] @ forward).T @ fixed[:-1, -1]) / n_rows
    residual = float(np.linalg.norm(fixed @ np.append(coefficients, -1)))
    if family.dispersions and not family.discrete and residual <= _EXACT * np.linalg.norm(fixed[:, -1]):
        raise DataError(
            f"The fixed terms reproduce `{submodel.spec.response.label}` exactly, so there is no variation "
            "left to model."
        )
    sd = residual / np.sqrt(n_rows)
    centre = sum(part.total for part in parts) / n_rows
    unit = sd if family.has_units or family.link == "identity" else 1.0 if family.discrete else min(sd, 1.0)
    group = Group(submodel.mean.coefficients, coefficients, unit * forward)
    if submodel.ordered:
        group = submodel.ordered.taking_intercept(
            group, np.sum([part.category_counts for part in parts], axis=0)
        )
    starts = {
        MEAN: PredictorStart(group, bracket_triangles(submodel.mean, random), scaling.dependencies(), n_rows)
    }
    for one, level in zip(submodel.auxiliary, _levels(submodel, _NOISE_SHARE * sd, centre), strict=True):
        starts[one.role] = _auxiliary_start(one, triangles.get(one.role), n_rows, level)
    if family.zeros == HURDLE:
        starts[ZEROS] = _hurdle_start(submodel, index, whole, n_rows)
    serial = serial_start(submodel, index, coefficients, study) if submodel.residual else None
    return Start(submodel, starts, unit, n_rows, scaling, coefficients, sd, centre, serial)
