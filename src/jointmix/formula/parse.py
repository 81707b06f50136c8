"""Read a formula in lme4's notation. This is the only module that uses formulaic.

formulaic expands `*`, `:`, `/` and `^`. It sees only stand-ins for the factors, since it would
otherwise evaluate their text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from jointmix.errors import FormulaError
from jointmix.formula.expression import Expression, is_call, read_expression
from jointmix.formula.tokens import OPEN, Token, end_of_brackets, find_outside_brackets, join, tokenize

#: The factors that are multiplied in a term; none for the intercept.
Product: TypeAlias = tuple[Expression, ...]

_MOST_TERMS, _MOST_FACTORS = 5_000, 10
_PARSER = DefaultFormulaParser()


@dataclass(frozen=True)
class RandomTerm:
    """`(terms | group)`, or with `||` if not `correlated`. The group is an interaction of columns."""

    terms: tuple[Product, ...]
    group: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expression | None
    terms: tuple[Product, ...]
    random: tuple[RandomTerm, ...]
    offsets: tuple[Expression, ...]

    def factors(self) -> Iterator[Expression]:
        """Everything on the right side but the groups."""
        for term in (*self.terms, *(term for part in self.random for term in part.terms)):
            yield from term
        yield from self.offsets

    @property
    def variables(self) -> dict[str, Expression]:
        return {key: column for factor in self.factors() for key, column in factor.variables.items()}


def _count_terms(node: Any) -> float:
    """An upper bound on the work of expanding, so that an enormous expansion is refused first."""
    if not hasattr(node, "operator"):
        return 1.0
    counts, symbol = [_count_terms(part) for part in node.args], node.operator.symbol
    if symbol in ("**", "^"):
        return float(counts[0] ** min(float(getattr(node.args[1], "token", 1)), 20))
    product = counts[0] * counts[-1] if symbol in ("*", ":") else 0.0
    return min(product + sum(counts) * (symbol != ":"), 1e15)


def _expand(tokens: Sequence[Token]) -> list[tuple[Expression | tuple[RandomTerm, ...], ...]]:
    """The terms of a right side, simplest first. A bracket with a bar in it counts as one factor."""
    factors: dict[Expression | tuple[RandomTerm, ...], int] = {}
    pieces, at = list[str](), 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        factor: Expression | tuple[RandomTerm, ...] | None = None
        if token.kind in ("name", "quoted"):
            end = end_of_brackets(tokens, at + 1) if is_call(tokens, at) else end
            factor = read_expression(tokens[at:end])
        elif token == OPEN:
            closed = end_of_brackets(tokens, at)
            if bars := find_outside_brackets(tokens[at + 1 : closed - 1], "|", "||"):
                factor, end = _read_random(tokens[at + 1 : closed - 1], bars), closed
        elif token.text in ("|", "||"):
            raise FormulaError(f"Put each random term in brackets, as in `(1 | id)`; got `{join(tokens)}`.")
        elif token.kind != "number" and token.text not in ("+", "-", "*", ":", "/", "^", "**", ")"):
            raise FormulaError(
                f"`{token}` cannot stand between terms in `{join(tokens)}`. Put it inside `I(...)`."
            )
        removed = pieces[-1:] == ["-"]
        no_intercept = token.kind == "number" and token.text == ("1" if removed else "0")
        if no_intercept and pieces.count("(") > pieces.count(")"):
            raise FormulaError(f"In `{join(tokens)}`, remove the intercept outside the brackets.")
        if removed and isinstance(factor, Expression) and factor.operation == "offset":
            raise FormulaError("An offset cannot be subtracted. Put the sign inside, as in `offset(-x)`.")
        pieces.append(token.text if factor is None else f"f{factors.setdefault(factor, len(factors))}")
        at = end
    text, by_name = " ".join(pieces), {f"f{index}": factor for factor, index in factors.items()}
    try:
        if _count_terms(_PARSER.get_ast(text)) > _MOST_TERMS:
            raise OverflowError
        terms = [[factor.expr for factor in term.factors] for term in _PARSER.get_terms(text).root]
        if max(map(len, terms), default=0) > _MOST_FACTORS:
            raise OverflowError
        return [tuple(by_name[name] for name in term if term != ["1"]) for term in sorted(terms, key=_degree)]
    except (OverflowError, RecursionError):
        raise FormulaError(
            f"`{join(tokens)[:60]}...` expands to too many terms, or to one of over {_MOST_FACTORS} factors."
        ) from None
    except (FormulaicError, KeyError, ValueError, TypeError, StopIteration):
        raise FormulaError(
            f"Cannot read `{join(tokens)}`. Check the signs between terms, and put arithmetic inside "
            "`I(...)`."
        ) from None


def _degree(term: list[str]) -> int:
    return 0 if term == ["1"] else len(term)


def _products(tokens: Sequence[Token]) -> tuple[Product, ...]:
    terms = _expand(tokens)
    products = [tuple(factor for factor in term if isinstance(factor, Expression)) for term in terms]
    if products != terms:
        raise FormulaError(f"A random term cannot be inside another: `{join(tokens)}`.")
    return tuple(products)


def _read_random(tokens: Sequence[Token], bars: list[int]) -> tuple[RandomTerm, ...]:
    left, right = tokens[: bars[0]], tokens[bars[0] + 1 :]
    if len(bars) > 1 or not left or not right or not (terms := _products(left)):
        raise FormulaError(f"Write `({join(tokens)})` as effects, a bar and a group, as in `(time | id)`.")
    groups = [term for term in _products(right) if term]
    # `factor(id)` is the same grouping as `id`.
    columns = [
        [part.arguments[0] if part.operation == "C" and part.arguments else part for part in group]
        for group in groups
    ]
    if not columns or any(part.operation != "column" for group in columns for part in group):
        raise FormulaError(
            f"The group in `({join(tokens)})` must be a column, or columns joined by `:` or `/`."
        )
    correlated = tokens[bars[0]].text == "|"
    return tuple(RandomTerm(terms, tuple(part.value for part in group), correlated) for group in columns)


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    tokens = tokenize(text)
    tildes = find_outside_brackets(tokens, "~")
    if len(tildes) != 1 or tildes[0] == len(tokens) - 1:
        raise FormulaError(f"The formula `{text}` needs one `~`, with terms on its right (`1` for none).")
    left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
    terms: list[Product] = []
    random: list[RandomTerm] = []
    offsets: list[Expression] = []
    for term in _expand(right):
        plain = tuple(part for part in term if isinstance(part, Expression) and part.operation != "offset")
        if plain == term:
            terms.append(plain)
        elif len(term) > 1:
            raise FormulaError(f"In `{text}`, an offset or a random term cannot be part of an interaction.")
        elif isinstance(term[0], tuple):
            random += term[0]
        elif len(term[0].arguments) == 1:
            offsets += term[0].arguments
        else:
            raise FormulaError(f"`{term[0].label}` must have one argument.")
    return Formula(text, read_expression(left) if left else None, tuple(terms), tuple(random), tuple(offsets))


def parse(text: object, role: str) -> Formula:
    if not isinstance(text, str):
        raise FormulaError(f"`{role}` must be a formula written as text, not {type(text).__name__}.")
    return _parse(" ".join(text.strip().splitlines()))
