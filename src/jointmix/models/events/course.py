"""The follow-up of a cohort as spells at risk, and the rows of each hazard within them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, group_bounds, interval_sums
from jointmix.data.records import time_keys
from jointmix.likelihood.block import Mixture
from jointmix.likelihood.families.counts import POISSON
from jointmix.likelihood.jumps import Weighting
from jointmix.likelihood.kernels.special import LARGEST_EXPONENT
from jointmix.likelihood.row_sets import RowSet
from jointmix.models.events.episodes import NO_EVENT, by_episode
from jointmix.models.events.hazard import Hazard, HazardDesigns
from jointmix.models.events.paths import Path, Timeframe
from jointmix.models.events.steepness import Steepness
from jointmix.models.events.timeline import Cuts, Intervals, Nodes
from jointmix.models.predictor import Predictor
from jointmix.models.submodel import RowDesigns, Submodel

_CELLS_AT_ONCE = 200_000


class Spells(NamedTuple):
    """The terms of a block: a subject survives from `start` to `left`, then has `cause` by `end`.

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
    """A cause's time nodes, and after each unit's, a row with no weight for each of its events."""

    nodes: Nodes
    events: Array
    designs: HazardDesigns
    #: The nodes' times on the baseline's clock.
    elapsed: Array
    #: If the baseline is jumps, how the weights depend on them.
    weighting: Callable[[], Weighting] | None

    def expected(self, hazard: Hazard, natural: Array, effects: Array, whose: Array) -> Array:
        """Weight times hazard, (rows, draws), where effects[whose] are each row's draws of b."""
        predictor = hazard.log_hazard(self.designs, natural).at(effects, whose)
        return np.asarray(self.nodes.weight[:, None] * np.exp(np.minimum(predictor, LARGEST_EXPONENT)))

    def row_set(self, n_units: int) -> RowSet:
        """With no predictor yet."""
        bounds = group_bounds(self.nodes.owner, n_units)
        spans = np.column_stack([bounds[:-1], bounds[1:]])
        weight = self.nodes.weight * self.designs.possible
        return RowSet(POISSON.density.kernel, self.events, weight, (), spans, weighting=self.weighting)


#: Gives a hazard's rows their predictors.
Filler = Callable[[Hazard, HazardRows, RowSet], RowSet]


