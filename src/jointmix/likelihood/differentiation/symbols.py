"""Stand-ins for numbers. Arithmetic on them, and NumPy's and SciPy's functions of them, build a graph."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, reduce
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from jointmix.errors import FormulaError
from jointmix.likelihood.differentiation.graph import ONE, ZERO, Node, constant, make, variable

#: A symbol or a number.
Term: TypeAlias = Any
#: While a log density is being traced: what answers each `if` in it.
DECIDE: ContextVar[Callable[[Node], bool]] = ContextVar("decide")
# Higher whole powers go through the logarithm.
_MOST_FACTORS = 8


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Term:
        return _function(ufunc.__name__)(*map(symbol, inputs))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Term:
        return _function(function.__name__)(*map(symbol, arguments))

    def __bool__(self) -> bool:
        return bool(self.node.value) if self.node.operation == "constant" else DECIDE.get()(self.node)

    def _as_number(self, *_: Any, **__: Any) -> Any:
        raise FormulaError(
            "A log density is given symbols, not numbers, so it cannot use `math`, `scipy.stats`, arrays or "
            f"loops over its arguments. Write it with arithmetic and {_KNOWN}."
        )

    __float__ = __index__ = __array__ = _as_number


def symbol(value: Term) -> Term:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real):
        raise FormulaError(f"A log density works on one number at a time, but this one has {value!r:.60}.")
    return Symbol(constant(float(value)))


def apply(operation: str, *arguments: Term) -> Term:
    return Symbol(make(operation, *(symbol(one).node for one in arguments)))


def softplus(x: Term) -> Term:
    """log(1 + exp(x))."""
    return apply("softplus", x)


def held(x: Term) -> Term:
    """Taken as a constant in derivatives."""
    return apply("held", x)


def total(term: Callable[[Term], Any], count: Term) -> Term:
    """term(0) + term(1) + ...; any that follow the first `count` must be negligible."""
    index = Symbol(variable("index"))
    return apply("total", term(index), index, count)


def _less(left: Term, right: Term) -> Term:
    return apply("if_less", left, right, 1, 0)


def _where(test: Term, then: Term, otherwise: Term) -> Term:
    """A comparison is one or zero."""
    if test.node.operation == "constant":
        return symbol(then if test else otherwise)
    if test.node.operation == "if_less" and test.node.arguments[2:] in ((ONE, ZERO), (ZERO, ONE)):
        left, right, if_so, _ = map(Symbol, test.node.arguments)
        choices = (then, otherwise) if if_so.node is ONE else (otherwise, then)
        return apply("if_less", left, right, *choices)
    return apply("if_less", 0, abs(test), then, otherwise)


def _power(base: Term, exponent: Term) -> Term:
    number = exponent.node.value if exponent.node.operation == "constant" else math.nan
    if number < 0:
        return 1 / base**-number
    if number.is_integer() and number <= _MOST_FACTORS:
        return reduce(np.multiply, [base] * int(number), symbol(1))
    return np.sqrt(base) if number == 0.5 else np.exp(exponent * np.log(base))


def _log_beta(a: Term, b: Term) -> Term:
    return apply("gammaln", a) + apply("gammaln", b) - apply("gammaln", a + b)


_PRIMITIVES = ("add", "multiply", "negative", "reciprocal", "sqrt", "exp", "expm1", "log", "log1p", "rint")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in (*_PRIMITIVES, "expit", "gammaln", "log_ndtr")},
    "positive": lambda x: x,
    "subtract": lambda x, y: x + -y,
    "divide": lambda x, y: x * np.reciprocal(y),
    "power": _power,
    "square": lambda x: x * x,
    "absolute": lambda x: _where(x < 0, -x, x),
    "minimum": lambda x, y: _where(y < x, y, x),
    "maximum": lambda x, y: _where(x < y, y, x),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "where": _where,
    "less": _less,
    "greater": lambda x, y: y < x,
    "less_equal": lambda x, y: ~(y < x),
    "greater_equal": lambda x, y: ~(x < y),
    "not_equal": lambda x, y: _where(x < y, 1, y < x),
    "equal": lambda x, y: ~(x != y),
    "invert": lambda x: _where(x, 0, 1),
    "bitwise_and": lambda x, y: _where(x, y, 0),
    "bitwise_or": lambda x, y: _where(x, 1, y),
    "logaddexp": lambda x, y: x + softplus(y - x),
    "tanh": lambda x: 2 * apply("expit", 2 * x) - 1,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "log_expit": lambda x: -softplus(-x),
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "ndtr": lambda x: np.exp(apply("log_ndtr", x)),
    "betaln": _log_beta,
    "xlogy": lambda x, y: _where(x, x * np.log(y), 0),
}
# SciPy's `factorial` begins by asking for `ndim`.
_OF_FACTORIALS = ("ndim", "gamma", "loggamma", "binom")
_KNOWN = (
    "NumPy's exp, expm1, log, log1p, logaddexp, sqrt, square, tanh, cosh, sinh, abs, minimum, maximum, clip "
    "and where, and scipy.special's gammaln, betaln, expit, log_expit, logit, ndtr, log_ndtr and xlogy"
)


def _function(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        if name in _OF_FACTORIALS:
            raise FormulaError(
                "A log density cannot use `factorial`, `gamma`, `comb` or the like. Use "
                "`scipy.special.gammaln`: the log of the factorial of y is `gammaln(y + 1)`."
            )
        raise FormulaError(f"A log density cannot use `{name}`. It may use arithmetic and {_KNOWN}.")
    return _FUNCTIONS[name]
