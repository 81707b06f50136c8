"""`residual="us(visit | id)"`: the correlation of a Gaussian response's residuals within each series."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.data.columns import Columns, Labels, as_labels
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.formula.design import Sample, Whose, evaluate_numbers
from jointmix.formula.expression import Expression
from jointmix.formula.functions import LEARNED, FactorState
from jointmix.formula.parse import Formula
from jointmix.likelihood.correlations import CORRELATIONS, Correlation
from jointmix.likelihood.parameters import Slots
from jointmix.models.quantities import Quantity, exponential

#: Its part in the results, and its key among a submodel's states.
RESIDUAL = "residual"
#: For each structure: its correlation, and whether each visit has an SD of its own.
STRUCTURES = {
    "us": ("us", True),
    **{name + "h" * own: (name, own) for name in ("cs", "ar1", "toep") for own in (False, True)},
    "car1": ("car1", False),
}
_NUMBERED = re.compile(r"(\D*?)(\d+(?:\.\d+)?)(\D*)")
_MOST_FREE_VISITS = 30


def _numbers_in(levels: list[Any]) -> list[Any]:
    """Their values, codes, or the numbers in labels such as Week 2 and Week 10; none if they have none."""
    values = [getattr(level, "code", level) for level in levels]
    if not any(isinstance(value, str) for value in values):
        return values
    parts = [match.groups() for value in values if (match := _NUMBERED.fullmatch(str(value)))]
    alike = len(parts) == len(values) and len({(before, after) for before, _, after in parts}) == 1
    return [float(number) for _, number, _ in parts] if alike else []


@dataclass(frozen=True)
class ResidualSpec:
    structure: str
    position: Expression
    group: tuple[str, ...]
    #: Whether the submodel's dispersion formula was made for it, to give each visit an SD and no more.
    owns_dispersion: bool = False

    @property
    def correlation(self) -> Correlation:
        return CORRELATIONS[STRUCTURES[self.structure][0]]

    @property
    def heterogeneous(self) -> bool:
        return STRUCTURES[self.structure][1]

    @property
    def factor(self) -> str:
        """The name of the grouping factor whose groups are the series."""
        return ":".join(self.group)

    @property
    def text(self) -> str:
        return f"{self.structure}({self.position.written} | {self.factor})"

    def learn(self, sample: Sample, states: dict[str, FactorState]) -> None:
        if self.correlation.continuous:
            return
        values = self.position.evaluate({key: sample[key] for key in self.position.variables}, states)
        labels = as_labels(values)
        seen = labels.compact().levels.tolist()
        levels = self._in_order(labels, seen)
        many = self.heterogeneous or self.correlation.n_parameters(min(len(levels), 3)) > 1
        if len(levels) < 2 or (many and len(levels) > _MOST_FREE_VISITS):
            raise DataError(
                f"`{self.text}` needs from 2 to {_MOST_FREE_VISITS} visits, but `{self.position.label}` has "
                f"{len(levels):,}. If it holds each subject's own times, use `car1`, or the planned visit."
            )
        states[RESIDUAL] = {"levels": levels, "unseen": [level for level in levels if level not in seen]}

    def check_sd_by_visit(self, dispersion: Formula | None, states: dict[str, FactorState]) -> None:
        """A bare column of visits stays in a formula that crosses it with something, and may be numbers."""
        factors = dispersion.factors() if dispersion else ()
        own = [one for one in factors if one.variables.keys() == self.position.variables.keys()]
        if self.heterogeneous and not any("levels" in states.get(one.label, {}) for one in own):
            written = self.position.written
            raise FormulaError(
                f"`{self.text}` gives each visit an SD, so write `C({written})` in `dispersion`."
            )

    def _planned(self, labels: Labels) -> list[Any]:
        """The visits in the order that the user has stated, if any."""
        if self.position.operation == "C" and (listed := dict(self.position.keywords).get("levels")):
            by_code = {getattr(level, "code", level): level for level in labels.levels.tolist()}
            return [by_code.get(level, level) for level in listed.evaluate({}, {})]
        return list(labels.levels.tolist()) if labels.order == "ordered" else []

    def _in_order(self, labels: Labels, seen: list[Any]) -> list[Any]:
        if planned := self._planned(labels):
            # A planned visit that nobody has still lies between the others.
            places = sorted(map(planned.index, seen))
            kept = range(places[0], places[-1] + 1) if self.correlation.needs_order else places
            return [planned[place] for place in kept]
        # The order of a factor's levels may only have chosen its reference, so their numbers come first.
        if numbers := _numbers_in(seen):
            return [seen[place] for place in np.argsort(numbers, kind="stable")]
        if self.correlation.needs_order and seen == sorted(seen, key=str):
            raise DataError(
                f"`{self.text}` depends on the order of the visits, which their labels do not show. Store "
                f"`{self.position.label}` as an ordered categorical or as numbers, or write "
                f"`C({first_few(self.position.variables, 1)}, levels={seen!r})` with them in order."
            )
        return seen


class Residual:
    def __init__(self, spec: ResidualSpec, states: dict[str, FactorState], slots: Slots) -> None:
        self.spec = spec
        self.correlation = spec.correlation
        self._states = states
        #: In order; none if positions are times.
        self.visits: list[Any] = list(states.get(RESIDUAL, {}).get("levels", []))
        self.unseen: list[Any] = list(states.get(RESIDUAL, {}).get("unseen", []))
        #: The places of its parameters among the natural ones.
        self.indices: Indices = slots.take(self.correlation.n_parameters(len(self.visits)))

    def positions(self, columns: Columns, whose: Whose) -> Array:
        position = self.spec.position
        if self.correlation.continuous:
            return evaluate_numbers(position, columns, self._states, whose).astype(float)
        try:
            labels = LEARNED["C"].apply(position.evaluate(columns, self._states), self._states[RESIDUAL])
        except LookupError as error:
            raise DataError(f"In `{self.spec.text}`, {error}.") from None
        return as_labels(labels).codes.astype(float)

    def matrix(self, positions: Array, natural: Array) -> Array:
        """The correlations between these positions, along their last axis."""
        return self.correlation.cells(positions, natural[self.indices]).values

    def is_possible(self, natural: Array) -> bool:
        """For a series with every visit. The likelihood needs this only of the series that there are."""
        if self.correlation.fades:
            return True
        return bool(np.linalg.eigvalsh(self.matrix(np.arange(float(len(self.visits))), natural))[0] > 0)

    @property
    def names(self) -> list[str]:
        """Of its parameters. Each is named after the first pair of visits that has it."""
        if self.correlation.continuous:
            return ["range"]
        if self.correlation.n_parameters(3) == 1:
            return ["cor"]
        if self.correlation.needs_order:
            return [f"cor(lag {lag})" for lag in range(1, len(self.visits))]
        later, earlier = np.tril_indices(len(self.visits), -1)
        return [
            f"cor({self.visits[one]}, {self.visits[other]})"
            for one, other in zip(earlier, later, strict=True)
        ]

    def quantities(self, prefix: str, natural: Array) -> Iterator[Quantity]:
        terms = [prefix + name for name in self.names]
        if self.correlation.continuous:
            yield from exponential(RESIDUAL, terms, self.indices, natural)
            return
        for term, index in zip(terms, self.indices, strict=True):
            value = np.tanh(natural[[index]])
            yield Quantity(RESIDUAL, term, float(value[0]), np.array([index]), 1 - value**2, "fisher")
