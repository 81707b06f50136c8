"""Newton's method in a trust region, in the working parameters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.objective import Pass
from jointmix.estimation.pool import Held

Evaluate = Callable[[Array, Sequence[Held]], Pass]

#: Less curvature than this is none: the standard error would be 30 times a large step.
FLAT = 1e-3
#: Next to less than this, any error at all in the integrals looks large.
NEARLY_FLAT = 1e-2
#: A working parameter beyond this is on its way to infinity.
FAR = 1e3
#: The step of a difference of gradients.
DIFFERENCE = 1e-5
# Beyond this a parameter's gradient may be mostly rounding.
_FAR_OUT = 7.0
_MOST_STEPS = 100
# The relative error of a Hessian: an exact one, and one from differences.
_EXACT_ERROR = 1e-9
_DIFFERENCED_ERROR = 3 * DIFFERENCE
# A flat direction counts as having at least one part in this many of its rounding error as curvature.
_NOISE_PARTS = 10
# A flat direction has been followed far enough when its decrement is this share of the longest last step.
_FOLLOWED = 1e-2

# The search for a step within the radius: it starts just past the most negative curvature.
_PAST_SINGULAR = 1.0001
_MOST_SHIFTS = 30
_RADIUS_SLACK = 1.05
# A rank-one update is skipped if the step and the gradient's miss are this near to orthogonal.
_LEAST_COSINE = 1e-6

# A step is judged by its gain as a share of the predicted one.
_ACCEPTED = 0.01
_FAIR = 0.2
_GOOD = 0.7
_DISASTROUS = -10
# The radius: at first; over the length of a good step; and under that of a poor or a disastrous one.
_FIRST_RADIUS = 1.5
_GROWTH = 2.5
_SHRINKAGE = 3
_SHARP_SHRINKAGE = 8
# Twice the gain that a step away from a saddle may promise, where the slopes promise none.
_ESCAPE_DECREMENT = 12.0

#: A loss of log-likelihood up to this may be the error of a rule, if the gradient says otherwise.
RULE_ERROR = 0.1
# Below this decrement, a step that leaves at most this share of it counts as good whatever its gain.
_NEAR_TOP = 10
_CLOSER = 0.6
# Above this decrement the top is far, and this many failures are borne whatever the patience.
_FAR_FROM_TOP = 50
_FAR_PATIENCE = 12
# A loss beyond this only says that the step was too long, and counts as this much of a failure.
_LARGE_LOSS = 1
_PART_FAILURE = 0.25


class Curvature(NamedTuple):
    """The eigenvalues and eigenvectors of the information, and the size of the rounding error in each."""

    bends: Array
    axes: Array
    noise: Array

    @classmethod
    def of(cls, at: Pass) -> "Curvature":
        bends, axes = np.linalg.eigh(-at.hessian)
        share = _EXACT_ERROR if at.exact else _DIFFERENCED_ERROR
        return cls(bends, axes, FLAT + share * (np.abs(at.hessian.diagonal()) @ axes**2))

    @property
    def flat(self) -> Array:
        return np.asarray(np.abs(self.bends) <= self.noise)

    @property
    def concave(self) -> bool:
        return bool(((self.bends > 0) | self.nearly_flat).all())

    @property
    def nearly_flat(self) -> Array:
        return np.asarray(np.abs(self.bends) <= self.noise + NEARLY_FLAT - FLAT)

    def inverse(self, without: Array | None = None) -> Array:
        """On all directions but these; by default, but the flat ones."""
        determined = ~(self.flat if without is None else without)
        return np.asarray(
            (self.axes[:, determined] / np.abs(self.bends[determined])) @ self.axes[:, determined].T
        )


def is_finite(at: Pass) -> bool:
    return bool(np.isfinite(at.value) and np.isfinite(at.gradient).all() and np.isfinite(at.hessian).all())


def _trust_step(bends: Array, slopes: Array, radius: float) -> Array:
    """The best step of the quadratic model within the radius, along its axes."""
    shift = max(0.0, -_PAST_SINGULAR * float(bends.min()))
    for _ in range(_MOST_SHIFTS):
        step = slopes / (bends + shift)
        length = float(np.linalg.norm(step))
        if length <= _RADIUS_SLACK * radius:
            break
        shift += (length / radius - 1) * length**2 / float(step**2 @ (1 / (bends + shift)))
    if bends.min() < 0 and length < radius:
        # At a saddle, as at a zero variance that should be positive, the slope does not show the way.
        lowest = bends.argmin()
        step[lowest] += np.copysign(np.sqrt(radius**2 - length**2), slopes[lowest])
    return np.asarray(step)


class _Ends(NamedTuple):
    before: Pass
    after: Pass


def _updated(before: Pass, after: Pass) -> _Ends:
    """Both ends of a step, with what their own Hessians miss corrected by the symmetric rank-one update."""
    step = after.working - before.working
    drift = after.own_hessian - before.own_hessian
    miss = after.gradient - before.gradient - (before.hessian + drift / 2) @ step
    scale = float(miss @ step)
    safe = abs(scale) > _LEAST_COSINE * np.linalg.norm(miss) * np.linalg.norm(step)
    hessian = before.hessian + (np.outer(miss, miss) / scale if safe else 0)
    return _Ends(before._replace(hessian=hessian), after._replace(hessian=hessian + drift))


def _coming_change(before: Pass, at: Pass, curvature: Curvature, length: float) -> float:
    """By what share the standard errors may change in a Newton step of `length` of them from `at`."""
    axes = curvature.axes[:, ~curvature.flat]
    roots = np.sqrt(curvature.bends[~curvature.flat])
    moved = float(np.linalg.norm(roots * (axes.T @ (at.working - before.working))))
    if moved <= length:
        return np.inf
    whitened = (axes / roots).T @ (at.hessian - before.hessian) @ (axes / roots)
    change = float(np.abs(np.linalg.eigvalsh(whitened)).max(initial=0))
    # What Newton's method leaves of a step lies where the information changed most, as for a rare category.
    return change * max(change / 2, length / moved) / 2


def differenced(evaluate: Evaluate, at: Pass, which: Array, step: float = DIFFERENCE) -> Pass:
    """With these rows and columns of the Hessian from differences of the gradient."""

    def row(index: int, length: float) -> Array:
        working = at.working.copy()
        working[index] += length
        return np.asarray((evaluate(working, at.states).gradient - at.gradient) / length)

    if not len(which):
        return at
    hessian = at.hessian.copy()
    for index in which:
        hessian[index] = row(index, step)
    within = hessian[np.ix_(which, which)]
    hessian[:, which] = hessian[which].T
    hessian[np.ix_(which, which)] = (within + within.T) / 2
    # Near infinity a parameter's gradient is mostly rounding, which a short step would take for curvature.
    for index in which[np.abs(at.working[which]) > _FAR_OUT]:
        long = row(index, float(np.copysign(1, at.working[index])))
        if np.abs(long).max() < FLAT:
            hessian[index] = hessian[:, index] = long
    return at._replace(hessian=hessian)


class _Quadratic(NamedTuple):
    """The model of the log-likelihood around a point, along the axes of its curvature."""

    curvature: Curvature
    slopes: Array
    #: Positive along the flat axes.
    bends: Array
    #: The squared length of Newton's step, in standard errors.
    decrement: float

    @classmethod
    def of(cls, at: Pass) -> "_Quadratic":
        curvature = Curvature.of(at)
        slopes = curvature.axes.T @ at.gradient
        least = np.maximum(np.abs(curvature.bends), curvature.noise / _NOISE_PARTS)
        bends = np.where(curvature.flat, least, curvature.bends)
        return cls(curvature, slopes, bends, float(slopes**2 @ (1 / np.abs(bends))))

    @property
    def has_top(self) -> bool:
        return bool(self.bends.min(initial=np.inf) > 0)

    @property
    def flat_decrement(self) -> float:
        flat = self.curvature.flat
        return float(self.slopes[flat] ** 2 @ (1 / self.bends[flat]))

    @property
    def farthest_escape(self) -> float:
        """From a saddle. In a large study a long step would promise a gain that no top so near can give."""
        if self.has_top:
            return np.inf
        promising = np.sqrt((_ESCAPE_DECREMENT + _GROWTH**2 * self.decrement) / -self.bends.min())
        return float(max(promising, np.linalg.norm(self.slopes / self.bends)))

    def is_within(self, length: float) -> bool:
        """Whether Newton's step is shorter than this along each axis that is not flat."""
        return bool((np.abs(self.slopes / self.bends)[~self.curvature.flat] < length).all())

    def gain_of(self, step: Array) -> float:
        return float(self.slopes @ step - self.bends @ step**2 / 2)

    def is_closer(self, trial: Pass) -> bool:
        """Whether, near the top, the trial's gradient is clearly the smaller."""
        if not (self.decrement < _NEAR_TOP and self.has_top):
            return False
        slopes = self.curvature.axes.T @ trial.gradient
        return float(slopes**2 @ (1 / self.bends)) < _CLOSER * self.decrement


