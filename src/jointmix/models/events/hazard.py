"""The log hazard of one cause: a baseline for each stratum, covariates, and links to the markers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, Mask, bounds_of, members_of
from jointmix.data.columns import Columns, Labels, as_labels, combine_labels
from jointmix.data.records import Records, time_keys
from jointmix.errors import DataError, first_few
from jointmix.formula.design import Design, Whose, evaluate_numbers
from jointmix.formula.functions import FactorState
from jointmix.likelihood.blocked import Blocked, dense
from jointmix.likelihood.parameters import ONE, ZERO, Slots
from jointmix.likelihood.row_sets import Addend, RowSet
from jointmix.models.effects import Effects
from jointmix.models.events.baselines import Baseline, baseline_from
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.breslow import Breslow
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.episodes import by_episode, clock_zeros, states_of
from jointmix.models.events.linking import LinkDesigns, Linking, suffixes
from jointmix.models.events.links import LinkColumn
from jointmix.models.events.log_hazard import LogHazard
from jointmix.models.events.paths import Path, Timeframe
from jointmix.models.events.timeline import Cuts, Intervals
from jointmix.models.predictor import FRAILTY, Predictor
from jointmix.models.quantities import Quantity, linear
from jointmix.models.spec import CauseSpec, Spec
from jointmix.models.submodel import Submodel

#: The one stratum of a model without `strata()`.
EVERYONE = ""
# As a share of the follow-up. It is more than the error in the time of a cut.
_BESIDE = 1e-9


def strata_of(spec: CauseSpec, states: dict[str, FactorState], columns: Columns, n_rows: int) -> Labels:
    if not spec.strata:
        return Labels(np.zeros(n_rows, dtype=int), np.array([EVERYONE], dtype=object))
    labels = combine_labels([as_labels(part.evaluate(columns, states)) for part in spec.strata])
    if (labels.codes < 0).any():
        names = ", ".join(part.written for part in spec.strata)
        raise DataError(f"`strata({names})` is undefined for some rows. Correct them, or change the term.")
    return Labels(labels.codes, labels.levels.astype(str).astype(object))


def _own_effects(predictor: Predictor, effects: Effects, subject: str) -> list[int]:
    """Its random columns for the subject; or if it has only a centre's, those."""
    own = effects.levels[predictor.effects] == subject
    return list(np.flatnonzero(own | ~own.any()).tolist())


class HazardDesigns(NamedTuple):
    """At some rows: the baselines, the covariates and the links.

    `possible` is false in a stratum where the cause was never seen, and its hazard is nil.
    """

    baselines: Array | Blocked
    plain: Array
    offset: Array
    frailty: Array
    links: LinkDesigns
    possible: Array


