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


def maximise_with_stand_in(
    evaluate: Evaluate, at: Pass, precision: float, hessian_at: Callable[[Array], Array]
) -> Ascent:
    """The same, where the Hessian of a like function leads the way and is the one that is kept."""
    at = maximise(evaluate, at._replace(hessian=hessian_at(at.working)), precision).at
    at = at._replace(hessian=hessian_at(at.working))
    curvature = Curvature.of(at)
    near = at.gradient @ curvature.inverse() @ at.gradient < (_SLACK * precision) ** 2
    return Ascent(at, bool(near and curvature.concave and not curvature.nearly_flat.any()))
