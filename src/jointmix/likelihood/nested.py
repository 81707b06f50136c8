"""Levels of grouping above a flat block, by quadrature at each.

At each node of a group, its children are independent integrals with the outer effects pinned. The children
of the last outer level, the *leaves*, are the contributions of the inner block.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of, expand, group_sums
from jointmix.integration.adaptation import Adaptation, adapt
from jointmix.integration.rules import Rule, gauss_hermite
from jointmix.likelihood.block import Block, BlockState, Contributions, Derivatives, Mixture
from jointmix.likelihood.flat import FlatBlock, Pinned
from jointmix.likelihood.integrals import Integrals
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.rows import LogSd
from jointmix.likelihood.scheme import Scheme

# In posterior SDs. Outer modes need only be near, and differences over half an SD ignore the inner noise.
_SPACING = 0.5
_TOLERANCE = 0.1
_INNER_TOLERANCE = 1e-3
# A coarse rule depends on where it is centred, and its information comes from differences of its score.
_COARSE_TOLERANCE = 1e-4
# A node with less than this share of its contribution adds nothing to the derivatives.
_NO_SHARE = 1e-14
_LEAVES_AT_ONCE = 20_000
# Three nodes can give a group's value, but not its information.
_FEWEST_NODES = 4


class OuterLevel:
    """`parents` has the group of each child: of each group of the next level, or of each leaf."""

    def __init__(self, n_effects: int, parents: Indices) -> None:
        self.n_effects = n_effects
        self.parents = parents
        self.n_groups = int(parents.max()) + 1
        self._children = np.argsort(parents, kind="stable")
        self._counts = np.bincount(parents)
        self._bounds = bounds_of(self._counts)

    def below(self, above: Pinned, group: Indices, points: Array) -> "_Children":
        """At some nodes: each has a `group` among those `above`, and a point (nodes, effects)."""
        members = above.members[group]
        node, position = expand(self._counts[members])
        effects = np.concatenate([above.effects[group], points], axis=1)
        return _Children(Pinned(self._children[self._bounds[members][node] + position], effects[node]), node)


class _Children(NamedTuple):
    pinned: Pinned
    #: The node that each hangs from.
    node: Indices


class _Layer(NamedTuple):
    """The nodes of some groups at one depth."""

    groups: Indices
    points: Array  # (groups × nodes, effects)
    mixture: Mixture
    children: _Children

    def sums(self, by_child: Array) -> Array:
        """By node."""
        return group_sums(by_child, self.children.node, len(self.points))


class Outermost(NamedTuple):
    """By contribution: its effects' posterior at some natural parameters, and the slopes of its mean."""

    natural: Array
    mean: Array
    cov: Array
    slopes: Array  # (contributions, effects, natural parameters)


class _Guesses(NamedTuple):
    outer: list[Adaptation]  # by depth
    inner_modes: Array  # (the inner block's units, its rank)
    #: Where the outermost groups were adapted, and how closely.
    natural: Array = np.zeros(0)
    tolerance: float = np.inf
    outermost: Outermost | None = None


def outermost_in(state: BlockState) -> Outermost:
    """As the latest pass of a nested block found it."""
    found: Outermost = state.guesses.outermost
    return found


def outer_rule(scheme: Scheme, dimension: int, rung: int) -> Rule:
    """Each node costs a whole pass over the leaves, so the ladder has one more rung at its foot."""
    if not scheme.automatic:
        return scheme.rule(dimension, rung)
    if not rung:
        return gauss_hermite((_FEWEST_NODES,) * dimension)
    return Scheme(wide=scheme.wide).rule(dimension, rung - 1)


