"""The response that a table is of, and the rows or subjects that it averages over."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, as_labels, comparable, decoded, take
from jointmix.errors import FormulaError, check_choice, first_few
from jointmix.models.chunks import Chunk, Study, group_key
from jointmix.models.estimates import Estimates
from jointmix.models.submodel import Submodel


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

    estimates: Estimates
    index: int

    @classmethod
    def of(cls, estimates: Estimates, marker: str | None) -> "Target":
        model = estimates.model
        if not model.submodels[0].spec.named:
            if marker is not None:
                raise FormulaError("`marker` is for joint models. A GLMM has one response, so leave it out.")
            return cls(estimates, 0)
        names = [submodel.name for submodel in model.submodels]
        if marker is None and len(names) > 1:
            raise FormulaError(f"The markers are {first_few(names)}. Choose one, as in marker={names[0]!r}.")
        chosen = names[0] if marker is None else marker
        check_choice("marker", chosen, names)
        return cls(estimates, names.index(chosen))

    @property
    def submodel(self) -> Submodel:
        return self.estimates.model.submodels[self.index]

    @property
    def followed(self) -> bool:
        """Whether its subjects can leave, so that it is averaged over them and not over their rows."""
        return bool(self.estimates.model.hazards)

    @property
    def factor_indices(self) -> Array:
        """The random effects' factor, as places in the natural parameters."""
        return self.estimates.model.effects.indices

    @property
    def unit(self) -> float:
        """A large change in its main predictor."""
        return self.estimates.model.units.get(self.submodel.mean.key, 1.0)

    @property
    def changing(self) -> list[str]:
        """Covariates that the data show only until a subject leaves, so that no average of them is fair."""
        variables = self.submodel.spec.mean_variables
        clock = self.estimates.model.spec.time
        return [key for key, variable in variables.items() if variable.carried or key == clock]


def rows_of(target: Target, over: str, keys: Collection[str], chunk: Any) -> Rows:
    if target.followed:
        return Rows({key: chunk.marker_covariates.constants[key] for key in keys}, chunk.weights)
    records = chunk.responses[0]
    factor = target.estimates.model.subject_level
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
