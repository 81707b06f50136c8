"""Who is at risk at a landmark, with their predicted risks and what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Labels
from jointmix.data.dropped import Dropped, merge_dropped, warn_of_dropped
from jointmix.data.table import Table, first_with
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.estimation.pool import Pool
from jointmix.inference.refits import fold_estimates
from jointmix.inference.training import Training
from jointmix.models.joint.cohort import Cohort, read_cohort
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.survival import NO_EVENT, next_gap
from jointmix.models.model import Estimates
from jointmix.prediction.dynamic import Band, predict_columns, risk_columns
from jointmix.prediction.histories import at_landmark, not_yet_seen
from jointmix.prediction.metrics import Window


class Scored(NamedTuple):
    """The subjects at risk at one landmark, with their predicted risks of one event and what happened."""

    event: str
    landmark: float
    horizon: float
    ids: Array
    risk: Array
    time: Array
    status: Array
    weights: Array
    clusters: Array | None = None

    @property
    def key(self) -> dict[str, Any]:
        return {"event": self.event, "landmark": self.landmark, "horizon": self.horizon}

    def window(self, sampled: bool) -> Window:
        return Window(
            self.time, self.status, self.landmark + self.horizon, self.weights, sampled, self.clusters
        )


def join_scored(parts: Sequence[Scored]) -> Scored:
    """Disjoint sets of subjects as one, in the order of their ids."""
    arrays = [
        np.concatenate(column) for column in list(zip(*parts, strict=True))[3:] if column[0] is not None
    ]
    order = np.argsort(pd.factorize(arrays[0], sort=True)[0])
    return Scored(*parts[0][:3], *(array[order] for array in arrays))


def read_grid(landmark: Any, horizon: Any) -> tuple[Array, Array]:
    try:
        landmarks, horizons = (np.unique(np.asarray(given, dtype=float)) for given in (landmark, horizon))
    except (TypeError, ValueError):
        landmarks = horizons = np.array([np.nan])
    if not (
        len(landmarks)
        and len(horizons)
        and np.isfinite(landmarks).all()
        and np.isfinite(horizons).all()
        and horizons[0] > 0
    ):
        raise FormulaError(
            "`landmark` and `horizon` must be numbers or lists of them; "
            "a horizon is positive and counts from the landmark."
        )
    return landmarks, horizons


def score_tables(
    estimates: Estimates[JointModel],
    data: Table,
    event_data: Table | None,
    landmark: Any,
    horizon: Any,
    pool: Pool,
) -> tuple[list[Scored], bool]:
    """The scored subjects, and whether their weights are sampling weights.

    New data need not have the fit's weights or clusters.
    """
    grid, spec = read_grid(landmark, horizon), estimates.model.spec
    tables = list(filter(None, (event_data, data)))
    for name, labels in estimates.model.status_labels.items():
        # A label of the fit that these data lack is no typing mistake.
        first_with(name, tables).widen(
            name, Labels(np.arange(len(labels)), np.array(labels, dtype=object), "own")
        )
    weights, cluster = (
        name if name and any(name in table for table in tables) else None
        for name in (spec.weights, spec.cluster)
    )
    cohort, dropped = read_cohort(replace(spec, weights=weights, cluster=cluster), data, event_data)
    warn_of_dropped(merge_dropped(dropped), "")
    sampled = weights is not None and estimates.counts["weight_type"] == "sampling"
    return list(_score_cohort(estimates, *grid, pool, cohort)), sampled


def _score_fold(
    estimates: Estimates[JointModel], landmarks: Array, horizons: Array, cohort: Cohort, subjects: Array
) -> list[Scored]:
    return list(_score_cohort(estimates, landmarks, horizons, Pool(1), cohort.take(subjects)))


def score_folds(training: Training, landmarks: Array, horizons: Array, folds: int, seed: int) -> list[Scored]:
    pool, parts = training.study.pool, []
    for estimates, held_out in fold_estimates(training, folds, seed):
        parts += pool.run(
            partial(_score_fold, estimates, landmarks, horizons), training.study.chunks, pool.put(held_out)
        )
    return [join_scored(alike) for alike in zip(*parts, strict=True)]


def _score_cohort(
    estimates: Estimates[JointModel], landmarks: Array, horizons: Array, pool: Pool, cohort: Cohort
) -> Iterator[Scored]:
    model, exit, hazards = estimates.model, cohort.outcomes.placed(), estimates.model.hazards
    clusters = None if cohort.clusters is None else cohort.clusters.levels[cohort.clusters.codes]
    for landmark in landmarks:
        # A risk is for someone who stays at risk, so a gap ends the follow-up.
        gap = next_gap(cohort.episodes, landmark)
        time, cause = np.minimum(exit, gap), np.where(gap < exit, NO_EVENT, cohort.outcomes.cause)
        scored = (cohort.outcomes.entry <= landmark) & (time > landmark) & (landmark >= model.origin)
        for name, late in not_yet_seen(model.spec, cohort, np.full(len(time), landmark)).items():
            reason = f"`{name}` has no value up to the landmark {landmark:g}"
            warn_of_dropped(merge_dropped([Dropped(reason, cohort.ids[scored & late])]), "")
            scored &= ~late
        alive = np.flatnonzero(scored)
        risks = np.empty((len(hazards), 0, len(horizons)))
        if len(alive):
            known = at_landmark(cohort.take(alive), np.full(len(alive), landmark))
            risks = predict_columns(
                risk_columns, estimates, known, np.tile(landmark + horizons, (len(alive), 1)), Band(), pool
            )["risk"]
        for index, hazard in enumerate(hazards):
            status = np.select([cause[alive] == NO_EVENT, cause[alive] == index], [0, 1], 2)
            for horizon, risk in zip(horizons, risks[index].T, strict=True):
                yield Scored(
                    hazard.name,
                    float(landmark),
                    float(horizon),
                    cohort.ids[alive],
                    risk,
                    time[alive],
                    status,
                    cohort.weights[alive],
                    None if clusters is None else clusters[alive],
                )


def _aligned(*columns: Any) -> list[Any]:
    """Series are matched by their index. Anything else has only an order, which must not be in doubt."""
    indexes = [column.index for column in columns if isinstance(column, pd.Series)]
    if all(index.equals(indexes[0]) for index in indexes):
        return list(columns)
    same_labels = all(index.is_unique and set(index) == set(indexes[0]) for index in indexes)
    if not same_labels or len(indexes) < sum(column is not None for column in columns):
        raise DataError(
            "The indexes of `risk`, `time`, `status` and `ids` differ, so their subjects cannot be matched. "
            "Index them all by id, or pass arrays in one order."
        )
    return [None if column is None else column.loc[indexes[0]] for column in columns]


def score_risks(
    risk: Any, time: Any, status: Any, landmark: float, horizon: float, cause: Any, ids: Any
) -> Scored:
    landmarks, horizons = read_grid(landmark, horizon)
    if len(landmarks) + len(horizons) > 2:
        raise FormulaError("One set of risks belongs to one landmark and one horizon.")
    risk, time, status, ids = _aligned(risk, time, status, ids)
    risks, times, codes = np.asarray(risk, dtype=float), np.asarray(time, dtype=float), np.asarray(status)
    names = np.arange(times.size) if ids is None else np.asarray(ids)
    if not (risks.ndim == 1 and risks.shape == times.shape == codes.shape == names.shape):
        raise DataError("`risk`, `time`, `status` and `ids` must each have one value a subject.")
    if codes.dtype.kind not in "biuf" or np.isnan(times).any() or np.isnan(codes).any():
        raise DataError(
            "`time` and `status` must be numbers, with none missing; a status of 0 means censored."
        )
    alive = times > landmarks[0]
    if (bad := alive & ~((risks >= 0) & (risks <= 1))).any():
        raise DataError(
            f"The risk is missing or outside 0 to 1 for {'subject' if ids is None else 'id'} "
            f"{first_few(names[bad])}."
        )
    coded = np.select([codes == 0, codes == cause], [0, 1], 2)
    return Scored(
        "event",
        float(landmarks[0]),
        float(horizons[0]),
        names[alive],
        risks[alive],
        times[alive],
        coded[alive],
        np.ones(alive.sum()),
    )
