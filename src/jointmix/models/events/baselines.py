"""Baseline hazards. The log of each is linear in its parameters."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.formula.splines import natural_basis, quantile_knots, spline_basis
from jointmix.models.quantities import Quantity, linear

_OUTER_QUANTILES = (0.05, 0.95)
# The default spline gains a parameter at each of these numbers of events; piecewise gains a piece.
_SPLINE_EVENTS, _PIECE_EVENTS, _BSPLINE_EVENTS = (
    (10, 40, 100, 300),
    (10, 25, 50, 100, 200, 400),
    (60, 120, 250),
)
# A cubic cannot be controlled over an empty stretch this many times as long as the events' range.
_FAR_FROM_ORIGIN = 20.0


class Baseline(NamedTuple):
    """`lower` and `upper` are a spline's outer knots. Past `last`, a spline stays at its level there."""

    kind: str
    knots: Sequence[float] = ()
    lower: float = 0.0
    upper: float = 0.0
    last: float = 0.0

    def basis(self, time: Array) -> Array:
        return _KINDS[self.kind].basis(self, time)

    @property
    def names(self) -> list[str]:
        return _KINDS[self.kind].names(self)

    @property
    def constant(self) -> Array:
        """The coefficients that make the log hazard one."""
        return np.eye(len(self.names))[0] if self.names[0] == "Intercept" else np.ones(len(self.names))

    @property
    def stepped(self) -> bool:
        """Whether it is constant between its cuts."""
        return self.kind in ("piecewise", "exponential")

    @property
    def cuts(self) -> list[float]:
        """Where it is not smooth."""
        ends = {"spline": [self.lower, self.upper, self.last], "bspline": [self.lower, self.last]}
        return [*self.knots, *ends.get(self.kind, [])]

    def quantities(self, part: str, prefix: str, indices: Array, natural: Array) -> Iterator[Quantity]:
        if self.kind != "weibull":
            yield from linear(part, [prefix + name for name in self.names], indices, natural, "linear")
            return
        # The hazard is exp(Intercept) · shape · t^(shape - 1).
        level, shape = float(natural[indices[0]]), float(natural[indices[1]]) + 1
        log_shape = float(np.log(shape)) if shape > 0 else np.nan
        yield Quantity(
            part, prefix + "Intercept", level - log_shape, indices, np.array([1, -1 / shape]), "linear"
        )
        yield Quantity(part, prefix + "shape", shape, indices[1:], np.ones(1), "log")


class _Kind(NamedTuple):
    basis: Callable[[Baseline, Array], Array]
    names: Callable[[Baseline], list[str]]


def _with_constant(columns: Array) -> Array:
    return np.vstack([np.ones(len(columns)), columns.T]).T


def _bspline_basis(baseline: Baseline, time: Array) -> Array:
    """Before `lower` it goes on as a straight line."""
    knots, lower, last = list(baseline.knots), baseline.lower, baseline.last
    basis = spline_basis(np.clip(time, lower, last), knots, lower, last)
    # Only the first two cubic B-splines have a slope at the boundary.
    line = 3 * np.minimum(time - lower, 0) / ([*knots, last][0] - lower)
    basis[:, 0] -= line
    basis[:, 1] += line
    return basis


def _piece_names(baseline: Baseline) -> list[str]:
    ends = [f"{knot:.6g}" for knot in (baseline.lower, *baseline.knots, np.inf)]
    return [f"({start}, {stop}]" for start, stop in itertools.pairwise(ends)]


_KINDS = {
    "spline": _Kind(
        lambda b, t: _with_constant(natural_basis(np.minimum(t, b.last), list(b.knots), b.lower, b.upper)),
        lambda b: ["Intercept", *(f"spline[{k + 1}]" for k in range(len(b.knots) + 1))],
    ),
    "bspline": _Kind(
        _bspline_basis,
        lambda b: [f"bspline[{k + 1}]" for k in range(len(b.knots) + 4)],
    ),
    "weibull": _Kind(lambda b, t: _with_constant(np.log(t)), lambda b: ["Intercept", "shape"]),
    "piecewise": _Kind(lambda b, t: np.eye(len(b.knots) + 1)[np.searchsorted(b.knots, t)], _piece_names),
    "exponential": _Kind(lambda b, t: np.ones((len(t), 1)), lambda b: ["Intercept"]),
    "gompertz": _Kind(lambda b, t: _with_constant(t), lambda b: ["Intercept", "time"]),
}
BASELINES = tuple(_KINDS)
WITH_KNOTS = ("spline", "bspline", "piecewise")


def choose_baseline(
    kind: str, knots: Sequence[float] | None, events: Array, origin: float, last: float
) -> Baseline:
    """Place the knots among the event times. With few events, a spline or step function gets simpler."""
    if kind not in WITH_KNOTS:
        return Baseline(kind)
    if knots is not None and not all(origin < knot < last for knot in knots):
        raise FormulaError(
            f"`knots` must lie strictly inside the follow-up, between {origin:g} and {last:g}."
        )
    if kind != "spline":
        count = int(
            np.searchsorted(_PIECE_EVENTS if kind == "piecewise" else _BSPLINE_EVENTS, len(events), "right")
        )
        # A piece that starts at the last event would hold none.
        inner = quantile_knots(events, count, origin, float(events.max())) if knots is None else knots
        first = float(events.min())
        far = 0 < _FAR_FROM_ORIGIN * np.ptp(events) < first - origin and first < min(inner, default=last)
        return Baseline(kind, inner, first if far and kind == "bspline" else origin, last, last)
    lower, upper = (float(bound) for bound in np.quantile(events, _OUTER_QUANTILES))
    if knots is not None:
        lower, upper = (
            (lower if lower < min(knots, default=upper) else origin),
            (upper if upper > max(knots, default=lower) else last),
        )
        return Baseline(kind, knots, lower, upper, last)
    count = min(int(np.searchsorted(_SPLINE_EVENTS, len(events), "right")), len(np.unique(events)) - 1)
    if count == 0 or lower == upper:
        return Baseline("exponential")
    return Baseline(kind, quantile_knots(events, count - 1, lower, upper), lower, upper, last)