class Course:
    """The hazards and marker paths of one cohort, up to each subject's `end`."""

    def __init__(
        self,
        frame: Timeframe,
        predictors: Sequence[Predictor],
        hazards: Sequence[Hazard],
        steepness: Sequence[Steepness],
    ) -> None:
        self.frame = frame
        self.cohort = frame.cohort
        self.clock = frame.clock
        self.hazards = hazards
        #: By the key of each marker's predictor.
        self.paths = {predictor.key: Path(predictor, frame) for predictor in predictors}
        self.cuts = [hazard.cuts(frame, self.paths) for hazard in hazards]
        self.steepness = steepness

    def visit_designs(self, marker: Submodel, subject: Array, time: Array) -> RowDesigns:
        """As a visit at each time would have them."""
        paths = {role: self.paths[predictor.key] for role, predictor in marker.predictors.items()}
        return {role: path.at(subject, time, inclusive=True) for role, path in paths.items()}

    def shared_nodes(self, intervals: Intervals, lengths: Array, crowding: int = 1) -> Nodes:
        """Nodes that suit every cause on the forward clock. `lengths` is each owner's whole follow-up."""
        pieces = Cuts.union(self.cuts).split(intervals)
        for hazard in self.hazards:
            pieces = hazard.split_at_knots(self.frame, pieces)[0]
        steepness = Steepness([curve for one in self.steepness for curve in one.curves])
        return self.clock.nodes(*steepness.split(pieces, lengths[pieces.owner]), crowding)

    def _within_episodes(self, subject: Array, start: Array, end: Array) -> tuple[Intervals, Array]:
        """With each interval comes its episode. The first and the last reach as far as is asked."""
        episodes = self.cohort.episodes
        rows, owner = episodes.rows_of(subject)
        first = rows == episodes.bounds[subject][owner]
        last = rows == episodes.bounds[subject + 1][owner] - 1
        begins = np.where(first, start[owner], np.maximum(episodes.time[rows], start[owner]))
        ends = np.where(last, end[owner], np.minimum(np.asarray(episodes.columns["stop"])[rows], end[owner]))
        kept = ends > begins
        return Intervals(owner, subject[owner], begins, ends).where(kept), rows[kept]

    def at_risk(self, subject: Array, start: Array, end: Array) -> Intervals:
        """Between `start` and `end`, less the gaps between start/stop rows."""
        return self._within_episodes(subject, start, end)[0]

    def exact_spells(self, spells: Spells) -> tuple[Spells, Mixture | None]:
        """An event in an interval becomes a weighted sum of events at the interval's nodes."""
        vague = spells.left < spells.end
        if not vague.any():
            return spells, None
        windows = self.at_risk(spells.subject, spells.left, spells.end)
        # Under a high hazard the event is close to the interval's start, so finer levels
        # crowd the nodes there.
        nodes = self.shared_nodes(windows, spells.end - spells.start, max(self.clock.level, 1))
        exact = np.flatnonzero(np.bincount(nodes.owner, minlength=len(vague)) == 0)
        owner = np.append(nodes.owner, exact)
        end = np.append(nodes.time, spells.end[exact])
        log_weights = np.append(np.log(nodes.weight), np.zeros(len(exact)))
        order = np.argsort(owner, kind="stable")
        units = spells.take(owner[order])._replace(left=end[order], end=end[order])
        return units, Mixture(group_bounds(owner, len(vague)), log_weights[order])

    def row_sets(
        self, spells: Spells, filled: Filler, pooled: bool = True
    ) -> tuple[Spells, list[RowSet], Mixture | None]:
        """The units of these spells, their hazard rows, and how the units add up to the spells.

        If `pooled`, and with one cause that has no curve, an event in an interval is S(left) · (1 - exp(-H)).
        """
        vague = spells.left < spells.end
        if not (pooled and vague.any() and len(self.hazards) == 1 and not self.hazards[0].spec.curved):
            units, mixture = self.exact_spells(spells)
            return (
                units,
                [
                    filled(hazard, rows, rows.row_set(len(units.end)))
                    for hazard, rows in self.hazard_rows(units)
                ],
                mixture,
            )
        before = spells._replace(end=spells.left, cause=np.where(vague, NO_EVENT, spells.cause))
        parts = (before, Spells.surviving(spells.subject, spells.left, spells.end))
        until, within = (
            filled(hazard, rows, rows.row_set(len(vague)))
            for part in parts
            for hazard, rows in self.hazard_rows(part, spells.end - spells.start)
        )
        return spells, [until, replace(within, pooled=True)], None

    def _events(self, units: Spells, cause: int) -> tuple[Nodes, Array]:
        """Of this cause, with their episodes: the one that a unit ends in, and any earlier ones."""
        episodes = self.cohort.episodes
        owner = np.flatnonzero(units.cause == cause)
        time = units.end[owner]
        episode = episodes.bounds[units.subject[owner] + 1] - 1
        if len(episodes) > len(self.cohort.ids):
            rows, unit = episodes.rows_of(units.subject)
            _, _, stop, ended_by = (part[rows] for part in by_episode(episodes))
            last = rows == episodes.bounds[units.subject + 1][unit] - 1
            within = (ended_by == cause) & ~last & (units.start[unit] < stop) & (stop <= units.end[unit])
            owner = np.append(unit[within], owner)
            time = np.append(stop[within], time)
            episode = np.append(rows[within], episode)
        return Nodes(owner, units.subject[owner], time, np.zeros(len(owner))), episode

    def _nodes(self, hazard: Hazard, at_risk: Intervals, zero: Array, lengths: Array) -> tuple[Nodes, Any]:
        """On the hazard's own clock. Each interval owns its nodes, and has a `zero` and a length.

        If the baseline is jumps, what gives the weights comes too.
        """
        pieces = self.cuts[hazard.index].split(at_risk)
        pieces, strata = hazard.split_at_knots(self.frame, pieces, zero[pieces.owner])
        if hazard.breslow:
            counts = self.clock.points_to_interpolate(pieces, lengths[pieces.owner])
            return hazard.breslow.nodes(
                pieces, strata, np.ones_like(counts) if hazard.spec.is_steady(self.frame.time) else counts
            )
        clock = self.clock._replace(zero=0.0) if hazard.spec.reset else self.clock
        return clock.nodes(*self.steepness[hazard.index].split(pieces, lengths[pieces.owner])), None

    def hazard_rows(
        self, units: Spells, lengths: Array | None = None, any_state: bool = False
    ) -> Iterator[tuple[Hazard, HazardRows]]:
        """`lengths` is each unit's whole follow-up, if these spells are only a part of it.

        With `any_state`, a hazard has rows whether or not the subject is in the state that it leaves.
        """
        episodes = self.cohort.episodes
        at_risk, episode = self._within_episodes(units.subject, units.start, units.end)
        unit = at_risk.owner
        lengths = (units.end - units.start if lengths is None else lengths)[unit]
        entry, _, exit, _ = self.cohort.outcomes
        # Survival to entry is in both the numerator and the denominator. On different nodes, a hazard
        # that only the denominator saw would raise the likelihood without limit.
        if (units.start < entry[units.subject]).any():
            at_entry = Cuts.of(own=[time_keys(np.arange(len(entry)), entry)])
            at_risk = at_entry.split(at_risk._replace(owner=np.arange(len(unit))))
            unit, episode, lengths = (part[at_risk.owner] for part in (unit, episode, lengths))
        at_risk = at_risk._replace(owner=np.arange(len(unit)))
        early = at_risk.stop <= entry[at_risk.subject]
        lengths = np.where(early, exit[at_risk.subject] - self.frame.origin, lengths)
        for hazard in self.hazards:
            zeros = hazard.zeros(episodes)
            exposed = (hazard.exposed(episodes)[episode] | any_state) & (
                hazard.spec.selects_entrants | ~early
            )
            zero = zeros[episode]
            own, pieces = self._nodes(
                hazard, at_risk if exposed.all() else at_risk.where(exposed), zero, lengths
            )
            ended, ended_episode = self._events(units, hazard.index)
            time = own.time
            if hazard.spec.reset or hazard.breslow:
                # Rounding must not give a node the covariates of another row.
                time = np.clip(
                    time + zero[own.owner],
                    np.nextafter(at_risk.start[own.owner], np.inf),
                    at_risk.stop[own.owner],
                )
            nodes = own._replace(owner=unit[own.owner], time=time)
            order = np.argsort(np.append(nodes.owner, ended.owner), kind="stable")
            events = (order >= len(nodes.owner)).astype(float)
            waited = ended.time - zeros[ended_episode]
            elapsed = np.append(own.time, waited)[order]
            nodes = Nodes(*(np.append(part, more)[order] for part, more in zip(nodes, ended, strict=True)))
            weighting = None
            if hazard.breslow:
                strata = hazard.strata_at(self.cohort, self.frame.time, ended.subject, ended.time)
                weighting = partial(hazard.breslow.weighting, pieces, order, strata, waited)
            designs = hazard.designs(self.frame, self.paths, nodes.subject, nodes.time, elapsed)
            yield hazard, HazardRows(nodes, events, designs, elapsed, weighting)

    def cumulative_hazards(self, natural: Array, subject: Array, edges: Array, effects: Array) -> Array:
        """Given b, (subjects, draws, effects), the hazards' integrals between each subject's `edges`.

        The result has the shape (causes, subjects, intervals, draws).
        """
        n_intervals = edges.shape[1] - 1
        count = effects.shape[1]
        totals = np.empty((len(self.hazards), len(subject), n_intervals, count))
        for start in range(0, len(subject), step := 1 + _CELLS_AT_ONCE // (n_intervals * (count + 20))):
            some = slice(start, start + step)
            spells = Spells.surviving(
                np.repeat(subject[some], n_intervals), edges[some, :-1].ravel(), edges[some, 1:].ravel()
            )
            for total, (hazard, rows) in zip(totals, self.hazard_rows(spells), strict=True):
                expected = rows.expected(hazard, natural, effects[some], rows.nodes.owner // n_intervals)
                total[some] = interval_sums(
                    expected, group_bounds(rows.nodes.owner, len(spells.end))
                ).reshape(-1, n_intervals, count)
        return totals
