"""Predictions of a GLMM: for a known group, at zero effects, or over the population."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Columns, Labels, combine_labels, is_missing, take
from jointmix.data.table import Table
from jointmix.errors import DataError, DataWarning, FormulaError, check_choice, first_few, warn
from jointmix.inference.delta import covariance_root
from jointmix.inference.members import probabilities_at, subject_ids
from jointmix.inference.training import Training
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk, check_text, in_turn
from jointmix.models.estimates import Estimates
from jointmix.models.grouping import read_groups
from jointmix.models.model import Level, Model
from jointmix.models.predictor import DISPERSION, MEAN, MEMBERSHIP, Predictor
from jointmix.models.spec import LATENT
from jointmix.models.submodel import RowDesigns, each_design
from jointmix.prediction.beliefs import INTERVALS, Belief, variance_gain
from jointmix.prediction.limits import limits_of, mean_limits
from jointmix.prediction.means import Expected, Scale, expected, over_population
from jointmix.prediction.parts import Predictand, predictands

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


def _levels_feeding(model: Model, predictors: Sequence[Predictor]) -> list[Level]:
    return [level for level in model.written_levels if any(len(level.columns_in(one)) for one in predictors)]


def read_rows(
    model: Model, table: Table, predictors: Sequence[Predictor], levels: Sequence[Level], given: Columns
) -> NewRows:
    """Only the columns that these predictors and levels use, and that are not `given`."""
    wanted = [key for one in predictors for key in one.spec.variables]
    columns = {key: given[key] if key in given else table.column(key) for key in wanted}
    factors = [factor for one in predictors for factor in one.spec.factors if factor.label not in one.states]
    check_text(factors, [table])
    keys = cache(table.keys)
    groups = {level.name: combine_labels(list(map(keys, level.columns))) for level in levels}
    missing = [np.zeros(table.n_rows, dtype=bool), *map(is_missing, (*columns.values(), *groups.values()))]
    rows = np.flatnonzero(~np.any(missing, axis=0))
    complete = take(columns, rows)
    designs = {
        one.role: one.designs(complete, len(rows), lambda mask: table.rows(rows[mask])) for one in predictors
    }
    found = NewRows(rows, designs, {name: labels[rows] for name, labels in groups.items()})
    known = np.all([model.estimable(one.key, designs[one.role].fixed) for one in predictors], axis=0)
    if known.all():
        return found
    warn_not_estimable(table.rows(rows[~known]), "prediction" if DISPERSION in designs else "mean")
    return found.take(np.flatnonzero(known))


def _at_zero(wanted: Predictand, designs: RowDesigns, natural: Array) -> Predictors:
    return wanted.at_zero(natural, designs, np.ones(len(designs[wanted.role].offset)))


def _in_population(
    model: Model, wanted: Predictand, scale: Scale, designs: RowDesigns, level: str, natural: Array
) -> Expected:
    loadings = wanted.loadings(designs, model.effects.factor(natural) * (level == "marginal"))
    return over_population(scale, _at_zero(wanted, designs, natural), loadings)


def population_means(model: Model, scale: Scale, designs: RowDesigns, level: str, natural: Array) -> Array:
    return _in_population(model, Predictand(model.submodels[0]), scale, designs, level, natural).mean


def _given_groups(
    model: Model,
    wanted: Predictand,
    natural: Array,
    _: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    chunk: Chunk,
    rows: NewRows,
) -> Expected:
    """For rows in this chunk's groups, given the groups' data."""
    scale = wanted.scale
    loadings = wanted.loadings(rows.designs, model.effects.factor(natural))
    # Any group will do for a level on which nothing loads.
    first = np.zeros(len(rows.positions), dtype=int)
    groups = [
        rows.groups[name].codes_in(labels.levels) if name in rows.groups else first
        for name, labels in model.groups(chunk).items()
    ]
    clouds = block.row_clouds(natural, scheme, state, groups, loadings) if len(rows.positions) else ()
    return expected(scale, _at_zero(wanted, rows.designs, natural), len(loadings), clouds)


def _levels(model: Model, chunk: Chunk) -> dict[str, Array]:
    return {name: labels.levels for name, labels in model.groups(chunk).items()}


def _subject_means(
    training: Training, model: Model, rows: NewRows, wanted: Predictand
) -> Callable[[Array], Expected]:
    by_chunk = training.study.run(_levels, model)
    homes = []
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
    held = training.study.pool.put([rows.take(share) for share in shares])
    back = np.argsort(order)
    return lambda natural: Expected.joined(
        training.given_all.run(partial(_given_groups, model, wanted, natural), training.study.chunks, held),
        back,
    )


class _Prediction(NamedTuple):
    """Some rows at a level, with the data of the fit if their groups' own effects matter."""

    model: Model
    level: str
    table: Table
    rows: NewRows
    training: Training | None

    @classmethod
    def of(
        cls,
        model: Model,
        training: Callable[[], Training],
        table: Table,
        level: str,
        used: Sequence[Predictor],
        given: Columns,
    ) -> "_Prediction":
        check_choice("level", level, LEVELS)
        levels = _levels_feeding(model, used) if level == "subject" else []
        kept = training() if levels else None
        return cls(model, level, table, read_rows(model, table, used, levels, given), kept)

    def beliefs(self, wanted: Predictand) -> Callable[[Array], Belief]:
        """As a function of the natural parameters."""
        designs = self.rows.designs
        if self.training is None:
            found: Callable[[Array], Expected] = partial(
                _in_population, self.model, wanted, wanted.scale, designs, self.level
            )
        else:
            found = _subject_means(self.training, self.model, self.rows, wanted)
        return lambda natural: Belief.of(wanted, _at_zero(wanted, designs, natural), found(natural))

    def framed(self, values: list[Array], names: Sequence[object]) -> pd.DataFrame:
        full = np.full((self.table.n_rows, len(values)), np.nan)
        full[self.rows.positions] = np.column_stack(values)
        return pd.DataFrame(full, index=self.table.row_names, columns=names)


