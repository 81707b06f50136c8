"""The information on the parameters once a Cox baseline's jumps are profiled out.

A pass approximates how the jumps follow the parameters. Moving both that way and differencing the gradient
shows what it missed, and how the jumps should have moved. Each round of that gains two orders of accuracy.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.breslow import Jumps, Step, jumps_in, left_with, newton_pass
from jointmix.estimation.fitting import Solution
from jointmix.estimation.newton import Curvature

# In standard errors.
_DIFFERENCE = 1e-4
_MOST_ROUNDS = 6
# The share of the tolerance by which standard errors may be left off.
_SHARE = 0.1
# With fewer, the error has many directions, of which one probe may see little.
_MANY_SUBJECTS = 1_000


class _Differences(NamedTuple):
    """A column for each direction: of the profiled gradient, the jumps' gradient, and their Newton step."""

    gradient: Array
    residuals: Array
    logs: Array


class _Around:
    """Passes near a solution, which all start from its states."""

    def __init__(self, solution: Solution, jumps: Jumps, bump: int) -> None:
        objective = solution.objective
        self._pass = partial(
            newton_pass,
            objective.problem.parameters,
            scheme=solution.scheme,
            bump=bump,
            pool=objective.pool,
            blocks=objective.blocks,
            states=solution.at.states,
        )
        self.base: Step = self._pass(jumps)[1]

    def differences(self, directions: Array, moves: Array) -> _Differences:
        """Along each direction of the parameters, with that move of the log jumps."""
        base = self.base
        found = []
        for direction, move in zip(_DIFFERENCE * directions.T, _DIFFERENCE * moves.T, strict=True):
            step = self._pass(base.start.moved(base.start.working + direction, move))[1]
            found.append(
                (
                    step.after.gradient - base.after.gradient,
                    step.residuals - base.residuals,
                    step.logs - base.logs,
                )
            )
        return _Differences(*(np.column_stack(parts) / _DIFFERENCE for parts in zip(*found, strict=True)))


def _probed_error(around: _Around, axes: Array) -> float:
    """Roughly the most that a standard error is off. It looks where a pass had most to guess."""
    losses, ways = np.linalg.eigh(axes.T @ around.base.rough_loss @ axes)
    losses = np.maximum(losses, np.finfo(float).tiny)
    direction = axes @ ways @ np.sqrt(losses / losses.sum())[:, None]
    found = around.differences(direction, around.base.start.slopes @ direction)
    missed = axes.T @ (found.gradient - around.base.after.hessian @ direction)
    return float(np.linalg.norm(missed) + np.abs(found.residuals.T @ found.logs).item()) / 2


def _refined(around: _Around, axes: Array, allowed: float) -> tuple[Array, Array, float]:
    """Along the axes: the Hessian, what to add to the jumps' slopes, and the error that is left."""
    rough = around.base.start.slopes @ axes
    added = np.zeros_like(rough)
    for _ in range(_MOST_ROUNDS):
        found = around.differences(axes, rough + added)
        rest = found.residuals.T @ found.logs
        hessian = axes.T @ found.gradient + added.T @ found.residuals + rest
        added = added + found.logs
        if not (error := float(np.linalg.norm(rest)) / 2) > allowed:
            break
    return (hessian + hessian.T) / 2, added, error


def with_whole_information(solution: Solution) -> Solution:
    """Without random effects in a hazard, or without jumps, a pass has all of it already."""
    at, certificate, pool = solution.at, solution.certificate, solution.objective.pool
    if not (solution.converged and solution.objective.rank and solution.objective.problem.baselines):
        return solution
    jumps = jumps_in(pool, at.states)
    assert jumps is not None
    jumps = jumps.expected_at(at.working)
    curvature = Curvature.of(at)
    kept = ~curvature.nearly_flat & (curvature.bends > 0)
    if not kept.any():
        return solution
    roots = np.sqrt(curvature.bends[kept])
    axes = curvature.axes[:, kept] / roots
    error = _probed_error(_Around(solution, jumps, 0), axes)
    if error > certificate.tolerance * min(solution.objective.n_subjects / _MANY_SUBJECTS, 1):
        around = _Around(solution, jumps, 1)
        hessian, added, error = _refined(around, axes, _SHARE * certificate.tolerance)
        if np.isfinite(error):
            back = (curvature.axes[:, kept] * roots).T
            jumps = jumps._replace(slopes=around.base.start.slopes + added @ back)
            at = at._replace(
                hessian=at.hessian + back.T @ (hessian + np.eye(len(hessian))) @ back,
                states=pool.keep(partial(left_with, jumps), at.states),
            )
    error = error if np.isfinite(error) else np.inf
    certificate = replace(
        certificate,
        se_change=max(certificate.se_change, error),
        ok=certificate.ok and error <= certificate.tolerance,
    )
    return replace(solution, at=at, certificate=certificate)
