"""Functions of links in an event formula, and products of links.

The log hazard is then its linear part plus Σ a φ(links), over some *bends* φ. Each a is linear in the
parameters. A bend is a *shape*: a tree of operations on links and on *knowns*, the numbers and covariates
that a row brings. So a kernel is compiled for each shape, and not for each set of knots.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, first_few
from jointmix.formula.design import ColumnPart
from jointmix.formula.expression import Expression
from jointmix.formula.functions import LEARNED, WIDE, FactorState
from jointmix.likelihood.bends import FUNCTIONS, KNOWN, LINK, NUMBER, Shape, computed
from jointmix.models.events.links import LinkColumn, reads

_UNIT: Shape = (NUMBER, 1.0)
_LEARNED = ("scale", "center", "poly", "ns")
_POWERS = ("**", "power")
# Links and bends together. The work of a row grows with their square.
_MOST_PREDICTORS = 12
# Of a mixture of bends, as a share of its largest part.
_ROUNDING = 1e-11
_NO_STEPS = "A step in a marker gives the likelihood no slope to follow; `ns` can come close to one."
_INSTEAD = {
    "bs": "Use `ns`, which is linear beyond the observed values.",
    **dict.fromkeys(
        ("<", "<=", ">", ">=", "==", "!=", "where", "floor", "ceil", "round", "C", "cut"), _NO_STEPS
    ),
}


def with_columns(expression: Expression, links: Collection[Expression]) -> Expression:
    """Each link becomes a column, under its own label."""
    if expression in links:
        return Expression(expression.label, "column", value=expression.label)
    return replace(expression, arguments=tuple(with_columns(one, links) for one in expression.arguments))


def check_curve(factor: Expression, links: Collection[Expression]) -> None:
    for part in (part for part in factor.walk() if part not in links and reads(part, links)):
        name = part.operation
        if name not in FUNCTIONS and name not in _LEARNED:
            offered = first_few(
                [*filter(str.isidentifier, FUNCTIONS), *_LEARNED], len(FUNCTIONS) + len(_LEARNED)
            )
            raise FormulaError(
                f"In `{factor.label}`, `{name}` cannot be applied to a link. "
                + _INSTEAD.get(name, f"A link may be in arithmetic and in: {offered}.")
            )
        options = [value for _, value in part.keywords] + list(part.arguments[1:] * (name in _LEARNED))
        if any(one.variables for one in options):
            raise FormulaError(f"In `{factor.label}`, the options of `{name}` must be numbers.")
    columns = with_columns(factor, links)
    columns.check_functions()
    if not columns.learns:
        # This finds a wrong number of arguments.
        for part in (part for part in columns.walk() if part.operation in FUNCTIONS):
            arguments = tuple(Expression("1", "constant", value=1.0) for _ in part.arguments)
            replace(part, arguments=arguments).evaluate({}, {})


def learned_parts(factor: Expression, links: Collection[Expression]) -> list[Expression]:
    """The functions of links in it that learn from the data, the innermost first."""
    return [part for part in factor.walk() if part.operation in _LEARNED and reads(part, links)][::-1]


def _natural_bend(place: Shape, knot: Shape, last_knot: Shape) -> Shape:
    """Of a natural cubic spline with its outer knots at zero and one."""

    def cube(start: Shape) -> Shape:
        return ("**", ("maximum", ("-", place, start), (NUMBER, 0.0)), (NUMBER, 3.0))

    def falling(start: Shape) -> Shape:
        return ("/", ("-", cube(start), cube(_UNIT)), ("-", _UNIT, start))

    return ("-", falling(knot), falling(last_knot))


class Curves:
    """Some columns of a hazard's design, each given as those of its parts that read links."""

    def __init__(
        self,
        columns: Sequence[Sequence[ColumnPart]],
        linked: Mapping[Expression, Sequence[LinkColumn]],
        states: dict[str, FactorState],
    ) -> None:
        self._linked = linked
        self._states = states
        self.links: list[LinkColumn] = []
        #: Covariates, or numbers.
        self.knowns: list[Expression | float] = []
        self._places: dict[tuple[str, int], int] = {}
        #: For each link: the numbers near which a function of it may change its course.
        self.landmarks: dict[LinkColumn, list[float]] = {}
        sums = [self._product(parts) for parts in columns]
        self.bends = tuple(dict.fromkeys(shape for one in sums for shape in one if shape != _UNIT))
        #: (columns, 1 + bends): each column as a constant plus a mixture of the bends.
        self.mixtures = np.array([[one.get(shape, 0.0) for shape in (_UNIT, *self.bends)] for one in sums])
        if len(self.links) + len(self.bends) > _MOST_PREDICTORS:
            raise FormulaError(
                f"An event's functions of links may have {_MOST_PREDICTORS} links and columns in all; "
                f"these have {len(self.links) + len(self.bends)}."
            )

    def _known(self, value: Expression | float, owner: Expression, which: int = 0) -> Shape:
        """Equal numbers of different terms stay apart, or the kernel would depend on their values."""
        if (owner.label, which) not in self._places:
            self._places[owner.label, which] = len(self.knowns)
            self.knowns.append(value)
        return (KNOWN, self._places[owner.label, which])

    def _link(self, expression: Expression, which: int | None) -> Shape:
        columns = self._linked[expression]
        if which is None and len(columns) > 1:
            raise FormulaError(
                f"`{expression.label}` has several random effects, so it cannot be inside a function. "
                "Use `deviation` or `slope`."
            )
        column = columns[which or 0]
        if column not in self.links:
            self.links.append(column)
        return (LINK, self.links.index(column))

    def _standardised(self, call: Expression, centre: float, spread: float) -> Shape:
        self._note(call, centre, centre + spread)
        moved = ("-", self._shape(call.arguments[0]), self._known(centre, call, 0))
        return ("*", moved, self._known(1 / spread, call, 1))

    def _note(self, call: Expression, *numbers: float) -> None:
        for part in call.walk():
            for column in self._linked.get(part, ()):
                self.landmarks.setdefault(column, []).extend(numbers)

    def _shape(self, expression: Expression) -> Shape:
        if expression in self._linked:
            return self._link(expression, None)
        if expression.operation in ("scale", "center") and reads(expression, self._linked):
            state = self._states[expression.label]
            return self._standardised(expression, state["mean"], state["sd"])
        shapes = []
        for place, part in enumerate([*expression.arguments, *(value for _, value in expression.keywords)]):
            if reads(part, self._linked):
                shapes.append(self._shape(part))
            elif part.variables:
                shapes.append(self._known(part, part))
            elif place and expression.operation in _POWERS:
                shapes.append((NUMBER, float(part.evaluate({}, {}))))
            else:
                self._note(expression, number := float(part.evaluate({}, {})))
                shapes.append(self._known(number, expression, place))
        return (expression.operation, *shapes)

    def _basis(self, call: Expression) -> tuple[Callable[[Shape], list[Shape]], float, float]:
        """Shapes that span a spline or polynomial, of its argument less a centre and over a spread."""
        state = self._states[call.label]
        if call.operation == "poly":
            centre, spread = (0.0, 1.0) if state["raw"] else (state["centres"][0], state["norms"][1])
            powers = [(NUMBER, float(power)) for power in range(1, state["width"] + 1)]
            return lambda place: [("**", place, power) for power in powers], centre, spread
        centre, spread = state["lower"], state["upper"] - state["lower"]
        knots = [self._known((knot - centre) / spread, call, 2 + k) for k, knot in enumerate(state["knots"])]
        starts = [(NUMBER, 0.0), *knots][:-1]
        return (
            lambda place: [place, *(_natural_bend(place, one, knots[-1]) for one in starts)],
            centre,
            spread,
        )

    def _sum(self, part: ColumnPart) -> dict[Shape, float]:
        """A column of one factor."""
        factor = part.factor
        if factor in self._linked:
            return {self._link(factor, part.which): 1.0}
        if factor.operation not in WIDE:
            return {self._shape(factor): 1.0}
        basis, centre, spread = self._basis(factor)
        state = self._states[factor.label]
        edges = (np.array([centre, *state.get("knots", ()), centre + spread]) - centre) / spread
        places = np.append(np.linspace(edges[:-1], edges[1:], 4), np.linspace(-1, 2, 2 * state["width"]))
        wanted = np.asarray(LEARNED[factor.operation].apply(centre + spread * places, state))[:, part.which]
        values = [computed(one, [places], self.knowns) for one in basis((LINK, 0))]
        weights = np.linalg.lstsq(np.column_stack([np.ones(len(places)), *values]), wanted)[0]
        shapes = [_UNIT, *basis(self._standardised(factor, centre, spread))]
        least = _ROUNDING * np.abs(weights).max()
        return {shape: weight for shape, weight in zip(shapes, weights, strict=True) if abs(weight) > least}

    def _product(self, parts: Sequence[ColumnPart]) -> dict[Shape, float]:
        found: dict[Shape, float] = {}
        for chosen in product(*(self._sum(part).items() for part in parts)):
            shapes: list[Any] = [shape for shape, _ in chosen if shape != _UNIT] or [_UNIT]
            whole = reduce(lambda left, right: ("*", left, right), shapes)
            found[whole] = found.get(whole, 0.0) + prod(weight for _, weight in chosen)
        return found

    def columns(self, links: Sequence[Array], knowns: Sequence[Array]) -> Array:
        """(rows, columns), without the covariates that multiply them."""
        values = [np.ones(len(links[0])), *(computed(one, links, knowns) for one in self.bends)]
        return np.asarray((self.mixtures @ np.array(values)).T)
