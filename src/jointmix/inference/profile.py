"""Profile-likelihood intervals.

Maximising the log-likelihood less a quadratic penalty that pulls one quantity towards a target gives
a point exactly on that quantity's profile, along with the profile's slope there.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FitError, FitWarning, FormulaError, first_few, warn
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.newton import Curvature, is_finite, maximise
from jointmix.estimation.objective import Pass
from jointmix.estimation.pool import Held
from jointmix.inference.estimates import Reported
from jointmix.inference.freedom import critical_value
from jointmix.inference.refits import Refitter
from jointmix.inference.training import Training
from jointmix.models.model import Model
from jointmix.models.quantities import RANGES, gradients_of

Result = TypeVar("Result")

_STIFFNESS = 400.0
_MOST_POINTS = 25
_CLOSE = 2e-3
# A rise of less than this may be the error of the rule.
_HIGHER, _MOST_RISES = 0.02, 5
_EXTREME = 1 - 1e-6


class ProfilePoint(NamedTuple):
    """`root` is the square root of twice the fall in the log-likelihood, and `slope` its rate of change."""

    value: float
    root: float
    slope: float
    at: Pass


class _Higher(Exception):
    """A point of a profile is above the maximum that it is measured from."""

    def __init__(self, at: Pass) -> None:
        self.at = at


class Profiler:
    """One quantity's profile around the maximum `start`, measured from the best one's height `top`."""

    def __init__(
        self, refitter: Refitter, model: Model, reported: Reported, index: int, start: Pass, top: float
    ) -> None:
        self._refitter = refitter
        self._model = model
        self._index = index
        self.start = start
        self._top = top
        self.root = float(np.sqrt(2 * (top - start.value)))
        self.estimate, gradient = self._value_and_gradient(start.working)
        self.range = RANGES.get(reported.scales[index], (-np.inf, np.inf))
        self._curved = reported.scales[index] in RANGES or reported.parts[index] == "baseline"
        # At a correlation of ±1 the delta method gives nothing.
        extreme = reported.scales[index] == "fisher" and abs(self.estimate) > _EXTREME
        self.error = max(float(np.sqrt(gradient @ Curvature.of(start).inverse() @ gradient)), 0.05 * extreme)

    def _value_and_gradient(self, working: Array) -> tuple[float, Array]:
        point = self._model.parameters.at(working)
        quantity = next(
            one for index, one in enumerate(self._model.quantities(point.natural)) if index == self._index
        )
        return quantity.estimate, gradients_of([quantity], point.jacobian)[0]

    def point(self, target: float, near: Pass) -> ProfilePoint:
        refitter = self._refitter
        stiffness = _STIFFNESS / self.error**2

        def penalised(working: Array, states: Sequence[Held]) -> Pass:
            at = refitter.objective.evaluate(working, refitter.scheme, states)
            (value, gradient) = self._value_and_gradient(working)
            pull = stiffness * (value - target)
            hessian = at.hessian if at.exact else self.start.hessian
            if self._curved and at.exact:
                bends = (
                    np.array(
                        [
                            self._value_and_gradient(working + step)[1] - gradient
                            for step in 1e-6 * np.eye(len(working))
                        ]
                    )
                    / 1e-6
                )
                hessian = hessian - np.clip(pull, -5 / self.error, 5 / self.error) * (bends + bends.T) / 2
            penalty = pull**2 / stiffness / 2
            return at._replace(
                value=at.value - penalty,
                gradient=at.gradient - pull * gradient,
                hessian=hessian - stiffness * np.outer(gradient, gradient),
            )

        # A nudge, since on a boundary the quantity has no gradient to leave by.
        at = penalised(near.working + 1e-3 * np.sin(np.arange(1.0, len(near.working) + 1)), near.states)
        at = maximise(penalised, at, 2e-3, longest=np.inf).at if is_finite(at) else at
        value = self._value_and_gradient(at.working)[0]
        pull = stiffness * (value - target)
        fall = self._top - at.value - refitter.objective.missed(at) - pull**2 / stiffness / 2
        if fall < -_HIGHER:
            raise _Higher(at)
        root = float(np.sqrt(2 * max(fall, 0)))
        return ProfilePoint(value, root, abs(pull) / max(root, 1e-3), at)

    def walk(self, side: int, critical: float) -> Iterator[ProfilePoint]:
        """Points that close in on one limit. It stops early at the end of the range."""
        edge, near = self.range[side > 0], self.start
        inside = 0.0
        outside = np.inf
        distance = np.sqrt(critical**2 - self.root**2) * self.error
        for _ in range(_MOST_POINTS):
            at_edge = distance >= abs(edge - self.estimate)
            point = self.point(edge if at_edge else self.estimate + side * distance, near)
            yield point
            if abs(point.root - critical) < _CLOSE or (at_edge and point.root < critical):
                return
            distance = min(distance, abs(edge - self.estimate))
            reached = abs(point.value - self.estimate)
            inside, outside, near = (
                (distance, outside, point.at) if point.root < critical else (inside, distance, near)
            )
            # The penalty is soft, so the point fell short of its target; the next will too.
            distance += (critical - point.root) / max(point.slope, 1e-300)
            if not inside < distance < min(outside, 3 * max(inside, reached)):
                distance = (inside + outside) / 2 if outside < np.inf else 2 * inside

    def limit(self, side: int, critical: float) -> float:
        if abs(self.estimate - self.range[side > 0]) < 1e-3 * self.error:
            return self.range[side > 0]
        *_, last = self.walk(side, critical)
        if abs(last.root - critical) < 0.02:
            return last.value + side * (critical - last.root) / last.slope
        return self.range[side > 0] if last.root < critical else np.nan


def wanted(training: Training, reported: Reported, terms: str | Sequence[str] | None) -> list[int]:
    if training.estimates.errors != "model":
        raise FormulaError(
            "A profile does not allow for sampling weights or clusters. Use `tidy()` or `bootstrap()`."
        )
    usable = ~(reported.aliased | reported.undetermined | np.isnan(reported.values))
    chosen = (
        np.flatnonzero(usable & (np.array(reported.parts) != "baseline"))
        if terms is None
        else reported.find(terms)
    )
    if not usable[chosen].all():
        raise FormulaError(
            f"The data do not determine {first_few(np.array(reported.names)[chosen[~usable[chosen]]])}, so "
            "it has no profile."
        )
    return [int(index) for index in chosen]


class Task(NamedTuple):
    """Some of a fit's quantities to profile."""

    training: Training
    reported: Reported
    indices: Sequence[int]


