"""What a dynamic prediction's interval allows for, and the limits of a hazard, count or probability."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import check_choice
from jointmix.inference.freedom import critical_value
from jointmix.integration.ladder import check_count
from jointmix.prediction.beliefs import INTERVALS
from jointmix.prediction.events import Sloped
from jointmix.prediction.few_centres import FewCentres
from jointmix.prediction.own import Spread, intensity

_LARGEST_LOG_ERROR = 100


class Band(NamedTuple):
    """What an interval allows for, if there is one: see `INTERVALS`."""

    interval: str | None = None
    confidence: float = 0.95
    seed: int = 0
    few_centres: FewCentres | None = None

    @classmethod
    def of(cls, interval: str | bool | None, confidence: float, seed: int) -> "Band":
        kind = "subject" if interval is True else interval or None
        if kind is not None:
            check_choice("interval", kind, INTERVALS)
        critical_value(confidence)
        check_count("seed", seed, least=0)
        return cls(kind, confidence, seed)


def positive_limits(band: Band, estimate: Sloped, own: Callable[[], Spread]) -> Array | None:
    """Formed on the log scale. `own` gives the same quantity across the subject's random effects."""
    if band.interval is None:
        return None
    errors = np.minimum(estimate.log_errors(), _LARGEST_LOG_ERROR)
    few, critical = band.few_centres, critical_value(band.confidence)
    ratios = few.ratios(estimate.slopes, band.confidence) if few else 1.0
    if band.interval == "parameters":
        reach = critical * np.minimum(ratios * errors, _LARGEST_LOG_ERROR)
        return np.asarray(estimate.value * np.exp([-reach, reach]))
    spread = own()
    if few:
        own_errors = np.diff(spread.log_limits(0 * errors, band.confidence), axis=0)[0] / (2 * critical)
        variances = (ratios * errors) ** 2 + (ratios**2 - 1) * few.of_new_centre(errors, own_errors)
        errors = np.minimum(np.sqrt(variances), _LARGEST_LOG_ERROR)
    low, high = np.exp(spread.log_limits(errors, band.confidence)) * (estimate.value > 0)
    # A mean can lie beyond the quantiles of something very skewed.
    return np.array([np.minimum(low, estimate.value), np.maximum(high, estimate.value)])


def probability_limits(band: Band, estimate: Sloped, own: Callable[[], Spread]) -> Array | None:
    """`own` gives its intensity, on whose log the limits are formed."""
    slope = 1 / np.maximum(1 - estimate.value, 1e-16)
    limits = positive_limits(band, estimate.map(intensity(estimate.value), slope), own)
    return None if limits is None else np.asarray(-np.expm1(-limits))
