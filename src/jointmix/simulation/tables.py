"""Simulated chunks as tables that the same formulas can be fitted to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import DataError, FormulaError
from jointmix.integration.ladder import check_count
from jointmix.models.chunks import Chunk, Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.episodes import NO_EVENT, by_episode, states_of
from jointmix.models.model import Model
from jointmix.models.submodel import Submodel
from jointmix.simulation.chunks import simulate_chunk
from jointmix.simulation.undoing import response_columns, status_columns, time_columns, user_column


def _row_table(submodel: Submodel, chunks: Sequence[Chunk], used: Mapping[str, pd.Series]) -> pd.DataFrame:
    """The used columns at the rows of the fit, in their order, with the response replaced."""
    parts = [
        pd.DataFrame(response_columns(submodel, chunk.responses[0].columns), index=chunk.responses[0].rows)
        for chunk in chunks
    ]
    drawn = pd.concat(parts).sort_index()
    kept = {
        name: series.iloc[drawn.index]
        for name, series in used.items()
        if name not in submodel.spec.response.expression.variables
    }
    index = next(iter(used.values())).index[drawn.index]
    return pd.DataFrame(
        {name: series.array for name, series in (kept | dict(drawn.items())).items()}, index=index
    )


def _event_table(model: Model, cohort: Cohort) -> pd.DataFrame:
    spec = model.spec
    episodes = cohort.episodes
    subject = episodes.subject
    survival = spec.causes[0].survival
    _, row_left, stop, row_cause = by_episode(episodes)
    row_right = np.where(row_cause != NO_EVENT, stop, np.nan)
    columns = {spec.id: cohort.ids[subject]} | time_columns(survival, episodes.time, row_left, row_right)
    columns |= status_columns(
        [one.survival.status for one in spec.causes], row_cause, model.follow_up.from_one
    )
    if spec.state:
        columns[spec.state] = np.array(spec.graph.states, dtype=object)[states_of(episodes)]
    for parts, covariates in cohort.covariates_of(spec):
        keys = [
            key
            for part in parts
            for key, variable in part.variables.items()
            if not variable.carried and key not in spec.supplied
        ]
        columns |= {
            key: user_column(column) for key, column in covariates.at(keys, spec.time, subject, stop).items()
        }
    if spec.weights is not None:
        columns[spec.weights] = cohort.weights[subject]
    if (name := spec.cluster or spec.centre) and cohort.clusters is not None:
        columns[name] = user_column(cohort.clusters[subject])
    return pd.DataFrame(columns)


def _with_shared_columns_once(table: pd.DataFrame) -> pd.DataFrame:
    """Two markers may be counts out of the same trials."""
    for name in table.columns[table.columns.duplicated()].unique():
        copies = table.pop(name).astype(object)
        first = copies.bfill(axis=1).iloc[:, 0]
        if (copies.notna() & copies.ne(first, axis=0)).any(axis=None):
            raise FormulaError(f"Two markers are made from `{name}`, so one table cannot hold both.")
        table[name] = first.infer_objects()
    return table


def _visit_table(markers: Sequence[int], model: Model, cohort: Cohort) -> pd.DataFrame:
    """A row for each time at which one of these markers is seen or a carried covariate changes."""
    spec = model.spec
    tables = []
    responses = [
        (
            records,
            {
                name: column
                for name, column in response_columns(marker, records.columns).items()
                if name != spec.time
            },
        )
        for marker, records in zip(model.submodels, cohort.responses, strict=True)
    ]
    named = [responses[index] for index in markers]
    for parts, covariates in (
        ([spec.submodels[index] for index in markers], cohort.marker_covariates),
        (spec.causes, cohort.event_covariates),
    ):
        for key, variable in (pair for part in parts for pair in part.variables.items() if pair[1].carried):
            steps = covariates.steps[key].until(cohort.outcomes.exit, keep_first=True)
            if all(variable.value not in columns for _, columns in (*responses, *named)):
                named.append((steps, {variable.value: user_column(steps.columns[key])}))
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
    table = _with_shared_columns_once(pd.concat(tables, axis=1).sort_index())
    subject, time = (table.index.get_level_values(level).to_numpy() for level in (0, 1))
    return pd.concat(
        [pd.DataFrame({spec.id: cohort.ids[subject], spec.time: time}), table.reset_index(drop=True)], axis=1
    )


def _with_truth_values(table: pd.DataFrame, logical: Collection[str]) -> pd.DataFrame:
    """Blanks turn them into numbers, which a formula would code in another way."""
    names = [
        name
        for name in logical
        if name in table and table[name].dtype != bool and table[name].dropna().isin([0, 1]).all()
    ]
    return table.astype(dict.fromkeys(names, "boolean"))


def _with_events(visits: Sequence[pd.DataFrame], events: pd.DataFrame, id_name: str) -> list[pd.DataFrame]:
    """A subject with no visit in any table gets a blank one in the first."""
    ids = events[id_name]
    seen = [ids.isin(table[id_name]).to_numpy() for table in visits]
    seen[0] = seen[0] | ~np.any(seen, axis=0)
    repeated = events.columns.drop(id_name)
    return [
        table.drop(columns=repeated, errors="ignore").merge(events[own], on=id_name, how="right")
        for table, own in zip(visits, seen, strict=True)
    ]


def _stands_for_several(chunk: Chunk) -> bool:
    return bool((chunk.weights != 1).any())


def simulated_tables(
    model: Model, natural: Array, study: Study, tables: Mapping[str, Mapping[str, pd.Series]], seed: int
) -> Any:
    """`data` in the form that it came in; with the event table, if a joint model had or needs one."""
    check_count("seed", seed, least=0)
    if not tables:
        raise DataError(
            "The data of this fit are spread over a cluster. Use `jointmix.simulate` with its `params`."
        )
    if study.weight_type == "frequency" and any(study.run(_stands_for_several)):
        raise FormulaError(
            "A subject with a frequency weight stands for several, who would each need draws of their own. "
            "Repeat the subjects under new ids, and simulate from that fit."
        )
    seeds = study.pool.put([(seed, index) for index in range(len(study.chunks))])
    chunks = study.pool.run(partial(simulate_chunk, model, natural), study.chunks, seeds)
    if not model.hazards:
        return _row_table(model.submodels[0], chunks, tables["data"])
    if not model.submodels:
        table = pd.concat([_event_table(model, cohort) for cohort in chunks], ignore_index=True)
        if model.spec.numbers_rows:
            table = table.set_index(model.spec.id).rename_axis(None)
        return _with_truth_values(table, chunks[0].logical)
    apart = "data" not in tables
    markers = list(range(len(model.submodels)))
    groups = [[index] for index in markers] if apart else [markers]
    makers: list[Callable[[Model, Cohort], pd.DataFrame]] = [partial(_visit_table, one) for one in groups]
    *visits, events = (
        _with_truth_values(
            pd.concat([make(model, cohort) for cohort in chunks], ignore_index=True), chunks[0].logical
        )
        for make in (*makers, _event_table)
    )
    two = (
        "event_data" in tables
        or model.spec.has_history
        or events[model.spec.id].duplicated().any()
        or model.spec.time in events
    )
    if not two:
        visits = _with_events(visits, events, model.spec.id)
    data = (
        {one.name: table for one, table in zip(model.submodels, visits, strict=True)} if apart else visits[0]
    )
    return (data, events) if two else data
