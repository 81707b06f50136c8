"""Curves of the whole study as if everyone had each value of a treatment, and their contrasts."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, sparse

from jointmix.arrays import Array, Indices, group_sums
from jointmix.data.columns import Columns, as_labels, concatenate, take
from jointmix.data.table import Table
from jointmix.errors import FormulaError
from jointmix.inference.delta import Wald, gradients_from, with_slopes
from jointmix.inference.freedom import critical_value, critical_values
from jointmix.inference.training import Training
from jointmix.models.chunks import Study
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model
from jointmix.models.spec import LATENT
from jointmix.prediction.curves.groups import (
    MOST_GROUPS,
    changing,
    covariate_keys,
    followed_beyond,
    values_of,
    variables_of,
)
from jointmix.prediction.curves.prospects import (
    Kind,
    Levels,
    Prospects,
    batches,
    expected_ahead,
    kind_of,
    unseen,
)
from jointmix.prediction.curves.stand_ins import StandIns, fetched
from jointmix.prediction.curves.survival import first_time
from jointmix.prediction.curves.tables import Curves, at_values, beside, clock_label, graded, read_times
from jointmix.prediction.events import Sloped
from jointmix.prediction.marginal.grid import Asked, cells_of, count_cells
from jointmix.prediction.own import intensity
from jointmix.prediction.roughness import rough_errors

_STEPS = 60
# For the curves, and for their errors.
_STAND_INS, _FEW_STAND_INS = 1_024, 48
_SAMPLE = 4_000
_NUDGE = 1e-4
_MOST_ROUND_TIMES = 5
#: By kind of curve: what its contrasts are called, and those of the area under it.
_MEASURES = {
    "survival": ("risk", "RMST"),
    "risk": ("risk", "time lost"),
    "probability": ("probability", "time in state"),
    "expected": ("mean number", "area"),
}


def _arms(training: Training, asked: Asked) -> tuple[pd.DataFrame, Columns]:
    """A row for each: as the user names it, and as designs read it."""
    model, study = training.estimates.model, training.study
    if not asked:
        raise FormulaError("Name the treatment, as in standardise('arm') or standardise({'dose': [0, 10]}).")
    if model.classes and LATENT in asked:
        raise FormulaError(
            f"Nobody can be given a class. For their curves, use `marginal_survival({LATENT!r})`."
        )
    keys = {name: covariate_keys(model, name) for name in asked}
    axes = {name: values or values_of(model, study, keys[name][0]) for name, values in asked.items()}
    if count_cells(axes) > MOST_GROUPS:
        raise FormulaError(
            f"The treatment has over {MOST_GROUPS} values. Choose some, as in "
            f"{{{next(iter(axes))!r}: [0, 1]}}."
        )
    for key in sorted(changing(study) - {key for own in keys.values() for key in own}):
        name = variables_of(model)[key].value
        raise FormulaError(
            f"`{name}` changes during follow-up, and the data show it only for those who stayed. Hold it at "
            f"one value beside the treatment, as in {asked | {name: 0}}."
        )
    cells = cells_of(axes)
    table = Table(cells, "treatment")
    return cells, {key: table.column(name) for name, own in keys.items() for key in own}


def _round_times(start: float, end: float) -> Array:
    power = 10 ** np.floor(np.log10((end - start) / _MOST_ROUND_TIMES))
    step = next(one for one in power * np.array([1, 2, 5, 10]) if (end - start) / one <= _MOST_ROUND_TIMES)
    return np.asarray(np.round(step * np.arange(start // step + 1, end // step + 1), 12))


class _Arm(NamedTuple):
    """A value of the treatment, given at the start of a grid of times."""

    estimates: Estimates
    values: Columns
    grid: Array

    def given(self, cohort: Cohort) -> Cohort:
        everyone = np.zeros(len(cohort.ids), dtype=int)
        return unseen(cohort, self.grid[0]).with_constants(take(self.values, everyone))

    def levels(self, cohort: Cohort) -> Levels:
        estimates = self.estimates
        return Levels(estimates.model, estimates.natural, self.grid[0], self.grid[-1], self.given(cohort))


def _features(arms: list[_Arm], cohort: Cohort) -> Array:
    return np.hstack([arm.levels(cohort).features(arm.estimates.natural) for arm in arms])


def _lacking(arm: _Arm, sample: Cohort, cell: Indices, stand_ins: Cohort) -> Array:
    """(cells, hazards, directions): the slopes of a cell's mean log hazard, less those of its stand-in's.

    A stand-in has the hazards of its cell, but not the cell's mean of each covariate, which a sample shows.
    """
    each, own = (with_slopes(arm.estimates, arm.levels(one).means)[1] for one in (sample, stand_ins))
    shares = sample.weights / np.bincount(cell, sample.weights)[cell]
    return group_sums(shares[:, None, None] * (each - own[cell]), cell, len(own))


def _roughness(model: Model, cohort: Cohort, grid: Array, by_hazard: Array) -> list[Array]:
    """Slopes for each subject along the error of each Cox baseline's single jumps."""
    found = []
    everyone = np.arange(len(cohort.ids))
    for hazard in (one for one in model.hazards if one.breslow):
        errors = rough_errors(hazard, model.spec.time, cohort, np.tile(grid, (len(everyone), 1)))
        strata = hazard.strata_at(cohort, model.spec.time, everyone, cohort.outcomes.exit)
        slopes = by_hazard[..., hazard.index] * errors[:, None]
        found += [slopes * (strata == code)[:, None, None] for code in range(len(hazard.baselines))]
    return found


