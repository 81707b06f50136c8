"""Responses that their fixed and random terms reproduce exactly.

The likelihood then grows without limit as the residual variation shrinks, so there is nothing to fit.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jointmix.arrays import Array
from jointmix.errors import DataError
from jointmix.likelihood.scaling import triangle_of
from jointmix.likelihood.sketch import split_off
from jointmix.models.chunks import Chunk, Study
from jointmix.models.predictor import MEAN
from jointmix.models.submodel import Submodel

#: From a chunk and a submodel's index: for each grouping factor, the rows' groups and its random columns.
Groupings = Callable[[Any, int], Sequence[tuple[Array, Array]]]

# Residuals below this share of the variation about the fixed terms are rounding, as from single precision.
_ROUNDING = 2e-6
# A column that keeps less than this share of its length depends on the others.
_DEPENDENT = 1e-9
# Any residual among a few subjects settles the matter, so ordinary data cost almost nothing.
_FEW_SUBJECTS = 40
# Crossed factors are swept out in turn, for as long as that shrinks the residual to this share.
_MOST_SWEEPS = 200
_SHRINKING = 0.9


class _Remainder(NamedTuple):
    """Triangles of the fixed columns and the response, `before` and `after` removing the random terms."""

    before: Array
    after: Array
    #: The rows, less one for each effect that was taken out.
    freedom: int


def _take_out(columns: Array, n_random: int, group: Array, random: Array) -> int:
    """Make residuals within each group of all but the first `n_random` columns, which are scratch.

    Counts the effects that this took.
    """
    own = columns[n_random - len(random) :]
    own[: len(random)] = random
    triangles = split_off(own, len(random), group, int(group.max(initial=0)) + 1)
    return int(np.count_nonzero(triangles.diagonal()))


def _residual(triangle: Array, lengths: Array) -> tuple[float, int]:
    """The length of what the other columns leave of the last, and their rank. `lengths` are their scales."""
    if not len(lengths):
        return float(abs(triangle[0, 0])), 0
    factored, _, reflectors, *_ = lapack.dgeqp3(triangle[:, :-1] / np.where(lengths > 0, lengths, 1))
    rank = int((np.abs(factored.diagonal()) > _DEPENDENT).sum())
    rotated = lapack.dormqr("L", "T", factored, reflectors, triangle[:, -1:], 1)[0]
    return float(np.linalg.norm(rotated[rank:])), rank


def _remainder(submodel: Submodel, index: int, groupings: Groupings, chunk: Chunk) -> _Remainder:
    values, size, by_role = submodel.observe(chunk, index)
    designs = by_role[MEAN]
    factors = [(group, designs.random.T[own]) for group, own in groupings(chunk, index)]
    n_random = designs.random.shape[1]
    columns = np.empty((n_random + designs.fixed.shape[1] + 1, len(values)))
    columns[n_random:-1] = designs.fixed.T
    columns[-1] = submodel.family.linearise(values, size) - designs.offset
    before = triangle_of(columns[n_random:].T)
    lengths = np.linalg.norm(before[:, :-1], axis=0)
    previous = np.inf
    for _ in range(_MOST_SWEEPS):
        used = sum(_take_out(columns, n_random, *factor) for factor in factors)
        after = triangle_of(columns[n_random:].T)
        if len(factors) <= 1 or (residual := _residual(after, lengths)[0]) >= _SHRINKING * previous:
            break
        previous = residual
    return _Remainder(before, after, len(values) - used)


def _first_few(submodel: Submodel, index: int, groupings: Groupings, chunk: Chunk) -> _Remainder:
    few = chunk.take(slice(0, _FEW_SUBJECTS)) if len(chunk.ids) > _FEW_SUBJECTS else chunk
    return _remainder(submodel, index, groupings, few)


def _vanishes(parts: Sequence[_Remainder]) -> tuple[bool, int]:
    """Whether no residual is left, and on how many degrees of freedom."""
    before = np.vstack([part.before for part in parts])
    after = np.vstack([part.after for part in parts])
    lengths = np.linalg.norm(before[:, :-1], axis=0)
    residual, rank = _residual(after, lengths)
    return residual <= _ROUNDING * _residual(before, lengths)[0], sum(part.freedom for part in parts) - rank


def check_residual_variation(submodel: Submodel, index: int, groupings: Groupings, study: Study) -> None:
    if submodel.family.discrete:
        return
    first = Study(study.pool, study.chunks[:1])
    if not _vanishes(first.run(_first_few, submodel, index, groupings))[0]:
        return
    vanishes, freedom = _vanishes(study.run(_remainder, submodel, index, groupings))
    if vanishes and freedom > 0:
        raise DataError(
            f"The fixed and random terms reproduce `{submodel.spec.response.label}` exactly, so it has no "
            "residual variation and the likelihood has no maximum. A column that is constant within a group, "
            "or that the clock determines, as it does current age, can be a covariate but not a response."
        )
