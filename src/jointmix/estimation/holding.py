"""Fit the other parameters to a start's variances, before those may move.

A start from a linearised response has biased coefficients. A free step would make up for them with the
variances, and so leave the maximum that the start was meant for.
"""

from collections.abc import Sequence

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.newton import Evaluate, maximise
from jointmix.estimation.objective import Pass
from jointmix.estimation.pool import Held

# In standard errors.
_PRECISION = 0.5
_PATIENCE, _MOST_STEPS = 3, 10


def _held(at: Pass, n_held: int) -> Pass:
    """As if the last parameters were at a maximum of their own."""
    free = np.arange(len(at.working)) < len(at.working) - n_held
    hessian = np.where(np.outer(free, free), at.hessian, -np.eye(len(free)))
    return at._replace(gradient=at.gradient * free, hessian=hessian, own_hessian=hessian)


def maximise_holding(evaluate: Evaluate, at: Pass, n_held: int) -> Pass:
    """Roughly, over all but the last `n_held` working parameters."""

    def holding(working: Array, states: Sequence[Held]) -> Pass:
        return _held(evaluate(working, states), n_held)

    end = maximise(holding, _held(at, n_held), _PRECISION, np.inf, _PATIENCE, _MOST_STEPS)[0]
    return evaluate(end.working, end.states) if end.value > at.value else at
