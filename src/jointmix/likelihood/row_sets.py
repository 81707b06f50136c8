"""Rows as models describe them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask, bounds_of
from jointmix.likelihood.blocked import Blocked
from jointmix.likelihood.correlations import Serial
from jointmix.likelihood.jumps import Weighting
from jointmix.likelihood.parameters import ONE

#: The predictors of a Gaussian row.
MEAN, LOG_SD = 0, 1


class Addend(NamedTuple):
    """Adds multiplier × design @ parameters to one of a row's predictors; or that times z, if it is random.

    `parameters` and `multiplier` index the natural parameters: a vector for a fixed addend, and for a random
    one a matrix with a column for each element of z.
    """

    design: Array | Blocked
    parameters: Indices
    predictor: int = 0
    multiplier: int = ONE

    @property
    def random(self) -> bool:
        return self.parameters.ndim == 2


@dataclass(frozen=True)
class RowSet:
    """Rows of one family. `spans` has each unit's first and end row; units may share rows."""

    #: The text of the row kernel. None for Gaussian rows in closed form, whose log SD must not be random.
    kernel: str | None
    response: Array
    size: Array
    addends: Sequence[Addend]
    spans: Indices
    n_predictors: int = 1
    #: A large change in the main predictor.
    unit: float = 1.0
    #: For the last set only: these are hazard rows of an interval in which the event is known to lie.
    pooled: bool = False
    #: Whether each row can make a mode of its own, where its predictor equals its response.
    peaked: bool = False
    #: Whether their dispersion is random, so that the spread of the other effects changes with it.
    funnelled: bool = False
    #: For rows in closed form whose residuals are correlated. A series is within one group of every level.
    serial: Serial | None = None
    #: For the rows of a hazard whose baseline is jumps. Only a fit needs it.
    weighting: Callable[[], Weighting] | None = None
    #: Whether these are hazard rows whose log is not linear; and the numbers that their kernel then needs.
    curved: bool = False
    constants: Sequence[Array | float] = ()

    @property
    def n_random(self) -> int:
        """The predictors after this many have no random part."""
        return 1 + max((one.predictor for one in self.addends if one.random), default=0)

    def of_predictor(self, predictor: int) -> list[Addend]:
        return [one for one in self.addends if one.predictor == predictor]

    def with_effects(self, order: Indices) -> "RowSet":
        """With the elements of z in this order."""
        addends = [
            one._replace(parameters=one.parameters[:, order]) if one.random else one for one in self.addends
        ]
        return replace(self, addends=addends)

    def where(self, kept: Mask) -> "RowSet":
        return replace(self.reordered(np.flatnonzero(kept)), spans=bounds_of(kept)[self.spans])

    def reordered(self, order: Indices) -> "RowSet":
        addends = [one._replace(design=one.design[order]) for one in self.addends]
        return replace(
            self,
            response=self.response[order],
            size=self.size[order],
            addends=addends,
            serial=self.serial and self.serial.take(order),
        )
