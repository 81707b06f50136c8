"""One response with its fixed and random terms: a whole GLMM, or one marker of a joint model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array, group_sums
from jointmix.data.columns import Columns
from jointmix.errors import DataError, FormulaError
from jointmix.formula.design import Design, Sample, Whose, evaluate_numbers, learn
from jointmix.formula.expression import Expression
from jointmix.formula.functions import State
from jointmix.formula.parse import Formula, Product
from jointmix.likelihood.families.family import Family, Predictors
from jointmix.likelihood.parameters import ZERO, Group, Slots, values_at
from jointmix.likelihood.rows import RANDOM, RowSet, Term
from jointmix.likelihood.scaling import Scaling, scaling_of, triangle_of
from jointmix.models.chunks import Chunk
from jointmix.models.quantities import Quantity, exponential, linear
from jointmix.models.response import Response


def with_intercept(terms: Sequence[Product]) -> list[Product]:
    return [(), *(term for term in terms if term)]


@dataclass(frozen=True)
class RegressionSpec:
    """What the user wrote. `name` is the part under which its coefficients are reported."""

    name: str
    formula: Formula
    family: Family
    zero: Formula | None = None

    def __post_init__(self) -> None:
        if self.zero is not None and (
            self.zero.response or self.zero.random or self.zero.offsets or not self.zero.terms
        ):
            raise FormulaError(
                "`zero_inflation` must be a one-sided formula of fixed terms, such as `~ 1` or `~ x`."
            )
        for factor in self.factors:
            factor.check_functions()
        _ = self.response

    @cached_property
    def response(self) -> Response:
        return Response(self.formula, self.family)

    @property
    def factors(self) -> list[Expression]:
        return [*self.formula.factors(), *(self.zero.factors() if self.zero else ())]

    @property
    def variables(self) -> dict[str, Expression]:
        return {key: column for factor in self.factors for key, column in factor.variables.items()}

    @property
    def outcome(self) -> str:
        """The column of the response that a simulation replaces: in `I(y - start) ~ start`, it is `y`."""
        names = self.response.expression.variables
        return next((name for name in names if name not in self.variables), next(iter(names)))

    def learn(self, sample: Sample) -> dict[str, State]:
        states: dict[str, State] = {}
        self.response.learn(sample, states)
        learn(self.factors, sample, states)
        return states


class Designs(NamedTuple):
    """The main predictor is fixed @ β + offset + random @ b. `zero` is for the logit of an extra zero."""

    fixed: Array
    offset: Array
    random: Array
    zero: Array


class Moments(NamedTuple):
    """What starting values and scalings need from one chunk."""

    n_rows: int
    fixed: Array
    random: Array
    zero: Array
    lowest: float
    highest: float
    category_counts: Array


class Start(NamedTuple):
    """`unit` is the size of a large step in the main predictor."""

    groups: list[Group]
    unit: float
    random_triangles: list[Array]
    n_rows: int
    fixed: Scaling
    #: Of least squares on the linearised response.
    coefficients: Array


class Regression:
    def __init__(self, spec: RegressionSpec, states: dict[str, State], slots: Slots) -> None:
        self.spec, self.states, self.name, self.family = spec, states, spec.name, spec.family
        self.levels, self.ordinal = spec.response.levels(states), spec.family.name == "ordinal"
        # An ordinal model's intercept is in its thresholds, but the coding of factors still needs it.
        self.fixed = Design(
            with_intercept(spec.formula.terms) if self.ordinal else spec.formula.terms, states
        )
        self.random = [Design(term.terms, states) for term in spec.formula.random]
        self.zero = Design(spec.zero.terms if spec.zero else (), states)
        self.coefficients = np.append(
            [ZERO] * self.ordinal, slots.take(len(self.fixed.names) - self.ordinal)
        ).astype(int)
        self.thresholds = slots.take((len(self.levels) - 1) * self.ordinal)
        self.dispersions = slots.take(len(self.family.dispersions))
        self.zero_coefficients = slots.take(len(self.zero.names))

    def designs(
        self, columns: Columns, n_rows: int, whose: Whose, dtype: type = float, zero: bool = True
    ) -> Designs:
        offset: Array = np.zeros(n_rows, dtype=dtype)
        for expression in self.spec.formula.offsets:
            offset += evaluate_numbers(expression, columns, self.states, whose)
        random = [design.matrix(columns, n_rows, whose, dtype) for design in self.random]
        return Designs(
            self.fixed.matrix(columns, n_rows, whose, dtype),
            offset,
            random[0]
            if len(random) == 1
            else np.vstack([np.empty((0, n_rows)), *(part.T for part in random)]).T,
            self.zero.matrix(columns, n_rows, whose) if zero else np.empty((n_rows, 0)),
        )

    def observe(self, chunk: Chunk, index: int) -> tuple[Array, Array, Designs]:
        """The responses, sizes and designs of the chunk's rows for this regression, its `index`th."""
        records = chunk.responses[index]
        whose = chunk.whose(records.subject)
        values, size = self.spec.response.evaluate(records.columns, self.states, whose)
        return values, size, self.designs(records.columns, len(records), whose)

    def rows(self, chunk: Chunk, index: int, factor: Array, spans: Array) -> tuple[RowSet, Array]:
        """Its rows, given its rows of the factor's indices; and each subject's constant."""
        values, size, designs = self.observe(chunk, index)
        terms = [Term(designs.fixed, self.coefficients), Term(designs.random, factor, RANDOM)]
        constants = group_sums(
            self.family.constant(values, size), chunk.responses[index].subject, len(chunk.ids)
        )
        if self.family.kernel is None:
            return RowSet(
                None, values, size, designs.offset, terms, spans, log_sd=int(self.dispersions[0])
            ), constants
        auxiliary = [
            (np.ones((len(values), 1)), self.dispersions[[place]]) for place in range(len(self.dispersions))
        ]
        if self.ordinal:
            cuts = np.arange(len(self.thresholds))
            auxiliary = [
                ((values[:, None] == cuts + above).astype(float), self.thresholds) for above in (1, 0)
            ]
        if self.family.zero_inflated:
            auxiliary.append((designs.zero, self.zero_coefficients))
        terms += [Term(design, indices, 1 + place) for place, (design, indices) in enumerate(auxiliary)]
        peaked = self.family.peaked
        return RowSet(
            self.family.kernel, values, size, designs.offset, terms, spans, 1 + len(auxiliary), peaked=peaked
        ), constants

    def predictors(self, natural: Array, designs: Designs, size: Array) -> Predictors:
        """With the random effects at zero."""
        auxiliary = [
            np.full(len(size), value) for value in natural[np.append(self.thresholds, self.dispersions)]
        ]
        if self.family.zero_inflated:
            auxiliary.append(designs.zero @ natural[self.zero_coefficients])
        return Predictors(
            designs.fixed @ values_at(natural, self.coefficients) + designs.offset, size, tuple(auxiliary)
        )

    def moments(self, index: int, chunk: Chunk) -> Moments:
        values, size, designs = self.observe(chunk, index)
        target = self.family.linearise(values, size) - designs.offset
        shares = (values / size)[size > 0]
        return Moments(
            len(values),
            triangle_of(np.vstack([designs.fixed.T, target]).T),
            triangle_of(designs.random),
            triangle_of(designs.zero),
            float(shares.min(initial=np.inf)),
            float(shares.max(initial=-np.inf)),
            np.bincount(values.astype(int), minlength=len(self.levels)) if self.ordinal else np.zeros(1),
        )

    def start(self, parts: Sequence[Moments]) -> Start:
        """Least squares on the linearised response; the optimiser does the rest."""
        n_rows, label = sum(part.n_rows for part in parts), self.spec.response.label
        fixed, random, zero = map(
            _stacked, zip(*((part.fixed, part.random, part.zero) for part in parts), strict=True)
        )
        lowest, highest = min(part.lowest for part in parts), max(part.highest for part in parts)
        if lowest == highest and not (self.spec.response.counted and 0 < lowest < 1):
            raise DataError(f"`{label}` has the same value in every row, so there is nothing to model.")
        scaling = scaling_of(fixed[:-1, :-1], n_rows)
        forward = scaling.forward
        coefficients = forward @ ((fixed[:-1, :-1] @ forward).T @ fixed[:-1, -1]) / n_rows
        sd = float(np.linalg.norm(fixed @ np.append(coefficients, -1)) / np.sqrt(n_rows))
        if (
            self.family.dispersions
            and not self.family.discrete
            and sd <= 1e-11 * np.linalg.norm(fixed[:, -1]) / np.sqrt(n_rows)
        ):
            raise DataError(
                f"The fixed terms reproduce `{label}` exactly, so there is no variation left to model."
            )
        unit = sd if self.family.link == "identity" else 1.0 if self.family.discrete else min(sd, 1.0)
        groups = [Group(self.coefficients, coefficients, unit * forward)]
        if self.ordinal:
            groups = [
                self._ordinal_group(
                    coefficients, forward, np.sum([part.category_counts for part in parts], axis=0)
                )
            ]
        groups.append(
            Group(
                self.dispersions,
                np.log(self.family.start(0.6 * max(sd, 1e-300))),
                np.eye(len(self.dispersions)),
            )
        )
        zero_forward = scaling_of(zero, n_rows).forward
        groups.append(
            Group(self.zero_coefficients, -1.0 * (np.array(self.zero.names) == "Intercept"), zero_forward)
        )
        ends = np.cumsum([len(design.names) for design in self.random])
        triangles = [
            triangle_of(random[:, end - len(design.names) : end])
            for design, end in zip(self.random, ends, strict=True)
        ]
        return Start(groups, unit, triangles, n_rows, scaling, coefficients)

    def working_for(self, start: Start, coefficients: Array, sd: float) -> Array:
        """Its working parameters, from a fit of the scaled design to what least squares left, in `unit`s."""
        if self.ordinal:
            coefficients = np.append(coefficients[1:], np.full(len(self.thresholds), -coefficients[0]))
        _, dispersions, zero = start.groups
        log_dispersions = np.log(self.family.start(sd * start.unit))
        return np.concatenate(
            [coefficients, log_dispersions - dispersions.start, np.zeros(zero.matrix.shape[1])]
        )

    def _ordinal_group(self, coefficients: Array, forward: Array, counts: Array) -> Group:
        """The thresholds take over the intercept, and so move with the centring of the other columns."""
        n_cuts, cuts = len(self.thresholds), special.logit(np.cumsum(counts)[:-1] / counts.sum())
        matrix = np.block(
            [
                [forward[1:, 1:], np.zeros((len(forward) - 1, n_cuts))],
                [np.tile(-forward[0, 1:], (n_cuts, 1)), np.eye(n_cuts)],
            ]
        )
        return Group(
            np.append(self.coefficients[1:], self.thresholds),
            np.append(coefficients[1:], cuts - coefficients[0]),
            matrix,
        )

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        yield from linear(
            self.name, self.fixed.names[self.ordinal :], self.coefficients[self.ordinal :], natural
        )
        yield from linear("zero", self.zero.names, self.zero_coefficients, natural)

    def auxiliary_quantities(self, natural: Array, named: bool) -> Iterator[Quantity]:
        """If `named`, each term starts with the marker's name."""
        prefix = f"{self.name}: " if named else ""
        cuts = [
            f"{prefix}{low}|{high}"
            for low, high in zip(self.levels, self.levels[1:], strict=False)
            if self.ordinal
        ]
        yield from linear("threshold", cuts, self.thresholds, natural, "linear")
        yield from exponential(
            "dispersion", [prefix + name for name in self.family.dispersions], self.dispersions, natural
        )

    def noise_unit(self, natural: Array) -> float:
        """What a random effect is small next to."""
        return float(np.exp(natural[self.dispersions[0]])) if self.family.link == "identity" else 1.0


def _stacked(triangles: Sequence[Array]) -> Array:
    return triangles[0] if len(triangles) == 1 else triangle_of(np.vstack(triangles))
