"""Maximise, refine the integrals, and repeat until the result is certified or the budget is spent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FitError, FormulaError
from jointmix.estimation.certificate import Certificate, Discrepancy, compare, pool_replicates
from jointmix.estimation.checking import checked, faint_error
from jointmix.estimation.finishing import (
    MOST_POLISHES,
    last_step,
    maximise_by_differences,
    maximise_with_stand_in,
    polished,
)
from jointmix.estimation.holding import maximise_holding
from jointmix.estimation.newton import Ascent, Curvature, Evaluate, is_finite, maximise
from jointmix.estimation.objective import Objective, Pass
from jointmix.estimation.pilot import planned
from jointmix.estimation.pool import Held
from jointmix.estimation.rungs import SAMPLE_SIZES, THRESHOLD_POWER, cheapest_scheme
from jointmix.integration.ladder import REPLICATES, Request
from jointmix.likelihood.scheme import Scheme

_MOST_ROUNDS = 10
_MOST_STALLS = 3
_MOST_TIME_RUNGS = 6
_MOST_FAINT_NODES = 9
# A dear round must leave no more than this share of the error for another to be tried.
_LEAST_GAIN = 0.7
# Where a round affords fewer passes than the first, its threshold is lower by the second.
_CAUTIOUS_PASSES, _CAUTION = 15, 3
# With more parameters than this, and over two directions, a Hessian by differences is most of a fit.
_MOST_DIFFERENCED = 20
# A working parameter beyond this is probably running off.
_RUNNING_OFF = 30.0
# A round may visit about this many nodes a contribution, so that every fit ends in bounded time.
_ROUND_NODES, _FEWEST_STEPS = 200_000, 5
# A rule is dear if a round affords fewer passes than the first of these, and the last if than the second.
_DEAR_PASSES, _LAST_PASSES = 50, 2
# The share of the tolerance that the time grid may take.
_TIME_SHARE = 0.3
#: In standard errors. It is enough to tell two maxima apart by their heights.
CLIMB_PRECISION = 0.05
_CLIMB_STEPS = 40
_LONGEST_LEAP = 0.3


class Maximum(NamedTuple):
    llf: float
    working: Array


@dataclass(frozen=True)
class Solution:
    """`at` holds the estimates and the information.

    With its states, `objective` and `scheme` repeat the pass.
    """

    at: Pass
    converged: bool
    certificate: Certificate
    scheme: Scheme
    objective: Objective
    #: The fits that this one is made of, if it was done in stages.
    stages: tuple["Solution", ...] = ()
    #: Lower maxima that were found on the way.
    other_maxima: tuple[Maximum, ...] = ()
    #: With latent classes: how many starts were made, and how many of them ended at this maximum.
    starts: tuple[int, int] | None = None


class _Round(NamedTuple):
    at: Pass
    converged: bool
    check: Pass
    error: Discrepancy
    #: The faint directions' part of that.
    of_faint: Discrepancy
    #: Whether it ended far from its start.
    moved: bool
    passes: float

    @property
    def stall(self) -> int:
        """How much it counts towards giving up: twice if finer rules will hardly help."""
        # An estimate may converge each time, but further out under each finer rule.
        if self.moved and self.passes < _DEAR_PASSES and Curvature.of(self.at).nearly_flat.any():
            return 2
        hopeless = np.abs(self.at.working).max() > _RUNNING_OFF or self.passes <= _FEWEST_STEPS
        return 0 if self.converged else 2 if hopeless else 1


def evaluator(objective: Objective, scheme: Scheme, bump: int = 0) -> Evaluate:
    return lambda working, states: objective.evaluate(working, scheme, states, bump)


class Fitter:
    """One fit. It holds the objective, whose time grid it may refine as it goes."""

    def __init__(self, objective: Objective, request: Request) -> None:
        self.objective, self.request = objective, request
        # The information is taken one short step from the estimates. A closed form is cheap, so it is
        # taken further.
        exact = objective.rank == 0 and not objective.problem.integrates_time
        self.precision = min(request.tolerance, 0.01) * (0.02 if exact else 0.3)

    def share(self, discrepancy: Discrepancy) -> float:
        return discrepancy.share_of(self.request.tolerance, self.objective.n_subjects)

    def first(self, working: Array, scheme: Scheme, states: Sequence[Held]) -> Pass:
        at = self.objective.evaluate(working, scheme, states)
        if not is_finite(at):
            raise FitError(
                "The likelihood is not finite. Look for extreme values in the data, or for so few events or "
                "groups that an estimate runs to infinity, or that a free covariance is singular.",
                working,
            )
        return at

    def scheme_at(self, working: Array) -> Scheme:
        objective = self.objective
        scheme = cheapest_scheme(
            objective.rank,
            objective.n_outer,
            lambda: objective.strengths(working),
            objective.problem.log_concave,
            None if objective.nested else self.threshold(),
            self.request.seed,
        )
        if objective.nested and objective.problem.integrates_time and not scheme.automatic:
            raise FormulaError(
                f"The centres and their subjects have {objective.rank} directions of random effects that "
                "need nodes, which is too many to integrate one within the other. Drop some, or use "
                "`strata()` or `cluster=` for the centres."
            )
        return scheme

    def sample(self, size: int) -> Scheme:
        return Scheme(Request("qmc", size, seed=self.request.seed), outer=self.objective.n_outer)

    def rough(self, working: Array) -> Pass:
        """Near the maximum, with the cheapest rule, and from a part of the data if there are many.

        Its last step is a leap, which nothing checks.
        """
        return self._approach(working, _LONGEST_LEAP)[0]

    def _approach(self, working: Array, longest_leap: float) -> tuple[Pass, Pass | None]:
        """The rough maximum, and the pass that it leapt from if that had all the data."""
        scheme = self.scheme_at(working)
        for index, part in enumerate(self.objective.growing_parts()):
            at = Fitter(part, self.request).first(working, scheme, part.states)
            # On a larger part one step is enough.
            at = maximise(evaluator(part, scheme), at, np.inf if index else 2.0, np.inf, patience=3)[0]
            step = last_step(at).working - at.working
            scale = self.objective.n_subjects / part.n_subjects
            working = at.working + step * (np.abs(step).max(initial=0) < longest_leap)
        if scale == 1:
            return at._replace(working=working), at
        return at._replace(working=working, hessian=scale * at.hessian, states=self.objective.states), None

    def climb(self, working: Array, n_held: int = 0) -> Pass:
        """To a maximum of the cheapest rule, with all the data. The last `n_held` parameters move last."""
        scheme = self.scheme_at(working)
        evaluate = evaluator(self.objective, scheme)
        at = self.first(working, scheme, self.objective.states)
        if n_held:
            at = maximise_holding(evaluate, at, n_held)
        at, converged = maximise(evaluate, at, CLIMB_PRECISION, np.inf, 3, _CLIMB_STEPS)
        return last_step(at) if converged else at

    def fit(self, working: Array) -> Solution:
        if self.request.method != "auto":
            # A rule that is too large is refused before any work is done.
            self.request.rule(self.objective.rank)
        try:
            return self._fit_from(*self._approach(working, _LONGEST_LEAP))
        except FitError:
            if self.objective.rank or self.objective.problem.integrates_time:
                raise
        # The leap may have been to correlations that are impossible together.
        return self._fit_from(*self._approach(working, 0.0))

    def _fit_from(self, at: Pass, earlier: Pass | None) -> Solution:
        scheme = self.scheme_at(at.working)
        if self.request.method != "auto" and self.objective.rank > 0:
            return self._fit_as_asked(at)
        return self._fit_on_grids(at, scheme, earlier) if scheme.automatic else self._fit_by_sampling(at)

    def threshold(self) -> float:
        """For one contribution."""
        return float(
            0.3 * self.request.tolerance / max(self.objective.n_contributions, 100) ** THRESHOLD_POWER
        )

    def _refine_time(self, at: Pass, error: Discrepancy) -> bool:
        if self.share(error) <= _TIME_SHARE or self.objective.time_rung >= _MOST_TIME_RUNGS:
            return False
        self.objective = self.objective.rebuilt(self.objective.time_rung + 1, at.working)
        return True

    def _certify(self, method: str, nodes: int, error: Discrepancy) -> Certificate:
        return Certificate(
            method, nodes, self.objective.rank, *error, self.request.tolerance, self.share(error) <= 1
        )

    def _raise_rungs(
        self, at: Pass, scheme: Scheme, threshold: float
    ) -> tuple[list[Held], Array, float] | None:
        """Tighten the threshold until some contribution climbs. None if all are at the top of the ladder."""
        for _ in range(6):
            states, raised, counts = self.objective.choose_rungs(at.working, at.states, scheme, threshold)
            if raised:
                return states, counts, threshold
            threshold /= 10
        return None

    def _affordable_passes(self, scheme: Scheme, counts: Array) -> float:
        size = scheme.ladder(self.objective.rank).mean_size(counts.tolist()) * 2**self.objective.time_rung
        return float(_ROUND_NODES / size)

    def _round(self, start: Pass, scheme: Scheme, passes: float, earlier: Pass | None) -> _Round:
        """Maximise under the rungs in the states of `start`, and check the result."""
        steps = max(int(passes), _FEWEST_STEPS)
        longest = min(0.1 * self.request.tolerance, 1e-3)
        evaluate = evaluator(self.objective, scheme)
        at, converged = maximise(
            evaluate, start, self.precision, longest, steps=steps, steady=self.precision, before=earlier
        )
        check, error = checked(self.objective, at, scheme, 1)
        of_faint = faint_error(self.objective, at, scheme)
        error = error.plus(of_faint)
        if converged and self.share(error) <= 1:
            finer = evaluator(self.objective.finer_in_time(at.working), scheme, 1)
            check = polished(finer, check, min(steps // _FEWEST_STEPS, MOST_POLISHES))
            if not Curvature.of(check).concave:
                at, converged = check, False
        moved = bool(np.abs(at.working - start.working).max() > 0.5)
        return _Round(at, converged, check, error, of_faint, moved, passes)

    def _certify_grid(self, scheme: Scheme, rung: int, error: Discrepancy) -> Certificate:
        if self.objective.rank == 0:
            return self._certify("exact", 0, error)
        rule = scheme.shown_rule(self.objective.rank, rung, nested=self.objective.nested)
        method = "adaptive" if rule.method == "gauss-hermite" else "adaptive+trapezoid"
        return self._certify(method, rule.size, error)

    def _first_rungs(self, at: Pass, scheme: Scheme) -> tuple[list[Held], Array, float]:
        """The states, the contributions at each rung, and the threshold."""
        plan = planned(self.objective, at.working, scheme, self.request.tolerance, self.threshold())
        if plan.finer_in_time:
            self.objective = self.objective.rebuilt(self.objective.time_rung + 1, at.working)
        objective, threshold = self.objective, plan.threshold
        if not plan.climbs:
            counts = np.bincount([plan.lowest]) * objective.n_contributions
            return objective.on_rung(plan.lowest, at.states), counts, threshold
        states, _, counts = objective.choose_rungs(at.working, at.states, scheme, threshold, plan.lowest)
        if self._affordable_passes(scheme, counts) < _CAUTIOUS_PASSES:
            # A second round would cost more than finer rules do now.
            threshold /= _CAUTION
            states, _, counts = objective.choose_rungs(at.working, states, scheme, threshold)
        return states, counts, threshold

    def _fit_on_grids(self, at: Pass, scheme: Scheme, earlier: Pass | None) -> Solution:
        """The result is the finer pass of the last check, so its error is well inside the one reported."""
        stalls = 0
        states, counts, threshold = self._first_rungs(at, scheme)
        start = self.first(at.working, scheme, states)
        before = np.inf
        for round_ in range(_MOST_ROUNDS):
            if round_ and not is_finite(start := self.objective.evaluate(at.working, scheme, states)):
                # Finer rules can reach where the integrand overflows. The last round then tells why.
                break
            last = self._round(
                start, scheme, self._affordable_passes(scheme, counts), None if round_ else earlier
            )
            rung = len(counts)
            at, converged, check, error, of_faint, moved, passes = last
            stalls += last.stall
            # A fit that stalls under an accurate rule has no maximum to find.
            accurate = self.share(error) <= 1 and (converged or round_ > 0)
            if accurate or stalls > _MOST_STALLS or passes < _LAST_PASSES or round_ == _MOST_ROUNDS - 1:
                break
            # What is left is then the error of those at the top of the ladder.
            topped = rung >= scheme.ladder(self.objective.rank).top and passes < _DEAR_PASSES
            if topped and converged and self.share(error) > _LEAST_GAIN * before:
                break
            # Under too few nodes the time grid seems worse than it is, so a small share of the error waits.
            in_time = checked(self.objective, at, scheme, 0)[1]
            refined = self.share(in_time) >= self.share(error) / 3 and self._refine_time(at, in_time)
            if (
                self.share(of_faint) >= self.share(error) / 3
                and max(scheme.faint, default=99) < _MOST_FAINT_NODES
            ):
                scheme, refined = scheme.with_finer_faint(), True
            states = at.states
            # After a stall the information is too poor to say which integral is at fault.
            if refined and converged:
                continue
            before = self.share(error)
            # Levels that were chosen far from here may just need choosing again.
            climbed = self._raise_rungs(
                at, scheme, threshold if moved else threshold / min(2 * self.share(error) + 1, 30)
            )
            if climbed is None and not refined:
                break
            states, counts, threshold = climbed or (states, counts, threshold)
        certificate = self._certify_grid(scheme, rung, error)
        result = last_step(check) if converged and self.share(error) <= 10 else at
        return Solution(result, converged, certificate, scheme, self.objective)

    def replicated(self, at: Pass, scheme: Scheme) -> tuple[Pass, Discrepancy]:
        others = [
            self.objective.evaluate(at.working, replace(scheme, replicate=index), at.states)
            for index in range(1, REPLICATES)
        ]
        return pool_replicates([at, *others], self.objective.watched(at))

    def _analytic_hessian(self, working: Array) -> Array:
        """Of the likelihood itself, by a cheap rule whose nodes stay where they are."""
        return self.objective.evaluate(
            working, self.scheme_at(working), self.objective.states, bump=1
        ).hessian

    def _maximise_moving(self, evaluate: Evaluate, start: Pass, precision: float) -> Ascent:
        """Under a rule whose nodes move with the mode, and which so has no Hessian of its own."""
        if self.objective.rank > 2 and len(start.working) > _MOST_DIFFERENCED:
            at, converged = maximise_with_stand_in(evaluate, start, precision, self._analytic_hessian)
            if converged:
                return Ascent(at, True)
        return maximise_by_differences(evaluate, start, precision, np.arange(len(start.working)))

    def _maximise_with(self, at: Pass, scheme: Scheme, precision: float) -> tuple[Pass, bool, Discrepancy]:
        """The maximum under one rule, on a time grid that is fine enough; and the error of that grid."""
        while True:
            start = self.first(at.working, scheme, at.states)
            evaluate = evaluator(self.objective, scheme)
            if start.exact:
                at, converged = maximise(evaluate, start, precision, steady=self.precision)
            else:
                at, converged = self._maximise_moving(evaluate, start._replace(hessian=at.hessian), precision)
            error = checked(self.objective, at, scheme, 0)[1]
            if not (converged and self._refine_time(at, error)):
                return at, converged, error

    def _fit_by_sampling(self, at: Pass) -> Solution:
        size = SAMPLE_SIZES[1]
        while True:
            scheme = self.sample(size)
            # The last step is taken with all the replicates, so one of them need only get close.
            at, converged, time_error = self._maximise_with(at, scheme, max(self.precision, 0.03))
            mean, error = self.replicated(at, scheme)
            error = error.plus(time_error)
            if self.share(error) <= 1 or size == SAMPLE_SIZES[-1]:
                break
            size = next(
                (more for more in SAMPLE_SIZES if more >= size * self.share(error) ** 1.5), SAMPLE_SIZES[-1]
            )
        if converged and self.share(error) <= 1:
            evaluate = evaluator(self.objective, scheme)
            mean = polished(lambda *where: self.replicated(evaluate(*where), scheme)[0], mean, 2)
        certificate = self._certify("qmc", size * REPLICATES, error)
        return Solution(last_step(mean), converged, certificate, scheme, self.objective)

    def accurate(self, working: Array) -> tuple[Scheme, list[Held]]:
        """A scheme and states that meet the tolerance at these parameters, as far as the budget allows."""
        scheme = self.scheme_at(working)
        states = self.objective.states
        if not scheme.automatic:
            return self.sample(SAMPLE_SIZES[2]), states
        return scheme, self.objective.choose_rungs(working, states, scheme, self.threshold() / 10)[0]

    def as_fitted(self, working: Array) -> tuple[Scheme, list[Held]]:
        """The user's rule; or for `auto`, one as fine as the fit's."""
        scheme = self.scheme_at(working)
        states = self.objective.states
        if self.request.method != "auto":
            return Scheme(self.request), states
        if not scheme.automatic:
            return self.sample(SAMPLE_SIZES[1]), states
        return scheme, self.objective.choose_rungs(working, states, scheme, self.threshold())[0]

    def reference(self, working: Array) -> tuple[Pass, Discrepancy]:
        """An accurate evaluation at these parameters, with its own error."""
        scheme, states = self.accurate(working)
        coarse = self.objective.evaluate(working, scheme, states)
        if scheme.sampled:
            return self.replicated(coarse, scheme)
        fine = self.objective.evaluate(working, scheme, states, bump=1)
        return fine, compare(coarse, fine, self.objective.watched(coarse)).plus(
            faint_error(self.objective, fine, scheme)
        )

    def error_of(self, at: Pass) -> Discrepancy:
        reference, own_error = self.reference(at.working)
        if not at.exact:
            # Differences gave this Hessian; it is still the one that the standard errors come from.
            at = at._replace(exact=True)
            reference = reference._replace(exact=True)
        return compare(at, reference, self.objective.watched(at)).plus(own_error)

    def _fit_as_asked(self, at: Pass) -> Solution:
        scheme = Scheme(self.request)
        at, converged, time_error = self._maximise_with(at, scheme, self.precision / 3)
        if converged and at.exact:
            at = polished(evaluator(self.objective, scheme), at)
        error = self.error_of(at).plus(time_error)
        if scheme.sampled:
            error = error.plus(self.replicated(at, scheme)[1])
        certificate = self._certify(self.request.method, self.request.size, error)
        return Solution(last_step(at) if converged else at, converged, certificate, scheme, self.objective)
