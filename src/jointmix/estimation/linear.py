"""The maximum of a linear model with several grouping factors.

Steps use the average information. At the top, only the part of the Hessian that this guesses is replaced.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.finishing import maximise_by_differences, polished
from jointmix.estimation.newton import DIFFERENCE, Curvature, Evaluate, is_finite, maximise
from jointmix.estimation.objective import Objective, Pass
from jointmix.estimation.pool import Held
from jointmix.estimation.restriction import covariance_root, curvature_from_scale, curvature_from_slopes
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.parameters import Point

_MOST_POLISHES = 4
# In working units, a maximum is clear if no standard error is larger than this.
_LARGEST_ERROR = 3.0
# The error of the differences between loadings may be this share of the information on log σ.
_LEAK = 3e-4


def _correction(point: Point, root: Array, block: LaplaceBlock, state: BlockState) -> Array:
    return block.linear.hessian_correction(point, state, root, DIFFERENCE)


def with_true_hessian(objective: Objective, n_fixed: int, at: Pass) -> Pass:
    """The working parameters are the fixed effects, log σ, and then those of the random effects."""
    if not is_finite(at):
        return at
    hessian = at.own_hessian.copy()
    root = np.zeros((n_fixed, 0))
    if at.information_slopes is not None:
        information = -hessian[:n_fixed, :n_fixed]
        found = covariance_root(information)
        assert found is not None, "REML's value is finite"
        root = found
        cov = found @ found.T
        at_fixed_sd = at.information_slopes.copy()
        at_fixed_sd[0] += 2 * information
        hessian[n_fixed:, n_fixed:] += curvature_from_slopes(cov, at_fixed_sd) - curvature_from_scale(
            cov, at_fixed_sd, 0
        )
    point = objective.problem.parameters.at(at.working)
    hessian += sum(objective.pool.run(partial(_correction, point, root), objective.blocks, at.states))
    return at._replace(hessian=hessian)


def _is_clear_maximum(at: Pass, precision: float, n_fixed: int) -> bool:
    if not is_finite(at):
        return False
    curvature = Curvature.of(at)
    if curvature.flat.any() or curvature.bends.min() < _LARGEST_ERROR**-2:
        return False
    cov = curvature.inverse()
    leak = DIFFERENCE * np.abs(at.hessian.diagonal()[n_fixed:]).sum() * cov[n_fixed, n_fixed]
    return bool(leak < _LEAK and at.gradient @ cov @ at.gradient < (10 * precision) ** 2)


def maximise_linear(
    objective: Objective, evaluate: Evaluate, at: Pass, precision: float, n_fixed: int
) -> tuple[Pass, bool]:
    """Ridges, saddles and a vanishing σ need differences of the whole gradient, whose errors cancel there."""

    def evaluate_fully(working: Array, states: Sequence[Held]) -> Pass:
        return with_true_hessian(objective, n_fixed, evaluate(working, states))

    end = maximise(evaluate, at, precision)[0]
    top = with_true_hessian(objective, n_fixed, end)
    if _is_clear_maximum(top, precision, n_fixed):
        best = polished(evaluate_fully, top, _MOST_POLISHES)
        if best is top or _is_clear_maximum(best, precision, n_fixed):
            return best, True
    return maximise_by_differences(evaluate, end, precision, np.arange(n_fixed, len(at.working)))
