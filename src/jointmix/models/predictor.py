"""A predictor: fixed and random terms that add up to one number for a row, or for a moment in time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.data.columns import Columns
from jointmix.formula.design import Design, Whose, evaluate_numbers
from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.formula.parse import Formula, Product
from jointmix.likelihood.parameters import ONE, ZERO, Slots, values_at
from jointmix.likelihood.row_sets import Addend
from jointmix.models.quantities import Quantity, bounded, exponential, linear

#: Roles. A further parameter of a family, such as Student's `df`, has its own name as its role.
MEAN = "mean"
DISPERSION = "dispersion"
ZEROS = "zero"
#: A hazard's own random intercept.
FRAILTY = "frailty"
#: The log odds of a latent class against the first.
MEMBERSHIP = "membership"


def with_intercept(terms: Sequence[Product]) -> list[Product]:
    return [(), *(term for term in terms if term)]


@dataclass(frozen=True)
class PredictorSpec:
    role: str
    formula: Formula
    #: Its coefficients are reported under `part`, each after the `prefix`.
    part: str
    prefix: str = ""
    #: If the user gave no formula, it is one parameter on this `scale`, which is reported under this name.
    parameter: str | None = None
    scale: str = "log"
    #: If its formula only gives each level of a factor the log of such a parameter, that one's name.
    by_level: str | None = None

    @property
    def key(self) -> str:
        """No other predictor or hazard of the model has it."""
        return self.part if self.role == MEAN else f"{self.role}: {self.prefix}".rstrip(": ")

    @property
    def factors(self) -> list[Expression]:
        return list(self.formula.factors())

    @property
    def variables(self) -> dict[str, Expression]:
        return self.formula.variables


class Designs(NamedTuple):
    """At some rows, a predictor is fixed @ β + offset + random @ its effects."""

    fixed: Array
    offset: Array
    random: Array

    def map(self, function: Callable[..., Array], *others: "Designs") -> "Designs":
        return Designs(*map(function, self, *others))


class Linear(NamedTuple):
    """At some rows and parameters, a predictor is fixed + random @ b[effects]."""

    fixed: Array
    random: Array
    effects: Indices

    def loadings(self, factor: Array) -> Array:
        """On z, where b = factor @ z."""
        return np.asarray(self.random @ factor[self.effects])

    def given(self, effects: Array) -> Array:
        """From each row's b."""
        return np.asarray(self.fixed + np.einsum("jk,jk->j", self.random, effects[:, self.effects]))


class Predictor:
    """With `no_intercept` the intercept is held at zero, but factors are coded as if it were there."""

    def __init__(
        self,
        spec: PredictorSpec,
        states: dict[str, FactorState],
        slots: Slots,
        first_effect: int,
        no_intercept: bool = False,
    ) -> None:
        self.spec = spec
        self.role = spec.role
        self.key = spec.key
        self.states = states
        self.fixed = Design(
            with_intercept(spec.formula.terms) if no_intercept else spec.formula.terms, states
        )
        self.random = [Design(term.terms, states) for term in spec.formula.random]
        held = np.full(int(no_intercept), ZERO)
        #: The places of its coefficients among the natural parameters, and of its effects in b.
        self.coefficients = np.append(held, slots.take(len(self.fixed.names) - len(held)))
        self.effects = first_effect + np.arange(sum(len(design.names) for design in self.random))

    def designs(self, columns: Columns, n_rows: int, whose: Whose, dtype: type = float) -> Designs:
        offset: Array = np.zeros(n_rows, dtype=dtype)
        for expression in self.spec.formula.offsets:
            offset += evaluate_numbers(expression, columns, self.states, whose)
        brackets = [design.matrix(columns, n_rows, whose, dtype) for design in self.random]
        if len(brackets) == 1:
            random = brackets[0]
        else:
            random = np.concatenate([np.empty((0, n_rows)), *(part.T for part in brackets)]).T
        return Designs(self.fixed.matrix(columns, n_rows, whose, dtype), offset, random)

    def linear(self, designs: Designs, natural: Array) -> Linear:
        fixed = designs.fixed @ values_at(natural, self.coefficients) + designs.offset
        return Linear(fixed, designs.random, self.effects)

    def addends(
        self, designs: Designs, factor: Indices, place: int = 0, multiplier: int = ONE
    ) -> list[Addend]:
        """The same for any parameters, as a row's predictor at `place`. `factor` indexes F."""
        addends = [Addend(designs.fixed, self.coefficients, place, multiplier)]
        if len(self.effects):
            addends.append(Addend(designs.random, factor[self.effects], place, multiplier))
        if self.spec.formula.offsets:
            addends.append(Addend(designs.offset[:, None], np.array([ONE]), place, multiplier))
        return addends

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        spec = self.spec
        if spec.parameter is not None:
            return iter(
                [bounded(spec.part, spec.prefix + spec.parameter, self.coefficients, natural, spec.scale)]
            )
        if spec.by_level is not None:
            (factor,) = spec.factors
            names = [
                spec.prefix + spec.by_level + name.removeprefix(factor.label) for name in self.fixed.names
            ]
            return exponential(spec.part, names, self.coefficients, natural)
        free = self.coefficients != ZERO
        terms = [spec.prefix + name for name, shown in zip(self.fixed.names, free, strict=True) if shown]
        return linear(spec.part, terms, self.coefficients[free], natural)
