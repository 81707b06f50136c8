"""The tails of a continuous family, for a response that is known only to lie beyond a limit."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.derivatives import derivative
from jointmix.likelihood.differentiation.graph import substituted, variable
from jointmix.likelihood.differentiation.symbols import Symbol, Term, held, total
from jointmix.likelihood.families.chances import log_of_rest
from jointmix.likelihood.families.family import Family, Line
from jointmix.likelihood.families.gaussian import standardised

#: Where a response lies from the number that stands for it.
BELOW, EXACT, ABOVE = -1.0, 0.0, 1.0
# The trapezoid rule in t, for distances exp(2 sinh t) from a place. It suits light and heavy tails alike.
_STEP = 0.07
_FIRST, _LAST = -3.1, 3.1
N_NODES = math.ceil((_LAST - _FIRST) / _STEP) + 1
_LEAST_LOG = -700.0


def half_line_node(index: Term) -> tuple[Term, Term]:
    """Its distance and its weight, in units of a density's width."""
    growth = np.exp(_FIRST + _STEP * index)
    distance = np.exp(growth - 1 / growth)
    return distance, _STEP * distance * (growth + 1 / growth)


def on_line(density: Density, line: Line, *predictors: Term) -> Callable[[Term], Term]:
    """The log density of the response's place on the line."""
    return lambda place: density(line.inverse(place), 1, *predictors) + line.log_slope(place)


def slope_and_width(log_density: Callable[[Term], Term], place: Term) -> tuple[Term, Term]:
    """Of a log density at a place; the width is about the distance over which it falls by one."""
    moving = variable("place")
    slope = derivative(log_density(Symbol(moving)).node, moving)
    first, second = (
        held(Symbol(substituted(one, {moving: place.node}))) for one in (slope, derivative(slope, moving))
    )
    return first, 1 / (abs(first) + np.sqrt(abs(second)))


def log_tail(density: Density, line: Line, limit: Term, side: Term, *predictors: Term) -> Term:
    """By quadrature away from the mode, where the density only falls. The other tail is the rest."""
    log_density = on_line(density, line, *predictors)
    place = line.forward(limit)
    slope, width = slope_and_width(log_density, place)
    reach = np.where(slope < 0, width, -width)
    at_limit = log_density(place)

    def term(index: Term) -> Term:
        distance, weight = half_line_node(index)
        fall = log_density(place + reach * distance) - at_limit
        # A formula that was not written for the far tail may be undefined there.
        return (
            np.where(fall > _LEAST_LOG, weight * np.exp(fall), 0)
            if density.guarded
            else weight * np.exp(fall)
        )

    outer = at_limit + np.log(width * total(term, N_NODES))
    return np.where(side * reach > 0, outer, log_of_rest(outer))


@lru_cache
def censored(family: Family) -> Density:
    """In place of its size, a row has the side of its response on which the true value lies."""
    line = family.line
    assert line is not None

    def log_density(y: Term, side: Term, *predictors: Term) -> Term:
        if side == EXACT:
            return family.density(y, 1, *predictors)
        if family.closed_form:
            return special.log_ndtr(-side * standardised(line.forward(y), *predictors))
        tail = log_tail(family.density, line, y, side, *predictors)
        if family.valid and side == ABOVE:
            # The mean is infinite at the end of the inverse link's range, so this tail has risen to one.
            # A drop from there to nothing would be a step that no rule integrates well.
            return np.where(predictors[0] > family.valid[0], tail, 0)
        return tail

    return Density(log_density, family.density.n_predictors, guarded=not family.closed_form)
