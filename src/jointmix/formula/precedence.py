"""Brackets that make Python's grammar group R's operators as R does.

From the tightest, R binds `^`, signs, `:`, the `%` operators, `*` and `/`, `+` and `-`, comparisons, `!`,
`&` and `|`. Python has no `:`, puts its `%` with `*` and its `in` with the comparisons, and takes no `not`
inside arithmetic.
"""

from collections.abc import Collection, Sequence

from jointmix.formula.tokens import CLOSE, COMMA, OPEN, Token, depths

_POWERS = ("^", "**")
_SIGNS = ("+", "-")
_SPECIALS = ("%%", "%/%", "%in%")
_WORD_OPERATORS = ("and", "or", "not", "in")
_END_OF_NEGATION = ("&", "&&", "|", "||", "and", "or", ",")


def _is_operator(token: Token) -> bool:
    """Commas and keywords' equals signs count, since they too end an operand."""
    if token.kind == "name":
        return token.text in _WORD_OPERATORS
    return token.kind == "symbol" and token.text not in ("(", ")", "[", "]")


def _starts_operand(tokens: Sequence[Token], at: int) -> bool:
    return at == 0 or _is_operator(tokens[at - 1]) or tokens[at - 1] in (OPEN, Token("symbol", "["))


def _is_looser_than_sign(tokens: Sequence[Token], at: int) -> bool:
    token = tokens[at]
    is_sign = token.text in _SIGNS and _starts_operand(tokens, at)
    return _is_operator(token) and token.text not in _POWERS and not is_sign


def _span(tokens: Sequence[Token], at: int, limits: Collection[int]) -> tuple[int, int]:
    """The tokens around `at`, up to its brackets or to the nearest of the `limits` that is within them."""
    levels = depths(tokens)

    def ends_span(place: int) -> bool:
        leaves_brackets = min(levels[place], levels[place + 1]) < levels[at]
        return leaves_brackets or (levels[place] == levels[at] and place in limits)

    start = next((place + 1 for place in reversed(range(at)) if ends_span(place)), 0)
    end = next((place for place in range(at + 1, len(tokens)) if ends_span(place)), len(tokens))
    return start, end


def _places(tokens: Sequence[Token], symbols: Collection[str]) -> list[int]:
    return [at for at, token in enumerate(tokens) if _is_operator(token) and token.text in symbols]


def _operands(tokens: Sequence[Token], at: int) -> tuple[int, int]:
    return _span(tokens, at, {place for place in range(len(tokens)) if _is_looser_than_sign(tokens, place)})


def with_brackets(tokens: Sequence[Token]) -> list[Token]:
    """Each `!` and `%` operator in brackets with its operands, and `a:b` as `seq(a, b)`."""
    result = list(tokens)
    for count in range(len(_places(result, ["!"]))):
        at = _places(result, ["!"])[count]
        if _starts_operand(result, at):
            _, end = _span(result, at, _places(result, _END_OF_NEGATION))
            result[at:end] = [OPEN, *result[at:end], CLOSE]
    while colons := _places(result, [":"]):
        at = colons[0]
        start, end = _operands(result, at)
        arguments = [*result[start:at], COMMA, *result[at + 1 : end]]
        result[start:end] = [Token("name", "seq"), OPEN, *arguments, CLOSE]
    for count in range(len(_places(result, _SPECIALS))):
        start, end = _operands(result, _places(result, _SPECIALS)[count])
        result[start:end] = [OPEN, *result[start:end], CLOSE]
    return result
