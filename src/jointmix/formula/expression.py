"""A factor of a formula, such as `log(bili)`, as a small tree that is interpreted and never executed."""

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, are_coded, decoded
from jointmix.errors import DataError, FormulaError, choices, first_few, spelled
from jointmix.formula.functions import LEARNED, OF_LABELS, PLAIN, WHOLE_TERMS, FactorState
from jointmix.formula.logic import TESTS, with_undefined
from jointmix.formula.r_calls import ALIASES, OUR_WAYS

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "%": np.mod},
    **{"//": np.floor_divide, "negative": np.negative, "and": np.logical_and, "or": np.logical_or},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "not": np.logical_not},
}
MATCHES = ("==", "!=", "in", "not in")
_COMPARISONS = (*MATCHES, "<", "<=", ">", ">=")
LOGICAL = (*_COMPARISONS, "and", "or", "not")
LISTS = ("c", "seq")


def carried(name: str) -> str:
    """The name under which a column's last value is looked up."""
    return f"carry({name})"


@dataclass(frozen=True)
class Expression:
    """`operation` is `column` or `constant` (named by `value`), an operator, or a function."""

    label: str
    operation: str
    arguments: tuple["Expression", ...] = ()
    keywords: tuple[tuple[str, "Expression"], ...] = ()
    value: Any = None
    carried: bool = False
    as_saved: bool = False

    @property
    def written(self) -> str:
        """As it can be pasted into a formula. The label of a column has no backticks."""
        return spelled(self.label) if self.operation == "column" else self.label

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in (*self.arguments, *(value for _, value in self.keywords)):
            yield from part.walk()

    @cached_property
    def variables(self) -> dict[str, "Expression"]:
        """The columns that it reads, by the name under which each is looked up."""
        return {part.key: part for part in self.walk() if part.operation == "column"}

    @property
    def key(self) -> str:
        return carried(self.value) if self.carried else str(self.value)

    @property
    def answer_key(self) -> str:
        """A test of equality is not computed if the columns hold its answer under this name."""
        return f"= {self.label} of {', '.join(self.variables)}"

    @property
    def learns(self) -> bool:
        return any(part.operation in LEARNED for part in self.walk())

    def check_functions(self) -> None:
        for part in self.walk():
            name = part.operation
            if name not in {"column", "constant", "c", *PLAIN, *LEARNED, *_OPERATIONS, *MATCHES}:
                raise FormulaError(f"`{name}` cannot be used in `{self.label}`. {part._our_way()}")
            part._check_keywords()
            part._check_lists()
            if name == "seq" and part.variables:
                raise FormulaError(
                    f"In `{self.label}`, `:` or `seq` makes a range of numbers, so its ends cannot be "
                    "columns. For a product inside a function, write `*`."
                )
            if name in WHOLE_TERMS and part is not self:
                raise FormulaError(f"`{name}` gives several columns, so it cannot be inside `{self.label}`.")

    def _our_way(self) -> str:
        if self.operation in OUR_WAYS:
            return OUR_WAYS[self.operation].format(x=self.arguments[0].written if self.arguments else "x")
        return choices(self.operation, sorted([*PLAIN, *LEARNED, *ALIASES, "offset"], key=str.lower))

    def _check_keywords(self) -> None:
        if not self.keywords or self.operation not in (*PLAIN, *LEARNED):
            return
        function = PLAIN.get(self.operation) or LEARNED[self.operation].learn
        known = list(inspect.signature(function).parameters)
        for keyword, _ in self.keywords:
            if keyword not in known:
                raise FormulaError(
                    f"`{self.label}` cannot take `{keyword}=`. Its arguments are: {first_few(known, 10)}."
                )

    def _check_lists(self) -> None:
        """R looks through a whole column, or recycles a list, so a row would depend on the other rows."""
        if self.operation not in MATCHES or self.as_saved:
            return
        left, right = self.arguments
        negated = self.operation in ("!=", "not in")
        if self.operation.endswith("in") and right.variables:
            items = right.arguments if right.operation == "c" else [right]
            sign, joiner = ("!=", " & ") if negated else ("==", " | ")
            tests = joiner.join(f"{_operand(left)} {sign} {_operand(item)}" for item in items)
            raise FormulaError(
                f"`{self.label}` looks through all of a column, so a row's value would depend on the other "
                f"rows. List the values, with text in quotes; or to compare within a row, write `{tests}`."
            )
        if not self.operation.endswith("in") and right.operation in LISTS and len(right.arguments) > 1:
            raise FormulaError(
                f"`{self.label}` compares with a list. For membership, write "
                f"`{'!' * negated}{_operand(left)} %in% {right.label}`."
            )

    def evaluate(self, columns: Columns, states: dict[str, FactorState], learn: bool = False) -> Any:
        """Its value on complete rows. With `learn`, knots and levels are found and put in `states`."""
        if self.operation == "constant":
            return self.value
        if self.operation == "column":
            return self._with_codes(columns[self.key], states, learn)
        if self.operation in MATCHES and self.answer_key in columns:
            return columns[self.answer_key]
        arguments = [part.evaluate(columns, states, learn) for part in self.arguments]
        keywords = {name: part.evaluate(columns, states, learn) for name, part in self.keywords}
        try:
            with np.errstate(all="ignore"):
                result = self._apply(arguments, keywords, states, learn)
        except (TypeError, IndexError, AttributeError):
            raise FormulaError(f"The arguments of `{self.label}` do not suit `{self.operation}`.") from None
        except LookupError as error:
            raise DataError(f"In `{self.label}`, {error}.") from None
        except ValueError as error:
            raise DataError(f"Cannot compute `{self.label}`: {error}.") from None
        if self.operation in TESTS and not self.as_saved:
            return with_undefined(self.operation, arguments, result)
        return result

    def _with_codes(self, column: Column, states: dict[str, FactorState], learn: bool) -> Column:
        """Value labels keep the codes that they had in the fit, even when they come as plain text."""
        key = f"codes of {self.key}"
        if not isinstance(column, Labels):
            return column
        if learn and are_coded(column.levels):
            states.setdefault(key, {"labels": column.levels.tolist()})
        if key not in states:
            return column
        known = {label: label for label in states[key]["labels"]}
        column = column if are_coded(column.levels) else column.compact()
        levels = [known.get(level, level) for level in column.levels.tolist()]
        if new := [level for level in levels if type(level) is str]:
            raise DataError(
                f"`{self.value}` has {first_few(map(repr, new))}, which was not among the fit's value labels."
            )
        return replace(column, levels=np.array(levels, dtype=object)) if are_coded(levels) else column

    def _apply(
        self, arguments: list[Any], keywords: dict[str, Any], states: dict[str, FactorState], learn: bool
    ) -> Any:
        name = self.operation
        if name == "c":
            return [item for value in arguments for item in (value if isinstance(value, list) else [value])]
        if name in _COMPARISONS:
            arguments = [_as_typed(*pair) for pair in (arguments, arguments[::-1])]
        if name in MATCHES:
            left, right = arguments
            self._check_labels(arguments, states, learn)
            return _matches(left, right, name.endswith("in"), strict=learn) ^ (name in ("!=", "not in"))
        if name in OF_LABELS and not self.as_saved:
            self._check_defined(arguments[0])
        if name not in (*OF_LABELS, "I", "carry"):
            arguments = [
                _as_number(value, part) for value, part in zip(arguments, self.arguments, strict=True)
            ]
        if name in LEARNED:
            if learn and self.label not in states:
                if name not in OF_LABELS and not np.isfinite(arguments[0]).all():
                    raise ValueError(f"`{self.arguments[0].label}` is not always finite")
                states[self.label] = LEARNED[name].learn(*arguments, **keywords)
            return LEARNED[name].apply(arguments[0], states[self.label])
        return (PLAIN.get(name) or _OPERATIONS[name])(*arguments, **keywords)

    def _check_defined(self, labels: Any) -> None:
        """An undefined value would pass for the reference level."""
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "f" and np.isnan(labels).any():
            columns = ", ".join(f"`{name}`" for name in self.variables)
            raise ValueError(f"it is undefined for some values of {columns}")

    def _check_labels(self, arguments: list[Any], states: dict[str, FactorState], learn: bool) -> None:
        """A misspelt label in new data would just compare as false, so the labels are frozen too."""
        for value, part in zip(arguments, self.arguments, strict=True):
            if isinstance(value, Labels) and not isinstance(decoded(value), np.ndarray):
                key = f"labels of {part.label}"
                frozen = LEARNED["C"]
                if learn:
                    states.setdefault(key, frozen.learn(value))
                elif key in states:
                    frozen.apply(value, states[key])


