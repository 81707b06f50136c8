"""The columns that kernels read, and how their coefficients are made of the natural parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.blocked import dense
from jointmix.likelihood.parameters import ONE, ZERO
from jointmix.likelihood.row_sets import Addend
from jointmix.likelihood.scaling import scale


class Products(NamedTuple):
    """coefficients[column, place] is the sum of weight × multiplier × parameter."""

    column: Indices
    place: Indices
    multiplier: Indices
    parameter: Indices
    weight: Array

    @classmethod
    def one_each(cls, first_column: int, parameters: Indices, multiplier: int = ONE) -> "Products":
        """For fixed columns. Even one whose parameter is ZERO has a product, and so is an element."""
        present = parameters != ZERO
        each = np.arange(len(parameters))
        return cls(
            first_column + each,
            0 * each,
            np.full(len(each), multiplier),
            np.where(present, parameters, ONE),
            present * 1.0,
        )


class Columns(NamedTuple):
    """Orthonormal columns, a row each, that span the designs of some addends."""

    design: Array
    products: list[Products]

    @classmethod
    def of(cls, addends: Sequence[Addend], n_rows: int, first_column: int) -> "Columns":
        addends = [one for one in addends if one.design.shape[1]]
        if not addends:
            return cls(np.empty((0, n_rows)), [Products.one_each(first_column, np.zeros(0, dtype=int))])
        raw = np.concatenate([dense(one.design).T for one in addends])
        scaling = scale(raw.T)
        products = []
        at = 0
        for addend in addends:
            weights = scaling.back[:, at : at + addend.design.shape[1]]
            indices = addend.parameters if addend.random else addend.parameters[:, None]
            column, source, place = np.nonzero((weights != 0)[:, :, None] & (indices != ZERO))
            multiplier = np.full(len(column), addend.multiplier)
            parameter = indices[source, place]
            products.append(
                Products(
                    first_column + column,
                    place + addend.random,
                    multiplier,
                    parameter,
                    weights[column, source],
                )
            )
            at += addend.design.shape[1]
        return cls(scaling.forward.T @ raw, products)
