"""The terms of a formula: their text, their columns and their true coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline


class Term(NamedTuple):
    """`columns(rows)` gives an array for each coefficient. In `truth`, a final `*` matches any ending."""

    text: str
    truth: dict
    columns: Callable = lambda rows: {}
    #: What is not a coefficient times a column, as function(a coefficient's value by name, rows).
    curve: Callable = lambda own, rows: 0.0
    #: Whether a submodel may leave it out. It may not if that would change which rows are used.
    optional: bool = True
    #: What it typically adds to a log hazard, if that is far from zero.
    level: float = 0.0

    def times(self, factor):
        return self._replace(truth={name: factor * value for name, value in self.truth.items()})


def predictor(terms, params, prefix, rows):
    total = 0.0
    for term in terms:
        total = total + term.curve(lambda name: params[prefix + name], rows)
        for name, column in term.columns(rows).items():
            total = total + params[prefix + name] * column
    return total


def right_side(terms):
    return " + ".join(term.text for term in terms if term.text).replace("+ -", "-") or "1"


def computed(text, coefficient, column, optional=True):
    return Term(text, {text: coefficient}, lambda rows: {text: column(rows)}, optional=optional)


def linear(name, coefficient, text=None, optional=True):
    return computed(text or name, coefficient, lambda rows: rows[name], optional)


def intercept(coefficient):
    return Term("", {"Intercept": coefficient}, lambda rows: {"Intercept": 1.0}, optional=False)


def offset(text, column):
    return Term(f"offset({text})", {}, curve=lambda own, rows: column(rows), optional=False)


def factor(name, coefficients, text=None):
    """`coefficients` are by level, without the reference."""
    labels = {level: f"{text or name}[T.{level}]" for level in coefficients}
    return Term(
        text or name,
        {label: coefficients[level] for level, label in labels.items()},
        lambda rows: {label: rows[name] == level for level, label in labels.items()},
    )


def without_effect(text):
    """A basis that is learned from the data. Only zero coefficients mean the same whatever is learned."""
    return Term(text, {f"{text}*": 0.0})


def spline(function, name, knot, upper, coefficients):
    """R's `bs` or `ns` with one stated knot, for values from zero to `upper`."""
    splines = BSpline([0] * 4 + [knot] + [upper] * 4, np.eye(5)[:, 1:], 3)
    if function == "ns":
        straight_at_ends = np.linalg.qr(splines([0, upper], 2).T, mode="complete").Q[:, 2:]
        splines = BSpline(splines.t, splines.c @ straight_at_ends, 3)
    text = f"{function}({name}, knots=c({knot:g}), Boundary.knots=c(0, {upper:g}))"
    names = [f"{text}[{place + 1}]" for place in range(len(coefficients))]
    return Term(
        text,
        dict(zip(names, coefficients, strict=True)),
        lambda rows: dict(zip(names, np.moveaxis(splines(rows[name]), -1, 0), strict=True)),
    )
