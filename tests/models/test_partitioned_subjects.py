"""On a Dask cluster, subjects and status codes are read as they are from one table."""

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

import jointmix as jm
from tests import simulated
from tests.support import assert_same, cohort_fit

DATA = simulated.cohort(120, 5, visits=5)
EVENT = "Surv(exit, status) ~ 1"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
        Client(cluster) as connection,
    ):
        yield connection


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr("jointmix.data.partitions._FEWEST_ROWS", 1)


def test_subjects_whose_visits_all_follow_the_exit_are_kept(client):
    late = DATA.assign(time=DATA.time.mask(DATA.id % 6 == 0, DATA.exit + 1))
    # The ids are whole numbers in one table and floats in the other.
    events = DATA.drop_duplicates("id")[["id", "exit", "status"]].astype({"id": float})
    options = {"event_data": events, "after_event": "drop"}
    there, here = cohort_fit(dd.from_pandas(late, 4), client=client, **options), cohort_fit(late, **options)
    assert there.n_subjects == 120
    assert sorted(there.dropped.row) == sorted(here.dropped.row)
    assert_same(here, there)


def test_a_partition_with_no_twos_has_no_events(client):
    data = DATA.assign(status=1 + DATA.id.isin(DATA.id[DATA.status == 1].unique()[:5]))
    options = {"event": EVENT, "baseline": "exponential"}
    assert_same(cohort_fit(data, **options), cohort_fit(dd.from_pandas(data, 8), client=client, **options))


def test_a_zero_and_a_two_in_different_partitions_are_refused(client):
    data = DATA.assign(status=np.select([DATA.id == 1, DATA.id == 2], [0, 2], 1))
    with pytest.raises(jm.DataError, match="status == 2"):
        cohort_fit(dd.from_pandas(data, 8), client=client, event=EVENT)


def test_a_centre_may_be_spread_over_partitions(client):
    data = DATA.assign(centre=DATA.id % 7, y1=DATA.y1 + DATA.id % 7 / 4)
    options = {"markers": f"{simulated.MARKER} + (1 | centre)"}
    there, here = cohort_fit(dd.from_pandas(data, 4), client=client, **options), cohort_fit(data, **options)
    assert_same(here, there)
    np.testing.assert_allclose(there.tidy().df, here.tidy().df, rtol=0.05)