def _operand(expression: Expression) -> str:
    return f"({expression.label})" if expression.operation in LOGICAL else expression.written


def _as_number(value: Any, source: Expression) -> Any:
    if isinstance(value := decoded(value), Labels | str):
        raise ValueError(f"`{source.label}` is text, where a number is needed")
    return value.astype(float) if isinstance(value, np.ndarray) and value.dtype == bool else value


def _as_typed(values: Any, constants: Any) -> Any:
    """A file in single precision, as Stata's often are, holds 0.1 as a slightly different number."""
    for constant in constants if isinstance(constants, list) else [constants]:
        if isinstance(values, np.ndarray) and isinstance(constant, float) and not constant.is_integer():
            single = float(np.float32(constant))
            values = np.where(values == single, constant, values) if single not in (0, constant) else values
    return values


def _matches(left: Any, right: Any, several: bool, strict: bool) -> Array:
    """Equality or membership, of numbers or of labels. If `strict`, a label that never occurs is an error."""
    if isinstance(left, str) or (isinstance(right, Labels) and not isinstance(left, Labels)):
        left, right = right, left
    wanted = right if several and not np.isscalar(right) else [right]
    left = decoded(left) if all(isinstance(item, float) for item in wanted) else left
    if isinstance(left, Labels):
        if isinstance(right, Labels):
            return np.asarray(left.codes_in(right.levels) == right.codes)
        if strict and (absent := [item for item in wanted if item not in left.levels.tolist()]):
            raise ValueError(
                f"{absent[0]!r} is not among the labels {first_few(map(repr, left.levels.tolist()))}"
            )
        return left.codes_in(wanted) >= 0
    if any(isinstance(item, str) for item in wanted):
        raise ValueError("numbers are compared with text")
    return np.isin(left, wanted) if several else np.asarray(left == right)


def numbers_of(value: Column | float, n_rows: int) -> Array:
    """An evaluated expression as one number a row, even if it was a constant."""
    return np.broadcast_to(np.asarray(value, dtype=float), n_rows)


def as_factor(expression: Expression) -> Expression:
    """The expression as a factor with frozen levels, under its own label."""
    return (
        expression
        if expression.operation in OF_LABELS
        else replace(expression, operation="C", arguments=(expression,), keywords=())
    )
