"""The maximum of a model with transitions, reached through two stages; or those stages alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from jointmix.arrays import Array
from jointmix.errors import FitError, FormulaError
from jointmix.estimation.certificate import combine_certificates
from jointmix.estimation.fitting import Fitter, Solution
from jointmix.estimation.jump_information import with_whole_information
from jointmix.estimation.objective import Objective, Pass, thin
from jointmix.estimation.pool import Held
from jointmix.estimation.progress import Progress
from jointmix.estimation.search import best_maximum, rough_maxima
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.scheme import Scheme
from jointmix.models.blocks import Likelihood
from jointmix.models.chunks import Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.spells import clock_of
from jointmix.models.events.stages import EventStage, Plugged, hazard_starts
from jointmix.models.model import Model
from jointmix.models.starts import n_held_at_first, starting_points
from jointmix.models.variances import better_variances

# As the variance of a frailty.
_SLIGHT = 0.01


def _plug_in(
    model: Model, natural: Array, scheme: Scheme, cohort: Cohort, block: Block, state: BlockState
) -> Plugged:
    z = np.empty((len(cohort.ids), len(model.effects.names)))
    groups = model.groups_of_subjects(cohort)
    for level, posterior in zip(model.levels, block.posteriors(natural, scheme, state), strict=False):
        z[:, level.effects] = posterior.mean[groups[level.name].codes]
    return Plugged(cohort, z @ model.effects.factor(natural).T)


def _marker_fitter(model: Model, study: Study, request: Request, progress: Progress) -> Fitter:
    objective = Objective.build(
        Likelihood(model, with_events=False), study.pool, study.chunks, 0, model.parameters.origin
    )
    return Fitter(replace(objective, progress=progress), request)


def _plugged(model: Model, markers: Fitter, at: Pass, scheme: Scheme) -> list[Held]:
    first = markers.objective
    natural = first.natural(at.working)
    work = partial(_plug_in, model, natural, scheme)
    return first.pool.keep(work, first.chunks, first.blocks, at.states)


def _at_zero(model: Model, cohort: Cohort) -> Plugged:
    return Plugged(cohort, np.zeros((len(cohort.ids), len(model.effects.names))))


def _event_fitter(
    model: Model, study: Study, plugged: Sequence[Held], working: Array, request: Request, progress: Progress
) -> tuple[Model, Fitter]:
    """The model with its hazards' parameters added, and the second stage, which moves only those."""
    natural = model.parameters.at(working).natural
    groups, dependencies, _ = zip(*hazard_starts(model, natural, study), strict=True)
    stage = EventStage(model, model.parameters.held_at(working).freeing(groups))
    if not stage.parameters.n_working + len(working):
        raise FormulaError(
            "Under a Cox baseline this model has no parameter. Add a covariate, or choose another baseline."
        )
    second = Objective.build(stage, study.pool, plugged, 0, stage.parameters.origin)
    model = model.changed(
        parameters=model.parameters.freeing(groups),
        dependencies={
            **model.dependencies,
            **dict(zip((one.name for one in model.hazards), dependencies, strict=True)),
        },
    )
    return model, Fitter(replace(second, progress=progress), request)


def _rough_events(events: Fitter) -> Array:
    """A time grid may depend on the baseline's shape, so it is laid again when that is roughly known."""
    working = np.zeros(events.objective.problem.parameters.n_working)
    stage = events.objective.problem
    assert isinstance(stage, EventStage)
    for _ in range(3):
        before = clock_of(stage.model, 0, events.objective.natural(working)).power
        working = events.rough(working).working
        if clock_of(stage.model, 0, events.objective.natural(working)).power < 1.3 * before:
            break
        events.objective = events.objective.rebuilt(0, working)
    return working


def _marker_starts(model: Model, study: Study) -> tuple[Model, list[Array]]:
    model, starts = model.with_starting_values(study)
    return model, starting_points(model, starts, study)


