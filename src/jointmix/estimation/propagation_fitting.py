"""Fits by expectation propagation over all the effects, corrected by the sum over pairs of rows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FitError
from jointmix.estimation.certificate import PROPAGATION, Certificate, Discrepancy, compare, pool_replicates
from jointmix.estimation.correction import Correction, PairSum
from jointmix.estimation.finishing import last_step, polished
from jointmix.estimation.fitting import CLIMB_PRECISION, Fitter, Solution, evaluator
from jointmix.estimation.laplace_fitting import first_pass
from jointmix.estimation.newton import DIFFERENCE, Curvature, differenced, is_finite, maximise
from jointmix.estimation.objective import Objective, Pass
from jointmix.estimation.pool import Held
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.propagated import PropagatedBlock, row_rules
from jointmix.likelihood.scheme import Scheme

_ROUGH, _FINE = Scheme(rough=True), Scheme()
# The share of the tolerance that the rows' rule may take, and the same for the draws.
_SHARE = 0.3
# Against importance sampling, what the pairs leave is seldom over this share of their own size.
_LEFT = 0.2
_LAST_START = 4
_MORE_EFFORT, _MOST_EFFORT = 4, 16
_MOST_ROUNDS, _MOST_STEPS, _MOST_POLISHES = 3, 30, 3
# Whole passes are dear, so the last step may be this many times the precision; and this long, if the
# information is ample.
_SLACK = 15
_LONGEST = 0.01
# The pairs' curvature is taken along the axes with less information than this, up to so many of them.
_WEAK, _MOST_WEAK = 30.0, 3
# If they may leave a shift above this, it is also taken along so many parameters of the variances.
_MATTERS, _MOST_VARIANCES = 0.01, 10
# The step of a second difference: in standard errors, and at most in working units.
_STEP = 0.05


class _Sizes(NamedTuple):
    #: Of the factor that has the most.
    n_groups: int
    n_random: int


def _sizes(block: PropagatedBlock) -> _Sizes:
    return _Sizes(block.n_leading_groups, block.rows.n_random)


def _raised(rungs: int, state: BlockState) -> BlockState:
    return state._replace(rungs=state.rungs + rungs)


def _climbed(objective: Objective, start: Pass, precision: float) -> Pass:
    return maximise(evaluator(objective, _ROUGH), start, precision, np.inf).at


def climb_propagated(objective: Objective, request: Request, working: Array) -> Pass:
    return _climbed(objective, first_pass(Fitter(objective, request), working, _FINE), CLIMB_PRECISION)


class _Terms(NamedTuple):
    """The pairs' sum at a point, (replicates, orders), and with a last axis its slopes."""

    values: Array
    slopes: Array

    @property
    def total(self) -> tuple[float, Array]:
        return float(self.values.sum(axis=1).mean()), self.slopes.sum(axis=1).mean(axis=0)

    def by_order(self, at: Pass) -> list[Pass]:
        return [_plus(at, *one) for one in zip(*(part.mean(axis=0) for part in self), strict=True)]

    def by_replicate(self, at: Pass) -> list[Pass]:
        return [_plus(at, *one) for one in zip(*(part.sum(axis=1) for part in self), strict=True)]


def _plus(at: Pass, value: float, slopes: Array) -> Pass:
    return at._replace(value=at.value + value, gradient=at.gradient + slopes)


def _bent_directions(at: Pass, gradients: Array) -> tuple[Array, Array]:
    """The weakest axes, and the ways that these gradients would move the maximum.

    Gives columns of one standard error, and the columns that read a step's coordinates in those.
    """
    curvature = Curvature.of(at)
    axes = curvature.axes[:, ~curvature.flat]
    roots = np.sqrt(np.abs(curvature.bends[~curvature.flat]))
    weak = np.eye(len(roots))[:, : min(int((roots**2 < _WEAK).sum()), _MOST_WEAK)]
    basis = np.linalg.qr(np.hstack([weak, (gradients @ axes / roots).T])).Q
    return axes / roots @ basis, axes * roots @ basis


