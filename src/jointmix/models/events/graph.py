"""The states that a subject can be in, and the moves between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Indices, Mask


class Graph(NamedTuple):
    """For each cause, the state that it leaves and the one that it enters. A recurrence does both to one."""

    states: tuple[str, ...]
    leaves: Indices
    enters: Indices

    @classmethod
    def of(cls, moves: Sequence[tuple[str, str]]) -> "Graph":
        """States are in the order of the moves, but those that cannot be left come last."""
        states = tuple(dict.fromkeys([*(left for left, _ in moves), *(entered for _, entered in moves)]))
        codes = np.array([[states.index(state) for state in move] for move in moves], dtype=np.int64)
        return cls(states, *codes.reshape(-1, 2).T.copy())

    @property
    def recurs(self) -> Mask:
        """By cause."""
        return np.asarray(self.leaves == self.enters)

    @property
    def absorbing(self) -> Mask:
        """By state."""
        return ~np.isin(np.arange(len(self.states)), self.leaves)

    @property
    def terminal(self) -> Mask:
        """By cause."""
        return np.asarray(self.absorbing[self.enters])

    def after(self, state: Indices, cause: Indices) -> Indices:
        """A negative cause is no event."""
        return np.where(cause < 0, state, self.enters[cause])

    def leading_to(self, causes: Mask) -> Mask:
        """By state: whether one of these causes can still happen."""
        found = np.isin(np.arange(len(self.states)), self.leaves[causes])
        for _ in self.states:
            found[self.leaves[found[self.enters]]] = True
        return found
