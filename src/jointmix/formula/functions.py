"""The functions that a formula may call. Nothing else runs.

All of them accept a complex argument with a tiny imaginary part, which is how slopes are found.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, are_coded, as_labels, decoded
from jointmix.errors import first_few
from jointmix.formula.splines import formula_knots, natural_basis, spline_basis

FactorState = dict[str, Any]

_MOST_DEGREES = 100
_LONGEST_RANGE = 10_000
# Rounding must not cost a range its last number.
_RANGE_SLACK = 1e-10


class Learned(NamedTuple):
    """A function that learns a state from the data of the fit, and applies it to any data."""

    learn: Callable[..., FactorState]
    apply: Callable[[Any, FactorState], Column]


def _log(x: Array, base: float = np.e) -> Array:
    return np.asarray(np.log(x) / np.log(base))


def _sequence(first: float, last: float, by: float | None = None) -> list[float]:
    step = (1.0 if last >= first else -1.0) if by is None else by
    steps = np.divide(last - first, step)
    if not 0 <= steps < _LONGEST_RANGE:
        raise ValueError(f"a range must have from 1 to {_LONGEST_RANGE:,} numbers")
    return [float(first + step * count) for count in range(int(steps + _RANGE_SLACK) + 1)]


PLAIN: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "carry": lambda x: x,
    "as.numeric": lambda x: x,
    "seq": _sequence,
    "log": _log,
    "log2": lambda x: np.log2(x),
    "log10": lambda x: np.log10(x),
    "log1p": lambda x: np.log1p(x),
    "exp": lambda x: np.exp(x),
    "expm1": lambda x: np.expm1(x),
    "sqrt": lambda x: np.sqrt(x),
    "square": lambda x: x * x,
    "power": lambda x, y: np.power(x, y),
    "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x),
    "tanh": lambda x: np.tanh(x),
    "logit": lambda p: np.log(p / (1 - p)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "abs": lambda x: np.where(x < 0, -x, x),
    "maximum": lambda x, y: np.maximum(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "where": lambda test, yes, no: np.where(test, yes, no),
    "floor": lambda x: np.floor(x),
    "ceil": lambda x: np.ceil(x),
    "round": lambda x, digits=0: np.round(x, int(digits)),
}


def _degrees(name: str, value: float, least: int) -> int:
    if value != int(value) or not least <= value <= _MOST_DEGREES:
        raise ValueError(f"`{name}` must be a whole number from {least} to {_MOST_DEGREES}")
    return int(value)


def _learn_scale(x: Array, center: float = True, scale: float = True) -> FactorState:
    """Each is true, false or the number to use. As in R, the spread is taken about the centre."""
    mean = float(x.mean() if center is True else center)
    if scale is True:
        scale = np.sqrt(np.square(x - mean).sum() / max(len(x) - 1, 1))
    sd = 1.0 if scale is False else float(scale)
    if sd == 0:
        raise ValueError("it is constant, or its scale is zero")
    return {"mean": mean, "sd": sd}


def _apply_scale(x: Array, state: FactorState) -> Array:
    return np.asarray((x - state["mean"]) / state["sd"])


def _learn_poly(x: Array, degree: float = 1, raw: bool = False) -> FactorState:
    """The three-term recurrence of the polynomials that are orthonormal on x."""
    degree = _degrees("degree", degree, 1)
    if raw:
        return {"width": degree, "raw": True}
    if len(np.unique(x)) <= degree:
        raise ValueError("it has too few distinct values for that degree")
    centres = []
    norms = [float(np.sqrt(len(x)))]
    previous = np.zeros(len(x))
    current = np.full(len(x), 1 / norms[0])
    for _ in range(degree):
        centres.append(float(x @ current**2))
        following = (x - centres[-1]) * current - norms[-1] * previous
        norms.append(float(np.linalg.norm(following)))
        previous = current
        current = following / norms[-1]
    return {"width": degree, "raw": False, "centres": centres, "norms": norms}


def _apply_poly(x: Array, state: FactorState) -> Array:
    if state["raw"]:
        return np.column_stack([x**power for power in range(1, state["width"] + 1)])
    norms = state["norms"]
    columns = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for order, centre in enumerate(state["centres"]):
        columns.append(((x - centre) * columns[-1] - norms[order] * columns[-2]) / norms[order + 1])
    return np.column_stack(columns[2:])


def _learn_knots(
    x: Array, df: float | None, knots: Any, bounds: Sequence[float | None], without_knots: int
) -> FactorState:
    lower, upper = (
        float(seen if given is None else given)
        for given, seen in zip(bounds, (x.min(), x.max()), strict=True)
    )
    if not lower < upper:
        raise ValueError("it is constant, or its bounds are in the wrong order")
    if knots is None:
        count = 0 if df is None else _degrees("df", df, without_knots) - without_knots
        inner = formula_knots(x, count, lower, upper)
    else:
        inner = sorted(float(knot) for knot in np.atleast_1d(knots))
        if not all(lower < knot < upper for knot in inner):
            raise ValueError(f"the knots must lie strictly between {lower:g} and {upper:g}")
        if len(inner) > _MOST_DEGREES:
            raise ValueError(f"it has {len(inner):,} knots; the limit is {_MOST_DEGREES}")
    return {"width": len(inner) + without_knots, "knots": inner, "lower": lower, "upper": upper}


def _check_no_intercept(intercept: bool) -> None:
    if intercept:
        raise ValueError("a spline here leaves the constant to the formula's intercept, so drop `intercept`")


def _learn_ns(
    x: Array,
    df: float | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    bounds: Sequence[float] | None = None,
    intercept: bool = False,
) -> FactorState:
    _check_no_intercept(intercept)
    return _learn_knots(x, df, knots, bounds or (lower_bound, upper_bound), 1)


def _learn_bs(
    x: Array,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    bounds: Sequence[float] | None = None,
    intercept: bool = False,
) -> FactorState:
    _check_no_intercept(intercept)
    degree = _degrees("degree", degree, 1)
    return _learn_knots(x, df, knots, bounds or (lower_bound, upper_bound), degree) | {"degree": degree}


def _learn_levels(
    x: Column, ref: Any = None, levels: Sequence[Any] | None = None, ordered: bool = False
) -> FactorState:
    """`ordered` changes only R's contrasts, and so not the model."""
    present = as_labels(x).compact().levels.tolist()
    if are_coded(present):
        by_code = {level.code: level for level in present}
        ref = by_code.get(ref, ref)
        levels = levels and [by_code.get(level, level) for level in levels]
    wanted = [*([] if ref is None else [ref]), *(levels or [])]
    if ref is not None and ref not in present:
        raise ValueError(f"the reference level {ref!r} is not among {first_few(map(repr, present))}")
    if levels is not None and (others := [level for level in present if level not in levels]):
        raise ValueError(f"`levels` leaves out {first_few(map(repr, others))}")
    return {
        "levels": sorted(present, key=lambda level: wanted.index(level) if level in wanted else len(wanted))
    }