def _search(fitter: Fitter, starts: Sequence[Array], n_held: int = 0) -> Solution:
    def finish(working: Array) -> Solution:
        # A fit refines its own time grid.
        return Fitter(fitter.objective, fitter.request).fit(working)

    return best_maximum(
        starts, partial(fitter.climb, n_held=n_held), finish, fitter.objective.n_contributions
    )


def _first_stage(
    model: Model, study: Study, request: Request, progress: Progress
) -> tuple[Model, list[Array], Sequence[Held]]:
    """Roughly: the markers' maxima, and the cohorts with their effects at the best of those."""
    if not model.submodels:
        model = model.with_starting_values(study)[0]
        return model, [np.zeros(model.parameters.n_working)], study.map(_at_zero, model).chunks
    model, starts = _marker_starts(model, study)
    # A part of the data is enough, unless it must show several maxima.
    part = replace(study, chunks=thin(study.chunks, model.least_chunks)) if len(starts) == 1 else study
    markers = _marker_fitter(model, part, request, progress)
    starts = [better_variances(model, markers.objective, working) for working in starts]
    climb = partial(markers.climb, n_held=n_held_at_first(model))
    peaks = rough_maxima(starts, climb) or [markers.rough(starts[0])]
    plugged = _plugged(model, markers, peaks[0], markers.scheme_at(peaks[0].working))
    return model, [one.working for one in peaks], plugged


def _with_slight_frailties(model: Model, working: Array) -> list[Array]:
    """One event a subject says so little of a frailty that there may be a second maximum, at none."""
    ending = [one.frailty for one in model.hazards if one.frailty and model.spec.graph.terminal[one.index]]
    weak = [
        own for one in ending if len(own := one.effects[model.effects.levels[one.effects] == model.spec.id])
    ]
    working = working.copy()
    for effects in weak:
        model.effects.place(working, effects, _SLIGHT * np.eye(len(effects)))
    return [working] * bool(weak)


def fit_with_events(
    model: Model, study: Study, request: Request, progress: Progress
) -> tuple[Model, Solution]:
    """From a rough two-stage fit, for each maximum that the markers have on their own."""
    model, starts, plugged = _first_stage(model, study, request, progress)
    model, events = _event_fitter(model, study, plugged, starts[0], request, progress)
    hazards = _rough_events(events)
    starts += _with_slight_frailties(model, starts[0])

    def search_from(hazards: Array) -> Solution:
        points = [np.append(working, hazards) for working in starts]
        objective = Objective.build(
            Likelihood(model), study.pool, study.chunks, 0, model.parameters.at(points[0]).natural
        )
        return with_whole_information(_search(Fitter(replace(objective, progress=progress), request), points))

    try:
        return model, search_from(hazards)
    except FitError:
        if len(plugged) == len(study.chunks):
            raise
    # A part of the data may hold too few events of some kind to start from.
    return model, search_from(np.zeros(len(hazards)))


def fit_in_stages(model: Model, study: Study, request: Request, progress: Progress) -> tuple[Model, Solution]:
    """The information has no part between the stages, which is what makes the errors too small."""
    model, starts = _marker_starts(model, study)
    markers = _marker_fitter(model, study, request, progress)
    starts = [better_variances(model, markers.objective, working) for working in starts]
    first = _search(markers, starts, n_held_at_first(model))
    plugged = _plugged(model, markers, first.at, first.scheme)
    model, events = _event_fitter(model, study, plugged, first.at.working, request, progress)
    second = events.fit(_rough_events(events))
    at = first.at._replace(
        working=np.append(first.at.working, second.at.working),
        value=float("nan"),
        gradient=np.append(first.at.gradient, second.at.gradient),
        hessian=block_diag(first.at.hessian, second.at.hessian),
    )
    certificate = combine_certificates(first.certificate, second.certificate)
    return model, Solution(
        at, first.converged and second.converged, certificate, first.scheme, second.objective, (first, second)
    )
