"""Which terms in time alone an event formula leaves to its baseline."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from jointmix.arrays import Array
from jointmix.formula.breaks import switches
from jointmix.formula.design import Design
from jointmix.formula.functions import FactorState
from jointmix.formula.parse import Product
from jointmix.models.events.baselines import Baseline
from jointmix.models.spec import CauseSpec

#: Shares of the follow-up at which a term is compared with a baseline.
_SHARES = np.linspace(0.01, 1, 25)
_ROUNDING = 1e-9
#: A baseline follows a column if it leaves less than this share of its variance.
_UNFOLLOWED = 1e-3


def _in_time_alone(cause: CauseSpec, time: str) -> Iterator[Product]:
    """Parts of terms count: a column for each level in `drug:time` would add up to `time`."""
    for term in cause.terms:
        timed = [
            factor for factor in term if factor not in cause.linking and list(factor.variables) == [time]
        ]
        for size in range(1, len(timed) + 1):
            yield from combinations(timed, size)


def _is_flexible(baseline: Baseline) -> bool:
    """With few events, a spline or step function is only a constant."""
    return baseline.has_jumps or (baseline.has_knots and len(baseline.names) > 1)


def _repeats(
    baseline: Baseline, product: Product, states: dict[str, FactorState], time: str, grid: Array
) -> bool:
    """Whether the baseline has this very function, as a Weibull has log(t) and a Gompertz t."""
    if len(product) > 1 or switches(product, states, time):
        return False
    values = np.asarray(product[0].evaluate({time: grid}, states))
    if values.shape != grid.shape or values.dtype.kind != "f" or not np.isfinite(values).all():
        return False
    basis = baseline.basis(grid)
    misfit = values - basis @ np.linalg.lstsq(basis, values)[0]
    return bool(np.abs(misfit).max() < _ROUNDING * np.ptp(values))


def left_to_baseline(
    cause: CauseSpec,
    states: dict[str, FactorState],
    baselines: Sequence[Baseline],
    time: str,
    follow_up: tuple[float, float],
) -> list[list[str]]:
    """The labels of the factors of each product that gets no column."""
    grid = np.interp(_SHARES, [0, 1], follow_up)
    return [
        [factor.label for factor in product]
        for product in dict.fromkeys(_in_time_alone(cause, time))
        if any(_is_flexible(one) or _repeats(one, product, states, time, grid) for one in baselines)
    ]


def beyond_baseline(
    products: Sequence[Product],
    states: dict[str, FactorState],
    baselines: Sequence[Baseline],
    time: str,
    event_times: Array,
) -> list[str]:
    """The columns of these products that the baselines cannot follow over the event times, and so gain.

    Without them `x:f(time)` stands in for `f(time)`, and its estimate depends on where `x` has its zero.
    """
    design = Design([(), *products], states)
    columns = design.matrix({time: event_times}, len(event_times), lambda _: "an event time")
    bases = [one.basis(event_times) for one in baselines]
    lacking = []
    for name, column in zip(design.names[1:], columns.T[1:], strict=True):
        misfit = min(np.var(column - basis @ np.linalg.lstsq(basis, column)[0]) for basis in bases)
        if misfit > _UNFOLLOWED * np.var(column) + (_ROUNDING * column.mean()) ** 2:
            lacking.append(name)
            bases = [np.column_stack([basis, column]) for basis in bases]
    return lacking
