"""Newton's method in a trust region, in the working parameters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.objective import Evaluation
from jointmix.estimation.pool import Held

Evaluate = Callable[[Array, Sequence[Held]], Evaluation]

#: Less curvature than this is none: the standard error would be 30 times a large step.
FLAT = 1e-3
#: Next to less than this, any error at all in the integrals looks large.
NEARLY_FLAT = 1e-2
#: A working parameter beyond this is on its way to infinity.
FAR = 1e3
_FAR_OUT = 7.0
_MOST_STEPS, DIFFERENCE = 100, 1e-5


class Curvature(NamedTuple):
    """The eigenvalues and eigenvectors of the information, and the level of rounding error in each."""

    bends: Array
    axes: Array
    noise: Array

    @classmethod
    def of(cls, at: Evaluation) -> "Curvature":
        bends, axes = np.linalg.eigh(-at.hessian)
        share = 1e-9 if at.exact else 3 * DIFFERENCE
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


def is_finite(at: Evaluation) -> bool:
    return bool(np.isfinite(at.value) and np.isfinite(at.gradient).all() and np.isfinite(at.hessian).all())


def _trust_step(bends: Array, slopes: Array, radius: float) -> Array:
    """The best step of the quadratic model within the radius, along its axes."""
    shift = max(0.0, -1.0001 * float(bends.min()))
    for _ in range(30):
        step = slopes / (bends + shift)
        length = float(np.linalg.norm(step))
        if length <= 1.05 * radius:
            break
        shift += (length / radius - 1) * length**2 / float(step**2 @ (1 / (bends + shift)))
    if bends.min() < 0 and length < radius:
        # At a saddle, as at a zero variance that should be positive, the slope does not show the way.
        lowest = bends.argmin()
        step[lowest] += np.copysign(np.sqrt(radius**2 - length**2), slopes[lowest])
    return np.asarray(step)


def _updated(before: Evaluation, after: Evaluation) -> tuple[Evaluation, Evaluation]:
    """Both ends of a step, with what their own Hessians miss corrected by the symmetric rank-one update."""
    step, drift = after.working - before.working, after.own_hessian - before.own_hessian
    miss = after.gradient - before.gradient - (before.hessian + drift / 2) @ step
    scale = float(miss @ step)
    safe = abs(scale) > 1e-6 * np.linalg.norm(miss) * np.linalg.norm(step)
    hessian = before.hessian + (np.outer(miss, miss) / scale if safe else 0)
    return before._replace(hessian=hessian), after._replace(hessian=hessian + drift)


def _coming_change(before: Evaluation, at: Evaluation, curvature: Curvature, length: float) -> float:
    """By what share the standard errors may change in a Newton step of `length` of them from `at`."""
    axes, roots = curvature.axes[:, ~curvature.flat], np.sqrt(curvature.bends[~curvature.flat])
    moved = float(np.linalg.norm(roots * (axes.T @ (at.working - before.working))))
    whitened = (axes / roots).T @ (at.hessian - before.hessian) @ (axes / roots)
    change = float(np.abs(np.linalg.eigvalsh(whitened)).max(initial=0))
    # What Newton's method leaves of a step lies where the information changed most, as for a rare level.
    return change * max(change / 2, length / max(moved, 1e-300)) / 2


def differenced(evaluate: Evaluate, at: Evaluation, which: Array, step: float = DIFFERENCE) -> Evaluation:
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


def maximise(
    evaluate: Evaluate,
    at: Evaluation,
    precision: float,
    longest: float = 1e-3,
    patience: int = 8,
    steps: int = _MOST_STEPS,
    steady: float = 0.0,
) -> tuple[Evaluation, bool]:
    """Go on until the next step is shorter than `precision` standard errors. Says whether it got there.

    The step must also be shorter than `longest`; `patience` is how many may fail near the top.
    A longer step may be left to the caller if it will change standard errors by a share below `steady`.

    The gradient is that of the true likelihood, which a rule's value follows only up to the rule's
    error. So near the top a step that shrinks the gradient is taken even if the value falls a little.
    """
    radius, failures, before = 1.5, 0.0, None
    for _ in range(min(steps, _MOST_STEPS)):
        curvature = Curvature.of(at)
        flat, slopes = curvature.flat, curvature.axes.T @ at.gradient
        bends = np.where(flat, np.maximum(np.abs(curvature.bends), curvature.noise / 10), curvature.bends)
        decrement = float(slopes**2 @ (1 / np.abs(bends)))
        near = decrement < precision**2 and bends.min() > 0
        # An estimate on its way to infinity takes long steps that gain nothing; follow it until it is flat.
        followed = slopes[flat] ** 2 @ (1 / bends[flat]) < 1e-2 * longest
        if near and followed and (np.abs(slopes / bends)[~flat] < longest).all():
            return at, True
        if steady and before is not None and followed and bends.min() > 0:
            change = _coming_change(before, at, curvature, decrement**0.5)
            if change < steady and change * decrement**0.5 < precision:
                return at, True
        step = _trust_step(bends, slopes, radius)
        predicted, length = float(slopes @ step - bends @ step**2 / 2), float(np.linalg.norm(step))
        if failures >= (patience if decrement < 50 else 12) or np.abs(at.working).max() > FAR:
            return at, near or (decrement < precision**2 and predicted < precision**2)
        trial = evaluate(at.working + curvature.axes @ step, at.states)
        gain = trial.value - at.value if is_finite(trial) else -np.inf
        closer = (
            decrement < 10
            and gain > -0.1
            and bends.min() > 0
            and float((curvature.axes.T @ trial.gradient) ** 2 @ (1 / bends)) < 0.6 * decrement
        )
        if gain > 0.7 * predicted or closer:
            radius = max(radius, 2.5 * length)
        elif gain < 0.2 * predicted:
            radius = length / (3 if gain > -10 * abs(predicted) else 8)
        if gain > 0.01 * predicted or closer:
            before, at = (at, trial) if trial.exact else (None, _updated(at, trial)[1])
            failures = max(failures - 1, 0) if gain > 0.2 * predicted or closer else failures
        else:
            # A large loss only says that the step was too long; a small one may be the rule's error.
            failures += 1 if gain > -1 else 0.25
            if not trial.exact and gain > -10 * predicted:
                at = _updated(at, trial)[0]
    return at, False
