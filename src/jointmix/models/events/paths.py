"""Formulas followed through time for the subjects of a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.data.records import time_keys
from jointmix.formula.breaks import switches
from jointmix.formula.expression import Expression, numbers_of
from jointmix.formula.functions import FactorState
from jointmix.formula.instants import between_visits
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.covariates import Covariates
from jointmix.models.events.timeline import Clock, Cuts, Intervals, sign_changes
from jointmix.models.predictor import Designs, Predictor


@dataclass(frozen=True)
class Timeframe:
    """A cohort, followed from `origin` to each subject's `end`. `time` names the clock in formulas."""

    cohort: Cohort
    time: str
    origin: float
    end: Array
    clock: Clock

    def cuts(
        self, factors: Sequence[Expression], states: dict[str, FactorState], covariates: Covariates
    ) -> Cuts:
        """Wherever a covariate of these factors changes, or one of them has a step, a kink or a knot."""
        steps = [
            covariates.steps[key]
            for key in {key for one in factors for key in one.variables}
            if key in covariates.steps
        ]
        own = [np.delete(time_keys(one.subject, one.time), one.bounds[:-1][one.counts > 0]) for one in steps]
        shared = [np.empty(0)]
        for switch in switches(factors, states, self.time):

            def value(subject: Array, time: Array, switch: Expression = switch) -> Array:
                columns = covariates.at(switch.variables, self.time, subject, time)
                return numbers_of(switch.evaluate(columns, states), len(time))

            if list(switch.variables) == [self.time]:
                shared.append(
                    sign_changes(value, np.zeros(1, dtype=int), self.origin, self.end.max(keepdims=True))[1]
                )
            else:
                own.append(time_keys(*sign_changes(value, np.arange(len(self.end)), self.origin, self.end)))
        return Cuts.of(np.concatenate(shared), own)


class Path:
    """The designs of one of a marker's predictors, between and beyond its visits."""

    def __init__(self, predictor: Predictor, frame: Timeframe) -> None:
        self._predictor = predictor
        self._frame = frame
        self.origin = frame.origin

    @cached_property
    def cuts(self) -> Cuts:
        return self._frame.cuts(
            self._predictor.spec.factors, self._predictor.states, self._frame.cohort.marker_covariates
        )

    @cached_property
    def _answers(self) -> dict[str, bool]:
        return between_visits(self._predictor.spec.factors, self._frame.time)

    def at(self, subject: Array, time: Array, inclusive: bool = False) -> Designs:
        """As the hazard sees them, just before each time; or if `inclusive`, as a visit at that time does."""
        cohort = self._frame.cohort
        columns = cohort.marker_covariates.at(
            self._predictor.spec.variables, self._frame.time, subject, time, inclusive
        )
        if not inclusive:
            columns |= {key: np.full(len(time), answer) for key, answer in self._answers.items()}
        return self._predictor.designs(columns, len(time), cohort.whose(subject), time.dtype.type)

    def zeros(self, n_rows: int) -> Designs:
        widths = len(self._predictor.coefficients), len(self._predictor.effects)
        fixed, random = (np.zeros((width, n_rows)).T for width in widths)
        return Designs(fixed, np.zeros(n_rows), random)

    def integral(self, subject: Array, time: Array) -> Designs:
        """From the origin: the integrals between a subject's successive times, added up."""
        keys, place = np.unique(time_keys(subject, time), return_inverse=True)
        who = keys.real.astype(np.int64)
        stop = keys.imag
        first = np.searchsorted(who, who)
        start = np.where(first == np.arange(len(who)), self.origin, np.roll(stop, 1))
        steps = Intervals(np.arange(len(who)), who, start, stop).where(stop > start)
        pieces = self.cuts.split(steps)
        nodes = self._frame.clock.nodes(pieces, stop[pieces.owner] - self.origin)

        def accumulate(design: Array) -> Array:
            parts = group_sums((design.T * nodes.weight).T, nodes.owner, len(who))
            totals = np.cumsum(parts, axis=0)
            return np.asarray((totals - totals[first] + parts[first])[place])

        return self.at(nodes.subject, nodes.time).map(accumulate)
