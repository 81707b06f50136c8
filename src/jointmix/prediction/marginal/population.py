"""The response that a table is of, and the rows or subjects that it averages over."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, as_labels, comparable, decoded, take
from jointmix.errors import FormulaError, check_choice, first_few
from jointmix.models.chunks import Chunk, Study
from jointmix.models.glmm.grouping import group_key
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Estimates, Model
from jointmix.models.regression import Regression


class Rows(NamedTuple):
    """Values of some covariates, and how much each combination counts."""

    columns: Columns
    weights: Array

    def only(self, keys: Collection[str]) -> "Rows":
        if not keys:
            return Rows({}, self.weights.sum(keepdims=True))
        return Rows({key: self.columns[key] for key in keys}, self.weights)

    def distinct(self) -> "Rows":
        group = np.zeros(len(self.weights), dtype=np.int64)
        for column in self.columns.values():
            labels = as_labels(column)
            group = as_labels(group * len(labels.levels) + labels.codes).codes
        example = np.empty(group.max(initial=-1) + 1, dtype=np.int64)
        example[group] = np.arange(len(group))
        return Rows(take(self.columns, example), np.bincount(group, self.weights))


@dataclass(frozen=True)
class Target:
    """A GLMM's response, or one marker of a joint model."""

    estimates: Estimates[Model]
    index: int

    @classmethod
    def of(cls, estimates: Estimates[Model], marker: str | None) -> "Target":
        model = estimates.model
        if not isinstance(model, JointModel):
            if marker is not None:
                raise FormulaError("`marker` is for joint models. A GLMM has one response, so leave it out.")
            return cls(estimates, 0)
        names = list(model.markers)
        if marker is None and len(names) > 1:
            raise FormulaError(f"The markers are {first_few(names)}. Choose one, as in marker={names[0]!r}.")
        chosen = names[0] if marker is None else marker
        check_choice("marker", chosen, names)
        return cls(estimates, names.index(chosen))

    @property
    def regression(self) -> Regression:
        return self.estimates.model.regressions[self.index]

    @property
    def joint(self) -> bool:
        return isinstance(self.estimates.model, JointModel)

    @property
    def factor_indices(self) -> Array:
        """Its rows of the random effects' factor, as places in the natural parameters."""
        effects = self.estimates.model.effects
        return effects.indices[effects.of(self.regression.name)] if self.joint else effects.indices

    @property
    def changing(self) -> list[str]:
        """Covariates that the data show only until a subject leaves, so that no average of them is fair."""
        model = self.estimates.model
        if not isinstance(model, JointModel):
            return []
        variables = self.regression.spec.variables
        return [key for key, variable in variables.items() if variable.carried or key == model.spec.time]


def subject_factor(model: Model) -> str | None:
    """A GLMM's outermost grouping factor, or if they are crossed, its first."""
    if not isinstance(model, GlmmModel):
        return None
    return next(iter(model.nesting.order if model.nesting.nested else model.spec.groupings), None)


def rows_of(target: Target, over: str, keys: Collection[str], chunk: Chunk) -> Rows:
    if isinstance(chunk, Cohort):
        return Rows({key: chunk.marker_covariates.constants[key] for key in keys}, chunk.weights)
    records, factor = chunk.responses[0], subject_factor(target.estimates.model)
    weights = chunk.weights[records.subject]
    if over == "subjects" and factor is not None:
        group = as_labels(records.columns[group_key(factor)]).codes
        weights = weights / np.bincount(group)[group]
    return Rows({key: records.columns[key] for key in keys}, weights)


class _Tally(NamedTuple):
    total: float
    weight: float
    #: The lowest and the highest value, and one between them if there is any.
    examples: set[float]


def _tally(column: Column, weights: Array) -> _Tally:
    numbers = comparable(decoded(column)).astype(float)
    ends = [numbers.min(), numbers.max()]
    between = numbers[(numbers > ends[0]) & (numbers < ends[1])]
    return _Tally(float(weights @ numbers), float(weights.sum()), set(map(float, [*ends, *between[:1]])))


def _tallies(target: Target, over: str, keys: list[str], chunk: Chunk) -> list[_Tally]:
    rows = rows_of(target, over, keys, chunk)
    return [_tally(rows.columns[key], rows.weights) for key in keys]


#: The data of the fit, given the covariates that are needed of them; an error if they were not kept.
StudyFor = Callable[[list[str]], Study]


def typical_values(target: Target, study: StudyFor, over: str, keys: list[str]) -> Iterator[list[float]]:
    """For each numeric covariate, its mean; or its values if it has only two, as a treatment's code has."""
    by_chunk = study(keys).run(_tallies, target, over, keys) if keys else []
    for parts in zip(*by_chunk, strict=True):
        seen = sorted(set().union(*(part.examples for part in parts)))
        mean = sum(part.total for part in parts) / sum(part.weight for part in parts)
        yield [int(one) if one.is_integer() else one for one in seen] if len(seen) <= 2 else [mean]
