"""The likelihood of `y ~ x + (1 | a) + (1 | b)` by importance sampling, with nothing taken from jointmix.

The effects of `b` are sampled. Given those, each effect of `a` is summed over a fine grid.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import special
from scipy.stats import qmc

REACH = 6.5
# Sobol points are stretched so that their tails are heavier than the posterior's.
STRETCH = 3.5


class Exact(NamedTuple):
    """The score is in the intercept, the slope, and the SDs of `a` and `b`. Both have a row a replicate."""

    llf: np.ndarray
    score: np.ndarray


@numba.njit(fastmath=True)
def _given_b(binary, y, offsets, bounds, grid, sd, values, slopes, by_sd):
    """For each sample: the log-likelihood less its constant, and its slopes in the offsets and the SD."""
    scales = np.exp(sd * grid)
    prior = np.exp(-(grid**2) / 2) * (grid[1] - grid[0]) / np.sqrt(2 * np.pi)
    means = np.empty((np.diff(bounds).max(), len(grid)))
    for sample in range(len(offsets)):
        for group in range(len(bounds) - 1):
            first, end = bounds[group], bounds[group + 1]
            weights, total = prior.copy(), y[first:end].sum()
            for row in range(first, end):
                means[row - first] = np.exp(offsets[sample, row]) * scales
                if binary:
                    failure = 1 / (1 + means[row - first])
                    means[row - first] *= failure
                    weights *= means[row - first] if y[row] else failure
                else:
                    values[sample] += y[row] * offsets[sample, row]
            if not binary:
                logs = total * sd * grid - means[: end - first].sum(axis=0)
                values[sample] += logs.max()
                weights *= np.exp(logs - logs.max())
            values[sample] += np.log(weights.sum())
            weights /= weights.sum()
            by_sd[sample] += total * (weights @ grid)
            weighted = weights * grid
            for row in range(first, end):
                slopes[sample, row] = y[row] - weights @ means[row - first]
                by_sd[sample] -= weighted @ means[row - first]


class CrossedIntegral:
    def __init__(self, data, family):
        data = data.sort_values("a")
        self.binary = family == "binomial"
        self.y = data.y.to_numpy(float)
        self.fixed = np.column_stack([np.ones(len(data)), data.x])
        self.a, self.b = (np.unique(data[name], return_inverse=True)[1] for name in "ab")
        self.bounds = np.searchsorted(self.a, np.arange(self.a.max() + 2))

    def _first_proposal(self, parameters):
        """The mode and curvature, by Newton's method with short steps."""
        on_a, on_b = (np.eye(codes.max() + 1)[codes] for codes in (self.a, self.b))
        loadings = np.hstack([parameters[2] * on_a, parameters[3] * on_b])
        z = np.zeros(loadings.shape[1])
        for _ in range(60):
            eta = self.fixed @ parameters[:2] + loadings @ z
            mean = special.expit(eta) if self.binary else np.exp(eta)
            cov = np.linalg.inv(np.eye(len(z)) + (loadings.T * mean * (1 - self.binary * mean)) @ loadings)
            step = cov @ (loadings.T @ (self.y - mean) - z)
            z += step / max(1, np.abs(loadings @ step).max())
        own = slice(on_a.shape[1], None)
        return z[own], cov[own, own]

    def _sample(self, parameters, mean, cov, count, rng):
        normal = special.ndtri(qmc.Sobol(len(mean), rng=rng).random(count // 2) + 2.0**-31)
        normal = np.vstack([normal, -normal])
        root = np.linalg.cholesky(cov)
        z = mean + STRETCH * np.sinh(normal / STRETCH) @ root.T
        logs = (np.log(np.cosh(normal / STRETCH)) + (normal**2 - z**2) / 2).sum(axis=1)
        logs += np.log(root.diagonal()).sum() - special.gammaln(self.y + 1).sum()
        most = np.add.reduceat(np.maximum(self.y, 1) / (4 if self.binary else 1), self.bounds[:-1]).max()
        step = min(0.8 / np.sqrt(1 + most * parameters[2] ** 2), 0.5 / max(abs(parameters[2]), 1))
        grid = np.arange(-REACH, REACH + step, step)
        offsets = self.fixed @ parameters[:2] + parameters[3] * z[:, self.b]
        slopes, by_sd = np.empty(offsets.shape), np.zeros(count)
        _given_b(self.binary, self.y, offsets, self.bounds, grid, parameters[2], logs, slopes, by_sd)
        scores = np.column_stack([slopes @ self.fixed, by_sd, (slopes * z[:, self.b]).sum(axis=1)])
        return z, logs, scores

    def at(self, parameters, count=8192, replicates=4, seed=0):
        rng = np.random.default_rng(seed)
        mean, cov = self._first_proposal(parameters)
        for _ in range(2):
            z, logs, _ = self._sample(parameters, mean, cov, count // 2, rng)
            shares = special.softmax(logs)
            mean, cov = shares @ z, (cov + 3 * np.cov(z.T, aweights=shares)) / 4
        samples = [self._sample(parameters, mean, cov, count, rng) for _ in range(replicates)]
        return Exact(
            np.array([special.logsumexp(logs) - np.log(count) for _, logs, _ in samples]),
            np.array([special.softmax(logs) @ scores for _, logs, scores in samples]),
        )