class _Fit:
    def __init__(self, objective: Objective, request: Request) -> None:
        self._objective = objective
        self._fitter = Fitter(objective, request)
        self._pairs = PairSum(request.seed)
        sizes = objective.pool.run(_sizes, objective.blocks)
        self._n_groups = sum(one.n_groups for one in sizes)
        self._rules = row_rules(sizes[0].n_random)
        self._rung = 0
        #: Those of each whole pass, by its working parameters.
        self._terms: dict[bytes, _Terms] = {}

    def _share(self, error: Discrepancy) -> float:
        return error.share_of(self._fitter.request.tolerance, self._n_groups)

    def _on_fine_rung(self, at: Pass) -> tuple[Pass, Discrepancy]:
        """A plain pass under a rule for the rows that the next one hardly changes, and how much it does."""

        def plain(states: Sequence[Held]) -> Pass:
            return self._objective.evaluate(at.working, _ROUGH, states)._replace(hessian=at.hessian)

        coarse = plain(at.states)
        while True:
            finer = plain(self._objective.pool.keep(partial(_raised, 1), coarse.states))
            error = compare(coarse, finer, self._fitter.objective.watched(at))
            if self._share(error) <= _SHARE or self._rung + 2 == len(self._rules) or not is_finite(finer):
                return coarse, error
            coarse = finer
            self._rung += 1

    def _sums(self, working: Array, states: Sequence[Held]) -> Array:
        objective = self._objective
        return self._pairs.terms(objective.natural(working), objective.pool, objective.blocks, states)

    def _whole(self, working: Array, states: Sequence[Held]) -> Pass:
        """With the pairs in the value and the gradient. One set of differences gives that and the Hessian."""
        sums = []

        def evaluate(working: Array, states: Sequence[Held]) -> Pass:
            at = self._objective.evaluate(working, _FINE, states)
            sums.append(self._sums(working, at.states))
            return at

        at = evaluate(working, states)
        if is_finite(at):
            at = differenced(evaluate, at, np.arange(len(working)))
        here, *moved = sums + [sums[0]] * len(working)
        terms = _Terms(here, (np.stack(moved[: len(working)], axis=-1) - here[..., None]) / DIFFERENCE)
        self._terms[working.tobytes()] = terms
        return _plus(at, *terms.total)._replace(own_hessian=at.hessian)

    def _terms_of(self, at: Pass) -> _Terms:
        return self._terms[at.working.tobytes()]

    def _errors(self, at: Pass) -> tuple[Discrepancy, Discrepancy]:
        """From what the pairs leave, and from their draws. The orders may cancel by luck, so each counts."""
        watched, terms = self._fitter.objective.watched(at), self._terms_of(at)
        sizes = np.sum([compare(at, one, watched) for one in terms.by_order(at)], axis=0)
        return Discrepancy(*(_LEFT * sizes).tolist()), pool_replicates(terms.by_replicate(at), watched)[1]

    def _with_enough_draws(self, plain: Pass) -> Pass:
        while is_finite(at := self._whole(plain.working, plain.states)):
            left, noise = self._errors(at)
            if self._share(noise) <= max(_SHARE, self._share(left)) or self._pairs.effort >= _MOST_EFFORT:
                break
            self._pairs = replace(self._pairs, effort=self._pairs.effort * _MORE_EFFORT)
        return at

    def _with_pairs_curvature(self, at: Pass, n_fixed: int) -> Pass:
        value, slopes = self._terms_of(at).total
        at = at._replace(hessian=at.own_hessian)
        # Each pair of directions costs a sum, so the variances' own are taken only where the pairs matter.
        variances = np.eye(len(slopes))[n_fixed:][-_MOST_VARIANCES:]
        matters = self._errors(at)[0].shift > _MATTERS
        directions, duals = _bent_directions(at, np.vstack([slopes, variances[: len(variances) * matters]]))

        def bend(direction: Array) -> float:
            length = _STEP / max(float(np.linalg.norm(direction)), 1)
            moved = self._sums(at.working + length * direction, at.states).sum(axis=1).mean()
            return float(2 * (moved - value - length * slopes @ direction) / length**2)

        bends = np.diag([bend(direction) for direction in directions.T])
        for i, k in combinations(range(len(bends)), 2):
            both = bend(directions[:, i] + directions[:, k])
            bends[i, k] = bends[k, i] = (both - bends[i, i] - bends[k, k]) / 2
        return at._replace(hessian=at.hessian + duals @ np.nan_to_num(bends) @ duals.T)

    def _certificate(self, at: Pass, rule_error: Discrepancy) -> Certificate:
        left, noise = self._errors(at)
        exact = at._replace(exact=True)
        bent = compare(exact, exact._replace(hessian=at.own_hessian), self._fitter.objective.watched(at))
        error = left.plus(noise).plus(rule_error)._replace(se_change=_LEFT * bent.se_change)
        return Certificate(
            PROPAGATION,
            self._rules[self._rung].size,
            0,
            *error,
            self._fitter.request.tolerance,
            self._share(error) <= 1,
            math.copysign(left.llf, self._terms_of(at).total[0]),
        )

    def _near_maximum(self, working: Array) -> tuple[Pass, Discrepancy]:
        """A whole pass, and its rule's error. Sites may not settle under a rule that is far too coarse."""
        for rung in range(0, min(len(self._rules) - 1, _LAST_START + 1), 2):
            self._rung = rung
            objective = with_row_rule(self._objective, self._rules[self._rung].size)
            with suppress(FitError):
                plain, error = self._on_fine_rung(climb_propagated(objective, self._fitter.request, working))
                if is_finite(
                    at := self._with_enough_draws(_climbed(objective, plain, self._fitter.precision))
                ):
                    return at, error
        raise FitError("Expectation propagation did not settle.", working)

    def solve(self, working: Array, n_fixed: int) -> Solution:
        precision = self._fitter.precision
        at, rule_error = self._near_maximum(working)
        for _ in range(_MOST_ROUNDS):
            start, rung = at, self._rung
            at, converged = maximise(self._whole, at, _SLACK * precision, _LONGEST, steps=_MOST_STEPS)
            at = polished(self._whole, at, _MOST_POLISHES) if converged else at
            if at is not start:
                plain, rule_error = self._on_fine_rung(at)
            if self._rung > rung:
                at, converged = self._whole(at.working, plain.states), False
                continue
            at = self._with_pairs_curvature(at, n_fixed)
            concave = Curvature.of(at).concave
            converged &= concave
            if concave:
                break
        objective = replace(self._objective, states=at.states)
        certificate = self._certificate(at, rule_error)
        return Solution(last_step(at) if converged else at, converged, certificate, _FINE, objective)

    def correction(self, working: Array) -> Correction:
        terms = self._terms_of(self._whole(working, self._objective.states))
        return Correction(self._pairs, working, *terms.total, float(np.abs(terms.values.mean(axis=0)).sum()))


def fit_propagated(objective: Objective, request: Request, working: Array, n_fixed: int) -> Solution:
    """The first `n_fixed` working parameters are the fixed effects."""
    return _Fit(objective, request).solve(working, n_fixed)


def with_row_rule(objective: Objective, nodes: int) -> Objective:
    """Starting on the rule that a certificate names."""
    rules = row_rules(objective.pool.run(_sizes, objective.blocks)[0].n_random)
    rung = sum(rule.size < nodes for rule in rules[:-1])
    return replace(objective, states=objective.pool.keep(partial(_raised, rung), objective.states))


def with_correction(objective: Objective, request: Request, working: Array) -> Objective:
    """With its maximum where a fit found it."""
    return replace(objective, correction=_Fit(objective, request).correction(working))
