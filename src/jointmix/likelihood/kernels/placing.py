"""Give each unit nodes of its own, from a normal approximation at each of the rule's outer nodes."""

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.compiling import kernel


@kernel
def place_nodes(
    standard: Array,
    standard_volumes: Array,
    parent: Indices,
    outer: Array,
    inner: Array,
    log_scales: Array,
    nodes: Array,
    log_volumes: Array,
) -> None:
    """At the outer node `parent` of each standard node, the outer coordinates are `outer[unit, parent]`.

    The inner ones are `inner[unit, parent]` times the standard node's own, under a one.
    """
    n_inner = inner.shape[2]
    for unit in range(len(nodes)):
        for node in range(len(parent)):
            at = parent[node]
            nodes[unit, 0, node] = 1.0
            for i in range(n_inner):
                coordinate = inner[unit, at, i, 0]
                for k in range(i, n_inner):
                    coordinate += inner[unit, at, i, 1 + k] * standard[1 + k, node]
                nodes[unit, 1 + i, node] = coordinate
            for i in range(outer.shape[2]):
                nodes[unit, 1 + n_inner + i, node] = outer[unit, at, i]
            log_volumes[unit, 0, node] = standard_volumes[0, node] + log_scales[unit, at]
