"""Predicted means of a GLMM: for a known group, at zero effects, or over the population."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Labels, is_missing, take
from jointmix.data.table import Table
from jointmix.errors import DataError, DataWarning, FormulaError, check_choice, first_few, warn
from jointmix.inference.delta import covariance_root
from jointmix.inference.training import Training
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk, check_text
from jointmix.models.estimates import Estimates
from jointmix.models.grouping import read_groups
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN
from jointmix.models.submodel import RowDesigns, each_design
from jointmix.prediction.beliefs import INTERVALS, Belief
from jointmix.prediction.limits import limits_of, mean_limits
from jointmix.prediction.means import Expected, Scale, expected, over_population, scale_of

LEVELS = ("subject", "zero", "marginal")


class NewRows(NamedTuple):
    """Complete rows, with their positions in the user's table and, if needed, their groups."""

    positions: Array
    designs: RowDesigns
    groups: dict[str, Labels]

    def take(self, rows: Array) -> "NewRows":
        groups = {name: labels[rows].compact() for name, labels in self.groups.items()}
        return NewRows(self.positions[rows], each_design(lambda part: part[rows], self.designs), groups)


def warn_not_estimable(where: str, what: str = "mean") -> None:
    warn(
        f"The {what} for {where} needs a term that the data could not identify, as when a combination of "
        "levels was never seen. It is missing.",
        DataWarning,
    )


def read_rows(model: Model, table: Table, grouped: bool, with_dispersion: bool = False) -> NewRows:
    submodel = model.submodels[0]
    spec = submodel.spec
    factors = spec.factors if with_dispersion else spec.mean_factors
    columns = {key: table.column(key) for key in (spec.variables if with_dispersion else spec.mean_variables)}
    check_text([factor for factor in factors if factor.label not in submodel.states], [table])
    groups = read_groups(model.spec, table) if grouped else {}
    missing = [np.zeros(table.n_rows, dtype=bool), *map(is_missing, (*columns.values(), *groups.values()))]
    rows = np.flatnonzero(~np.any(missing, axis=0))
    build = submodel.designs if with_dispersion else submodel.mean_designs
    designs = build(take(columns, rows), len(rows), lambda mask: table.rows(rows[mask]))
    found = NewRows(rows, designs, {name: labels[rows] for name, labels in groups.items()})
    known = np.all(
        [model.estimable(submodel.predictors[role].key, one.fixed) for role, one in designs.items()], axis=0
    )
    if known.all():
        return found
    warn_not_estimable(table.rows(rows[~known]))
    return found.take(np.flatnonzero(known))


def _at_zero(model: Model, designs: RowDesigns, natural: Array) -> Predictors:
    return model.submodels[0].at_zero(natural, designs, np.ones(len(designs[MEAN].offset)))


def _in_population(model: Model, scale: Scale, designs: RowDesigns, level: str, natural: Array) -> Expected:
    factor = model.effects.factor(natural) * (level == "marginal")
    loadings = model.submodels[0].loadings(designs, factor)
    return over_population(scale.mean, scale.link, _at_zero(model, designs, natural), loadings)


def population_means(model: Model, scale: Scale, designs: RowDesigns, level: str, natural: Array) -> Array:
    return _in_population(model, scale, designs, level, natural).mean


def _given_groups(
    model: Model,
    category: int | None,
    natural: Array,
    _: Array,
    scheme: Scheme,
    block: Block,
    state: State,
    chunk: Chunk,
    rows: NewRows,
) -> Expected:
    """For rows in this chunk's groups, given the groups' data."""
    submodel = model.submodels[0]
    scale = scale_of(submodel, category)
    loadings = submodel.loadings(rows.designs, model.effects.factor(natural))
    groups = [rows.groups[name].codes_in(labels.levels) for name, labels in model.groups(chunk).items()]
    clouds = block.row_clouds(natural, scheme, state, groups, loadings) if len(rows.positions) else ()
    return expected(scale.mean, scale.link, _at_zero(model, rows.designs, natural), len(loadings), clouds)


def _levels(model: Model, chunk: Chunk) -> dict[str, Array]:
    return {name: labels.levels for name, labels in model.groups(chunk).items()}


