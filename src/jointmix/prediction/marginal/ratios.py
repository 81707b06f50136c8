"""What a ratio between two means of a response is, when the formula transforms that response."""

import math
from typing import NamedTuple

from jointmix.errors import FormulaError
from jointmix.formula.expression import LOGICAL, Expression
from jointmix.models.submodel import Submodel

_LOG_UNITS = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}
# These keep a quantity's zero and its proportions, or only round or limit it.
_PROPORTIONAL = (
    "I",
    "as.numeric",
    "negative",
    "abs",
    "round",
    "floor",
    "ceil",
    "maximum",
    "minimum",
    "where",
)


class Geometric(NamedTuple):
    """The response, times `unit`, is the natural logarithm of `quantity`."""

    unit: float
    quantity: str


def constant_of(expression: Expression) -> float:
    return float(expression.evaluate({}, {}))


def log_unit(expression: Expression) -> float | None:
    """If it is a logarithm, the natural logarithm of its base."""
    bases = [*expression.arguments[1:], *dict(expression.keywords).values()]
    if expression.operation not in _LOG_UNITS or any(base.variables for base in bases):
        return None
    return math.log(constant_of(bases[0])) if bases else _LOG_UNITS[expression.operation]


def _logarithm(expression: Expression) -> Geometric | None:
    name, parts = expression.operation, expression.arguments
    varying = [part for part in parts if part.variables]
    if unit := log_unit(expression):
        return Geometric(unit, f"1 + {parts[0].label}" if name == "log1p" else parts[0].label)
    inner = [found for part in varying if (found := _logarithm(part))]
    if not inner or len(inner) < len(varying):
        return None
    first = inner[0]
    if len(inner) == 2:
        if name != "-" or inner[1].unit != first.unit:
            return None
        return Geometric(first.unit, f"({first.quantity}) / ({inner[1].quantity})")
    leading = bool(parts[0].variables)
    if name in ("I", "+", "center") or (name == "-" and leading):
        return first
    if name in ("negative", "-"):
        return first._replace(unit=-first.unit)
    if name == "*":
        return first._replace(unit=first.unit / constant_of(parts[leading]))
    return first._replace(unit=first.unit * constant_of(parts[1])) if name == "/" and leading else None


def _keeps_proportions(expression: Expression) -> bool:
    """Whether it is an amount, as a total, a shortfall or a rate is, rather than a transformation of one."""
    name, parts = expression.operation, expression.arguments
    if name in ("column", "cbind", "C", *LOGICAL) or not expression.variables:
        return True
    allowed = (
        name in (*_PROPORTIONAL, "*")
        or (name == "+" and all(part.variables for part in parts))
        or (name == "-" and bool(parts[1].variables))
        or (name == "/" and bool(parts[0].variables))
    )
    return allowed and all(map(_keeps_proportions, parts[:1] if name == "/" else parts))


def geometric_ratio(submodel: Submodel, kind: str) -> Geometric | None:
    """None if the `ratio` or `odds_ratio` is simply that of the means; an error if it has no meaning."""
    response = submodel.spec.response.expression
    wanted = kind.replace("_", " ")
    while response.operation == "I":
        response = response.arguments[0]
    if submodel.ordered:
        raise FormulaError(
            f"The mean of the ordinal `{response.label}` scores its categories, so it has no {wanted}. "
            "Use kind='difference'."
        )
    if kind == "odds_ratio" and response.operation == "logit":
        return Geometric(1.0, f"the odds of {response.arguments[0].label}")
    if kind == "ratio" and (found := _logarithm(response)):
        return found
    if submodel.family.has_trials or _keeps_proportions(response):
        return None
    raise FormulaError(
        f"The means are of `{response.label}`, and their {wanted} says nothing of the untransformed "
        "response. Use kind='difference'."
    )