class NestedBlock(Block):
    """The effects of `levels`, outermost first, are those that `inner` has pinned, in that order.

    `contributions` are the outermost groups; the leaves' constants are added to theirs.
    Every sign is the one in the likelihood, so a negative leaf divides a positive group's integrand and
    multiplies a negative group's.
    `at_once` builds the same rows as a block for Laplace's method, which has the levels' joint covariance.
    A contribution's rung is that of its outer levels. Each leaf's leads it by a number of its own.
    """

    def __init__(
        self,
        inner: FlatBlock,
        levels: Sequence[OuterLevel],
        contributions: Contributions,
        at_once: Callable[[], LaplaceBlock] | None = None,
    ) -> None:
        self.inner = inner
        self.levels = levels
        self.rows = inner.rows
        self.rank = inner.n_pinned + inner.rank
        self._at_once = at_once
        roots = np.arange(len(inner.contributions.sign))
        for level in reversed(levels):
            roots = level.parents[roots]
        #: By leaf: its contribution, and its power in that one's integrand.
        self.roots: Indices = roots
        self.powers = inner.contributions.sign * contributions.sign[roots]
        #: By contribution.
        self.n_leaves = np.bincount(roots)

        def totals(by_leaf: Array) -> Array:
            return group_sums((by_leaf.T * self.powers).T, roots, len(contributions.sign))

        self.contributions = contributions._replace(
            constant=contributions.constant + totals(inner.contributions.constant)
        )
        self.log_sd_totals = [LogSd(totals(one.design), one.parameters) for one in inner.log_sd_totals]

    @property
    def unit_contributions(self) -> Indices:
        return self.roots[self.inner.unit_contributions]

    def leaf_rungs(self, state: BlockState) -> Indices:
        return np.asarray(state.rungs[self.roots] + state.leaf_leads)

    def finest_rungs(self, state: BlockState) -> Indices:
        found = state.rungs - 1
        np.maximum.at(found, self.roots, self.leaf_rungs(state))
        return found

    def strengths(self, natural: Array) -> Array:
        """The outer directions count as weak, since they start with few nodes."""
        return np.append(self.inner.strengths(natural), np.zeros(self.inner.n_pinned))

    def inner_scheme(self, scheme: Scheme) -> Scheme:
        if not scheme.automatic:
            return scheme
        strong = (
            scheme.strong + self.inner.n_outer
            if self.inner.rank - self.inner.n_outer > 2
            else self.inner.rank
        )
        return replace(scheme, strong=strong, outer=self.inner.n_outer)

    def valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        walk = Walk(self, natural, scheme, state)

        def values(rungs: Array) -> Array:
            found = np.zeros(len(rungs))
            for tree in self._trees(walk, state._replace(rungs=rungs)):
                found[tree.roots] = tree.values
            return found

        return values

    def _trees(self, walk: "Walk", state: BlockState) -> Iterator["_Tree"]:
        return walk.trees(state.rungs, self.leaf_rungs(state))

    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        walk = Walk(self, natural, scheme, state)
        n_elements = self.rows.n_elements
        size = self.levels[0].n_effects
        values = np.zeros(len(state.rungs))
        scores = np.zeros((len(values), n_elements))
        hessian = np.zeros((n_elements, n_elements))
        row_moments: Any = None
        means, covs = np.zeros((len(values), size)), np.zeros((len(values), size, size))
        slopes = np.zeros((len(values), size, n_elements))
        for tree in self._trees(walk, state):
            found, slopes[tree.roots] = tree.derivatives(state.weights[tree.roots])
            values[tree.roots], scores[tree.roots] = found.values, found.scores
            means[tree.roots], covs[tree.roots] = tree.posterior()
            assert found.hessian is not None
            hessian += found.hessian
            row_moments = found.row_moments if row_moments is None else row_moments + found.row_moments
        outermost = Outermost(natural, means, covs, slopes @ self.rows.natural_jacobian(natural))
        guesses = walk.guesses._replace(outermost=outermost)
        return Derivatives(values, scores, hessian, guesses, not scheme.moving, row_moments=row_moments)

    def moments(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Array]:
        """Of (1, z): for each outer level its own effects', and for the leaves those of all."""
        of_leaves = np.zeros((len(self.powers), 1 + self.rows.n_effects, 1 + self.rows.n_effects))
        by_depth = [np.zeros((one.n_groups, 1 + one.n_effects, 1 + one.n_effects)) for one in self.levels]
        for tree in self._trees(Walk(self, natural, scheme, state), state):
            weights = tree.weights(np.ones(len(tree.roots)))
            for total, layer, by_node in zip(by_depth, tree.layers, weights.nodes, strict=True):
                points = np.column_stack([np.ones(len(by_node)), layer.points])
                moments = by_node[:, None, None] * points[:, :, None] * points[:, None, :]
                total += group_sums(moments, layer.mixture.per_item(layer.groups), len(total))
            moments = tree.integrals.moments(tree.leaf_rungs)
            of_leaves += group_sums(weights.leaves[:, None, None] * moments, tree.leaves, len(of_leaves))
        return [*by_depth, of_leaves]

    def posteriors(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Posterior]:
        *by_depth, of_leaves = self.moments(natural, scheme, state)
        own = np.r_[0, 1 + self.inner.n_pinned : 1 + self.rows.n_effects]
        return [Posterior.from_moments(total) for total in (*by_depth, of_leaves[:, own[:, None], own])]

    def with_one_mode(self, state: BlockState) -> tuple[LaplaceBlock, BlockState]:
        assert self._at_once is not None
        block = self._at_once()
        return block, block.start(state.weights)

    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws:
        block, fresh = self.with_one_mode(state)
        return block.draws_around(self.posteriors(natural, scheme, state), natural, fresh, rng, count)

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        block, fresh = self.with_one_mode(state)
        yield block.row_cloud_around(
            self.posteriors(natural, scheme, state), natural, fresh, groups, loadings
        )


