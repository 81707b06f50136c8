"""From simulated responses and events back to the columns that their formulas read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, decoded
from jointmix.formula.expression import LOGICAL, Expression, numbers_of
from jointmix.models.events.survival import EXACT, IN_INTERVAL, LEFT_CENSORED, RIGHT_CENSORED, Survival
from jointmix.models.response import CODED, CODED_SIDE, CODED_SIZE
from jointmix.models.submodel import Submodel

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "I": lambda y: y,
    "C": lambda y: y,
    "negative": np.negative,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "logit": special.expit,
}


#: From the result and the constant to the other operand, if that is on the left; and if on the right.
_SOLUTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda y, c: c - y),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda y, c: c / y),
}


def undo(expression: Expression, values: Any, known: Mapping[str, Column] = {}) -> dict[str, Any]:
    """The one column not `known` that gives these values; failing that, one named after the expression."""
    inner = expression
    undone = values
    while inner.operation != "column":
        fixed = [part.variables.keys() <= known.keys() and not part.learns for part in inner.arguments]
        if (
            inner.operation in _INVERSES
            and len(fixed) == 1
            and (inner.operation == "C" or not inner.keywords)
        ):
            inner, undone = inner.arguments[0], _INVERSES[inner.operation](undone)
        elif inner.operation in _SOLUTIONS and sorted(fixed) == [False, True]:
            side = fixed.index(False)
            undone = _SOLUTIONS[inner.operation][side](
                undone, decoded(inner.arguments[1 - side].evaluate(known, {}))
            )
            inner = inner.arguments[side]
        elif inner.operation in LOGICAL and np.isin(undone, (0, 1)).all():
            return _coding_column([inner], np.where(undone, 0, -1), ("other", "other")) or {
                expression.label: values
            }
        else:
            return {expression.label: values}
    return {inner.value: undone}


def response_columns(submodel: Submodel, columns: Mapping[str, Column]) -> dict[str, Any]:
    """All the columns that the response is made of."""
    response = submodel.spec.response
    values = np.asarray(columns[CODED])
    size = np.asarray(columns[CODED_SIZE])
    if submodel.family.discrete:
        values, size = values.astype(np.int64), size.astype(np.int64)
    if response.counted:
        successes, failures = response.parts
        if failures.operation == "-" and failures.arguments[1] == successes:
            trials = failures.arguments[0]
            return undo(successes, values) | (undo(trials, size) if trials.variables else {})
        return undo(successes, values) | undo(failures, size - values)
    if submodel.categories:
        labels = pd.Categorical.from_codes(values, submodel.categories, ordered=bool(submodel.ordered))
        values = labels if isinstance(submodel.categories[0], str) else np.asarray(labels)
    covariates = submodel.spec.variables.keys() - {submodel.spec.outcome}
    known = {name: columns[name] for name in response.expression.variables if name in covariates}
    made = undo(response.expression, values, known) | known
    if response.censoring:
        made = response.censoring.as_written(made, columns, submodel.states, np.asarray(columns[CODED_SIDE]))
    return {name: user_column(column) for name, column in made.items()}


def user_column(column: Column) -> Any:
    if not isinstance(column, Labels):
        return column
    labels = pd.Categorical.from_codes(column.codes, column.levels, ordered=column.order == "ordered")
    return np.asarray(labels) if column.order == "sorted" else labels


def _coding_column(
    tests: Sequence[Expression | None], chosen: Array, spare: tuple[str, str]
) -> dict[str, Any]:
    """The one column that makes just the `chosen` test true, or none where that is -1; if there is such.

    Text that the tests do not name is `spare`: the first where a test is true, the second where none is.
    """
    parts = [part for test in tests if test for part in test.walk()]
    names = {part.value for part in parts if part.operation == "column"}
    if len(names) != 1 or any(part.learns for part in parts):
        return {}
    name = names.pop()
    given = [part.value for part in parts if part.operation == "constant"]
    if named := [value for value in given if isinstance(value, str)]:
        values: list[Any] = [*named, spare[0]]
        column: Column = Labels.of(np.array(values, dtype=object))
    else:
        numbers = (*given, 0, 1, max(given, default=1) + 1)
        values = [int(value) if value == int(value) else value for value in numbers]
        column = np.array(values, dtype=float)
    truth = [numbers_of(test.evaluate({name: column}, {}) if test else 0.0, len(values)) for test in tests]
    wanted = np.vstack([np.diag([test is not None for test in tests]), np.zeros(len(tests))])
    matches = (wanted[:, None] == np.transpose(truth)).all(axis=2)
    if not matches.any(axis=1).all():
        return {}
    codes = [values[place] for place in matches.argmax(axis=1)]
    if not named:
        return {name: np.array(codes)[chosen]}
    codes = [spare[1] if code == spare[0] and code == codes[-1] else code for code in codes]
    # A label that the formula names must be known, even if it never occurs.
    return {name: pd.Categorical(np.array(codes)[chosen], list(dict.fromkeys([*codes, *named])))}


def time_columns(survival: Survival, entry: Array, left: Array, right: Array) -> dict[str, Any]:
    """The columns of `Surv()`, but for the status. `right` is NaN where there is no event."""
    columns = undo(survival.time, left)
    if survival.entry is not None:
        columns |= undo(survival.entry, entry)
    if survival.right is not None:
        columns |= undo(survival.right, right)
    if survival.codes is not None:
        kinds = [np.isnan(right), left == right, left == entry]
        codes = np.select(kinds, [RIGHT_CENSORED, EXACT, LEFT_CENSORED], IN_INTERVAL)
        columns |= undo(survival.time, np.where(codes == LEFT_CENSORED, right, left))
        columns |= undo(survival.codes, codes)
    return columns


def status_columns(
    statuses: Sequence[Expression | None], cause: Array, from_one: Collection[str] = ()
) -> dict[str, Any]:
    """Columns in which each cause's status marks just where it happened; as 1/2 if it is `from_one`."""
    columns: dict[str, Any] = {}
    # Moves from different states may share a status.
    distinct = list(dict.fromkeys(statuses))
    cause = np.array([*map(distinct.index, statuses), -1])[cause]
    statuses = distinct
    for index, status in enumerate(statuses):
        if status is not None and status.label in from_one:
            columns |= undo(status, 1 + (cause == index))
        elif status is not None:
            alike = [one if one and one.variables == status.variables else None for one in statuses]
            coded = _coding_column(alike, cause, ("event", "censored"))
            columns |= coded or {status.label: (cause == index) * 1}
    return columns
