"""Forward differentiation: each node's derivative, from those of its arguments."""

from collections.abc import Callable
from functools import cache

import numpy as np

from jointmix.likelihood.differentiation.graph import ONE, ZERO, Node, make
from jointmix.likelihood.differentiation.symbols import Symbol, Term, apply, symbol

#: The slope of f(x), from x and f.
_SLOPES: dict[str, Callable[[Term, Term], Term]] = {
    "negative": lambda x, f: -1,
    "reciprocal": lambda x, f: -f * f,
    "sqrt": lambda x, f: 0.5 / f,
    "exp": lambda x, f: f,
    "expm1": lambda x, f: np.exp(x),
    "log": lambda x, f: 1 / x,
    "log1p": lambda x, f: 1 / (1 + x),
    "expit": lambda x, f: f * (1 - f),
    "softplus": lambda x, f: apply("expit", x),
    "log_ndtr": lambda x, f: apply("mills", x),
    "mills": lambda x, f: -f * (f + x),
    "gammaln": lambda x, f: apply("digamma", x),
    "digamma": lambda x, f: apply("trigamma", x),
}


def _by_chain_rule(node: Node, slopes: list[Node]) -> Node:
    arguments = node.arguments
    if node.operation == "add":
        return make("add", *slopes)
    if node.operation == "multiply":
        return make(
            "add", make("multiply", slopes[0], arguments[1]), make("multiply", arguments[0], slopes[1])
        )
    if node.operation == "if_less":
        return make("if_less", *arguments[:2], *slopes[2:])
    if node.operation == "total":
        return make("total", slopes[0], *arguments[1:])
    if slopes[0] is ZERO:
        return ZERO
    slope = symbol(_SLOPES[node.operation](Symbol(arguments[0]), Symbol(node)))
    return make("multiply", slope.node, slopes[0])


def derivative(root: Node, variable: Node) -> Node:
    @cache
    def slope_of(node: Node) -> Node:
        if node is variable:
            return ONE
        if variable.value not in node.variables or node.operation in ("held", "rint"):
            return ZERO
        return _by_chain_rule(node, list(map(slope_of, node.arguments)))

    return slope_of(root)


def channels(root: Node, predictors: list[Node]) -> list[Node]:
    """f;  f_η, f_ηη;  f_a, f_ηa, f_aa;  and so on."""
    slopes = [derivative(root, one) for one in predictors]
    found = [root]
    for place, predictor in enumerate(predictors):
        found += [slopes[place], *(derivative(slope, predictor) for slope in slopes[: place + 1])]
    return found
