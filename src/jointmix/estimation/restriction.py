"""REML, which integrates over the fixed effects too: it adds −log |I| / 2, for their information I."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jointmix.arrays import Array
from jointmix.estimation.pool import Held, Pool
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.information import InformationChange
from jointmix.likelihood.parameters import Point


class Restriction(NamedTuple):
    """The fixed effects are the first working parameters. Their Jacobian has this log determinant."""

    n_fixed: int
    log_scaling: float


class Restricted(NamedTuple):
    """What REML adds to the log-likelihood and its derivatives."""

    value: float
    gradient: Array
    hessian: Array
    #: Of the information, in each working parameter after the fixed effects.
    information_slopes: Array


def _change(point: Point, cov: Array, block: Block, state: BlockState) -> InformationChange:
    return block.information_change(point, state, cov)


def covariance_root(information: Array) -> Array | None:
    """A triangular R with R Rᵀ the inverse; None unless the information is positive definite."""
    if not information.size:
        return information
    factor, failed = lapack.dpotrf(information)
    return None if failed or not np.isfinite(factor).all() else np.asarray(lapack.dtrtri(factor)[0])


def curvature_from_slopes(cov: Array, at_fixed_sd: Array) -> Array:
    """The part of REML's Hessian that needs only the information's slopes.

    Log σ scales the information, so it adds nothing to the curvature of its log.
    """
    relative = cov @ at_fixed_sd
    return np.asarray(np.tensordot(relative, relative, ([1, 2], [2, 1])) / 2)


def curvature_from_scale(cov: Array, at_fixed_sd: Array, log_sd: int) -> Array:
    """The part that comes of dividing the loadings by σ. The average information stands for the rest."""
    curvature = np.zeros((len(at_fixed_sd),) * 2)
    curvature[log_sd] = curvature[:, log_sd] = at_fixed_sd.reshape(len(at_fixed_sd), -1) @ cov.ravel() / 2
    return curvature


def restricted(
    restriction: Restriction,
    point: Point,
    hessian: Array,
    pool: Pool,
    blocks: Sequence[Held],
    states: Sequence[Held],
) -> Restricted:
    """From the Hessian and the states of a pass of the unrestricted likelihood."""
    n_fixed = restriction.n_fixed
    size = len(hessian)
    information = -hessian[:n_fixed, :n_fixed]
    gradient = np.zeros(size)
    added = np.zeros((size, size))
    root = covariance_root(information)
    if root is None:
        return Restricted(np.nan, gradient, added, np.full((size - n_fixed, n_fixed, n_fixed), np.nan))
    cov = root @ root.T
    changes = pool.run(partial(_change, point, cov), blocks, states)
    at_fixed_sd = sum((change.slopes for change in changes[1:]), changes[0].slopes)
    slopes = at_fixed_sd - 2 * changes[0].log_sd_slopes[:, None, None] * information
    gradient[n_fixed:] = -(slopes.reshape(len(slopes), cov.size) @ cov.ravel()) / 2
    if changes[0].bends is None:
        for log_sd in np.flatnonzero(changes[0].log_sd_slopes):
            added[n_fixed:, n_fixed:] = curvature_from_scale(cov, at_fixed_sd, int(log_sd))
    else:
        bends = sum(change.bends for change in changes if change.bends is not None)
        added[n_fixed:, n_fixed:] = curvature_from_slopes(cov, at_fixed_sd) - bends / 2
    value = restriction.log_scaling + n_fixed * math.log(2 * math.pi) / 2 + np.log(root.diagonal()).sum()
    return Restricted(float(value), gradient, added, slopes)
