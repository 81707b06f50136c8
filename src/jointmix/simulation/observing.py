"""How a simulated event comes to be recorded: not at all, exactly, before a first look, or between two.

Each subject's censoring time and inspections are drawn from the real records, and never from the new
event. So the likelihood of the fit also holds for the simulated study.
"""

import numpy as np

from jointmix.arrays import Array
from jointmix.data.records import Records
from jointmix.models.events.episodes import NO_EVENT, Outcomes

# With at least this many intervals for each left-censored event, those are taken for first inspections.
# With fewer, they are taken for a late start to watching.
_INTERVALS_A_FIRST_LOOK = 0.2
# Inspection times are compared to this many decimals, since subtracting the entry leaves rounding error.
_DECIMALS = 9


def _drawn_beyond(entry: Array, time: Array, seen: Array, rng: np.random.Generator) -> Array:
    """A draw at or beyond each time, from the Kaplan-Meier curve of those `seen`; infinity past its end."""
    times, counts = np.unique(time[seen], return_counts=True)
    at_risk = np.searchsorted(np.sort(entry), times, "right") - np.searchsorted(np.sort(time), times)
    # The last time can have a share of one, whose log is not finite.
    totals = np.append(0, np.cumsum(-np.log1p(-np.minimum(counts / at_risk, 1 - 1e-12))))
    reached = totals[np.searchsorted(times, time)] + rng.exponential(size=len(time))
    return np.asarray(np.append(times, np.inf)[np.searchsorted(totals, reached) - 1])


def _left_censored(old: Outcomes) -> Array:
    return np.asarray((old.left == old.entry) & (old.left < old.exit))


def _patterns(old: Outcomes) -> Array:
    """The subjects whose events show how they were followed after their first look."""
    return np.flatnonzero((old.cause != NO_EVENT) & ~_left_censored(old))


def censoring_times(old: Outcomes, rng: np.random.Generator) -> Array:
    """As seen for the censored. After an event, drawn from the Kaplan-Meier curve of censoring."""
    if _left_censored(old).any() and not len(_patterns(old)):
        # Current-status data: the one look ends everyone's follow-up.
        return old.exit
    censored = old.cause == NO_EVENT
    drawn = _drawn_beyond(old.entry, old.placed(), censored, rng)
    return np.where(censored, old.exit, np.minimum(drawn, old.exit.max()))


def _first_looks(old: Outcomes, rng: np.random.Generator) -> Array:
    """As seen for the left-censored. Any other was before the subject's event or exit.

    With time running backwards to the entry, that is ordinary censoring.
    """
    seen = _left_censored(old)
    looks = np.where(seen, old.exit, old.placed()) - old.entry
    drawn = -_drawn_beyond(np.full(len(seen), -np.inf), -looks, seen, rng)
    return np.where(seen, old.exit, old.entry + np.maximum(drawn, 0))


def _schemes(old: Outcomes, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each subject's first look, and the subject whose event shows how they are followed after it.

    That is their own event if it can be, and otherwise one taken at random.
    """
    count = len(old.exit)
    patterns = _patterns(old)
    early = _left_censored(old)
    ended = np.flatnonzero(old.cause != NO_EVENT)
    like = rng.choice(ended, count)
    like[ended] = ended
    inspected = patterns[old.left[patterns] < old.exit[patterns]]
    by_inspection = len(inspected) >= _INTERVALS_A_FIRST_LOOK * early.sum()
    like = np.where(early[like], rng.choice(inspected if by_inspection else patterns, count), like)
    unwatched = (old.left < old.exit)[like] | (not by_inspection)
    first = old.entry.copy()
    first[unwatched] = _first_looks(Outcomes(*(part[unwatched] for part in old)), rng)
    return first, like


def _shared_inspections(old: Outcomes, patterns: Array) -> Array | None:
    """The times since entry of a schedule that everyone kept, if the intervals repeat and never overlap."""
    vague = patterns[old.left[patterns] < old.exit[patterns]]
    left, right = (np.round((end - old.entry)[vague], _DECIMALS) for end in (old.left, old.exit))
    times = np.unique(np.append(left, right))
    if len(times) >= len(vague) or (np.searchsorted(times, right) - np.searchsorted(times, left) > 1).any():
        return None
    return times


def _bracket(old: Outcomes, time: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The looks on either side of each time; the time itself for a subject who is being watched."""
    patterns = _patterns(old)
    if not len(patterns):
        return old.entry, old.exit
    first, like = _schemes(old, rng)
    width = (old.exit - old.left)[like]
    watched = width == 0
    anchor = old.exit[like] + (old.entry - old.entry[like])
    steps = np.ceil((time - anchor) / np.where(watched, 1, width))
    left = anchor + (steps - 1) * width
    right = anchor + steps * width
    if (schedule := _shared_inspections(old, patterns)) is not None:
        after = np.searchsorted(schedule, time - old.entry)
        within = (after > 0) & (after < len(schedule))
        left = np.where(within, old.entry + schedule[after - 1], left)
        right = np.where(within, old.entry + schedule[after % len(schedule)], right)
    choices = [time <= first, watched]
    return np.select(choices, [old.entry, time], np.maximum(left, first)), np.select(
        choices, [first, time], right
    )


def recorded(
    old: Outcomes, episodes: Records, time: Array, cause: Array, end: Array, rng: np.random.Generator
) -> Outcomes:
    """The new events and exits at `time`, with the mix of exact and censored records that `old` has."""
    if not (old.left < old.exit).any():
        return Outcomes(old.entry, time, time, cause)
    left, right = _bracket(old, time, rng)
    # A start/stop row begins and ends with a look.
    row = episodes.latest(np.arange(len(time)), time, inclusive=False)
    last = row == episodes.bounds[1:] - 1
    left = np.maximum(left, episodes.time[row])
    right = np.minimum(right, np.where(last, end, np.minimum(np.asarray(episodes.columns["stop"])[row], end)))
    censored = cause == NO_EVENT
    return Outcomes(old.entry, np.where(censored, time, left), np.where(censored, time, right), cause)


def last_visits(old: Outcomes, records: Records, new: Outcomes) -> Array:
    """When a marker's visits stop: as an event's interval begins, unless the real ones went on into it."""
    going_on = np.zeros(len(old.left), dtype=bool)
    going_on[records.subject[records.time > old.left[records.subject]]] = True
    vague = old.left < old.exit
    return new.exit if 2 * going_on[vague].sum() > vague.sum() else new.left
