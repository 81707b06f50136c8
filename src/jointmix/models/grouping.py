"""From a table to the complete rows of a GLMM, sorted by their groups."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, as_labels, combine_labels, is_missing, take
from jointmix.data.dropped import Dropped
from jointmix.data.records import Records, per_subject
from jointmix.data.table import Table
from jointmix.errors import DataError, first_few
from jointmix.formula.design import Whose
from jointmix.models.chunks import Chunk, check_text, check_weights, group_key, in_turn
from jointmix.models.residual import ResidualSpec
from jointmix.models.spec import Spec


@dataclass(frozen=True)
class GroupedRows(Chunk):
    """`factor` is the grouping factor that messages name rows by. With none, each row is a subject."""

    factor: str | None

    def whose(self, subject: Array) -> Whose:
        if self.factor is None:
            return lambda mask: f"the row labelled {first_few(self.ids[subject[mask]].reshape(-1))}"
        labels = as_labels(self.responses[0].columns[group_key(self.factor)])
        return lambda mask: f"`{self.factor}` = {first_few(labels.levels[labels.codes[mask]].reshape(-1))}"


class Nesting(NamedTuple):
    """The grouping factors, outermost first if they are nested."""

    order: tuple[str, ...]
    nested: bool


def read_groups(spec: Spec, table: Table) -> dict[str, Labels]:
    keys = cache(table.keys)
    return {name: combine_labels(list(map(keys, columns))) for name, columns in spec.all_groupings.items()}


def _nesting(groups: Mapping[str, Labels]) -> Nesting:
    order = tuple(sorted(groups, key=lambda name: len(groups[name].levels)))
    pairs = [(groups[outer], groups[inner]) for outer, inner in itertools.pairwise(order)]
    return Nesting(
        order, not any(len(per_subject(outer, inner.codes, len(inner.levels))[1]) for outer, inner in pairs)
    )


def _complete_rows(
    spec: Spec, table: Table, columns: Mapping[str, Column], groups: Mapping[str, Labels]
) -> tuple[Array, list[Dropped]]:
    first = next(iter(groups.values()), Labels(np.full(table.n_rows, -1), np.empty(0)))
    responses = spec.submodels[0].response.expression.variables
    kept = np.ones(table.n_rows, dtype=bool)
    dropped = []
    for name, column in (*columns.items(), *groups.items()):
        missing = is_missing(column)
        if missing.any():
            missing &= kept
            ids = np.append(first.levels.astype(object), np.array([None]))[first.codes[missing]]
            dropped.append(
                Dropped(f"`{name}` is missing", ids, table.row_names[missing].to_numpy(), name in responses)
            )
            kept &= ~missing
    return kept, dropped


def _by_subject(table: Table, name: str, column: Column, subject: Labels, rows: Array) -> Column:
    values, differing = per_subject(column[rows], subject.codes, len(subject.levels))
    if len(differing):
        raise DataError(
            f"`{name}` must have one value for each outermost group, but varies in "
            f"{first_few(subject.levels[subject.codes[differing]])} (see {table.rows(rows[differing])}). "
            "Weights and clusters belong to whole groups. For the trials of a proportion, write "
            '`cbind(successes, failures)`; for a row\'s precision, `dispersion="~ offset(-log(w) / 2)"`.'
        )
    return values


def splitting_series(residual: ResidualSpec, name: str) -> DataError:
    return DataError(
        f"`{name}` changes within `{residual.factor}`, but under `{residual.text}` all the rows of a series "
        "must share their random effects. If the ids repeat between groups, write "
        f"`{name}:{residual.factor}` after the bar; otherwise make `{name}` a fixed term."
    )


def _check_series_within_groups(residual: ResidualSpec, groups: Mapping[str, Labels]) -> None:
    series = groups[residual.factor]
    for name, labels in groups.items():
        if len(per_subject(labels, series.codes, len(series.levels))[1]):
            raise splitting_series(residual, name)


def read_chunk(
    spec: Spec, table: Table, nesting: Nesting | None = None
) -> tuple[Chunk, tuple[Nesting, list[Dropped]]]:
    """With crossed factors nothing is independent, so the whole table is one subject."""
    submodel = spec.submodels[0]
    factors = [factor for part in spec.beside_visits for factor in part.factors]
    check_text([*submodel.response.plain_parts, *factors], [table], spec.supplied)
    covariates = dict.fromkeys(key for factor in factors for key in factor.variables)
    columns = submodel.response.read(table) | {
        key: in_turn(spec.classes, table.n_rows) if key in spec.supplied else table.column(key)
        for key in covariates
    }
    needed = {key: columns[key] for key in submodel.response.expression.variables | covariates}
    groups = read_groups(spec, table)
    kept, dropped = _complete_rows(spec, table, needed, groups)
    rows = np.flatnonzero(kept)
    groups = {name: labels[rows].compact() if dropped else labels for name, labels in groups.items()}
    nesting = nesting or _nesting({name: groups[name] for name in spec.groupings})
    if submodel.residual:
        _check_series_within_groups(submodel.residual, groups)
    if not groups:
        subject = Labels(np.arange(len(rows)), table.row_names[rows].to_numpy())
    elif nesting.nested:
        subject = groups[nesting.order[0]] if nesting.order else next(iter(groups.values()))
    else:
        subject = Labels(np.zeros(len(rows), dtype=int), np.array(["any"]))
    if not nesting.nested and (spec.weights or spec.cluster):
        raise DataError(
            "`weights` and `cluster` need independent groups, but "
            f"{first_few(f'`{name}`' for name in groups)} are crossed."
        )
    weights = np.ones(len(subject.levels))
    clusters = None
    if spec.weights is not None:
        weights = check_weights(
            spec.weights,
            _by_subject(table, spec.weights, table.column(spec.weights), subject, rows),
            subject.levels,
        )
    if spec.cluster is not None:
        clusters = as_labels(_by_subject(table, spec.cluster, table.keys(spec.cluster), subject, rows))
        if is_missing(clusters).any():
            raise DataError(
                f"The cluster `{spec.cluster}` is missing for "
                f"{first_few(subject.levels[is_missing(clusters)])}."
            )
    keys = [groups[name].codes for name in nesting.order]
    order = (
        np.lexsort(keys[::-1])
        if nesting.nested and len(keys) > 1
        else np.argsort(subject.codes, kind="stable")
    )
    columns = take(columns, rows[order]) | {group_key(name): labels[order] for name, labels in groups.items()}
    bounds = np.searchsorted(subject.codes[order], np.arange(len(subject.levels) + 1))
    chunk = GroupedRows(
        subject.levels,
        weights,
        clusters,
        (Records(bounds, np.zeros(len(rows)), columns, rows[order]),),
        next(iter(groups), None),
        logical=table.logical,
    )
    if not weights.all():
        dropped.append(Dropped(f"its weight `{spec.weights}` is zero", chunk.ids[weights == 0], quiet=True))
        chunk = chunk.take(np.flatnonzero(weights))
    return chunk, (nesting, dropped)
