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
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk, check_text
from jointmix.models.glmm.grouping import read_groups
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.model import Estimates
from jointmix.models.regression import Designs
from jointmix.prediction.beliefs import INTERVALS, Belief
from jointmix.prediction.limits import limits_of, mean_limits
from jointmix.prediction.means import Scale, normal_mean, posterior_mean, scale_of

LEVELS = ("subject", "zero", "marginal")


class NewRows(NamedTuple):
    """Complete rows, with their positions in the user's table and, if needed, their groups."""

    positions: Array
    designs: Designs
    groups: dict[str, Labels]

    def take(self, rows: Array) -> "NewRows":
        groups = {name: labels[rows].compact() for name, labels in self.groups.items()}
        return NewRows(self.positions[rows], Designs(*(part[rows] for part in self.designs)), groups)


def warn_not_estimable(where: str, what: str = "mean") -> None:
    warn(
        f"The {what} for {where} needs a term that the data could not identify, as when a combination of "
        "levels was never seen. It is missing.",
        DataWarning,
    )


def read_rows(model: GlmmModel, table: Table, grouped: bool) -> NewRows:
    spec = model.regression.spec
    columns = {key: table.column(key) for key in spec.variables}
    check_text([factor for factor in spec.factors if factor.label not in model.regression.states], [table])
    groups = read_groups(model.spec, table) if grouped else {}
    missing = [np.zeros(table.n_rows, dtype=bool), *map(is_missing, (*columns.values(), *groups.values()))]
    rows = np.flatnonzero(~np.any(missing, axis=0))
    designs = model.regression.designs(take(columns, rows), len(rows), lambda mask: table.rows(rows[mask]))
    found, known = (
        NewRows(rows, designs, {name: labels[rows] for name, labels in groups.items()}),
        model.estimable(0, designs.fixed),
    )
    if known.all():
        return found
    warn_not_estimable(table.rows(rows[~known]))
    return found.take(np.flatnonzero(known))


def _population_sd(model: GlmmModel, designs: Designs, level: str, natural: Array) -> Array:
    sd = np.linalg.norm(designs.random @ model.effects.factor(natural), axis=1)
    return np.asarray(sd * (level == "marginal"))


def population_means(model: GlmmModel, scale: Scale, designs: Designs, level: str, natural: Array) -> Array:
    at = model.regression.predictors(natural, designs, np.ones(len(designs.offset)))
    return normal_mean(scale.mean, scale.link, at, _population_sd(model, designs, level, natural))


def chunk_means(
    model: GlmmModel,
    category: int | None,
    at_natural: Array,
    _: Array,
    scheme: Scheme,
    block: Block,
    state: State,
    chunk: Chunk,
    rows: NewRows,
) -> Array:
    """The mean and variance of the main predictor, and the response's mean, given each group's data."""
    if not len(rows.positions):
        return np.empty((3, 0))
    natural, scale = at_natural, scale_of(model.regression, category)
    at = model.regression.predictors(natural, rows.designs, np.ones(len(rows.positions)))
    loadings = rows.designs.random @ model.effects.factor(natural)

    def codes(of: GlmmModel) -> dict[str, Array]:
        return {name: rows.groups[name].codes_in(labels.levels) for name, labels in of.groups(chunk).items()}

    if isinstance(block, FlatBlock):
        return posterior_mean(
            scale.mean,
            scale.link,
            at,
            loadings,
            codes(model)[model.nesting.order[0]],
            block.clouds(natural, scheme, state),
        )
    # With several factors the posterior is taken as normal, with the joint covariance from Laplace's method.
    pairs = zip(codes(model).items(), block.posteriors(natural, scheme, state), strict=True)
    centre = at.main + sum(
        (loadings[:, model.effects.of(name)] * one.mean[code]).sum(axis=1) for (name, code), one in pairs
    )
    at_once = model.changed(all_at_once=True)
    laplace, ordered = block if model.all_at_once else at_once.block(chunk, 0, natural), codes(at_once)
    assert isinstance(laplace, LaplaceBlock)
    columns = np.concatenate([model.effects.of(name) for name in ordered])
    variance = laplace.variances(
        natural, laplace.start(chunk.weights), list(ordered.values()), loadings[:, columns]
    )
    return np.array(
        [centre, variance, normal_mean(scale.mean, scale.link, at._replace(main=centre), np.sqrt(variance))]
    )


