"""A factor of a formula, such as `log(bili)`, as a small tree that is interpreted and never executed."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, are_coded, decoded
from jointmix.errors import DataError, FormulaError, first_few, suggestion
from jointmix.formula.functions import ALIASES, KEYWORDS, LEARNED, PLAIN, WIDE, State
from jointmix.formula.precedence import with_brackets
from jointmix.formula.tokens import OPEN, Token, join

# R's spellings, in Python's grammar.
_SYMBOLS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
_SYMBOLS |= {"%in%": "in", "%%": "%", "%/%": "//"}
_WORDS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "np.pi": repr(np.pi)}
_WORDS |= {word: word for word in ("and", "or", "not", "in")}
_OPERATORS: dict[type, str] = {
    **{
        ast.Add: "+",
        ast.Sub: "-",
        ast.Mult: "*",
        ast.Div: "/",
        ast.Pow: "**",
        ast.Mod: "%",
        ast.FloorDiv: "//",
    },
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.In: "in"},
    **{
        ast.NotIn: "not in",
        ast.And: "and",
        ast.Or: "or",
        ast.Not: "not",
        ast.USub: "negative",
        ast.UAdd: "I",
    },
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "%": np.mod},
    **{"//": np.floor_divide, "negative": np.negative, "and": np.logical_and, "or": np.logical_or},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "not": np.logical_not},
}
MATCHES = ("==", "!=", "in", "not in")
_COMPARISONS = (*MATCHES, "<", "<=", ">", ">=")
LOGICAL = (*_COMPARISONS, "and", "or", "not")
_MOST_TOKENS = 400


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
                hint = suggestion(name, [*PLAIN, *LEARNED, *ALIASES])
                raise FormulaError(f"`{name}` cannot be used in `{self.label}`. {hint}")
            if name == "seq" and part.variables:
                raise FormulaError(
                    f"In `{self.label}`, `:` or `seq` makes a range of numbers, so its ends cannot be "
                    "columns. For a product inside a function, write `*`."
                )
            if name in WIDE and part is not self:
                raise FormulaError(f"`{name}` gives several columns, so it cannot be inside `{self.label}`.")

    def evaluate(self, columns: Columns, states: dict[str, State], learn: bool = False) -> Any:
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
                return self._apply(arguments, keywords, states, learn)
        except (TypeError, IndexError, AttributeError):
            raise FormulaError(f"The arguments of `{self.label}` do not suit `{self.operation}`.") from None
        except LookupError as error:
            raise DataError(f"In `{self.label}`, {error}.") from None
        except ValueError as error:
            raise DataError(f"Cannot compute `{self.label}`: {error}.") from None

    def _with_codes(self, column: Column, states: dict[str, State], learn: bool) -> Column:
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
        self, arguments: list[Any], keywords: dict[str, Any], states: dict[str, State], learn: bool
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
        if name not in ("C", "I", "carry"):
            arguments = [
                _as_number(value, part) for value, part in zip(arguments, self.arguments, strict=True)
            ]
        if name in LEARNED:
            if learn and self.label not in states:
                if name != "C" and not np.isfinite(arguments[0]).all():
                    raise ValueError(f"`{self.arguments[0].label}` is not always finite")
                states[self.label] = LEARNED[name].learn(*arguments, **keywords)
            return LEARNED[name].apply(arguments[0], states[self.label])
        return (PLAIN.get(name) or _OPERATIONS[name])(*arguments, **keywords)

    def _check_labels(self, arguments: list[Any], states: dict[str, State], learn: bool) -> None:
        """A misspelt label in new data would just compare as false, so the labels are frozen too."""
        for value, part in zip(arguments, self.arguments, strict=True):
            if isinstance(value, Labels) and not isinstance(decoded(value), np.ndarray):
                key, frozen = f"labels of {part.label}", LEARNED["C"]
                if learn:
                    states.setdefault(key, frozen.learn(value))
                elif key in states:
                    frozen.apply(value, states[key])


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


class _Reader:
    """Python parses the tokens, with every name replaced by a harmless one."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._text, self._names = join(tokens), list[Token]()
        self._caret = Token("symbol", "^") in tokens
        if len(tokens) > _MOST_TOKENS:
            raise FormulaError(
                f"The term `{self._text[:40]}...` is too long; compute it in the table instead."
            )
        self._source = " ".join(map(self._spell, with_brackets(tokens)))

    def _spell(self, token: Token) -> str:
        if token.kind == "quoted" or (token.kind == "name" and token.text not in _WORDS):
            self._names.append(token)
            return f"_{len(self._names) - 1}_"
        return _SYMBOLS.get(token.text) or _WORDS.get(token.text) or token.text

    def _name(self, stand_in: str) -> str:
        return self._names[int(stand_in.strip("_"))].text

    def _label(self, node: ast.expr) -> str:
        named = ast.parse(ast.unparse(node), mode="eval")
        for part in ast.walk(named):
            if isinstance(part, ast.Name):
                part.id = str(self._names[int(part.id.strip("_"))])
            elif isinstance(part, ast.keyword) and part.arg:
                part.arg = self._name(part.arg)
        return ast.unparse(named).replace(" ** ", " ^ " if self._caret else " ** ")

    def read(self) -> Expression:
        try:
            return self._convert(ast.parse(self._source, mode="eval").body, False)
        except (SyntaxError, RecursionError):
            raise FormulaError(f"Cannot read the term `{self._text}`.") from None

    def _convert(self, node: ast.expr, carry: bool) -> Expression:
        keywords: list[ast.keyword] = []
        match node:
            case ast.Name(id=stand_in):
                return Expression(self._name(stand_in), "column", value=self._name(stand_in), carried=carry)
            case ast.Constant(value=value):
                # Whole numbers become floats, so that a tower of powers overflows at once.
                return Expression(
                    repr(value), "constant", value=float(repr(value)) if type(value) is int else value
                )
            case ast.BinOp(left=left, op=symbol, right=right):
                name, parts = _OPERATORS[type(symbol)], [left, right]
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                name, parts = _OPERATORS[type(comparison)], [left, right]
            case ast.UnaryOp(op=prefix, operand=operand) if type(prefix) in _OPERATORS:
                name, parts = _OPERATORS[type(prefix)], [operand]
            case ast.BoolOp(op=joiner, values=[first, *rest]):
                name, parts = (
                    _OPERATORS[type(joiner)],
                    [first, ast.BoolOp(joiner, rest) if rest[1:] else rest[0]],
                )
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                name = "c"
            case ast.Call(func=ast.Name(id=stand_in), args=parts, keywords=keywords):
                name = self._name(stand_in).removeprefix("np.")
                name = ALIASES.get(name, name)
            case _:
                raise SyntaxError
        carry = carry or name == "carry"
        if any(keyword.arg is None for keyword in keywords):
            raise SyntaxError
        named = {self._name(str(keyword.arg)): self._convert(keyword.value, carry) for keyword in keywords}
        return Expression(
            self._label(node),
            name,
            tuple(self._convert(part, carry) for part in parts),
            tuple((KEYWORDS.get(keyword, keyword), value) for keyword, value in named.items()),
        )


def read_expression(tokens: Sequence[Token]) -> Expression:
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        return Expression(tokens[0].text, "column", value=tokens[0].text)
    return _Reader(tokens).read()


def spelled(name: str) -> str:
    """A name as it must be written in a formula."""
    if name.replace(".", "_").isidentifier() and not name.startswith(".") and name not in _WORDS:
        return name
    return repr(name) if "`" in name or not name else f"`{name}`"


def as_factor(expression: Expression) -> Expression:
    """The expression as a factor with frozen levels, under its own label."""
    return (
        expression
        if expression.operation == "C"
        else replace(expression, operation="C", arguments=(expression,), keywords=())
    )


def is_call(tokens: Sequence[Token], at: int) -> bool:
    return tokens[at].kind == "name" and list(tokens[at + 1 : at + 2]) == [OPEN]
