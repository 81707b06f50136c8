"""Who is at risk at a landmark, with their predicted risks and what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Mask, run_starts
from jointmix.data.dropped import Dropped, merge_dropped, warn_of_dropped
from jointmix.data.table import Table
from jointmix.errors import FormulaError
from jointmix.estimation.pool import Held, Pool
from jointmix.inference.refits import fold_estimates
from jointmix.inference.training import Training
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort, read_cohort
from jointmix.models.events.episodes import NO_EVENT, by_episode, next_gap, states_of
from jointmix.models.events.graph import Graph
from jointmix.prediction.bands import Band
from jointmix.prediction.dynamic import outlook, predict_columns
from jointmix.prediction.futures import risk_targets
from jointmix.prediction.histories import at_landmark, not_yet_seen, widen_statuses
from jointmix.prediction.inspections import piece_shares
from jointmix.prediction.integrated_brier import PATH_SHARES
from jointmix.prediction.metrics import CENSORED, EVENT, OTHER_EVENT, Scored

_PIECES_IN_WINDOW = 3
# Risks that differ only by rounding error are ties.
_RISK_DECIMALS = 10


class Windows(NamedTuple):
    """Each landmark with each horizon. If `integrated`, risks are also wanted on the way there."""

    landmarks: Array
    horizons: Array
    integrated: bool


def join_scored(parts: Sequence[Scored]) -> Scored:
    """Disjoint sets of subjects as one, in the order of their ids."""
    rows = [part.rows for part in parts]
    joined = parts[0].with_rows({name: np.concatenate([own[name] for own in rows]) for name in rows[0]})
    return joined.take(np.argsort(pd.factorize(joined.ids, sort=True)[0], kind="stable"))


def read_windows(landmark: Any, horizon: Any, integrated: bool = False) -> Windows:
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
    return Windows(landmarks, horizons, integrated)


def score_tables(
    estimates: Estimates,
    data: Table,
    event_data: Table | None,
    windows: Windows,
    pool: Pool,
) -> tuple[list[Scored], bool]:
    """The scored subjects, and whether their weights are sampling weights.

    New data need not have the fit's weights or clusters.
    """
    spec = estimates.model.spec
    tables = list(filter(None, (event_data, data)))
    widen_statuses(estimates.model, tables)
    weights, cluster = (
        name if name and any(name in table for table in tables) else None
        for name in (spec.weights, spec.cluster)
    )
    cohort, dropped = read_cohort(
        replace(spec, weights=weights, cluster=cluster),
        data,
        event_data,
        estimates.model.follow_up.from_one,
        new=True,
    )
    warn_of_dropped(merge_dropped(dropped), "")
    sampled = weights is not None and estimates.counts["weight_type"] == "sampling"
    return list(_score_cohort(estimates, windows, pool, cohort)), sampled


def _score_chunk(estimates: Estimates, windows: Windows, quiet: bool, cohort: Cohort) -> list[Scored]:
    return list(_score_cohort(estimates, windows, Pool(1), cohort, quiet))


def _joined(parts: Sequence[list[Scored]]) -> list[Scored]:
    return [join_scored(alike) for alike in zip(*parts, strict=True)]


def score_chunks(
    estimates: Estimates, windows: Windows, pool: Pool, chunks: Sequence[Held], quiet: bool = False
) -> list[Scored]:
    """A fit's own subjects. If `quiet`, those who are left out have been warned of already."""
    return _joined(pool.run(partial(_score_chunk, estimates, windows, quiet), chunks))


def _score_fold(
    estimates: Estimates, fold: int, windows: Windows, cohort: Cohort, subjects: Array
) -> list[Scored]:
    scored = _score_cohort(estimates, windows, Pool(1), cohort.take(subjects))
    return [one._replace(fold=one.fold + fold) for one in scored]


def score_folds(training: Training, windows: Windows, folds: int, seed: int) -> list[Scored]:
    pool = training.study.pool
    parts = []
    for fold, (estimates, held_out) in enumerate(fold_estimates(training, folds, seed)):
        score = partial(_score_fold, estimates, fold, windows)
        parts += pool.run(score, training.study.chunks, pool.put(held_out))
    return _joined(parts)


def _possible_times(
    estimates: Estimates, cohort: Cohort, alive: Array, landmark: float, end: float
) -> tuple[Array, Array, Array]:
    """Rows for the times after the landmark at which follow-up may have ended.

    Each has a position in `alive`, a time and a probability. An interval that overlaps the window is cut
    at the window's ends, and within it too, since who was censored before an event matters.
    """
    left, exit = cohort.outcomes.left[alive], cohort.outcomes.exit[alive]
    vague = (left < exit) & (left < end)
    low, high = left[vague], exit[vague]
    within = np.linspace(np.maximum(low, landmark), np.minimum(high, end), _PIECES_IN_WINDOW + 1, axis=1)
    edges = np.column_stack([low, within, high])
    shares = piece_shares(estimates.model, estimates.natural, cohort, alive[vague], edges)
    kept = (edges[:, 1:] > edges[:, :-1]) & (edges[:, 1:] > landmark)
    middles = (edges[:, 1:] + edges[:, :-1]) / 2
    owner = np.append(np.flatnonzero(~vague), np.flatnonzero(vague)[np.nonzero(kept)[0]])
    time = np.append(exit[~vague], middles[kept])
    share = np.append(np.ones((~vague).sum()), shares[kept])
    order = np.argsort(owner, kind="stable")
    return owner[order], time[order], share[order]