class _OverClasses(NamedTuple):
    """A prediction in each latent class, and from the natural parameters, each row's share of each."""

    by_class: Sequence[_Prediction]
    shares: Callable[[Array], Array]
    #: Whether a subject's own data go into it.
    own: bool

    @classmethod
    def of(
        cls,
        model: Model,
        training: Callable[[], Training],
        table: Table,
        level: str,
        used: Sequence[Predictor],
    ) -> "_OverClasses":
        """A table with the column `latent` gives the classes. Otherwise a subject's data or covariates do."""
        if not (classes := model.classes):
            only = _Prediction.of(model, training, table, level, used, {})
            return cls([only], lambda _: np.ones((len(only.rows.positions), 1)), only.training is not None)
        stated = LATENT in table.names
        own = level == "subject" and model.subject_level is not None
        used = used if stated or own else [*used, classes.predictor]

        def in_class(code: int) -> _Prediction:
            labels = replace(in_turn(classes.count, 0), codes=np.full(table.n_rows, code))
            own_model = model.given_class(code)
            return _Prediction.of(
                own_model, lambda: training().by_class[code], table, level, used, {LATENT: labels}
            )

        by_class = list(map(in_class, range(classes.count)))
        rows = by_class[0].rows
        if stated:
            return cls(by_class, lambda _: _stated_shares(table, classes.count)[rows.positions], own)
        if own:
            return cls(by_class, _own_shares(training(), table, rows.positions), True)
        return cls(by_class, partial(classes.priors, rows.designs[MEMBERSHIP].fixed), False)

    def beliefs(self, wanted: Predictand) -> Callable[[Array], Belief]:
        by_class = [one.beliefs(wanted) for one in self.by_class]
        return lambda natural: Belief.mixed([one(natural) for one in by_class], self.shares(natural))


