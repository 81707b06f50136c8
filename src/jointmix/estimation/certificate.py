"""How much a fit would change under finer integration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.newton import NEARLY_FLAT, Curvature, is_finite
from jointmix.estimation.objective import Pass
from jointmix.integration.ladder import ERROR_MULTIPLE

PROPAGATION = "propagation"


@dataclass(frozen=True)
class Certificate:
    """The estimated error of the integrals over the random effects and over time.

    `nodes` is the most that any subject has, per dimension for a grid and in all for a sample.
    `max_shift` is the largest move of an estimate under refinement, in standard errors, and
    `se_change` the largest relative change of a standard error. `ok` says that these are within
    `tolerance`, and `llf_error` within `tolerance` for each 1,000 subjects. Where quadrature cannot be
    used, `next_term` is the method's own error with its likely sign: the true log-likelihood less the fit's.
    """

    method: str
    nodes: int
    dimension: int
    llf_error: float
    max_shift: float
    se_change: float
    tolerance: float
    ok: bool
    next_term: float | None = None


class Discrepancy(NamedTuple):
    llf: float
    shift: float
    se_change: float

    def plus(self, other: "Discrepancy") -> "Discrepancy":
        return Discrepancy(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def share_of(self, tolerance: float, n_subjects: int) -> float:
        """The worst of the three, as a share of what is allowed."""
        return max(self.llf / max(n_subjects / 1000, 1), self.shift, self.se_change) / tolerance


NO_DISCREPANCY = Discrepancy(0.0, 0.0, 0.0)
_UNKNOWN = Discrepancy(math.inf, math.inf, math.inf)


def _moves(base: Pass, other: Pass, jacobian: Array) -> tuple[Array, Array]:
    """How far each quantity moves, in standard errors, and its standard error, as a share."""
    curvature = Curvature.of(base)
    cov = curvature.inverse(curvature.nearly_flat)
    variances = ((jacobian @ cov) * jacobian).sum(axis=1)
    # A quantity that is fixed, or that lies along a flat direction, has no standard error to compare.
    kept = np.linalg.norm(
        jacobian @ curvature.axes[:, curvature.bends < NEARLY_FLAT], axis=1
    ) < 0.5 * np.linalg.norm(jacobian, axis=1)
    kept |= not curvature.concave
    kept &= variances > 0
    jacobian, variances = jacobian[kept], variances[kept]
    leverage = jacobian @ cov
    shifts = leverage @ (other.gradient - base.gradient) / np.sqrt(variances)
    if not (base.exact and other.exact):
        return shifts, np.zeros(len(shifts))
    return shifts, ((leverage @ (other.hessian - base.hessian)) * leverage).sum(axis=1) / variances / 2


def compare(base: Pass, other: Pass, jacobian: Array) -> Discrepancy:
    """Between two evaluations at the same parameters, in the standard errors of the first."""
    if not (is_finite(base) and is_finite(other)):
        return _UNKNOWN
    shifts, changes = (float(np.abs(part).max(initial=0)) for part in _moves(base, other, jacobian))
    return Discrepancy(abs(other.value - base.value), shifts, changes)


def pool_replicates(replicates: Sequence[Pass], jacobian: Array) -> tuple[Pass, Discrepancy]:
    """The mean of evaluations with independent samples, and a bound on its sampling error."""
    if not all(map(is_finite, replicates)):
        return replicates[0], _UNKNOWN
    values = [one.value for one in replicates]
    mean = replicates[0]._replace(
        value=float(np.mean(values)),
        gradient=np.mean([one.gradient for one in replicates], axis=0),
        hessian=np.mean([one.hessian for one in replicates], axis=0),
    )
    shifts, changes = zip(*(_moves(mean, one, jacobian) for one in replicates), strict=True)
    scale = ERROR_MULTIPLE / math.sqrt(len(replicates))
    return mean, Discrepancy(
        *(scale * float(np.std(part, axis=0, ddof=1).max(initial=0)) for part in (values, shifts, changes))
    )


def combine_certificates(first: Certificate, second: Certificate) -> Certificate:
    """For a fit in two stages, of which only the first integrates over random effects."""
    errors = {
        name: max(getattr(first, name), getattr(second, name))
        for name in ("llf_error", "max_shift", "se_change")
    }
    return replace(first, ok=first.ok and second.ok, **errors)
