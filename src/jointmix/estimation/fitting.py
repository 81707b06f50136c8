"""Maximise, refine the integrals, and repeat until the result is certified or the budget is spent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FitError
from jointmix.estimation.certificate import NO_DISCREPANCY, Certificate, Discrepancy, compare, pool_replicates
from jointmix.estimation.levels import SAMPLE_SIZES, cheapest_scheme
from jointmix.estimation.newton import Curvature, Evaluate, differenced, is_finite, maximise
from jointmix.estimation.objective import Evaluation, Objective
from jointmix.estimation.pool import Held
from jointmix.integration.ladder import REPLICATES, Request
from jointmix.likelihood.scheme import Scheme

_MOST_ROUNDS, _MOST_TIME_LEVELS = 12, 7
# The certificate is an estimate, so refinement aims well inside the tolerance.
_AIM = 0.5


@dataclass(frozen=True)
class Solution:
    """`at` holds the estimates and the information. With its states, `objective` and `scheme` repeat the pass."""

    at: Evaluation
    converged: bool
    certificate: Certificate
    scheme: Scheme
    objective: Objective
    #: The fits that this one is made of, if it was done in stages.
    stages: tuple["Solution", ...] = ()


def evaluator(objective: Objective, scheme: Scheme) -> Evaluate:
    return lambda working, states: objective.evaluate(working, scheme, states)


def last_step(at: Evaluation) -> Evaluation:
    """One more Newton step, so short that the quadratic model gives its value."""
    step = Curvature.of(at).inverse() @ at.gradient
    return at._replace(working=at.working + step, value=at.value + float(at.gradient @ step) / 2)


def maximise_by_differences(
    evaluate: Evaluate, at: Evaluation, precision: float, which: Array
) -> tuple[Evaluation, bool]:
    """For a rule with no analytic Hessian: from a guess at it, ending with differences in `which`."""
    converged = False
    for _ in range(4):
        end, _ = maximise(evaluate, at, precision)
        fresh = end if len(which) == len(end.working) else evaluate(end.working, end.states)
        at = differenced(evaluate, fresh, which)
        curvature = Curvature.of(at)
        converged = (
            curvature.bends > -curvature.noise
        ).all() and at.gradient @ curvature.inverse() @ at.gradient < (10 * precision) ** 2
        if converged:
            break
    return at, bool(converged)


class Fitter:
    """One fit. It holds the objective, whose time grid it may refine as it goes."""

    def __init__(self, objective: Objective, request: Request) -> None:
        self.objective, self.request = objective, request
        self.precision = min(0.3 * request.tolerance, 3e-3)

    def share(self, discrepancy: Discrepancy) -> float:
        return discrepancy.share_of(self.request.tolerance, self.objective.n_subjects)

    def jacobian(self, at: Evaluation) -> Array:
        return self.objective.problem.parameters.at(at.working).jacobian

    def first(self, working: Array, scheme: Scheme, states: Sequence[Held]) -> Evaluation:
        at = self.objective.evaluate(working, scheme, states)
        if not is_finite(at):
            raise FitError("The likelihood is not finite. Look for extreme values in the data.", working)
        return at

    def scheme_at(self, working: Array) -> Scheme:
        objective = self.objective
        return cheapest_scheme(
            objective.rank,
            lambda: objective.strengths(working),
            objective.problem.log_concave,
            self.request.seed,
        )

    def sample(self, size: int) -> Scheme:
        return Scheme(Request("qmc", size, seed=self.request.seed))

    def rough(self, working: Array) -> Evaluation:
        """Near the maximum, with the cheapest rule."""
        scheme = self.scheme_at(working)
        at = self.first(working, scheme, self.objective.states)
        return maximise(evaluator(self.objective, scheme), at, 2.0, longest=np.inf, patience=3)[0]

    def fit(self, working: Array) -> Solution:
        if self.request.method != "auto":
            # A rule that is too large is refused before any work is done.
            self.request.rule(self.objective.rank)
        at = self.rough(working)
        scheme = self.scheme_at(at.working)
        if self.request.method != "auto" and self.objective.rank > 0:
            return self._fit_as_asked(at)
        return self._fit_on_grids(at, scheme) if scheme.automatic else self._fit_by_sampling(at)

    def threshold(self) -> float:
        """The error allowed in one term. Errors add up with their number, standard errors with its root."""
        return 0.1 * self.request.tolerance / np.sqrt(max(self.objective.n_terms, 100)) ** 1.5 * 3

    def _refine_time(self, at: Evaluation, error: Discrepancy) -> bool:
        if self.share(error) <= _AIM / 2 or self.objective.time_level >= _MOST_TIME_LEVELS:
            return False
        self.objective = self.objective.rebuilt(self.objective.time_level + 1, at.working)
        return True

    def _in_finer_time(self, at: Evaluation, scheme: Scheme) -> Evaluation:
        if not self.objective.problem.integrates_time:
            return at
        return self.objective.finer_in_time(at.working).evaluate(at.working, scheme, at.states)

    def _certify(self, method: str, nodes: int, error: Discrepancy) -> Certificate:
        return Certificate(
            method, nodes, self.objective.rank, *error, self.request.tolerance, self.share(error) <= 1
        )

    def _fit_on_grids(self, at: Evaluation, scheme: Scheme) -> Solution:
        threshold, stale = self.threshold(), self.objective.rank > 3
        states, raised, highest = self.objective.choose_levels(at.working, at.states, scheme, threshold)
        for round_ in range(_MOST_ROUNDS):
            at = self.first(at.working, scheme, states) if raised or stale else at
            at, converged = maximise(evaluator(self.objective, scheme), at, self.precision)
            finer, level = self.objective.finer_in_time(at.working), highest + 1
            exact = finer is self.objective and finer.rank == 0
            check = at if exact else finer.evaluate(at.working, scheme, at.states, bump=1)
            # Errors of opposite sign in different subjects may cancel by luck, so they are added unsigned.
            error = (
                NO_DISCREPANCY if exact else compare(at, check, self.jacobian(at))._replace(llf=check.change)
            )
            if (self.share(error) <= _AIM and converged) or round_ == _MOST_ROUNDS - 1:
                break
            in_time = self._in_finer_time(at, scheme)
            time_error = compare(at, in_time, self.jacobian(at))._replace(
                llf=0.0 if in_time is at else in_time.change
            )
            stale = self._refine_time(at, time_error)
            # If the estimates have moved, the old threshold may be enough; otherwise tighten it.
            for _ in range(1 if stale else 5):
                states, raised, highest = self.objective.choose_levels(
                    at.working, at.states, scheme, threshold
                )
                if stale or raised * 50 > self.objective.n_terms or (raised and round_ < 2):
                    break
                threshold /= 8
                at = at._replace(states=states)
                stale = raised > 0
            if not (raised or stale):
                break
        rule = scheme.rule(self.objective.rank, level)
        method = (
            "exact"
            if self.objective.rank == 0
            else "adaptive"
            if rule.method == "gauss-hermite"
            else "adaptive+trapezoid"
        )
        certificate = self._certify(method, rule.size if self.objective.rank else 0, error)
        result = last_step(check) if converged and self.share(error) <= 10 else at
        return Solution(result, converged, certificate, scheme, self.objective)

    def replicated(self, at: Evaluation, scheme: Scheme) -> tuple[Evaluation, Discrepancy]:
        others = [
            self.objective.evaluate(at.working, replace(scheme, replicate=index), at.states)
            for index in range(1, REPLICATES)
        ]
        return pool_replicates([at, *others], self.jacobian(at))

    def _maximise_with(
        self, at: Evaluation, scheme: Scheme, precision: float
    ) -> tuple[Evaluation, bool, Discrepancy]:
        """The maximum under one rule, on a time grid that is fine enough; and the error of that grid."""
        while True:
            start, evaluate = self.first(at.working, scheme, at.states), evaluator(self.objective, scheme)
            if start.exact:
                at, converged = maximise(evaluate, start, precision)
            else:
                start = start._replace(hessian=at.hessian)
                at, converged = maximise_by_differences(
                    evaluate, start, precision, np.arange(len(at.working))
                )
            error = compare(at, self._in_finer_time(at, scheme), self.jacobian(at))
            if not self._refine_time(at, error):
                return at, converged, error

    def _fit_by_sampling(self, at: Evaluation) -> Solution:
        size = SAMPLE_SIZES[1]
        while True:
            scheme = self.sample(size)
            # The last step is taken with all the replicates, so one of them need only get close.
            at, converged, time_error = self._maximise_with(at, scheme, 10 * self.precision)
            mean, error = self.replicated(at, scheme)
            error = error.plus(time_error)
            if self.share(error) <= 1 or size == SAMPLE_SIZES[-1]:
                certificate = self._certify("qmc", size * REPLICATES, error)
                return Solution(last_step(mean), converged, certificate, scheme, self.objective)
            size = next(
                (more for more in SAMPLE_SIZES if more >= size * self.share(error) ** 1.5), SAMPLE_SIZES[-1]
            )

    def accurate(self, working: Array) -> tuple[Scheme, list[Held]]:
        """A scheme and states that meet the tolerance at these parameters, as far as the budget allows."""
        scheme, states = self.scheme_at(working), self.objective.states
        if not scheme.automatic:
            return self.sample(SAMPLE_SIZES[2]), states
        return scheme, self.objective.choose_levels(working, states, scheme, self.threshold() / 10)[0]

    def as_fitted(self, working: Array) -> tuple[Scheme, list[Held]]:
        """The user's rule; or for `auto`, one as fine as the fit's."""
        scheme, states = self.scheme_at(working), self.objective.states
        if self.request.method != "auto":
            return Scheme(self.request), states
        if not scheme.automatic:
            return self.sample(SAMPLE_SIZES[1]), states
        return scheme, self.objective.choose_levels(working, states, scheme, self.threshold())[0]

    def reference(self, working: Array) -> tuple[Evaluation, Discrepancy]:
        """An accurate evaluation at these parameters, with its own error."""
        scheme, states = self.accurate(working)
        coarse = self.objective.evaluate(working, scheme, states)
        if scheme.sampled:
            return self.replicated(coarse, scheme)
        fine = self.objective.evaluate(working, scheme, states, bump=1)
        return fine, compare(coarse, fine, self.jacobian(coarse))

    def error_of(self, at: Evaluation) -> Discrepancy:
        reference, own_error = self.reference(at.working)
        if not at.exact:
            # Differences gave this Hessian; it is still the one that the standard errors come from.
            at, reference = at._replace(exact=True), reference._replace(exact=True)
        return compare(at, reference, self.jacobian(at)).plus(own_error)

    def _fit_as_asked(self, at: Evaluation) -> Solution:
        scheme = Scheme(self.request)
        at, converged, time_error = self._maximise_with(at, scheme, self.precision / 3)
        error = self.error_of(at).plus(time_error)
        certificate = self._certify(self.request.method, self.request.size, error)
        return Solution(last_step(at) if converged else at, converged, certificate, scheme, self.objective)
