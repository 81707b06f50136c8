"""Expand `*`, `:`, `/` and `^` into terms. This is the only module that uses formulaic.

It sees only stand-ins for the factors, since formulaic would otherwise evaluate their text.
"""

from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

MOST_FACTORS = 10
_MOST_TERMS = 5_000
_MOST_PRODUCTS = 100_000
_HIGHEST_POWER = 1_000_000
_PARSER = DefaultFormulaParser()
_INTERACT = _PARSER.get_ast("a:b").args[-1].operator


class Expansion(NamedTuple):
    """The names of each term's factors; none for the intercept."""

    terms: list[list[str]]
    #: The terms that followed a minus sign.
    removed: list[list[str]]


class _Expander:
    """Evaluates formulaic's tree with its operators, and stops before the work gets out of hand."""

    def __init__(self) -> None:
        self.removed: list[Any] = []
        self._products = 0

    def terms_of(self, node: Any) -> Any:
        # A sum of n terms is n deep on its left, which recursion could not follow.
        above = []
        while isinstance(node, ASTNode):
            above.append(node)
            node = node.args[0]
        terms = node.to_terms()
        for parent in reversed(above):
            if parent.operator.symbol in ("**", "^"):
                terms = self._power(terms, parent.args[1])
            else:
                terms = self._apply(parent.operator, terms, *map(self.terms_of, parent.args[1:]))
        return terms

    def _apply(self, operator: Any, *operands: Any) -> Any:
        if operator.symbol == "-":
            self.removed += operands[-1]
        if operator.symbol in ("*", ":"):
            self._products += len(operands[0]) * len(operands[1])
        if self._products > _MOST_PRODUCTS:
            raise OverflowError
        terms = operator.to_terms(*operands)
        if len(terms) > _MOST_TERMS:
            raise OverflowError
        return terms

    def _power(self, base: Any, exponent: Any) -> Any:
        """A factor at a time: formulaic would go through all len(base) ** exponent products."""
        (number,) = self.terms_of(exponent)
        power = int(str(number))
        if power < 1:
            raise ValueError("a power must be positive")
        if power > _HIGHEST_POWER:
            raise OverflowError
        terms = base
        for _ in range(min(power, len(base)) - 1):
            terms = self._apply(_INTERACT, terms, base)
        return terms


def _names(term: Any) -> list[str]:
    names = [factor.expr for factor in term.factors]
    return [] if names == ["1"] else names


def expand(text: str) -> Expansion:
    """Simplest terms first. Raises OverflowError if they are too many, and ValueError for bad syntax."""
    expander = _Expander()
    try:
        terms = list(map(_names, expander.terms_of(_PARSER.get_ast(text))))
    except (FormulaicError, TypeError, StopIteration) as error:
        raise ValueError(text) from error
    if max(map(len, terms), default=0) > MOST_FACTORS:
        raise OverflowError
    return Expansion(sorted(terms, key=len), list(map(_names, expander.removed)))
