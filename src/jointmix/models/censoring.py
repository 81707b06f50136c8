"""`censored(y, lower=, upper=)`: a response that at or beyond a limit is known only to be so."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, decoded, is_missing
from jointmix.data.marks import marked_numbers
from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError
from jointmix.formula.design import Sample, Whose
from jointmix.formula.expression import Expression, numbers_of
from jointmix.formula.functions import FactorState
from jointmix.likelihood.families.tails import ABOVE, BELOW, EXACT

_LIMITS = ("lower", "upper")
# A value this near to a limit is at it: one of them was probably kept in single precision.
_ROUNDING = 2e-7
#: The state that holds the limits which a study's marks show.
MARKED = "= marked limits"
States = dict[str, FactorState]


class Censored(NamedTuple):
    """Responses, each moved to any limit that it has passed; and on which side of that the true one lies."""

    values: Array
    sides: Array


def _commonest_first(limits: Array) -> list[float]:
    """Of two that are as common, the higher comes first."""
    distinct, counts = np.unique(limits, return_counts=True)
    return list(distinct[np.lexsort((-distinct, -counts))].tolist())


def _assumed_lower(values: Array, sides: Array, limits: Sequence[float]) -> Array:
    """A marked row's own limit; for another, the first of `limits` that its value does not contradict."""
    ceilings = np.where(sides == ABOVE, np.nextafter(values, -np.inf), values)
    lowest_yet = np.minimum.accumulate(np.array(limits, dtype=float))
    first = np.searchsorted(-lowest_yet, -ceilings)
    return np.where(sides == BELOW, values, np.append(lowest_yet, -np.inf)[first])


