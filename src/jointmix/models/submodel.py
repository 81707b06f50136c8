"""A response's submodel: its family, and a predictor for each of the family's parameters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Columns
from jointmix.errors import FormulaError
from jointmix.formula.design import Sample, Whose, learn
from jointmix.formula.expression import Expression
from jointmix.formula.functions import FactorState
from jointmix.formula.parse import Formula
from jointmix.likelihood.families.family import Family, Predictors
from jointmix.likelihood.families.tails import EXACT
from jointmix.likelihood.parameters import Slots
from jointmix.models.categories import Ordered
from jointmix.models.chunks import Chunk
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS, Designs, Predictor, PredictorSpec
from jointmix.models.quantities import Quantity
from jointmix.models.residual import Residual, ResidualSpec
from jointmix.models.response import Response

# A fit needs its designs three times. Larger ones are built again each time, to spare the memory.
_MOST_KEPT_CELLS = 20_000
_CONSTANT = Formula("~ 1", None, ((),), (), (), ())

#: By role.
RowDesigns: TypeAlias = dict[str, Designs]


def each_design(function: Callable[..., Array], first: RowDesigns, *others: RowDesigns) -> RowDesigns:
    return {role: own.map(function, *(other[role] for other in others)) for role, own in first.items()}


def _variables(factors: Iterable[Expression]) -> dict[str, Expression]:
    return {key: column for factor in factors for key, column in factor.variables.items()}


@dataclass(frozen=True)
class SubmodelSpec:
    """`name` is the part under which its mean's coefficients are reported."""

    name: str
    family: Family
    formula: Formula
    dispersion: Formula | None = None
    zero: Formula | None = None
    #: Whether the names of its other parameters and effects carry its own, as a marker's do.
    named: bool = False
    residual: ResidualSpec | None = None

    @cached_property
    def response(self) -> Response:
        return Response(self.formula, self.family)

    @property
    def prefix(self) -> str:
        return f"{self.name}: " if self.named else ""

    @property
    def label(self) -> str:
        """What a table calls it."""
        return self.name if self.named else self.response.label

    @property
    def renamed(self) -> bool:
        """Whether it has a name that its response does not show."""
        return self.named and self.name not in self.response.expression.variables

    @property
    def title(self) -> str:
        """Its response, as prose or an axis must call it to tell it from other markers."""
        return f"{self.name} ({self.response.label})" if self.renamed else self.response.label

    @cached_property
    def predictors(self) -> list[PredictorSpec]:
        """In the order in which the family takes them."""
        found = [PredictorSpec(MEAN, self.formula, self.name)]
        for place, name in enumerate(self.family.dispersions):
            if place == 0 and self.dispersion is not None:
                by_level = name if self.residual and self.residual.owns_dispersion else None
                found.append(
                    PredictorSpec(DISPERSION, self.dispersion, DISPERSION, self.prefix, by_level=by_level)
                )
            else:
                role = name if place else DISPERSION
                scale = self.family.scales[place] if self.family.scales else "log"
                found.append(PredictorSpec(role, _CONSTANT, DISPERSION, self.prefix, name, scale))
        if self.zero is not None:
            found.append(PredictorSpec(ZEROS, self.zero, ZEROS, self.prefix))
        return found

    @property
    def normal(self) -> bool:
        """Whether some of its rows, at least, are integrated in closed form."""
        family = self.family.rest or self.family
        return family.closed_form and not (self.dispersion and self.dispersion.random)

    @property
    def linear(self) -> bool:
        """Whether all are."""
        return self.normal and not (self.zero or self.response.censoring)

    @property
    def plain_noise(self) -> bool:
        """Whether its rows are independent given their effects, and have one dispersion."""
        return self.dispersion is None and self.residual is None

    @property
    def stated_dispersion(self) -> Formula | None:
        """Unless it was made only to give each visit an SD."""
        return None if self.residual and self.residual.owns_dispersion else self.dispersion

    def shapes_mean(self, predictor: PredictorSpec) -> bool:
        return predictor.part != DISPERSION or self.family.mean_needs_dispersions

    @cached_property
    def factors(self) -> list[Expression]:
        positions = [self.residual.position] if self.residual else []
        return [*(factor for predictor in self.predictors for factor in predictor.factors), *positions]

    @cached_property
    def variables(self) -> dict[str, Expression]:
        return _variables(self.factors)

    @property
    def mean_factors(self) -> list[Expression]:
        """Those that the mean of the response depends on."""
        return [factor for one in self.predictors if self.shapes_mean(one) for factor in one.factors]

    @property
    def mean_variables(self) -> dict[str, Expression]:
        return _variables(self.mean_factors)

    @property
    def outcome(self) -> str:
        """The column of the response that a simulation replaces: in `I(y - start) ~ start`, it is `y`."""
        names = self.response.expression.variables
        return next((name for name in names if name not in self.variables), next(iter(names)))

    def learn(self, sample: Sample) -> dict[str, FactorState]:
        states: dict[str, FactorState] = {}
        self.response.learn(sample, states)
        learn(self.factors, sample, states)
        if self.residual:
            self.residual.learn(sample, states)
            self.residual.check_sd_by_visit(self.dispersion, states)
        return states


class Observed(NamedTuple):
    """Some rows: their responses, their sizes (as a binomial's trials), and their designs."""

    values: Array
    size: Array
    designs: RowDesigns


