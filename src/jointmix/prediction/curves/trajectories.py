"""Each group's mean response over time: as if nobody left, among survivors, and as observed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, group_sums
from jointmix.data.columns import Column, Columns, as_labels, concatenate, decoded, stacked, take
from jointmix.errors import FormulaError, check_choice
from jointmix.inference.delta import Wald, with_gradients
from jointmix.inference.training import Training
from jointmix.integration.rules import Rule
from jointmix.models.chunks import Chunk, Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN
from jointmix.models.spec import LATENT
from jointmix.models.submodel import RowDesigns, Submodel
from jointmix.prediction.curves.axis import Axis, along, axis_of
from jointmix.prediction.curves.groups import Group, at_entry, changing, groups_of, variables_of
from jointmix.prediction.curves.prospects import Levels, Prospects, batches, unseen
from jointmix.prediction.curves.stand_ins import StandIns, fetched
from jointmix.prediction.curves.survival import first_time
from jointmix.prediction.curves.tables import Curves, labelled
from jointmix.prediction.futures import Ahead
from jointmix.prediction.glmm import warn_not_estimable
from jointmix.prediction.marginal.population import Rows, Target, rows_of
from jointmix.prediction.marginal.scales import measure_of
from jointmix.prediction.means import Scale, observed_values, over_population

EVERYONE, SURVIVORS, OBSERVED = "everyone", "survivors", "observed"
# In all the groups together: for the mean, for what survival adds to it, and for the error of that.
_STAND_INS, _SURVIVORS, _FEW_SURVIVORS = 1_024, 512, 48
_SLIGHTLY = 1e-4
_BINS = 12
_LEAST_IN_BIN = 5
_MOST_POINTS = 3_000


def _whose(_: Array) -> str:
    return "a point of the trajectory"


def _rows(target: Target, keys: list[str], chunk: Chunk) -> Rows:
    """Each subject counts equally, however many visits they had."""
    if isinstance(chunk, Cohort):
        return Rows({key: at_entry(key, chunk) for key in keys}, chunk.weights)
    return rows_of(target, "subjects", keys, chunk).distinct()


def _designs(submodel: Submodel, columns: Columns, n_rows: int, axis: Axis) -> RowDesigns:
    """For each row, at each point of the axis."""
    row, point = np.divmod(np.arange(n_rows * len(axis.values)), len(axis.values))
    return submodel.mean_designs(take(columns, row) | take(axis.columns, point), len(row), _whose)


def _features(target: Target, axis: Axis, rows: Rows) -> Array:
    submodel, model, natural = target.submodel, target.estimates.model, target.estimates.natural
    designs = _designs(submodel, rows.columns, len(rows.weights), axis.outline())
    unit = model.noise_unit(submodel, natural)
    found = [
        one.linear(designs[one.role], natural).fixed / (unit if one.role == MEAN else 1)
        for one in submodel.shaping_mean
    ]
    found.append(np.linalg.norm(submodel.loadings(designs, model.effects.factor(natural))[0], axis=1) / unit)
    return np.hstack([part.reshape(len(rows.weights), -1) for part in found])


def _means(target: Target, designs: RowDesigns, n_points: int, natural: Array) -> Array:
    """(rows, points), over the random effects."""
    submodel = target.submodel
    at = submodel.at_zero(natural, designs, np.ones(len(designs[MEAN].offset)))
    loadings = submodel.loadings(designs, target.estimates.model.effects.factor(natural))
    return over_population(Scale.of(submodel), at, loadings).mean.reshape(-1, n_points)


def _others(target: Target, axis: Axis) -> list[str]:
    return [key for key in target.submodel.spec.mean_variables if key not in axis.columns]


def _everyone(target: Target, study: Study, axis: Axis, most: int) -> tuple[Callable[[Array], Array], Array]:
    """The mean on its unbounded scale, as a function of the natural parameters; and where it is estimable."""
    parts = study.run(_rows, target, _others(target, axis))
    rows = Rows(
        stacked([one.columns for one in parts]), np.concatenate([one.weights for one in parts])
    ).distinct()
    # Rows with equal means may differ in their errors, so while there is room they stay apart.
    features = np.column_stack(
        [_features(target, axis, rows), _SLIGHTLY * np.linspace(0, 1, len(rows.weights))]
    )
    stand_ins = StandIns.of(features, rows.weights, most)
    designs = _designs(target.submodel, take(rows.columns, stand_ins.chosen), len(stand_ins.chosen), axis)
    scale, n_points = Scale.of(target.submodel), len(axis.values)
    known = target.estimates.model.estimable(target.submodel.mean.key, designs[MEAN].fixed)
    return (
        lambda natural: scale.unbounded(stand_ins.shares @ _means(target, designs, n_points, natural)),
        np.asarray(known.reshape(-1, n_points).all(axis=0)),
    )


def _cohort_features(target: Target, axis: Axis, start: float, cohort: Cohort) -> tuple[Array, Array]:
    model, natural = target.estimates.model, target.estimates.natural
    of_hazards = Levels(model, natural, start, model.last_exit, cohort).features(natural)
    of_marker = _features(target, axis, _rows(target, _others(target, axis), cohort))
    return np.hstack([of_hazards, of_marker]), cohort.weights


class _Survivors:
    """Of some subjects who are `unseen`: their means, and those of the survivors among such as they."""

    def __init__(self, target: Target, axis: Axis, cohort: Cohort, points: Rule) -> None:
        model, natural = target.estimates.model, target.estimates.natural
        self._target = target
        self._points = points
        self._times = np.maximum(np.array(axis.values), cohort.outcomes.exit[:, None])
        (self._futures,) = Prospects(model, natural, cohort, self._times, Ahead.ended).by_class
        columns = _rows(target, _others(target, axis), cohort).columns
        self._designs = _designs(target.submodel, columns, len(cohort.ids), axis)

    def __call__(self, natural: Array) -> Array:
        """(3, subjects, times): the mean, the chance of survival, and the mean of survival times the mean."""
        submodel, scale = self._target.submodel, Scale.of(self._target.submodel)
        ended, weights = self._futures.at(natural, self._points, Ahead.ended)
        alive = weights * (1 - ended[0])
        frames = self._futures.placed(natural, self._points).frames
        effects = frames[:, :, :1] + frames[:, :, 1:] @ self._points.nodes.T
        loadings = submodel.loadings(self._designs, np.eye(effects.shape[1]))
        shifts = loadings.reshape(len(loadings), *self._times.shape, effects.shape[1]) @ effects
        at = submodel.at_zero(natural, self._designs, np.ones(self._times.size))
        at_points = scale.near(
            at.shifted(shifts.reshape(len(shifts), self._times.size, -1)), at.main[:, None]
        )
        means = scale.finite_mean(at_points).reshape(alive.shape)
        overall = _means(self._target, self._designs, self._times.shape[1], natural)
        return np.array([overall, alive.sum(axis=2), (alive * means).sum(axis=2)])


def _selection(
    target: Target, study: Study, axis: Axis, start: float, stand_ins: StandIns, fine: bool
) -> Callable[[Array], Array]:
    """What survival adds to the mean, on its unbounded scale."""
    cohort = unseen(fetched(study, stand_ins.chosen), start)
    parts = [
        _Survivors(target, axis, cohort.take(some), points)
        for some, points in batches(target.estimates.model, len(cohort.ids), fine)
    ]
    scale = Scale.of(target.submodel)

    def gain(natural: Array) -> Array:
        overall, alive, total = stand_ins.shares @ np.hstack([part(natural) for part in parts])
        return scale.unbounded(total / alive) - scale.unbounded(overall)

    return gain


def _fitted(
    target: Target,
    study: Study,
    axis: Axis,
    among: Sequence[str],
    start: float,
    n_groups: int,
    confidence: float,
) -> list[pd.DataFrame]:
    estimates = target.estimates
    everyone, known = _everyone(target, study, axis, _STAND_INS // min(n_groups, 4))
    if not known.all():
        warn_not_estimable("a part of a trajectory")
    value, slopes, gradients = with_gradients(estimates, everyone)
    found = {EVERYONE: (np.where(known, value, np.nan), gradients, slopes)}
    if SURVIVORS in among:
        features, weights = map(
            np.concatenate, zip(*study.run(_cohort_features, target, axis, start), strict=True)
        )
        many, few = (
            StandIns.of(features, weights, most // min(n_groups, 4)) for most in (_SURVIVORS, _FEW_SURVIVORS)
        )
        gain = _selection(target, study, axis, start, many, fine=True)(estimates.natural)
        _, own_slopes, own_gradients = with_gradients(
            estimates, _selection(target, study, axis, start, few, fine=False)
        )
        found[SURVIVORS] = found[EVERYONE][0] + gain, gradients + own_gradients, slopes + own_slopes
    scale = Scale.of(target.submodel)
    tables = []
    for name in among:
        wald = Wald.of(estimates, *found[name])
        mean, low, high = map(scale.bounded, (wald.values, *wald.limits(confidence)))
        tables.append(
            pd.DataFrame({"among": name, "x": axis.values, "mean": mean, "ci_low": low, "ci_high": high})
        )
    return tables


def _measurements(target: Target, key: str, chunk: Chunk) -> tuple[Column, Array, Array]:
    """Where they are on the axis, their values and their weights."""
    records = chunk.responses[target.index]
    values = observed_values(target.submodel, chunk, records)
    kept = np.isfinite(values)
    return along(target, key, chunk)[kept], values[kept], chunk.weights[records.subject[kept]]


def _observed(target: Target, study: Study, axis: Axis, n_groups: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The means in bins along the axis, and a sample of the values."""
    places, values, weights = zip(*study.run(_measurements, target, axis.key), strict=True)
    x, value, weight = concatenate(places), np.concatenate(values), np.concatenate(weights)
    if axis.is_factor:
        bins = as_labels(x).codes_in(axis.values)
        kept = bins >= 0
        place, bins, value, weight = (
            np.array(axis.values, dtype=object)[bins[kept]],
            bins[kept],
            value[kept],
            weight[kept],
        )
    else:
        place = decoded(x).astype(float)
        distinct, bins = np.unique(place, return_inverse=True)
        if len(distinct) > _BINS:
            bins = np.round((place - distinct[0]) / (distinct[-1] - distinct[0]) * _BINS).astype(int)
    counts = np.bincount(bins, np.minimum(weight, 1))
    totals = np.maximum(np.bincount(bins, weight), 1e-300)
    centres = (
        np.array(axis.values, dtype=object)[: len(counts)]
        if axis.is_factor
        else group_sums(weight * place, bins, len(counts)) / totals
    )
    means = pd.DataFrame(
        {"among": OBSERVED, "x": centres, "mean": np.bincount(bins, weight * value) / totals}
    )
    # A limit is no value to average.
    shown = (counts >= min(_LEAST_IN_BIN, counts.max(initial=1))) & (
        target.submodel.spec.response.censoring is None
    )
    rng = np.random.default_rng(0)
    # Those who count for little, as in a class that they are hardly in, are seldom drawn.
    sample = np.flatnonzero(rng.random(len(weight)) * weight.max(initial=0) < weight)
    sample = rng.permutation(sample)[: _MOST_POINTS // n_groups]
    return means[shown], pd.DataFrame({"x": place[sample], "mean": value[sample]})


def _populations(model: Model, study: Study, targets: Sequence[Target], among: str | None) -> list[str]:
    """Those that are asked for, or by default all that have a meaning."""
    if among is not None:
        check_choice("among", among, (EVERYONE, SURVIVORS))
    moving = changing(study) if model.hazards else set()
    names = {key: f"`{variables_of(model)[key].value}` changes during follow-up" for key in sorted(moving)}
    for key in (key for key in names for one in targets if key in one.submodel.spec.mean_variables):
        raise FormulaError(
            f"{names[key]}, and the data show it only for those who stayed. Give its values to `plot_means` "
            "or `marginal_means`."
        )
    obstacles = [*["no event ends follow-up"] * (not model.spec.graph.terminal.any()), *names.values()]
    if among == SURVIVORS and obstacles:
        raise FormulaError(f"There is no mean among survivors, since {obstacles[0]}.")
    return [among] if among else [EVERYONE, *[SURVIVORS] * (not obstacles)]


class Trajectories(NamedTuple):
    """Of one response. `points` has a sample of its values, in the columns of the curves."""

    curves: Curves
    points: pd.DataFrame


def _of_response(
    index: int, groups: Sequence[Group], axis: Axis, among: Sequence[str], start: float, confidence: float
) -> Trajectories:
    submodel = groups[0].estimates.model.submodels[index]
    marker = {"marker": submodel.name} if submodel.spec.named else {}
    name = axis.name + "_" * (axis.name in ("among", "mean", "marker"))
    tables, samples = [], []
    for group in groups:
        target = Target(group.estimates.with_baseline_errors(), index)
        fitted = _fitted(target, group.study, axis, among, start, len(groups), confidence)
        means, sample = _observed(target, group.study, axis, len(groups))
        table = pd.concat([*fitted, *[means] * (not axis.stated and len(means) > 0)], ignore_index=True)
        table = labelled(marker, table.rename(columns={"x": name}))
        tables.append(labelled(group.labels, table))
        samples.append(
            labelled(group.labels, sample.rename(columns={"x": name})).set_axis(
                [*tables[-1].columns[: len(group.labels)], name, "mean"], axis=1
            )
        )
    table = pd.concat(tables, ignore_index=True)
    measure = measure_of(submodel, "formula")
    title = submodel.spec.title
    label = title if measure.noun == "mean" else measure.one[:1].upper() + measure.one[1:]
    curves = Curves(
        table, name, "mean", list(table.columns[: len(groups[0].labels)]), axis.name, label, "among"
    )
    # Points that can take only a few values would hide the means.
    plain = not (submodel.ordered or submodel.family.has_trials)
    return Trajectories(curves, pd.concat(samples, ignore_index=True).iloc[: None if plain else 0])


def trajectories(
    training: Training,
    by: Sequence[str],
    x: str | None,
    times: Any,
    marker: str | None,
    among: str | None,
    confidence: float,
) -> list[Trajectories]:
    """With latent classes they are always by class."""
    estimates, study = training.estimates, training.study
    model = estimates.model
    everyone = [Target(estimates, index) for index in range(len(model.submodels))]
    targets = everyone if marker is None else [Target.of(estimates, marker)]
    populations = _populations(model, study, targets, among)
    axes = [axis_of(target, study, x, times) for target in targets]
    groups = groups_of(training, [*[LATENT] * (bool(model.classes) and LATENT not in by), *by])
    if axes[0].name in by:
        raise FormulaError(f"`{axes[0].name}` is along the axis, so it cannot be in `by`.")
    start = first_time(model, study, None) if model.hazards else 0.0
    return [
        _of_response(target.index, groups, axis, populations, start, confidence)
        for target, axis in zip(targets, axes, strict=True)
    ]
