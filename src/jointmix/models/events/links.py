"""How a marker enters the hazard. Every link is a linear map of the designs of one of its predictors."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, choices, spelled
from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product
from jointmix.models.predictor import DISPERSION, FRAILTY, MEAN, ZEROS, Designs, Predictor
from jointmix.models.submodel import SubmodelSpec

# The derivative is the imaginary part of the design at t - ih, over -h: exact to rounding. The
# negative sign takes it from the left at a kink, since the hazard depends on the past.
_COMPLEX_STEP = -1e-40
# Over a smaller share of the time since the origin, an integral is mostly rounding.
_MOMENT = 1e-6


class Trajectory(Protocol):
    """One predictor's designs, for any subject at any time."""

    origin: float

    def at(self, subject: Array, time: Array) -> Designs: ...

    def integral(self, subject: Array, time: Array) -> Designs: ...

    def zeros(self, n_rows: int) -> Designs: ...


class Reading(NamedTuple):
    """Where a link reads a trajectory. Its window reaches back to `since`."""

    subject: Array
    time: Array
    since: Array
    #: For a link that is `by_effect`, the column of the random design.
    which: int


def _value(trajectory: Trajectory, at: Reading) -> Designs:
    return trajectory.at(at.subject, at.time)


def _slope(trajectory: Trajectory, at: Reading) -> Designs:
    return trajectory.at(at.subject, at.time + 1j * _COMPLEX_STEP).map(lambda part: part.imag / _COMPLEX_STEP)


def _over_window(function: Callable[[Array, Array], Designs], at: Reading) -> Designs:
    both = function(np.tile(at.subject, 2), np.append(at.time, at.since))
    return both.map(lambda part: part[: len(at.time)] - part[len(at.time) :])


def _area(trajectory: Trajectory, at: Reading) -> Designs:
    if (at.since == trajectory.origin).all():
        return trajectory.integral(at.subject, at.time)
    return _over_window(trajectory.integral, at)


def _average(trajectory: Trajectory, at: Reading) -> Designs:
    lengths = at.time - at.since
    brief = lengths <= _MOMENT * (at.time.max(initial=trajectory.origin) - trajectory.origin)
    found = _area(trajectory, at).map(lambda part: (part.T / np.where(brief, 1, lengths)).T)
    for part, own in zip(
        found, trajectory.at(at.subject[brief], (at.time - lengths / 2)[brief]), strict=True
    ):
        part[brief] = own
    return found


def _change(trajectory: Trajectory, at: Reading) -> Designs:
    return _over_window(trajectory.at, at)


def _deviation(trajectory: Trajectory, at: Reading) -> Designs:
    return trajectory.zeros(len(at.time))._replace(random=_value(trajectory, at).random)


def _ranef(trajectory: Trajectory, at: Reading) -> Designs:
    designs = trajectory.zeros(len(at.time))
    designs.random[:, at.which] = 1.0
    return designs


class LinkKind(NamedTuple):
    designs: Callable[[Trajectory, Reading], Designs]
    #: As in "the current value" of a marker.
    words: str
    #: Of the marker's predictor that it reads.
    role: str = MEAN
    #: The name of its one option, a length of time.
    option: str = ""
    #: Whether it has a column for each random effect, in place of following the predictor through time.
    by_effect: bool = False
    #: Whether it is the same for everyone unless the predictor has a random trend.
    needs_trend: bool = False
    #: Whether the marker's measurements show what values it takes.
    observed: bool = False


_LAG = "lag"
_LINKS = {
    "value": LinkKind(_value, "the current value", option=_LAG, observed=True),
    "slope": LinkKind(_slope, "the current slope", needs_trend=True),
    "area": LinkKind(_area, "the area under the path", option="window"),
    "average": LinkKind(_average, "the mean of the path", option="window", observed=True),
    "change": LinkKind(_change, "the change", option="over", needs_trend=True),
    "deviation": LinkKind(_deviation, "the random part of the current value"),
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
    #: Zero for all the time since the origin.
    window: float = 0.0

    @property
    def kind(self) -> LinkKind:
        return _KINDS[self.name]

    @property
    def words(self) -> str:
        if self.lag:
            return f"the {self.name} of {self.marker} at a lag of {self.lag:g}"
        return f"{self.kind.words} of {self.marker}" + f" over a window of {self.window:g}" * bool(
            self.window
        )

    @property
    def delays(self) -> set[float]:
        """How long after a break in the marker it has one."""
        return {self.lag, self.lag + self.window}

    def designs(self, trajectory: Trajectory, subject: Array, time: Array, which: int) -> Designs:
        seen_at = np.maximum(time - self.lag, trajectory.origin) if self.lag else time
        since = np.maximum(time - (self.window or np.inf), trajectory.origin)
        return self.kind.designs(trajectory, Reading(subject, seen_at, since, which))


class LinkColumn(NamedTuple):
    """One number that a hazard takes from a predictor. For a link that is `by_effect`, `which` picks it."""

    link: Link
    which: int
    predictor: Predictor


def _read_link(call: Expression, markers: Collection[str]) -> Link:
    option = _LINKS[call.operation].option
    keywords = dict(call.keywords)
    length = keywords.pop(option, None)
    if len(call.arguments) != 1 or call.arguments[0].operation not in ("column", "constant") or keywords:
        example = f"{call.operation}({spelled(next(iter(markers), 'm'))})"
        raise FormulaError(
            f"`{call.label}` must name one marker, as in `{example}`. "
            + (f"Its one option is `{option}=`." if option else "It has no options.")
        )
    name = str(call.arguments[0].value)
    if name not in markers:
        raise FormulaError(f"`{call.label}`: there is no marker called `{name}`. {choices(name, markers)}")
    if length is None:
        return Link(call.operation, name)
    number = length.value if length.operation == "constant" and isinstance(length.value, float) else np.nan
    if option == _LAG and 0 <= number < np.inf:
        return Link(call.operation, name, lag=number)
    if not 0 < number < np.inf:
        raise FormulaError(
            f"The {option} in `{call.label}` must be a number, zero or more."
            if option == _LAG
            else f"In `{call.label}`, `{option}` must be a number above zero."
        )
    return Link(call.operation, name, window=number)


def links_in(terms: Iterable[Product], markers: Collection[str]) -> dict[Expression, Link]:
    """Be they factors of the terms, or inside those."""
    parts = (part for term in terms for factor in term for part in factor.walk())
    return {part: _read_link(part, markers) for part in parts if part.operation in _LINKS}


def reads(expression: Expression, links: Collection[Expression]) -> bool:
    return any(part in links for part in expression.walk())


def covariates_in(expression: Expression, links: Collection[Expression]) -> list[Expression]:
    """Its largest parts that read no link. Inside a function of links, only those that read a column."""
    if not reads(expression, links):
        return [expression]
    inside = () if expression in links else expression.arguments
    return [part for argument in inside for part in covariates_in(argument, links) if part.variables]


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
