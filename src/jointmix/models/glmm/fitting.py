"""From a GLMM's arguments and chunks to its maximum."""

from dataclasses import replace
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import as_labels
from jointmix.errors import DataError, FormulaError
from jointmix.estimation.fitting import Fitter, Solution
from jointmix.estimation.laplace_fitting import climb_laplace, fit_laplace
from jointmix.estimation.objective import Objective
from jointmix.estimation.progress import Progress
from jointmix.estimation.search import best_maximum
from jointmix.integration.ladder import SAMPLING, Request
from jointmix.models.chunks import Chunk, Study, StudySample, response_records
from jointmix.models.grouping import Nesting, group_key
from jointmix.models.model import Model
from jointmix.models.spec import Spec
from jointmix.models.starts import FEW_ROWS, ample_starts, n_held_at_first, starting_points
from jointmix.models.variances import better_variances

# With more effects than this down a chain of nested factors, a row would need millions of nodes.
_MOST_NESTED = 6


def _count_groups(names: tuple[str, ...], chunk: Chunk) -> list[int]:
    return [len(as_labels(chunk.responses[0].columns[group_key(name)]).compact().levels) for name in names]


def count_groups(nesting: Nesting, study: Study) -> dict[str, int]:
    totals = np.sum(study.run(_count_groups, nesting.order), axis=0)
    if (totals < 2).any():
        raise DataError(
            f"The grouping factor `{nesting.order[totals.argmin()]}` has only one level, so its variance "
            "cannot be estimated."
        )
    return {name: int(total) for name, total in zip(nesting.order, totals, strict=True)}


def by_quadrature(model: Model) -> bool:
    return model.nesting.nested and (
        len(model.nesting.order) <= 1 or len(model.effects.names) <= _MOST_NESTED
    )


def needs_all_at_once(model: Model, request: Request) -> bool:
    several = len(model.nesting.order) > 1
    if model.submodels[0].family.kernel is None:
        return several
    if request.method not in ("auto", "laplace") and not by_quadrature(model):
        raise FormulaError(
            f"Crossed factors, and nested ones with over {_MOST_NESTED} effects in all, can only be "
            f"integrated by Laplace's method, not by `{request.method}`. Drop `integration` and `nodes`."
        )
    if request.method in SAMPLING and several:
        raise FormulaError(
            f"Nested factors are integrated on grids; integration='{request.method}' cannot be used."
        )
    return several and (request.method == "laplace" or not by_quadrature(model))


def freeze_glmm(spec: Spec, nesting: Nesting, study: Study) -> Model:
    states = spec.submodels[0].learn(StudySample(study, partial(response_records, 0)))
    return GlmmModel(spec, {"states": states, "order": nesting.order, "nested": nesting.nested})


def finish_glmm(model: Model, objective: Objective, request: Request, working: Array) -> Solution:
    """The maximum that this start leads to."""
    if not model.all_at_once:
        return Fitter(objective, request).fit(working)
    gaussian, quadrature = model.submodels[0].family.kernel is None, None
    if not gaussian and by_quadrature(model):
        quadrature = Objective.build(
            model.changed(all_at_once=False), objective.pool, objective.chunks, 0, objective.natural(working)
        )
    return fit_laplace(objective, request, working, model.fixed_effects.n_fixed, gaussian, quadrature)


def _may_have_lost_a_slope(model: Model, solution: Solution) -> bool:
    """Where several factors could explain a trend, a fit can settle with the wrong one's variance at zero."""
    slopes = len(model.nesting.order) > 1 and set(model.effects.names) != {"Intercept"}
    return (
        slopes and solution.converged and model.is_singular(model.parameters.at(solution.at.working).natural)
    )


def fit_glmm(
    frozen: Model, study: Study, request: Request, progress: Progress
) -> tuple[Model, Solution]:
    """The model with its working parameters, and its best maximum."""
    spec = frozen.spec
    model, (start,) = frozen.with_starting_values(study)
    starts = starting_points(model, [start], study, spec.reml)
    model = model.changed(all_at_once=needs_all_at_once(model, request))
    objective = Objective.build(model, study.pool, study.chunks, 0, model.parameters.origin)
    objective = replace(objective, progress=progress)
    climb = (
        partial(climb_laplace, objective, request)
        if model.all_at_once
        else partial(Fitter(objective, request).climb, n_held=n_held_at_first(model))
    )

    def search(starts: list[Array]) -> Solution:
        return best_maximum(starts, climb, partial(finish_glmm, model, objective, request), objective.n_terms)

    solution = search([better_variances(model, objective, working) for working in starts])
    if start.n_rows <= FEW_ROWS and _may_have_lost_a_slope(model, solution):
        known = [solution.at.working, *(one.working for one in solution.other_maxima)]
        solution = search(known + [better_variances(model, objective, one) for one in ample_starts(model)])
    return model, solution
