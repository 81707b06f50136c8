"""The random effects b = F z, and which of them may be correlated."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of
from jointmix.errors import DataError, FormulaError
from jointmix.likelihood.parameters import ZERO, Group, Slots, Uncorrelated, values_at
from jointmix.likelihood.scaling import scaling_of
from jointmix.models.predictor import FRAILTY, MEAN
from jointmix.models.quantities import Quantity

MOST_EFFECTS = 40
# In working units, the starting SD of the first effect that a level gives a mean, and of any other.
_START_FIRST, _START_OTHERS = 0.7, 0.3
# A start stays off a singular covariance, where the score shows no way out.
_LEAST_SHARE, _LEAST_VARIANCE = 1e-8, 1e-20


class Bracket(NamedTuple):
    """Effects that a formula lists together. They feed the predictor with this `role` in a `submodel`."""

    level: str
    #: Empty if the submodel's name is not part of its parameters' names.
    submodel: str
    role: str
    names: Sequence[str]
    correlated: bool
    #: Whether its level is above the subjects of a model with events.
    of_centre: bool = False

    @property
    def owner(self) -> str:
        """The level and the predictor, as messages name them."""
        return _joined(
            self.level * self.of_centre, self.role * (self.role != MEAN), self.submodel or self.level
        )

    def label(self, name: str, with_level: bool, with_submodel: bool) -> str:
        role = self.role * (self.role != MEAN)
        return _joined(self.level * with_level, role, self.submodel * with_submodel, name)

    def may_covary_with(self, other: "Bracket", covariance: str) -> bool:
        """Two brackets of one formula are independent, as are any two of different levels, and a frailty.

        So are a centre's effects in different formulas.
        """
        if FRAILTY in (self.role, other.role) or self.of_centre:
            return False
        if self.level != other.level or self.owner == other.owner or covariance == "separate":
            return False
        return covariance == "full" or self.submodel == other.submodel


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))


class Effects:
    """F is a triangular factor with no bounds, times a scaling of each bracket's design.

    `covariance` says which formulas' effects may be correlated. `indices` places F in the natural parameters.
    """

    def __init__(
        self, brackets: Sequence[Bracket], covariance: str, slots: Slots, of_class: str = ""
    ) -> None:
        self.brackets = brackets
        self.bounds = bounds_of(np.array([len(one.names) for one in brackets], dtype=int))
        named = [(one, name) for one in brackets for name in one.names]
        self.names = [name for _, name in named]
        self.owners = np.array([one.owner for one, _ in named], dtype=object)
        self.levels = np.array([one.level for one, _ in named], dtype=object)
        self.roles = np.array([one.role for one, _ in named], dtype=object)
        self._check()
        several_levels = len(set(self.levels)) > 1
        several_submodels = len({one.submodel for one in brackets}) > 1
        self.of_class = of_class
        self.labels = [
            _joined(of_class, one.label(name, several_levels, several_submodels)) for one, name in named
        ]
        self.labels_within_level = [one.label(name, False, several_submodels) for one, name in named]
        size = len(self.names)
        self.free = np.eye(size, dtype=bool)
        for (one, mine), (other, theirs) in product(zip(brackets, self._slices(), strict=True), repeat=2):
            self.free[mine, theirs] |= (
                one.correlated if one is other else one.may_covary_with(other, covariance)
            )
        # A covariance that must vanish is not a zero of F if both effects load on an earlier one.
        present = np.tril(self.free)
        solved = []
        for row, column in zip(*np.nonzero(np.tril(~self.free)), strict=True):
            if (present[row, :column] & present[column, :column]).any():
                present[row, column] = True
                solved.append((row, column))
        constrained = {self.owners[row] for row, _ in solved}
        self._mixed = [bracket.correlated and bracket.owner not in constrained for bracket in brackets]
        for mixed, within in zip(self._mixed, self._slices(), strict=True):
            present[within] |= mixed & present[within].any(axis=0)
        self.indices = np.full((size, size), ZERO)
        self.indices[present] = slots.take(int(present.sum()))
        self.constraints = tuple(self._constraint(row, column) for row, column in solved)

    def _check(self) -> None:
        if len(self.names) > MOST_EFFECTS:
            raise FormulaError(
                f"The model has {len(self.names)} random effects a group; the limit is {MOST_EFFECTS}."
            )
        pairs = list(zip(self.owners, self.names, strict=True))
        for owner, name in pairs:
            if pairs.count((owner, name)) > 1:
                raise FormulaError(
                    f"The random effect `{name}` of `{owner}` is in two brackets. "
                    "Write `0 +` in a bracket that should have no intercept."
                )

    def _slices(self) -> list[slice]:
        return [slice(start, end) for start, end in zip(self.bounds, self.bounds[1:], strict=False)]

    def _constraint(self, row: int, column: int) -> Uncorrelated:
        left, right = self.indices[row, :column], self.indices[column, :column]
        shared = (left != ZERO) & (right != ZERO)
        return Uncorrelated(
            int(self.indices[row, column]), int(self.indices[column, column]), left[shared], right[shared]
        )

    def of(self, owner: str) -> Indices:
        return np.flatnonzero(self.owners == owner)

    def factor(self, natural: Array) -> Array:
        return values_at(natural, self.indices)

    def scaling(self, triangles: Sequence[Array], n_rows: Sequence[int]) -> Array:
        """From each bracket's triangle: the matrix that makes effects on orthonormal designs the user's."""
        scaling = np.zeros(self.indices.shape)
        for bracket, within, mixed, triangle, count in zip(
            self.brackets, self._slices(), self._mixed, triangles, n_rows, strict=True
        ):
            kept, forward, _ = scaling_of(triangle, count)
            if len(kept) < len(bracket.names):
                name = np.delete(np.array(bracket.names), kept)[0]
                raise DataError(
                    f"The random effect `{name}` of `{bracket.owner}` is constant or repeats the others in "
                    "its bracket, so the data cannot identify it. Remove it."
                )
            scaling[within, within] = (
                forward if mixed else np.diag(np.sqrt(count) / np.linalg.norm(triangle, axis=0))
            )
        return scaling

    @cached_property
    def _start(self) -> Array:
        """The diagonal of the triangular factor where the working parameters are zero."""
        start = np.full(len(self.names), _START_OTHERS)
        means = {one.owner for one in self.brackets if one.role in (MEAN, FRAILTY)}
        start[[self.of(owner)[0] for owner in means]] = _START_FIRST
        return start

    def group(self, scaling: Array) -> Group:
        """The working parameters are the free elements of the triangular factor."""
        present = self.indices != ZERO
        (rows, columns) = np.nonzero(np.tril(self.free))
        matrix = np.zeros((*scaling.shape, len(rows)))
        matrix[:, columns, np.arange(len(rows))] = scaling[:, rows]
        return Group(self.indices[present], (scaling * self._start)[present], matrix[present])

    def place(self, working: Array, effects: Array, covariance: Array) -> None:
        """Give these effects this covariance, before scaling, in the last of `working`."""
        rows, columns = np.nonzero(np.tril(self.free))
        factor = np.zeros(self.free.shape)
        factor[np.ix_(effects, effects)] = np.linalg.cholesky(
            covariance + np.diag(_LEAST_SHARE * covariance.diagonal() + _LEAST_VARIANCE)
        )
        own = (self.owners[rows] == self.owners[effects[0]]) & (self.owners[columns] == self.owners[rows])
        working[-len(rows) :][own] = (factor - np.diag(self._start))[rows[own], columns[own]]

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        factor = self.factor(natural)
        sds = np.linalg.norm(factor, axis=1)
        units = factor / np.where(sds > 0, sds, 1)[:, None]
        for row, label in enumerate(self.labels):
            yield Quantity("random", f"sd({label})", float(sds[row]), self.indices[row], units[row], "log")
        for one, other in zip(*np.nonzero(np.triu(self.free, 1)), strict=True):
            value = float(units[one] @ units[other])
            pair = [one, other]
            slopes = (units[pair[::-1]] - value * units[pair]) / np.where(sds[pair] > 0, sds[pair], np.inf)[
                :, None
            ]
            name = f"cor({self.labels[one]}, {self.labels[other]})"
            yield Quantity(
                "random", name, value, self.indices[pair].reshape(-1), slopes.reshape(-1), "fisher"
            )
