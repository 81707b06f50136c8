"""A joint model as blocks of rows: each marker's visits, and each cause's hazard at its time nodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, group_bounds
from jointmix.formula.breaks import may_be_singular
from jointmix.likelihood.block import FlatBlock, Mixture, Terms
from jointmix.likelihood.families.counts import POISSON
from jointmix.likelihood.parameters import Slots
from jointmix.likelihood.rows import RowSet, Term
from jointmix.models.effects import Effects, EffectTerm
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.hazard import Hazard, HazardDesigns
from jointmix.models.joint.paths import MarkerPath, Timeframe
from jointmix.models.joint.spec import JointSpec
from jointmix.models.joint.survival import NO_EVENT
from jointmix.models.joint.timeline import Clock, Cuts, Intervals, Nodes
from jointmix.models.model import Model
from jointmix.models.quantities import Quantity
from jointmix.models.regression import Regression

# In s, with t = s^power, a Weibull hazard behaves as s^(power · shape - 1); this keeps that smooth.
_SMOOTHNESS, _HIGHEST_POWER = 3.3, 40.0


class Spells(NamedTuple):
    """The terms of a block: a subject survives from `start` to `left`, and has `cause` between then and `end`.

    If `left` equals `end` the event, if any, is at that time. `markers` says whether the visits count.
    """

    subject: Array
    start: Array
    left: Array
    end: Array
    cause: Array
    markers: Array

    def take(self, which: Array) -> "Spells":
        return Spells(*(part[which] for part in self))

    @classmethod
    def joined(cls, *parts: "Spells") -> "Spells":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def surviving(cls, subject: Array, start: Array, end: Array, markers: bool = True) -> "Spells":
        return cls(subject, start, end, end, np.full(len(subject), NO_EVENT), np.full(len(subject), markers))


class HazardRows(NamedTuple):
    """A cause's time nodes, and for a unit that ends in this cause a last row with an event and no weight."""

    nodes: Nodes
    events: Array
    designs: HazardDesigns

    def row_set(self, terms: list[Term], n_units: int) -> RowSet:
        bounds = group_bounds(self.nodes.owner, n_units)
        spans, weight = np.column_stack([bounds[:-1], bounds[1:]]), self.nodes.weight * self.designs.possible
        return RowSet(POISSON.kernel, self.events, weight, self.designs.offset, terms, spans)