def _sloped(arm: _Arm, kind: Kind, stand_ins: Cohort, lacking: Array) -> tuple[Array, Array, Array]:
    """For each stand-in: the curves, and their slopes along the jumps' errors and the parameters'."""
    estimates = arm.estimates
    model, natural = estimates.model, estimates.natural
    cohort = arm.given(stand_ins)
    parts = []
    for some, points in batches(model, len(cohort.ids), fine=False):
        times = np.tile(arm.grid, (len(some), 1))
        mean = partial(Prospects(model, natural, cohort.take(some), times, kind.measure).mean, points)
        values, slopes = with_slopes(estimates, mean)
        nudged = [(mean(natural, 1 + one) - values) / _NUDGE for one in _NUDGE * np.eye(len(model.hazards))]
        parts.append((values, slopes, np.stack(nudged, axis=-1)))
    values, slopes, by_hazard = map(np.concatenate, zip(*parts, strict=True))
    slopes += by_hazard @ lacking[:, None]
    rough = np.stack([np.zeros(values.shape), *_roughness(model, cohort, arm.grid, by_hazard)], axis=-1)
    return values, rough, slopes


def _sampling_root(study: Study, weights: Array, cell: Indices) -> Array:
    """(cells, directions): how the cells' shares would differ in another sample of subjects."""
    clusters = study.run(attrgetter("clusters"))
    unit = np.arange(len(cell)) if clusters[0] is None else as_labels(concatenate(clusters)).codes
    own = np.sqrt(weights) if study.weight_type == "frequency" and clusters[0] is None else weights
    by_unit = sparse.csr_array((own / weights.sum(), (unit, cell)))
    variances, axes = np.linalg.eigh((by_unit.T @ by_unit).toarray())
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)))


