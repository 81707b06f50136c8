"""python -m benchmarks.maxima [KIND ...]: how often the default fit reaches the best of several maxima."""

import sys
import warnings
from itertools import count, islice

import numpy as np

import jointmix as jm
from jointmix.estimation.fitting import Fitter, evaluator
from jointmix.estimation.newton import is_finite, maximise
from jointmix.estimation.pool import serial_blas
from jointmix.models.fitting import finish
from tests import two_maxima, uneven_maxima

N_SCANNED, N_RESTARTED, N_UNEVEN = 1000, 100, 50
# A data set is kept if the first few starts show several maxima.
FEW_STARTS, N_STARTS = 20, 200
#: Log-likelihoods this close are one maximum.
SAME = 0.02


def random_start(model, rng):
    """Each effect's scale is anywhere over three decades, in a random direction."""
    working = rng.normal(0, rng.choice([0.3, 1.0]), model.parameters.n_working)
    effects = model.effects
    size = len(effects.names)
    start = effects.factor(model.parameters.origin)
    factor = start @ (
        np.tril(rng.normal(size=(size, size)) * effects.free) * 10 ** rng.uniform(-1.5, 1.5, (size, 1))
    )
    present = effects.indices >= 0
    matrix = model.parameters.matrix[effects.indices[present]]
    own = matrix.any(axis=0)
    working[own] = np.linalg.lstsq(matrix[:, own], (factor - start)[present])[0]
    return working


@serial_blas()
def restarted_maxima(fit, seed, n_starts):
    """The heights of the maxima that Newton's method reaches from random starts, highest first."""
    training, rng = fit._training("the study"), np.random.default_rng(seed)
    objective, ends = training.objective, {}
    scheme = Fitter(objective, training.request).scheme_at(training.estimates.working)
    for _ in range(n_starts):
        at = objective.evaluate(random_start(training.estimates.model, rng), scheme, objective.states)
        if is_finite(at):
            at = maximise(evaluator(objective, scheme), at, 0.05, np.inf, steps=60).at
            ends[round(at.value, 1)] = at.working
    heights = []
    for rough in sorted(ends, reverse=True)[:5]:
        try:
            solution = finish(training.likelihood, objective, training.request, ends[rough])
        except jm.FitError:
            continue
        if solution.converged and all(abs(solution.at.value - other) > SAME for other in heights):
            heights.append(solution.at.value)
    return sorted(heights, reverse=True)


def fitted(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return case.function(**case.arguments, threads=1)


def scanned():
    """Random intercepts, keeping only the data sets in which an exact scan finds several maxima."""
    for seed in count():
        case = two_maxima.case("intercept", seed)
        if len(heights := two_maxima.scan(case.arguments["data"])) > 1:
            yield seed, fitted(case).llf, heights


def restarted(kind):
    for seed in count():
        fit = fitted(two_maxima.case(kind, seed))
        if len(restarted_maxima(fit, seed, FEW_STARTS)) > 1:
            yield seed, fit.llf, restarted_maxima(fit, seed, N_STARTS)


def uneven(kind):
    """With a dispersion formula. Every data set counts, against few starts."""
    for seed in range(N_UNEVEN):
        fit = fitted(uneven_maxima.case(kind, seed))
        yield seed, fit.llf, restarted_maxima(fit, seed, FEW_STARTS)


def study(kind):
    if kind in uneven_maxima.KINDS:
        return uneven(kind)
    return islice(scanned(), N_SCANNED) if kind == "intercept" else islice(restarted(kind), N_RESTARTED)


def main(kinds):
    for kind in kinds or [*two_maxima.KINDS, *uneven_maxima.KINDS]:
        results = list(study(kind))
        missed = [seed for seed, llf, heights in results if llf < max(heights, default=llf) - SAME]
        print(f"{kind}: the best in {len(results) - len(missed)} of {len(results)}; missed seeds {missed}")


if __name__ == "__main__":
    main(sys.argv[1:])
