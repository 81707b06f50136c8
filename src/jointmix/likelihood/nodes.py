"""A rule's nodes as the kernels read them."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.integration.rules import Rule
from jointmix.likelihood.kernels.lanes import aligned, padded


class Nodes(NamedTuple):
    """For all units at once, or for each. They are padded with nodes of no weight."""

    points: Array  # (1 or units, 1 + directions, nodes), with a row of ones first
    log_volumes: Array  # (1 or units, 1, nodes)


class OuterNodes(NamedTuple):
    """The distinct values of a rule's last few coordinates, and which of them each padded node has."""

    points: Array
    parent: Indices


_PACKED: WeakKeyDictionary[Rule, Nodes] = WeakKeyDictionary()
_OUTER: WeakKeyDictionary[Rule, dict[int, OuterNodes]] = WeakKeyDictionary()


def packed(rule: Rule) -> Nodes:
    if rule not in _PACKED:
        count, dimension = rule.nodes.shape
        points = aligned(1, 1 + dimension, padded(count))
        points[0, 0] = 1.0
        points[0, 1:, :count] = rule.nodes.T
        points[0, 1:, count:] = 0.0
        log_volumes = aligned(1, 1, padded(count))
        log_volumes[0, 0, :count] = rule.log_volumes
        log_volumes[0, 0, count:] = -np.inf
        _PACKED[rule] = Nodes(points, log_volumes)
    return _PACKED[rule]


def outer_nodes(rule: Rule, n_outer: int) -> OuterNodes:
    known = _OUTER.setdefault(rule, {})
    if n_outer not in known:
        points, parent = np.unique(rule.nodes[:, -n_outer:], axis=0, return_inverse=True)
        known[n_outer] = OuterNodes(points, np.pad(parent.ravel(), (0, padded(parent.size) - parent.size)))
    return known[n_outer]
