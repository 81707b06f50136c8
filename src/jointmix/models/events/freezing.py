"""Learn from the whole study what a model freezes of follow-up: the origin, and each hazard's designs."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, as_labels
from jointmix.data.records import Records
from jointmix.errors import DataError, DataWarning, FitWarning, first_few, warn
from jointmix.formula.design import learn
from jointmix.formula.functions import FactorState
from jointmix.models.chunks import Study, StudySample
from jointmix.models.classes import in_every_class
from jointmix.models.events.baselines import BASELINES, EventTimes, baseline_from, choose_baseline
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.episodes import (
    Outcomes,
    by_episode,
    clock_zeros,
    states_of,
    with_ends,
    with_states,
)
from jointmix.models.events.hazard import strata_of
from jointmix.models.events.time_terms import beyond_baseline, left_to_baseline
from jointmix.models.model import FollowUpFacts
from jointmix.models.spec import LATENT, Spec

# Months against years is one twelfth.
_LEAST_COVERAGE = 0.1
_MOST_STRATA = 200
_MOST_IN_BASELINES = 1_000


def _event_records(spec: Spec, index: int, cohort: Cohort) -> Records:
    """The event formula's columns at the end of each at-risk row, and at each change of a carried one."""
    cause, covariates = spec.causes[index], cohort.event_covariates
    episodes = cohort.episodes.where(states_of(cohort.episodes) == spec.graph.leaves[index])
    steps = [covariates.steps[key] for key, variable in cause.variables.items() if variable.carried]
    steps = [one.where(episodes.counts[one.subject] > 0) for one in steps]
    subject = np.concatenate([episodes.subject, *(one.subject for one in steps)])
    time = np.concatenate(
        [np.asarray(episodes.columns["stop"]), *(np.nextafter(one.time, np.inf) for one in steps)]
    )
    columns = covariates.at(cause.variables, spec.time, subject, time)
    return Records.of(subject, len(cohort.ids), time, columns, np.argsort(subject, kind="stable"))


def _strata(spec: Spec, index: int, states: dict[str, FactorState], cohort: Cohort) -> tuple[Column, Array]:
    records = _event_records(spec, index, cohort)
    return strata_of(spec.causes[index], states, records.columns, len(records)), records.subject


def _on_own_clock(spec: Spec, index: int, cohort: Cohort) -> Outcomes:
    """By episode."""
    entry, left, stop, cause = by_episode(cohort.episodes)
    zero = clock_zeros(cohort.episodes, spec.graph, index) if spec.causes[index].reset else 0.0
    return Outcomes(entry - zero, left - zero, stop - zero, cause)


def _event_times(spec: Spec, index: int, cohort: Cohort) -> tuple[Column, Array]:
    _, left, stop, cause = _on_own_clock(spec, index, cohort)
    return (left + stop)[cause == index] / 2, cohort.episodes.subject[cause == index]


def _interval_widths(index: int, cohort: Cohort) -> tuple[Column, Array]:
    _, left, stop, cause = by_episode(cohort.episodes)
    return (stop - left)[cause == index], cohort.episodes.subject[cause == index]


def _events_of_subject(index: int, cohort: Cohort) -> tuple[Column, Array]:
    """By event."""
    subject = cohort.episodes.subject[by_episode(cohort.episodes).cause == index]
    return np.bincount(subject)[subject].astype(float), subject


def _longest_wait(spec: Spec, index: int, cohort: Cohort) -> float:
    exposed = states_of(cohort.episodes) == spec.graph.leaves[index]
    return float(_on_own_clock(spec, index, cohort).exit[exposed].max(initial=0))


def _event_strata(
    spec: Spec, index: int, states: dict[str, FactorState], cohort: Cohort
) -> tuple[Column, Array]:
    _, _, stop, ended_by = by_episode(cohort.episodes)
    subject = cohort.episodes.subject[ended_by == index]
    cause = spec.causes[index]
    columns = cohort.event_covariates.at(cause.variables, spec.time, subject, stop[ended_by == index])
    return strata_of(cause, states, columns, len(subject)), subject


