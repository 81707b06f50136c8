"""A block with one level of random effects, or none."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import AtMode, Block, Derivatives, Mixture, Shrinkage, State, Terms
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.information import (
    InformationChange,
    fixed_entries,
    from_entries,
    from_groups,
    in_log_sd,
)
from jointmix.likelihood.kernels.compiling import PREDICTOR
from jointmix.likelihood.kernels.lanes import WIDTH, aligned
from jointmix.likelihood.kernels.layout import evaluate_rows
from jointmix.likelihood.moving import score_corrections
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Cloud, Draws, Posterior, RowCloud, pick, row_clouds
from jointmix.likelihood.row_sets import MEAN, RowSet
from jointmix.likelihood.rows import Rows, loadings_of
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.sketch import Sketch
from jointmix.likelihood.sparse import Structure
from jointmix.likelihood.units import Units, identity_frames, most_rows

# A direction whose loadings are this small, next to the largest, is one that no row sees.
_UNSEEN = 1e-7
# Draws are resampled from this many Sobol points for each direction.
_DRAWN_FROM = 512


class FlatBlock(Block):
    """Without a mixture, each term is one unit."""

    def __init__(
        self,
        row_sets: Sequence[RowSet],
        n_effects: int,
        terms: Terms,
        generic: Array,
        mixture: Mixture | None = None,
    ) -> None:
        self.rows, self.terms, self._mixture = Rows(row_sets, n_effects), terms, mixture
        spans = self.rows.spans if mixture is None else self.rows.spans[mixture.bounds[:-1]]
        self.log_sd_totals = self.rows.log_sd_totals(spans)
        self._most_rows = most_rows(self.rows.spans, self.rows.n_gaussian)
        others = self.rows.columns[self.rows.n_gaussian :]
        self.rank = min(n_effects, int((others["first_fixed"] - others["first"]).sum()))
        if self.rank > 2 or 1 < self.rank < n_effects:
            # At generic parameters the rank is that of the designs; at the estimates it could be less.
            strengths = self._units(generic).rotate()
            self.rank = int((strengths > _UNSEEN * strengths[:, :1]).sum(axis=1).max())
        if not self.rows.peaked:
            self.n_outer = min(self.rank, int((others["first_fixed"] - others["first"])[:, 1:].sum()))

    def _units(self, natural: Array) -> Units:
        frames = identity_frames(len(self.rows.spans), self.rows.n_effects)
        return Units(self.rows.layout(natural), frames, self.rank, self._most_rows)

    def _placed(
        self, natural: Array, scheme: Scheme, guesses: tuple[Array, ...]
    ) -> tuple[Units, tuple[Array, ...]]:
        units = self._units(natural)
        if self.rows.n_gaussian:
            units.condition()
        if 0 < scheme.outer < self.rank:
            units.rotate(scheme.outer)
            return units, (
                units.adapt_given_outer(scheme.outer, guesses[0] if guesses else None, scheme.mode_tolerance),
            )
        # The ladder wants the strongest directions first. An intercept and a slope come that way.
        n_sources = self.rows.sets["n_random"][self.rows.n_gaussian :].sum()
        unordered = self.rank > 2 or (self.rank == 2 and n_sources > 1)
        if 0 < self.rank < self.rows.n_effects or (unordered and scheme.automatic):
            units.rotate()
        if self.rank == 0 or not scheme.request.adapted:
            return units, ()
        return units, (units.adapt(guesses[0] if guesses else None, scheme.mode_tolerance),)

    def _per_unit(self, values: Array) -> Array:
        return values if self._mixture is None else self._mixture.per_item(values)

    def strengths(self, natural: Array) -> Array:
        units = self._units(natural)
        if self.rows.n_gaussian:
            units.condition()
        return np.asarray(np.quantile(units.rotate(self.n_outer), 0.9, axis=0))

    def farthest_peaks(self, natural: Array, scheme: Scheme, state: State) -> Array:
        if not self.rows.peaked:
            return super().farthest_peaks(natural, scheme, state)
        units, _ = self._placed(natural, scheme, state.guesses)
        by_unit = np.max([units.farthest_peaks(index) for index in self.rows.peaked], axis=0)
        return np.asarray(
            by_unit if self._mixture is None else np.maximum.reduceat(by_unit, self._mixture.bounds[:-1])
        )

    def shrinkage(self, natural: Array, state: State) -> Shrinkage:
        units, weights = self._units(natural), state.weights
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

    def information_change(self, point: Point, state: State, cov: Array) -> InformationChange:
        if not self.rows.has_row_wise_sd:
            return from_groups(self.rows, point, self._sketch._replace(weights=state.weights), cov)
        assert not self.rows.n_effects
        columns = (
            self.rows.layout(point.natural).design[self.rows.entries["column"][fixed_entries(self.rows)]].T
        )
        weights = np.repeat(state.weights, np.diff(self.rows.spans[:, 0])[:, 0])
        return from_entries(self.rows, point, in_log_sd(self.rows, columns, weights), len(cov))

    def at_mode(self, natural: Array, state: State) -> AtMode:
        units, _ = self._placed(natural, Scheme(), state.guesses)
        layout = units.layout
        size = self.rows.n_effects
        sizes = np.diff(self.rows.spans[:, 0])[:, 0]
        terms = np.repeat(np.arange(len(sizes)), sizes)
        modes = np.repeat(units.placement.frames[:, 1:, 0], sizes, axis=0)
        predictors = [
            layout.given[PREDICTOR + place] + np.einsum("jk,jk->j", loadings_of(layout, 0, place), modes)
            for place in range(layout.n_random)
        ]
        structure = Structure([terms], [size]) if size else None
        if layout.n_gaussian:
            return AtMode(structure, np.arange(size), terms, -predictors[MEAN], np.ones(len(terms)))
        cells = aligned(n_channels(int(layout.sets["n_predictors"][0])), len(terms), WIDTH)
        cells[: layout.n_random] = np.array(predictors)[:, :, None]
        evaluate_rows(layout.sets["kernel"][0], layout.given, cells, layout.n_random)
        return AtMode.of(structure, np.arange(size), terms, cells[:, :, 0])

    def valuer(self, natural: Array, scheme: Scheme, state: State) -> Callable[[Array], Array]:
        units, _ = self._placed(natural, scheme, state.guesses)

        def values(levels: Array) -> Array:
            found = units.log_integrals(scheme.assign(self.rank, self._per_unit(levels)))
            return found if self._mixture is None else self._mixture.log_totals(found)[0]

        return values

    def entry_derivatives(self, natural: Array, scheme: Scheme, state: State) -> Derivatives:
        units, guesses = self._placed(natural, scheme, state.guesses)
        levels, weights, mixture = self._per_unit(state.levels), self._per_unit(state.weights), self._mixture
        moving = scheme.moving and self.rank > 0
        if mixture is not None and not moving:
            # The kernel adds up Hessians as it goes, so it needs each unit's share beforehand.
            shared = np.where(mixture.per_item(np.diff(mixture.bounds)) > 1, levels, -1)
            weights = weights * mixture.log_totals(units.log_integrals(scheme.assign(self.rank, shared)))[1]
        sums = units.derivatives(scheme.assign(self.rank, levels), None if moving else weights, moving)
        values, scores, hessian = sums.log_integrals, sums.scores, sums.hessian
        if moving:
            scores = scores + score_corrections(units, sums)
        if mixture is not None:
            values, shares = mixture.log_totals(values)
            scores, spread = mixture.scores(scores, shares, weights)
            hessian = hessian if moving else hessian + spread
        return Derivatives(values, scores, None if moving else hessian, guesses, not moving)

    def posteriors(self, natural: Array, scheme: Scheme, state: State) -> list[Posterior]:
        units, _ = self._placed(natural, scheme, state.guesses)
        sums = units.derivatives(scheme.assign(self.rank, self._per_unit(state.levels)), None, moments=True)
        moments = sums.moments[:, : 1 + self.rows.n_effects, : 1 + self.rows.n_effects]
        if self._mixture is not None:
            moments = self._mixture.average(moments, self._mixture.log_totals(sums.log_integrals)[1])
        return [Posterior.from_moments(moments)]

    def unit_shares(self, natural: Array, scheme: Scheme, state: State) -> Array:
        """Each unit's share of its term."""
        if self._mixture is None:
            return np.ones(len(self.rows.spans))
        rules = scheme.assign(self.rank, self._per_unit(state.levels))
        return self._mixture.log_totals(self._placed(natural, scheme, state.guesses)[0].log_integrals(rules))[
            1
        ]

    def clouds(self, natural: Array, scheme: Scheme, state: State) -> Iterator[Cloud]:
        return self._placed(natural, scheme, state.guesses)[0].clouds(
            scheme.assign(self.rank, self._per_unit(state.levels))
        )

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: State, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        (unit,) = groups
        return row_clouds(self.clouds(natural, scheme, state), unit, loadings)

    def draws(
        self, natural: Array, scheme: Scheme, state: State, rng: np.random.Generator, count: int
    ) -> Draws:
        sample = Scheme(Request("qmc", _DRAWN_FROM * max(self.rank, 1)))
        units, _ = self._placed(natural, sample, ())
        n_units = len(self.rows.spans)
        rules = list(sample.assign(self.rank, np.zeros(n_units, dtype=np.int64)))
        z = np.empty((n_units, count, self.rows.n_effects))
        for cloud in units.clouds(rules):
            z[cloud.units] = cloud.draw(rng, count)
        if self._mixture is None:
            return Draws([z], z, np.broadcast_to(np.arange(n_units)[:, None], (n_units, count)))
        shares = self._mixture.log_totals(units.log_integrals(rules))[1]
        chosen = pick(shares, self._mixture.bounds, rng, count)
        return Draws([z[chosen, np.arange(count)]], z, chosen)
