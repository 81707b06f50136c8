"""One pass of the kernels over a set of integrals: condition, rotate, adapt, sum."""

from collections.abc import Iterable, Iterator

import numpy as np

from jointmix.arrays import Array, Indices, expand
from jointmix.integration.rules import Rule
from jointmix.interrupts import check_stop
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.indexing import Kinds
from jointmix.likelihood.kernels.directions import rotate_frames
from jointmix.likelihood.kernels.families import PREDICTOR, RESPONSE
from jointmix.likelihood.kernels.gaussian import (
    add_gaussian_curvature,
    add_hidden_directions,
    condition,
    fill_gaussian_pulls,
)
from jointmix.likelihood.kernels.lanes import WIDTH, aligned, padded
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.kernels.modes import STEP_LENGTHS, ModeScratch, adapt_frames
from jointmix.likelihood.kernels.placing import place_nodes
from jointmix.likelihood.kernels.sums import Placement, Sums, SumScratch, add_row_curvature, sum_nodes
from jointmix.likelihood.nodes import Nodes, outer_nodes, packed
from jointmix.likelihood.posterior import Cloud
from jointmix.likelihood.rows import loadings_of

# A tile of 15 cache lines keeps the rows of the scratch out of each other's cache sets.
_LONGEST_TILE = 120
_MOST_CELLS = 2**19
_CELLS_A_CALL = 20_000_000
_MOMENTS_AT_ONCE = 2**24
_PRIOR_REACH = 10.0
# In standard deviations: how far a posterior reaches, and a mild shift of it.
_POSTERIOR_REACH, _MILD_SHIFT = 6.0, 1.0
_MILD_LOG_RATIO = 0.25
# Units with nodes of their own are taken so few at a time that those stay in the cache.
_OWN_NODES_AT_ONCE = 50_000
# Given the outer directions, one Newton step from within a standard deviation is near enough.
_INNER_TOLERANCE = 0.99


def prior_frames(n_units: int, n_pinned: int, n_free: int) -> Array:
    """With a direction for each free effect. The pinned effects come before those, and are at zero."""
    frames = np.empty((n_units, 1 + n_pinned + n_free, 1 + n_free))
    frames[:] = np.eye(*frames.shape[1:], -n_pinned)
    frames[:, : 1 + n_pinned, 0] = np.eye(1, 1 + n_pinned)
    return frames


def most_rows(spans: Array, n_gaussian: int) -> tuple[int, int]:
    """The most Gaussian rows, and the most other rows, of any unit."""
    counts = (spans[:, :, 1] - spans[:, :, 0]).T
    gaussian = counts[:n_gaussian].sum(axis=0)
    other = counts[n_gaussian:].sum(axis=0)
    return int(gaussian.max(initial=1)), int(other.max(initial=1))


def _add_fixed_curvature(layout: Layout, weights: Array, hessian: Array) -> None:
    """What `add_gaussian_curvature` does, for one set with no effects, whose units can share one product."""
    first, end = layout.spans[:, 0].T
    unit, place = expand(end - first)
    columns = layout.design[:, first[unit] + place][layout.elements["column"]]
    hessian[:, : len(hessian)] -= (1 + layout.elements["predictor"][:, None]) * (
        (columns * weights[unit]) @ columns.T
    )


