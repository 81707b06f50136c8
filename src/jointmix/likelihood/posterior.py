"""The posterior of the standard-normal effects z: as moments, or as weighted nodes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices

_CELLS_AT_ONCE = 500_000


class Posterior(NamedTuple):
    """The mean and covariance of the standard-normal effects of each contribution or group."""

    mean: Array
    cov: Array

    @classmethod
    def from_moments(cls, moments: Array) -> "Posterior":
        """From the lower triangles of the second moments of (1, z)."""
        mean = moments[:, 1:, 0]
        second = np.tril(moments[:, 1:, 1:])
        second = second + np.tril(second, -1).transpose(0, 2, 1)
        return cls(mean, second - mean[:, :, None] * mean[:, None, :])


def pick(shares: Array, bounds: Array, rng: np.random.Generator, count: int) -> Array:
    """Draw `count` items from each run of items within `bounds`, whose shares add up to one."""
    targets = np.arange(len(bounds) - 1)[:, None] + rng.random((len(bounds) - 1, count))
    return np.clip(np.searchsorted(np.cumsum(shares), targets), bounds[:-1, None], bounds[1:, None] - 1)


class RowCloud(NamedTuple):
    """The posterior of the random parts of some rows' predictors: a normal around each weighted node."""

    rows: Indices
    shifts: Array  # (predictors, rows, nodes)
    weights: Array  # (rows, nodes)
    cov: Array  # (rows, predictors, predictors)

    def moments(self) -> tuple[Array, Array]:
        """The means, (predictors, rows), and their whole covariance, shaped as `cov`."""
        means = (self.weights * self.shifts).sum(axis=2)
        centred = self.shifts - means[:, :, None]
        return means, self.cov + np.einsum("pjn,qjn->jpq", centred * self.weights, centred)


class Draws(NamedTuple):
    """From the posterior of z."""

    #: For each level, (groups, draws, its effects).
    by_level: list[Array]
    #: With mixtures: (units, draws, effects), and the unit drawn for each contribution and draw.
    by_unit: Array | None = None
    chosen: Indices | None = None


class Cloud(NamedTuple):
    """For some units, z = frames @ (1, node, v): nodes have these weights, and v is standard normal."""

    units: Array
    frames: Array
    nodes: Array  # (units, directions, nodes)
    weights: Array

    def of_rows(self, rows: Indices, members: Indices, loadings: Array) -> "RowCloud":
        """For rows of these members of the cloud, whose predictors have these loadings on z."""
        own = np.einsum("pjq,jqk->pjk", loadings, self.frames[members])
        seen = 1 + self.nodes.shape[1]
        shifts = own[:, :, :1] + (own[:, :, None, 1:seen] @ self.nodes[members])[:, :, 0]
        cov = np.einsum("pjk,qjk->jpq", own[:, :, seen:], own[:, :, seen:])
        return RowCloud(rows, shifts, self.weights[members], cov)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        n_units, n_nodes = self.weights.shape
        chosen = pick(self.weights.reshape(-1), np.arange(n_units + 1) * n_nodes, rng, count) % n_nodes
        points = rng.standard_normal((n_units, count, self.frames.shape[2]))
        points[:, :, 0] = 1.0
        points[:, :, 1 : 1 + self.nodes.shape[1]] = np.take_along_axis(
            self.nodes, chosen[:, None], axis=2
        ).transpose(0, 2, 1)
        return np.asarray(points @ self.frames.transpose(0, 2, 1))


def row_clouds(clouds: Iterable[Cloud], unit: Indices, loadings: Array) -> Iterator[RowCloud]:
    """For rows in these units, a manageable number at a time. `loadings` is (predictors, rows, effects)."""
    for cloud in clouds:
        rows = np.flatnonzero(np.isin(unit, cloud.units))
        step = 1 + _CELLS_AT_ONCE // cloud.weights.shape[1]
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            yield cloud.of_rows(some, np.searchsorted(cloud.units, unit[some]), loadings[:, some])
