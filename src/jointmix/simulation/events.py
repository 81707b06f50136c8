"""New events for subjects with known random effects: the first of them, or a whole history."""

from dataclasses import replace

import numpy as np

from jointmix.arrays import Array, run_starts
from jointmix.data.records import Records, time_keys
from jointmix.errors import DataError, first_few
from jointmix.likelihood.posterior import pick
from jointmix.likelihood.scheme import Scheme
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Course, Spells
from jointmix.models.events.episodes import (
    NO_EVENT,
    Outcomes,
    by_episode,
    by_subject,
    episodes_from,
    previous_causes,
    states_of,
    uneventful,
    with_ends,
    with_states,
)
from jointmix.models.events.graph import Graph
from jointmix.models.events.spells import course_of, entries_of, entry_block
from jointmix.models.model import Model

# An event time is bracketed by repeated splitting, then interpolated within 4^-6 of the follow-up.
_SPLITS = 4
_ROUNDS = 6
# Under a steep baseline, all the events may lie within one such bracket.
_STEEP_ROUNDS = 14
_MOST_TRIES = 2_000
_MOST_EVENTS = 2_000


def _centres_draws(model: Model, natural: Array, cohort: Cohort, rng: np.random.Generator) -> Array:
    """By subject: their centre's z, given that all its members survived to entry. That is taken as normal."""
    if model.spec.centre is None:
        return np.zeros((len(cohort.ids), 0))
    z = rng.standard_normal((len(cohort.centres.levels), len(model.centre_effects)))
    if len(entries_of(model, cohort).subject):
        block = entry_block(model, cohort, natural)
        mean, cov = block.posteriors(natural, Scheme(), block.start(cohort.weights))[0]
        z = mean + np.einsum("cij,cj->ci", np.linalg.cholesky(cov), z)
    return np.asarray(z[cohort.centres.codes])


def entrants_effects(model: Model, natural: Array, course: Course, rng: np.random.Generator) -> Array:
    """Under marginal delayed entry, effects are drawn again until the subject survives to entry."""
    entry = course.cohort.outcomes.entry
    factor = model.effects.factor(natural)
    centres = _centres_draws(model, natural, course.cohort, rng)

    def draw(subjects: Array, count: int) -> Array:
        z = rng.standard_normal((len(subjects), count, len(factor)))
        z[:, :, model.centre_effects] = centres[subjects, None]
        return np.asarray(z @ factor.T)

    effects = draw(np.arange(len(entry)), 1)[:, 0]
    waiting = entries_of(model, course.cohort).subject
    tries = 1
    while len(waiting):
        if tries > _MOST_TRIES:
            raise DataError(
                f"Under these parameters almost nobody like id {first_few(course.cohort.ids[waiting])} "
                "survives to entry."
            )
        drawn = draw(waiting, tries)
        edges = np.column_stack([np.full(len(waiting), model.origin), entry[waiting]])
        alive = (
            rng.exponential(size=drawn.shape[:2])
            > course.cumulative_hazards(natural, waiting, edges, drawn).sum(axis=0)[:, 0]
        )
        effects[waiting] = drawn[np.arange(len(waiting)), alive.argmax(axis=1)]
        waiting = waiting[~alive.any(axis=1)]
        tries = 2 * tries
    return np.asarray(effects)


def event_times(
    natural: Array, course: Course, effects: Array, start: Array, end: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each subject's exit and cause: the cumulative hazard runs until it has used up an exponential draw."""
    exit = end.copy()
    cause = np.full(len(end), NO_EVENT)
    subject = np.arange(len(end))
    low = start
    high = end
    rest = rng.exponential(size=len(end))
    for round_ in range(_STEEP_ROUNDS if any(one.curves for one in course.steepness) else _ROUNDS):
        edges = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _SPLITS + 1)
        by_cause = course.cumulative_hazards(natural, subject, edges, effects[subject, None])[..., 0]
        totals = np.cumsum(by_cause.sum(axis=0), axis=1)
        # After the first round the event is known to be inside, whatever the quadrature's last digits say.
        rest = np.minimum(rest, totals[:, -1]) if round_ else rest
        rows = np.flatnonzero(rest <= totals[:, -1])
        step = (totals[rows] < rest[rows, None]).sum(axis=1)
        subject = subject[rows]
        low = edges[rows, step]
        high = edges[rows, step + 1]
        within = by_cause[:, rows, step]
        rest = rest[rows] - totals[rows, step] + within.sum(axis=0)
        if not len(subject):
            return exit, cause
    # An event that came before its jump could have that jump again.
    share = 1.0 if any(one.breslow for one in course.hazards) else np.clip(rest / within.sum(axis=0), 1e-9, 1)
    exit[subject] = low + (high - low) * share
    cause[subject] = pick(
        (within / within.sum(axis=0)).T.ravel(), np.arange(len(subject) + 1) * len(within), rng, 1
    )[:, 0] % len(within)
    return exit, cause


