"""A log density, written as a function of (response, size, main predictor, auxiliary predictors).

It is called with symbols, once for each way through its `if`s, which may test only the response and size.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.likelihood.differentiation.derivatives import channels, derivative
from jointmix.likelihood.differentiation.graph import (
    ZERO,
    Node,
    addends,
    evaluate,
    make,
    substituted,
    variable,
)
from jointmix.likelihood.differentiation.source import RESPONSE, SIZE, Writer, predictor_name
from jointmix.likelihood.differentiation.symbols import DECIDE, Symbol, Term, symbol

_MOST_DECISIONS = 6
_OF_THE_ROW = {RESPONSE, SIZE}
# Squares and sums of channels below this stay finite.
_TOO_LARGE = 1e140
_IMPOSSIBLE = -1e30


class _Fork(NamedTuple):
    test: Node
    then: "_Tree"
    otherwise: "_Tree"


_Tree: TypeAlias = Node | _Fork


class _UndecidedError(Exception):
    """The function has come to an `if` that this way through it has no answer for."""


def _traced(function: Callable[[], Any], decided: dict[Node, bool]) -> _Tree:
    def decide(test: Node) -> bool:
        if not test.variables <= _OF_THE_ROW:
            raise FormulaError(
                "In a log density, `if`, `min` and `max` can test only the response. For a choice that "
                "depends on a parameter, use `np.where`, `np.minimum` or `np.maximum`."
            )
        if test not in decided:
            raise _UndecidedError(test)
        return decided[test]

    token = DECIDE.set(decide)
    try:
        return cast(Node, symbol(function()).node)
    except _UndecidedError as undecided:
        (test,) = undecided.args
    finally:
        DECIDE.reset(token)
    if len(decided) == _MOST_DECISIONS:
        raise FormulaError(f"A log density may test the response at most {_MOST_DECISIONS} times in a row.")
    return _Fork(test, *(_traced(function, decided | {test: answer}) for answer in (True, False)))


def _mapped(function: Callable[[Node], Node], tree: _Tree) -> _Tree:
    if isinstance(tree, Node):
        return function(tree)
    then, otherwise = (_mapped(function, branch) for branch in tree[1:])
    return then if then is otherwise else _Fork(tree.test, then, otherwise)


def _sum(terms: Iterable[Node]) -> Node:
    return reduce(lambda left, right: make("add", left, right), terms, ZERO)


def _constant_part(node: Node) -> Node:
    return _sum(term for term in addends(node) if term.variables <= _OF_THE_ROW)


def _varying_part(node: Node) -> Node:
    return _sum(term for term in addends(node) if not term.variables <= _OF_THE_ROW)


def _evaluated(tree: _Tree, values: dict[str, Array]) -> Array:
    shape = np.broadcast_shapes(*map(np.shape, values.values()))
    if isinstance(tree, Node):
        return np.broadcast_to(evaluate(tree, values), shape)
    taken = np.broadcast_to(evaluate(tree.test, values) != 0, shape)
    if taken.all() or not taken.any():
        return _evaluated(tree.then if taken.any() else tree.otherwise, values)
    found = np.empty(shape)
    for rows, branch in ((taken, tree.then), (~taken, tree.otherwise)):
        found[rows] = _evaluated(
            branch, {name: np.broadcast_to(one, shape)[rows] for name, one in values.items()}
        )
    return found


def _guarded(nodes: list[Node]) -> list[Node]:
    """Where any is too large or undefined, the density is nil."""
    found: list[Term] = list(map(Symbol, nodes))
    usable = sum(map(abs, found)) < _TOO_LARGE
    return [
        symbol(np.where(usable, one, 0 if place else _IMPOSSIBLE)).node for place, one in enumerate(found)
    ]


class Density:
    """One is `guarded` if its formula was not written to stay finite at extreme predictors.

    Any constants of a row follow its predictors, and have no derivatives.
    """

    def __init__(
        self, function: Callable[..., Any], n_predictors: int, guarded: bool = False, n_constants: int = 0
    ) -> None:
        self._function = function
        self.n_predictors = n_predictors
        self.guarded = guarded
        self._names = [RESPONSE, SIZE, *map(predictor_name, range(n_predictors + n_constants))]

    @cached_property
    def _tree(self) -> _Tree:
        return _traced(lambda: self._function(*(Symbol(variable(name)) for name in self._names)), {})

    def __getstate__(self) -> dict[str, Any]:
        """Its graph travels to a cluster, and its function need not."""
        return vars(self) | {"_tree": self._tree, "_function": None}

    def __call__(self, *arguments: Any) -> Any:
        """With symbols, to be part of another density."""
        pairs = zip(self._names, arguments, strict=True)
        replacements = {variable(name): symbol(value).node for name, value in pairs}

        def follow(tree: _Tree) -> Any:
            if isinstance(tree, Node):
                return Symbol(substituted(tree, replacements))
            test: Term = Symbol(substituted(tree.test, replacements))
            if test.node.variables <= _OF_THE_ROW:
                return follow(tree.then if test else tree.otherwise)
            return np.where(test, follow(tree.then), follow(tree.otherwise))

        return follow(self._tree)

    def values(self, *arguments: Any) -> Array:
        """With arrays."""
        return _evaluated(self._tree, dict(zip(self._names, arguments, strict=True)))

    def differentiated(self, place: int) -> "Density":
        """In one of its predictors."""
        names = self._names

        def slope(*arguments: Term) -> Term:
            return Symbol(derivative(self(*arguments).node, variable(names[2 + place])))

        return Density(slope, self.n_predictors)

    @cached_property
    def _constants(self) -> _Tree:
        return _mapped(_constant_part, self._tree)

    def constant(self, response: Array, size: Array) -> Array:
        """The terms that have no predictor in them. The kernel leaves them out."""
        return _evaluated(self._constants, {RESPONSE: response, SIZE: size})

    def _write(self, writer: Writer, tree: _Tree) -> None:
        if isinstance(tree, Node):
            found = channels(tree, list(map(variable, self._names[2 : 2 + self.n_predictors])))
            writer.write_channels(_guarded(found) if self.guarded else found)
            return
        with writer.block(f"if lane({writer.name(tree.test)}, 0) != 0.0:"):
            self._write(writer, tree.then)
        with writer.block("else:"):
            self._write(writer, tree.otherwise)

    @cached_property
    def kernel(self) -> str:
        """The text of its row kernel. Compiled code is found by this, so none outlives an edit."""
        writer = Writer()
        self._write(writer, _mapped(_varying_part, self._tree))
        return writer.text
