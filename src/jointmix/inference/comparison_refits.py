"""Refits that a comparison needs: from another start, under another rule, and to simulated responses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jointmix.arrays import Array, bounds_of
from jointmix.data.columns import take
from jointmix.errors import DataError, FitError
from jointmix.estimation.fitting import Solution
from jointmix.estimation.laplace_fitting import fit_laplace
from jointmix.estimation.objective import Objective
from jointmix.estimation.progress import Progress
from jointmix.estimation.propagation_fitting import fit_propagated
from jointmix.inference.training import Training
from jointmix.models.chunks import Chunk
from jointmix.models.estimates import Estimates
from jointmix.models.fitting import finish, fit_model
from jointmix.models.model import Model
from jointmix.models.response import CODED, CODED_SIDE, CODED_SIZE
from jointmix.simulation.chunks import simulate_chunk

# Simulation stops once this many statistics have reached the observed one.
_ENOUGH_AS_LARGE = 20
# Statistics that are this close are tied; each is only as accurate as its fits.
_TIED = 0.01


def _solve(training: Training, working: Array) -> Solution:
    model, study = training.estimates.model, training.study
    natural = model.parameters.at(working).natural
    objective = Objective.build(training.likelihood, study.pool, study.chunks, training.time_rung, natural)
    return finish(training.likelihood, objective, training.request, working)


def fresh_llf(training: Training, chunks: Sequence[Chunk]) -> float:
    """Of the fit's model on these data, searched for as the fit's own was."""
    model, study = training.estimates.model, training.study
    study = replace(study, chunks=study.pool.put(chunks))
    return fit_model(Model(model.spec, model.frozen), study, training.request, Progress())[1].at.value


def _at(estimates: Estimates, solution: Solution) -> Estimates:
    """Only for its likelihood: the covariance is still that of the first fit."""
    return replace(
        estimates,
        working=solution.at.working,
        llf=solution.at.value,
        converged=solution.converged,
        certificate=solution.certificate,
    )


def refitted_from(training: Training, working: Array) -> Estimates:
    """The better of the fit and one that starts here."""
    try:
        solution = _solve(training, working)
    except FitError:
        return training.estimates
    better = solution.at.value > training.estimates.llf
    return _at(training.estimates, solution) if better else training.estimates


def refitted_at_once(training: Training, propagated: bool) -> Estimates:
    """As a crossed model would be, and with the signed estimate of its error that such a one has."""
    estimates = training.estimates
    n_fixed = estimates.model.fixed_effects.n_fixed
    fit = partial(fit_propagated, n_fixed=n_fixed) if propagated else partial(fit_laplace, quadrature=None)
    return _at(estimates, fit(training.objective_at_once(propagated), training.request, estimates.working))


def _with_responses(chunks: Sequence[Chunk], coded: Mapping[str, Array]) -> list[Chunk]:
    bounds = bounds_of(np.array([len(chunk.responses[0]) for chunk in chunks]))
    changed = []
    for chunk, start, end in zip(chunks, bounds, bounds[1:], strict=False):
        columns = {**chunk.responses[0].columns, **take(coded, slice(start, end))}
        changed.append(replace(chunk, responses=(replace(chunk.responses[0], columns=columns),)))
    return changed


def simulated_statistic(small: Training, large: Training, source: Array, seed: tuple[int, ...]) -> float:
    """Of two GLMMs. `source` has, for each of the larger fit's rows, its place among the smaller's."""
    model = small.estimates.model
    natural = small.estimates.natural
    pool = small.study.pool
    drawn = [
        simulate_chunk(model, natural, chunk, (*seed, index))
        for index, chunk in enumerate(pool.get(small.study.chunks))
    ]
    coded = {
        name: np.concatenate([np.asarray(chunk.responses[0].columns[name]) for chunk in drawn])[source]
        for name in (CODED, CODED_SIZE, CODED_SIDE)
    }
    same = _with_responses(large.study.pool.get(large.study.chunks), coded)
    try:
        return 2 * (fresh_llf(large, same) - fresh_llf(small, drawn))
    except (DataError, FitError, np.linalg.LinAlgError):
        return np.inf


def simulated_p_value(
    simulate: Callable[[tuple[int, ...]], float], statistic: float, most: int, seed: int
) -> tuple[float, int]:
    """Besag and Clifford's sequential p-value, and the number of data sets that it took.

    `simulate` gives a statistic from a seed: infinite if a fit fails, which so never counts against a null.
    """
    if statistic <= _TIED:
        return 1.0, 0
    as_large = 0
    with Progress(None, most) as bar:
        for count in range(1, most + 1):
            as_large += not simulate((seed, count)) < statistic - _TIED
            bar.advance("Simulating", 1)
            if as_large == _ENOUGH_AS_LARGE:
                return as_large / count, count
    return (as_large + 1) / (most + 1), most