def _outermost(groups: Indices) -> Pinned:
    return Pinned(groups, np.empty((len(groups), 0)))


class Walk:
    """The block at one set of parameters."""

    def __init__(self, block: NestedBlock, natural: Array, scheme: Scheme, state: BlockState) -> None:
        self.block = block
        self.scheme = scheme
        self._inner_scheme = block.inner_scheme(scheme)
        self._tolerance = _COARSE_TOLERANCE if scheme.moving else _TOLERANCE
        self._inner_tolerance = scheme.mode_tolerance if scheme.moving else _INNER_TOLERANCE
        self._layout = block.rows.layout(natural)
        modes = np.zeros((len(block.rows.spans), block.inner.rank))
        last = state.guesses or _Guesses(
            [Adaptation.of_prior(level.n_groups, level.n_effects) for level in block.levels], modes
        )
        # On another grid of times, an interval of censoring is a mixture of other units.
        if last.inner_modes.shape == modes.shape:
            modes[:] = last.inner_modes
        outer = [Adaptation(one.centres.copy(), one.scales.copy()) for one in last.outer]
        self.guesses = _Guesses(outer, modes, natural, self._tolerance)
        # The outermost groups have nothing pinned, so they are adapted once and for all.
        if state.jumps or not (np.array_equal(natural, last.natural) and last.tolerance <= self._tolerance):
            self._adapt(0, _outermost(np.arange(block.levels[0].n_groups)))

    def leaves_at_modes(self) -> FlatBlock:
        """The inner block, with each outer group at its mode given those above it."""
        pinned = _outermost(np.arange(self.block.levels[0].n_groups))
        for depth, level in enumerate(self.block.levels):
            one_node = gauss_hermite((1,) * level.n_effects)
            pinned = self.layer(depth, pinned, [one_node], np.array([len(pinned.members)])).children.pinned
        return self.block.inner.pinned_at(pinned.effects[np.argsort(pinned.members)], self.block.rows)

    def leaves(self, pinned: Pinned, tolerance: float) -> Integrals:
        return self.block.inner.given(
            self._layout, self._inner_scheme, pinned, self.guesses.inner_modes, tolerance
        )

    def _rough_values(self, depth: int, pinned: Pinned) -> Array:
        """What these groups or leaves add to their parents' log integrands, by Laplace's rule."""
        if depth == len(self.block.levels):
            values = self.leaves(pinned, self._inner_tolerance).rough_values()
            return np.asarray(self.block.powers[pinned.members] * values)
        one_node = gauss_hermite((1,) * self.block.levels[depth].n_effects)
        layer = self.layer(depth, pinned, [one_node], np.array([len(pinned.members)]))
        totals = layer.sums(self._rough_values(depth + 1, layer.children.pinned))
        return np.asarray(totals + layer.mixture.log_weights)

    def _adapt(self, depth: int, groups: Pinned) -> Adaptation:
        def log_f(some: Indices, points: Array) -> Array:
            group = np.repeat(some, points.shape[1])
            children = self.block.levels[depth].below(groups, group, points.reshape(len(group), -1))
            values = self._rough_values(depth + 1, children.pinned)
            return np.bincount(children.node, values).reshape(points.shape[:2])

        kept = self.guesses.outer[depth]
        found = kept.take(groups.members)
        if self.scheme.request.adapted:
            found = adapt(log_f, found, _SPACING, self._tolerance)
            kept.centres[groups.members] = found.centres
            kept.scales[groups.members] = found.scales
        return found

    def layer(self, depth: int, groups: Pinned, rules: Sequence[Rule], n_groups: Indices) -> _Layer:
        """So many of the groups, in turn, get each of the rules."""
        adapted = self._adapt(depth, groups) if depth else self.guesses.outer[0].take(groups.members)
        sizes = np.array([len(rule.nodes) for rule in rules])
        counts = np.repeat(sizes, n_groups)
        group, position = expand(counts)
        node = np.repeat(bounds_of(sizes)[:-1], n_groups)[group] + position
        standard = np.concatenate([rule.nodes for rule in rules])[node]
        points = adapted.centres[group] + np.einsum("nij,nj->ni", adapted.scales[group], standard)
        log_weights = (
            np.concatenate([rule.log_volumes for rule in rules])[node]
            + np.linalg.slogdet(adapted.scales).logabsdet[group]
            - np.square(points).sum(axis=1) / 2
        )
        children = self.block.levels[depth].below(groups, group, points)
        return _Layer(groups.members, points, Mixture(bounds_of(counts), log_weights), children)

    def trees(self, rungs: Indices, leaf_rungs: Array) -> Iterator["_Tree"]:
        """The outermost groups that have a rung, in the order of those and a manageable number at a time."""
        roots = np.argsort(rungs, kind="stable")[np.count_nonzero(rungs < 0) :]
        if not len(roots):
            return
        if self.scheme.automatic and self.block.inner.rank:
            leaf_rungs = np.minimum(leaf_rungs, self._inner_scheme.ladder(self.block.inner.rank).top)
        copies = np.ones(rungs.max() + 1, dtype=np.int64)
        for rung in np.flatnonzero(np.bincount(rungs[roots])).tolist():
            copies[rung] = math.prod(
                len(outer_rule(self.scheme, one.n_effects, rung).nodes) for one in self.block.levels
            )
        batch = np.cumsum(self.block.n_leaves[roots] * copies[rungs[roots]]) // _LEAVES_AT_ONCE
        for some in np.split(roots, np.flatnonzero(np.diff(batch)) + 1):
            yield _Tree(self, some, rungs[some], leaf_rungs)


