"""Distributions of a latent effect."""

import numpy as np
from numpy.typing import ArrayLike

from jointmix.arrays import Array

# Below this share of the largest, an eigenvalue of a correlation matrix is rounding error.
_ROUNDING = 1e-12


def _finite(name: str, values: ArrayLike) -> Array:
    array = np.array(values, dtype=float)
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"`{name}` must hold finite numbers.")
    return array


def _spectrum(cov: Array) -> tuple[Array, Array]:
    """Eigenvalues of the correlations, so that units cannot pass for rank, and a factor of `cov`."""
    scale = np.sqrt(np.abs(np.diag(cov)))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(cov / np.outer(scale, scale))
    kept = np.flatnonzero(values > _ROUNDING * max(values[-1], 1.0))[::-1]
    return values, scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])


def _factor_of(cov: Array) -> Array:
    if cov.ndim != 2 or cov.shape != cov.T.shape or not np.allclose(cov, cov.T, rtol=1e-10, atol=0):
        raise ValueError("`cov` must be a symmetric matrix.")
    values, factor = _spectrum(cov)
    if values[0] < -1e3 * _ROUNDING:
        raise ValueError("`cov` has a negative eigenvalue, so it is not a covariance matrix.")
    return np.linalg.cholesky(cov) if factor.shape == cov.shape else factor


class Normal:
    """The effect `b = mean + factor @ z`, with z standard normal.

    Give one of `cov`, `factor` and `sd`. It then has the attributes `mean`, `cov`, `factor` and `rank`.

    Parameters
    ----------
    mean
        A number or a vector.
    cov
        The covariance matrix, which may be singular.
    factor
        Any d×r matrix A, for the covariance A Aᵀ.
    sd
        The standard deviations of independent effects.
    """

    def __init__(
        self,
        mean: ArrayLike = 0.0,
        cov: ArrayLike | None = None,
        *,
        factor: ArrayLike | None = None,
        sd: ArrayLike | None = None,
    ) -> None:
        centre = np.atleast_1d(_finite("mean", mean))
        if cov is not None and factor is None and sd is None:
            matrix = _factor_of(np.atleast_2d(_finite("cov", cov)))
        elif factor is not None and cov is None and sd is None:
            matrix = np.atleast_2d(_finite("factor", factor))
        elif sd is not None and cov is None and factor is None:
            spread = np.atleast_1d(_finite("sd", sd))
            if (spread < 0).any() or spread.ndim != 1:
                raise ValueError("`sd` must be a number or a vector, and not negative.")
            matrix = np.diag(np.resize(spread, len(centre)) if len(spread) == 1 else spread)
        else:
            raise ValueError("Give exactly one of `cov`, `factor` and `sd`.")
        if centre.ndim != 1 or matrix.ndim != 2 or len(centre) not in (1, len(matrix)):
            raise ValueError(f"A mean of shape {centre.shape} does not suit {len(matrix)} effects.")
        self.mean: Array = np.resize(centre, len(matrix))
        self.factor: Array = matrix
        self.cov: Array = matrix @ matrix.T
        spanning = _spectrum(self.cov)[1]
        self.rank: int = spanning.shape[1]
        #: A factor with one column for each dimension of the support.
        self.support: Array = matrix if matrix.shape[1] == self.rank else spanning

    def to_effects(self, z: ArrayLike) -> Array:
        """Effects from standard-normal coordinates.

        Parameters
        ----------
        z
            One vector of coordinates, or one a row.
        """
        return np.asarray(self.mean + np.atleast_1d(np.asarray(z, dtype=float)) @ self.factor.T)

    def to_standard(self, b: ArrayLike) -> Array:
        """The shortest standard-normal coordinates that give these effects.

        Parameters
        ----------
        b
            One vector of effects, or one a row.
        """
        offset = np.asarray(b, dtype=float) - self.mean
        scale = np.sqrt(np.diag(self.cov))
        scale[scale == 0] = 1.0
        z: Array = (offset / scale) @ np.linalg.pinv(self.factor / scale[:, None]).T
        if not np.allclose(z @ self.factor.T / scale, offset / scale, atol=1e-6):
            raise ValueError("These effects lie outside the support of this singular distribution.")
        return z

    @property
    def log_jacobian(self) -> float:
        """`log |det A|`: the log of the volume of effects for a unit volume of coordinates."""
        if self.rank < len(self.mean):
            raise ValueError("A singular distribution has no density and no Jacobian.")
        return float(np.linalg.slogdet(self.support)[1])

    def logpdf(self, b: ArrayLike) -> Array:
        """The log density of effects, given as to `to_standard`."""
        constant = self.log_jacobian + self.rank * np.log(2 * np.pi) / 2
        return np.asarray(-np.square(self.to_standard(b)).sum(axis=-1) / 2 - constant)

    def __repr__(self) -> str:
        return f"Normal(mean={self.mean.tolist()}, factor={self.factor.tolist()})"


class Discrete:
    """An effect that takes a few values.

    Parameters
    ----------
    values
        Numbers, or vectors in rows.
    probabilities
        One for each value. They must add up to one.
    """

    def __init__(self, values: ArrayLike, probabilities: ArrayLike) -> None:
        points = np.atleast_1d(_finite("values", values))
        self.values: Array = points.reshape(len(points), -1)
        self.probabilities: Array = np.atleast_1d(_finite("probabilities", probabilities))
        if self.probabilities.shape != (len(points),):
            raise ValueError(f"Give one probability for each of the {len(points)} values.")
        if (self.probabilities < 0).any() or abs(self.probabilities.sum() - 1) > 1e-8:
            raise ValueError("`probabilities` must not be negative, and must add up to one.")

    def __repr__(self) -> str:
        return f"Discrete({self.values.tolist()}, {self.probabilities.tolist()})"
