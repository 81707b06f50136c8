"""The constant, Gompertz and Weibull hazards."""

from collections.abc import Iterator

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.models.events.baselines.baseline import Baseline, with_constant
from jointmix.models.quantities import Quantity

_NO_SHAPE = (
    "is not positive: after entry the hazard falls faster than a Weibull's can on this clock. It was fitted "
    "as a multiple of t^(shape - 1), so the other estimates hold, but the baseline has no `Intercept`."
)


class Exponential(Baseline):
    kind = "exponential"
    words = "constant"
    stepped = True

    def basis(self, time: Array) -> Array:
        return np.ones((len(time), 1))

    @property
    def names(self) -> list[str]:
        return ["Intercept"]


class Gompertz(Baseline):
    kind = "gompertz"
    words = "Gompertz"

    def basis(self, time: Array) -> Array:
        return with_constant(time)

    @property
    def names(self) -> list[str]:
        return ["Intercept", "time"]


class Weibull(Baseline):
    """The hazard is exp(Intercept) · shape · t^(shape - 1)."""

    kind = "weibull"
    words = "Weibull"
    in_log_time = True

    def basis(self, time: Array) -> Array:
        return with_constant(np.log(time))

    @property
    def names(self) -> list[str]:
        return ["Intercept", "shape"]

    def order_at_zero(self, coefficients: Array) -> float:
        return float(coefficients[1]) + 1

    def line(self, level: float, slope: float, times: Array) -> Array:
        # That is the hazard for each unit of log time.
        return np.array([level, slope - 1])

    def quantities(self, part: str, prefix: str, indices: Indices, natural: Array) -> Iterator[Quantity]:
        shape = self.order_at_zero(natural[indices])
        intercept = float(natural[indices[0]] - np.log(shape)) if shape > 0 else np.nan
        yield Quantity(part, prefix + "Intercept", intercept, indices, np.array([1, -1 / shape]), "linear")
        fault = "" if shape > 0 else _NO_SHAPE
        yield Quantity(part, prefix + "shape", shape, indices[1:], np.ones(1), "log", fault)

    def from_reported(self, values: Array) -> Array:
        intercept, shape = values
        return np.array([intercept + np.log(shape), shape - 1])