class _Weights(NamedTuple):
    """Posterior weights: of the nodes at each depth, and of the leaves that hang from the last."""

    nodes: list[Array]
    leaves: Array


class _Tree:
    """All the nodes under some outermost groups, with each node's share of its group's integral."""

    def __init__(self, walk: Walk, roots: Indices, rungs: Indices, leaf_rungs: Indices) -> None:
        self.roots = roots
        self.layers: list[_Layer] = []
        pinned = _outermost(roots)
        used = np.flatnonzero(np.bincount(rungs))
        for depth, level in enumerate(walk.block.levels):
            rules = [outer_rule(walk.scheme, level.n_effects, rung) for rung in used.tolist()]
            layer = walk.layer(depth, pinned, rules, np.bincount(rungs)[used])
            self.layers.append(layer)
            pinned = layer.children.pinned
            rungs = layer.mixture.per_item(rungs)[layer.children.node]
        self.leaves = pinned.members
        self.leaf_rungs = leaf_rungs[self.leaves]
        self.integrals = walk.leaves(pinned, walk.scheme.mode_tolerance)
        self._powers = walk.block.powers[self.leaves]
        self.values = self._powers * self.integrals.values(self.leaf_rungs)
        self._shares: list[Array] = []
        for layer in reversed(self.layers):
            self.values, shares = layer.mixture.log_totals(layer.sums(self.values))
            self._shares.insert(0, shares)

    def weights(self, root_weights: Array) -> _Weights:
        by_depth = []
        weights = root_weights
        for layer, shares in zip(self.layers, self._shares, strict=True):
            by_depth.append(layer.mixture.per_item(weights) * shares)
            weights = by_depth[-1][layer.children.node]
        return _Weights(by_depth, weights)

    def posterior(self) -> Posterior:
        """Of the roots' effects."""
        layer, shares = self.layers[0], self._shares[0]
        mean = layer.mixture.average(layer.points, shares)
        centred = layer.points - layer.mixture.per_item(mean)
        return Posterior(mean, layer.mixture.average(centred[:, :, None] * centred[:, None], shares))

    def derivatives(self, root_weights: Array) -> tuple[Derivatives, Array]:
        """By Louis's identity at each depth; and the covariance of each root's effects with its scores."""
        weights = self.weights(root_weights)
        idle = self.weights(np.ones(len(self.roots))).leaves < _NO_SHARE
        inner = self.integrals.derivatives(np.where(idle, -1, self.leaf_rungs), self._powers * weights.leaves)
        assert inner.hessian is not None
        hessian = inner.hessian
        scores = inner.scores
        scores[self._powers < 0] *= -1
        for depth, layer in reversed(list(enumerate(self.layers))):
            by_node = layer.sums(scores)
            scores, spread = layer.mixture.scores(by_node, self._shares[depth], weights.nodes[depth])
            hessian += spread
        centred = by_node - layer.mixture.per_item(scores)
        slopes = layer.mixture.average(layer.points[:, :, None] * centred[:, None], self._shares[0])
        return inner._replace(values=self.values, scores=scores, hessian=hessian), slopes