class Submodel:
    def __init__(
        self, spec: SubmodelSpec, states: dict[str, FactorState], slots: Slots, first_effect: int
    ) -> None:
        self.spec = spec
        self.states = states
        self.name = spec.name
        self.family = spec.family
        self.linear = spec.linear
        #: The response's categories, if it has any.
        self.categories = spec.response.levels(states)
        mean, *others = spec.predictors
        cut = spec.family.thresholds
        self.mean = Predictor(mean, states, slots, first_effect, no_intercept=cut is not None)
        self.ordered = None if cut is None else Ordered(self.categories, cut, slots)
        #: Their places among the natural parameters, if it has any.
        self.thresholds = self.ordered.indices if self.ordered else np.zeros(0, dtype=int)
        #: By role.
        self.predictors = {MEAN: self.mean}
        for one in others:
            self.predictors[one.role] = Predictor(one, states, slots, first_effect + self.n_effects)
        self.residual = Residual(spec.residual, states, slots) if spec.residual else None

    @property
    def n_effects(self) -> int:
        return sum(len(one.effects) for one in self.predictors.values())

    @property
    def auxiliary(self) -> list[Predictor]:
        return list(self.predictors.values())[1:]

    def designs(self, columns: Columns, n_rows: int, whose: Whose) -> RowDesigns:
        return {role: one.designs(columns, n_rows, whose) for role, one in self.predictors.items()}

    @property
    def shaping_mean(self) -> list[Predictor]:
        """The predictors that the mean of the response depends on."""
        return [one for one in self.predictors.values() if self.spec.shapes_mean(one.spec)]

    def mean_designs(self, columns: Columns, n_rows: int, whose: Whose, dtype: type = float) -> RowDesigns:
        return {one.role: one.designs(columns, n_rows, whose, dtype) for one in self.shaping_mean}

    def observe(self, chunk: Chunk, index: int) -> Observed:
        """The chunk's rows for this submodel, its `index`th."""
        maker, observed = chunk.observed.get(index, (None, None))
        if maker is not self:
            records = chunk.responses[index]
            whose = chunk.whose(records.subject)
            values, size = self.spec.response.evaluate(records.columns, self.states, whose)
            observed = Observed(values, size, self.designs(records.columns, len(records), whose))
            if observed.designs[MEAN].fixed.size <= _MOST_KEPT_CELLS:
                chunk.observed[index] = self, observed
        return cast(Observed, observed)

    def category_weights(self, index: int, chunk: Chunk) -> Array:
        """The weight of those rows in each of the response's categories."""
        records = chunk.responses[index]
        values = self.spec.response.evaluate(records.columns, self.states, chunk.whose(records.subject))[0]
        return np.bincount(values.astype(int), chunk.weights[records.subject], len(self.categories))

    def sides(self, chunk: Chunk, index: int) -> Array:
        """On which side of each of those rows' values the true one lies."""
        records = chunk.responses[index]
        if self.spec.response.censoring is None:
            return np.full(len(records), EXACT)
        return self.spec.response.sides(records.columns, self.states, chunk.whose(records.subject))

    def given(self, natural: Array, designs: RowDesigns, size: Array, effects: Array) -> Predictors:
        """The predictors at each row's random effects b."""
        shifts = self.loadings(designs, np.eye(effects.shape[1]))
        return self.at_zero(natural, designs, size).shifted(np.einsum("pjk,jk->pj", shifts, effects))

    def at_zero(self, natural: Array, designs: RowDesigns, size: Array) -> Predictors:
        """The predictors with the random effects at zero. One that has no design is missing."""
        main, *others = (
            one.linear(designs[role], natural).fixed if role in designs else np.full(len(size), np.nan)
            for role, one in self.predictors.items()
        )
        cuts = [np.full(len(size), value) for value in natural[self.thresholds]]
        return Predictors(main, size, (*cuts, *others))

    def loadings(self, designs: RowDesigns, factor: Array) -> Array:
        """On z, (predictors, rows, effects), up to the last predictor that is random and has a design."""
        random = [role in designs and len(one.effects) > 0 for role, one in self.predictors.items()]
        count = 1 + max(np.flatnonzero(random), default=0)
        loadings = np.zeros((count, len(designs[MEAN].offset), factor.shape[1]))
        for place, (role, predictor) in enumerate(self.predictors.items()):
            if random[place]:
                loadings[place] = designs[role].random @ factor[predictor.effects]
        return loadings

    def variance(self, mean: Array, at: Predictors) -> Array:
        """Of a response with this mean; or if it is ordered, at these predictors."""
        if self.ordered:
            return self.ordered.score_variance(at)
        if self.family.variance is None:
            raise FormulaError(
                f"The {self.family.name} family has no Pearson residuals. Use residuals('quantile')."
            )
        variance = self.family.variance(mean, at)
        if self.family.signature and (np.isnan(variance) & np.isfinite(mean)).any():
            raise FormulaError(self.family.lacking("variance"))
        return variance

    def coefficient_quantities(self, natural: Array) -> Iterator[Quantity]:
        for predictor in self.predictors.values():
            if predictor.spec.part != DISPERSION:
                yield from predictor.quantities(natural)

    def auxiliary_quantities(self, natural: Array) -> Iterator[Quantity]:
        if self.ordered:
            yield from self.ordered.quantities(self.spec.prefix, natural)
        for predictor in self.auxiliary:
            if predictor.spec.part == DISPERSION:
                yield from predictor.quantities(natural)
        if self.residual:
            yield from self.residual.quantities(self.spec.prefix, natural)
