"""The last steps to a maximum, after which its Hessian is good enough for standard errors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.newton import (
    DIFFERENCE,
    RULE_ERROR,
    Ascent,
    Curvature,
    Evaluate,
    differenced,
    is_finite,
    maximise,
)
from jointmix.estimation.objective import Pass
from jointmix.estimation.pool import Held

# With less curvature than this, a standard error is over a third of a large step.
_WEAK = 10.0
MOST_POLISHES = 8
# The gradient may be this share of the weakest curvature; more if that is above one, and so changes slowly.
_SHARE = 3e-4
# Without an analytic Hessian: how often to take one by differences and go on, and the polishes after that.
_MOST_ROUNDS = 4
_DIFFERENCED_POLISHES = 4
# Under the differenced Hessian, the step that is left may be this many times the precision.
_SLACK = 10
# A stand-in Hessian is right once so many differences in a row find it off by less than this share.
_QUIET_STEPS, _SMALL_MISS = 3, 0.01


def last_step(at: Pass) -> Pass:
    """One more Newton step, so short that the quadratic model gives its value."""
    step = Curvature.of(at).inverse() @ at.gradient
    return at._replace(working=at.working + step, value=at.value + float(at.gradient @ step) / 2)


def polished(evaluate: Evaluate, at: Pass, steps: int = MOST_POLISHES) -> Pass:
    """Newton steps, while what is left of the gradient matters next to the weakest curvature.

    Beside a curved ridge, the gradient across it passes for curvature along it. A step that is nothing to
    the estimates can then change a large standard error, or show that there is none.
    """
    for _ in range(steps):
        curvature = Curvature.of(at)
        weakest = np.abs(curvature.bends[~curvature.flat]).min(initial=np.inf)
        left = np.linalg.norm(at.gradient @ curvature.axes[:, ~curvature.flat])
        if weakest > _WEAK or left < _SHARE * weakest * max(weakest, 1):
            break
        trial = evaluate(last_step(at).working, at.states)
        if not is_finite(trial) or trial.value < at.value - RULE_ERROR:
            break
        at = trial
    return at


def _with_differences(evaluate: Evaluate, which: Array, working: Array, states: Sequence[Held]) -> Pass:
    return differenced(evaluate, evaluate(working, states), which)


def maximise_by_differences(evaluate: Evaluate, at: Pass, precision: float, which: Array) -> Ascent:
    """For a rule with no analytic Hessian: from a guess at it, ending with differences in `which`."""
    for _ in range(_MOST_ROUNDS):
        end = maximise(evaluate, at, precision).at
        at = differenced(evaluate, end._replace(hessian=end.own_hessian), which)
        if at.gradient @ Curvature.of(at).inverse() @ at.gradient < (_SLACK * precision) ** 2:
            at = polished(partial(_with_differences, evaluate, which), at, _DIFFERENCED_POLISHES)
            if not Curvature.of(at).concave:
                # On a sharply curved ridge, the error of one-sided differences can pass for a saddle.
                back = differenced(evaluate, at, which, -DIFFERENCE)
                at = at._replace(hessian=(at.hessian + back.hessian) / 2)
            if Curvature.of(at).concave:
                return Ascent(at, True)
    return Ascent(at, False)


def _is_clear_top(at: Pass, precision: float) -> bool:
    curvature = Curvature.of(at)
    near = at.gradient @ curvature.inverse() @ at.gradient < (_SLACK * precision) ** 2
    return bool(near and curvature.concave and not curvature.nearly_flat.any())


def _corrected(evaluate: Evaluate, at: Pass) -> Pass:
    """With differences along the directions in which its Hessian is most wrong, until no such is found.

    In standard errors, each direction is the miss of the last. So Lanczos's method finds the largest first.
    """
    bends, axes, _ = Curvature.of(at)
    in_errors, size = axes / np.sqrt(bends), len(bends)
    rng = np.random.default_rng(0)
    directions, misses = np.zeros((2, 0, size))
    while len(directions) < size:
        direction = misses[-1:].sum(axis=0) + _SMALL_MISS / size * rng.standard_normal(size)
        direction -= (directions @ direction) @ directions
        direction /= np.linalg.norm(direction)
        step = in_errors @ direction
        length = DIFFERENCE / np.linalg.norm(step)
        slopes = (evaluate(at.working + length * step, at.states).gradient - at.gradient) / length
        directions = np.vstack([directions, direction])
        misses = np.vstack([misses, (slopes - at.hessian @ step) @ in_errors])
        if len(misses) >= _QUIET_STEPS and np.linalg.norm(misses[-_QUIET_STEPS:], axis=1).max() < _SMALL_MISS:
            break
    half = misses.T @ directions - directions.T @ (directions @ misses.T) @ directions / 2
    back = axes * np.sqrt(bends)
    return at._replace(hessian=at.hessian + back @ (half + half.T) @ back.T)


def maximise_with_stand_in(
    evaluate: Evaluate, at: Pass, precision: float, hessian_at: Callable[[Array], Array]
) -> Ascent:
    """The same, where the Hessian of a like function leads the way, and is then corrected."""
    at = maximise(evaluate, at._replace(hessian=hessian_at(at.working)), precision).at
    at = at._replace(hessian=hessian_at(at.working))
    if not _is_clear_top(at, precision):
        return Ascent(at, False)
    at = _corrected(evaluate, at)
    return Ascent(at, _is_clear_top(at, precision))
