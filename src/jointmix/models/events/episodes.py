"""Follow-up as episodes at risk, each of which may end in an event.

An episode starts at its `time`. Its event, if `cause` names one, is in (left, stop], or at `stop` if the two
are equal. Where follow-up can go on after an event, episodes also have the `state` that they are spent in.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, run_starts
from jointmix.data.records import ROUNDING, Records
from jointmix.models.events.graph import Graph

NO_EVENT = -1
# Any run of its multiples fills the unit interval evenly.
_GOLDEN = (5**0.5 - 1) / 2


class Outcomes(NamedTuple):
    """When each of some episodes began and how it ended; or the same for each subject's whole follow-up."""

    entry: Array
    left: Array
    exit: Array
    cause: Array

    def placed(self) -> Array:
        """Each subject's time, with events that are known only to an interval spread evenly over it.

        Midpoints would heap up when everyone is inspected at about the same times.
        """
        vague = np.flatnonzero(self.left < self.exit)
        time = self.exit.copy()
        vague = vague[np.lexsort((self.exit[vague], self.left[vague]))]
        time[vague] -= (self.exit - self.left)[vague] * ((0.5 + _GOLDEN * np.arange(len(vague))) % 1)
        return time


def episodes_from(subject: Indices, n_subjects: int, rows: Outcomes, order: Indices) -> Records:
    columns = {"left": rows.left, "stop": rows.exit, "cause": rows.cause}
    return Records.of(subject, n_subjects, rows.entry, columns, order)


def uneventful(subject: Indices, n_subjects: int, start: Array, stop: Array, order: Indices) -> Records:
    return episodes_from(
        subject, n_subjects, Outcomes(start, stop, stop, np.full(len(stop), NO_EVENT)), order
    )


def by_episode(episodes: Records) -> Outcomes:
    return Outcomes(
        episodes.time, *(np.asarray(episodes.columns[name]) for name in ("left", "stop", "cause"))
    )


def states_of(episodes: Records) -> Indices:
    return np.asarray(episodes.columns.get("state", np.zeros(len(episodes), dtype=np.int64)))


def with_states(episodes: Records, states: Indices) -> Records:
    return replace(episodes, columns={**episodes.columns, "state": states})


def previous_causes(episodes: Records) -> Indices:
    """Of the event that ended the subject's episode before each."""
    return np.where(run_starts(episodes.subject), NO_EVENT, np.roll(by_episode(episodes).cause, 1))


def clock_zeros(episodes: Records, graph: Graph, index: int) -> Array:
    """For each episode, when a cause's reset clock started: after such an event, or a change of state."""
    previous = previous_causes(episodes)
    restarts = (
        run_starts(episodes.subject) | (previous == index) | ((previous >= 0) & ~graph.recurs[previous])
    )
    return np.asarray(episodes.time[np.maximum.accumulate(np.arange(len(episodes)) * restarts)])


def with_aftermath(episodes: Records, graph: Graph) -> Records:
    """A subject whose last episode ends in an event gains one of no length, in the state after it."""
    last = episodes.bounds[1:] - 1
    _, _, stop, cause = rows = by_episode(episodes)
    ended = last[cause[last] >= 0]
    source = np.sort(np.append(np.arange(len(episodes)), ended))
    added = ~run_starts(source)
    after = Outcomes(stop, stop, stop, np.full(len(stop), NO_EVENT))
    whole = Outcomes(
        *(np.where(added, new[source], old[source]) for new, old in zip(after, rows, strict=True))
    )
    found = episodes_from(episodes.subject[source], len(last), whole, np.arange(len(source)))
    states = states_of(episodes)
    return with_states(found, np.where(added, graph.after(states, cause)[source], states[source]))


def by_subject(episodes: Records) -> Outcomes:
    """The start of each subject's first episode, and the end of their last."""
    entry, left, stop, cause = rows = by_episode(episodes)
    if len(episodes) == len(episodes.counts):
        return rows
    last = episodes.bounds[1:] - 1
    return Outcomes(entry[episodes.bounds[:-1]], left[last], stop[last], cause[last])


def with_ends(episodes: Records, outcomes: Outcomes) -> Records:
    """With each subject's first episode starting, and their last one ending, as these say."""
    entry, left, stop, cause = (part.copy() for part in by_episode(episodes))
    last = episodes.bounds[1:] - 1
    entry[episodes.bounds[:-1]] = outcomes.entry
    left[last] = outcomes.left
    stop[last] = outcomes.exit
    cause[last] = outcomes.cause
    return replace(
        episodes, time=entry, columns={**episodes.columns, "left": left, "stop": stop, "cause": cause}
    )


def joins(episodes: Records) -> tuple[Array, Array, Array]:
    """Where two of a subject's rows meet: the subject, the earlier one's stop and the later one's start."""
    later = np.flatnonzero(~run_starts(episodes.subject))
    stop = np.asarray(episodes.columns["stop"])[later - 1]
    start = episodes.time[later]
    return (
        episodes.subject[later],
        stop,
        np.where(np.abs(start - stop) <= ROUNDING * np.abs(start), stop, start),
    )


def next_gap(episodes: Records, time: float) -> Array:
    """For each subject, when the first gap that is not over by `time` begins; infinity if there is none.

    A gap that follows a later event, as a stay follows an admission, is no loss to follow-up and is left out.
    """
    subject, stop, start = joins(episodes)
    begins = np.full(len(episodes.counts), np.inf)
    after_event = previous_causes(episodes)[~run_starts(episodes.subject)] >= 0
    ahead = (start > np.maximum(stop, time)) & ~(after_event & (stop > time))
    np.minimum.at(begins, subject[ahead], stop[ahead])
    return begins
