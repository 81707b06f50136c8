"""The formulas of format 1, reworded wherever today's reading of them would differ."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

from jointmix.formula.expression import LOGICAL, Expression
from jointmix.formula.logic import TESTS
from jointmix.formula.parse import parse
from jointmix.formula.reading import AS_SAVED, is_call, read_expression
from jointmix.formula.rewording import each_formula
from jointmix.formula.tokens import CLOSE, OPEN, Token, end_of_brackets, find_outside_brackets, join, tokenize
from jointmix.models.events.links import links_in, unmentioned, with_values
from jointmix.models.parsing.joint import named_markers

_LINK_NAMES = ("value", "slope", "area", "ranef")
#: These bound as Python's operators do, and Python's spellings still bind so.
_AS_PYTHON = {Token("symbol", "%%"): Token("symbol", "%"), Token("symbol", "%in%"): Token("name", "in")}


def _with_old_binding(text: str) -> str:
    respelled = join([_AS_PYTHON.get(token, token) for token in tokenize(text)])
    old = parse(respelled, "formula")
    try:
        new = parse(text, "formula")
    except ValueError:
        return respelled
    return text if vars(new) | {"text": old.text} == vars(old) else respelled


def _with_plain_status(text: str) -> str:
    """Beside an interval, `event=` was another name for `status=`, and never held R's interval codes."""
    response = parse(text, "event").response
    keywords = dict(response.keywords) if response else {}
    if "event" not in keywords or "type" not in keywords or keywords["type"].value != "interval":
        return text
    tokens = tokenize(text)
    for at, (token, following) in enumerate(pairwise(tokens)):
        if token.text == "event" and following == Token("symbol", "="):
            tokens[at] = Token("name", "status")
    return join(tokens)


def _without_idle_links(text: str, markers: Collection[str]) -> str:
    """A link that was only subtracted meant nothing, as does a subtracted name in backticks."""
    formula = parse(text, "event")
    used = {factor for term in formula.terms for factor in term if factor.operation in _LINK_NAMES}
    harmless = {f"value({marker})" for marker in markers} if used else set()
    tokens = tokenize(text)
    changed = False
    for at in reversed(range(len(tokens))):
        if is_call(tokens, at) and tokens[at].text in _LINK_NAMES:
            end = end_of_brackets(tokens, at + 1)
            call = read_expression(tokens[at:end])
            if call not in used and call.label not in harmless:
                tokens[at:end] = [Token("quoted", call.label.replace("`", ""))]
                changed = True
    return join(tokens) if changed else text


def _with_links_stated(event: Any, markers: Collection[str]) -> Any:
    """A formula that named a link left out every other marker."""
    event = each_formula(lambda text: _without_idle_links(text, markers), event)
    texts = event.values() if isinstance(event, Mapping) else [event]
    forgotten = unmentioned([parse(text, "event") for text in texts], markers)

    def stated(text: str) -> str:
        return with_values(text, "-", forgotten) if links_in(parse(text, "event").terms, markers) else text

    return each_formula(stated, event)


def _is_read_differently(part: Expression) -> bool:
    """Whether it looks through a column or a list, or tests or labels a value that may be undefined."""
    if part.operation in ("in", "not in"):
        return bool(part.arguments[1].variables)
    tested = part.arguments[:1] if part.operation in ("C", "where") else part.arguments
    never_undefined = ("column", "constant", "C", "carry", *LOGICAL)
    return part.operation in (*TESTS, "C") and any(
        one.operation not in never_undefined and (one.variables or one.operation in ("c", "seq"))
        for one in tested
    )


def _as_saved(term: Sequence[Token]) -> list[Token]:
    if any(map(_is_read_differently, read_expression(term).walk())):
        return [Token("name", AS_SAVED), OPEN, *term, CLOSE]
    return list(term)


def _with_old_tests(text: str) -> str:
    """A test of an undefined value was true or false, and `in` could look through a column."""
    tokens = tokenize(text)
    (at,) = find_outside_brackets(tokens, "~")
    result = _as_saved(tokens[:at]) if at else []
    while at < len(tokens):
        end = end_of_brackets(tokens, at + 1) if is_call(tokens, at) else at + 1
        result += _as_saved(tokens[at:end]) if end > at + 1 else [tokens[at]]
        at = end
    return text if result == tokens else join(result)


def restated(kind: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = ("formula", "zero_inflation") if kind == "glmm" else ("markers", "event")
    result = {**arguments, **{name: each_formula(_with_old_binding, arguments[name]) for name in names}}
    if kind != "glmm":
        markers = [name for name, _ in named_markers(result["markers"])]
        result["event"] = _with_links_stated(each_formula(_with_plain_status, result["event"]), markers)
    return result | {name: each_formula(_with_old_tests, result[name]) for name in names}
