"""The rows of a results table, as functions of the natural parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array


class Quantity(NamedTuple):
    """`slopes` are its derivatives in natural[indices]. Intervals are symmetric on `scale`.

    The scales are `tested` (a coefficient, with a test of zero), `linear`, `log` and `fisher`.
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


def name_of(part: str, term: str) -> str:
    """How a quantity is named in `params`."""
    return term if part in ("fixed", "random") else f"{part}: {term}"


def gradients_of(quantities: list[Quantity], jacobian: Array) -> Array:
    """In the working parameters."""
    padded = np.vstack([jacobian, np.zeros(jacobian.shape[1])])
    return np.array([one.slopes @ padded[one.indices] for one in quantities])