class Hazard:
    def __init__(
        self,
        whole: Spec,
        index: int,
        frozen: dict[str, Any],
        markers: Mapping[str, Submodel],
        frailties: Mapping[str, Predictor],
        effects: Effects,
        slots: Slots,
    ) -> None:
        self.spec = spec = whole.causes[index]
        self.name = spec.name
        self.index = index
        self.graph = whole.graph
        self.states = frozen["states"]
        self._effects = effects
        self.frailty = frailties.get(spec.name)
        linked = {}
        for factor, link in spec.links.items():
            read = (
                frailties[link.marker]
                if link.name == FRAILTY
                else markers[link.marker].predictors[link.kind.role]
            )
            places = _own_effects(read, effects, whole.id) if link.kind.by_effect else [0]
            linked[factor] = [LinkColumn(link, place, read) for place in places]
        self.baselines = {
            level: None if fields is None else baseline_from(fields)
            for level, fields in frozen["baselines"].items()
        }
        self._in_baseline: list[list[str]] = frozen["in_baseline"]
        by_label = {factor.label: factor for factor in spec.factors}
        in_baseline = [tuple(by_label[label] for label in labels) for labels in self._in_baseline]
        self.design = Design(
            spec.terms, self.states, suffixes(spec, linked, self.states, effects), in_baseline
        )
        self._beyond_baseline: list[str] = frozen["beyond_baseline"]
        #: The design's columns from here on are time terms that the baseline gains.
        self.n_own = len(self.design.names)
        self.design.extend(Design([(), *in_baseline], self.states), self._beyond_baseline)
        #: What the formula asks for in time alone.
        self.left_to_baseline = list(filter(self.design.asks_for, in_baseline))
        self.baseline_indices = {
            level: slots.take(len(one.names)) for level, one in self.baselines.items() if one
        }
        self.coefficients = np.append(ZERO, slots.take(len(self.design.names) - 1))
        self.linking = Linking(spec, linked, self.design, self.coefficients, effects)
        # The design's first column is the intercept, which the baselines hold.
        self._plain_columns = np.delete(np.arange(len(self.design.names)), [0, *self.linking.columns])
        self.of_baselines = np.concatenate([*self.baseline_indices.values()])
        self.plain_indices = self.coefficients[self._plain_columns]
        #: Which of those multiply a column that changes only in steps.
        self.plain_is_steady = [
            all(whole.time not in part.factor.variables for part in self.design.columns[place])
            for place in self._plain_columns
        ]
        self.indices = np.concatenate([self.of_baselines, self.plain_indices, self.linking.indices])

    def fitted_baselines(self) -> list[tuple[Baseline, Indices]]:
        """Each stratum's that has events, with the places of its coefficients."""
        return [(one, self.baseline_indices[level]) for level, one in self.baselines.items() if one]

    @cached_property
    def breslow(self) -> Breslow | None:
        """If its baselines are jumps."""
        strata = [
            (code, one, self.baseline_indices[level])
            for code, (level, one) in enumerate(self.baselines.items())
            if isinstance(one, Cox)
        ]
        return Breslow(strata) if strata else None

    def zeros(self, episodes: Records) -> Array:
        """For each episode, the time that its baseline counts from."""
        return clock_zeros(episodes, self.graph, self.index) if self.spec.reset else np.zeros(len(episodes))

    def exposed(self, episodes: Records) -> Mask:
        """Which episodes are in the state that it leaves."""
        return np.asarray(states_of(episodes) == self.graph.leaves[self.index])

    def strata_at(self, cohort: Cohort, clock: str, subject: Array, time: Array) -> Indices:
        """As places among its baselines."""
        keys = {key for part in self.spec.strata for key in part.variables}
        columns = cohort.event_covariates.at(keys, clock, subject, time)
        return self._stratum_codes(columns, len(time))

    def _stratum_codes(self, columns: Columns, n_rows: int) -> Indices:
        strata = strata_of(self.spec, self.states, columns, n_rows)
        codes = strata.codes_in(list(self.baselines))
        if (codes < 0).any():
            raise DataError(
                f"The stratum {first_few(strata.levels[strata.codes[codes < 0]])} was not in the data of "
                "the fit."
            )
        return codes

    @cached_property
    def baseline_cuts(self) -> Cuts:
        """On its own clock, with strata in the place of subjects."""
        cuts = [np.array(one.cuts if one else [], dtype=float) for one in self.baselines.values()]
        if len(cuts) == 1:
            return Cuts.of(cuts[0])
        return Cuts.of(own=[time_keys(np.full(len(own), code), own) for code, own in enumerate(cuts)])

    def cuts(self, frame: Timeframe, paths: Mapping[str, Path]) -> Cuts:
        """Where its covariates and links are not smooth."""
        parts = [frame.cuts(self.spec.factors, self.states, frame.cohort.event_covariates)]
        for link, _, predictor in self.linking.read:
            for delay in () if link.kind.by_effect else link.delays:
                parts += [paths[predictor.key].cuts.delayed(delay), Cuts.of([frame.origin + delay])]
        cuts = Cuts.union(parts)
        if not self.breslow or self.spec.is_steady(frame.time):
            return cuts
        # A jump that falls on a step is then a node, which sees the same side of it as its event does.
        beside = _BESIDE * (frame.end.max(initial=frame.origin) - frame.origin)
        return Cuts.union([cuts, cuts.delayed(-beside), cuts.delayed(beside)])

    def split_at_knots(
        self, frame: Timeframe, pieces: Intervals, zero: Array | float = 0.0
    ) -> tuple[Intervals, Indices]:
        """Pieces that each lie in one stratum, on a clock that starts at their `zero`; and those strata."""
        strata = np.zeros(len(pieces.subject), dtype=int)
        if len(self.baselines) > 1:
            strata = self.strata_at(frame.cohort, frame.time, pieces.subject, pieces.stop)
        parts = self.baseline_cuts.split(
            Intervals(np.arange(len(strata)), strata, pieces.start - zero, pieces.stop - zero)
        )
        return parts._replace(
            owner=pieces.owner[parts.owner], subject=pieces.subject[parts.owner]
        ), parts.subject

    def _baseline_design(self, columns: Columns, time: Array) -> tuple[Array | Blocked, Mask]:
        fitted = [one for one in self.baselines.values() if one]
        if not self.spec.strata:
            return fitted[0].basis(time), np.ones(len(time), dtype=bool)
        codes = self._stratum_codes(columns, len(time))
        is_fitted = np.array([one is not None for one in self.baselines.values()])
        possible = is_fitted[codes]
        block = (np.cumsum(is_fitted) - 1)[codes] * possible
        widths = np.array([len(own) for own in self.baseline_indices.values()])
        values = np.zeros((widths.max(), len(time)))
        for baseline, width, rows in zip(fitted, widths, members_of(block, len(fitted)), strict=True):
            if len(rows):
                values[:width, rows] = baseline.basis(time[rows]).T
        values[:, ~possible] = 0.0
        return Blocked(values, block, bounds_of(widths)), possible

    def frailty_design(self, columns: Columns, n_rows: int, whose: Whose) -> Array:
        return self.frailty.designs(columns, n_rows, whose).random if self.frailty else np.empty((n_rows, 0))

    def frailty_at_exits(self, cohort: Cohort, clock: str) -> Array:
        """At the end of each episode in which it is at risk."""
        episodes = cohort.episodes.where(self.exposed(cohort.episodes))
        keys = self.frailty.spec.variables if self.frailty else ()
        columns = cohort.event_covariates.at(keys, clock, episodes.subject, by_episode(episodes).exit)
        return self.frailty_design(columns, len(episodes), cohort.whose(episodes.subject))

    def designs(
        self, frame: Timeframe, paths: Mapping[str, Path], subject: Array, time: Array, elapsed: Array
    ) -> HazardDesigns:
        """`elapsed` is each time on the baseline's clock."""
        columns = frame.cohort.event_covariates.at(self.spec.variables, frame.time, subject, time)
        whose = frame.cohort.whose(subject)
        matrix = self.design.matrix(columns, len(time), whose).T
        baselines, possible = self._baseline_design(columns, elapsed)
        offset = sum(
            (evaluate_numbers(one, columns, self.states, whose) for one in self.spec.formula.offsets),
            np.zeros(len(time)),
        )
        links = self.linking.designs(
            paths, subject, time, matrix, self.linking.knowns(columns, len(time), whose)
        )
        return HazardDesigns(
            baselines,
            matrix[self._plain_columns].T,
            offset,
            self.frailty_design(columns, len(time), whose),
            links,
            possible,
        )

    def _outside_the_design(self, designs: HazardDesigns) -> list[Addend]:
        offsets = [Addend(designs.offset[:, None], np.array([ONE]))] if self.spec.formula.offsets else []
        return [Addend(designs.baselines, self.of_baselines), *offsets]

    def added_to(self, rows: RowSet, designs: HazardDesigns, natural: Array) -> RowSet:
        """Poisson rows, with this as their log rate."""
        addends = [*self._outside_the_design(designs), Addend(designs.plain, self.plain_indices)]
        if self.frailty:
            addends.append(Addend(designs.frailty, self._effects.indices[self.frailty.effects]))
        return self.linking.added_to_rows(replace(rows, addends=addends), designs.links, natural)

    def plugged_design(self, designs: HazardDesigns, natural: Array, effects: Array) -> Array:
        """A column for each of `indices` after the baselines'. Each row's effects b are taken as known."""
        return np.vstack([designs.plain.T, *self.linking.plugged(designs.links, natural, effects)]).T

    def plugged_addends(self, designs: HazardDesigns, natural: Array, effects: Array) -> list[Addend]:
        own = Addend(self.plugged_design(designs, natural, effects), self.indices[len(self.of_baselines) :])
        return [*self._outside_the_design(designs), own]

    def whole_design(self, designs: HazardDesigns, natural: Array, effects: Array) -> Array:
        """With the baselines' columns too."""
        return np.hstack([dense(designs.baselines), self.plugged_design(designs, natural, effects)])

    def unlinked(self, designs: HazardDesigns, natural: Array) -> Array:
        """The log hazard without its links and offset."""
        return np.asarray(
            designs.baselines @ natural[self.of_baselines] + designs.plain @ natural[self.plain_indices]
        )

    def log_hazard(self, designs: HazardDesigns, natural: Array) -> LogHazard:
        fixed = np.where(designs.possible, self.unlinked(designs, natural) + designs.offset, -np.inf)
        loadings = np.zeros((len(fixed), len(self._effects.names)))
        if self.frailty:
            loadings[:, self.frailty.effects] = designs.frailty
        return self.linking.added_to(fixed, loadings, designs.links, natural)

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        return linear(
            self.name, self.design.names[1 : self.n_own], self.coefficients[1 : self.n_own], natural
        )

    def baseline_quantities(self, natural: Array, named: bool) -> Iterator[Quantity]:
        """If `named`, each term starts with the cause's name."""
        for level, baseline in self.baselines.items():
            if baseline is not None:
                prefix = "".join(f"{part}: " for part in (self.name * named, level) if part)
                yield from baseline.quantities("baseline", prefix, self.baseline_indices[level], natural)
        gained = [f"{self.name}: " * named + name for name in self._beyond_baseline]
        yield from linear("baseline", gained, self.coefficients[self.n_own :], natural, "linear")
