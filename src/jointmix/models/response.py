"""The left side of a formula, as numbers that its family supports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, are_coded, as_labels, decoded
from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.formula.design import Sample, Whose, evaluate_numbers, learn
from jointmix.formula.expression import Expression, as_factor
from jointmix.formula.functions import WHOLE_TERMS, FactorState
from jointmix.formula.parse import Formula
from jointmix.likelihood.families.family import Family
from jointmix.models.censoring import Censoring

_MOST_CATEGORIES = 100
#: Columns that hold a response already coded, as a simulation makes it.
CODED = "= response"
CODED_SIZE = "= size"
CODED_SIDE = "= side"


class Response:
    """Its categories, if it has any, are frozen in `states` under `key`."""

    def __init__(self, formula: Formula, family: Family) -> None:
        if formula.response is None or not formula.response.variables:
            raise FormulaError(f"The formula `{formula.text}` needs a response column on the left of `~`.")
        written = formula.response
        self.censoring = Censoring(written, formula.variables) if written.operation == "censored" else None
        #: What was measured, inside any `censored()`.
        self.expression = self.censoring.measured if self.censoring else written
        self.family = family
        self.label = self.expression.label
        self.counted = self.expression.operation == "cbind"
        self.parts: Sequence[Expression] = self.expression.arguments if self.counted else [self.expression]
        #: Those whose text columns must not be numbers in disguise.
        self.plain_parts = list(self.censoring.limits.values()) if self.censoring else self.parts
        if self.censoring:
            self.parts = [*self.parts, *self.plain_parts]
        self.key = f"response {self.label}"

    def read(self, table: Table) -> dict[str, Column]:
        """Its typed columns. A row has a response if none of the `expression`'s is missing."""
        if self.censoring:
            return self.censoring.read(table)
        return {name: table.column(name) for name in self.expression.variables}

    def check(self) -> None:
        """For a new formula. A saved model keeps whatever was allowed when it was fitted."""
        if self.counted and (not self.family.has_trials or len(self.parts) != 2):
            raise FormulaError(
                f"`{self.label}` must be `cbind(successes, failures)`, with family='binomial'."
            )
        if self.censoring and self.family.line is None:
            which = f"has `{self.family.zeros}`" if self.family.zeros else f"is {self.family.name}"
            raise FormulaError(
                f"`censored()` needs a continuous family with no mass at zero, but `{self.label}` {which}."
            )
        for part in self.parts:
            part.check_functions()
            if part.operation in WHOLE_TERMS or any(variable.carried for variable in part.variables.values()):
                raise FormulaError(f"`{self.label}` cannot be a response.")

    def learn(self, sample: Sample, states: dict[str, FactorState]) -> None:
        own: dict[str, FactorState] = {}
        learn(self.parts, sample, own)
        levels = own.get(self.label, {}).get("levels", [])
        # Value labels are categories only for a family that has any.
        categorical = levels and (self.family.has_trials or not are_coded(levels))
        if categorical or self.family.thresholds:
            columns = {key: sample[key] for key in self.expression.variables}
            values = self.expression.evaluate(columns, own)
            self._check_categories(values, columns)
            own[self.key] = {"levels": as_labels(values).compact().levels.tolist()}
        if self.censoring:
            self.censoring.learn(sample, own)
        states.update(own)

    def _check_categories(self, values: Any, columns: Columns) -> None:
        levels = as_labels(values).compact().levels.tolist()
        name = self.family.name
        if not (self.family.has_trials or self.family.thresholds):
            raise DataError(
                f"`{self.label}` holds labels ({first_few(levels)}), but a {name} response must be numbers."
            )
        column = self.expression
        while column.operation == "C":
            column = column.arguments[0]
        if self.family.has_trials and len(levels) != 2:
            remedy = f" Say which is a success, as in `I({column.written} == {levels[-1]!r})`."
            raise DataError(
                f"A {name} response needs two labels, but `{self.label}` has {len(levels)}: "
                f"{first_few(levels)}.{remedy if len(levels) > 2 else ''}"
            )
        if not 2 <= len(levels) <= _MOST_CATEGORIES:
            raise DataError(
                f"An ordinal response needs 2 to {_MOST_CATEGORIES} categories; "
                f"`{self.label}` has {len(levels)}."
            )
        stated = self.expression.operation == "C" and "levels" in dict(self.expression.keywords)
        # `ordered(y)` and `factor(y)` keep the order that y has.
        releveled = self.expression.arguments[1:] or "ref" in dict(self.expression.keywords)
        if column.operation == "column" and not releveled:
            values = columns[column.key]
        if (
            self.family.thresholds
            and isinstance(values, Labels)
            and values.order != "ordered"
            and not (stated or decoded(values) is not values)
        ):
            raise DataError(
                f"The labels of `{self.label}` have no order. Store it as an ordered categorical or as "
                f"numbers, or write `C({column.written}, levels={levels!r})` with the labels rearranged from "
                "lowest to highest."
            )

    def levels(self, states: dict[str, FactorState]) -> list[Any]:
        return list(states.get(self.key, {}).get("levels", []))

    def evaluate(self, columns: Columns, states: dict[str, FactorState], whose: Whose) -> tuple[Array, Array]:
        """The response and its size: the number of trials, the top category, or one."""
        if CODED in columns:
            return np.asarray(columns[CODED]), np.asarray(columns[CODED_SIZE])
        if not len(columns[next(iter(self.expression.variables))]):
            # A column with no values has no type, so a response such as `y == 'up'` cannot be computed.
            return np.empty(0), np.empty(0)
        if levels := self.levels(states):
            coded = states | {self.label: states[self.key]}
            values = as_factor(self.expression).evaluate(columns, coded).codes.astype(float)
            return values, np.full(len(values), len(levels) - 1.0)
        values, *failures = (
            [self.censoring.evaluate(columns, states, whose).values]
            if self.censoring
            else (evaluate_numbers(part, columns, states, whose).astype(float) for part in self.parts)
        )
        size = values + failures[0] if failures else np.ones(len(values))
        bad = ~self.family.supports(values, size)
        if bad.any():
            raise DataError(
                f"A {self.family.name} response must be {self.family.support}, but `{self.label}` is "
                f"{first_few((f'{value:g}' for value in values[bad]), 3)} for {whose(bad)}. "
                f"Correct the data or choose another family.{self._for_zeros(values[bad])}"
            )
        return values, size

    def _for_zeros(self, unsupported: Array) -> str:
        if self.family.line is None or self.censoring or unsupported.any():
            return ""
        return " For true zeros add `hurdle`; for values below a limit, write `censored(y, lower=)`."

    def sides(self, columns: Columns, states: dict[str, FactorState], whose: Whose) -> Array:
        """For a censored response: on which side of each value the true one lies."""
        assert self.censoring is not None
        if CODED in columns:
            return np.asarray(columns[CODED_SIDE])
        return self.censoring.evaluate(columns, states, whose).sides
