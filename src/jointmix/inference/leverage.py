"""Robust covariances that allow for each cluster's leverage, and how much they vary.

A cluster's leverage L is its share of the information. The fit shrinks its score, which (I − L)^(−1/2)
undoes. For a linear model this is the CR2 estimator, and its variation gives Bell and McCaffrey's degrees of
freedom. All is in whitened coordinates.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.inference.whitening import symmetric_power

#: How many of the most influential clusters are treated in full.
LEADING = 30
_MOST_CHANGES, _MANY_PARAMETERS = 40, 60
_PARAMETERS_WITH_MANY = 20
_MOST_SHARE = 0.2
_NUDGE = 0.01
# A cluster with this leverage determines a parameter alone, and its score there is zero.
_ALONE = 1 - 1e-5
_TIED = 1e-6
_ROUNDING = 1e-12


class Meat(NamedTuple):
    """The scores' covariance, its expectation, and its changes as in `Estimates.cov_changes`."""

    cov: Array
    expected: Array
    changes: Array


def leading(sizes: Array) -> Array:
    """Which are among the largest. Ties are left out together, so that their order does not matter."""
    if len(sizes) <= LEADING:
        return np.ones(len(sizes), dtype=bool)
    return np.asarray(sizes > (1 + _TIED) * np.partition(sizes, -LEADING - 1)[-LEADING - 1])


def mean_spread(changes: Array) -> float:
    """The sum of the squares of their quadratic forms, on average over unit vectors."""
    size = changes.shape[1]
    squares = np.square(np.trace(changes, axis1=1, axis2=2)).sum() + 2 * np.square(changes).sum()
    return float(squares / (size * (size + 2)))


def _components(changes: Array) -> tuple[Array, Array, Array]:
    """Orthogonal matrices whose quadratic forms have the same sum of squares.

    With them come their squared norms, and the largest share that any one of the changes has in each.
    """
    flat = changes.reshape(len(changes), -1)
    mixtures, norms, axes = np.linalg.svd(flat, full_matrices=False)
    parts = (norms[:, None] * axes).reshape(-1, *changes.shape[1:])
    return parts, np.square(norms), np.square(mixtures).max(axis=0)


def _pooled(changes: Array) -> Array:
    """One matrix with the same sum of squared quadratic forms, along the axes where that differs most."""
    squares = np.tensordot(changes, changes, ([0, 2], [0, 1]))
    # Otherwise rounding would choose the axes of a balanced design.
    nudges = _NUDGE * squares.diagonal().mean() * np.linspace(0, 1, len(squares))
    axes = np.linalg.eigh(squares + np.diag(nudges))[1]
    spreads = np.square(((changes @ axes) * axes).sum(axis=1)).sum(axis=0)
    return np.asarray((axes * np.sqrt(spreads)) @ axes.T)


def _compressed(changes: Array, n_clusters: int, of_design: bool) -> Array:
    """Few enough to save. Many clusters may be subjects, so then no matrix that is kept shows one alone."""
    many = n_clusters > LEADING
    if (many and not of_design) or changes.shape[1] > (_PARAMETERS_WITH_MANY if many else _MANY_PARAMETERS):
        return _pooled(changes)[None]
    parts, squares, largest_shares = _components(changes)
    kept = squares > max(squares[_MOST_CHANGES:].max(initial=0) * (1 + _TIED), _ROUNDING * squares[0])
    if many:
        kept &= largest_shares < _MOST_SHARE
        return np.concatenate([parts[kept], _pooled(parts[~kept])[None]]) if not kept.all() else parts
    # What is left out is spread evenly over all directions.
    identity = np.eye(changes.shape[1])
    return np.concatenate([parts[kept], np.sqrt(mean_spread(parts[~kept])) * identity[None]])


def _meat(cov: Array, expected: Array, changes: Array, n_clusters: int, of_design: bool = False) -> Meat:
    inward = symmetric_power(expected, -0.5)
    outward = symmetric_power(expected, 0.5)
    return Meat(
        cov,
        expected,
        outward @ _compressed(np.sqrt(2) * inward @ changes @ inward, n_clusters, of_design) @ outward,
    )


def alone_directions(leverages: Array) -> Array:
    """Columns are those that one cluster determines, so that no spread among clusters measures them."""
    sizes, axes = np.linalg.eigh(leverages[np.trace(leverages, axis1=1, axis2=2) >= _ALONE])
    return np.asarray(axes.transpose(0, 2, 1)[sizes >= _ALONE].T)


def from_leverages(scores: Array, leverages: Array, inflations: Array, *, of_design: bool) -> Meat:
    """By cluster. Sampling weights make the variance of a score exceed its information by `inflations`.

    Leverages that are not `of_design` come from the subjects' own scores, so less is kept of them.
    """
    # Under REML the scores of the variances do not sum to zero.
    scores = scores - leverages @ scores.sum(axis=0)
    sizes, axes = np.linalg.eigh(leverages)
    sizes = np.where(sizes < _ALONE, np.maximum(sizes, 0), 0)
    stretches = 1 / np.sqrt(1 - sizes)
    back = axes.transpose(0, 2, 1)
    stretched = ((axes * stretches[:, None]) @ (back @ scores[:, :, None]))[:, :, 0]

    # The variance of the sum of squares has a term for each cluster, and one for each pair.
    variances = inflations[:, None, None] * leverages
    links = (axes * (sizes * stretches * np.sqrt(inflations)[:, None])[:, None]) @ back
    first = leading(np.trace(variances, axis1=1, axis2=2))
    one, other = np.triu_indices(int(first.sum()), 1)
    pairs = links[first][one] @ links[first][other]
    # For the lesser clusters, a stretch stands in for their pairs.
    lesser = (np.sqrt(inflations)[:, None, None] * links)[~first]
    changes = np.concatenate([variances[first], (pairs + pairs.transpose(0, 2, 1)) / np.sqrt(2), lesser])
    return _meat(stretched.T @ stretched, variances.sum(axis=0), changes, len(scores), of_design)


def shares_of(squares: Array, scores: Array) -> Array:
    """Each score's largest share, in any direction, of this sum of squares."""
    return np.asarray(np.square(scores @ symmetric_power(squares, -0.5)).sum(axis=1))


def from_shares(squares: Array, count: int, candidates: Array) -> Meat:
    """For many clusters, a score's share of the `squares` stands in for its leverage.

    The `candidates` include the scores with the largest shares; the rest are taken to be alike.
    """
    shares = shares_of(squares, candidates)
    chosen = leading(shares) & (shares < _ALONE)
    products = candidates[chosen, :, None] * candidates[chosen, None]
    rest = (squares - products.sum(axis=0)) * count / (count - 1)
    products /= 1 - shares[chosen, None, None]
    cov = rest + products.sum(axis=0)
    changes = np.concatenate([products, rest[None] / np.sqrt(count - chosen.sum())])
    return _meat(cov, cov, changes, count)
