"""Split a large connected block of a sparse matrix into dense *fronts*, if that is quicker than one.

A front has some *pivots*, which it eliminates, and then the later effects that those are linked to. What is
left of the latter goes to its parent. The orders come from SciPy, and the arithmetic from LAPACK.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jointmix.arrays import Indices, bounds_of
from jointmix.likelihood.kernels import trees

# What a cell and a front cost beside their arithmetic, in multiplications.
_CELL_COST, _FRONT_COST = 150, 4e6
# The same for each link that the minimum-degree order reads, shared among the passes of a fit.
_LINK_COST = 500
# With more links than this, that order would take too long and too much memory.
_MOST_LINKS = 3e8
# So it would if the block is dearer than this, and the banded order leaves this share: it is then a tangle.
_DEAR, _TANGLED = 1e12, 0.7
# An effect in this many times as many cliques as most would spoil the band, so it goes last.
_HUB = 10
# So many pivots are worth taking together, whatever zeros that stores; or this share of the later effects.
_FEW_PIVOTS, _PIVOT_SHARE = 48, 0.3


class Front(NamedTuple):
    #: The pivots first, and all in the order of their elimination.
    effects: Indices
    n_pivots: int
    #: How many fronts later the parent comes, and the places in it of the effects that are not pivots.
    to_parent: int = 0
    places: Indices = np.zeros(0, dtype=np.int64)


def _cost(n_pivots: Indices | int, n_later: Indices | int) -> float:
    """Of a factorisation and an inverse."""
    widths = np.add(n_pivots, n_later, dtype=float)
    return float(np.sum(widths**3 - np.power(n_later, 3.0) + _CELL_COST * widths**2 + _FRONT_COST))


def _banded_order(cliques: Any) -> Indices:
    """Reverse Cuthill-McKee, with each clique as one more vertex so that its links need not be listed."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    counts = np.bincount(cliques.indices)
    hubs = counts > _HUB * np.median(counts)
    others = np.flatnonzero(~hubs)
    graph = sparse.block_array([[None, cliques[:, others].T], [cliques[:, others], None]], format="csr")
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return np.concatenate([others[order[order < len(others)]], np.flatnonzero(hubs)])


def _least_degree_order(cliques: Any) -> Indices:
    """SuperLU gives its order only with a factorisation, so it gets one that drops all it can."""
    from scipy.sparse.linalg import spilu

    links = sparse.tril(cliques.T @ cliques, format="csc")
    links.data[:] = 1e-9
    links.setdiag(1.0)
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    found = spilu(links, 0.5, 1, "basic", "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return np.argsort(found.perm_c)


def _later_links(cliques: Any, places: Indices) -> Any:
    """From the first effect of each clique to its others. That fills the same cells as all its links."""
    members = places[cliques.indices]
    firsts = np.repeat(np.minimum.reduceat(members, cliques.indptr[:-1]), np.diff(cliques.indptr))
    later = members > firsts
    shape = (len(places), len(places))
    return sparse.csr_array((np.ones(later.sum(), dtype=bool), (firsts[later], members[later])), shape)


def _graph(links: Any) -> tuple[Indices, Indices]:
    return links.indptr.astype(np.int64), links.indices.astype(np.int64)


def _merged(parents: Indices, n_later: Indices) -> Indices:
    """For each vertex, the last pivot of its front. A child joins its parent if that saves cells or calls."""
    n_pivots, joined = [1] * len(parents), list(range(len(parents)))
    later = n_later.tolist()
    for child, parent in enumerate(parents[:-1].tolist()):
        own, width = n_pivots[child], n_pivots[parent] + later[parent]
        fits = width == later[child]
        saves = own * (own + 2 * width) <= (own + later[child]) ** 2 + _FEW_PIVOTS**2
        if fits or (saves and own <= max(_PIVOT_SHARE * later[child], _FEW_PIVOTS)):
            n_pivots[parent] += own
            joined[child] = parent
    for child in reversed(range(len(parents))):
        joined[child] = joined[joined[child]]
    return np.array(joined)


class _Plan(NamedTuple):
    """`places` gives each effect's turn. The rest are by front."""

    places: Indices
    n_pivots: Indices
    n_later: Indices
    parents: Indices

    @classmethod
    def of(cls, cliques: Any, places: Indices) -> "_Plan":
        vertices = np.arange(len(places))
        parents, after = vertices.copy(), np.empty_like(vertices)
        trees.fill_parents(*_graph(_later_links(cliques, places).tocsc()), vertices.copy(), parents)
        trees.fill_postorder(parents, np.ones_like(vertices), np.empty_like(vertices), after)
        places = after[places]
        parents = after[parents][np.argsort(after)]
        n_later = np.zeros_like(vertices)
        links = _graph(_later_links(cliques, places))
        trees.count_later(*links, parents, vertices.copy(), vertices.copy(), n_later)
        lasts, fronts, n_pivots = np.unique(
            _merged(parents, n_later), return_inverse=True, return_counts=True
        )
        turns = np.argsort(np.argsort(fronts, kind="stable"))
        return cls(turns[places], n_pivots, n_later[lasts], fronts[parents[lasts]])

    @property
    def cost(self) -> float:
        return _cost(self.n_pivots, self.n_later)

    def fronts(self, cliques: Any, effects: Indices) -> list[Front]:
        links, bounds = _later_links(cliques, self.places), bounds_of(self.n_pivots)
        handed: list[list[Indices]] = [[] for _ in self.parents]
        members = []
        for index, parent in enumerate(self.parents):
            first, end = bounds[index : index + 2]
            own = links.indices[links.indptr[first] : links.indptr[end]]
            members.append(np.unique(np.concatenate([np.arange(first, end), own, *handed[index]])))
            handed[parent].append(members[-1][end - first :])
        in_turn = effects[np.argsort(self.places)]
        return [
            Front(
                in_turn[own], int(count), int(parent) - index, np.searchsorted(members[parent], own[count:])
            )
            for index, (own, count, parent) in enumerate(
                zip(members, self.n_pivots, self.parents, strict=True)
            )
        ]


def dissected(effects: Indices, cliques: Any, owners: Indices) -> list[Front]:
    """`cliques` is a sparse matrix with a row for each set of these effects that are all linked.

    Effects with the same one of `owners` have the same links, and stay side by side.
    """
    _, firsts, owners = np.unique(owners, return_index=True, return_inverse=True)
    of_owners = cliques[:, firsts]

    def planned(ordering: Callable[[Any], Indices]) -> _Plan:
        turns = np.argsort(ordering(of_owners))[owners]
        return _Plan.of(cliques, np.argsort(np.argsort(turns, kind="stable")))

    dense = _cost(len(effects), 0)
    best = planned(_banded_order)
    n_links = float(np.square(np.diff(of_owners.indptr), dtype=float).sum())
    hopeless = n_links > _MOST_LINKS or best.cost > max(_DEAR, _TANGLED * dense)
    if not hopeless and min(best.cost, dense) > _LINK_COST * min(n_links, len(firsts) ** 2):
        best = min(best, planned(_least_degree_order), key=lambda plan: plan.cost)
    return best.fronts(cliques, effects) if best.cost < dense else [Front(effects, len(effects))]
