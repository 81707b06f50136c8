"""Fits through one Laplace approximation over all the effects."""

from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.certificate import NO_DISCREPANCY, Certificate, Discrepancy, compare
from jointmix.estimation.finishing import last_step, maximise_by_differences
from jointmix.estimation.fitting import CLIMB_PRECISION, Fitter, Solution, evaluator
from jointmix.estimation.linear import maximise_linear
from jointmix.estimation.newton import differenced, maximise
from jointmix.estimation.objective import Objective, Pass
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.scheme import Scheme

_DIFFERENCE = 1e-3
_SCHEME = Scheme(Request("laplace"))


def _next_term(natural: Array, block: LaplaceBlock, state: BlockState) -> float:
    return block.next_term(natural, state)


def _expansion_error(fitter: Fitter, at: Pass) -> tuple[float, Discrepancy]:
    """The next term of the expansion, and what adding it would do to the log-likelihood and the estimates."""
    objective = fitter.objective

    def term(working: Array) -> float:
        return float(
            sum(
                objective.pool.run(
                    partial(_next_term, objective.natural(working)), objective.blocks, at.states
                )
            )
        )

    here = term(at.working)
    slopes = (
        np.array([term(at.working + step) - here for step in _DIFFERENCE * np.eye(len(at.working))])
        / _DIFFERENCE
    )
    corrected = at._replace(value=at.value + here, gradient=at.gradient + slopes)
    return here, compare(at, corrected, fitter.objective.watched(at))


def first_pass(fitter: Fitter, working: Array, scheme: Scheme = _SCHEME) -> Pass:
    at = fitter.first(working, scheme, fitter.objective.states)
    # The blocks make no guess for a parameter that is outside the random predictors.
    return differenced(evaluator(fitter.objective, scheme), at, np.flatnonzero(~at.hessian.any(axis=0)))


def climb_laplace(objective: Objective, request: Request, working: Array) -> Pass:
    start = first_pass(Fitter(objective, request), working)
    return maximise(evaluator(objective, _SCHEME), start, CLIMB_PRECISION, np.inf)[0]


def fit_linear(
    objective: Objective, request: Request, working: Array, n_fixed: int, shared_sd: bool
) -> Solution:
    """The first `n_fixed` working parameters are the fixed effects, whose Hessian the blocks supply."""
    fitter = Fitter(objective, request)
    evaluate = evaluator(objective, _SCHEME)
    start = first_pass(fitter, working)
    if shared_sd:
        at, converged = maximise_linear(objective, evaluate, start, fitter.precision, n_fixed)
    else:
        inexact = np.arange(n_fixed, len(working))
        at, converged = maximise_by_differences(evaluate, start, fitter.precision, inexact)
    certificate = Certificate("exact", 0, 0, *NO_DISCREPANCY, request.tolerance, True)
    return Solution(last_step(at) if converged else at, converged, certificate, _SCHEME, objective)


def fit_laplace(
    objective: Objective, request: Request, working: Array, quadrature: Objective | None
) -> Solution:
    """The error comes from `quadrature`, the same model by nested rules, if there is one."""
    fitter = Fitter(objective, request)
    at, converged = maximise_by_differences(
        evaluator(objective, _SCHEME), first_pass(fitter, working), fitter.precision, np.arange(len(working))
    )
    if quadrature is None:
        # An estimate from the next term proves nothing, so it never makes the result `ok`.
        next_term, error = _expansion_error(fitter, at)
        certificate = Certificate("laplace", 1, 0, *error, request.tolerance, False, next_term)
    else:
        error = Fitter(quadrature, request).error_of(at)
        certificate = Certificate(
            "laplace", 1, quadrature.rank, *error, request.tolerance, fitter.share(error) <= 1
        )
    return Solution(last_step(at) if converged else at, converged, certificate, _SCHEME, objective)
