"""Tests such as `time == 0`, which can hold at a visit but never over a stretch of time."""

from collections.abc import Iterable

from jointmix.formula.expression import MATCHES, Expression

_ONE_TO_ONE = ("I", "as.numeric", "negative", "log", "log2", "log10", "log1p", "exp", "sqrt")


def _never_rests(expression: Expression, time: str) -> bool:
    """Whether its form shows that it takes no value at two times."""
    if expression.operation == "column":
        return expression.key == time
    moving = [part for part in expression.arguments if time in part.variables]
    if len(moving) != 1 or not _never_rests(moving[0], time):
        return False
    if expression.operation in ("*", "/"):
        # A column could be zero.
        return any(part.operation == "constant" and part.value for part in expression.arguments)
    return expression.operation in ("+", "-", *_ONE_TO_ONE)


def is_instant(test: Expression, time: str) -> bool:
    if test.operation not in MATCHES:
        return False
    moving = [side for side in test.arguments if time in side.variables]
    return len(moving) == 1 and _never_rests(moving[0], time)


def between_visits(factors: Iterable[Expression], time: str) -> dict[str, bool]:
    """What each such test is at all other times, under the key that makes `evaluate` take that answer."""
    tests = (part for factor in factors for part in factor.walk() if is_instant(part, time))
    return {test.answer_key: test.operation in ("!=", "not in") for test in tests}