def _windows(cohort: Cohort, end: Array) -> Records:
    """The rows without their events and the gaps after those, up to `end`.

    A new one begins only after another gap, or at a change.
    """
    episodes = cohort.episodes
    followed = np.roll(previous_causes(episodes), -1) >= 0
    stops = np.where(followed, np.roll(episodes.time, -1), by_episode(episodes).exit)
    begins = run_starts(episodes.subject) | (episodes.time > np.roll(stops, 1))
    keys = time_keys(episodes.subject, episodes.time)
    for steps in cohort.event_covariates.steps.values():
        begins |= np.isin(keys, time_keys(steps.subject, steps.time))
    firsts = np.flatnonzero(begins)
    stop = stops[np.append(firsts[1:], len(episodes)) - 1]
    windows = uneventful(
        episodes.subject[firsts], len(end), episodes.time[firsts], stop, np.arange(len(firsts))
    )
    windows = with_ends(windows, Outcomes(cohort.outcomes.entry, end, end, np.full(len(end), NO_EVENT)))
    return with_states(windows, states_of(episodes)[episodes.bounds[:-1]][windows.subject])


def _stays(episodes: Records, cause: Array, rng: np.random.Generator) -> Array:
    """For each new event, the time that is not at risk after a real one of its cause."""
    previous = previous_causes(episodes)
    gaps = episodes.time - np.roll(by_episode(episodes).exit, 1)
    stays = np.zeros(len(cause))
    for index in np.intersect1d(cause, previous[previous >= 0]):
        stays[cause == index] = rng.choice(gaps[previous == index], (cause == index).sum())
    return stays


def _with_events(
    episodes: Records, graph: Graph, subject: Array, time: Array, cause: Array, stay: Array
) -> Records:
    """With one more event for each of these subjects, later than their others."""
    rows = episodes.latest(subject, time, inclusive=False)
    source = np.sort(np.append(np.arange(len(episodes)), rows))
    entry, _, stop, ended_by = (part[source] for part in by_episode(episodes))
    states = states_of(episodes)[source]
    before = rows + np.arange(len(rows))
    stop[before], ended_by[before] = time, cause
    owner = episodes.subject[source]
    changed_from = np.full(len(episodes.counts), len(source))
    changed_from[subject] = before + 1
    entered = np.zeros(len(episodes.counts), dtype=np.int64)
    entered[subject] = graph.enters[cause]
    back = np.zeros(len(episodes.counts))
    back[subject] = time + stay
    later = np.arange(len(source)) >= changed_from[owner]
    states = np.where(later, entered[owner], states)
    entry = np.where(later, np.maximum(entry, back[owner]), entry)
    found = episodes_from(owner, len(entered), Outcomes(entry, stop, stop, ended_by), np.arange(len(source)))
    return with_states(found, states).where(~graph.absorbing[states] & ~(later & (entry >= stop)))


def new_histories(
    model: Model, natural: Array, cohort: Cohort, effects: Array, end: Array, rng: np.random.Generator
) -> Records:
    """Each subject starts as they did, and is followed when they were and then until `end`."""
    graph = model.spec.graph
    episodes = _windows(cohort, end)
    going_on = np.arange(len(end))
    now = cohort.outcomes.entry
    for _ in range(_MOST_EVENTS):
        rest = replace(cohort, episodes=episodes).take(going_on)
        course = course_of(model, rest, Spells.surviving(np.arange(len(now)), now, end[going_on]), 0, natural)
        time, cause = event_times(natural, course, effects[going_on], now, end[going_on], rng)
        # In a gap, or with no time between two events, a row could not hold it.
        row = rest.episodes.latest(
            np.arange(len(now)), np.maximum(time, np.nextafter(now, np.inf)), inclusive=False
        )
        earliest = np.nextafter(np.maximum(now, rest.episodes.time[row]), np.inf)
        time = np.clip(time, earliest, by_episode(rest.episodes).exit[row])
        happened = cause != NO_EVENT
        stays = _stays(cohort.episodes, cause[happened], rng)
        episodes = _with_events(episodes, graph, going_on[happened], time[happened], cause[happened], stays)
        again = happened & (by_subject(episodes).exit[going_on] > time)
        going_on, now = going_on[again], time[again]
        if not len(going_on):
            return episodes
    raise DataError(
        f"Under these parameters id {first_few(cohort.ids[going_on])} has over {_MOST_EVENTS:,} events."
    )
