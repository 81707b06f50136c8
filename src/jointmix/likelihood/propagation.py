"""Expectation propagation: a normal posterior of all the effects, in which each row is a quadratic *site*.

The sites are right when putting any one row's own density in its site's place changes neither the mean nor
the covariance. The value is then stationary in them, so its gradient needs no derivative of theirs.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.rules import Rule
from jointmix.likelihood.densities import RowDerivatives, stacked_fixed_parts, stacked_loadings
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.joint_mode import JointMode, searched_mode
from jointmix.likelihood.kernels.lanes import aligned, padded
from jointmix.likelihood.kernels.layout import Layout
from jointmix.likelihood.kernels.tilting import NO_WEIGHT, Nodes, Scratch, Sites, Tilted, tilt
from jointmix.likelihood.sparse import Precision, Structure

#: Root mean square mismatches, in marginal standard deviations: for a difference of gradients, and a step.
SETTLED, NEARLY_SETTLED = 1e-10, 1e-5
_MOST_SWEEPS = 200
# It ends after so many sweeps without a new least mismatch; or sooner, and settled, if that may be rounding.
_PATIENCE, _LAST_PATIENCE = 12, 3
_ROUNDING = 1e-7
# No row moves its own marginal by more than this in a sweep.
_LONGEST_MOVE = 0.5
# The range of the multiple of all rows' moves that is taken, and what is left of it after a failure.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 0.05, 1.5
_RETREAT = 0.3


@dataclass(frozen=True)
class Propagated:
    """`normal.rows` has the sites' derivatives at the mean, and for values the logs of the tilted totals."""

    normal: JointMode
    sites: Sites
    tilted: Tilted

    @cached_property
    def mismatches(self) -> Array:
        """By row: the tilted means of the first two orders."""
        size = self.normal.layout.n_random
        return np.ascontiguousarray(self.tilted.hermite[:, : size + size**2])

    @cached_property
    def mismatch(self) -> float:
        return float(np.linalg.norm(self.mismatches) / np.sqrt(len(self.mismatches)))


@lru_cache(maxsize=32)
def nodes_of(rule: Rule, highest_order: int = 2) -> Nodes:
    count, dimension = rule.nodes.shape
    points = np.zeros((dimension, padded(count)))
    points[:, :count] = rule.nodes.T
    log_weights = np.full((1, padded(count)), NO_WEIGHT)
    log_weights[0, :count] = rule.log_weights
    polynomials = np.polynomial.hermite_e.hermevander(points, highest_order)
    hermite = [
        math.prod(polynomials[axis, :, entry.count(axis)] for axis in range(dimension))
        for order in range(1, highest_order + 1)
        for entry in itertools.product(range(dimension), repeat=order)
    ]
    return Nodes(points, log_weights, np.array(hermite))


def _slopes_at(sites: Sites, predictors: Array) -> Array:
    return np.asarray(sites.slopes - np.einsum("jpq,jq->jp", sites.weights, predictors - sites.centres))


def _moved(at: Propagated, multiple: float) -> Sites:
    sites, tilted = at.sites, at.tilted
    lengths = np.sqrt(np.einsum("jk,jk->j", at.mismatches, at.mismatches))
    shares = (multiple * _LONGEST_MOVE / np.maximum(lengths, _LONGEST_MOVE))[:, None]
    return Sites(
        sites.centres,
        sites.slopes + shares * tilted.slopes[:, : sites.slopes.shape[1]],
        sites.weights - shares[:, None] * tilted.bends,
    )


def _next_multiple(multiple: float, before: Propagated, after: Propagated) -> float:
    """Aitken's: the one that would have left the least mismatch. It damps rows that overshoot together."""
    change = (after.mismatches - before.mismatches).ravel()
    best = -multiple * (before.mismatches.ravel() @ change) / max(change @ change, 1e-300)
    return float(np.clip(best, _LEAST_MULTIPLE, _MOST_MULTIPLE)) if best > 0 else multiple


class Propagation:
    """At one value of the parameters."""

    def __init__(self, layout: Layout, structure: Structure) -> None:
        self._layout, self._structure = layout, structure
        self._loadings = stacked_loadings(layout)
        self._fixed = stacked_fixed_parts(layout).reshape(-1, layout.n_random)

    def _tilted(self, sites: Sites, covariances: Array, nodes: Nodes) -> Tilted:
        n_rows, size = sites.centres.shape
        n_predictors, count = int(self._layout.sets["n_predictors"][0]), nodes.points.shape[1]
        shapes = (), (len(nodes.hermite),), (size, size), (n_predictors,), (size, size)
        found = Tilted(*(np.zeros((n_rows, *shape)) for shape in shapes))
        scratch = Scratch(aligned(n_channels(n_predictors), count), aligned(1, count), np.zeros((size, size)))
        tilt(self._layout.sets, self._layout.given, sites, covariances, nodes, scratch, found)
        return found

    def sweep(self, sites: Sites, nodes: Nodes) -> Propagated:
        """The normal that these sites make, and how far each row is from matching it."""
        structure, loadings = self._structure, self._loadings
        precision = Precision(structure, loadings, sites.weights)
        effects = precision.solve(structure.to_effects(loadings, _slopes_at(sites, self._fixed).ravel()))
        means = self._fixed + structure.to_rows(loadings, effects).reshape(self._fixed.shape)
        sites = Sites(means, _slopes_at(sites, means), sites.weights)
        tilted = self._tilted(sites, precision.row_covariances(self._layout.n_random), nodes)
        if precision.failed:
            tilted.hermite[:] = np.nan
        # One more move costs nothing. It is all that is needed where the variances are too small to show one.
        slopes = tilted.slopes.copy()
        slopes[:, : self._layout.n_random] += sites.slopes
        rows = RowDerivatives(tilted.log_totals, slopes, tilted.bends - sites.weights)
        return Propagated(
            JointMode(self._layout, structure, loadings, effects, precision, rows, None), sites, tilted
        )

    def _sites_at_mode(self) -> Sites:
        """Laplace's."""
        mode = searched_mode(self._layout, self._structure)
        centres = self._fixed + mode.by_row(mode.to_rows(mode.effects))
        slopes = np.ascontiguousarray(mode.by_row(mode.rows.stacked_slopes))
        return Sites(centres, slopes, np.ascontiguousarray(mode.rows.weights))

    def _iterate(self, sites: Sites, nodes: Nodes, tolerance: float) -> Propagated:
        """The least mismatch that it reaches."""
        best = at = self.sweep(sites, nodes)
        multiple, waited = 1.0, 0
        for _ in range(_MOST_SWEEPS):
            patience = _PATIENCE if best.mismatch > _ROUNDING else _LAST_PATIENCE
            if not tolerance < best.mismatch < np.inf or waited > patience:
                break
            trial = self.sweep(_moved(at, multiple), nodes)
            waited += 1
            if not np.isfinite(trial.mismatch):
                multiple *= _RETREAT
                continue
            multiple = _next_multiple(multiple, at, trial)
            at = trial
            if at.mismatch < best.mismatch:
                best, waited = at, 0
        return best

    def settled(self, guess: Sites | None, nodes: Nodes, tolerance: float) -> Propagated:
        """If no start leads to sites that match, its values are NaN."""
        enough = max(tolerance, _ROUNDING)
        if guess is not None and (found := self._iterate(guess, nodes, tolerance)).mismatch <= enough:
            return found
        found = self._iterate(self._sites_at_mode(), nodes, tolerance)
        if not found.mismatch <= enough:
            found.tilted.log_totals[:] = np.nan
        return found
