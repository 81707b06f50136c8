"""From a frozen model and its chunks to its maximum."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from jointmix.arrays import Array
from jointmix.errors import FitError
from jointmix.estimation.fitting import Fitter, Solution
from jointmix.estimation.laplace_fitting import climb_laplace, fit_laplace, fit_linear
from jointmix.estimation.objective import Objective
from jointmix.estimation.progress import Progress
from jointmix.estimation.propagation_fitting import climb_propagated, fit_propagated
from jointmix.estimation.search import best_maximum
from jointmix.integration.ladder import Request
from jointmix.models.blocks import Likelihood, by_quadrature
from jointmix.models.chunks import Study
from jointmix.models.class_search import fit_classes
from jointmix.models.classes import in_every_class
from jointmix.models.events.curve_states import naming_ranges
from jointmix.models.events.fitting import fit_in_stages, fit_with_events
from jointmix.models.model import Model
from jointmix.models.starts import FEW_ROWS, ample_starts, n_held_at_first, starting_points
from jointmix.models.variances import better_variances

# Of the fit in which all classes are alike, from which the search sets out.
_START_TOLERANCE = 0.3


def _has_whole_hessian(likelihood: Likelihood) -> bool:
    """What REML adds has none where independent rows differ in their SD."""
    spec = likelihood.model.spec
    differ = spec.reml and spec.submodels[0].dispersion and not spec.submodels[0].residual
    return not (likelihood.at_once or differ)


def finish(likelihood: Likelihood, objective: Objective, request: Request, working: Array) -> Solution:
    """The maximum that this start leads to."""
    model = likelihood.model
    if _has_whole_hessian(likelihood):
        return Fitter(objective, request).fit(working)
    if model.spec.linear:
        shared_sd = model.submodels[0].spec.plain_noise
        return fit_linear(objective, request, working, model.fixed_effects.n_fixed, shared_sd)
    if likelihood.propagated:
        with suppress(FitError):
            return fit_propagated(objective, request, working, model.fixed_effects.n_fixed)
        plain = replace(likelihood, propagated=False)
        objective = replace(objective, problem=plain).rebuilt(0, working)
    quadrature = None
    if by_quadrature(model):
        natural = objective.natural(working)
        quadrature = Objective.build(Likelihood(model), objective.pool, objective.chunks, 0, natural)
    return fit_laplace(objective, request, working, quadrature)


def _may_have_lost_a_slope(model: Model, solution: Solution) -> bool:
    """Where several factors could explain a trend, a fit can settle with the wrong one's variance at zero."""
    slopes = len(model.levels) > 1 and set(model.effects.names) != {"Intercept"}
    return (
        slopes and solution.converged and model.is_singular(model.parameters.at(solution.at.working).natural)
    )


def _fit_responses(
    frozen: Model, study: Study, request: Request, progress: Progress
) -> tuple[Model, Solution]:
    model, fits = frozen.with_starting_values(study)
    starts = starting_points(model, fits, study, model.spec.reml)
    likelihood = Likelihood.of(model, request)
    objective = Objective.build(likelihood, study.pool, study.chunks, 0, model.parameters.origin)
    objective = replace(objective, progress=progress)
    climb = (
        partial(Fitter(objective, request).climb, n_held=n_held_at_first(model))
        if _has_whole_hessian(likelihood)
        else partial(climb_propagated if likelihood.propagated else climb_laplace, objective, request)
    )

    def search(starts: list[Array]) -> Solution:
        return best_maximum(
            starts, climb, partial(finish, likelihood, objective, request), objective.n_contributions
        )

    solution = search([better_variances(model, objective, working) for working in starts])
    if fits[0].n_rows <= FEW_ROWS and _may_have_lost_a_slope(model, solution):
        known = [solution.at.working, *(one.working for one in solution.other_maxima)]
        solution = search(known + [better_variances(model, objective, one) for one in ample_starts(model)])
    return model, solution


def fit_model(frozen: Model, study: Study, request: Request, progress: Progress) -> tuple[Model, Solution]:
    """The model with its working parameters, and its best maximum."""
    if frozen.classes:
        everyone = study.map(in_every_class, frozen.classes.count)
        rough = Request(tolerance=_START_TOLERANCE, seed=request.seed)
        alike, solution = fit_model(frozen.given_class(0), everyone, rough, progress)
        return fit_classes(frozen, alike, solution.at.working, study, request, progress)
    if not frozen.hazards:
        return _fit_responses(frozen, study, request, progress)
    with naming_ranges(frozen.spec.causes):
        return (fit_in_stages if frozen.spec.two_stage else fit_with_events)(frozen, study, request, progress)
