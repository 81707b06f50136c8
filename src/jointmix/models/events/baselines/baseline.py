"""What defines a baseline hazard. Its log is linear in its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.models.quantities import Quantity, linear


class EventTimes(NamedTuple):
    """What a baseline is shaped on: its events, and the ends of everyone's follow-up."""

    events: Array
    origin: float
    last: float
    #: How many such events an event's subject has, on average. It is counted only for a baseline of jumps.
    per_subject: float = 1.0
    #: The most parameters that a baseline of jumps may give itself.
    room: int = 1_000
    #: Whether the rest of the hazard changes only in steps.
    steady: bool = True
    #: The median width of the intervals that the events are known to lie in. It is found only for steps.
    blur: float = 0.0


def with_constant(columns: Array) -> Array:
    return np.vstack([np.ones(len(columns)), columns.T]).T


@dataclass(frozen=True)
class Baseline(ABC):
    """`lower` and `upper` are a spline's outer knots. Past `last`, a spline stays at its level there."""

    #: Its name as an argument, and in a sentence.
    kind: ClassVar[str]
    words: ClassVar[str]
    has_knots: ClassVar[bool] = False
    #: Whether, given any knots, its parameters mean the same for all data, so that a user can state them.
    plannable: ClassVar[bool] = True
    #: Whether it is constant between its cuts.
    stepped: ClassVar[bool] = False
    #: Whether it is a jump at each event time, which a fit finds anew for any values of the parameters.
    has_jumps: ClassVar[bool] = False
    #: Whether it is a line in log time, and so is defined only after time 0.
    in_log_time: ClassVar[bool] = False
    #: The share of the follow-up after the origin at which its hazard "at the origin" is taken.
    near_origin: ClassVar[float] = 1e-9

    knots: Sequence[float] = ()
    lower: float = 0.0
    upper: float = 0.0
    last: float = 0.0

    @classmethod
    def shaped_on(cls, seen: EventTimes, knots: Sequence[float] | None) -> "Baseline":
        """With the user's knots or its own. With few events it may give way to a simpler kind."""
        return cls()

    @abstractmethod
    def basis(self, time: Array) -> Array: ...

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    def constant(self) -> Array:
        """The coefficients that make the log hazard one."""
        return np.eye(1, len(self.names)).ravel()

    @property
    def cuts(self) -> list[float]:
        """Where it is not smooth."""
        return list(self.knots)

    @property
    def shown_knots(self) -> list[float]:
        return list(self.knots)

    def order_at_zero(self, coefficients: Array) -> float | None:
        """The power of time that its integral grows by from time 0, if it may be fractional."""
        return None

    def line(self, level: float, slope: float, times: Array) -> Array:
        """The coefficients of a log hazard that is this line in time, or in its log, over these times."""
        return np.asarray(np.linalg.lstsq(self.basis(times), level + slope * times)[0])

    def quantities(self, part: str, prefix: str, indices: Indices, natural: Array) -> Iterator[Quantity]:
        return linear(part, [prefix + name for name in self.names], indices, natural, "linear")

    def from_reported(self, values: Array) -> Array:
        """The coefficients at which its quantities have these values."""
        return values

    def record(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}
