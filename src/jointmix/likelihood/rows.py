"""Rows as models describe them, and their translation into the arrays that kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.families.family import RowKernel
from jointmix.likelihood.kernels.compiling import address_of
from jointmix.likelihood.kernels.layout import GIVEN_WIDTH, PREDICTOR, SET, Layout
from jointmix.likelihood.parameters import ONE, ZERO, Point
from jointmix.likelihood.scaling import scale

#: In place of a predictor's number: the random part of the main predictor.
RANDOM = -1


class Term(NamedTuple):
    """Adds multiplier × design @ parameters to a predictor, and times z if `predictor` is RANDOM.

    `parameters` and `multiplier` index the natural parameters: a vector for a fixed term, and a
    matrix with a column for each element of z for a random one.
    """

    design: Array
    parameters: Array
    predictor: int = 0
    multiplier: int = ONE


@dataclass(frozen=True)
class RowSet:
    """Rows of one family. `spans` has each unit's first and end row; units may share rows.

    With no kernel the rows are Gaussian, and `log_sd` indexes the log of their standard deviation.
    """

    kernel: RowKernel | None
    response: Array
    size: Array
    offset: Array
    terms: Sequence[Term]
    spans: Array
    n_predictors: int = 1
    log_sd: int = ZERO
    #: For the last set only: these are hazard rows of an interval in which the event is known to lie.
    pooled: bool = False
    #: Whether each row can make a mode of its own, where its predictor equals its response.
    peaked: bool = False

    def reordered(self, order: Array) -> "RowSet":
        terms = [term._replace(design=term.design[order]) for term in self.terms]
        return replace(
            self, response=self.response[order], size=self.size[order], offset=self.offset[order], terms=terms
        )

    def standardised_terms(self) -> Sequence[Term]:
        if self.kernel is not None:
            return self.terms
        target = Term((self.offset - self.response)[:, None], np.array([ONE]))
        return [term._replace(multiplier=self.log_sd) for term in (*self.terms, target)]


class _Products(NamedTuple):
    """coefficients[column, place] is the sum of weight × multiplier × parameter."""

    column: Array
    place: Array
    multiplier: Array
    parameter: Array
    weight: Array


def _products(term: Term, weights: Array, first_column: int) -> _Products:
    indices = term.parameters if term.predictor == RANDOM else term.parameters[:, None]
    column, source, place = np.nonzero((weights != 0)[:, :, None] & (indices != ZERO))
    return _Products(
        first_column + column,
        place + (term.predictor == RANDOM),
        np.full(len(column), term.multiplier),
        indices[source, place],
        weights[column, source],
    )


def _scaled_columns(rows: RowSet, first_column: int) -> tuple[list[Array], list[_Products]]:
    """For the random part and each predictor, orthonormal columns that span the terms' designs."""
    columns, products, all_terms = [], [], rows.standardised_terms()
    for predictor in range(RANDOM, rows.n_predictors):
        terms = [term for term in all_terms if term.predictor == predictor]
        raw = np.concatenate([np.empty((0, len(rows.response))), *(term.design.T for term in terms)])
        scaling, at = scale(raw.T), 0
        for term in terms:
            products.append(_products(term, scaling.back[:, at : at + term.design.shape[1]], first_column))
            at += term.design.shape[1]
        columns.append(scaling.forward.T @ raw)
        first_column += len(columns[-1])
    return columns, products


