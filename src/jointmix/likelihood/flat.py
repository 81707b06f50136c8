"""A block with one level of random effects, or none."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, group_sums, run_starts
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import (
    AtMode,
    Block,
    BlockState,
    Contributions,
    Derivatives,
    Mixture,
    Shrinkage,
)
from jointmix.likelihood.densities import (
    slopes_and_curvatures,
    stacked_fixed_parts,
    stacked_loadings,
)
from jointmix.likelihood.information import (
    InformationChange,
    from_groups,
    without_effects,
)
from jointmix.likelihood.integrals import Integrals
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Cloud, Draws, Posterior, RowCloud, pick, row_clouds
from jointmix.likelihood.row_sets import MEAN, RowSet
from jointmix.likelihood.rows import Rows
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.serial_terms import SerialTerms
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Structure
from jointmix.likelihood.units import Units, most_rows, prior_frames

# A direction whose loadings are this small, next to the largest, is one that no row sees.
_UNSEEN = 1e-7
# Draws are resampled from this many Sobol points for each direction.
_DRAWN_FROM = 512


class Pinned(NamedTuple):
    """Some contributions or groups, which may repeat, each with the effects of the levels above it."""

    members: Indices
    effects: Array  # (members, pinned effects)

    def take(self, places: Indices) -> "Pinned":
        return Pinned(self.members[places], self.effects[places])


class FlatBlock(Block):
    """Without a mixture, each contribution is one unit.

    The first `n_pinned` effects belong to the levels of a `NestedBlock`, which takes this one `given` them.
    If the rows of one response were split into several sets, `in_one_set` builds them again without that.
    If `indexed`, columns that few subjects touch cost little, but it has only integrals and derivatives.
    """

    def __init__(
        self,
        row_sets: Sequence[RowSet],
        n_effects: int,
        contributions: Contributions,
        generic: Array,
        mixture: Mixture | None = None,
        n_pinned: int = 0,
        in_one_set: Callable[[], "FlatBlock"] | None = None,
        indexed: bool = False,
    ) -> None:
        subjects = contributions.subject if mixture is None else mixture.per_item(contributions.subject)
        self.rows = Rows(row_sets, n_effects, subjects if indexed else None)
        self.contributions = contributions
        self.n_pinned = n_pinned
        self._mixture = mixture
        self._in_one_set = in_one_set
        self._n_free = n_effects - n_pinned
        #: By unit.
        self._pinned_effects: Array | float = 0.0
        spans = self.rows.spans if mixture is None else self.rows.spans[mixture.bounds[:-1]]
        self.log_sd_totals = self.rows.log_sd_totals(spans)
        self.serial_terms = SerialTerms.of_spans(self.rows, spans)
        self._most_rows = most_rows(self.rows.spans, self.rows.n_gaussian)
        random = self._random_columns()
        self.rank = min(self._n_free, len(random))
        if self.rank > 2 or 1 < self.rank < self._n_free:
            # At generic parameters the rank is that of the designs; at the estimates it could be less.
            strengths = self._units(self.rows.layout(generic)).rotate()
            self.rank = int((strengths > _UNSEEN * strengths[:, :1]).sum(axis=1).max())
        if self.rows.funnelled and not self.rows.peaked:
            of_set = np.searchsorted(self.rows.sets["end_column"], random["column"], "right")
            auxiliary = (random["predictor"] != MEAN) & np.isin(of_set, self.rows.funnelled)
            self.n_outer = min(self.rank, int(auxiliary.sum()))

    def _random_columns(self) -> Array:
        """An element of each column of the non-Gaussian rows that loads on an effect which is not pinned."""
        n_gaussian = self.rows.sets["end_element"][: self.rows.n_gaussian].max(initial=0)
        elements = self.rows.elements[n_gaussian:]
        elements = elements[elements["place"] > self.n_pinned]
        return np.asarray(elements[run_starts(elements["column"])])

    def _units(self, layout: Layout, pinned_effects: Array | None = None) -> Units:
        frames = prior_frames(len(layout.spans), self.n_pinned, self._n_free)
        frames[:, 1 : 1 + self.n_pinned, 0] = (
            self._pinned_effects if pinned_effects is None else pinned_effects
        )
        return Units(layout, frames, self.rank, self._most_rows)

    def _place(self, units: Units, scheme: Scheme, guesses: Array | None, tolerance: float) -> Array | None:
        """Gives the modes, if it looked for them."""
        if self.rows.n_gaussian:
            units.condition()
        if 0 < scheme.outer < self.rank:
            units.rotate(scheme.outer)
            return units.adapt_given_outer(scheme.outer, guesses, tolerance)
        # The ladder wants the strongest directions first. An intercept and a slope come that way.
        n_sources = self.rows.sets["n_random"][self.rows.n_gaussian :].sum()
        unordered = self.rank > 2 or (self.rank == 2 and n_sources > 1)
        if 0 < self.rank < self._n_free or (unordered and scheme.automatic):
            units.rotate()
        return units.adapt(guesses, tolerance) if self.rank and scheme.request.adapted else None

    def _placed(self, natural: Array, scheme: Scheme, guesses: Array | None) -> Integrals:
        units = self._units(self.rows.layout(natural))
        modes = self._place(units, scheme, guesses, scheme.mode_tolerance)
        return Integrals(units, self.rows.kinds, self._mixture, self._own_scheme(scheme), modes)

    def _own_scheme(self, scheme: Scheme) -> Scheme:
        return replace(scheme, kinked=True) if self.rows.curved else scheme

    def pinned_at(self, effects: Array, rows: Rows) -> "FlatBlock":
        """With these outer effects for each contribution, on these rows in place of its own."""
        other = copy.copy(self)
        other.rows = rows
        other._pinned_effects = effects if self._mixture is None else self._mixture.per_item(effects)
        return other

    def given(
        self, layout: Layout, scheme: Scheme, pinned: Pinned, modes: Array, tolerance: float
    ) -> Integrals:
        """Contributions with their outer effects pinned. It updates the guesses `modes`, (units, rank)."""
        sources, effects = pinned
        mixture = None
        if self._mixture is not None:
            mixture, sources = self._mixture.take(pinned.members)
            effects = mixture.per_item(effects)
        units = self._units(layout._replace(spans=layout.spans[sources]), effects)
        found = self._place(units, scheme, modes[sources], tolerance)
        if found is not None:
            # The mean over a unit's copies is near its mode at the middle of their nodes.
            copies = np.bincount(sources, minlength=len(modes))[:, None]
            np.divide(group_sums(found, sources, len(modes)), copies, out=modes, where=copies > 0)
        return Integrals(units, self.rows.kinds.take(sources), mixture, self._own_scheme(scheme), found)

    def strengths(self, natural: Array) -> Array:
        units = self._units(self.rows.layout(natural))
        if self.rows.n_gaussian:
            units.condition()
        return np.asarray(np.quantile(units.rotate(self.n_outer), 0.9, axis=0))

    def _largest(self, by_unit: Array) -> Array:
        return by_unit if self._mixture is None else np.maximum.reduceat(by_unit, self._mixture.bounds[:-1])

    def farthest_peaks(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        if not self.rows.peaked:
            return super().farthest_peaks(natural, scheme, state)
        units = self._placed(natural, scheme, state.guesses).units
        return self._largest(np.max([units.farthest_peaks(index) for index in self.rows.peaked], axis=0))

    def reach_of_curves(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        # Without outer directions the frames themselves are adapted.
        scheme = replace(scheme, outer=0)
        units = self._placed(natural, scheme, None).units
        spans = units.layout.spans.copy()
        spans[:, self.rows.curved, 1] = spans[:, self.rows.curved, 0]
        without = self._units(units.layout._replace(spans=spans))
        self._place(without, scheme, None, scheme.mode_tolerance)
        return self._largest(units.reach_of(without))

    def shrinkage(self, natural: Array, state: BlockState) -> Shrinkage:
        units = self._units(self.rows.layout(natural))
        weights = state.weights
        units.condition()
        coefficients = units.layout.coefficients
        frames = units.placement.frames
        counts = np.hstack([one.design for one in self.log_sd_totals])
        # Each column's share of minus the squared residuals: at the mean, and along each direction.
        parts = np.einsum(
            "uck,uck,u->ck", coefficients @ frames, units.gaussian_pulls(units.placement), weights
        )
        by_set = -np.add.reduceat(parts, self.rows.sets["first_column"])
        mean, root = frames[:, 1:, 0], frames[:, 1:, 1:]
        explained = weights.sum() * np.eye(mean.shape[1]) - np.tensordot(
            root * weights[:, None, None], root, ([0, 2], [0, 2])
        )
        return Shrinkage(
            (mean.T * weights) @ mean,
            explained,
            by_set[:, 0],
            weights @ counts - by_set[:, 1:].sum(axis=1),
        )

    @cached_property
    def _sketch(self) -> Sketch:
        first, end = self.rows.spans[:, 0].T
        size = int(self.rows.columns["first_fixed"][0, MEAN])
        return Sketch.of(self.rows.design.copy(), size, end - first, np.ones(len(first)), np.inf)

    def information_change(self, point: Point, state: BlockState, cov: Array) -> InformationChange:
        if not self.rows.has_row_wise_sd:
            return from_groups(self.rows, point, self._sketch._replace(weights=state.weights), cov)
        assert not self.rows.n_effects
        weights = np.repeat(state.weights, np.diff(self.rows.spans[:, 0])[:, 0])
        return without_effects(self.rows, point, weights, cov)

    def with_one_mode(self, state: BlockState) -> tuple[Block, BlockState]:
        if self._in_one_set is None:
            return self, state
        block = self._in_one_set()
        return block, block.start(state.weights)

    def at_mode(self, natural: Array, state: BlockState) -> AtMode:
        units = self._placed(natural, Scheme(), state.guesses).units
        layout = units.layout
        size = self.rows.n_effects
        sizes = np.diff(self.rows.spans[:, 0])[:, 0]
        contributions = np.repeat(np.arange(len(sizes)), sizes)
        modes = np.repeat(units.placement.frames[:, 1:, 0], sizes * layout.n_random, axis=0)
        predictors = stacked_fixed_parts(layout) + np.einsum("jk,jk->j", stacked_loadings(layout), modes)
        structure = Structure([contributions], [size]) if size else None
        return AtMode(structure, np.arange(size), contributions, *slopes_and_curvatures(layout, predictors))

    def valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        return self._placed(natural, scheme, state.guesses).values

    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        integrals = self._placed(natural, scheme, state.guesses)
        if scheme.moving and self.rank:
            return integrals.moving_derivatives(state.rungs)
        if not self.serial_terms:
            return integrals.derivatives(state.rungs, state.weights)
        if self.rows.n_effects or len(self.rows.sets) > 1:
            found, moments = integrals.derivatives_and_moments(state.rungs, state.weights)
        else:
            found = integrals.derivatives(state.rungs, state.weights)
            moments = np.ones((len(state.rungs), 1, 1))
        assert found.hessian is not None
        for terms in self.serial_terms:
            own = self.rows.change_elements(terms.index_of_set)
            found.hessian[np.ix_(own, own)] += terms.missing_hessian(
                natural, integrals.units.layout, state.weights, moments
            )
        return found

    def posteriors(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Posterior]:
        return [Posterior.from_moments(self._placed(natural, scheme, state.guesses).moments(state.rungs))]

    @property
    def unit_contributions(self) -> Indices:
        each = np.arange(len(self.contributions.sign))
        return each if self._mixture is None else self._mixture.per_item(each)

    def unit_shares(self, natural: Array, scheme: Scheme, state: BlockState) -> tuple[Array, Indices]:
        """Each unit's share of its contribution, and its group in `row_clouds`."""
        each = np.arange(len(self.rows.spans))
        if self._mixture is None:
            return np.ones(len(each)), each
        return self._placed(natural, scheme, state.guesses).shares(state.rungs), each

    def clouds(self, natural: Array, scheme: Scheme, state: BlockState) -> Iterator[Cloud]:
        integrals = self._placed(natural, scheme, state.guesses)
        return integrals.units.clouds(integrals.rules(state.rungs))

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        (unit,) = groups
        return row_clouds(self.clouds(natural, scheme, state), unit, loadings)

    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws:
        sample = Scheme(Request("qmc", _DRAWN_FROM * max(self.rank, 1)))
        units = self._placed(natural, sample, None).units
        n_units = len(self.rows.spans)
        rules = list(sample.assign(self.rank, np.zeros(n_units, dtype=np.int64)))
        z = np.empty((n_units, count, self.rows.n_effects))
        for cloud in units.clouds(rules):
            z[cloud.units] = cloud.draw(rng, count)
        if self._mixture is None:
            return Draws([z], z, np.broadcast_to(np.arange(n_units)[:, None], (n_units, count)))
        shares = self._mixture.log_totals(units.log_integrals(rules)).shares
        chosen = pick(shares, self._mixture.bounds, rng, count)
        return Draws([z[chosen, np.arange(count)]], z, chosen)
