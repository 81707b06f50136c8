"""From the parameters that the optimiser moves to the ones that rows are written in.

*Natural* parameters are on the scale of the user's columns; the first is the constant 1. *Working*
parameters are centred on the starting values and scaled, so that a step of one is large for each.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array

#: Indices that stand for the constants 1 and 0 wherever natural parameters are listed.
ONE, ZERO = 0, -1


class Point(NamedTuple):
    """Natural parameters, their Jacobian in the working ones, and the Hessians of any that are not linear."""

    natural: Array
    jacobian: Array
    hessians: dict[int, Array]


class Uncorrelated(NamedTuple):
    """Makes two rows of a triangular factor orthogonal: target = -(left · right) / pivot."""

    target: int
    pivot: int
    left: Array
    right: Array


def values_at(natural: Array, indices: Array) -> Array:
    """The natural parameters at these indices, of which some may be ZERO."""
    return np.asarray(np.append(natural, 0.0)[indices])


class Slots:
    """Hands out the indices of natural parameters."""

    def __init__(self) -> None:
        self.count = 1

    def take(self, count: int) -> Array:
        self.count += count
        return np.arange(self.count - count, self.count)


class Group(NamedTuple):
    """natural[indices] = start + matrix @ (working parameters of their own)."""

    indices: Array
    start: Array
    matrix: Array


@dataclass(frozen=True)
class Parameters:
    origin: Array
    matrix: Array
    constraints: tuple[Uncorrelated, ...] = ()

    @classmethod
    def none(cls, n_natural: int, constraints: tuple[Uncorrelated, ...] = ()) -> "Parameters":
        """Every natural parameter is held at zero."""
        return cls(np.eye(1, n_natural)[0], np.zeros((n_natural, 0)), constraints)

    @property
    def n_working(self) -> int:
        return int(self.matrix.shape[1])

    def freeing(self, groups: Iterable[Group]) -> "Parameters":
        origin = self.origin.copy()
        columns = [self.matrix]
        for indices, start, matrix in groups:
            origin[indices] = start
            columns.append(np.zeros((len(origin), matrix.shape[1])))
            columns[-1][indices] = matrix
        return Parameters(origin, np.hstack(columns), self.constraints)

    def held_at(self, working: Array) -> "Parameters":
        return Parameters(self.at(working).natural, np.zeros((len(self.origin), 0)))

    def generic(self) -> Array:
        """Natural parameters of ordinary size at which nothing is zero or equal by accident."""
        return self.at(0.1 + 0.2 * np.abs(np.sin(np.arange(1.0, self.n_working + 1) ** 2))).natural

    def at(self, working: Array) -> Point:
        natural = self.origin + self.matrix @ working
        jacobian = self.matrix.copy() if self.constraints else self.matrix
        hessians: dict[int, Array] = {}
        for target, pivot, left, right in self.constraints:
            # Differentiate target · pivot + left · right = 0, once and then twice.
            natural[target] = -(natural[left] @ natural[right]) / natural[pivot]
            known = natural[left] @ jacobian[right] + natural[right] @ jacobian[left]
            jacobian[target] = -(known + natural[target] * jacobian[pivot]) / natural[pivot]
            half = jacobian[left].T @ jacobian[right] + np.outer(jacobian[target], jacobian[pivot])
            pairs = zip([*left, *right], [*right, *left], strict=True)
            inner = sum(natural[other] * hessians[one] for one, other in pairs if one in hessians)
            hessians[target] = -(half + half.T + inner) / natural[pivot]
        return Point(natural, jacobian, hessians)
