"""The designs of a grid's cells, at each row of the other covariates or averaged over them.

For a slope, one covariate gains a tiny imaginary part, and the designs' imaginary parts are its derivatives.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, comparable, decoded, take
from jointmix.errors import DataError
from jointmix.formula.design import Design, evaluate_numbers
from jointmix.formula.expression import Expression
from jointmix.models.predictor import Designs, Predictor
from jointmix.models.submodel import RowDesigns, Submodel
from jointmix.prediction.marginal.population import Rows

NUDGE = 1e-100

#: The rows to average over, for some of the covariates that the grid leaves out.
RowsFor = Callable[[Collection[str]], Rows]


def _whose(mask: Array) -> str:
    return "a value of the grid"


def covariates_with(submodel: Submodel, varying: Collection[str]) -> set[str]:
    """Those that a difference in the `varying` ones depends on, on the main predictor's scale.

    With none varying, those of the main predictor itself.
    """
    formula = submodel.spec.formula
    terms = [*formula.terms, *((offset,) for offset in formula.offsets)]
    reads = [{key for factor in term for key in factor.variables} for term in terms]
    return {key for keys in reads if not varying or not keys.isdisjoint(varying) for key in keys}


def is_straight(submodel: Submodel, key: str) -> bool:
    """Whether the main predictor has one slope at all values of this covariate."""
    formula = submodel.spec.formula
    factors = [*(factor for term in formula.terms for factor in term), *formula.offsets]
    return all(factor.operation == "column" for factor in factors if key in factor.variables)


class Cells(NamedTuple):
    """`others` are the covariates to average over. `moving` names that of a slope, by each of its keys."""

    submodel: Submodel
    columns: Columns
    n_cells: int
    others: list[str]
    moving: Collection[str]

    @property
    def _dtype(self) -> type:
        return complex if self.moving else float

    def _at(self, cell: int, keys: Iterable[str], rows: Rows) -> dict[str, Column]:
        own = take({key: self.columns[key] for key in keys}, np.full(len(rows.weights), cell))
        columns = {**rows.columns, **own}
        for key in columns.keys() & set(self.moving):
            if isinstance(numbers := decoded(columns[key]), Labels):
                raise DataError(f"A slope in `{key}` needs numbers as its values, not text.")
            columns[key] = numbers + NUDGE * 1j
        return columns

    def designs(self, cell: int, rows: Rows) -> RowDesigns:
        columns = self._at(cell, self.columns, rows)
        n_rows = len(rows.weights)
        return self.submodel.mean_designs(columns, n_rows, _whose, self._dtype)

    def _total(self, keys: Collection[str], rows_for: RowsFor, of: Callable[[Columns, int], Array]) -> Array:
        """Of something that reads only `keys`, so that cells which agree in those share the work."""
        if not {*self.columns, *self.others}.issuperset(keys):
            # The table has no use for this term.
            return np.zeros((self.n_cells, 1))
        rows = rows_for([key for key in self.others if key in keys])
        own = [key for key in self.columns if key in keys]
        values = np.column_stack([np.zeros(self.n_cells), *(comparable(self.columns[key]) for key in own)])
        _, firsts, place = np.unique(values, axis=0, return_index=True, return_inverse=True)
        totals = [rows.weights @ of(self._at(cell, own, rows), len(rows.weights)) for cell in firsts]
        return np.asarray(np.vstack(totals)[place.ravel()])

    def _design_total(self, design: Design, rows_for: RowsFor) -> Array:
        alike: dict[frozenset[str], list[int]] = {}
        for place, parts in enumerate(design.columns):
            keys = frozenset(key for part in parts for key in part.factor.variables)
            alike.setdefault(keys, []).append(place)
        totals: Array = np.empty((self.n_cells, len(design.columns)), dtype=self._dtype)
        for keys, places in alike.items():
            matrix = partial(design.narrowed(places).matrix, whose=_whose, dtype=self._dtype)
            totals[:, places] = self._total(keys, rows_for, matrix)
        return totals

    def _offset(self, expression: Expression, columns: Columns, n_rows: int) -> Array:
        return np.broadcast_to(evaluate_numbers(expression, columns, self.submodel.states, _whose), n_rows)

    def _predictor_total(self, predictor: Predictor, rows_for: RowsFor) -> Designs:
        offset: Array = np.zeros(self.n_cells, dtype=self._dtype)
        for expression in predictor.spec.formula.offsets:
            offset += self._total(expression.variables, rows_for, partial(self._offset, expression))[:, 0]
        random = [self._design_total(design, rows_for) for design in predictor.random]
        fixed = self._design_total(predictor.fixed, rows_for)
        return Designs(fixed, offset, np.hstack([np.empty((self.n_cells, 0)), *random]))

    def totals(self, rows_for: RowsFor) -> RowDesigns:
        """A row a cell: weighted sums, a term at a time, so that many factors need no table of them all."""
        return {one.role: self._predictor_total(one, rows_for) for one in self.submodel.shaping_mean}