def _curves(study: Study, arms: list[_Arm], kind: Kind) -> tuple[Sloped, int]:
    """(arms, parts, times); and how many of the first slopes are not the parameters'."""
    features = np.vstack(study.run(_features, arms))
    weights = np.concatenate(study.run(attrgetter("weights")))
    # Each stratum's baseline has an error of its own.
    n_strata = max(len(hazard.baselines) for hazard in arms[0].estimates.model.hazards)
    for_errors = min(max(_FEW_STAND_INS, 2 * n_strata), _STAND_INS // 4)
    many, few = (StandIns.of(features, weights, most) for most in (_STAND_INS, for_errors))
    sampled = np.sort(np.random.default_rng(0).permutation(len(weights))[:_SAMPLE])
    for_values, for_slopes, sample = (fetched(study, one) for one in (many.chosen, few.chosen, sampled))
    root = _sampling_root(study, weights, few.cell)
    values, slopes = [], []
    for arm in arms:
        model, natural = arm.estimates.model, arm.estimates.natural
        each = expected_ahead(model, natural, arm.given(for_values), arm.grid, kind.measure)
        values.append(np.tensordot(many.shares, each, 1))
        each, rough, own = _sloped(
            arm, kind, for_slopes, _lacking(arm, sample, few.cell[sampled], for_slopes)
        )
        sampling = np.tensordot(each - np.tensordot(few.shares, each, 1), root, (0, 0))
        slopes.append(np.dstack([sampling, *(np.tensordot(few.shares, one, 1) for one in (rough, own))]))
    return Sloped(np.array(values), np.array(slopes)), root.shape[1] + rough.shape[-1]


class _Intervals(NamedTuple):
    estimates: Estimates
    n_other: int
    confidence: float

    def columns(self, found: Sloped) -> dict[str, Array]:
        slopes = found.slopes.reshape(found.value.size, -1)
        others, own = slopes[:, : self.n_other], slopes[:, self.n_other :]
        wald = Wald.of(self.estimates, found.value.ravel(), gradients_from(self.estimates, own), own)
        wald = wald._replace(errors=np.hypot(wald.errors, np.linalg.norm(others, axis=1)))
        table = wald.columns(critical_values(self.confidence, wald.df))
        return {name: table[name] for name in ("estimate", "std_error", "ci_low", "ci_high", "p_value")}

    def of_logs(self, found: Sloped, back: Callable[[Array], Array] = np.asarray) -> list[Array]:
        """The limits of something positive, mapped `back`."""
        logs = self.columns(found.map(np.log(np.maximum(found.value, 1e-300)), 1 / found.value))
        return [back(np.exp(logs[name]) * (found.value.ravel() > 0)) for name in ("ci_low", "ci_high")]

    def of_curves(self, kind: Kind, found: Sloped) -> dict[str, Array]:
        if kind.column == "expected":
            low, high = self.of_logs(found)
        else:
            risk = _risks(kind, found)
            hazards = risk.map(intensity(risk.value), 1 / (1 - risk.value))
            low, high = self.of_logs(hazards, lambda limit: -np.expm1(-limit))
            low, high = (1 - high, 1 - low) if kind.column == "survival" else (low, high)
        errors = self.columns(found)["std_error"]
        return {kind.column: found.value.ravel(), "std_error": errors, "ci_low": low, "ci_high": high}

    def of_ratios(self, found: Sloped) -> dict[str, Array]:
        logs = self.columns(_differences(found.map(np.log(found.value), 1 / found.value)))
        ratios = {name: np.exp(logs[name]) for name in ("estimate", "ci_low", "ci_high")}
        return logs | ratios | {"std_error": logs["std_error"] * ratios["estimate"]}


def _risks(kind: Kind, found: Sloped) -> Sloped:
    return Sloped(np.maximum(1 - found.value, 0), -found.slopes) if kind.column == "survival" else found


def _differences(found: Sloped) -> Sloped:
    return Sloped(*(part[1:] - part[:1] for part in found))


def _table(cells: pd.DataFrame, kind: Kind, times: Array, columns: Mapping[str, Any]) -> pd.DataFrame:
    names = {kind.label: np.tile(np.repeat(kind.names, len(times)), len(cells))} if kind.label else {}
    rows = cells.iloc[np.repeat(np.arange(len(cells)), len(kind.names) * len(times))]
    return beside(rows, {**names, "time": np.resize(times, len(rows)), **columns})


def _contrasts(
    cells: pd.DataFrame, kind: Kind, times: Array, intervals: _Intervals, curves: Sloped, areas: Sloped
) -> pd.DataFrame:
    varying = cells.loc[:, cells.nunique() > 1]
    first, *others = (", ".join(map(str, row)) for row in varying.astype(object).to_numpy())
    risks, (of_curve, of_area) = _risks(kind, curves), _MEASURES[kind.column]
    tables = []
    for measure, sign, columns in (
        (f"{of_curve} difference", "-", intervals.columns(_differences(risks))),
        (f"{of_curve} ratio", "/", intervals.of_ratios(risks)),
        (f"{of_area} difference", "-", intervals.columns(_differences(areas))),
    ):
        names = pd.DataFrame({"measure": measure, "contrast": [f"{one} {sign} {first}" for one in others]})
        tables.append(_table(names, kind, times, columns))
    return pd.concat(tables, ignore_index=True)


class Tables(NamedTuple):
    curves: pd.DataFrame
    restricted_means: pd.DataFrame
    contrasts: pd.DataFrame
    drawn: Curves


def standardise(
    training: Training, asked: Asked, kind_name: str, times: Any, start: float | None, confidence: float
) -> Tables:
    estimates = training.estimates.with_baseline_errors()
    model, study = estimates.model, training.study
    kind = kind_of(model, kind_name)
    critical_value(confidence)
    cells, columns = _arms(training, asked)
    study = study if start is None else followed_beyond(study, first_time(model, study, start))
    start = first_time(model, study, start)
    wanted = _round_times(start, model.last_exit) if times is None else read_times(times, start)
    if wanted[-1] == start:
        raise FormulaError(f"`times` must reach beyond the start, {start:g}.")
    grid = np.union1d(graded(start, model.last_exit if times is None else wanted[-1], _STEPS), wanted)
    arms = [_Arm(estimates, take(columns, np.array([row])), grid) for row in range(len(cells))]
    whole, n_other = _curves(study, arms, kind)
    intervals = _Intervals(estimates, n_other, confidence)
    places = np.searchsorted(grid, wanted)
    curves = Sloped(*(part[:, :, places] for part in whole))
    areas = Sloped(
        *(integrate.cumulative_trapezoid(one, grid, axis=2, initial=0)[:, :, places] for one in whole)
    )
    of_areas = intervals.columns(areas)
    del of_areas["p_value"]
    on_grid = _table(cells, kind, grid, intervals.of_curves(kind, whole))
    lines = [name for name in on_grid.columns[: len(asked)] if on_grid[name].nunique() > 1]
    tables = [
        _table(cells, kind, wanted, intervals.of_curves(kind, curves)),
        _table(cells, kind, wanted, of_areas),
    ]
    tables.append(
        _contrasts(cells, kind, wanted, intervals, curves, areas)
        if len(cells) > 1
        else pd.DataFrame({"time": []})
    )
    at_times, means, contrasts = (one.assign(extrapolated=one.time > model.last_exit) for one in tables)
    held = {name: column.iloc[0] for name, column in cells.items() if column.nunique() == 1}
    label = kind.words + at_values(held)
    return Tables(
        at_times,
        means,
        contrasts,
        Curves(on_grid, "time", kind.column, lines, clock_label(model), label, kind.label),
    )
