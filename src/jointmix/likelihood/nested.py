"""Nested grouping factors, by quadrature at each level.

At each node of a group, its children are independent integrals with the outer effects pinned.
The innermost groups are ordinary units.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, expand, group_sums
from jointmix.integration.adaptation import find_modes, place
from jointmix.integration.rules import Rule, gauss_hermite
from jointmix.likelihood.block import Block, Derivatives, Mixture, State, Terms
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.row_sets import RowSet
from jointmix.likelihood.rows import Rows
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.units import Units, most_rows

# Outer modes need only be near: differences over half a standard deviation ignore the inner noise.
_SPACING, _TOLERANCE, _INNER_TOLERANCE = 0.5, 0.1, 1e-3
_UNITS_AT_ONCE = 100_000


class _Layer(NamedTuple):
    """The nodes of some groups at one depth, and the node that each child hangs from."""

    groups: Array
    points: Array
    mixture: Mixture
    parent: Array


class NestedBlock(Block):
    """`groups` gives each level's codes, outermost first and rising, and `effects` its places in z.

    `at_once` builds the same rows as a block for Laplace's method, which has the levels' joint covariance.
    """

    def __init__(
        self,
        row_set: RowSet,
        groups: Sequence[Indices],
        effects: Sequence[Indices],
        terms: Terms,
        at_once: Callable[[], LaplaceBlock],
    ) -> None:
        starts = [np.searchsorted(codes, np.arange(codes[-1] + 2)) for codes in groups]
        #: For each level but the innermost, the bounds of each group's children.
        self.children = children = [np.searchsorted(inner, outer) for outer, inner in pairwise(starts)]
        self.sizes = [len(own) for own in effects]
        self.rank = sum(self.sizes)
        leaves = replace(row_set, spans=np.column_stack([starts[-1][:-1], starts[-1][1:]]))
        self.rows = Rows([leaves.with_effects(np.concatenate(effects))], self.rank)
        self.terms = terms
        self._at_once = at_once
        self.most_rows = most_rows(self.rows.spans, 0)
        self.n_groups = [len(terms.sign), *(int(bounds[-1]) for bounds in children)]
        self.leaves_before = np.searchsorted(starts[-1], starts[0])

    def valuer(self, natural: Array, scheme: Scheme, state: State) -> Callable[[Array], Array]:
        walk = _Walk(self, natural, scheme, state)

        def values(levels: Array) -> Array:
            found = np.zeros(len(levels))
            for tree in walk.trees(levels):
                found[tree.roots] = tree.values
            return found

        return values

    def entry_derivatives(self, natural: Array, scheme: Scheme, state: State) -> Derivatives:
        walk, n_entries = _Walk(self, natural, scheme, state), len(self.rows.entries)
        values, scores = np.zeros(self.n_groups[0]), np.zeros((self.n_groups[0], n_entries))
        hessian = np.zeros((n_entries, n_entries))
        for tree in walk.trees(state.levels):
            *node_weights, leaf_weights = tree.weights(state.weights[tree.roots])
            sums = tree.units.derivatives(tree.leaf_rule, leaf_weights)
            below = sums.scores
            hessian += sums.hessian
            for layer, shares, weights in reversed(
                list(zip(tree.layers, tree.shares, node_weights, strict=True))
            ):
                below, spread = layer.mixture.scores(
                    group_sums(below, layer.parent, len(shares)), shares, weights
                )
                hessian += spread
            values[tree.roots], scores[tree.roots] = tree.values, below
        return Derivatives(values, scores, hessian, tuple(walk.guesses), exact=not scheme.moving)

    def posteriors(self, natural: Array, scheme: Scheme, state: State) -> list[Posterior]:
        totals = [
            np.zeros((count, 1 + size, 1 + size))
            for count, size in zip(self.n_groups, self.sizes, strict=True)
        ]
        own = np.array([0, *range(1 + self.rank - self.sizes[-1], 1 + self.rank)])
        for tree in _Walk(self, natural, scheme, state).trees(state.levels):
            *node_weights, leaf_weights = tree.weights(np.ones(len(tree.roots)))
            for total, layer, weights in zip(totals, tree.layers, node_weights, strict=False):
                points = np.column_stack([np.ones(len(weights)), layer.points])
                moments = weights[:, None, None] * points[:, :, None] * points[:, None, :]
                total += group_sums(moments, layer.mixture.per_item(layer.groups), len(total))
            moments = tree.units.derivatives(tree.leaf_rule, None, moments=True).moments[:, own[:, None], own]
            totals[-1] += group_sums(leaf_weights[:, None, None] * moments, tree.leaves, len(totals[-1]))
        return [Posterior.from_moments(total) for total in totals]

    def with_one_mode(self, state: State) -> tuple[LaplaceBlock, State]:
        block = self._at_once()
        return block, block.start(state.weights)

    def draws(
        self, natural: Array, scheme: Scheme, state: State, rng: np.random.Generator, count: int
    ) -> Draws:
        block, fresh = self.with_one_mode(state)
        return block.draws_around(self.posteriors(natural, scheme, state), natural, fresh, rng, count)

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: State, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        block, fresh = self.with_one_mode(state)
        yield block.row_cloud_around(
            self.posteriors(natural, scheme, state), natural, fresh, groups, loadings
        )


class _Walk:
    """The block at one set of parameters. `guesses` holds centres and scales by depth, then leaf modes."""

    def __init__(self, block: NestedBlock, natural: Array, scheme: Scheme, state: State) -> None:
        self.block, self.scheme = block, scheme
        self._layout = block.rows.layout(natural)
        self.guesses = [guess.copy() for guess in state.guesses]
        if not self.guesses:
            for count, size in zip(block.n_groups, block.sizes, strict=True):
                self.guesses += [np.zeros((count, size)), np.tile(np.eye(size), (count, 1, 1))]
        roots = np.arange(block.n_groups[0])
        self._adapt(0, roots, np.empty((len(roots), 0)))

    def leaves(self, groups: Array, pinned: Array, tolerance: float) -> Units:
        size, n_effects = self.block.sizes[-1], self.block.rank
        frames = np.zeros((len(groups), 1 + n_effects, 1 + size))
        frames[:, 0, 0], frames[:, 1:-size, 0], frames[:, -size:, 1:] = 1.0, pinned, np.eye(size)
        layout = self._layout._replace(spans=self._layout.spans[groups])
        units = Units(layout, frames, size, self.block.most_rows)
        if self.scheme.request.adapted:
            self.guesses[-2][groups] = units.adapt(self.guesses[-2][groups], tolerance)
        return units

    def _descend(self, depth: int, groups: Array, pinned: Array, points: Array) -> tuple[Array, Array, Array]:
        """The children at each of the points (groups, nodes, effects): group, pinned effects, parent."""
        bounds, count = self.block.children[depth], points.shape[1]
        parent, position = expand(np.repeat(bounds[groups + 1] - bounds[groups], count))
        above = np.column_stack([np.repeat(pinned, count, axis=0), points.reshape(-1, points.shape[2])])
        return bounds[groups][parent // count] + position, above[parent], parent

    def _laplace(self, depth: int, groups: Array, pinned: Array) -> Array:
        one_node = gauss_hermite((1,) * self.block.sizes[depth])
        if depth == len(self.block.children):
            return self.leaves(groups, pinned, _INNER_TOLERANCE).log_integrals(
                [(one_node, np.arange(len(groups)))]
            )
        layer, children, below = self.layer(depth, groups, pinned, one_node)
        totals = group_sums(self._laplace(depth + 1, children, below), layer.parent, len(groups))
        return np.asarray(totals + layer.mixture.log_weights)

    def _adapt(self, depth: int, groups: Array, pinned: Array) -> tuple[Array, Array]:
        def log_f(points: Array) -> Array:
            children, below, parent = self._descend(depth, groups, pinned, points)
            return group_sums(self._laplace(depth + 1, children, below), parent, parent[-1] + 1).reshape(
                len(groups), -1
            )

        centres, scales = self.guesses[2 * depth][groups], self.guesses[2 * depth + 1][groups]
        if self.scheme.request.adapted:
            centres, scales = find_modes(
                log_f, centres, scales, _SPACING, 1e-4 if self.scheme.moving else _TOLERANCE
            )
            self.guesses[2 * depth][groups], self.guesses[2 * depth + 1][groups] = centres, scales
        return centres, scales

    def layer(self, depth: int, groups: Array, pinned: Array, rule: Rule) -> tuple[_Layer, Array, Array]:
        # The outermost groups have nothing pinned, so they were adapted once and for all.
        centres, scales = (
            self._adapt(depth, groups, pinned) if depth else (guess[groups] for guess in self.guesses[:2])
        )
        points = place(centres, scales, rule.nodes)
        log_weights = (
            rule.log_volumes - np.square(points).sum(axis=2) / 2 + np.linalg.slogdet(scales)[1][:, None]
        )
        mixture = Mixture(np.arange(len(groups) + 1) * len(rule.nodes), log_weights.reshape(-1))
        children, below, parent = self._descend(depth, groups, pinned, points)
        return _Layer(groups, points.reshape(-1, points.shape[2]), mixture, parent), children, below

    def trees(self, levels: Array) -> Iterator["_Tree"]:
        """The outermost groups that have a level, a manageable number at a time."""
        for level in np.unique(levels[levels >= 0]):
            rules = [self.scheme.rule(size, int(level)) for size in self.block.sizes]
            roots = np.flatnonzero(levels == level)
            copies = np.prod([len(rule.nodes) for rule in rules[:-1]])
            batch = np.cumsum(np.diff(self.block.leaves_before)[roots]) * copies // _UNITS_AT_ONCE
            for some in np.split(roots, np.flatnonzero(np.diff(batch)) + 1):
                yield _Tree(self, some, rules)


class _Tree:
    """All the nodes under some outermost groups, with each node's share of its group's integral."""

    def __init__(self, walk: _Walk, roots: Array, rules: Sequence[Rule]) -> None:
        self.roots, self.layers = roots, list[_Layer]()
        groups, pinned = roots, np.empty((len(roots), 0))
        for depth, rule in enumerate(rules[:-1]):
            layer, groups, pinned = walk.layer(depth, groups, pinned, rule)
            self.layers.append(layer)
        self.leaves, self.units = groups, walk.leaves(groups, pinned, walk.scheme.mode_tolerance)
        self.leaf_rule = [(rules[-1], np.arange(len(groups)))]
        self.values, self.shares = self.units.log_integrals(self.leaf_rule), list[Array]()
        for layer in reversed(self.layers):
            self.values, shares = layer.mixture.log_totals(
                group_sums(self.values, layer.parent, len(layer.points))
            )
            self.shares.insert(0, shares)

    def weights(self, root_weights: Array) -> list[Array]:
        """The posterior weight of the nodes at each depth, then of the leaves."""
        found, weights = [], root_weights
        for layer, shares in zip(self.layers, self.shares, strict=True):
            found.append(layer.mixture.per_item(weights) * shares)
            weights = found[-1][layer.parent]
        return [*found, weights]
