"""Split formula text into tokens, and find the brackets that match."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from jointmix.errors import PLAIN_NAME, FormulaError

#: The constant, even where a column is called `pi`.
PI = "base::pi"
_ESCAPE = r"""\\[\\'"nrtxuU]"""
# R's packages may be named before their functions, and its whole numbers may end in L.
_TOKEN = re.compile(
    rf"""\s*(?:
    (?P<text>"(?:[^"\\]|{_ESCAPE})*"|'(?:[^'\\]|{_ESCAPE})*')
    |`(?P<quoted>[^`]+)`
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:L\b)?
    |(?:(?:base|stats|splines|survival|lme4)::(?!pi\b))?(?P<name>(?:\w+::)?{PLAIN_NAME})
    |(?P<symbol>%in%|%/%|%%|\*\*|\|\||&&|//|[=!<>]=|[-+*/^:~|&!<>=%,()\[\]])
    )""",
    re.VERBOSE,
)
_LONGEST = 100_000
_DEEPEST = 30
_REMEDIES = {
    "$": "Name the column alone, without its table and `$`.",
    ".": "Write out the columns that `.` stands for, or put a name that begins with a dot between backticks.",
}


class Token(NamedTuple):
    kind: str
    text: str

    def __str__(self) -> str:
        return f"`{self.text}`" if self.kind == "quoted" else self.text


OPEN = Token("symbol", "(")
CLOSE = Token("symbol", ")")
COMMA = Token("symbol", ",")


def tokenize(text: str) -> list[Token]:
    return list(_tokens(text))


@lru_cache(maxsize=256)
def _tokens(text: str) -> Sequence[Token]:
    if len(text) > _LONGEST:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {_LONGEST:,}.")
    tokens = []
    at = 0
    text = text.strip()
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None or match.lastgroup is None:
            rest = text[at:].strip()
            remedy = _REMEDIES.get(rest[0], "Put a column name with unusual characters between backticks.")
            raise FormulaError(f"Cannot read `{rest}` in the formula `{text}`. {remedy}")
        tokens.append(Token(match.lastgroup, match[match.lastgroup]))
        at = match.end()
    levels = depths(tokens)
    if min(levels) < 0 or levels[-1] != 0:
        raise FormulaError(f"The brackets do not match in the formula `{text}`.")
    if max(levels) > _DEEPEST:
        raise FormulaError(f"Brackets in a formula can be nested at most {_DEEPEST} deep.")
    return tokens


def depths(tokens: Sequence[Token]) -> list[int]:
    """How many brackets are open before each token, and after the last."""
    levels = [0]
    for kind, text in tokens:
        levels.append(levels[-1] + (kind == "symbol") * ((text in ("(", "[")) - (text in (")", "]"))))
    return levels


def find_outside_brackets(tokens: Sequence[Token], *symbols: str) -> list[int]:
    pairs = enumerate(zip(tokens, depths(tokens), strict=False))
    return [
        at for at, (token, depth) in pairs if depth == 0 and token.kind == "symbol" and token.text in symbols
    ]


def end_of_brackets(tokens: Sequence[Token], opening: int) -> int:
    """The position after the bracket that closes the one at `opening`."""
    return opening + depths(tokens[opening:]).index(0, 1)


def join(tokens: Sequence[Token]) -> str:
    """Text that gives the same tokens."""
    pieces = []
    for previous, token in pairwise([OPEN, *tokens]):
        touches = previous == OPEN or token in (CLOSE, COMMA) or (previous.kind == "name" and token == OPEN)
        pieces.append(str(token) if touches else f" {token}")
    return "".join(pieces)
