"""From the tokens of one factor to its expression."""

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jointmix.errors import FormulaError
from jointmix.formula.expression import LISTS, Expression
from jointmix.formula.precedence import with_brackets
from jointmix.formula.r_calls import ALIASES, LEVELS_SECOND, R_ARGUMENTS, our_keyword
from jointmix.formula.tokens import OPEN, PI, Token, join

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
_MOST_TOKENS = 400
#: Around a term of a format-1 model, it keeps the tests of that time: an undefined value compares as false,
#: and `in` may look through a column. It is no part of the term's name.
AS_SAVED = "as_saved"


class _Reader:
    """Python parses the tokens, with every name replaced by a harmless one."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._text = join(tokens)
        self._names = list[Token]()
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

    def _is_pi(self, stand_in: str) -> bool:
        return self._names[int(stand_in.strip("_"))] == Token("name", PI)

    def _label(self, node: ast.expr) -> str:
        named = ast.parse(ast.unparse(node), mode="eval")
        for part in ast.walk(named):
            if isinstance(part, ast.Name):
                part.id = "pi" if self._is_pi(part.id) else str(self._names[int(part.id.strip("_"))])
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
            case ast.Name(id=stand_in) if self._is_pi(stand_in):
                return Expression("pi", "constant", value=np.pi)
            case ast.Call(func=ast.Name(id=stand_in), args=[inner]) if self._name(stand_in) == AS_SAVED:
                return _as_saved(self._convert(inner, carry))
            case ast.Name(id=stand_in):
                return Expression(self._name(stand_in), "column", value=self._name(stand_in), carried=carry)
            case ast.Constant(value=value):
                # Whole numbers become floats, so that a tower of powers overflows at once.
                return Expression(
                    repr(value), "constant", value=float(repr(value)) if type(value) is int else value
                )
            case ast.BinOp(left=left, op=symbol, right=right):
                name = _OPERATORS[type(symbol)]
                parts = [left, right]
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                name = _OPERATORS[type(comparison)]
                parts = [left, right]
            case ast.UnaryOp(op=prefix, operand=operand) if type(prefix) in _OPERATORS:
                name = _OPERATORS[type(prefix)]
                parts = [operand]
            case ast.BoolOp(op=joiner, values=[first, *rest]):
                name = _OPERATORS[type(joiner)]
                parts = [first, ast.BoolOp(joiner, rest) if rest[1:] else rest[0]]
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                name = "c"
            case ast.Call(func=ast.Name(id=stand_in), args=parts, keywords=keywords):
                name = self._name(stand_in).removeprefix("np.")
            case _:
                raise SyntaxError
        carry = carry or name == "carry"
        if any(keyword.arg is None for keyword in keywords):
            raise SyntaxError
        named = {self._name(str(keyword.arg)): self._convert(keyword.value, carry) for keyword in keywords}
        return _call(self._label(node), name, [self._convert(part, carry) for part in parts], named)


def _call(label: str, name: str, arguments: list[Expression], named: dict[str, Expression]) -> Expression:
    """With our names for the function and its keywords."""
    function = ALIASES.get(name, name)
    keywords = {our_keyword(function, keyword): value for keyword, value in named.items()}
    if len(keywords) < len(named):
        raise FormulaError(f"`{label}` gives one of its arguments twice.")
    if not arguments and function in R_ARGUMENTS and R_ARGUMENTS[function][0] in keywords:
        arguments = [keywords.pop(R_ARGUMENTS[function][0])]
    if name in LEVELS_SECOND and len(arguments) == 2 and arguments[1].operation in LISTS:
        keywords.setdefault("levels", arguments.pop())
    return Expression(label, function, tuple(arguments), tuple(keywords.items()))


def _as_saved(expression: Expression) -> Expression:
    if not expression.arguments:
        return expression
    return replace(
        expression,
        arguments=tuple(map(_as_saved, expression.arguments)),
        keywords=tuple((name, _as_saved(value)) for name, value in expression.keywords),
        as_saved=True,
    )


def read_expression(tokens: Sequence[Token]) -> Expression:
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        return Expression(tokens[0].text, "column", value=tokens[0].text)
    return _Reader(tokens).read()


def is_call(tokens: Sequence[Token], at: int) -> bool:
    return tokens[at].kind == "name" and list(tokens[at + 1 : at + 2]) == [OPEN]