class Course:
    """The hazards and marker paths of one cohort, up to each subject's `end`."""

    def __init__(self, model: "JointModel", cohort: Cohort, end: Array, clock: Clock) -> None:
        self.model, self.cohort, self.clock = model, cohort, clock
        self.frame = Timeframe(cohort, model.spec.time, model.origin, end, clock)
        self.paths = {marker.name: MarkerPath(marker, self.frame) for marker in model.regressions}
        self.cuts = [hazard.cuts(self.frame, self.paths) for hazard in model.hazards]

    def at_risk(self, subject: Array, start: Array, end: Array) -> Intervals:
        """Between `start` and `end`, less the gaps between start/stop rows."""
        episodes = self.cohort.episodes
        rows, owner = episodes.rows_of(subject)
        first, last = rows == episodes.bounds[subject][owner], rows == episodes.bounds[subject + 1][owner] - 1
        begins = np.where(first, start[owner], np.maximum(episodes.time[rows], start[owner]))
        ends = np.where(last, end[owner], np.minimum(np.asarray(episodes.columns["stop"])[rows], end[owner]))
        return Intervals(owner, subject[owner], begins, ends).where(ends > begins)

    def exact_spells(self, spells: Spells) -> tuple[Spells, Mixture | None]:
        """An event in an interval becomes a weighted sum of events at the interval's nodes."""
        vague = spells.left < spells.end
        if not vague.any():
            return spells, None
        windows = self.at_risk(spells.subject, spells.left, spells.end)
        nodes = self.clock.nodes(Cuts.union(self.cuts).split(windows), spells.end - spells.start)
        exact = np.flatnonzero(np.bincount(nodes.owner, minlength=len(vague)) == 0)
        owner, end = np.append(nodes.owner, exact), np.append(nodes.time, spells.end[exact])
        # An interval that lies wholly in a gap cannot hold an event.
        log_weights = np.append(np.log(nodes.weight), np.where(vague[exact], -1e300, 0.0))
        order = np.argsort(owner, kind="stable")
        units = spells.take(owner[order])._replace(left=end[order], end=end[order])
        return units, Mixture(group_bounds(owner, len(vague)), log_weights[order])

    def hazard_rows(self, units: Spells) -> Iterator[tuple[Hazard, HazardRows]]:
        at_risk = self.at_risk(units.subject, units.start, units.end)
        for index, (hazard, cuts) in enumerate(zip(self.model.hazards, self.cuts, strict=True)):
            nodes = self.clock.nodes(cuts.split(at_risk), units.end - units.start)
            ended = np.flatnonzero(units.cause == index)
            last = Nodes(ended, units.subject[ended], units.end[ended], np.zeros(len(ended)))
            order = np.argsort(np.append(nodes.owner, ended), kind="stable")
            events = (order >= len(nodes.owner)).astype(float)
            nodes = Nodes(*(np.append(part, more)[order] for part, more in zip(nodes, last, strict=True)))
            yield (
                hazard,
                HazardRows(nodes, events, hazard.designs(self.frame, self.paths, nodes.subject, nodes.time)),
            )


class JointModel(Model):
    integrates_time = True

    def __init__(self, spec: JointSpec, frozen: dict[str, Any]) -> None:
        slots = Slots()
        self.spec, self.origin, self.last_exit = spec, float(frozen["origin"]), float(frozen["last_exit"])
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
        }

    def clock(self, level: int, natural: Array) -> Clock:
        if shapes := [shape for hazard in self.hazards for shape in hazard.weibull_shapes(natural)]:
            return Clock(level, float(np.clip(_SMOOTHNESS / max(min(shapes), 1e-3), 1, _HIGHEST_POWER)))
        factors = [factor for part in (*self.spec.marker_specs, *self.spec.causes) for factor in part.factors]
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
        return Course(self, cohort, end, self.clock(time_level, natural))

    def spell_block(
        self, cohort: Cohort, spells: Spells, sign: Array, time_level: int, natural: Array
    ) -> FlatBlock:
        course = self.course(cohort, spells, time_level, natural)
        units, mixture = course.exact_spells(spells)
        row_sets, constants = self.marker_rows(cohort, units.subject, units.markers)
        row_sets += [
            rows.row_set(hazard.terms(rows.designs), len(units.end))
            for hazard, rows in course.hazard_rows(units)
        ]
        terms = Terms(spells.subject, sign, constants[spells.subject] * spells.markers)
        return FlatBlock(row_sets, len(self.effects.names), terms, self.parameters.generic(), mixture)

    def block(self, chunk: Cohort, time_level: int, natural: Array) -> FlatBlock:
        spells = self.observed_spells(chunk, self.from_origin)
        # Those who entered late are survivors: divide by the marginal probability of being one.
        late = np.flatnonzero(spells.start < chunk.outcomes.entry)
        entries = Spells.surviving(late, spells.start[late], chunk.outcomes.entry[late], markers=False)
        sign = np.repeat([1.0, -1.0], [len(spells.end), len(late)])
        return self.spell_block(chunk, Spells.joined(spells, entries), sign, time_level, natural)

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        for part in (*self.regressions, *self.hazards):
            yield from part.quantities(natural)
        for hazard in self.hazards:
            yield from hazard.baseline_quantities(natural, self.hazards)
        for marker in self.regressions:
            yield from marker.auxiliary_quantities(natural, named=True)
        yield from self.effects.quantities(natural)