class Rows:
    """Row sets, packed. It maps natural parameters to coefficients, and derivatives back again."""

    def __init__(self, row_sets: Sequence[RowSet], n_effects: int) -> None:
        row_sets = sorted(row_sets, key=lambda rows: rows.kernel is not None)
        self.n_effects, self.pooled = n_effects, row_sets[-1].pooled
        self.peaked = [index for index, rows in enumerate(row_sets) if rows.peaked]
        self.kernels = [rows.kernel for rows in row_sets]
        self.log_sds = np.array([rows.log_sd for rows in row_sets if rows.kernel is None], dtype=int)
        self.sets = np.zeros(len(row_sets), dtype=SET)
        self.spans = np.empty((len(row_sets[0].spans), len(row_sets), 2), dtype=np.int64)
        #: For each set and predictor: its rows, and its fixed columns in the set's design and among all.
        self._fixed_parts: list[tuple[slice, int, slice, slice]] = []
        designs, products, predictors, row, column = [], [], [], 0, 0
        for index, rows in enumerate(row_sets):
            columns, found = _scaled_columns(rows, column)
            widths = [len(part) for part in columns]
            fixed = column + np.cumsum([*widths, 0, 0][:4])
            self.sets[index] = (0, row, row + len(rows.response), column, fixed, rows.n_predictors, 0, 0)
            self.spans[:, index] = row + rows.spans
            predictors += [max(place - 1, 0) for place, width in enumerate(widths) for _ in range(width)]
            designs.append(columns)
            self._fixed_parts += [
                (
                    slice(row, row + len(rows.response)),
                    place,
                    slice(start - column, end - column),
                    slice(start, end),
                )
                for place, (start, end) in enumerate(pairwise(fixed[: 1 + rows.n_predictors].tolist()))
            ]
            products += found
            row, column = row + len(rows.response), int(fixed[-1])
        self.n_columns = column
        self.design = np.empty((max(sum(map(len, columns)) for columns in designs), row))
        self.observed = np.empty((3, row))
        for rows, columns, packed in zip(row_sets, designs, self.sets, strict=True):
            within = slice(packed["first_row"], packed["end_row"])
            np.concatenate(columns, out=self.design[: sum(map(len, columns)), within])
            self.observed[0, within], self.observed[1, within] = rows.response, rows.size
            self.observed[2, within] = 0.0 if rows.kernel is None else rows.offset
        self._products = _Products(*map(np.concatenate, zip(*products, strict=True)))
        self._cells, self._entry = np.unique(
            self._products.column * (1 + n_effects) + self._products.place, return_inverse=True
        )
        entry_column, entry_place = np.divmod(self._cells, 1 + n_effects)
        self.entries = np.column_stack(
            [entry_column, entry_place, np.array(predictors, dtype=int)[entry_column]]
        )
        self.sets["first_entry"] = np.searchsorted(entry_column, self.sets["first_column"])
        self.sets["end_entry"] = np.searchsorted(entry_column, self.sets["fixed"][:, -1])

    def _multipliers(self, natural: Array) -> Array:
        """Each natural parameter as a multiplier, with two derivatives; a log SD acts as 1 / SD."""
        table = np.zeros((3, len(natural)))
        table[0], table[1] = natural, 1.0
        table[:, self.log_sds] = np.exp(-natural[self.log_sds]) * np.array([[1.0], [-1.0], [1.0]])
        return table[:, self._products.multiplier] * self._products.weight

    def coefficients(self, natural: Array) -> Array:
        terms = self._multipliers(natural)[0] * natural[self._products.parameter]
        shape = (self.n_columns, 1 + self.n_effects)
        return np.bincount(self._cells[self._entry], terms, shape[0] * shape[1]).reshape(shape).astype(float)

    def layout(self, coefficients: Array) -> Layout:
        # Addresses are looked up here, not kept, because rows may move to another process.
        sets = self.sets.copy()
        sets["kernel"] = [0 if kernel is None else address_of(kernel) for kernel in self.kernels]
        given = np.empty((GIVEN_WIDTH, self.design.shape[1]))
        given[: PREDICTOR + 1] = self.observed
        for within, predictor, own, columns in self._fixed_parts:
            fixed = coefficients[columns, 0] @ self.design[own, within]
            given[PREDICTOR + predictor, within] = fixed if predictor else fixed + given[PREDICTOR, within]
        return Layout(self.design, given, self.spans, sets, len(self.log_sds), self.pooled, self.entries)

    def _natural_jacobian(self, natural: Array, multipliers: Array) -> Array:
        multiplier, parameter = self._products.multiplier, self._products.parameter
        size, (factor, slope, _) = len(natural), multipliers
        cells = np.concatenate([self._entry * size + parameter, self._entry * size + multiplier])
        slopes = np.concatenate([factor, slope * natural[parameter]])
        return np.bincount(cells, slopes, len(self.entries) * size).reshape(-1, size)

    def jacobian(self, point: Point) -> Array:
        """Of the entries, in the working parameters."""
        return np.asarray(
            self._natural_jacobian(point.natural, self._multipliers(point.natural)) @ point.jacobian
        )

    def chain(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        """The entries' Jacobian in the working parameters, and their Hessians summed against `gradient`."""
        multiplier, parameter = self._products.multiplier, self._products.parameter
        size, values = len(point.natural), point.natural[parameter]
        _, slope, bend = multipliers = self._multipliers(point.natural)
        jacobian = self._natural_jacobian(point.natural, multipliers)
        cells = np.concatenate([multiplier * size + parameter, multiplier * (size + 1)])
        pulls = gradient[self._entry]
        half = np.bincount(cells, np.concatenate([pulls * slope, pulls * bend * values / 2]), size * size)
        half = point.jacobian.T @ half.reshape(size, size) @ point.jacobian
        curvature = half + half.T
        for index, hessian in point.hessians.items():
            curvature += (gradient @ jacobian[:, index]) * hessian
        return jacobian @ point.jacobian, curvature
