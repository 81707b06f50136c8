"""The rows of a results table, as functions of the natural parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array

#: Of the scales that have ends.
RANGES = {"log": (0.0, np.inf), "fisher": (-1.0, 1.0), "one to two": (1.0, 2.0)}


def to_scale(values: Array, scales: Array) -> tuple[Array, Array]:
    """The values on the scales on which their intervals are symmetric, and the slopes of those maps."""
    kinds = [scales == "log", scales == "fisher", scales == "square", scales == "one to two"]
    with np.errstate(all="ignore"):
        return (
            np.select(
                kinds, [np.log(values), np.arctanh(values), values**2, special.logit(values - 1)], values
            ),
            np.select(
                kinds, [1 / values, 1 / (1 - values**2), 2 * values, 1 / ((values - 1) * (2 - values))], 1.0
            ),
        )


def from_scale(values: Array, scales: Array) -> Array:
    kinds = [scales == "log", scales == "fisher", scales == "square", scales == "one to two"]
    with np.errstate(all="ignore"):
        found = [np.exp(values), np.tanh(values), np.sqrt(values), 1 + special.expit(values)]
        return np.asarray(np.select(kinds, found, values))


class Quantity(NamedTuple):
    """`slopes` are its derivatives in natural[indices]. Intervals are symmetric on `scale`.

    The scales are `tested` (a coefficient, with a test of zero), `linear`, `log`, `fisher` and `one to two`.
    """

    part: str
    term: str
    estimate: float
    indices: Array
    slopes: Array
    scale: str
    #: What is wrong with it, if the estimate is outside its range.
    fault: str = ""


def linear(
    part: str, terms: Sequence[str], indices: Array, natural: Array, scale: str = "tested"
) -> Iterator[Quantity]:
    for term, index in zip(terms, indices, strict=True):
        yield Quantity(part, term, float(natural[index]), np.array([index]), np.ones(1), scale)


def exponential(part: str, terms: Sequence[str], indices: Array, natural: Array) -> Iterator[Quantity]:
    for term, index in zip(terms, indices, strict=True):
        value = np.exp(natural[[index]])
        yield Quantity(part, term, float(value[0]), np.array([index]), value, "log")


def bounded(part: str, term: str, indices: Array, natural: Array, scale: str) -> Quantity:
    """From the one natural parameter that is its log, or its logit between one and two."""
    if scale == "log":
        return next(exponential(part, [term], indices, natural))
    share = special.expit(natural[indices])
    return Quantity(part, term, 1 + float(share[0]), indices, share * (1 - share), scale)


def name_of(part: str, term: str) -> str:
    """How a quantity is named in `params`."""
    return term if part in ("fixed", "random") else f"{part}: {term}"


def gradients_of(quantities: list[Quantity], jacobian: Array) -> Array:
    """In the working parameters."""
    padded = np.vstack([jacobian, np.zeros(jacobian.shape[1])])
    return np.array([one.slopes @ padded[one.indices] for one in quantities])
