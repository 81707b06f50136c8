"""Random effects drawn from their posterior given all the data.

Under a right model, the data and such a draw are distributed as the data and the true effects.
So residuals at a draw behave as if the effects were known, whoever dropped out and why.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.course import HazardRows
from jointmix.models.joint.hazard import Hazard
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Model
from jointmix.prediction.means import take_rows

_TIME_LEVEL = 1


def timed_block(model: JointModel, natural: Array, block: Block, cohort: Cohort) -> Block:
    """The cohort's block, with a unit for each possible time of an event in an interval."""
    vague = cohort.outcomes.left < cohort.outcomes.exit
    return model.block(cohort, _TIME_LEVEL, natural, pooled=False) if vague.any() else block


def observed_hazards(
    model: JointModel, natural: Array, cohort: Cohort
) -> Iterator[tuple[Hazard, HazardRows]]:
    """Each cause's rows from entry on. Their owners are the units of `timed_block`."""
    spells = model.observed_spells(cohort, model.from_origin)
    units = model.course(cohort, spells, _TIME_LEVEL, natural).exact_spells(spells)[0]
    units = units._replace(start=cohort.outcomes.entry[units.subject])
    return model.course(cohort, units, _TIME_LEVEL, natural).hazard_rows(units)


class FactorDraws(NamedTuple):
    """For one grouping factor: which effects it has, and their draws (levels, draws, effects)."""

    effects: Array
    draws: Array
    #: The subject that each level is in.
    subject: Array


class Drawn:
    """`count` draws for one chunk."""

    def __init__(
        self,
        model: Model,
        natural: Array,
        scheme: Scheme,
        block: Block,
        state: State,
        chunk: Chunk,
        seed: tuple[int, ...],
        count: int,
    ) -> None:
        self.model, self.natural, self.chunk, self.count, self.rng = (
            model,
            natural,
            chunk,
            count,
            np.random.default_rng(seed),
        )
        factor, n_subjects = model.effects.factor(natural), len(chunk.ids)
        #: The late entrants, and draws for them given only that they survived to entry.
        self.entrants = np.empty(0, dtype=int), np.empty((0, count, len(factor)))
        if isinstance(model, JointModel) and isinstance(chunk, Cohort):
            block = timed_block(model, natural, block, chunk)
        if isinstance(block, FlatBlock):
            z, chosen = block.draws(natural, self.rng, count)
            self._by_unit, self._chosen = z @ factor.T, chosen[:n_subjects]
            by_term = self._by_unit[chosen, np.arange(count)]
            self.factors = [FactorDraws(np.arange(len(factor)), by_term[:n_subjects], np.arange(n_subjects))]
            self.entrants = block.terms.subject[n_subjects:], by_term[n_subjects:]
            #: For each regression and factor, the level of each row.
            self._levels = [[records.subject] for records in chunk.responses]
            return
        assert isinstance(model, GlmmModel)
        means = dict(zip(model.groups(chunk), block.posteriors(natural, scheme, state), strict=True))
        at_once = model.changed(all_at_once=True)
        laplace, groups = (
            block if model.all_at_once else at_once.block(chunk, 0, natural),
            at_once.groups(chunk),
        )
        assert isinstance(laplace, LaplaceBlock)
        self.factors, self._levels = [], [[labels.codes for labels in groups.values()]]
        centres = [means[name].mean for name in groups]
        draws = laplace.draws(natural, laplace.start(chunk.weights), centres, self.rng, count)
        for (name, labels), z in zip(groups.items(), draws, strict=True):
            own, subject = model.effects.of(name), np.empty(len(z), dtype=int)
            subject[labels.codes] = chunk.responses[0].subject
            self.factors.append(FactorDraws(own, z @ factor[np.ix_(own, own)].T, subject))

    def part(self, index: int) -> str:
        """What a table of checks calls a regression."""
        regression = self.model.regressions[index]
        return regression.name if self.model.integrates_time else regression.spec.response.label

    def response(self, index: int) -> tuple[Array, Predictors]:
        """A regression's responses, and its predictors with a column for each draw."""
        regression = self.model.regressions[index]
        values, size, designs = regression.observe(self.chunk, index)
        at = regression.predictors(self.natural, designs, size)
        main = np.repeat(at.main[:, None], self.count, axis=1)
        own = (
            self.model.effects.of(regression.name)
            if isinstance(self.model, JointModel)
            else np.arange(designs.random.shape[1])
        )
        for factor, level in zip(self.factors, self._levels[index], strict=True):
            for place, effect in enumerate(factor.effects):
                if effect in own:
                    main += designs.random[:, effect - own[0], None] * factor.draws[level, :, place]
        return values, take_rows(at, slice(None), main)

    def within_groups(self, index: int, design: Array, weights: Array) -> Array:
        """The part of a regression's columns that its random intercepts could not take up."""
        for level in self._levels[index]:
            count = int(level.max(initial=0)) + 1
            totals = group_sums(weights, level, count)[:, None] + 1e-300
            design = design - (group_sums(design * weights[:, None], level, count) / totals)[level]
        return design

    def cdf_limits(self, index: int, shift: Array | float = 0.0) -> tuple[Array, Array, Predictors]:
        """The distribution function just below each response, and at it, with `shift` in the predictor."""
        (values, at), family = self.response(index), self.model.regressions[index].family
        at = at._replace(main=at.main + shift)
        upper = family.cdf(values[:, None], at)
        return family.cdf(values[:, None] - 1, at) if family.discrete else upper, upper, at

    def hazards(self) -> Iterator[tuple[Hazard, HazardRows, Array, Array]]:
        """For each cause, its rows from entry on, with the events and expected events at each draw.

        An event in an interval has rows for each possible time; a draw counts only those of its own.
        """
        model, cohort = self.model, self.chunk
        assert isinstance(model, JointModel)
        assert isinstance(cohort, Cohort)
        for hazard, rows in observed_hazards(model, self.natural, cohort):
            unit = rows.nodes.owner
            counted = self._chosen[rows.nodes.subject] == unit[:, None]
            expected = rows.expected(hazard, self.natural, self._by_unit, unit)
            yield hazard, rows, rows.events[:, None] * counted, expected * counted