def _learn_dummy(f: Column, keep: Any = None) -> FactorState:
    """lme4's indicators of some levels, by default all but the first. They count as numbers."""
    levels = _learn_levels(f)["levels"]
    if keep is None:
        return {"levels": levels, "kept": list(range(1, len(levels)))}
    codes = {
        name: code
        for code, level in enumerate(levels)
        for name in (getattr(level, "code", level), str(level), level)
    }
    wanted = keep if isinstance(keep, list) else [keep]
    if absent := [level for level in wanted if level not in codes]:
        raise ValueError(f"{absent[0]!r} is not among the levels {first_few(map(repr, levels))}")
    return {"levels": levels, "kept": [codes[level] for level in wanted]}


def level_codes(labels: Labels, levels: Array) -> Array:
    """One file may hold as numbers what another holds as text, or as value labels."""
    numbers = labels.levels.dtype.kind in "iuf"
    of_text = any(isinstance(level, str) for level in levels)
    if numbers and are_coded(levels):
        return labels.codes_in([level.code for level in levels])
    if numbers and of_text:
        return Labels(labels.codes, labels.levels.astype(str)).codes_in(levels)
    if not of_text:
        return as_labels(decoded(labels)).codes_in(levels)
    # A saved fit knows a level of the user's own class, such as an enumeration, only by its text.
    known = set(levels)
    names = (level if level in known else str(level) for level in labels.levels.tolist())
    return Labels(labels.codes, np.fromiter(names, dtype=object)).codes_in(levels)


def _apply_levels(x: Column, state: FactorState) -> Labels:
    labels = as_labels(x)
    levels = np.fromiter(state["levels"], dtype=object)
    codes = level_codes(labels, levels)
    unseen = (codes < 0) & (labels.codes >= 0)
    if unseen.any():
        raise LookupError(
            f"the level {first_few(map(repr, labels.levels[labels.codes[unseen]].tolist()))} was not in the "
            f"data of the fit, which had {first_few(map(repr, state['levels']), 10)}"
        )
    return Labels(codes, levels, "own")


LEARNED = {
    "C": Learned(_learn_levels, _apply_levels),
    "dummy": Learned(_learn_dummy, _apply_levels),
    "scale": Learned(_learn_scale, _apply_scale),
    "center": Learned(lambda x: _learn_scale(x, scale=False), _apply_scale),
    "poly": Learned(_learn_poly, _apply_poly),
    "ns": Learned(_learn_ns, lambda x, s: natural_basis(x, s["knots"], s["lower"], s["upper"])),
    "bs": Learned(
        _learn_bs, lambda x, s: spline_basis(x, s["knots"], s["lower"], s["upper"], s["degree"])[:, 1:]
    ),
}
#: Functions that give several columns, and so must be a whole term.
WIDE = ("poly", "ns", "bs")
WHOLE_TERMS = (*WIDE, "dummy")
#: Functions that take labels, and give them.
OF_LABELS = ("C", "dummy")
