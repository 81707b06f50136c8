"""The covariate that a trajectory runs along."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, as_labels, comparable, decoded, take
from jointmix.data.records import per_subject
from jointmix.errors import FormulaError
from jointmix.formula.expression import Expression
from jointmix.models.chunks import Chunk, Study, group_key
from jointmix.models.parsing.classes import is_latent
from jointmix.models.spec import LATENT
from jointmix.prediction.curves.tables import read_times
from jointmix.prediction.marginal.grid import columns_of, keys_of, levels_of, read_names
from jointmix.prediction.marginal.population import Target

_POINTS = 41


class Axis(NamedTuple):
    name: str
    key: str
    values: list[Any]
    #: The values, as designs read them.
    columns: Columns
    is_factor: bool
    #: Whether the user chose the values.
    stated: bool

    def outline(self) -> "Axis":
        """With only its ends and its middle."""
        places = np.unique([0, len(self.values) // 2, len(self.values) - 1])
        return self._replace(values=[self.values[one] for one in places], columns=take(self.columns, places))


def _varies_within(factor: str, key: str, chunk: Chunk) -> bool:
    columns = chunk.responses[0].columns
    groups = as_labels(columns[group_key(factor)])
    return len(per_subject(columns[key], groups.codes, len(groups.levels))[1]) > 0


def varies_within(target: Target, study: Study, key: str) -> bool:
    """In a GLMM, within some subject."""
    factor = target.estimates.model.subject_level
    return factor is not None and any(study.run(_varies_within, factor, key))


def _candidates(target: Target, study: Study) -> Iterator[str]:
    """What residuals are ordered by; numbers whose effects are by class or random; whatever changes."""
    submodel = target.submodel
    formula = submodel.spec.formula
    if submodel.residual:
        yield from submodel.residual.spec.position.variables
    terms = [term for term in formula.terms if any(map(is_latent, term))]
    terms += [term for part in formula.random for term in part.terms]
    factors: list[Expression] = [factor for term in terms for factor in term]
    yield from (key for one in factors for key in one.variables if levels_of(submodel, key) is None)
    fixed = dict.fromkeys(key for term in formula.terms for factor in term for key in factor.variables)
    numbers_first = sorted(fixed, key=lambda key: levels_of(submodel, key) is not None)
    yield from (key for key in numbers_first if varies_within(target, study, key))


def _default(target: Target, study: Study) -> str:
    variables = target.submodel.spec.mean_variables
    for key in _candidates(target, study):
        if key in variables and key != LATENT:
            return str(variables[key].value)
    raise FormulaError("No covariate changes within a subject, so name the one to go along as `x`.")


def along(target: Target, key: str, chunk: Chunk) -> Column:
    """Its value at each of the response's rows."""
    records = chunk.responses[target.index]
    return (
        records.time if target.followed and key == target.estimates.model.spec.time else records.columns[key]
    )


def _ends(target: Target, key: str, chunk: Chunk) -> Array:
    values = comparable(decoded(along(target, key, chunk))).astype(float)
    return np.array([values.min(initial=np.inf), values.max(initial=-np.inf)])


def range_of(target: Target, study: Study, key: str) -> Array:
    ends = np.array(study.run(_ends, target, key))
    return np.unique(np.linspace(ends[:, 0].min(), ends[:, 1].max(), _POINTS))


def axis_of(target: Target, study: Study, x: str | None, times: Any) -> Axis:
    """In a model with events it is the clock."""
    submodel, clock = target.submodel, target.estimates.model.spec.time
    if target.followed:
        if x not in (None, clock):
            raise FormulaError(f"A marker's trajectory is along `{clock}`. For `{x}`, use `plot_means`.")
        values = range_of(target, study, clock) if times is None else read_times(times)
        return Axis(clock, clock, values.tolist(), {clock: values}, False, times is not None)
    name = x or _default(target, study)
    key = keys_of(submodel, name)[0]
    levels = levels_of(submodel, key)
    if levels is None:
        points = (range_of(target, study, key) if times is None else read_times(times)).tolist()
    else:
        points = read_names("times", {name: times})[name] or levels
    columns = columns_of(submodel, pd.DataFrame({name: points}))
    return Axis(name, key, points, columns, levels is not None, times is not None)
