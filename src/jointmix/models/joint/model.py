"""A joint model as blocks of rows: each marker's visits, and each cause's hazard at its time nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.formula.breaks import may_be_singular
from jointmix.likelihood.block import Terms
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.parameters import Slots
from jointmix.likelihood.rows import RowSet
from jointmix.models.effects import Effects, EffectTerm
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.course import Course, Spells
from jointmix.models.joint.hazard import Hazard
from jointmix.models.joint.paths import Timeframe
from jointmix.models.joint.spec import JointSpec
from jointmix.models.joint.steepness import hazard_steepness
from jointmix.models.joint.timeline import Clock
from jointmix.models.model import Model
from jointmix.models.quantities import Quantity
from jointmix.models.regression import Regression

# In s, with t = s^power, a Weibull hazard behaves as s^(power · shape - 1); this keeps that smooth.
_SMOOTHNESS, _HIGHEST_POWER = 3.3, 40.0


class JointModel(Model):
    integrates_time = True
    spec: JointSpec

    def __init__(self, spec: JointSpec, frozen: dict[str, Any]) -> None:
        slots = Slots()
        self.spec, self.origin, self.last_exit = spec, float(frozen["origin"]), float(frozen["last_exit"])
        self.status_labels: dict[str, list[Any]] = frozen.get("status_labels", {})
        #: The statuses that were coded 1/2.
        self.from_one: list[str] = frozen.get("from_one", [])
        pairs = zip(spec.marker_specs, frozen["markers"], strict=True)
        self.regressions = [Regression(marker, states, slots) for marker, states in pairs]
        terms = [
            EffectTerm(marker.name, design.names, term.correlated)
            for marker in self.regressions
            for term, design in zip(marker.spec.formula.random, marker.random, strict=True)
        ]
        self.effects = Effects(terms, spec.covariance == "full", slots)
        self.markers = {marker.name: marker for marker in self.regressions}
        causes = zip(spec.causes, frozen["hazards"], strict=True)
        self.hazards = [Hazard(cause, fields, self.markers, self.effects, slots) for cause, fields in causes]
        self._hold_all(slots)

    def frozen(self) -> dict[str, Any]:
        return {
            "origin": self.origin,
            "last_exit": self.last_exit,
            "markers": [marker.states for marker in self.regressions],
            "hazards": [hazard.frozen() for hazard in self.hazards],
            "status_labels": self.status_labels,
            "from_one": self.from_one,
        }

    def clock(self, level: int, natural: Array) -> Clock:
        if shapes := [shape for hazard in self.hazards for shape in hazard.weibull_shapes(natural)]:
            return Clock(level, float(np.clip(_SMOOTHNESS / max(min(shapes), 1e-3), 1, _HIGHEST_POWER)))
        factors = [factor for part in self.spec.parts for factor in part.factors]
        return (
            Clock(level, _SMOOTHNESS, self.origin)
            if may_be_singular(factors, self.spec.time)
            else Clock(level)
        )

    @property
    def from_origin(self) -> bool:
        """Whether survival up to entry counts. With no association it would cancel."""
        return self.spec.delayed_entry == "marginal" and self.spec.association and self.spec.method == "ml"

    def observed_spells(self, cohort: Cohort, from_origin: bool) -> Spells:
        entry, left, exit, cause = cohort.outcomes
        start = np.full(len(entry), self.origin) if from_origin else entry
        return Spells(np.arange(len(entry)), start, left, exit, cause, np.ones(len(entry), dtype=bool))

    def groupings(self, chunk: Cohort, index: int) -> list[tuple[Array, Array]]:
        columns = np.arange(len(self.effects.of(self.regressions[index].name)))
        return [(chunk.responses[index].subject, columns)]

    def marker_rows(self, cohort: Cohort, subject: Array, included: Array) -> tuple[list[RowSet], Array]:
        """For units of these subjects; and each subject's constant."""
        row_sets, constants = [], np.zeros(len(cohort.ids))
        for index, marker in enumerate(self.regressions):
            spans = cohort.responses[index].spans[subject] * included[:, None]
            rows, constant = marker.rows(
                cohort, index, self.effects.indices[self.effects.of(marker.name)], spans
            )
            row_sets.append(rows)
            constants += constant
        return row_sets, constants

    def course(self, cohort: Cohort, spells: Spells, time_level: int, natural: Array) -> Course:
        end = np.full(len(cohort.ids), self.origin)
        np.maximum.at(end, spells.subject, spells.end)
        return Course(
            Timeframe(cohort, self.spec.time, self.origin, end, self.clock(time_level, natural)),
            self.regressions,
            self.hazards,
            [hazard_steepness(hazard, natural, self.origin, self.last_exit) for hazard in self.hazards],
        )

    def spell_block(
        self,
        cohort: Cohort,
        spells: Spells,
        sign: Array,
        time_level: int,
        natural: Array,
        pooled: bool = True,
    ) -> FlatBlock:
        course = self.course(cohort, spells, time_level, natural)
        units, hazards, mixture = course.row_sets(
            spells, lambda hazard, rows: hazard.terms(rows.designs), pooled
        )
        markers, constants = self.marker_rows(cohort, units.subject, units.markers)
        terms = Terms(spells.subject, sign, constants[spells.subject] * spells.markers)
        return FlatBlock(
            markers + hazards, len(self.effects.names), terms, self.parameters.generic(), mixture
        )

    def block(self, chunk: Cohort, time_level: int, natural: Array, pooled: bool = True) -> FlatBlock:
        spells = self.observed_spells(chunk, self.from_origin)
        # Those who entered late are survivors: divide by the marginal probability of being one.
        late = np.flatnonzero(spells.start < chunk.outcomes.entry)
        entries = Spells.surviving(late, spells.start[late], chunk.outcomes.entry[late], markers=False)
        sign = np.repeat([1.0, -1.0], [len(spells.end), len(late)])
        return self.spell_block(chunk, Spells.joined(spells, entries), sign, time_level, natural, pooled)

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        for marker in self.regressions:
            yield from marker.quantities(natural)
        for hazard in self.hazards:
            yield from hazard.quantities(natural)
        for hazard in self.hazards:
            yield from hazard.baseline_quantities(natural, self.hazards)
        for marker in self.regressions:
            yield from marker.auxiliary_quantities(natural, named=True)
        yield from self.effects.quantities(natural)
