"""A formula as a graph of operations, simplified as it is built. Equal parts are one node."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import special

from jointmix.arrays import Array

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _mills(x: Array) -> Array:
    return np.asarray(np.exp(-x * x / 2 - _LOG_ROOT_TWO_PI - special.log_ndtr(x)))


#: What each operation means. There are also `constant`, `variable`, and `total`: the sum of its first
#: argument as its second, a variable, runs from zero to at least its third less one.
MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "multiply": np.multiply,
    "negative": np.negative,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "expit": special.expit,
    "softplus": lambda x: -special.log_expit(-x),
    "log_ndtr": special.log_ndtr,
    "mills": _mills,
    "gammaln": special.gammaln,
    "digamma": special.digamma,
    "trigamma": lambda x: special.zeta(2, x),
    "rint": np.rint,
    # Its argument, with no derivatives.
    "held": lambda x: x,
    "if_less": lambda left, right, then, otherwise: np.where(left < right, then, otherwise),
}


class Node:
    """Made by `make`, so two nodes are equal only if they are the same object."""

    def __init__(self, operation: str, arguments: tuple["Node", ...], value: Any) -> None:
        self.operation = operation
        self.arguments = arguments
        #: A constant's number, or a variable's name.
        self.value = value
        own = {value} if operation == "variable" else set()
        bound = arguments[1].variables if operation == "total" else set()
        self.variables: frozenset[str] = frozenset(own.union(*(one.variables for one in arguments)) - bound)

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (self.operation, self.arguments, self.value)


_NODES: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def _interned(operation: str, arguments: tuple[Node, ...], value: Any = None) -> Node:
    key = (operation, arguments, value)
    return _NODES.get(key) or _NODES.setdefault(key, Node(*key))


def constant(value: float) -> Node:
    return _interned("constant", (), float(value))


def variable(name: str) -> Node:
    return _interned("variable", (), name)


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def _inside(operation: str, node: Node | None) -> Node | None:
    """The argument, if the node is that operation."""
    return node.arguments[0] if node and node.operation == operation else None


def _sum(left: Node, right: Node) -> Node | None:
    for one, other in ((left, right), (right, left)):
        if one is ZERO:
            return other
        if _inside("negative", one) is other:
            return ZERO
        if one is ONE and (logit := _inside("expit", _inside("negative", other))):
            return make("expit", make("negative", logit))
    return None


def _product(left: Node, right: Node) -> Node | None:
    for one, other in ((left, right), (right, left)):
        if one is ZERO:
            return ZERO
        if one is ONE:
            return other
        if one is MINUS_ONE:
            return make("negative", other)
        if positive := _inside("negative", one):
            return make("negative", make("multiply", positive, other))
    return None


def _is_positive(node: Node) -> bool:
    """Surely."""
    if node.operation in ("add", "multiply", "reciprocal"):
        return all(map(_is_positive, node.arguments))
    return node.operation in ("exp", "expit") or (node.operation == "constant" and node.value > 0)


def _logarithm(node: Node) -> Node | None:
    """Undoing an inverse link keeps the far tails from rounding to zero."""
    if node.operation == "multiply" and any(map(_is_positive, node.arguments)):
        return make("add", *(make("log", one) for one in node.arguments))
    if divisor := _inside("reciprocal", node):
        return make("negative", make("log", divisor))
    if logit := _inside("expit", node):
        return make("negative", make("softplus", make("negative", logit)))
    return _inside("exp", node)


def _logarithm_of_one_plus(node: Node) -> Node | None:
    if logit := _inside("expit", _inside("negative", node)):
        return make("negative", make("softplus", logit))
    return make("softplus", node.arguments[0]) if node.operation == "exp" else None


def _choice(left: Node, right: Node, then: Node, otherwise: Node) -> Node | None:
    if left.operation == right.operation == "constant":
        return then if left.value < right.value else otherwise
    return then if then is otherwise else None


#: Each gives a simpler node, or None.
_SIMPLER: dict[str, Callable[..., Node | None]] = {
    "add": _sum,
    "multiply": _product,
    "negative": lambda node: _inside("negative", node),
    "log": _logarithm,
    "log1p": _logarithm_of_one_plus,
    "if_less": _choice,
    "total": lambda term, index, count: ZERO if term is ZERO else None,
}


def make(operation: str, *arguments: Node) -> Node:
    if operation != "total" and all(one.operation == "constant" for one in arguments):
        with np.errstate(all="ignore"):
            return constant(MEANINGS[operation](*(np.float64(one.value) for one in arguments)))
    simpler = _SIMPLER[operation](*arguments) if operation in _SIMPLER else None
    return simpler or _interned(operation, arguments)


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node once, after its arguments."""
    seen = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for one in node.arguments:
                yield from visit(one)
            yield node

    for root in roots:
        yield from visit(root)


def substituted(root: Node, replacements: Mapping[Node, Node]) -> Node:
    found = dict(replacements)
    for node in walk([root]):
        if node not in found:
            parts = [found[one] for one in node.arguments]
            found[node] = make(node.operation, *parts) if parts else node
    return found[root]


def addends(node: Node) -> list[Node]:
    """The terms that add up to it."""
    if node.operation == "add":
        return [term for one in node.arguments for term in addends(one)]
    if node.operation == "negative":
        return [make("negative", term) for term in addends(node.arguments[0])]
    return [node]


def evaluate(root: Node, values: Mapping[str, Array]) -> Array:
    """By NumPy, from the variables' values."""
    found: dict[Node, Array] = {}

    def value_of(node: Node, known: dict[Node, Array], index: Node | None) -> Array:
        # What does not depend on the index of a total is computed once for all its terms.
        kept = known if index and index.value in node.variables else found
        if node not in kept:
            kept[node] = computed(node, known, index)
        return kept[node]

    def computed(node: Node, known: dict[Node, Array], index: Node | None) -> Any:
        if node.operation == "constant":
            return np.float64(node.value)
        if node.operation == "variable":
            return np.asarray(values[node.value], dtype=float)
        if node.operation == "total":
            term, index, count = node.arguments
            counts = np.nan_to_num(value_of(count, {}, None))
            places = np.arange(np.max(counts, initial=1.0))
            return sum(value_of(term, {index: place}, index) for place in places)
        return MEANINGS[node.operation](*(value_of(one, known, index) for one in node.arguments))

    with np.errstate(all="ignore"):
        return np.asarray(value_of(root, {}, None))
