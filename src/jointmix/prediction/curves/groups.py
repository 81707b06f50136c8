"""The covariates that users name, and the subjects who share their values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, as_labels, concatenate
from jointmix.errors import FormulaError, suggestion
from jointmix.formula.expression import Expression
from jointmix.inference.members import probabilities_by_chunk
from jointmix.inference.training import Training
from jointmix.models.chunks import Chunk, Study
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model
from jointmix.models.spec import LATENT
from jointmix.prediction.marginal.grid import keys_among, levels_among

MOST_GROUPS = 12


def variables_of(model: Model) -> dict[str, Expression]:
    parts = [*model.spec.beside_visits, *model.spec.causes]
    return {key: variable for part in parts for key, variable in part.variables.items()}


def covariate_keys(model: Model, name: str) -> list[str]:
    variables = {key: one for key, one in variables_of(model).items() if key != model.spec.time}
    if not (keys := keys_among(variables, name)):
        hint = suggestion(name, variables) if variables else "It has none."
        raise FormulaError(f"`{name}` is not a covariate of the model. {hint}")
    return keys


def at_entry(key: str, chunk: Chunk) -> Column:
    """By subject; in a GLMM, by row."""
    if not isinstance(chunk, Cohort):
        return chunk.responses[0].columns[key]
    of_events = key in {*chunk.event_covariates.constants, *chunk.event_covariates.steps}
    covariates = chunk.event_covariates if of_events else chunk.marker_covariates
    return covariates.at([key], "", np.arange(len(chunk.ids)), chunk.outcomes.entry, inclusive=True)[key]


def _changing(cohort: Cohort) -> set[str]:
    both = (cohort.marker_covariates, cohort.event_covariates)
    return {key for one in both for key, steps in one.steps.items() if steps.counts.max(initial=0) > 1}


def changing(study: Study) -> set[str]:
    """The covariates that change during someone's follow-up, and so are known only while they stayed."""
    return set[str]().union(*study.run(_changing))


def _distinct(key: str, chunk: Chunk) -> Column:
    column = at_entry(key, chunk)
    return column[np.unique(as_labels(column).codes, return_index=True)[1][: MOST_GROUPS + 1]]


def factor_levels(model: Model, key: str) -> list[Any] | None:
    """The reference first. None unless some formula takes it as a factor."""
    factors = [(one.spec.factors, one.states) for one in model.submodels]
    factors += [(one.spec.factors, one.states) for one in model.hazards]
    return next(filter(None, (levels_among(*pair, key) for pair in factors)), None)


def values_of(model: Model, study: Study, key: str) -> list[Any]:
    """A factor's levels, or else the values that occur. Of too many for groups, only some are given."""
    if levels := factor_levels(model, key):
        return levels
    return list(as_labels(concatenate(study.run(_distinct, key))).compact().levels.tolist())


class Group(NamedTuple):
    labels: Mapping[str, Any]
    estimates: Estimates
    study: Study


def _within(values: Mapping[str, Any], chunk: Chunk) -> Chunk:
    kept = np.all(
        [as_labels(at_entry(key, chunk)).codes_in([one]) == 0 for key, one in values.items()], axis=0
    )
    if isinstance(chunk, Cohort):
        return chunk.take(np.flatnonzero(kept))
    return replace(chunk, responses=(chunk.responses[0].where(kept),))


def _size(chunk: Chunk) -> int:
    return len(chunk.ids if isinstance(chunk, Cohort) else chunk.responses[0])


def _subgroup(study: Study, pick: Callable[[Any], Chunk]) -> Study:
    study = study.map(pick)
    return replace(
        study, chunks=[one for one, size in zip(study.chunks, study.run(_size), strict=True) if size]
    )


def _followed_beyond(time: float, cohort: Cohort) -> Cohort:
    return cohort.take(np.flatnonzero(cohort.outcomes.exit > time))


def followed_beyond(study: Study, time: float) -> Study:
    return _subgroup(study, partial(_followed_beyond, time))


def _weighted(code: int, chunk: Chunk, probabilities: Array) -> Chunk:
    return replace(chunk, weights=chunk.weights * probabilities[:, code])


def _classes(training: Training) -> Iterator[Group]:
    """Everyone counts in each class by their probability of it."""
    pool = training.study.pool
    probabilities = pool.put(probabilities_by_chunk(training.given_all, training.estimates.natural))
    for code, own in enumerate(training.by_class):
        chunks = pool.keep(partial(_weighted, code), own.study.chunks, probabilities)
        yield Group({LATENT: code + 1}, own.estimates, replace(own.study, chunks=chunks))


def read_by(by: str | Sequence[str] | None) -> list[str]:
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(name, str) for name in names):
        raise FormulaError("`by` must be the name of a covariate of the model, or a list of names.")
    return list(dict.fromkeys(names))


def groups_of(training: Training, by: Sequence[str]) -> list[Group]:
    """One for each combination that occurs. With classes, `latent` may be among the names."""
    model, study = training.estimates.model, training.study
    by_class = model.classes is not None and LATENT in by
    keys = {name: covariate_keys(model, name)[0] for name in by if not (by_class and name == LATENT)}
    values = {name: values_of(model, study, key) for name, key in keys.items()}
    moving = changing(study) if model.hazards and keys else set()
    for name, key in keys.items():
        if key in moving:
            raise FormulaError(f"`{name}` changes during follow-up, so it makes no groups of subjects.")
    if np.prod([len(own) for own in values.values()]) > MOST_GROUPS:
        raise FormulaError(
            f"`by` makes over {MOST_GROUPS} groups. For a number, choose some values and give them to "
            "`marginal_means` or `standardise`."
        )
    found = []
    for whole in _classes(training) if by_class else [Group({}, training.estimates, study)]:
        for cell in product(*values.values()):
            pick = partial(_within, dict(zip(keys.values(), cell, strict=True)))
            own = _subgroup(whole.study, pick) if keys else whole.study
            if own.chunks:
                found.append(
                    Group({**whole.labels, **dict(zip(keys, cell, strict=True))}, whole.estimates, own)
                )
    return found
