"""From the parameters that the optimiser moves to the ones that rows are written in.

*Natural* parameters are on the scale of the user's columns; the first is the constant 1. *Working*
parameters are centred on the starting values and scaled, so that a step of one is large for each.
"""

from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Parameters:
    origin: Array = field(default_factory=lambda: np.ones(1))
    matrix: Array = field(default_factory=lambda: np.zeros((1, 0)))
    constraints: tuple[Uncorrelated, ...] = ()

    @property
    def n_working(self) -> int:
        return int(self.matrix.shape[1])

    def extended(self, start: Array, matrix: Array) -> tuple["Parameters", Array]:
        """With more natural parameters, start + matrix @ (more working ones); and their indices."""
        n_natural, n_working = self.matrix.shape
        grown = np.zeros((n_natural + len(start), n_working + matrix.shape[1]))
        grown[:n_natural, :n_working], grown[n_natural:, n_working:] = self.matrix, matrix
        indices = np.arange(n_natural, len(grown))
        return Parameters(np.concatenate([self.origin, start]), grown, self.constraints), indices

    def centred(self, working: Array) -> "Parameters":
        return Parameters(self.origin + self.matrix @ working, self.matrix, self.constraints)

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
