"""A hazard's design at stated values of its covariates and links."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Columns
from jointmix.data.table import Table
from jointmix.errors import FormulaError, suggestion
from jointmix.formula.design import ColumnPart, evaluate_numbers
from jointmix.formula.expression import Expression
from jointmix.inference.estimates import name_key
from jointmix.models.events.curves import with_columns
from jointmix.models.events.hazard import Hazard
from jointmix.prediction.marginal.grid import keys_among


def _whose(_: Array) -> str:
    return "one of the values asked for"


class HazardTerms:
    """Its *inputs* are the covariates and the links, each of which is taken as a column."""

    def __init__(self, hazard: Hazard) -> None:
        self.hazard = hazard
        #: By column of the design.
        self.reads = [
            {key: one for part in parts for key, one in self._as_read(part).variables.items()}
            for parts in hazard.design.columns
        ]
        self.inputs = {key: one for own in self.reads for key, one in own.items()}

    def _as_read(self, part: ColumnPart) -> Expression:
        link = self.hazard.spec.links.get(part.factor)
        if link and link.kind.by_effect:
            return Expression(part.name, "column", value=part.name)
        return with_columns(part.factor, self.hazard.spec.links)

    def key_of(self, name: str) -> str | None:
        """A marker's name stands for its value."""
        same = [
            key for text in (name, f"value({name})") for key in self.inputs if name_key(key) == name_key(text)
        ]
        return next(iter(same or keys_among(self.inputs, name)), None)

    def places_within(self, keys: Collection[str]) -> list[int]:
        """The columns that read these inputs and no others."""
        return [place for place, own in enumerate(self.reads) if own and own.keys() <= set(keys)]

    def gradients(self, places: list[int], columns: Columns, n_rows: int, n_parameters: int) -> Array:
        """Of the sum of these columns' terms, in the natural parameters."""
        hazard = self.hazard
        design = hazard.design.narrowed(places)
        matrix = design.matrix(columns, n_rows, _whose)
        for column, parts in zip(matrix.T, design.columns, strict=True):
            for part in (one for one in parts if one.factor in hazard.spec.linking):
                values = evaluate_numbers(self._as_read(part), columns, hazard.states, _whose)
                column *= values[:, part.which] if values.ndim > 1 else values
        found = np.zeros((n_rows, n_parameters))
        found[:, hazard.coefficients[places]] = matrix
        return found

    def offset(self, key: str, columns: Columns) -> Any:
        """The sum of the offsets that read only this input."""
        own = [one for one in self.hazard.spec.formula.offsets if list(one.variables) == [key]]
        return sum(evaluate_numbers(one, columns, self.hazard.states, _whose) for one in own)


def typed(cells: pd.DataFrame) -> Columns:
    table = Table(cells, "the values asked for")
    return {key: table.column(key) for key in cells}


def check_known(names: Collection[str], terms: Collection[HazardTerms]) -> None:
    for name in names:
        if all(one.key_of(name) is None for one in terms):
            known: Mapping[str, Any] = {key: None for one in terms for key in one.inputs}
            hint = suggestion(name, known) if known else "It has none."
            raise FormulaError(f"`{name}` is not a covariate or link of a hazard, outside `strata()`. {hint}")
