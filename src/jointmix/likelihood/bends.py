"""Hazard rows whose log hazard is not linear: one predictor, plus coefficients times functions of others."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.kernels.special import LARGEST_EXPONENT

#: An operation and the shapes of its arguments; or one of the three leaves, with its place or value.
Shape: TypeAlias = tuple[Any, ...]
LINK, KNOWN, NUMBER = "link", "known", "number"
# A normal effect can take any link outside the range of a logarithm or root, which then holds this near it.
_NEAREST = 1e-10


def _log(x: Term, base: Term = np.e) -> Term:
    return np.log(np.maximum(x, _NEAREST)) / np.log(base)


def _power(x: Term, y: Term) -> Term:
    if not (isinstance(y, float) and y.is_integer()):
        return np.power(np.maximum(x, _NEAREST), y)
    # On arrays, a spline's cubes are many times as fast by products.
    return x * x * x if y == 3 and isinstance(x, np.ndarray) else np.power(x, y)


#: Each works on arrays and on symbols.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": _power,
    "negative": np.negative,
    "I": np.positive,
    "abs": np.absolute,
    "exp": lambda x: np.exp(np.minimum(x, LARGEST_EXPONENT)),
    "expit": special.expit,
    "expm1": lambda x: np.expm1(np.minimum(x, LARGEST_EXPONENT)),
    "log": _log,
    "log10": lambda x: _log(x, 10.0),
    "log1p": lambda x: _log(1 + x),
    "log2": lambda x: _log(x, 2.0),
    "logit": lambda x: _log(x) - _log(1 - x),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": _power,
    "sqrt": lambda x: _power(x, 0.5),
    "square": np.square,
    "tanh": np.tanh,
}


def computed(shape: Shape, links: Sequence[Term], knowns: Sequence[Term]) -> Term:
    operation, *parts = shape
    if operation in (LINK, KNOWN):
        return (links if operation == LINK else knowns)[parts[0]]
    if operation == NUMBER:
        return parts[0]
    return FUNCTIONS[operation](*(computed(part, links, knowns) for part in parts))


def _walk(shape: Shape) -> Iterator[Shape]:
    yield shape
    for part in shape[1:]:
        if isinstance(part, tuple):
            yield from _walk(part)


def _may_overflow(shape: Shape) -> bool:
    if shape[0] == "/":
        return any(part[0] == LINK for part in _walk(shape[2]))
    if shape[0] in ("**", "power"):
        return bool(shape[2][0] != NUMBER or not 0 <= shape[2][1] <= 8)
    return shape[0] in ("exp", "expm1")


class Bent(NamedTuple):
    """A row's predictors are the linear part, the links and the bends' coefficients.

    Its constants are the links' units, and then the knowns.
    """

    bends: tuple[Shape, ...]
    n_links: int
    n_knowns: int
    #: A linear part with no random effect comes after the links, where it costs less.
    linear_is_random: bool

    @property
    def n_predictors(self) -> int:
        return 1 + self.n_links + len(self.bends)

    @property
    def linear_place(self) -> int:
        return 0 if self.linear_is_random else self.n_links

    @property
    def link_places(self) -> list[int]:
        return [place for place in range(1 + self.n_links) if place != self.linear_place]

    def log_hazard(
        self, linear: Term, links: Sequence[Term], coefficients: Sequence[Term], knowns: Sequence[Term]
    ) -> Term:
        pairs = zip(coefficients, self.bends, strict=True)
        return sum((one * computed(bend, links, knowns) for one, bend in pairs), linear)

    def _log_density(self, events: Term, exposure: Term, *given: Term) -> Term:
        count = self.n_predictors
        units = given[count : count + self.n_links]
        links = [given[place] * unit for place, unit in zip(self.link_places, units, strict=True)]
        log_hazard = self.log_hazard(
            given[self.linear_place], links, given[1 + self.n_links : count], given[count + self.n_links :]
        )
        # The event must not gain from a rise that the time at risk no longer feels.
        log_hazard = np.minimum(log_hazard, LARGEST_EXPONENT) if self._guarded else log_hazard
        return events * log_hazard - exposure * np.exp(log_hazard)

    @property
    def _guarded(self) -> bool:
        return any(_may_overflow(part) for bend in self.bends for part in _walk(bend))

    @property
    def kernel(self) -> str:
        return _kernel(self)


@lru_cache(maxsize=64)
def _kernel(bent: Bent) -> str:
    return Density(bent._log_density, bent.n_predictors, bent._guarded, bent.n_links + bent.n_knowns).kernel