def _levels(model: GlmmModel, chunk: Chunk) -> dict[str, Array]:
    return {name: labels.levels for name, labels in model.groups(chunk).items()}


def _subject_means(
    training: Training, model: GlmmModel, rows: NewRows, category: int | None
) -> Callable[[Array], Array]:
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
    return lambda natural: np.hstack(
        training.given_all.run(partial(chunk_means, model, category, natural), training.study.chunks, held)
    )[:, back]


def _beliefs(
    model: GlmmModel, training: Training | None, rows: NewRows, level: str, category: int | None = None
) -> Callable[[Array], Belief]:
    """As a function of the natural parameters."""
    scale = scale_of(model.regression, category)
    posterior = None if training is None else _subject_means(training, model, rows, category)

    def belief(natural: Array) -> Belief:
        at = model.regression.predictors(natural, rows.designs, np.ones(len(rows.positions)))
        if posterior is not None:
            main, variance, mean = posterior(natural)
            return Belief(model.regression, scale, at._replace(main=main), variance, mean)
        sd = _population_sd(model, rows.designs, level, natural)
        return Belief(model.regression, scale, at, sd**2, normal_mean(scale.mean, scale.link, at, sd))

    return belief


def _trials(model: GlmmModel, table: Table, rows: NewRows) -> Array:
    """Of the new measurements: those of the rows' own `cbind()`, or one."""
    regression, positions = model.regression, rows.positions
    response = regression.spec.response
    if not response.counted:
        return np.ones(len(positions))
    columns = take({key: table.column(key) for key in response.expression.variables}, positions)
    sizes = response.evaluate(columns, regression.states, lambda mask: table.rows(positions[mask]))[1]
    return np.asarray(np.maximum(sizes, 1))


def _framed(table: Table, rows: NewRows, values: list[Array], names: Sequence[object]) -> pd.DataFrame:
    full = np.full((table.n_rows, len(values)), np.nan)
    full[rows.positions] = np.column_stack(values)
    return pd.DataFrame(full, index=table.row_names, columns=names)


def predict_means(
    estimates: Estimates[GlmmModel],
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
    rows = read_rows(estimates.model, table, level == "subject")
    belief = _beliefs(estimates.model, training, rows, level)
    fitted = belief(estimates.natural)
    if confidence is None:
        return _framed(table, rows, [fitted.mean], ["mean"])
    if kind == "observation":
        fitted = fitted._replace(at=fitted.at._replace(size=_trials(estimates.model, table, rows)))
    regression = estimates.model.regression
    if kind == "parameters" and training is None and regression.family.link == "identity":
        gradients = rows.designs.fixed @ estimates.jacobian[regression.coefficients]
        limits = mean_limits(estimates, fitted, gradients @ covariance_root(estimates), gradients, confidence)
    else:
        limits = limits_of(estimates, belief, fitted, kind, confidence)
    return _framed(table, rows, [fitted.mean, *limits], ["mean", "ci_low", "ci_high"])


def predict_categories(
    estimates: Estimates[GlmmModel], training: Training | None, table: Table, level: str
) -> pd.DataFrame:
    check_choice("level", level, LEVELS)
    regression = estimates.model.regression
    if not regression.ordinal:
        raise FormulaError("Only an ordinal model has categories. Use `predict` for the mean.")
    rows = read_rows(estimates.model, table, level == "subject")
    above = [
        _beliefs(estimates.model, training, rows, level, category)(estimates.natural).mean
        for category in range(len(regression.thresholds))
    ]
    return _framed(table, rows, list(-np.diff(above, axis=0, prepend=1, append=0)), regression.levels)
