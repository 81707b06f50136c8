"""Coordinates in which a fit's model-based covariance is the identity, so that no coding matters."""

import numpy as np

from jointmix.arrays import Array

# An eigenvalue below this share of the largest is zero.
_ROUNDING = 1e-13


def _positive_part(matrix: Array) -> tuple[Array, Array]:
    sizes, axes = np.linalg.eigh(matrix)
    kept = sizes > _ROUNDING * sizes.max(initial=0)
    return sizes[kept], axes[:, kept]


def symmetric_power(matrix: Array, exponent: float) -> Array:
    """Directions in which the matrix is zero stay so."""
    sizes, axes = _positive_part(matrix)
    return np.asarray((axes * sizes**exponent) @ axes.T)


def root_of(cov: Array) -> Array:
    """Maps the whitened coordinates to the working parameters. Flat directions have none."""
    sizes, axes = _positive_part(cov)
    return np.asarray(axes * np.sqrt(sizes))


def in_shares(root: Array, directions: Array, total: Array) -> Array:
    """The M for which M @ part @ M.T is a part's share of `total`, in the whitened coordinates.

    The parts and their total are information along these `directions` of the working parameters.
    """
    inward = np.linalg.pinv(np.linalg.pinv(root) @ directions).T
    return np.asarray(symmetric_power(inward @ total @ inward.T, -0.5) @ inward)