def _stated_shares(table: Table, count: int) -> Array:
    codes = table.keys(LATENT).codes_in(list(range(1, count + 1)))
    if (codes < 0).any():
        raise DataError(
            f"`{LATENT}` must be a class from 1 to {count}, but is not in {table.rows(codes < 0)}."
        )
    return np.asarray(np.eye(count)[codes])


def _own_shares(training: Training, table: Table, positions: Array) -> Callable[[Array], Array]:
    """They are missing where the subject is."""
    model = training.estimates.model
    (name,) = model.spec.all_groupings
    labels = read_groups(model.spec, table)[name][positions]
    places = labels.codes_in(subject_ids(training))
    if (unknown := (places < 0) & (labels.codes >= 0)).any():
        raise DataError(
            f"`{name}` = {first_few(labels.levels[labels.codes[unknown]])} was not in the data of the fit. "
            "For new subjects use level='marginal', with their class in a column `latent` if you know it. "
            "`class_probabilities` estimates that from their responses."
        )
    blank = np.where(places < 0, np.nan, 1.0)[:, None]
    return lambda natural: probabilities_at(training.given_all, natural)[places] * blank


def _trials(model: Model, table: Table, rows: NewRows) -> Array:
    """Of the new measurements: those of the rows' own `cbind()`, or one."""
    submodel = model.submodels[0]
    positions = rows.positions
    response = submodel.spec.response
    if not response.counted:
        return np.ones(len(positions))
    columns = take({key: table.column(key) for key in response.expression.variables}, positions)
    sizes = response.evaluate(columns, submodel.states, lambda mask: table.rows(positions[mask]))[1]
    return np.asarray(np.maximum(sizes, 1))


def predict_part(
    estimates: Estimates,
    training: Callable[[], Training],
    table: Table,
    *,
    part: str,
    level: str,
    interval: str | None,
    confidence: float,
) -> pd.DataFrame:
    """A column named after the part, and its limits if there is an `interval`."""
    model = estimates.model
    if interval is not None:
        check_choice("interval", interval, INTERVALS)
    (wanted,) = predictands(model.submodels, part, interval)
    mixture = _OverClasses.of(model, training, table, level, wanted.predictors(interval))
    prediction = mixture.by_class[0]
    rows = prediction.rows
    belief = mixture.beliefs(wanted)
    fitted = belief(estimates.natural)
    if interval is None:
        return prediction.framed([fitted.mean], [part])
    if interval == "subject" and not mixture.own:
        interval = "parameters"
    if interval == "subject" and part == DISPERSION:
        fitted = fitted.loosened(variance_gain(estimates, lambda natural: belief(natural).variance))
    if interval == "observation":
        fitted = fitted._replace(at=fitted.at._replace(size=_trials(model, table, rows)))
    if interval == "parameters" and not (mixture.own or model.classes) and wanted.scale.linear:
        gradients = rows.designs[MEAN].fixed @ estimates.jacobian[wanted.submodel.mean.coefficients]
        limits = mean_limits(estimates, fitted, gradients @ covariance_root(estimates), gradients, confidence)
    else:
        limits = limits_of(estimates, belief, fitted, interval, confidence)
    return prediction.framed([fitted.mean, *limits], [part, "ci_low", "ci_high"])


def predict_categories(
    estimates: Estimates, training: Callable[[], Training], table: Table, level: str
) -> pd.DataFrame:
    submodel = estimates.model.submodels[0]
    if not submodel.ordered:
        raise FormulaError("Only an ordinal model has categories. Use `predict` for the mean.")
    mixture = _OverClasses.of(estimates.model, training, table, level, submodel.shaping_mean)
    above = [
        mixture.beliefs(Predictand(submodel, MEAN, category))(estimates.natural).mean
        for category in range(len(submodel.thresholds))
    ]
    return mixture.by_class[0].framed(list(-np.diff(above, axis=0, prepend=1, append=0)), submodel.categories)