def _freeze_hazard(
    spec: Spec, index: int, study: Study, origin: float, last: float, earlier: FollowUpFacts | None
) -> dict[str, Any]:
    cause = spec.causes[index]
    if spec.membership and any(part.label == LATENT for part in cause.strata):
        # Any event may be of any class.
        study = study.map(in_every_class, spec.classes)
    if cause.reset:
        origin, last = 0.0, max(study.run(_longest_wait, spec, index))
    times = np.asarray(study.gather(partial(_event_times, spec, index)))
    if not len(times):
        label = cause.formula.response.label if cause.formula.response else ""
        raise DataError(
            f"No subject has the event `{cause.name}` in `{label}`. Check how the status is coded."
        )
    states: dict[str, FactorState] = earlier.hazards[index]["states"] if earlier else {}
    if earlier is None:
        learn(cause.factors, StudySample(study, partial(_event_records, spec, index)), states)
    everyone = (
        replace(study, repeats=0.0).gather(partial(_strata, spec, index, states)) if cause.strata else None
    )
    ended = as_labels(study.gather(partial(_event_strata, spec, index, states)))
    levels = (ended if everyone is None else as_labels(everyone)).compact().levels.tolist()
    if len(levels) > _MOST_STRATA:
        raise DataError(
            f"`{cause.name}` has {len(levels):,} strata, each with a baseline of its own; "
            f"the limit is {_MOST_STRATA}."
        )
    codes = ended.codes_in(levels)
    per_subject = 1.0
    if BASELINES[cause.baseline].has_jumps:
        per_subject = float(np.mean(np.asarray(study.gather(partial(_events_of_subject, index)))))
    blur = 0.0
    if BASELINES[cause.baseline].stepped:
        blur = float(np.median(np.asarray(study.gather(partial(_interval_widths, index)))))
    room, steady = _MOST_IN_BASELINES // len(levels), cause.is_steady(spec.time)
    baselines = {}
    for code, level in enumerate(levels):
        seen = EventTimes(times[codes == code], origin, last, per_subject, room, steady, blur)
        baselines[level] = (
            choose_baseline(cause.baseline, cause.knots, seen).record() if len(seen.events) else None
        )
    if empty := [level for level, baseline in baselines.items() if baseline is None]:
        warn(
            f"No `{cause.name}` was seen in the stratum {first_few(empty)}, so its hazard there is "
            "estimated as zero.",
            FitWarning,
        )
    fitted = [baseline_from(fields) for fields in baselines.values() if fields]
    if (size := sum(len(one.names) for one in fitted)) > _MOST_IN_BASELINES:
        raise DataError(
            f"The {len(fitted)} baselines of `{cause.name}` have {size:,} parameters in all; the limit is "
            f"{_MOST_IN_BASELINES:,}. Give fewer `knots`, or merge some strata."
        )
    in_baseline = [] if cause.reset else left_to_baseline(cause, states, fitted, spec.time, (origin, last))
    by_label = {factor.label: factor for factor in cause.factors}
    products = [tuple(by_label[label] for label in labels) for labels in in_baseline]
    beyond = (
        beyond_baseline(products, states, fitted, spec.time, times)
        if products and not fitted[0].has_jumps
        else []
    )
    return {"states": states, "baselines": baselines, "in_baseline": in_baseline, "beyond_baseline": beyond}


def _ranges(spec: Spec, cohort: Cohort) -> tuple[float, float, float, float, list[int]]:
    entry, left, exit, cause = cohort.outcomes
    for index, one in enumerate(spec.causes):
        undefined = (entry < 0) | ((cause == index) & (exit == 0))
        if (kind := BASELINES[one.baseline]).in_log_time and not one.reset and undefined.any():
            raise DataError(
                f"A {kind.words} hazard is defined only after time 0, but `{one.survival.time.label}` has "
                f"an event at 0, or follow-up before it, for id {first_few(cohort.ids[undefined])}. "
                "Give the event a small positive time, such as half a day, or choose another baseline."
            )
    if (
        spec.has_jumps
        and (instant := (cause >= 0) & (exit == cohort.episodes.time[cohort.episodes.bounds[1:] - 1])).any()
    ):
        raise DataError(
            "Under a Cox baseline a subject must be at risk at their event, but for id "
            f"{first_few(cohort.ids[instant])} it is at the very start of a row. Give the event a small "
            "extra time, such as half a day."
        )
    last_visit = max(
        (float(records.time.max(initial=-np.inf)) for records in cohort.responses), default=-np.inf
    )
    return (
        float(entry.min()),
        float(exit.max()),
        last_visit,
        float((left + exit - 2 * entry).sum()),
        list(map(len, cohort.responses)),
    )


