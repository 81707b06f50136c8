"""Recurrent events and states give the one fit, however the subjects are divided."""

from functools import cache

import dask.dataframe as dd
import pandas as pd
import pytest

import jointmix as jm
from tests.estimation.test_parallel import assert_equal, client, small_partitions  # noqa: F401
from tests.histories import MARKER, MOVES, RECURRENT, illness_study, recurrent_study
from tests.support import assert_same

ADMISSIONS = {"event": RECURRENT, "recurrent": "admission", "clock": {"admission": "reset"}}
STATES = {"event": MOVES, "state": "during", "clock": {"ill -> dead": "reset"}}
MODELS = {
    "recurrent": {**ADMISSIONS, "id": "id"},
    "states": {**STATES, "id": "id"},
    "joint recurrent": {**ADMISSIONS, "markers": MARKER, "time": "time"},
    "joint states": {**STATES, "markers": MARKER, "time": "time"},
}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def _study(recurrent):
    """Subjects are numbered by their rows, so the first were never admitted or ill."""
    visits, rows = (
        recurrent_study(200, link=0.5, late=True, stay=0.1)
        if recurrent
        else illness_study(240, link=0.5, recovery=0.3)
    )
    eventful = rows.admitted if recurrent else rows.after == "ill"
    ids = eventful.groupby(rows.id).sum().rank(method="first").astype(int)
    return [
        table.assign(id=table.id.map(ids)).sort_values("id", kind="stable", ignore_index=True)
        for table in (visits, rows)
    ]


def tables_of(name, change=lambda table: table):
    visits, rows = map(change, _study("recurrent" in name))
    return {"data": visits, "event_data": rows} if "joint" in name else {"data": rows}


def fit_of(name, tables, **options):
    function = jm.joint if "joint" in name else jm.survival
    return function(**tables, **MODELS[name] | {"baseline": "weibull", "threads": 1} | options)


@cache
def local(name, **options):
    return fit_of(name, tables_of(name), **options)


def assert_same_residuals(one, other):
    found, expected = (
        fit.residuals("martingale").sort_values(["id", "event"], ignore_index=True) for fit in (one, other)
    )
    pd.testing.assert_frame_equal(found, expected, atol=5e-3)


@each_model
def test_a_cluster_equals_the_local_fit(name, client):  # noqa: F811
    there = fit_of(name, tables_of(name), client=client, threads=None)
    assert_equal(there, local(name))
    assert_same_residuals(there, local(name))
    pd.testing.assert_frame_equal(there.check_model(), local(name).check_model())


@each_model
def test_a_dask_frame_gives_the_local_fit(name, client, small_partitions):  # noqa: F811
    """Each history starts out spread over the partitions."""
    spread = tables_of(
        name, lambda table: dd.from_pandas(table.sample(frac=1, random_state=0), npartitions=4, sort=False)
    )
    there = fit_of(name, spread, client=client, threads=None)
    assert len(there._kept.study.chunks) > 1
    assert_same(there, local(name))
    assert_same_residuals(there, local(name))


@each_model
@pytest.mark.parametrize("baseline", ["weibull", "spline"])
def test_chunks_that_lack_a_move_give_the_fit_of_one_chunk(name, baseline, monkeypatch):
    one = local(name, baseline=baseline)
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 150 if "joint" in name else 30)
    many = fit_of(name, tables_of(name), baseline=baseline)
    chunks = many._kept.study.chunks
    assert len(chunks) >= 4
    first = many.residuals("martingale").query("id in @chunks[0].ids.tolist()")
    assert first[first.event.isin(["admission", "well -> ill"])].observed.sum() == 0
    assert_same(many, one)
    assert_same_residuals(many, one)
    assert list(many.check_model().check) == list(one.check_model().check)
    drawn = many.simulate(1)
    assert fit_of(
        name, dict(zip(tables_of(name), drawn if "joint" in name else [drawn], strict=True))
    ).converged
