"""Read a formula in lme4's notation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from jointmix.errors import FormulaError
from jointmix.formula.expansion import MOST_FACTORS, expand
from jointmix.formula.expression import Expression
from jointmix.formula.reading import is_call, read_expression
from jointmix.formula.tokens import CLOSE, OPEN, Token, end_of_brackets, find_outside_brackets, join, tokenize

#: The factors that are multiplied in a term; none for the intercept.
Product: TypeAlias = tuple[Expression, ...]

#: glmmTMB's names for a random term, and whether its effects are correlated.
_STRUCTURES = {"us": True, "diag": False}
_INTERCEPT_BY = [Token("number", "1"), Token("symbol", "|")]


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
    #: The terms that were subtracted, whether or not they were there.
    removed: tuple[Product, ...]

    def factors(self) -> Iterator[Expression]:
        """Everything on the right side but the groups."""
        for term in (*self.terms, *(term for part in self.random for term in part.terms)):
            yield from term
        yield from self.offsets

    @property
    def variables(self) -> dict[str, Expression]:
        return {key: column for factor in self.factors() for key, column in factor.variables.items()}


class _Expanded(NamedTuple):
    terms: list[tuple[Expression | tuple[RandomTerm, ...], ...]]
    removed: list[tuple[Expression | tuple[RandomTerm, ...], ...]]


def _has_one_bar(tokens: Sequence[Token], opening: int) -> bool:
    return len(find_outside_brackets(tokens[opening + 1 : end_of_brackets(tokens, opening) - 1], "|")) == 1


def _bracketed(tokens: Sequence[Token], bar: int) -> str:
    """lme4 takes all that is before a bare bar as random and none as fixed, which is seldom meant."""
    before = tokens[:bar]
    after = tokens[bar + 1 :]
    if not before or not after or find_outside_brackets(after, "|", "||"):
        return "A random intercept is `(1 | id)`."
    group_ends = next(iter(find_outside_brackets(after, "+", "-")), len(after))
    group = join(after[:group_ends])
    rest = f" {join(after[group_ends:])}".rstrip()
    fixed = join(before).removesuffix(" + 1")
    intercept = f"For a random intercept, write `{fixed} + (1 | {group}){rest}`"
    if before[-1] == _INTERCEPT_BY[0] or _INTERCEPT_BY[1] in before:
        return f"{intercept}."
    return f"{intercept}; for random slopes too, `{fixed} + ({fixed} {tokens[bar]} {group}){rest}`."


def _expand(tokens: Sequence[Token]) -> _Expanded:
    """The terms of a right side, simplest first. A bracket with a bar in it counts as one factor."""
    factors: dict[Expression | tuple[RandomTerm, ...], int] = {}
    pieces = list[str]()
    at = 0
    while at < len(tokens):
        token = tokens[at]
        end = at + 1
        factor: Expression | tuple[RandomTerm, ...] | None = None
        if token.text in _STRUCTURES and is_call(tokens, at) and _has_one_bar(tokens, at + 1):
            end = end_of_brackets(tokens, at + 1)
            inside = tokens[at + 2 : end - 1]
            terms = _read_random(inside, find_outside_brackets(inside, "|"))
            factor = tuple(replace(term, correlated=_STRUCTURES[token.text]) for term in terms)
        elif token.kind in ("name", "quoted"):
            end = end_of_brackets(tokens, at + 1) if is_call(tokens, at) else end
            factor = read_expression(tokens[at:end])
        elif token == OPEN:
            closed = end_of_brackets(tokens, at)
            if bars := find_outside_brackets(tokens[at + 1 : closed - 1], "|", "||"):
                factor = _read_random(tokens[at + 1 : closed - 1], bars)
                end = closed
        elif token.text in ("|", "||"):
            raise FormulaError(f"Put each random term in brackets. {_bracketed(tokens, at)}")
        elif token.text == "%in%":
            raise FormulaError(
                f"`%in%` cannot stand between terms in `{join(tokens)}`. For `b` nested in `a`, write `a:b`. "
                "For a test of membership, write `I(b %in% c(1, 2))`."
            )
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
    text = " ".join(pieces)
    by_name = {f"f{index}": factor for factor, index in factors.items()}
    try:
        expansion = expand(text)
        return _Expanded(
            [tuple(by_name[name] for name in term) for term in expansion.terms],
            [tuple(by_name[name] for name in term if name in by_name) for term in expansion.removed],
        )
    except (OverflowError, RecursionError):
        raise FormulaError(
            f"`{join(tokens)[:60]}...` has too high a power, or expands to too many terms or to one of over "
            f"{MOST_FACTORS} factors."
        ) from None
    except (KeyError, ValueError):
        raise FormulaError(
            f"Cannot read `{join(tokens)}`. Check the signs between terms, and put arithmetic inside "
            "`I(...)`."
        ) from None


def _products(tokens: Sequence[Token]) -> tuple[Product, ...]:
    terms = _expand(tokens).terms
    products = [tuple(factor for factor in term if isinstance(factor, Expression)) for term in terms]
    if products != terms:
        raise FormulaError(f"A random term cannot be inside another: `{join(tokens)}`.")
    return tuple(products)


def _read_random(tokens: Sequence[Token], bars: list[int]) -> tuple[RandomTerm, ...]:
    left = tokens[: bars[0]]
    right = tokens[bars[0] + 1 :]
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
    left = tokens[: tildes[0]]
    right = tokens[tildes[0] + 1 :]
    if right[:2] == _INTERCEPT_BY and not find_outside_brackets(right, "+", "-"):
        right = [OPEN, *right, CLOSE]
    terms: list[Product] = []
    random: list[RandomTerm] = []
    offsets: list[Expression] = []
    expanded = _expand(right)
    for term in expanded.terms:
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
    removed = tuple(tuple(part for part in term if isinstance(part, Expression)) for term in expanded.removed)
    response = read_expression(left) if left else None
    return Formula(text, response, tuple(terms), tuple(random), tuple(offsets), removed)


def parse(text: object, role: str) -> Formula:
    if not isinstance(text, str):
        raise FormulaError(f"`{role}` must be a formula written as text, not {type(text).__name__}.")
    return _parse(" ".join(text.strip().splitlines()))
