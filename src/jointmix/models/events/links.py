"""How a marker enters the hazard. Every link is a linear map of the designs of one of its predictors."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, choices, spelled
from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product
from jointmix.models.predictor import DISPERSION, FRAILTY, MEAN, ZEROS, Designs
from jointmix.models.submodel import SubmodelSpec

# The derivative is the imaginary part of the design at t - ih, over -h: exact to rounding. The
# negative sign takes it from the left at a kink, since the hazard depends on the past.
_COMPLEX_STEP = -1e-40


class Trajectory(Protocol):
    """One predictor's designs, for any subject at any time."""

    origin: float

    def at(self, subject: Array, time: Array) -> Designs: ...

    def integral(self, subject: Array, time: Array) -> Designs: ...


def _value(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    return trajectory.at(subject, time)


def _slope(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    return trajectory.at(subject, time + 1j * _COMPLEX_STEP).map(lambda part: part.imag / _COMPLEX_STEP)


def _area(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    return trajectory.integral(subject, time)


def _ranef(trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
    designs = trajectory.at(subject[:0], time[:0]).map(lambda part: np.zeros((len(time), *part.shape[1:])))
    designs.random[:, which] = 1.0
    return designs


class LinkKind(NamedTuple):
    designs: Callable[[Trajectory, Array, Array, int], Designs]
    #: As in "the current value" of a marker.
    words: str
    #: Of the marker's predictor that it reads.
    role: str = MEAN
    takes_lag: bool = False
    #: Whether it has a column for each random effect, in place of following the predictor through time.
    by_effect: bool = False
    #: Whether it is the same for everyone unless the predictor has a random trend.
    needs_trend: bool = False


_LINKS = {
    "value": LinkKind(_value, "the current value", takes_lag=True),
    "slope": LinkKind(_slope, "the current slope", needs_trend=True),
    "area": LinkKind(_area, "the area under the path"),
    "ranef": LinkKind(_ranef, "the random effects", by_effect=True),
    "dispersion": LinkKind(_value, "the current log dispersion", role=DISPERSION),
    "zero": LinkKind(_value, "the current log odds of a zero", role=ZEROS),
}

#: `ranef` of an event has this in its place.
_KINDS = _LINKS | {FRAILTY: LinkKind(_ranef, "the frailty", role=FRAILTY, by_effect=True)}


class Link(NamedTuple):
    name: str
    marker: str
    lag: float = 0.0

    @property
    def kind(self) -> LinkKind:
        return _KINDS[self.name]

    @property
    def words(self) -> str:
        if self.lag:
            return f"the {self.name} of {self.marker} at a lag of {self.lag:g}"
        return f"{self.kind.words} of {self.marker}"

    def designs(self, trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
        """`which` picks the random effect, for a link that is `by_effect`."""
        seen_at = np.maximum(time - self.lag, trajectory.origin) if self.lag else time
        return self.kind.designs(trajectory, subject, seen_at, which)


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
    lag = keywords.pop("lag").value if "lag" in keywords and _LINKS[factor.operation].takes_lag else 0.0
    if len(factor.arguments) != 1 or factor.arguments[0].operation not in ("column", "constant") or keywords:
        example = f"{factor.operation}({spelled(next(iter(markers), 'm'))})"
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


def shared_frailties(terms: Iterable[Product], events: Collection[str]) -> dict[Expression, Link]:
    """The factors that are `ranef` of one of these events."""
    return {
        factor: Link(FRAILTY, str(factor.arguments[0].value))
        for term in terms
        for factor in term
        if factor.operation == "ranef" and len(factor.arguments) == 1 and factor.arguments[0].value in events
    }


def without(terms: Iterable[Product], factors: Collection[Expression]) -> tuple[Product, ...]:
    return tuple(tuple(factor for factor in term if factor not in factors) for term in terms)


def check_linkable(links: Mapping[Expression, Link], markers: Mapping[str, SubmodelSpec]) -> None:
    for factor, link in links.items():
        role = link.kind.role
        marker = markers[link.marker]
        if role == MEAN or any(one.role == role and one.formula.random for one in marker.predictors):
            continue
        if role == DISPERSION and not marker.family.dispersions:
            raise FormulaError(
                f"`{factor.label}` has no meaning: `{link.marker}` is {marker.family.name}, with no {role}."
            )
        argument = marker.family.zeros or "hurdle` or `zero_inflation" if role == ZEROS else role
        raise FormulaError(
            f"`{factor.label}` needs a `{argument}` formula for `{link.marker}` with a random term, such as "
            "a random intercept. Without one it says nothing of a subject that the covariates do not."
        )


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
