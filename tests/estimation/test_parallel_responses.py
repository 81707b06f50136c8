"""Zeros, limits, a user's family and a random dispersion give the one fit, however the rows are divided."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jointmix as jm
from tests.estimation.test_parallel import assert_equal, client, small_partitions  # noqa: F401
from tests.support import assert_same

N_SUBJECTS = 120
JOINT = {"event": "Surv(exit, status) ~ x", "time": "time", "baseline": "exponential"}


@cache
def visits():
    """The first subjects have only zeros and `<50`, and the last have neither."""
    rng = np.random.default_rng(3)
    effects = rng.normal(0, [0.6, 1.0], (N_SUBJECTS, 2))
    death = rng.exponential(12 * np.exp(-effects[:, 0]))
    ids = np.arange(N_SUBJECTS)
    subjects = pd.DataFrame({"id": ids, "x": ids % 2, "exit": np.minimum(death, 6), "status": death < 6})
    data = subjects.merge(pd.DataFrame({"time": np.arange(6.0)}), how="cross").query("time < exit")
    level, other = effects[data.id].T
    eta = level + 0.3 * data.x + 0.1 * data.time
    low = rng.random(len(data)) < np.select([data.id < 12, data.id < 100], [1, special.expit(other)], 0)
    load = (51 + np.exp(rng.normal(3 + eta, 0.5))).round(1)
    return data.assign(
        cost=rng.gamma(4, np.exp(eta) / 4) * ~low,
        count=(1 + rng.poisson(np.exp(1 + eta))) * ~low,
        load=np.where(low, "<50", load.astype(str)),
        rarely=np.where(data.id == 0, "<50", load.astype(str)),
        wait=rng.exponential(np.exp(eta)),
        uneven=rng.normal(eta, np.exp(0.4 * other - 1)),
    ).reset_index(drop=True)


@cache
def models():
    right = "~ x + time + (1 | id)"
    exponential = jm.Family("exponential", lambda y, eta: -eta - y * np.exp(-eta))
    return {
        "hurdle": {"formula": f"count {right}", "family": "poisson", "hurdle": "~ x + (1 | id)"},
        "two-part marker": {
            "markers": f"cost {right}",
            "family": "lognormal",
            "hurdle": "~ (1 | id)",
            **JOINT,
        },
        "censored marker": {"markers": f"censored(log(load)) {right}", **JOINT},
        "rarely censored": {"markers": f"censored(log(rarely)) {right}", **JOINT},
        "own family": {"formula": f"wait {right}", "family": exponential},
        "location-scale": {"formula": f"uneven {right}", "dispersion": "~ x + (1 | id)"},
    }


def fit_of(name, data, **options):
    model = models()[name]
    return (jm.glmm if "formula" in model else jm.joint)(data=data, **model, **options)


@cache
def local(name):
    return fit_of(name, visits())


each_model = pytest.mark.parametrize(
    "name",
    ["hurdle", "two-part marker", "censored marker", "rarely censored", "own family", "location-scale"],
)


@each_model
def test_a_cluster_equals_the_local_fit(name, client):  # noqa: F811
    assert_equal(fit_of(name, visits(), client=client), local(name))


@each_model
def test_a_dask_frame_gives_the_local_fit(name, client, small_partitions):  # noqa: F811
    """Subjects are dealt out afresh, so only rare marks stay in some of the partitions."""
    there = fit_of(name, dd.from_pandas(visits(), npartitions=4), client=client)
    assert len(there._kept.study.chunks) == 4
    assert_same(there, local(name))
    np.testing.assert_allclose(there.ranef().sort_index(), local(name).ranef(), atol=0.02)


@each_model
def test_chunks_with_only_one_kind_of_row_give_the_fit_of_one_chunk(name, monkeypatch):
    one = local(name)
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 120)
    many = fit_of(name, visits())
    assert len(many._kept.study.chunks) >= 8
    assert_same(many, one)
    np.testing.assert_allclose(many.residuals().fitted, one.residuals().fitted, rtol=2e-3, atol=1e-3)
    assert fit_of(name, many.simulate(1)).converged
