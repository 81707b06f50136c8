"""The events, with the effects that the markers predict plugged in.

After a fit of the markers alone, this gives the starting values of a joint fit, or ends a two-stage one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.breslow import Baselines
from jointmix.estimation.objective import thin
from jointmix.estimation.pool import Held, Pool
from jointmix.likelihood.block import Contributions
from jointmix.likelihood.blocked import weighted_triangle
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.parameters import Group, Parameters, Point
from jointmix.likelihood.scaling import Scaling, scaling_of, triangle_of
from jointmix.models.chunks import Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import by_episode
from jointmix.models.events.hazard import Hazard
from jointmix.models.events.spells import course_of, observed_spells
from jointmix.models.events.steepness import FollowUp, rough_baseline
from jointmix.models.model import Model

_ENOUGH_EVENTS = 50


class Plugged(NamedTuple):
    """A cohort, with each subject's random effects b taken as known."""

    cohort: Cohort
    effects: Array

    @property
    def weights(self) -> Array:
        return self.cohort.weights


@dataclass(frozen=True)
class EventStage:
    model: Model
    parameters: Parameters
    log_concave = True
    integrates_time = True
    restriction = None

    @property
    def baselines(self) -> Baselines | None:
        return self.model.baselines

    @property
    def least_chunks(self) -> int:
        return self.model.least_chunks

    def ties(self, pool: Pool, chunks: Sequence[Held]) -> None:
        """The markers' parameters are held."""

    def watched(self, point: Point) -> Array:
        return point.jacobian

    def block(self, chunk: Plugged, time_rung: int, natural: Array) -> FlatBlock:
        spells = observed_spells(self.model, chunk.cohort, from_origin=False)
        return self.spell_block(chunk, spells, time_rung, natural)

    def spell_block(self, chunk: Plugged, spells: Spells, time_rung: int, natural: Array) -> FlatBlock:
        course = course_of(self.model, chunk.cohort, spells, time_rung, natural)
        _, row_sets, mixture = course.row_sets(
            spells,
            lambda hazard, rows, empty: replace(
                empty,
                addends=hazard.plugged_addends(rows.designs, natural, chunk.effects[rows.nodes.subject]),
            ),
        )
        terms = Contributions(spells.subject, np.ones(len(spells.end)), np.zeros(len(spells.end)))
        return FlatBlock(row_sets, 0, terms, natural, mixture, indexed=True)


class Exposure(NamedTuple):
    """For one cause: the triangle of its columns weighted by `time`, and the events."""

    triangle: Array
    #: The integral of the starting baseline over the time at risk.
    time: float
    events: float
    #: That integral with exp(offset).
    expected: float


def _exposures(model: Model, natural: Array, cohort: Cohort) -> list[Exposure]:
    """Links are taken at effects drawn from their distribution, widened so that none is without spread."""
    spells = observed_spells(model, cohort, from_origin=False)
    found = []
    factors = np.hstack([model.effects.factor(natural), 0.1 * model.effects.factor(model.parameters.origin)])
    effects = np.random.default_rng(0).standard_normal((len(cohort.ids), factors.shape[1])) @ factors.T
    for hazard, rows in course_of(model, cohort, spells, 0, natural).hazard_rows(spells):
        design = hazard.plugged_design(rows.designs, natural, effects[rows.nodes.subject])
        weights = cohort.weights[rows.nodes.subject]
        baseline = np.exp(hazard.unlinked(rows.designs, natural))
        time = np.maximum(rows.nodes.weight, 0) * rows.designs.possible * weights * baseline
        triangle = weighted_triangle(rows.designs.baselines, design, np.sqrt(time))
        found.append(
            Exposure(
                triangle,
                float(time.sum()),
                float(weights @ rows.events),
                float(time @ np.exp(rows.designs.offset)),
            )
        )
    return found


class HazardStart(NamedTuple):
    group: Group
    dependencies: Array
    #: Whether the rows identify every column.
    complete: bool


def _lasting_dependencies(hazard: Hazard, scaling: Scaling) -> Array:
    """Those among the plain columns, or among one link's. Others would hold only at the starting values."""
    vectors = scaling.dependencies()
    linking = hazard.linking
    owners = [None] * (len(hazard.indices) - len(linking.columns)) + [
        *linking.linear.values(),
        *linking.curved,
    ]
    involved = np.abs(vectors) * np.linalg.norm(scaling.back, axis=0) > 1e-6
    return np.asarray(vectors[[len(set(compress(owners, row))) <= 1 for row in involved]])