class _Endings(NamedTuple):
    """Rows for how the follow-up of some subjects may have ended, for one target."""

    #: Positions among those alive at the landmark.
    owner: Array
    time: Array
    share: Array
    status: Array


def _first_events(graph: Graph, target: Mask, cohort: Cohort, landmark: float) -> _Endings:
    """The target's next event, or the move after which it cannot happen. It must be possible at the start."""
    episodes = cohort.episodes.where(by_episode(cohort.episodes).exit > landmark)
    _, _, stop, cause = by_episode(episodes)
    possible = graph.leading_to(target)
    states = states_of(episodes)
    status = np.select(
        [(cause >= 0) & target[cause], ~possible[graph.after(states, cause)]], [EVENT, OTHER_EVENT], CENSORED
    )
    ends = np.union1d(np.flatnonzero(status != CENSORED), episodes.bounds[1:] - 1)
    first = ends[run_starts(episodes.subject[ends])]
    owner = np.flatnonzero(possible[states[episodes.bounds[:-1]]])
    return _Endings(owner, stop[first[owner]], np.ones(len(owner)), status[first[owner]])


def _endings(
    estimates: Estimates, cohort: Cohort, alive: Array, landmark: float, end: float
) -> Iterator[_Endings]:
    """For each of the model's targets."""
    model = estimates.model
    if model.spec.has_history:
        survivors = cohort.take(alive)
        for target in risk_targets(model).values():
            yield _first_events(model.spec.graph, target, survivors, landmark)
        return
    owner, time, share = _possible_times(estimates, cohort, alive, landmark, end)
    cause = cohort.outcomes.cause[alive[owner]]
    for hazard in model.hazards:
        yield _Endings(
            owner,
            time,
            share,
            np.select([cause == NO_EVENT, cause == hazard.index], [CENSORED, EVENT], OTHER_EVENT),
        )


def _score_cohort(
    estimates: Estimates, windows: Windows, pool: Pool, cohort: Cohort, quiet: bool = False
) -> Iterator[Scored]:
    model = estimates.model
    outcomes = cohort.outcomes
    columns_of, labels = outlook("risk", model)
    named = cohort.clusters is not None and (cohort.clusters.codes >= 0).all()
    clusters = (
        cohort.clusters.levels[cohort.clusters.codes] if cohort.clusters is not None and named else None
    )
    horizons = windows.horizons
    wanted = np.outer(horizons, PATH_SHARES if windows.integrated else [1.0])
    ahead = np.unique(wanted)
    # For each horizon, the places of its path among those times. The last is the horizon itself.
    paths = np.searchsorted(ahead, wanted)
    for landmark in windows.landmarks:
        # A risk is for someone who stays at risk, so a gap ends the follow-up.
        gap = next_gap(cohort.episodes, landmark)
        scored = (outcomes.entry <= landmark) & (np.minimum(outcomes.exit, gap) > landmark)
        scored &= landmark >= model.origin
        for name, late in not_yet_seen(model.spec, cohort, np.full(len(gap), landmark)).items():
            reason = f"`{name}` has no value up to the landmark {landmark:g}"
            if not quiet:
                warn_of_dropped(merge_dropped([Dropped(reason, cohort.ids[scored & late])]), "")
            scored &= ~late
        alive = np.flatnonzero(scored)
        risks = np.empty((len(labels["event"]), 0, len(ahead)))
        if len(alive):
            known = at_landmark(model.spec, cohort.take(alive), np.full(len(alive), landmark))
            risks = predict_columns(
                columns_of, estimates, known, np.tile(landmark + ahead, (len(alive), 1)), Band(), pool
            )["risk"].round(_RISK_DECIMALS)
        endings = [list(_endings(estimates, cohort, alive, landmark, end)) for end in landmark + horizons]
        for index, name in enumerate(labels["event"]):
            for horizon, places, ending in zip(horizons, paths, endings, strict=True):
                owner, time, share, status = ending[index]
                path = risks[index][owner][:, places]
                subject = alive[owner]
                yield Scored(
                    name,
                    float(landmark),
                    float(horizon),
                    ids=cohort.ids[subject],
                    risk=path[:, -1],
                    time=np.minimum(time, gap[subject]),
                    status=np.where(gap[subject] < time, CENSORED, status),
                    weights=cohort.weights[subject],
                    share=share,
                    first=run_starts(owner),
                    fold=np.zeros(len(owner), dtype=int),
                    clusters=None if clusters is None else clusters[subject],
                    path=path if windows.integrated else None,
                )
