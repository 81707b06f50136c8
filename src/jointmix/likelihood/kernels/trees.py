"""The elimination tree of a sparse symmetric matrix, and the exchange of cells along it.

A graph is given as each vertex's `neighbours`, within `bounds`. Vertices are eliminated in their order.
"""

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.compiling import kernel
from jointmix.likelihood.kernels.narrow import root_of


@kernel
def fill_parents(bounds: Indices, neighbours: Indices, tops: Indices, parents: Indices) -> None:
    """From the earlier neighbours. A root is its own parent; both `tops` and `parents` start so."""
    for vertex in range(len(parents)):
        for at in range(bounds[vertex], bounds[vertex + 1]):
            top = root_of(tops, neighbours[at])
            tops[top] = parents[top] = vertex


@kernel
def fill_postorder(parents: Indices, sizes: Indices, free: Indices, places: Indices) -> None:
    """A place for each vertex of one tree, just after its descendants. `sizes` start at one."""
    last = len(parents) - 1
    for vertex in range(last):
        sizes[parents[vertex]] += sizes[vertex]
    free[last] = places[last] = last
    for vertex in range(last - 1, -1, -1):
        free[vertex] = places[vertex] = free[parents[vertex]] - 1
        free[parents[vertex]] -= sizes[vertex]


@kernel
def count_later(
    bounds: Indices, neighbours: Indices, parents: Indices, tops: Indices, latest: Indices, counts: Indices
) -> None:
    """The cells below the diagonal in each column of the factor, from the later neighbours, in postorder.

    A row's cells are the paths up the tree from its earlier neighbours. Each path is marked at its foot, and
    unmarked where it meets the one before. `tops` and `latest` start as the vertices themselves.
    """
    for vertex in range(len(parents) - 1):
        for at in range(bounds[vertex], bounds[vertex + 1]):
            row = neighbours[at]
            counts[vertex] += 1
            counts[root_of(tops, latest[row])] -= 1
            latest[row] = vertex
        tops[vertex] = parents[vertex]
    for vertex in range(len(parents) - 1):
        counts[parents[vertex]] += counts[vertex]


@kernel
def pass_up(child: Array, products: Array, places: Indices, parent: Array) -> None:
    """Add the lower triangle of the child's last rows and columns, less `products`, at these places."""
    first = len(child) - len(places)
    for i in range(len(places)):
        line, own = parent[places[i]], child[first + i, first:]
        for k in range(np.uint64(i + 1)):
            line[np.uint64(places[k])] += own[k] - products[i, k]


@kernel
def pass_down(parent: Array, places: Indices, child: Array) -> None:
    """Copy the rows and columns at these places into the child's last ones."""
    first = len(child) - len(places)
    for i in range(len(places)):
        line, own = parent[places[i]], child[first + i, first:]
        for k in range(np.uint64(len(places))):
            own[k] = line[np.uint64(places[k])]
