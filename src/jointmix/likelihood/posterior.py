"""The posterior of the standard-normal effects z: as moments, or as weighted nodes."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array


class Posterior(NamedTuple):
    """The mean and covariance of the standard-normal effects of each term or group."""

    mean: Array
    cov: Array

    @classmethod
    def from_moments(cls, moments: Array) -> "Posterior":
        """From the lower triangles of the second moments of (1, z)."""
        mean, second = moments[:, 1:, 0], np.tril(moments[:, 1:, 1:])
        second = second + np.tril(second, -1).transpose(0, 2, 1)
        return cls(mean, second - mean[:, :, None] * mean[:, None, :])


def pick(shares: Array, bounds: Array, rng: np.random.Generator, count: int) -> Array:
    """Draw `count` items from each run of items within `bounds`, whose shares add up to one."""
    targets = np.arange(len(bounds) - 1)[:, None] + rng.random((len(bounds) - 1, count))
    return np.clip(np.searchsorted(np.cumsum(shares), targets), bounds[:-1, None], bounds[1:, None] - 1)


class Cloud(NamedTuple):
    """For some units, z = frames @ (1, node, v): nodes have these weights, and v is standard normal."""

    units: Array
    frames: Array
    nodes: Array
    weights: Array

    def along(self, members: Array, loadings: Array) -> tuple[Array, Array]:
        """Each row's loadings · z at the nodes of its member of the cloud, and the SD that v adds."""
        own, rank = np.einsum("jq,jqk->jk", loadings, self.frames[members]), self.nodes.shape[1]
        return own[:, :1] + own[:, 1 : 1 + rank] @ self.nodes.T, np.linalg.norm(own[:, 1 + rank :], axis=1)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        n_units, n_nodes = self.weights.shape
        chosen = pick(self.weights.reshape(-1), np.arange(n_units + 1) * n_nodes, rng, count) % n_nodes
        points = rng.standard_normal((n_units, count, self.frames.shape[2]))
        points[:, :, 0], points[:, :, 1 : 1 + self.nodes.shape[1]] = 1.0, self.nodes[chosen]
        return np.asarray(points @ self.frames.transpose(0, 2, 1))
