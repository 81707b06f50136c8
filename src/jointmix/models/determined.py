"""Responses that their fixed and random terms reproduce exactly.

The likelihood then grows without limit as the residual variation shrinks, so there is nothing to fit.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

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
_MOST_SWEEPS, _SHRINKING = 200, 0.9


class _Remainder(NamedTuple):
    """Triangles of the fixed columns and the response, `before` and `after` removing the random terms."""

    before: Array
    after: Array
    #: The rows, less one for each effect that was taken out.
    freedom: int


def _take_out(rest: Array, group: Array, random: Array) -> int:
    """Make the columns of `rest` residuals within each group, and count the effects that this took."""
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    columns = np.take(np.vstack([random.T, rest.T]), order, axis=1)
    triangles = split_off(columns, random.shape[1], sizes[sizes > 0])
    rest[order] = columns[random.shape[1] :].T
    return int(np.count_nonzero(triangles.diagonal()))


def _residual(triangle: Array, lengths: Array) -> tuple[float, int]:
    """The length of what the other columns leave of the last, and their rank. `lengths` are their scales."""
    axes, sizes, _ = np.linalg.svd(triangle[:, :-1] / np.where(lengths > 0, lengths, 1))
    rank = int((sizes > _DEPENDENT).sum())
    return float(np.linalg.norm(axes[:, rank:].T @ triangle[:, -1])), rank


def _remainder(submodel: Submodel, index: int, groupings: Groupings, chunk: Chunk) -> _Remainder:
    values, size, by_role = submodel.observe(chunk, index)
    designs = by_role[MEAN]
    rest = np.column_stack([designs.fixed, submodel.family.linearise(values, size) - designs.offset])
    before = after = triangle_of(rest)
    factors = groupings(chunk, index)
    lengths = np.linalg.norm(before[:, :-1], axis=0)
    for _ in range(_MOST_SWEEPS if len(factors) > 1 else 1):
        used = sum(_take_out(rest, group, designs.random[:, columns]) for group, columns in factors)
        previous, after = after, triangle_of(rest)
        if len(factors) > 1 and _residual(after, lengths)[0] >= _SHRINKING * _residual(previous, lengths)[0]:
            break
    return _Remainder(before, after, len(rest) - used)


def _first_few(submodel: Submodel, index: int, groupings: Groupings, chunk: Chunk) -> _Remainder:
    return _remainder(submodel, index, groupings, chunk.take(slice(0, _FEW_SUBJECTS)))


def _vanishes(parts: Sequence[_Remainder]) -> tuple[bool, int]:
    """Whether no residual is left, and on how many degrees of freedom."""
    before = triangle_of(np.vstack([part.before for part in parts]))
    after = triangle_of(np.vstack([part.after for part in parts]))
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
