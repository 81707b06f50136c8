"""The fitted covariance of a series' residuals, as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError, check_choice, first_few
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.submodel import Submodel

_MOST_POSITIONS = 2_000


def _chosen(model: Model, marker: str | None) -> Submodel:
    having = {one.name: one for one in model.submodels if one.residual}
    if not having:
        raise FormulaError("The model has no `residual`, so its residuals are independent.")
    if marker is None and len(having) == 1:
        return next(iter(having.values()))
    check_choice("marker", marker, having)
    return having[str(marker)]


def _rows(submodel: Submodel, at: Mapping[str, Any], needed: set[str]) -> Table:
    residual = submodel.residual
    assert residual is not None
    position = residual.spec.position
    plain = position.operation == "column" or (
        position.operation == "C" and position.arguments[0].operation == "column"
    )
    seen = [visit for visit in residual.visits if visit not in residual.unseen]
    defaults = {next(iter(position.variables)): seen} if plain and seen else {}
    columns = defaults | dict(at)
    if absent := sorted(needed - columns.keys()):
        raise FormulaError(
            f"The covariance depends on {first_few(f'`{name}`' for name in absent)}. Give `at`, with a list "
            f"of the visits or times and one value of anything else, as in at={{{absent[0]!r}: ...}}."
        )
    if unused := sorted(columns.keys() - submodel.spec.variables.keys()):
        raise FormulaError(
            f"`at` has {first_few(f'`{name}`' for name in unused)}, which the model does not use."
        )
    count = max(np.size(columns[name]) for name in position.variables)
    if not 0 < count <= _MOST_POSITIONS or any(np.size(one) not in (1, count) for one in columns.values()):
        raise FormulaError(
            f"`at` needs from 1 to {_MOST_POSITIONS:,} visits or times, and of anything else one value "
            "or one for each."
        )
    frame = pd.DataFrame(
        {name: np.broadcast_to(np.array(one, dtype=object), count) for name, one in columns.items()}
    )
    if frame.isna().any(axis=None):
        raise DataError("`at` has a missing value.")
    return Table(frame.infer_objects(), "at")


def residual_covariance(
    estimates: Estimates, at: Mapping[str, Any] | None, marker: str | None, correlation: bool
) -> pd.DataFrame:
    submodel = _chosen(estimates.model, marker)
    residual = submodel.residual
    assert residual is not None
    if not isinstance(at, Mapping | None):
        name = next(iter(residual.spec.position.variables))
        raise FormulaError(f"`at` must map columns to values, as in at={{{name!r}: ...}}.")
    dispersion = submodel.predictors[DISPERSION]
    needed = {*residual.spec.position.variables, *([] if correlation else dispersion.spec.variables)}
    table = _rows(submodel, at or {}, needed)
    columns = {name: table.column(name) for name in needed}
    positions = residual.positions(columns, table.rows)
    matrix = residual.matrix(positions, estimates.natural)
    if not correlation:
        designs = dispersion.designs(columns, table.n_rows, table.rows)
        sds = np.exp(dispersion.linear(designs, estimates.natural).fixed)
        sds[~estimates.model.estimable(dispersion.key, designs.fixed)] = np.nan
        matrix = matrix * np.outer(sds, sds)
    labels = [residual.visits[int(place)] for place in positions] if residual.visits else positions
    index = pd.Index(labels, name=residual.spec.position.label)
    return pd.DataFrame(matrix, index=index, columns=index)
