"""The scales of a mean: the link's, the formula's, and that of the column which the formula transforms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.models.submodel import Submodel
from jointmix.prediction.marginal.linearised import Curve
from jointmix.prediction.marginal.ratios import constant_of, log_unit
from jointmix.prediction.means import Scale

SCALES = ("formula", "response", "link")

Derivatives = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Affine:
    factor: float = 1.0
    shift: float = 0.0

    def __call__(self, x: Array) -> Derivatives:
        return self.factor * x + self.shift, np.full(len(x), self.factor), np.zeros(len(x))


def are_affine(curves: list[Curve]) -> bool:
    return all(isinstance(curve, Affine) for curve in curves)


def exponential(x: Array) -> Derivatives:
    value = np.exp(x)
    return value, value, value


def _logistic(x: Array) -> Derivatives:
    share = special.expit(x)
    rest = special.expit(-x)
    return share, share * rest, share * rest * (rest - share)


def _normal(x: Array) -> Derivatives:
    density = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    return special.ndtr(x), density, -x * density


def _gumbel(x: Array) -> Derivatives:
    rate = np.exp(x)
    density = np.exp(x - rate)
    return -np.expm1(-rate), density, density * (1 - rate)


def _reversed_gumbel(x: Array) -> Derivatives:
    _, density, bend = _gumbel(-x)
    return np.exp(-np.exp(-x)), density, -bend


def _power(exponent: float, x: Array) -> Derivatives:
    """A limit below zero is taken as zero. An estimate there has no slope."""
    value = np.maximum(x, 0) ** exponent
    slope = np.where(x > 0, exponent * value / x, np.nan)
    return value, slope, (exponent - 1) * slope / x


@dataclass(frozen=True)
class Link:
    """Called, it is the curve from a mean to its predictor."""

    forward: Callable[[Array], Array]
    inverse: Curve

    def __call__(self, x: Array) -> Derivatives:
        value = self.forward(x)
        _, slope, bend = self.inverse(value)
        return value, 1 / slope, -bend / slope**3


LINKS = {
    "identity": Link(np.asarray, Affine()),
    "log": Link(np.log, exponential),
    "logit": Link(special.logit, _logistic),
    "probit": Link(special.ndtri, _normal),
    "cloglog": Link(lambda share: np.log(-np.log1p(-share)), _gumbel),
    "loglog": Link(lambda share: -np.log(-np.log(share)), _reversed_gumbel),
    "inverse": Link(np.reciprocal, partial(_power, -1.0)),
}
_UNDOING: dict[str, list[Curve]] = {
    "I": [],
    "negative": [Affine(-1.0)],
    "sqrt": [partial(_power, 2.0)],
    "square": [partial(_power, 0.5)],
    "exp": [LINKS["log"]],
    "log1p": [exponential, Affine(shift=-1.0)],
    "logit": [_logistic],
    "expit": [LINKS["logit"]],
}


def _undo_arithmetic(name: str, number: float, leading: bool) -> list[Curve] | None:
    """`leading` says that the number is on the right."""
    if name == "+":
        return [Affine(shift=-number)]
    if name == "-":
        return [Affine(1.0 if leading else -1.0, number)]
    if name == "*":
        return [Affine(1 / number)]
    if name == "/":
        return [Affine(number)] if leading else [Affine(1 / number), partial(_power, -1.0)]
    return [partial(_power, 1 / number)] if leading else None


def _undo(expression: Expression, states: dict[str, FactorState]) -> list[Curve] | None:
    """The inverse of its outermost operation, if it has one."""
    name, parts = expression.operation, expression.arguments
    if sum(bool(part.variables) for part in parts) != 1:
        return None
    if name in _UNDOING:
        return _UNDOING[name]
    if name in ("scale", "center"):
        return [Affine(states[expression.label]["sd"], states[expression.label]["mean"])]
    if unit := log_unit(expression):
        return [Affine(unit), exponential]
    if name in ("+", "-", "*", "/", "**", "power"):
        leading = bool(parts[0].variables)
        return _undo_arithmetic(name, constant_of(parts[leading]), leading)
    return None


class Measure(NamedTuple):
    """What a table's numbers are, and the curves that lead to them from the scale of their intervals."""

    curves: list[Curve]
    noun: str
    subject: str

    @property
    def one(self) -> str:
        return f"{self.noun} of {self.subject}"

    @property
    def several(self) -> str:
        return f"{'probabilities' if self.noun == 'probability' else self.noun + 's'} of {self.subject}"

    def limits(self, low: Array, high: Array) -> Array:
        for curve in self.curves:
            low, high = curve(low)[0], curve(high)[0]
        return np.sort([low, high], axis=0)


def _as_written(submodel: Submodel) -> Measure:
    label = submodel.spec.response.label
    scale = Scale.of(submodel)
    inverse = LINKS[scale.link].inverse
    if submodel.ordered:
        return Measure([inverse, Affine(scale.high - scale.low, scale.low)], "mean score", label)
    if submodel.family.has_trials:
        counted = submodel.spec.response.parts[0].label
        success = f"{label} = {submodel.categories[-1]}" if submodel.categories else counted
        return Measure([inverse], "probability", success)
    return Measure([inverse], "mean", label)


def _back_transformed(submodel: Submodel, written: Measure) -> Measure:
    inner = submodel.spec.response.expression
    curves = list[Curve]()
    while (undoing := _undo(inner, submodel.states)) is not None:
        curves += undoing
        inner = next(part for part in inner.arguments if part.variables)
    bent = [curve for curve in curves if not isinstance(curve, Affine)]
    shifted = any(curve.shift for curve in curves if isinstance(curve, Affine))
    if not bent:
        return Measure(written.curves + curves, written.noun, inner.label)
    if bent == [exponential] and not shifted:
        return Measure(written.curves + curves, "geometric mean", inner.label)
    subject = f"{written.subject}, back-transformed to {inner.label}"
    return Measure(written.curves + curves, written.noun, subject)


def measure_of(submodel: Submodel, scale: str) -> Measure:
    written = _as_written(submodel)
    link = submodel.family.link
    if scale == "link" and submodel.ordered:
        return Measure([], f"mean cumulative {submodel.ordered.link}", written.subject)
    if scale == "link" and link != "identity":
        return Measure([], written.noun, f"{written.subject}, on the {link} scale")
    if scale == "response" and written.noun == "mean":
        return _back_transformed(submodel, written)
    return written
