"""A log hazard at some rows and parameters, as a function of the random effects."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.rules import gauss_hermite
from jointmix.likelihood.bends import Bent
from jointmix.likelihood.kernels.special import LARGEST_EXPONENT
from jointmix.likelihood.posterior import RowCloud

# For what a cloud leaves to a normal: the nodes in each direction, and the share of a variance that is none.
_NODES = 7
_NO_VARIANCE = 1e-14


class LogHazard(NamedTuple):
    """Its *parts* are linear in the effects b: the linear part, and then any links that are in curves."""

    fixed: Array  # (parts, rows)
    loadings: Array  # (parts, rows, effects)
    bent: Bent | None = None
    #: By row.
    coefficients: Sequence[Array] = ()
    knowns: Sequence[Array] = ()

    def of_parts(self, parts: Array, rows: Array | slice = slice(None)) -> Array:
        """From (parts, these rows, points) to (these rows, points)."""
        if self.bent is None:
            return np.asarray(parts[0])
        coefficients, knowns = ([one[rows, None] for one in own] for own in (self.coefficients, self.knowns))
        with np.errstate(all="ignore"):
            return np.asarray(self.bent.log_hazard(parts[0], list(parts[1:]), coefficients, knowns))

    def at(self, effects: Array, whose: Array) -> Array:
        """(rows, draws), where effects[whose] are each row's draws of b."""
        parts = np.repeat(self.fixed[:, :, None], effects.shape[1], axis=2)
        for part, effect in zip(*np.nonzero(self.loadings.any(axis=1)), strict=True):
            parts[part] += self.loadings[part, :, effect, None] * effects[whose, :, effect]
        return self.of_parts(parts)

    def in_frames(self, frames: Array) -> Array:
        """The parts' coefficients on (1, x), where each row's b is its frame times that."""
        coefficients = np.einsum("pjq,jqk->pjk", self.loadings, frames)
        coefficients[:, :, 0] += self.fixed
        return np.asarray(coefficients)

    def mean_rates(self, clouds: Iterable[RowCloud]) -> Array:
        """Of each row's hazard, from clouds of the random parts of its parts."""
        found = np.full(self.fixed.shape[1], np.nan)
        for cloud in clouds:
            parts = self.fixed[:, cloud.rows, None] + cloud.shifts
            variances, axes = np.linalg.eigh(cloud.cov)
            kept = (variances > _NO_VARIANCE * np.trace(cloud.moments()[1], axis1=1, axis2=2)[:, None]).any(
                axis=0
            )
            roots = (axes * np.sqrt(np.maximum(variances, 0))[:, None])[:, :, kept]
            rule = gauss_hermite((_NODES,) * int(kept.sum()), pruned=True)
            found[cloud.rows] = 0.0
            for node, log_weight in zip(rule.nodes, rule.log_weights, strict=True):
                logs = self.of_parts(parts + (roots @ node).T[:, :, None], cloud.rows)
                found[cloud.rows] += (
                    cloud.weights * np.exp(np.minimum(logs + log_weight, LARGEST_EXPONENT))
                ).sum(axis=1)
        return found
