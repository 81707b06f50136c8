"""What expectation propagation leaves out: the sum over pairs of rows of their joint departure from it.

In a row's standardised predictors, let c be the tilted mean of the Hermite tensor of some order k. Two rows
whose predictors have the correlations P add c · (P ⊗ … ⊗ P) c′ / k! to the log-likelihood. Orders one and two
vanish at matching sites, and three and four are nearly all the rest.
"""

import math
from functools import reduce

import numpy as np

from jointmix.arrays import Array, Indices, expand
from jointmix.integration.ladder import REPLICATES
from jointmix.likelihood.propagation import Propagated
from jointmix.likelihood.sparse import random_signs

ORDERS = (3, 4)
# The sums meet each pair twice.
_DIVISORS = np.array([2 * math.factorial(order) for order in ORDERS])
# Products that a whole sum may take, and those that an estimate takes in each replicate.
_MOST_PRODUCTS = 400_000
_SAMPLED_PRODUCTS = 30_000
_FEWEST_DRAWS = 2


def _contracted(tensors: Array, vectors: Array) -> Array:
    """Along the tensors' last axis: from (rows, entries, 1 or draws) and (rows, predictors, draws)."""
    by_last = tensors.reshape(len(tensors), -1, vectors.shape[1], tensors.shape[2])
    return reduce(np.add, (by_last[:, :, p] * vectors[:, None, p] for p in range(vectors.shape[1])))


class Pairs:
    """From a sweep with moments of these orders. Rows of one connected group have the same weight."""

    def __init__(self, at: Propagated, row_weights: Array) -> None:
        self._normal = at.normal
        self._size = at.normal.layout.n_random
        whitened = np.einsum("jpq,jqk->jpk", at.tilted.whitenings, at.normal.by_row(at.normal.loadings))
        self._loadings = np.ascontiguousarray(whitened).reshape(at.normal.loadings.shape)
        ends = np.cumsum(self._size ** np.arange(1, max(ORDERS)))
        by_order = np.split(at.tilted.hermite * np.sqrt(row_weights)[:, None], ends, axis=1)
        self._tensors = [by_order[order - 1] for order in ORDERS]

    def _to_rows(self, effects: Array) -> Array:
        return self._normal.by_row(self._normal.structure.to_rows(self._loadings, effects))

    def _to_effects(self, columns: Array) -> Array:
        return self._normal.structure.to_effects(self._loadings, columns.reshape(len(self._loadings), -1))

    def whole(self, groups: Indices) -> Array:
        """By order. Rows of different connected `groups` are independent, so they can share a solve."""
        rows, size = np.arange(len(groups)), self._size
        counts = np.bincount(groups)
        places = np.empty_like(rows)
        places[np.argsort(groups, kind="stable")] = expand(counts)[1]
        probes = np.zeros((len(rows), size, size, counts.max()))
        probes[rows, :, :, places] = np.eye(size)
        links = self._to_rows(self._normal.precision.solve(self._to_effects(probes))).reshape(probes.shape)
        links[rows, :, :, places] = 0.0
        totals = []
        for order, tensors in zip(ORDERS, self._tensors, strict=True):
            by_place = np.zeros((len(counts), tensors.shape[1], counts.max()))
            by_place[groups, :, places] = tensors
            others = by_place[groups]
            for _ in range(order):
                others = np.concatenate([_contracted(others, links[:, p]) for p in range(size)], axis=1)
            totals.append(np.einsum("je,jek->", tensors, others))
        return np.asarray(totals / _DIVISORS)

    def sampled(self, rng: np.random.Generator, count: int) -> Array:
        """(count, orders), without bias: all but one P of each product are covariances of draws."""
        signs = random_signs(rng, len(self._normal.effects), count + max(ORDERS) - 2)
        draws = self._to_rows(self._normal.precision.coloured(signs))
        totals = []
        for order, tensors in zip(ORDERS, self._tensors, strict=True):
            factors = (draws[:, :, lag : lag + count] for lag in range(order - 1))
            by_row = reduce(_contracted, factors, tensors[:, :, None])
            pulls = self._to_effects(by_row)
            with_own = np.einsum("ek,ek->k", pulls, self._normal.precision.solve(pulls))
            totals.append(with_own - np.einsum("jpk,jpk->k", by_row, by_row))
        return np.asarray(np.column_stack(totals) / _DIVISORS)

    def replicates(self, groups: Indices, seed: tuple[int, ...], effort: int) -> Array:
        """(replicates, orders). They are all the same if the sum can be taken whole."""
        cost = len(groups) * self._size ** max(ORDERS)
        if cost * self._size * np.bincount(groups).max() <= _MOST_PRODUCTS * effort:
            return np.tile(self.whole(groups), (REPLICATES, 1))
        count = REPLICATES * max(_SAMPLED_PRODUCTS // cost, _FEWEST_DRAWS)
        # Two models that have the same largest factor get the same draws for it, so their errors cancel.
        found = [self.sampled(np.random.default_rng((*seed, batch)), count) for batch in range(effort)]
        return np.asarray(np.reshape(found, (effort, REPLICATES, -1, len(ORDERS))).mean(axis=(0, 2)))
