"""How a marker enters the hazard. Every link is a linear map of the marker's designs."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, choices, spelled
from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product
from jointmix.models.regression import Designs

# The derivative is the imaginary part of the design at t - ih, over -h: exact to rounding. The
# negative sign takes it from the left at a kink, since the hazard depends on the past.
_COMPLEX_STEP = -1e-40


class Trajectory(Protocol):
    """One marker's designs, for any subject at any time."""

    origin: float

    def at(self, subject: Array, time: Array) -> Designs: ...

    def integral(self, subject: Array, time: Array) -> Designs: ...


class Link(NamedTuple):
    kind: str
    marker: str
    lag: float = 0.0

    def designs(self, trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
        """`which` picks the random effect, for `ranef`."""
        return _LINKS[self.kind](
            trajectory, subject, np.maximum(time - self.lag, trajectory.origin) if self.lag else time, which
        )


def _slope(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    return Designs(*(part.imag / _COMPLEX_STEP for part in trajectory.at(subject, time + 1j * _COMPLEX_STEP)))


def _ranef(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    shapes = trajectory.at(subject[:0], time[:0])
    designs = Designs(*(np.zeros((len(time), *part.shape[1:])) for part in shapes))
    designs.random[:, which] = 1.0
    return designs


_LINKS: dict[str, Callable[[Trajectory, Array, Array, int], Designs]] = {
    "value": lambda trajectory, subject, time, which: trajectory.at(subject, time),
    "slope": _slope,
    "area": lambda trajectory, subject, time, which: trajectory.integral(subject, time),
    "ranef": _ranef,
}


def read_link(factor: Expression, markers: Collection[str]) -> Link | None:
    """The link that a factor of the event formula is, if it is one."""
    if any(part.operation in _LINKS for part in factor.walk() if part is not factor):
        raise FormulaError(
            f"`{factor.label}` puts a link inside another function. A link must be a term of its own, or be "
            "multiplied by covariates with `:`. To transform a marker, do so on the left of its formula."
        )
    if factor.operation not in _LINKS:
        return None
    keywords = dict(factor.keywords)
    lag = keywords.pop("lag").value if "lag" in keywords and factor.operation == "value" else 0.0
    if len(factor.arguments) != 1 or factor.arguments[0].operation not in ("column", "constant") or keywords:
        example = f"{factor.operation}({spelled(next(iter(markers)))})"
        raise FormulaError(
            f"`{factor.label}` must name one marker, as in `{example}`. Only `value` takes `lag=`."
        )
    name = str(factor.arguments[0].value)
    if name not in markers:
        raise FormulaError(f"`{factor.label}`: there is no marker called `{name}`. {choices(name, markers)}")
    if not isinstance(lag, float) or not 0 <= lag < np.inf:
        raise FormulaError(f"The lag in `{factor.label}` must be a number, zero or more.")
    return Link(factor.operation, name, lag)


def links_in(terms: Iterable[Product], markers: Collection[str]) -> dict[Expression, Link]:
    return {factor: link for term in terms for factor in term if (link := read_link(factor, markers))}


def default_links(formula: Formula, markers: Collection[str]) -> dict[Expression, Link]:
    """For a formula that has no link: the value of each marker, unless it was subtracted."""
    removed = links_in((term for term in formula.removed if len(term) == 1), markers).values()
    links = {Expression(f"value({marker})", "value"): Link("value", marker) for marker in markers}
    return {factor: link for factor, link in links.items() if link not in removed}


def unmentioned(formulas: Iterable[Formula], markers: Collection[str]) -> list[str]:
    """The markers that no formula either links or subtracts."""
    terms = [term for formula in formulas for term in (*formula.terms, *formula.removed)]
    mentioned = {link.marker for link in links_in(terms, markers).values()}
    return [marker for marker in markers if marker not in mentioned]


def with_values(text: str, sign: str, markers: Iterable[str]) -> str:
    return text + "".join(f" {sign} value({spelled(marker)})" for marker in markers)


def check_all_mentioned(formulas: Collection[Formula], markers: Collection[str]) -> None:
    """Writing one link replaces all the default ones, which must not unlink a marker by oversight."""
    choosing = [formula.text for formula in formulas if links_in(formula.terms, markers)]
    if choosing and (forgotten := unmentioned(formulas, markers)):
        names = ", ".join(f"`{marker}`" for marker in forgotten)
        raise FormulaError(
            f"An event formula names its links, but none mentions {names}. Say which you mean.\n"
            f"  Linked:     {with_values(choosing[0], '+', forgotten)}\n"
            f"  Not linked: {with_values(choosing[0], '-', forgotten)}"
        )
