"""Start/stop rows as a path through a model's states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask, run_starts
from jointmix.data.columns import Column, as_labels
from jointmix.data.records import Records
from jointmix.errors import DataError, choices, first_few
from jointmix.models.events.episodes import by_episode, previous_causes, states_of
from jointmix.models.events.graph import Graph


class Moves(NamedTuple):
    """What reading rows needs of a model's events."""

    graph: Graph
    names: Sequence[str]
    #: The column of states, if there is one.
    state: str | None

    @property
    def go_on(self) -> bool:
        """Whether follow-up can continue after an event."""
        return self.state is not None or bool(self.graph.recurs.any())

    def states(self, column: Column, ids: Array) -> Indices:
        """From the column of states."""
        labels = as_labels(column)
        if (labels.codes < 0).any():
            raise DataError(
                f"The state `{self.state}` is missing for id {first_few(ids[labels.codes < 0])}. Fill it in."
            )
        known = self.graph.states
        codes = np.full(len(labels.levels), -1)
        for place, level in enumerate(labels.levels.tolist()):
            spellings = [
                f"{one:g}" if isinstance(one, float) else str(one).strip()
                for one in (level, getattr(level, "code", level))
            ]
            codes[place] = next((known.index(one) for one in spellings if one in known), -1)
        states = codes[labels.codes]
        if (states < 0).any():
            level = labels.levels[labels.codes[states < 0][0]]
            raise DataError(
                f"`{self.state}` is `{level}` for id {first_few(ids[states < 0])}, but no event leaves or "
                f"enters that state. {choices(str(level), known)}"
            )
        return states

    def _refuse_unlisted(self, bad: Mask, left: Indices, entered: Indices, ids: Array) -> None:
        if bad.any():
            first = bad.argmax()
            move = " -> ".join(self.graph.states[state[first]] for state in (left, entered))
            alike = bad & (left == left[first]) & (entered == entered[first])
            if ((self.graph.leaves == left[first]) & (self.graph.enters == entered[first])).any():
                raise DataError(
                    f"A row of id {first_few(ids[alike])} has the status of another move to that state, but "
                    f"not that of `{move}`. Check each move's status."
                )
            raise DataError(
                f"The move `{move}` is made by id {first_few(ids[alike])}, but the model does not list it. "
                "Add it to `event`, or correct the rows."
            )

    def check_marked(self, marked: Sequence[Mask], states: Indices, cause: Indices, ids: Array) -> None:
        """A row with no event must not have the status of a move, from elsewhere, to another state."""
        for own, entered in zip(marked, self.graph.enters, strict=True):
            stray = own & (cause < 0) & (states != entered) & ~self.graph.absorbing[states]
            self._refuse_unlisted(stray, states, np.full(len(states), entered), ids)

    def check_path(self, episodes: Records, ids: Array) -> None:
        graph = self.graph
        owners = ids[episodes.subject]
        states = states_of(episodes)
        previous = previous_causes(episodes)
        if (late := (previous >= 0) & graph.terminal[previous]).any():
            name = self.names[previous[late][0]]
            otherwise = (
                "list the moves that can follow it"
                if self.state
                else f"if it can repeat, pass recurrent={name!r}"
            )
            remedy = f"Remove the later rows, or {otherwise}"
            whose = first_few(owners[late & (previous == previous[late][0])])
            raise DataError(
                f"There is a row after the event `{name}` for id {whose}, which ends follow-up. {remedy}."
            )
        if not self.go_on:
            return
        wanted = graph.after(np.roll(states, 1), previous)
        jumps = (states != wanted) & ~run_starts(episodes.subject)
        listed = ((graph.leaves == wanted[:, None]) & (graph.enters == states[:, None])).any(axis=1)
        self._refuse_unlisted(jumps & ~listed, wanted, states, owners)
        if jumps.any():
            left, entered = (graph.states[state[jumps][0]] for state in (wanted, states))
            raise DataError(
                f"`{self.state}` changes with no event for id {first_few(owners[jumps])}, as from `{left}` "
                f"to `{entered}`. The status of that move must be true on the row before; add a row for any "
                "state that was passed through."
            )
        if (ended := graph.absorbing[states]).any():
            raise DataError(
                f"A row of id {first_few(owners[ended])} is spent in `{graph.states[states[ended][0]]}`, "
                f"which no event leaves. `{self.state}` must be the state during the row, not the one after "
                "it."
            )
        start, _, stop, cause = by_episode(episodes)
        if (instant := (cause >= 0) & (stop == start)).any():
            raise DataError(
                f"An event ends a row of no length for id {first_few(owners[instant])}, as when two fall on "
                "one day. Give the later one a small extra time, such as half a day."
            )
