"""The one description of a model: its submodels, its levels and its transitions."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from jointmix.arrays import Array, Indices, Mask, run_starts
from jointmix.data.columns import Labels, as_labels
from jointmix.errors import FormulaError
from jointmix.estimation.breslow import Baselines, Jumps
from jointmix.estimation.restriction import Restriction
from jointmix.formula.functions import FactorState
from jointmix.likelihood.block import Block
from jointmix.likelihood.classes import ClassBlock
from jointmix.likelihood.jumps import JumpTimes
from jointmix.likelihood.parameters import ZERO, Parameters, Point, Slots
from jointmix.likelihood.scaling import triangle_of
from jointmix.models.chunks import Chunk, Study, group_key
from jointmix.models.classes import Classes, SomeChunk, class_name, in_classes
from jointmix.models.effects import Bracket, Effects
from jointmix.models.events.centres import KnownCentres
from jointmix.models.events.hazard import Hazard
from jointmix.models.grouping import Nesting
from jointmix.models.least_squares import Start, bracket_triangles, start_of
from jointmix.models.predictor import DISPERSION, Predictor
from jointmix.models.quantities import Quantity, gradients_of
from jointmix.models.spec import BY_CLASS, Spec
from jointmix.models.submodel import Submodel

# A direction whose standard deviation is this small, next to the noise, has none.
_SINGULAR = 1e-3
# A correlation beyond this is at the end of its range.
_EXTREME = 0.995
# A row is estimable if it is this near to having no share in a dependency.
_ROUNDING = 1e-6
_PARAMETERS_A_CHUNK = 50
_FOUND_BY_FIT = ("parameters", "effect_scaling", "dependencies", "centres", "units")


class FollowUpFacts(NamedTuple):
    #: For each cause, the states of its factors, and its baselines.
    hazards: Sequence[dict[str, Any]] = ()
    origin: float = 0.0
    last_exit: float = 0.0
    #: The labels of each text column in `Surv()`, and the statuses that were coded 1/2.
    status_labels: Mapping[str, list[Any]] = {}
    from_one: Sequence[str] = ()


class Frozen(NamedTuple):
    """What was learned from the data before the fit. With the spec, it rebuilds the model."""

    #: For each submodel, the levels, knots and centres of its factors.
    states: Sequence[dict[str, FactorState]]
    nesting: Nesting
    follow_up: FollowUpFacts = FollowUpFacts()
    #: The states of the factors in `membership`.
    membership: dict[str, FactorState] | None = None


class Level(NamedTuple):
    """A grouping factor, with the places of its effects in b."""

    name: str
    columns: tuple[str, ...]
    effects: Indices

    def columns_in(self, predictor: Predictor) -> Indices:
        """Which of the predictor's random columns it feeds."""
        return np.flatnonzero((predictor.effects[:, None] == self.effects).any(axis=1))


def _brackets(predictor: Predictor, owner: str, centre: str | None) -> Iterator[Bracket]:
    for term, design in zip(predictor.spec.formula.random, predictor.random, strict=True):
        level = ":".join(term.group)
        yield Bracket(level, owner, predictor.role, design.names, term.correlated, level == centre)


def _frailty_triangles(hazard: Hazard, clock: str, cohort: Any) -> tuple[Array, int]:
    designs = hazard.frailty_at_exits(cohort, clock)
    return triangle_of(designs), len(designs)


