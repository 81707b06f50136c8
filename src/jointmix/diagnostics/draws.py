"""Random effects drawn from their posterior given all the data.

Under a right model, the data and such a draw are distributed as the data and the true effects.
So residuals at a draw behave as if the effects were known, whoever dropped out and why.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums, run_starts
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.families.tails import ABOVE, BELOW
from jointmix.likelihood.scheme import Scheme
from jointmix.models.carry_over import given_earlier, series_at
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import HazardRows
from jointmix.models.events.hazard import Hazard
from jointmix.models.events.spells import course_of, entries_of, follow_up_block, observed_spells
from jointmix.models.model import Model

_TIME_LEVEL = 1


def timed_block(model: Model, natural: Array, block: Block, cohort: Cohort) -> Block:
    """The cohort's block, with a unit for each possible time of an event in an interval."""
    vague = cohort.outcomes.left < cohort.outcomes.exit
    return follow_up_block(model, cohort, _TIME_LEVEL, natural, pooled=False) if vague.any() else block


def observed_hazards(model: Model, natural: Array, cohort: Cohort) -> Iterator[tuple[Hazard, HazardRows]]:
    """Each cause's rows from entry on. Their owners are the units of `timed_block`."""
    spells = observed_spells(model, cohort, model.spec.from_origin)
    units = course_of(model, cohort, spells, _TIME_LEVEL, natural).exact_spells(spells)[0]
    units = units._replace(start=cohort.outcomes.entry[units.subject])
    return course_of(model, cohort, units, _TIME_LEVEL, natural).hazard_rows(units)


class LevelDraws(NamedTuple):
    """For one level: which effects it has, and their draws (groups, draws, effects)."""

    effects: Array
    draws: Array
    #: The subject that each group is in.
    subject: Array
    #: The groups with late entrants, and draws for them given only that those survived to entry.
    late: Array
    survivors: Array


class Drawn:
    """`count` draws for one chunk."""

    def __init__(
        self,
        model: Model,
        natural: Array,
        scheme: Scheme,
        block: Block,
        state: BlockState,
        chunk: Any,
        seed: tuple[int, ...],
        count: int,
    ) -> None:
        self.model = model
        self.natural = natural
        self.chunk = chunk
        self.count = count
        self.rng = np.random.default_rng(seed)
        self._factor = model.effects.factor(natural)
        if model.hazards:
            block = timed_block(model, natural, block, chunk)
        self._draws = block.draws(natural, scheme, state, self.rng, count)
        #: For each submodel and level, the group of each row.
        self._groups = [
            [labels.codes for labels in model.groups(chunk, index).values()]
            for index in range(len(model.submodels))
        ]
        self.levels = [self._level_draws(place) for place in range(len(model.levels))]

    def _effects(self, place: int) -> Array:
        own = self.model.levels[place].effects
        return np.asarray(self._draws.by_level[place] @ self._factor[np.ix_(own, own)].T)

    def _level_draws(self, place: int) -> LevelDraws:
        effects = self.model.levels[place].effects
        draws = self._effects(place)
        if self.model.hazards:
            group = self.model.groups_of_subjects(self.chunk)[self.model.levels[place].name].codes
            count = group[-1] + 1
            late = np.unique(group[entries_of(self.model, self.chunk).subject])
            return LevelDraws(effects, draws[:count], np.flatnonzero(run_starts(group)), late, draws[count:])
        subject = np.empty(len(draws), dtype=int)
        subject[self._groups[0][place]] = self.chunk.responses[0].subject
        return LevelDraws(effects, draws, subject, subject[:0], draws[:0])

    def response(self, index: int) -> tuple[Array, Predictors]:
        """A submodel's responses, and its predictors with a column for each draw.

        Correlated residuals are taken in turn, each given the earlier ones.
        """
        submodel = self.model.submodels[index]
        values, size, designs = submodel.observe(self.chunk, index)
        loadings = submodel.loadings(designs, np.eye(len(self._factor)))
        shifts = np.zeros((len(loadings), len(values), self.count))
        for level, group in zip(self.levels, self._groups[index], strict=True):
            for place, effect in enumerate(level.effects):
                if loadings[:, :, effect].any():
                    shifts += loadings[:, :, effect, None] * level.draws[group, :, place]
        at = submodel.at_zero(self.natural, designs, size).shifted(shifts)
        series = series_at(submodel, self.natural, self.chunk, index)
        return values, at if series is None else given_earlier(submodel, series, values, at)

    def within_groups(self, index: int, design: Array, weights: Array) -> Array:
        """The part of a submodel's columns that its random intercepts could not take up."""
        for level in self._groups[index]:
            count = int(level.max(initial=0)) + 1
            totals = group_sums(weights, level, count)[:, None] + 1e-300
            design = design - (group_sums(design * weights[:, None], level, count) / totals)[level]
        return design

    def cdf_limits(self, index: int, shift: Array | float = 0.0) -> tuple[Array, Array, Predictors]:
        """The distribution function just below each response, and at it, with `shift` in the predictor."""
        values, at = self.response(index)
        family = self.model.submodels[index].family
        at = at._replace(main=at.main + shift)
        upper = family.cdf(values[:, None], at)
        if family.discrete:
            return family.cdf(values[:, None] - 1, at), upper, at
        sides = self.model.submodels[index].sides(self.chunk, index)[:, None]
        # A family with no `line` has a mass at zero.
        least = (sides == BELOW) | ((values[:, None] == 0) & (family.line is None))
        return np.where(least, 0.0, upper), np.where(sides == ABOVE, 1.0, upper), at

    def hazards(self) -> Iterator[tuple[Hazard, HazardRows, Array, Array]]:
        """For each cause, its rows from entry on, with the events and expected events at each draw.

        An event in an interval has rows for each possible time; a draw counts only those of its own.
        """
        model, cohort = self.model, self.chunk
        _, by_unit, chosen = self._draws
        assert by_unit is not None
        assert chosen is not None
        effects = by_unit @ self._factor.T
        for hazard, rows in observed_hazards(model, self.natural, cohort):
            unit = rows.nodes.owner
            counted = chosen[rows.nodes.subject] == unit[:, None]
            expected = rows.expected(hazard, self.natural, effects, unit)
            yield hazard, rows, rows.events[:, None] * counted, expected * counted