def _subject_means(
    training: Training, model: Model, rows: NewRows, category: int | None
) -> Callable[[Array], Expected]:
    by_chunk, homes = training.study.run(_levels, model), []
    for name, labels in rows.groups.items():
        codes = labels.codes_in(np.concatenate([levels[name].astype(object) for levels in by_chunk]))
        if (codes < 0).any():
            raise DataError(
                f"`{name}` = {first_few(map(repr, labels.levels[labels.codes[codes < 0]].tolist()))} was not "
                f"in the data of the fit (which has the likes of {by_chunk[0][name][:1].tolist()[0]!r}), "
                "so it has no random effect. For new groups use level='marginal' (the population "
                "mean) or level='zero' (effects at zero)."
            )
        homes.append(np.repeat(np.arange(len(by_chunk)), [len(levels[name]) for levels in by_chunk])[codes])
    if np.ptp(homes, axis=0).any():
        raise DataError(
            f"Some rows combine {' and '.join(rows.groups)} in a way that breaks their nesting in the fit."
        )
    order = np.argsort(homes[0], kind="stable")
    shares = np.split(order, np.searchsorted(homes[0][order], np.arange(1, len(by_chunk))))
    held, back = training.study.pool.put([rows.take(share) for share in shares]), np.argsort(order)
    return lambda natural: Expected.joined(
        training.given_all.run(partial(_given_groups, model, category, natural), training.study.chunks, held),
        back,
    )


def _beliefs(
    model: Model, training: Training | None, rows: NewRows, level: str, category: int | None = None
) -> Callable[[Array], Belief]:
    """As a function of the natural parameters."""
    scale = scale_of(model.submodels[0], category)
    posterior = None if training is None else _subject_means(training, model, rows, category)

    def belief(natural: Array) -> Belief:
        designs = rows.designs
        found = posterior(natural) if posterior else _in_population(model, scale, designs, level, natural)
        return Belief.of(model.submodels[0], scale, _at_zero(model, designs, natural), found)

    return belief


def _trials(model: Model, table: Table, rows: NewRows) -> Array:
    """Of the new measurements: those of the rows' own `cbind()`, or one."""
    submodel, positions = model.submodels[0], rows.positions
    response = submodel.spec.response
    if not response.counted:
        return np.ones(len(positions))
    columns = take({key: table.column(key) for key in response.expression.variables}, positions)
    sizes = response.evaluate(columns, submodel.states, lambda mask: table.rows(positions[mask]))[1]
    return np.asarray(np.maximum(sizes, 1))


def _framed(table: Table, rows: NewRows, values: list[Array], names: Sequence[object]) -> pd.DataFrame:
    full = np.full((table.n_rows, len(values)), np.nan)
    full[rows.positions] = np.column_stack(values)
    return pd.DataFrame(full, index=table.row_names, columns=names)


def predict_means(
    estimates: Estimates,
    training: Training | None,
    table: Table,
    level: str,
    confidence: float | None,
    interval: str | bool = True,
) -> pd.DataFrame:
    """`training` is needed for the subject level, and must be None otherwise.

    There are limits if there is a `confidence`. Only at that level has a mean any effects of its own.
    """
    check_choice("level", level, LEVELS)
    kind = interval if isinstance(interval, str) else "subject"
    check_choice("interval", kind, INTERVALS)
    if kind == "subject" and training is None:
        kind = "parameters"
    rows = read_rows(estimates.model, table, level == "subject", with_dispersion=kind == "observation")
    belief = _beliefs(estimates.model, training, rows, level)
    fitted = belief(estimates.natural)
    if confidence is None:
        return _framed(table, rows, [fitted.mean], ["mean"])
    if kind == "observation":
        fitted = fitted._replace(at=fitted.at._replace(size=_trials(estimates.model, table, rows)))
    submodel = estimates.model.submodels[0]
    if kind == "parameters" and training is None and submodel.family.link == "identity":
        gradients = rows.designs[MEAN].fixed @ estimates.jacobian[submodel.mean.coefficients]
        limits = mean_limits(estimates, fitted, gradients @ covariance_root(estimates), gradients, confidence)
    else:
        limits = limits_of(estimates, belief, fitted, kind, confidence)
    return _framed(table, rows, [fitted.mean, *limits], ["mean", "ci_low", "ci_high"])


def predict_categories(
    estimates: Estimates, training: Training | None, table: Table, level: str
) -> pd.DataFrame:
    check_choice("level", level, LEVELS)
    submodel = estimates.model.submodels[0]
    if not submodel.ordered:
        raise FormulaError("Only an ordinal model has categories. Use `predict` for the mean.")
    rows = read_rows(estimates.model, table, level == "subject")
    above = [
        _beliefs(estimates.model, training, rows, level, category)(estimates.natural).mean
        for category in range(len(submodel.thresholds))
    ]
    return _framed(table, rows, list(-np.diff(above, axis=0, prepend=1, append=0)), submodel.categories)