class Model:
    """A spec with its frozen designs. It holds nothing of any subject.

    If latent classes have covariances of their own, `effects` are those of the class with this `code`.
    """

    def __init__(self, spec: Spec, frozen: Frozen, code: int = 0) -> None:
        self.spec = spec
        self.frozen = frozen
        self.follow_up = frozen.follow_up
        self.origin = frozen.follow_up.origin
        self.last_exit = frozen.follow_up.last_exit
        slots = Slots()
        self.submodels: list[Submodel] = []
        for one, states in zip(spec.submodels, frozen.states, strict=True):
            first_effect = sum(earlier.n_effects for earlier in self.submodels)
            self.submodels.append(Submodel(one, states, slots, first_effect))
        brackets = [
            bracket
            for submodel in self.submodels
            for predictor in submodel.predictors.values()
            for bracket in _brackets(predictor, submodel.name * submodel.spec.named, spec.centre)
        ]
        #: By the name of the event that has it.
        self.frailties: dict[str, Predictor] = {}
        for cause, fields in zip(spec.causes, frozen.follow_up.hazards, strict=True):
            if cause.frailty:
                first_effect = sum(len(one.names) for one in brackets)
                self.frailties[cause.name] = Predictor(cause.frailty, fields["states"], slots, first_effect)
                brackets += _brackets(self.frailties[cause.name], cause.name, spec.centre)
        #: One for each class that has its own, or else one.
        self.all_effects = (
            [Effects(brackets, "full", slots, class_name(one)) for one in range(spec.classes)]
            if spec.covariance == BY_CLASS
            else [Effects(brackets, spec.covariance, slots)]
        )
        self.effects = self.all_effects[code]
        #: If they are `nested`, the outermost comes first and its groups are the subjects.
        self.levels = [
            Level(name, spec.groupings[name], np.flatnonzero(self.effects.levels == name))
            for name in frozen.nesting.order
        ]
        self.nested = frozen.nesting.nested
        markers = {submodel.name: submodel for submodel in self.submodels}
        #: Each is the rate of a move between two states.
        self.hazards = [
            Hazard(spec, index, fields, markers, self.frailties, self.effects, slots)
            for index, fields in enumerate(frozen.follow_up.hazards)
        ]
        #: None also where they are taken as known, so that `latent` is an ordinary factor.
        self.classes = Classes(spec, frozen.membership or {}, slots) if spec.membership else None
        constraints = tuple(one for effects in self.all_effects for one in effects.constraints)
        self.parameters = Parameters.none(slots.count, constraints)
        #: Makes effects on orthonormal designs, in units of the noise, into the user's.
        self.effect_scaling = np.eye(len(self.effects.names))
        #: By the key of a predictor or hazard: the combinations of its columns that were zero in the fit.
        self.dependencies: Mapping[str, Array] = {}
        #: By the key of a dispersion with a formula: the mean of each of its columns, and of its offset.
        self.centres: Mapping[str, Array] = {}
        #: By the key of a mean that has units, if no dispersion shows them: the size of a large change in it.
        self.units: Mapping[str, float] = {}
        self.known_centres: KnownCentres | None = None

    @property
    def centre_effects(self) -> Indices:
        return np.flatnonzero(self.effects.levels == self.spec.centre)

    @property
    def predictors(self) -> list[Predictor]:
        """Of all the submodels."""
        return [predictor for submodel in self.submodels for predictor in submodel.predictors.values()]

    @property
    def written_levels(self) -> list[Level]:
        """In the order of the formulas."""
        by_name = {level.name: level for level in self.levels}
        return [by_name[name] for name in self.spec.groupings]

    @property
    def subject_level(self) -> str | None:
        """The outermost grouping factor, or if they are crossed, the first; with none, the series'."""
        if self.spec.centre:
            return self.spec.id
        levels = self.levels if self.nested else self.written_levels
        return next(iter([*(level.name for level in levels), *self.spec.all_groupings]), None)

    @property
    def log_concave(self) -> bool:
        return all(submodel.family.log_concave for submodel in self.submodels)

    @property
    def least_chunks(self) -> int:
        """For a rough fit of the hazards that is not led astray by their many parameters."""
        return 1 + sum(len(hazard.indices) for hazard in self.hazards) // _PARAMETERS_A_CHUNK

    @cached_property
    def fixed_effects(self) -> Restriction:
        """How many working parameters, at the front, are the first mean's, and how they are scaled."""
        coefficients = self.submodels[0].mean.coefficients
        jacobian = self.parameters.matrix[coefficients[coefficients != ZERO]]
        triangle = jacobian[np.ix_(jacobian.any(axis=1), jacobian.any(axis=0))]
        return Restriction(triangle.shape[1], float(np.log(np.abs(triangle.diagonal())).sum()))

    @property
    def restriction(self) -> Restriction | None:
        return self.fixed_effects if self.spec.reml else None

    @property
    def baselines(self) -> Baselines | None:
        """Those that are jumps."""
        own = [hazard.breslow for hazard in self.hazards if hazard.breslow]
        if not own:
            return None
        times = JumpTimes(*map(np.concatenate, zip(*(one.times for one in own), strict=True)))
        return Baselines(times, [len(one.jumps) for one in own], np.concatenate([one.jumps for one in own]))

    def with_jumps(self, jumps: Jumps) -> Self:
        """As a fit has found them."""
        sizes, events = iter(jumps.sizes.tolist()), iter(jumps.events.tolist())

        def fitted(record: Any) -> Any:
            if not (record and "jumps" in record):
                return record
            count = len(record["jumps"])
            return record | {"jumps": list(islice(sizes, count)), "counts": list(islice(events, count))}

        hazards = [
            one | {"baselines": {level: fitted(record) for level, record in one["baselines"].items()}}
            for one in self.follow_up.hazards
        ]
        again = Model(self.spec, self.frozen._replace(follow_up=self.follow_up._replace(hazards=hazards)))
        return self.changed(frozen=again.frozen, follow_up=again.follow_up, hazards=again.hazards)

    def changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).pop("fixed_effects", None)
        vars(other).update(attributes)
        return other

    def given_class(self, code: int) -> "Model":
        """The ordinary model of those who are known to be in this class."""
        own = Model(self.spec, self.frozen, code) if code and len(self.all_effects) > 1 else self
        found = {name: getattr(self, name) for name in _FOUND_BY_FIT}
        return own.changed(**found, classes=None, all_effects=[own.effects])

    def refuse_classes(self, what: str, remedy: str = "") -> None:
        if self.classes:
            raise FormulaError(f"{what} is not offered with `classes`. {remedy}".strip())

    def by_class(self, chunk: SomeChunk) -> Iterator[tuple["Model", SomeChunk]]:
        """For each class, its model and the chunk with everyone in it. Without classes, itself alone."""
        if self.classes is None:
            yield self, chunk
            return
        for code in range(self.classes.count):
            yield self.given_class(code), in_classes(self.classes.count, code, chunk)

    def over_classes(self, chunk: SomeChunk, build: Callable[["Model", SomeChunk], Block]) -> Block:
        """From a maker of ordinary blocks."""
        blocks = [build(*one) for one in self.by_class(chunk)]
        if self.classes is None:
            return blocks[0]
        return ClassBlock(blocks, self.classes.design(chunk), self.classes.indices)

    def groups_of_subjects(self, cohort: Any) -> dict[str, Labels]:
        """For each level of a model with events."""
        own = Labels(np.arange(len(cohort.ids)), cohort.ids)
        return {
            level.name: cohort.centres if level.name == self.spec.centre else own for level in self.levels
        }

    def groups(self, chunk: Chunk, index: int = 0) -> dict[str, Labels]:
        """For each level, the groups of the `index`th submodel's rows, numbered as the blocks number them."""
        if self.hazards:
            subject = chunk.responses[index].subject if self.submodels else np.zeros(0, dtype=int)
            return {name: labels[subject] for name, labels in self.groups_of_subjects(chunk).items()}
        records = chunk.responses[index]
        groups = {}
        for level in self.levels:
            if self.nested and level is self.levels[0]:
                groups[level.name] = Labels(records.subject, chunk.ids)
                continue
            labels = as_labels(records.columns[group_key(level.name)])
            if self.nested:
                # Rows are sorted by group, so numbering by appearance keeps children next to each other.
                fresh = run_starts(labels.codes)
                labels = Labels(np.cumsum(fresh) - 1, labels.levels[labels.codes[fresh]])
            groups[level.name] = labels
        return groups

    def groupings(self, chunk: Chunk, index: int) -> list[tuple[Indices, Indices]]:
        """For each level that feeds a submodel's mean: the rows' groups, and its random columns."""
        mean = self.submodels[index].mean
        pairs = zip(self.groups(chunk, index).values(), self.levels, strict=True)
        return [(labels.codes, own) for labels, level in pairs if len(own := level.columns_in(mean))]

    def baseline_quantities(self, natural: Array) -> Iterator[Quantity]:
        for hazard in self.hazards:
            yield from hazard.baseline_quantities(natural, named=len(self.hazards) > 1)

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        for submodel in self.submodels:
            yield from submodel.coefficient_quantities(natural)
        for hazard in self.hazards:
            yield from hazard.quantities(natural)
        yield from self.baseline_quantities(natural)
        for submodel in self.submodels:
            yield from submodel.auxiliary_quantities(natural)
        for effects in self.all_effects:
            yield from effects.quantities(natural)
        if self.classes:
            yield from self.classes.quantities(natural)

    def estimable(self, key: str, design: Array) -> Mask:
        """Which rows of a design have a predictor that is the same whichever terms are left out."""
        if not len(self.dependencies.get(key, ())):
            return np.ones(len(design), dtype=bool)
        vectors = self.dependencies[key].T
        allowed = _ROUNDING * (1 + np.abs(design) @ np.abs(vectors))
        return np.asarray((np.abs(design @ vectors) <= allowed).all(axis=1))

    def _per_effect(self, units: Sequence[float]) -> Array:
        """From the unit of each submodel's mean. The other predictors have none."""
        found = np.ones(len(self.effects.names))
        for submodel, unit in zip(self.submodels, units, strict=True):
            found[submodel.mean.effects] = unit
        return found

    def with_starting_values(self, study: Study) -> tuple[Self, list[Start]]:
        """The submodels and the random effects get working parameters, the first fixed effects first."""
        starts = [start_of(submodel, index, study) for index, submodel in enumerate(self.submodels)]
        own = [one for start in starts for one in start.predictors.values()]
        triangles = [(triangle, one.n_rows) for one in own for triangle in one.triangles]
        for hazard in self.hazards:
            if hazard.frailty:
                parts, counts = zip(*study.run(_frailty_triangles, hazard, self.spec.time), strict=True)
                triangles += [
                    (one, sum(counts)) for one in bracket_triangles(hazard.frailty, np.vstack(parts))
                ]
        scaling = self.effects.scaling([one for one, _ in triangles], [count for _, count in triangles])
        effects = self.effects.group(scaling * self._per_effect([start.unit for start in starts]))
        with_formula = {
            predictor: one
            for predictor, one in zip(self.predictors, own, strict=True)
            if predictor.spec.parameter is None
        }
        return self.changed(
            parameters=self.parameters.freeing(
                [*(group for start in starts for group in start.groups), effects]
            ),
            effect_scaling=scaling,
            dependencies={predictor.key: one.dependencies for predictor, one in with_formula.items()},
            centres={
                predictor.key: one.centre
                for predictor, one in with_formula.items()
                if predictor.role == DISPERSION
            },
            units={
                start.submodel.mean.key: start.unit
                for start in starts
                if start.submodel.family.has_units and not start.submodel.family.has_noise_scale
            },
        ), starts

    def typical_dispersion(self, submodel: Submodel, natural: Array) -> float:
        """The geometric mean over the rows of the fit."""
        predictor = submodel.predictors[DISPERSION]
        centre = self.centres.get(predictor.key, np.eye(len(predictor.coefficients) + 1)[0])
        return float(np.exp(centre @ np.append(natural[predictor.coefficients], 1.0)))

    def noise_unit(self, submodel: Submodel, natural: Array) -> float:
        """What a random effect on its mean is small next to."""
        if submodel.family.has_noise_scale:
            return self.typical_dispersion(submodel, natural)
        return self.units.get(submodel.mean.key, 1.0)

    def _noise_units(self, natural: Array) -> Array:
        return self._per_effect([self.noise_unit(submodel, natural) for submodel in self.submodels])

    def standardised_factor(self, natural: Array) -> Array:
        scaled = np.linalg.solve(self.effect_scaling, self.effects.factor(natural))
        return np.asarray(scaled / self._noise_units(natural)[:, None])

    def vanished(self, natural: Array) -> Mask:
        """Which effects have a variance of zero."""
        sizes = np.linalg.norm(np.linalg.inv(self.effect_scaling), axis=0)
        sds = np.linalg.norm(self.effects.factor(natural), axis=1)
        return np.asarray(sds * sizes / self._noise_units(natural) < _SINGULAR)

    def _by_covariance(self) -> list[Self]:
        return [self if one is self.effects else self.changed(effects=one) for one in self.all_effects]

    def is_singular(self, natural: Array) -> bool:
        factors = [one.standardised_factor(natural) for one in self._by_covariance()]
        return bool((np.linalg.svd(factors, compute_uv=False) < _SINGULAR).any())

    def of_vanished(self, natural: Array, quantities: Sequence[Quantity]) -> Array:
        """Which quantities are the SD, or a correlation, of an effect whose variance is zero."""
        slots = [one.effects.indices[one.vanished(natural)] for one in self._by_covariance()]
        gone = set(np.concatenate(slots).ravel().tolist()) - {ZERO}
        return np.array(
            [bool(gone) and not gone.isdisjoint(one.indices.tolist()) for one in quantities], dtype=bool
        )

    def watched(self, point: Point) -> Array:
        """Every reported quantity but those at the end of their range, which have no standard error."""
        quantities = list(self.quantities(point.natural))
        extreme = [one.scale == "fisher" and abs(one.estimate) > _EXTREME for one in quantities]
        return gradients_of(quantities, point.jacobian)[
            ~(self.of_vanished(point.natural, quantities) | extreme)
        ]
