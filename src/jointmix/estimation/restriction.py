"""REML, which integrates over the fixed effects too: it adds −log |I| / 2, for their information I."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.pool import Held, Pool
from jointmix.likelihood.block import Block, State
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


def _change(point: Point, cov: Array, block: Block, state: State) -> InformationChange:
    return block.information_change(point, state, cov)


def restricted(
    restriction: Restriction,
    point: Point,
    hessian: Array,
    pool: Pool,
    blocks: Sequence[Held],
    states: Sequence[Held],
) -> Restricted:
    """From the Hessian and the states of a pass of the unrestricted likelihood."""
    n_fixed, size = restriction.n_fixed, len(hessian)
    information, gradient, added = -hessian[:n_fixed, :n_fixed], np.zeros(size), np.zeros((size, size))
    if not np.isfinite(information).all() or (determinant := np.linalg.slogdet(information))[0] <= 0:
        return Restricted(np.nan, gradient, added, np.full((size - n_fixed, n_fixed, n_fixed), np.nan))
    cov = np.linalg.inv(information)
    changes = pool.run(partial(_change, point, cov), blocks, states)
    at_fixed_sd = np.sum([change.slopes for change in changes], axis=0)
    slopes = at_fixed_sd - 2 * changes[0].log_sd_slopes[:, None, None] * information
    gradient[n_fixed:] = -np.tensordot(slopes, cov, 2) / 2
    if changes[0].bends is not None:
        # Log σ scales the information, so it adds nothing to the curvature of its log.
        relative = cov @ at_fixed_sd
        bends = np.sum([change.bends for change in changes if change.bends is not None], axis=0)
        added[n_fixed:, n_fixed:] = (np.tensordot(relative, relative, ([1, 2], [2, 1])) - bends) / 2
    value = restriction.log_scaling + (n_fixed * np.log(2 * np.pi) - determinant[1]) / 2
    return Restricted(float(value), gradient, added, slopes)