class Censoring:
    def __init__(self, call: Expression, covariates: Collection[str]) -> None:
        self.label = call.label
        self.limits = dict(zip(_LIMITS, call.arguments[1:], strict=False)) | dict(call.keywords)
        n_limits = len(call.arguments) - 1 + len(call.keywords)
        if (
            not (call.arguments and call.arguments[0].variables)
            or len(self.limits.keys() & _LIMITS) != n_limits
        ):
            raise FormulaError(f"`{call.label}` must be written as `censored(y, lower=..., upper=...)`.")
        self.measured = call.arguments[0]
        names = self.measured.variables
        #: The column that was measured, whose cells may have marks.
        self.column = next((name for name in names if name not in covariates), next(iter(names)))
        self._marks = f"< {self.column}"
        self._assumed = [f"{limit} {self.column}" for limit in _LIMITS]
        #: The columns of the limits. A blank in one means that the row has no such limit.
        self.variables = [key for one in self.limits.values() for key in one.variables if key not in names]

    def read(self, table: Table) -> dict[str, Column]:
        numbers, marks = marked_numbers(table, self.column)
        others = {name: table.column(name) for name in self.measured.variables if name != self.column}
        limits = {name: table.column(name) for name in self.variables}
        # Every part of a table has the same columns, whether or not it has text.
        return (
            others
            | limits
            | {self.column: numbers, self._marks: np.full(len(numbers), np.nan) if marks is None else marks}
        )

    def numbers(self, expression: Expression, columns: Columns, states: States) -> Array:
        value = decoded(expression.evaluate(columns, states))
        if isinstance(value, Labels | str | list):
            raise DataError(f"In `{self.label}`, `{expression.label}` must give numbers, not text or a list.")
        return numbers_of(value, len(next(iter(columns.values()))))

    def _limit(self, name: str, columns: Columns, states: States, whose: Whose) -> Array:
        limit = self.limits.get(name)
        if limit is None:
            return np.full(len(next(iter(columns.values()))), np.nan)
        numbers = self.numbers(limit, columns, states)
        stated = np.ones(len(numbers), dtype=bool)
        for key in limit.variables:
            stated &= ~is_missing(columns[key])
        if (undefined := stated & np.isnan(numbers)).any():
            raise DataError(
                f"The limit `{limit.label}` of `{self.column}` is undefined for {whose(undefined)}."
            )
        return numbers

    def _limits(self, columns: Columns, states: States, whose: Whose) -> tuple[Array, Array]:
        lower, upper = (self._limit(name, columns, states, whose) for name in _LIMITS)
        if (crossed := lower >= upper).any():
            raise DataError(
                f"In `{self.label}`, the lower limit of `{self.column}` ({lower[crossed][0]:g}) "
                f"is not below the upper ({upper[crossed][0]:g}) for {whose(crossed)}."
            )
        return lower, upper

    def _with_rise(self, columns: Columns, states: States) -> tuple[Array, Array]:
        """The values, and how much they rise as the measured column does by its rounding error."""
        measured = np.asarray(columns[self.column], dtype=float)
        nudged = {**columns, self.column: measured + _ROUNDING * np.abs(measured)}
        values, moved = (self.numbers(self.measured, one, states) for one in (columns, nudged))
        with np.errstate(invalid="ignore"):
            return values, np.nan_to_num(moved - values, posinf=0, neginf=0)

    def _marked_sides(self, columns: Columns, rise: Array) -> Array:
        return np.asarray(np.nan_to_num(np.asarray(columns[self._marks])) * np.where(rise < 0, -1, 1))

    def evaluate(self, columns: Columns, states: States, whose: Whose) -> Censored:
        values, rise = self._with_rise(columns, states)
        marked = self._marked_sides(columns, rise)
        lower, upper = self._limits(columns, states, whose)
        found = _beyond(values, lower, upper, np.abs(rise))
        # A cell that states its own limit keeps it.
        values = np.where(marked != EXACT, values, found.values)
        if (bad := ~np.isfinite(values)).any():
            raise DataError(
                f"`{self.measured.label}` is infinite or undefined for {whose(bad)}, and no limit covers "
                f"that. Correct those values of `{self.column}`, or make them missing."
            )
        return Censored(values, np.where(marked != EXACT, marked, found.sides))

    def _marked_limits(self, columns: Columns, states: States) -> FactorState:
        """The upper ones are negated, so that both sides are treated alike."""
        values, rise = self._with_rise(columns, states)
        sides = self._marked_sides(columns, rise)
        return {
            "lower": _commonest_first(values[sides == BELOW]),
            "negated upper": _commonest_first(-values[sides == ABOVE]),
        }

    def learn(self, sample: Sample, states: States) -> None:
        """From the whole study, since a chunk may have few of its marks or none."""
        if np.nan_to_num(np.asarray(marks := sample[self._marks])).any():
            columns = {key: sample[key] for key in self.measured.variables}
            states[MARKED] = self._marked_limits(columns | {self._marks: marks}, states)

    def for_new_values(self, columns: Columns, states: States) -> dict[str, Column]:
        """The columns that `applied` needs of these rows.

        Marks show the limits of their own rows only. Another row is taken to have had the commonest of those
        limits that its value allows.
        """
        kept = {name: columns[name] for name in self.variables}
        if MARKED not in states and np.isnan(np.asarray(columns[self._marks])).all():
            return kept
        # A saved model may lack the state.
        marked = states.get(MARKED) or self._marked_limits(columns, states)
        values, rise = self._with_rise(columns, states)
        sides = self._marked_sides(columns, rise)
        lower = _assumed_lower(values, sides, marked["lower"])
        upper = -_assumed_lower(-values, -sides, marked["negated upper"])
        return kept | dict(zip(self._assumed, (lower, upper), strict=True))

    def applied(self, values: Array, columns: Columns, states: States, whose: Whose) -> Censored:
        """To simulated values."""
        lower, upper = self._limits({self.column: values, **columns}, states, whose)
        assumed_lower, assumed_upper = (np.asarray(columns.get(key, np.nan)) for key in self._assumed)
        return _beyond(values, np.fmax(lower, assumed_lower), np.fmin(upper, assumed_upper), 0.0)

    def as_written(self, made: Columns, columns: Columns, states: States, sides: Array) -> dict[str, Any]:
        """`made` from simulated `columns`: with the limits, and with marks if the data had them."""
        found: dict[str, Any] = {**{name: columns[name] for name in self.variables}, **made}
        if self._assumed[0] not in columns:
            return found
        # A transformation that cannot be undone leaves a column that is named after it.
        name = self.column if self.column in made else self.measured.label
        marks = (
            sides * np.where(self._with_rise(made, states)[1] < 0, -1, 1) if name == self.column else sides
        )
        signs = np.array(["<", "", ">"])[marks.astype(int) + 1]
        pairs = zip(signs.tolist(), np.asarray(made[name]).tolist(), strict=True)
        return found | {name: np.array([f"{sign}{value:.12g}" for sign, value in pairs], dtype=object)}


def _beyond(values: Array, lower: Array, upper: Array, slack: Array | float) -> Censored:
    cases = [values <= lower + slack, values >= upper - slack]
    return Censored(np.select(cases, [lower, upper], values), np.select(cases, [BELOW, ABOVE], EXACT))
