"""The baseline hazards."""

from collections.abc import Mapping, Sequence
from typing import Any

from jointmix.errors import FormulaError
from jointmix.models.events.baselines.baseline import Baseline, EventTimes
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.baselines.parametric import Exponential, Gompertz, Weibull
from jointmix.models.events.baselines.piecewise import Piecewise
from jointmix.models.events.baselines.splines import BSpline, NaturalSpline

__all__ = ["BASELINES", "Baseline", "EventTimes", "baseline_from", "choose_baseline"]

_KINDS: tuple[type[Baseline], ...] = (NaturalSpline, BSpline, Weibull, Piecewise, Exponential, Gompertz, Cox)
BASELINES = {one.kind: one for one in _KINDS}


def baseline_from(record: Mapping[str, Any]) -> Baseline:
    return BASELINES[record["kind"]](**{name: value for name, value in record.items() if name != "kind"})


def choose_baseline(kind: str, knots: Sequence[float] | None, seen: EventTimes) -> Baseline:
    if knots is not None and not all(seen.origin < knot < seen.last for knot in knots):
        raise FormulaError(
            f"`knots` must lie strictly inside the follow-up, between {seen.origin:g} and {seen.last:g}."
        )
    return BASELINES[kind].shaped_on(seen, knots)