def _last_seen(cohort: Cohort) -> tuple[float, float]:
    """The last time at which anyone was known to be at risk; and anyone whose event is in an interval."""
    entry, left, exit, _ = cohort.outcomes
    return float(left.max()), float(left[(entry < left) & (left < exit)].max(initial=-np.inf))


def _check_clocks(spec: Spec, study: Study, origin: float, last_visit: float) -> None:
    """Intervals are judged by their starts: an event may be found at any distance from the last visit."""
    anyone, before_interval = np.max(study.run(_last_seen), axis=0)
    last = before_interval if before_interval > origin else anyone
    if last_visit != origin and last_visit - origin < _LEAST_COVERAGE * (last - origin):
        warn(
            f"The visits end at `{spec.time}` = {last_visit:g}, but follow-up runs from {origin:g} to "
            f"{anyone:g}. The two are probably in different units or on different clocks; "
            "they must be on the same one.",
            DataWarning,
        )


def _check_entrants(spec: Spec, origin: float, cohort: Cohort) -> None:
    """Entry selects those who survived in their first state, unless it could be reached from another."""
    if not spec.from_origin:
        return
    if spec.has_jumps and (late := cohort.outcomes.entry > origin).any():
        raise DataError(
            f"Follow-up begins after the origin of {origin:g} for id {first_few(cohort.ids[late])}. With "
            "random effects, marginal delayed entry is not offered under a Cox baseline. Pass "
            "delayed_entry='conditional', or choose another baseline."
        )
    graph = spec.graph
    first = states_of(cohort.episodes)[cohort.episodes.bounds[:-1]]
    unknown = (cohort.outcomes.entry > origin) & np.isin(first, graph.enters[~graph.recurs])
    if unknown.any():
        raise DataError(
            f"Follow-up begins after the origin of {origin:g} for id {first_few(cohort.ids[unknown])}, in a "
            f"state such as `{graph.states[first[unknown][0]]}` that they may have reached by any path. "
            "Marginal delayed entry is not offered for that. Pass delayed_entry='conditional', or add their "
            "earlier rows."
        )


def _all_ended(spec: Spec, index: int, cohort: Cohort) -> Cohort:
    ended = cohort.outcomes._replace(cause=np.full(len(cohort.ids), index))
    episodes = with_ends(cohort.episodes, ended)
    return replace(cohort, episodes=with_states(episodes, np.full(len(episodes), spec.graph.leaves[index])))


def freeze_follow_up(
    spec: Spec, study: Study, planned: bool, earlier: FollowUpFacts | None = None
) -> FollowUpFacts:
    """A `planned` study has no events yet, so each baseline is frozen as if every exit were one.

    The factors of an `earlier` fit are kept. A baseline is always shaped on this study's events.
    """
    entries, exits, visits, at_risk, counts = zip(*study.run(_ranges, spec), strict=True)
    origin = min(entries) if spec.origin is None else float(spec.origin)
    last = max(exits)
    last_visit = max(visits)
    if sum(at_risk) == 0:
        raise DataError(
            f"Nobody is ever at risk: `{spec.causes[0].survival.time.label}` always equals the entry time."
        )
    for kind in (BASELINES[cause.baseline] for cause in spec.causes if not cause.reset):
        if origin < 0 and kind.in_log_time:
            raise DataError(
                f"A {kind.words} hazard is defined only after time 0, so `origin` cannot be negative."
            )
    for marker, count in zip(spec.submodels, np.sum(counts, axis=0), strict=True):
        if count == 0:
            raise DataError(f"`{marker.response.label}` has no usable value at any visit.")
    if spec.submodels:
        _check_clocks(spec, study, origin, last_visit)
    study.run(_check_entrants, spec, origin)
    hazards = [
        _freeze_hazard(
            spec, index, study.map(_all_ended, spec, index) if planned else study, origin, last, earlier
        )
        for index in range(len(spec.causes))
    ]
    labels = study.pool.run(attrgetter("status_labels"), study.chunks[:1])[0]
    codes = study.pool.run(attrgetter("censoring_codes"), study.chunks[:1])[0]
    return FollowUpFacts(hazards, origin, last, labels, [label for label, code in codes.items() if code == 1])