class _Outcome(NamedTuple):
    """Of a step: what it gained, what the model said that it would, and whether it came closer anyway."""

    gain: float
    predicted: float
    closer: bool

    def reaches(self, share: float) -> bool:
        return self.gain > share * self.predicted or self.closer

    def next_radius(self, radius: float, length: float) -> float:
        if self.reaches(_GOOD):
            return max(radius, _GROWTH * length)
        if self.gain < _FAIR * self.predicted:
            return length / (
                _SHRINKAGE if self.gain > _DISASTROUS * abs(self.predicted) else _SHARP_SHRINKAGE
            )
        return radius

    def next_failures(self, failures: float) -> float:
        if not self.reaches(_ACCEPTED):
            # A small loss may be the rule's error, which shorter steps will not cure.
            return failures + (1 if self.gain > -_LARGE_LOSS else _PART_FAILURE)
        return max(failures - 1, 0) if self.reaches(_FAIR) else failures


class Ascent(NamedTuple):
    at: Pass
    converged: bool


def maximise(
    evaluate: Evaluate,
    at: Pass,
    precision: float,
    longest: float = 1e-3,
    patience: int = 8,
    steps: int = _MOST_STEPS,
    steady: float = 0.0,
    before: Pass | None = None,
) -> Ascent:
    """Go on until the next step is shorter than `precision` standard errors.

    The step must also be shorter than `longest`; `patience` is how many may fail near the top.
    A longer step may be left to the caller if it will change standard errors by a share below `steady`.
    That is judged by how they changed in the last step, which at first was from `before`.

    The gradient is that of the true likelihood, which a rule's value follows only up to the rule's
    error. So near the top a step that shrinks the gradient is taken even if the value falls a little.
    """
    radius = _FIRST_RADIUS
    failures = 0.0
    for _ in range(min(steps, _MOST_STEPS)):
        model = _Quadratic.of(at)
        precise = model.decrement < precision**2
        # An estimate on its way to infinity takes long steps that gain nothing; follow it until it is flat.
        settled = model.has_top and model.flat_decrement < _FOLLOWED * longest
        if settled and precise and model.is_within(longest):
            return Ascent(at, True)
        if settled and steady and before is not None and before.exact:
            left = model.decrement**0.5
            change = _coming_change(before, at, model.curvature, left)
            if change < steady and change * left < precision:
                return Ascent(at, True)

        step = _trust_step(model.bends, model.slopes, min(radius, model.farthest_escape))
        predicted = model.gain_of(step)
        most_failures = patience if model.decrement < _FAR_FROM_TOP else _FAR_PATIENCE
        if failures >= most_failures or np.abs(at.working).max() > FAR:
            return Ascent(at, precise and (model.has_top or predicted < precision**2))

        trial = evaluate(at.working + model.curvature.axes @ step, at.states)
        gain = trial.value - at.value if is_finite(trial) else -np.inf
        outcome = _Outcome(gain, predicted, gain > -RULE_ERROR and model.is_closer(trial))
        radius = outcome.next_radius(radius, float(np.linalg.norm(step)))
        failures = outcome.next_failures(failures)
        if outcome.reaches(_ACCEPTED):
            before = at if trial.exact else None
            at = trial if trial.exact else _updated(at, trial).after
        elif not trial.exact and gain > _DISASTROUS * predicted:
            at = _updated(at, trial).before
    return Ascent(at, False)
