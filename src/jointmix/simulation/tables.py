"""Simulated chunks as tables that the same formulas can be fitted to."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, decoded
from jointmix.errors import DataError, FormulaError
from jointmix.formula.expression import LOGICAL, Expression, numbers_of
from jointmix.integration.ladder import check_count
from jointmix.models.chunks import Chunk, Study
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.survival import NO_EVENT
from jointmix.models.model import Model
from jointmix.models.regression import Regression
from jointmix.models.response import CODED, CODED_SIZE
from jointmix.simulation.chunks import simulate_chunk

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "I": lambda y: y,
    "C": lambda y: y,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "logit": special.expit,
}


#: From the result and the constant to the other operand, if that is on the left; and if on the right.
_SOLUTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda y, c: c - y),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda y, c: c / y),
}


def _undone(expression: Expression, values: Any, known: Mapping[str, Column] = {}) -> dict[str, Any]:
    """The one column not `known` that gives these values; failing that, one named after the expression."""
    inner, undone = expression, values
    while inner.operation != "column":
        fixed = [part.variables.keys() <= known.keys() and not part.learns for part in inner.arguments]
        if (
            inner.operation in _INVERSES
            and len(fixed) == 1
            and (inner.operation == "C" or not inner.keywords)
        ):
            inner, undone = inner.arguments[0], _INVERSES[inner.operation](undone)
        elif inner.operation in _SOLUTIONS and sorted(fixed) == [False, True]:
            side = fixed.index(False)
            undone = _SOLUTIONS[inner.operation][side](
                undone, decoded(inner.arguments[1 - side].evaluate(known, {}))
            )
            inner = inner.arguments[side]
        elif inner.operation in LOGICAL and len(inner.variables) == 1:
            return status_columns([inner], np.where(undone, 0, NO_EVENT))
        else:
            return {expression.label: values}
    return {inner.value: undone}


def _response_columns(regression: Regression, columns: Mapping[str, Column]) -> dict[str, Any]:
    """All the columns that the response is made of."""
    response, values, size = (
        regression.spec.response,
        np.asarray(columns[CODED]),
        np.asarray(columns[CODED_SIZE]),
    )
    if regression.family.discrete:
        values, size = values.astype(np.int64), size.astype(np.int64)
    if response.counted:
        successes, failures = response.parts
        if failures.operation == "-" and failures.arguments[1] == successes:
            trials = failures.arguments[0]
            return _undone(successes, values) | (_undone(trials, size) if trials.variables else {})
        return _undone(successes, values) | _undone(failures, size - values)
    if regression.levels:
        labels = pd.Categorical.from_codes(values, regression.levels, ordered=regression.ordinal)
        values = labels if isinstance(regression.levels[0], str) else np.asarray(labels)
    known = {name: columns[name] for name in response.expression.variables if name != regression.spec.outcome}
    return _undone(response.expression, values, known) | {
        name: _plain(column) for name, column in known.items()
    }


def _glmm_table(
    regression: Regression, chunks: Sequence[Chunk], used: Mapping[str, pd.Series]
) -> pd.DataFrame:
    """The used columns at the rows of the fit, in their order, with the response replaced."""
    parts = [
        pd.DataFrame(_response_columns(regression, chunk.responses[0].columns), index=chunk.responses[0].rows)
        for chunk in chunks
    ]
    drawn = pd.concat(parts).sort_index()
    kept = {
        name: series.iloc[drawn.index]
        for name, series in used.items()
        if name not in regression.spec.response.expression.variables
    }
    index = next(iter(used.values())).index[drawn.index]
    return pd.DataFrame(
        {name: series.array for name, series in (kept | dict(drawn.items())).items()}, index=index
    )


def _plain(column: Column) -> Any:
    if not isinstance(column, Labels):
        return column
    labels = pd.Categorical.from_codes(column.codes, column.levels, ordered=column.order == "ordered")
    return np.asarray(labels) if column.order == "sorted" else labels


def _coded_statuses(name: str, statuses: Sequence[Expression | None]) -> list[Any] | None:
    """Values of the one column `name` that give each cause in turn, and then none; if there are such."""
    given = [part.value for one in statuses if one for part in one.walk() if part.operation == "constant"]
    if any(isinstance(value, str) for value in given):
        values = [*given, "censored", "event"]
        column: Column = Labels.of(np.array(values, dtype=object))
    else:
        values = [
            int(value) if value == int(value) else value
            for value in (*given, 0, 1, max(given, default=1) + 1)
        ]
        column = np.array(values, dtype=float)
    truth = np.array(
        [numbers_of(one.evaluate({name: column}, {}) if one else 0.0, len(values)) for one in statuses]
    )
    wanted = np.vstack([np.diag([one is not None for one in statuses]), np.zeros(len(statuses))])
    matches = (wanted[:, None] == truth.T).all(axis=2)
    return [values[place] for place in matches.argmax(axis=1)] if matches.any(axis=1).all() else None


def status_columns(statuses: Sequence[Expression | None], cause: Array) -> dict[str, Any]:
    """Columns in which each cause's status is true just where that cause happened."""
    columns: dict[str, Any] = {}
    for index, status in enumerate(statuses):
        if status is not None:
            name, *others = status.variables or [""]
            own = [one if one and list(one.variables) == [name] else None for one in statuses]
            if name and not others and (codes := _coded_statuses(name, own)):
                columns[name] = np.array(codes)[cause]
                if isinstance(codes[0], str):
                    # A label that the formula names must be known, even if it never occurs.
                    named = [
                        part.value
                        for one in filter(None, own)
                        for part in one.walk()
                        if part.operation == "constant"
                    ]
                    columns[name] = pd.Categorical(columns[name], list(dict.fromkeys([*codes, *named])))
            else:
                columns[status.label] = (cause == index) * 1
    return columns