class Units:
    """Integrals at given coefficients, of which the first `rank` directions need nodes."""

    def __init__(self, layout: Layout, frames: Array, rank: int, rows: tuple[int, int]) -> None:
        self.layout, self.rank = layout, rank
        # Room for a whole vector after the last row.
        self._gaussian_rows, self._other_rows = (count + WIDTH for count in rows)
        self._n_loadings = self._other_rows * layout.n_random
        self._channels = n_channels(int(layout.sets["n_predictors"].max()))
        self._cell_channels = max(self._channels, int(layout.sets["n_given"].max()))
        priors = np.empty((len(frames), rank, 1 + rank))
        priors[:] = np.eye(rank, 1 + rank, 1)
        self._n_outer = 0
        self._most_rows = rows
        self.placement = Placement(frames, priors, np.zeros(len(frames)))

    def condition(self) -> None:
        frames, _, log_scales = self.placement
        size = frames.shape[2] - 1
        scratch = np.empty((1 + size, self._gaussian_rows)), np.empty((size, size)), np.empty(size)
        condition(self.layout, frames, log_scales, *scratch)

    def rotate(self, n_outer: int = 0) -> Array:
        """Put the directions that the rows see first, and give their strengths. The outer ones lead."""
        frames = self.placement.frames
        strengths = np.empty((len(frames), self.rank))
        width = frames.shape[2]
        rotate_frames(
            self.layout, frames, n_outer, strengths, np.empty((width, self._n_loadings)), np.empty(width)
        )
        return strengths

    def adapt_given_outer(self, n_outer: int, guesses: Array | None, tolerance: float) -> Array:
        """Where a dispersion is random, the scale of the other directions changes with it: a funnel.

        So only the leading `n_outer` directions are adapted now, and the others at each node of those.
        """
        frames, _, log_scales = self.placement
        seen = frames[:, :, 1 : 1 + self.rank]
        # With the outer directions last, their part of the triangular root is their marginal one.
        seen[:] = np.roll(seen, -n_outer, axis=2)
        joint = Units(self.layout, frames.copy(), self.rank, self._most_rows)
        modes = joint.adapt(guesses, tolerance)
        self._n_outer = n_outer
        self._joint = joint.placement.priors
        # A failure there must show in the result.
        log_scales += 0.0 * joint.placement.log_scales
        return modes

    def _own_nodes(self, layout: Layout, frames: Array, joint: Array, rule: Rule) -> Nodes:
        """For the units that have these spans, frames and joint adaptations."""
        n_inner = self.rank - self._n_outer
        standard, parent = outer_nodes(rule, self._n_outer)
        # (units, outer nodes, rank): where the joint normal approximation has each outer node's centre.
        centres = joint[:, None, :, 0] + standard @ joint[:, :, 1 + n_inner :].transpose(0, 2, 1)
        outer = np.ascontiguousarray(centres[:, :, n_inner:])
        pinned = np.repeat(frames[:, None, :, : 1 + n_inner], len(standard), axis=1)
        pinned[..., 0] += outer @ frames[:, :, 1 + n_inner : 1 + self.rank].transpose(0, 2, 1)
        spans = np.repeat(layout.spans, len(standard), axis=0)
        given = Units(
            layout._replace(spans=spans), pinned.reshape(-1, *pinned.shape[2:]), n_inner, self._most_rows
        )
        given.adapt(centres[:, :, :n_inner].reshape(-1, n_inner), _INNER_TOLERANCE)
        inner = given.placement.priors.reshape(*outer.shape[:2], n_inner, 1 + n_inner)
        log_scales = given.placement.log_scales.reshape(outer.shape[:2])
        # Far out, where rounding hides the mode, a node has no weight anyway.
        if (lost := np.isnan(log_scales)).any():
            inner[lost] = 0.0
            log_scales[lost] = -np.inf
        log_scales += np.log(joint[:, n_inner:, 1 + n_inner :].diagonal(axis1=1, axis2=2)).sum(axis=1)[
            :, None
        ]
        shared = packed(rule)
        own = Nodes(*(aligned(len(frames), *part.shape[1:]) for part in shared))
        place_nodes(shared.points[0], shared.log_volumes[0], parent, outer, inner, log_scales, *own)
        return own

    def _nodes_of(self, rule: Rule, units: Indices) -> Nodes:
        if not self._n_outer:
            return packed(rule)
        layout = self.layout._replace(spans=self.layout.spans[units])
        return self._own_nodes(layout, self.placement.frames[units], self._joint[units], rule)

    def adapt(self, guesses: Array | None, tolerance: float) -> Array:
        """Centre and scale the nodes. The modes that come back are good guesses for a nearby point."""
        rank = self.rank
        rows = self._other_rows
        priors = self.placement.priors
        if guesses is not None and guesses.shape == priors.shape[:2]:
            priors[:, :, 0] = guesses
        scratch = ModeScratch(
            STEP_LENGTHS,
            np.empty((1 + rank, self._n_loadings)),
            aligned(self._cell_channels, rows, WIDTH),
            np.empty((1 + rank, WIDTH)),
            np.empty((rank, rank)),
            np.empty(rank),
            np.empty(rank),
        )
        adapt_frames(self.layout, *self.placement, tolerance, scratch)
        return priors[:, :, 0].copy()

    def farthest_peaks(self, index: int) -> Array:
        """By unit: the farthest, in adapted coordinates, that a row of this set is from its response."""
        layout = self.layout
        frames = self.placement.frames
        first, end = layout.spans[:, index].T
        unit, position = expand(end - first)
        rows = first[unit] + position
        on_prior = loadings_of(layout, index, 0)[rows - layout.sets["first_row"][index]]
        loadings = np.einsum("jq,jqk->jk", on_prior, frames[unit, 1:])
        gaps = np.abs(layout.given[RESPONSE, rows] - layout.given[PREDICTOR, rows] - loadings[:, 0])
        # The prior leaves no mass to a peak that is far out in it.
        reachable = gaps < _PRIOR_REACH * np.linalg.norm(on_prior, axis=1)
        farthest = np.zeros(len(frames))
        np.maximum.at(farthest, unit[reachable], (gaps / np.linalg.norm(loadings[:, 1:], axis=1))[reachable])
        return farthest

    def reach_of(self, without: "Units") -> Array:
        """By unit: how far, in adapted coordinates, the posterior reaches `without` some of the rows.

        Those rows could make a mode anywhere there. It is zero where they hardly move or reshape this one.
        """
        mine, theirs = (one.placement.frames[:, 1:] for one in (self, without))
        usable = np.isfinite(mine).all(axis=(1, 2)) & np.isfinite(theirs).all(axis=(1, 2))
        inverse = np.linalg.pinv(mine[usable, :, 1:])
        ratios = np.linalg.svd(inverse @ theirs[usable, :, 1:], compute_uv=False)
        shifts = np.linalg.norm(inverse @ (theirs - mine)[usable, :, :1], axis=(1, 2))
        mild = (np.abs(np.log(ratios)).max(axis=1) < _MILD_LOG_RATIO) & (shifts < _MILD_SHIFT)
        found = np.zeros(len(mine))
        found[usable] = np.where(mild, 0.0, shifts + _POSTERIOR_REACH * ratios[:, 0])
        return found

    def _values(self, rules: Iterable[tuple[Rule, Array]], node_weights: Array) -> Array:
        matrix = np.empty((0, 0))
        cube = np.empty((0, 0, 0))
        no_kinds = np.empty(0, dtype=np.int64)
        log_integrals = np.zeros(len(self.placement.frames))
        sums = Sums(log_integrals, matrix, cube, cube, no_kinds, np.empty(0), cube, node_weights, cube)
        self._sum(self.layout, rules, self.placement, sums, 0)
        return sums.log_integrals

    def log_integrals(self, rules: Iterable[tuple[Rule, Array]]) -> Array:
        """Zero for units that have no rule."""
        return self._values(rules, np.empty((0, 0)))

    def clouds(self, rules: Iterable[tuple[Rule, Array]]) -> Iterator[Cloud]:
        """The units' posteriors, a manageable number at a time."""
        for rule, units in rules:
            count = len(rule.nodes)
            step = 1 + _MOST_CELLS // count
            for start in range(0, len(units), step):
                some = units[start : start + step]
                weights = np.empty((len(some), padded(count)))
                self._values([(rule, some)], weights)
                shares = weights[:, :count] / weights.sum(axis=1, keepdims=True)
                points = self._nodes_of(rule, some).points[:, 1:, :count]
                own = np.broadcast_to(points, (len(some), *points.shape[1:]))
                yield Cloud(some, self.placement.frames[some, 1:], own, shares)

    def gaussian_pulls(self, placement: Placement) -> Array:
        layout, (n_units, _, width) = self.layout, placement.frames.shape
        pulls = np.empty((n_units, int(layout.sets["end_column"][: layout.n_gaussian].max(initial=0)), width))
        if layout.n_gaussian:
            fill_gaussian_pulls(
                layout,
                placement.frames,
                pulls,
                np.empty((width, self._gaussian_rows)),
            )
        return pulls

    def derivatives(
        self,
        rules: Iterable[tuple[Rule, Array]],
        kinds: Kinds,
        weights: Array | None,
        moments: bool = False,
        placement: Placement | None = None,
    ) -> Sums:
        """Scores; with `weights`, each kind's Hessian as a lower triangle; if asked, E (ω, pulls) ωᵀ."""
        layout, placement = self.layout, placement or self.placement
        n_units, n_effects, width = placement.frames.shape
        n_elements = len(layout.elements)
        n_features = n_effects + len(layout.coefficients)
        hidden = width > 1 + self.rank
        n_moments = n_features if hidden or moments else n_effects * (layout.n_gaussian > 0)
        n_hessian = n_elements * (weights is not None)
        n_rows = layout.design.shape[1] - int(layout.sets["end_row"][: layout.n_gaussian].max(initial=0))
        n_pairs = n_effects * (n_effects + 1) // 2 * (n_hessian > 0)
        roomy = np.zeros((kinds.n_kinds, n_hessian, padded(n_hessian)))
        sums = Sums(
            np.zeros(n_units),
            np.zeros((n_units, n_elements)),
            np.empty((0, 0, 0)),
            roomy,
            kinds.of_units,
            np.zeros(n_units) if weights is None else weights,
            self.gaussian_pulls(placement),
            np.empty((0, 0)),
            np.zeros((self._channels - 2, n_pairs, n_rows + WIDTH)),
        )
        # The moments grow with the square of the columns, so a wide design takes a few units at a time.
        step = 1 + _MOMENTS_AT_ONCE // max(n_moments, 1) ** 2
        rules = list(rules)
        kept = []
        for start in range(0, max(n_units, 1), step):
            found = self._add_some(slice(start, start + step), rules, placement, sums, n_moments)
            kept.append(found[:, :, : n_effects * moments].copy())
        if n_rows and n_hessian:
            add_row_curvature(layout, n_effects, sums.row_moments, kinds.of_rows, roomy)
        return sums._replace(hessian=roomy[:, :, :n_hessian], moments=np.concatenate(kept))

    def _add_some(
        self, some: slice, rules: list[tuple[Rule, Array]], placement: Placement, sums: Sums, n_moments: int
    ) -> Array:
        """Add these units to `sums`, and give their moments."""
        layout = self.layout._replace(spans=self.layout.spans[some])
        placement = Placement(*(part[some] for part in placement))
        n_units, n_effects, width = placement.frames.shape
        sums = sums._replace(
            log_integrals=sums.log_integrals[some],
            scores=sums.scores[some],
            moments=np.zeros((n_units, n_moments, n_moments)),
            kinds=sums.kinds[some],
            weights=sums.weights[some],
            gaussian_pulls=sums.gaussian_pulls[some],
        )
        if n_units < len(self.layout.spans):
            rules = [(rule, at[(some.start <= at) & (at < some.stop)] - some.start) for rule, at in rules]
        self._sum(layout, rules, placement, sums, some.start)
        if width > 1 + self.rank:
            scratch = np.zeros((n_moments,) * 2), np.zeros((1 + n_effects, 4, padded(len(layout.elements))))
            inputs = (layout.elements, placement.frames, sums.gaussian_pulls, sums.moments, self.rank)
            add_hidden_directions(*inputs, sums.weights, sums.scores, sums.kinds, sums.hessian, *scratch)
        if layout.n_gaussian and sums.hessian.size and n_effects == 1 and len(layout.sets) == 1:
            _add_fixed_curvature(layout, sums.weights, sums.hessian[0])
        elif layout.n_gaussian and sums.hessian.size:
            gram = np.empty((len(layout.design),) * 2)
            add_gaussian_curvature(layout, sums.moments, sums.weights, sums.kinds, sums.hessian, gram)
        return sums.moments

    def _sum(
        self,
        layout: Layout,
        rules: Iterable[tuple[Rule, Array]],
        placement: Placement,
        sums: Sums,
        first: int,
    ) -> None:
        """Over the units from `first` on, which the layout, rules and placement count from there."""
        rows, n_effects = self._other_rows, placement.frames.shape[1]
        n_features = (n_effects + len(layout.coefficients)) * (len(sums.scores) > 0)
        n_pairs = sums.row_moments.shape[1]
        n_spare = max(n_features, n_pairs, sums.hessian.shape[1], self.rank)
        loadings = np.empty((1 + self.rank, self._n_loadings))
        row_moments = np.empty((self._channels, n_pairs, rows))
        mean_rows = WIDTH + layout.design.shape[1] / max(len(self.layout.spans), 1)
        for rule, units in rules:
            count = padded(len(rule.nodes))
            tile = min(count, _LONGEST_TILE, padded(1 + _MOST_CELLS // (rows * self._cell_channels)))
            long = aligned(3 + n_features, count)
            short = aligned(self._cell_channels * rows + 2 * n_spare, tile)
            cells = short[2 * n_spare :].reshape(self._cell_channels, rows, tile)
            scratch = SumScratch(
                loadings,
                cells,
                long[:3],
                long[3:],
                row_moments,
                short[:n_spare],
                short[n_spare : 2 * n_spare],
            )
            # A kernel cannot be interrupted. Node weights are asked for a few units at a time anyway.
            step = _OWN_NODES_AT_ONCE // count if self._n_outer else int(_CELLS_A_CALL / (count * mean_rows))
            step = len(units) if sums.node_weights.size else step
            for start in range(0, len(units), step + 1):
                check_stop()
                some = units[start : start + step + 1]
                sum_nodes(layout, placement, some, *self._nodes_of(rule, first + some), sums, scratch)