def _for_each(work: Callable[[list[Profiler]], Result], task: Task, critical: float) -> list[Result]:
    """`work` gets a quantity's profiles around the maxima within `critical` of the best, which is first."""
    training, reported, indices = task
    refitter = Refitter.of(training)
    model = training.estimates.model
    objective, peaks = refitter.objective, [refitter.start]
    starts = list(refitter.others)
    for _ in range(_MOST_RISES):
        for working in starts:
            states = Fitter(objective, training.request).as_fitted(working)[1]
            peak = refitter.climb(objective, working, states)[0]
            peaks.append(peak._replace(value=peak.value + objective.missed(peak)))
        peaks = sorted(filter(is_finite, peaks), key=lambda peak: -peak.value)
        top = peaks[0].value
        near = [peak for peak in peaks if top - peak.value < critical**2 / 2]
        try:
            results = [
                work([Profiler(refitter, model, reported, index, peak, top) for peak in near])
                for index in indices
            ]
        except _Higher as higher:
            starts = [higher.at.working]
            continue
        if top > refitter.start.value + _HIGHER:
            warn(
                f"The profile found a maximum {top - refitter.start.value:.3g} higher than the fit's, so the "
                "fit's estimates are not the best. The profile is measured from the higher maximum.",
                FitWarning,
            )
        return results
    raise FitError("The likelihood keeps rising along the profile, so it may have no maximum.")


def _limits(profilers: Sequence[Profiler], critical: float) -> tuple[float, float]:
    """They span the intervals around all the maxima."""
    low, high = ([one.limit(side, critical) for one in profilers] for side in (-1, 1))
    return float(np.min(low)), float(np.max(high))


def profile_table(reported: Reported, tasks: Sequence[Task], confidence: float) -> pd.DataFrame:
    critical = critical_value(confidence)
    limits = [
        pair for task in tasks for pair in _for_each(partial(_limits, critical=critical), task, critical)
    ]
    low, high = np.reshape(limits, (-1, 2)).T
    indices = [index for task in tasks for index in task.indices]
    wald = reported.table(confidence).iloc[indices].reset_index(drop=True)
    table = wald[["part", "term", "estimate"]].assign(
        ci_low=low, ci_high=high, wald_low=wald.ci_low, wald_high=wald.ci_high
    )
    if (lost := table.ci_low.isna() | table.ci_high.isna()).any():
        warn(
            f"A profile limit of {first_few(table.term[lost])} could not be found, and is missing.",
            FitWarning,
        )
    return table


def _curve(profilers: Sequence[Profiler], reach: float) -> tuple[pd.DataFrame, float, float]:
    branches = []
    for profiler in profilers:
        points = [(profiler.estimate, profiler.root**2)]
        for side in (-1, 1):
            limit = profiler.limit(side, reach)
            near = profiler.start
            limit = limit if np.isfinite(limit) else profiler.estimate + side * 2 * reach * profiler.error
            for target in np.linspace(profiler.estimate, limit, 9)[1:]:
                value, root, _, near = profiler.point(target, near)
                points.append((value, root**2))
        branches.append(np.transpose(sorted(points)))
    # Where the profiles around two maxima overlap, the higher one counts.
    values = np.unique(np.concatenate([own for own, _ in branches]))
    deviances = np.min([np.interp(values, at, own, np.inf, np.inf) for at, own in branches], axis=0)
    best = profilers[0]
    return pd.DataFrame({"value": values, "deviance": deviances}), best.estimate, best.error


def profile_curves(
    reported: Reported, tasks: Sequence[Task], confidence: float
) -> dict[str, tuple[pd.DataFrame, float, float]]:
    """By name: the deviance over the interval and a little more, the estimate and its standard error."""
    reach = critical_value(confidence) + 0.4
    return {
        reported.names[index]: curve
        for task in tasks
        for index, curve in zip(
            task.indices, _for_each(partial(_curve, reach=reach), task, reach), strict=True
        )
    }
