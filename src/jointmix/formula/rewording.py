"""Parts of R's formulas that are settled before a formula is read: constants, and `cluster()`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from jointmix.errors import FormulaError
from jointmix.formula.reading import is_call
from jointmix.formula.tokens import CLOSE, COMMA, OPEN, PI, Token, depths, end_of_brackets, join, tokenize

_CONSTANTS = {
    Token("name", "pi"): Token("name", PI),
    Token("name", "T"): Token("name", "TRUE"),
    Token("name", "F"): Token("name", "FALSE"),
}
_OF_COLUMNS = ("Surv", "cbind", "strata")
_PLUS, _MINUS, _TILDE, _EQUALS = (Token("symbol", text) for text in "+-~=")


def each_formula(change: Callable[[str], str], formulas: Any) -> Any:
    """An argument holds one formula, a list of them, or a mapping to them. Anything else is left alone."""
    if isinstance(formulas, Mapping):
        return {name: each_formula(change, text) for name, text in formulas.items()}
    if isinstance(formulas, list | tuple):
        return [each_formula(change, text) for text in formulas]
    return change(formulas) if isinstance(formulas, str) else formulas


def _enclosing_calls(tokens: Sequence[Token]) -> list[int | None]:
    """For each token, where the innermost call that holds it begins."""
    calls: list[int | None] = [None] * len(tokens)
    for at in range(len(tokens)):
        if is_call(tokens, at):
            end = end_of_brackets(tokens, at + 1)
            calls[at + 1 : end] = [at] * (end - at - 1)
    return calls


def _needing_columns(tokens: Sequence[Token]) -> Iterator[Token]:
    """The tokens that stand where a constant would make no sense."""
    for at, call in enumerate(_enclosing_calls(tokens)):
        if call is None:
            yield tokens[at]
        elif tokens[at - 1] in (OPEN, COMMA, _EQUALS) and list(tokens[at + 1 : at + 2]) in ([COMMA], [CLOSE]):
            function = tokens[call].text
            if function in _OF_COLUMNS or (at == call + 2 and function != "c"):
                yield tokens[at]


def with_constants(text: str, columns: Collection[Any]) -> str:
    """As in R, `pi`, `T` and `F` are constants unless they name columns."""
    tokens = tokenize(text)
    free = {token for token in _CONSTANTS if token in tokens and token.text not in columns}
    if free:
        free -= set(_needing_columns(tokens))
    return join([_CONSTANTS[token] if token in free else token for token in tokens]) if free else text


class ClusterTerms:
    """Takes `cluster(column)` out of formulas. `column` is what they, or the argument `cluster`, named."""

    def __init__(self, column: str | None) -> None:
        self.column = column

    def taken_from(self, text: str) -> str:
        tokens = tokenize(text)
        levels = depths(tokens)
        for at in range(1, len(tokens)):
            before, *call = tokens[at - 1 : at + 4]
            if call[:2] + call[3:] != [Token("name", "cluster"), OPEN, CLOSE] or levels[at]:
                continue
            rest = tokens[at + 4 :]
            is_term = before in (_PLUS, _TILDE) and rest[:1] in ([], [_PLUS], [_MINUS])
            if is_term and call[2].kind in ("name", "quoted"):
                self._note(call[2].text)
                start = tokens[: at - 1] if before == _PLUS else [*tokens[:at], Token("number", "1")]
                return self.taken_from(join(start + rest))
        return text

    def _note(self, column: str) -> None:
        if self.column not in (None, column):
            raise FormulaError(f"The clusters are given as both `{self.column}` and `{column}`. Keep one.")
        self.column = column
