"""Where a term stops being smooth in time, so that integrals over time can be split there."""

from collections.abc import Iterable

from jointmix.errors import FormulaError, spelled
from jointmix.formula.expression import LOGICAL, MATCHES, Expression
from jointmix.formula.functions import OF_LABELS, FactorState
from jointmix.formula.instants import is_instant

_KINKS = ("<", "<=", ">", ">=", "maximum", "minimum")
_ONLY_AT_VISITS = (*OF_LABELS, *MATCHES, "floor", "ceil", "round", "%", "//")


def _is_step(expression: Expression) -> bool:
    if expression.operation in ("I", "as.numeric") and expression.arguments:
        return _is_step(expression.arguments[0])
    return expression.operation in LOGICAL


def check_defined_between_visits(factors: Iterable[Expression], time: str) -> None:
    for factor in factors:
        for part in factor.walk():
            moves = any(time in one.variables and not _is_step(one) for one in part.arguments)
            if part.operation in _ONLY_AT_VISITS and moves and not is_instant(part, time):
                clock = spelled(time)
                raise FormulaError(
                    f"`{factor.label}` has no value between visits, where the hazard needs one. Say what "
                    f"happens there: `I({clock} > 2)` is a step that lasts, and in a marker "
                    f"`I({clock} == 2)` is a shift at that visit alone."
                )


def check_no_instants(factors: Iterable[Expression], time: str) -> None:
    for factor in factors:
        if any(is_instant(part, time) for part in factor.walk()):
            raise FormulaError(
                f"`{factor.label}` picks out single moments, in which no risk builds up, so it cannot be in "
                "an event formula. It can be in a marker's."
            )


def switches(factors: Iterable[Expression], states: dict[str, FactorState], time: str) -> list[Expression]:
    """Expressions that change sign wherever a factor has a step, a kink or a knot in time."""

    def minus(left: Expression, right: Expression) -> Expression:
        return Expression(f"{left.label} - {right.label}", "-", (left, right))

    found = []
    for part in (part for factor in factors for part in factor.walk() if time in part.variables):
        if part.operation in _KINKS and len(part.arguments) == 2:
            found.append(minus(*part.arguments))
        elif part.operation == "abs":
            found += part.arguments
        elif part.operation in ("ns", "bs"):
            state = states[part.label]
            knots = [*state["knots"], *((state["lower"], state["upper"]) if part.operation == "ns" else ())]
            found += [
                minus(part.arguments[0], Expression(repr(knot), "constant", value=knot)) for knot in knots
            ]
    return list(dict.fromkeys(found))


def may_be_singular(factors: Iterable[Expression], time: str) -> bool:
    """Whether a logarithm or root of time could make a factor steep at the origin."""
    for part in (part for factor in factors for part in factor.walk() if time in part.variables):
        if part.operation.startswith("log") or part.operation == "sqrt":
            return True
        if part.operation in ("**", "power") and part.arguments[-1].value not in (1, 2, 3, 4):
            return True
    return False