def _beside_jumps(hazard: Hazard, scaling: Scaling, constant: Array) -> Array:
    """The working directions. Jumps are found anew at each pass, so the baselines only centre the rest."""
    n_left_out = int((scaling.kept < len(constant)).sum())
    directions = scaling.forward[:, n_left_out:].copy()
    # A steady covariate that ran off would drag the trend with it, until that could not be interpolated.
    trends, steady = np.flatnonzero(constant == 0), len(constant) + np.flatnonzero(hazard.plain_is_steady)
    dragged = scaling.forward[trends, :n_left_out] @ scaling.back[:n_left_out, steady]
    directions[trends] += dragged @ directions[steady]
    return directions


def _hazard_start(natural: Array, hazard: Hazard, parts: Sequence[Exposure]) -> HazardStart:
    """From the baselines in `natural`. A column that repeats earlier ones gets no working parameter."""
    time, events, expected = (sum(part[place] for part in parts) for place in (1, 2, 3))
    scaling = scaling_of(triangle_of(np.vstack([part.triangle for part in parts])) / np.sqrt(time), 1)
    indices = hazard.indices
    constant = np.concatenate([one.constant for one in hazard.baselines.values() if one])
    start = natural[indices] + np.pad(constant * np.log(events / expected), (0, len(indices) - len(constant)))
    directions = _beside_jumps(hazard, scaling, constant) if hazard.breslow else scaling.forward
    return HazardStart(
        Group(indices, start, directions),
        _lasting_dependencies(hazard, scaling),
        len(scaling.kept) == len(indices),
    )


def _follow_up(model: Model, index: int, cohort: Cohort) -> tuple[Array, ...]:
    """Strata, and the fields of a cause's `FollowUp`: by subject, or if events can repeat, by episode."""
    hazard = model.hazards[index]
    subject, zero = np.arange(len(cohort.ids)), np.zeros(len(cohort.ids))
    entry, _, exit, cause = cohort.outcomes
    if model.spec.has_history:
        exposed = hazard.exposed(cohort.episodes)
        whole = cohort.episodes.subject, hazard.zeros(cohort.episodes), *by_episode(cohort.episodes)
        subject, zero, entry, _, exit, cause = (part[exposed] for part in whole)
    stratum = hazard.strata_at(cohort, model.spec.time, subject, exit)
    return stratum, entry - zero, exit - zero, cause == index, cohort.weights[subject]


def _with_rough_baselines(model: Model, natural: Array, study: Study) -> Array:
    """The log baselines are left at zero, unless a cause's events are bunched."""
    natural = natural.copy()
    for index, hazard in enumerate(model.hazards):
        stratum, *fields = map(np.concatenate, zip(*study.run(_follow_up, model, index), strict=True))
        strata = [
            (hazard.baseline_indices[level], baseline, FollowUp(*fields).where(stratum == code))
            for code, (level, baseline) in enumerate(hazard.baselines.items())
            if baseline is not None
        ]
        if any(seen.bunched for _, _, seen in strata):
            for indices, baseline, seen in strata:
                natural[indices] = rough_baseline(baseline, seen)
    return natural


def hazard_starts(model: Model, natural: Array, study: Study) -> list[HazardStart]:
    """The hazards' working parameters, from a few chunks if those identify every column."""

    def starts_from(rough: Array, by_chunk: Sequence[list[Exposure]]) -> list[HazardStart]:
        return list(map(partial(_hazard_start, rough), model.hazards, zip(*by_chunk, strict=True)))

    few = replace(study, chunks=thin(study.chunks, model.least_chunks))
    if len(few.chunks) < len(study.chunks):
        rough = _with_rough_baselines(model, natural, few)
        by_chunk = few.run(_exposures, model, rough)
        if np.sum([[part.events for part in parts] for parts in by_chunk], axis=0).min() >= _ENOUGH_EVENTS:
            starts = starts_from(rough, by_chunk)
            if all(one.complete for one in starts):
                return starts
    rough = _with_rough_baselines(model, natural, study)
    return starts_from(rough, study.run(_exposures, model, rough))