def _event_table(model: JointModel, cohort: Cohort) -> pd.DataFrame:
    spec, episodes, (_, left, exit, cause) = model.spec, cohort.episodes, cohort.outcomes
    subject, survival = episodes.subject, spec.causes[0].survival
    last, stop = (
        np.arange(len(subject)) == episodes.bounds[subject + 1] - 1,
        np.asarray(episodes.columns["stop"]),
    )
    columns = {spec.id: cohort.ids[subject]} | _undone(survival.time, np.where(last, left[subject], stop))
    if survival.entry is not None:
        columns |= _undone(survival.entry, episodes.time)
    if survival.right is not None:
        columns |= _undone(
            survival.right, np.where(last & (cause[subject] != NO_EVENT), exit[subject], np.nan)
        )
    columns |= status_columns(
        [one.survival.status for one in spec.causes], np.where(last, cause[subject], NO_EVENT)
    )
    for parts, covariates in cohort.covariates_of(spec):
        keys = [
            key
            for part in parts
            for key, variable in part.variables.items()
            if not variable.carried and key != spec.time
        ]
        columns |= {
            key: _plain(column) for key, column in covariates.at(keys, spec.time, subject, stop).items()
        }
    if spec.weights is not None:
        columns[spec.weights] = cohort.weights[subject]
    if spec.cluster is not None and cohort.clusters is not None:
        columns[spec.cluster] = _plain(cohort.clusters[subject])
    return pd.DataFrame(columns)


def _visit_table(model: JointModel, cohort: Cohort) -> pd.DataFrame:
    """A row for each time at which any marker is seen or a carried covariate changes."""
    spec, tables = model.spec, []
    named = [
        (
            records,
            {
                name: column
                for name, column in _response_columns(marker, records.columns).items()
                if name != spec.time
            },
        )
        for marker, records in zip(model.regressions, cohort.responses, strict=True)
    ]
    for parts, covariates in cohort.covariates_of(spec):
        for key, variable in (pair for part in parts for pair in part.variables.items() if pair[1].carried):
            steps = covariates.steps[key].until(cohort.outcomes.exit, keep_first=True)
            if all(variable.value not in columns for _, columns in named):
                named.append((steps, {variable.value: _plain(steps.columns[key])}))
    for records, columns in named:
        keys = pd.DataFrame(
            {
                "subject": records.subject,
                "time": np.minimum(records.time, cohort.outcomes.exit[records.subject]),
            }
        )
        tables.append(
            pd.DataFrame(
                columns,
                index=pd.MultiIndex.from_frame(
                    keys.assign(repeat=keys.groupby(["subject", "time"]).cumcount())
                ),
            )
        )
    table = pd.concat(tables, axis=1).sort_index()
    if table.columns.duplicated().any():
        raise FormulaError(
            f"Two markers are made from `{table.columns[table.columns.duplicated()][0]}`, so one table "
            "cannot hold both."
        )
    subject, time = (table.index.get_level_values(level).to_numpy() for level in (0, 1))
    return pd.concat(
        [pd.DataFrame({spec.id: cohort.ids[subject], spec.time: time}), table.reset_index(drop=True)], axis=1
    )


def _stands_for_several(chunk: Chunk) -> bool:
    return bool((chunk.weights != 1).any())


def simulated_tables(
    model: Model, natural: Array, study: Study, tables: Mapping[str, Mapping[str, pd.Series]], seed: int
) -> Any:
    """One table, or for a joint model that came in two, the visits and the event table."""
    check_count("seed", seed, least=0)
    if study.weight_type == "frequency" and any(study.run(_stands_for_several)):
        raise FormulaError(
            "A subject with a frequency weight stands for several, who would each need draws of their own. "
            "Repeat the subjects under new ids, and simulate from that fit."
        )
    seeds = study.pool.put([(seed, index) for index in range(len(study.chunks))])
    chunks = study.pool.run(partial(simulate_chunk, model, natural), study.chunks, seeds)
    if not isinstance(model, JointModel):
        if not tables:
            raise DataError(
                "The data of this fit are spread over a cluster. Use `jointmix.simulate` with its `params`."
            )
        return _glmm_table(model.regressions[0], chunks, tables["data"])
    visits, events = (
        pd.concat([make(model, cohort) for cohort in chunks], ignore_index=True)
        for make in (_visit_table, _event_table)
    )
    two = "event_data" in tables or events[model.spec.id].duplicated().any() or model.spec.time in events
    return (
        (visits, events)
        if two
        else visits.drop(columns=events.columns.drop(model.spec.id), errors="ignore").merge(
            events, on=model.spec.id, how="right"
        )
    )
