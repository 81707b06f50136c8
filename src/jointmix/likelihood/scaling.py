"""Well-conditioned versions of design matrices."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jointmix.arrays import Array, Mask

# A column that keeps less than this share of its length, after the earlier ones, depends on them.
_DEPENDENT = 1e-9
_CACHED_CELLS = 2**17


class Scaling(NamedTuple):
    """`design @ forward` has orthogonal columns of mean square one; times `back`, it is the design again.

    `forward` is triangular, and zero in the rows of columns that depend on earlier ones (not `kept`).
    """

    kept: Array
    forward: Array
    back: Array

    def dependencies(self) -> Array:
        """A row v for each column that was not kept, with `design @ v` zero, in that column's units."""
        lost = np.delete(np.arange(len(self.forward)), self.kept)
        sizes = np.linalg.norm(self.back[:, lost], axis=0)
        vectors = np.eye(len(self.forward))[:, lost] - self.forward @ self.back[:, lost]
        return np.asarray((vectors / np.where(sizes > 0, sizes, 1)).T)


@lru_cache(maxsize=64)
def _below_diagonal(shape: tuple[int, int]) -> Mask:
    return np.tri(*shape, k=-1, dtype=bool)


def _upper(matrix: Array) -> Array:
    """As `np.triu`, which spends most of a small matrix's time on its mask."""
    return np.where(_below_diagonal(matrix.shape), 0.0, matrix)


def triangle_of(design: Array) -> Array:
    """The square R of the QR factorisation. Stacking those of parts and repeating gives the whole's."""
    width = design.shape[1]
    # Pieces that stay in the cache are several times as fast as a tall whole.
    if len(design) > 2 * (step := max(_CACHED_CELLS // max(width, 1), 8 * width)):
        return triangle_of(
            np.vstack([triangle_of(design[at : at + step]) for at in range(0, len(design), step)])
        )
    triangle = np.zeros((width, width))
    if design.size:
        factored = lapack.dgeqrf(design)[0][:width]
        triangle[: len(factored)] = _upper(factored)
    return triangle


def scaling_of(triangle: Array, n_rows: int) -> Scaling:
    """The scaling of a design with this triangle."""
    triangle = triangle / np.sqrt(max(n_rows, 1))
    floors = _DEPENDENT * np.sqrt(np.square(triangle).sum(axis=0))
    kept = np.arange(len(triangle))
    reduced = triangle
    while (dependent := np.abs(reduced.diagonal()) <= floors[kept]).any():
        kept = np.delete(kept, dependent.argmax())
        reduced = triangle_of(triangle[:, kept])
    forward = np.zeros((len(triangle), len(kept)))
    if len(kept):
        forward[kept] = lapack.dtrtri(reduced)[0] * np.sign(reduced.diagonal())
    return Scaling(kept, forward, _upper((triangle @ forward).T @ triangle))


def scale(design: Array) -> Scaling:
    return scaling_of(triangle_of(design), len(design))
