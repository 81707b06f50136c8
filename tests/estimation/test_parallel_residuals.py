"""Correlated residuals and Kenward and Roger's method give the one fit, however the rows are divided."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.estimation.test_parallel import assert_equal, client, small_partitions  # noqa: F401
from tests.serial_data import trial
from tests.support import assert_same

MEAN = "y ~ arm * time"
ADJUSTED = {"df": "kenward-roger"}
MODELS = {
    "us": {"formula": MEAN, "residual": "us(visit | id)", **ADJUSTED},
    "toeph": {"formula": MEAN, "residual": "toeph(week | id)", "dispersion": "~ arm", "reml": False},
    "cs in centres": {"formula": f"{MEAN} + (1 | centre)", "residual": "cs(visit | id)", **ADJUSTED},
    "ar1": {"formula": f"{MEAN} + (1 | id)", "residual": "ar1(visit | id)", **ADJUSTED},
    "nested car1": {"formula": f"{MEAN} + (1 | centre/id)", "residual": "car1(time | id)", **ADJUSTED},
    "effects alone": {"formula": f"{MEAN} + (1 | id)", **ADJUSTED},
    "marker": {
        "markers": f"{MEAN} + (1 | id)",
        "event": "Surv(exit, status) ~ arm",
        "time": "time",
        "baseline": "exponential",
        "after_event": "drop",
        "residual": "car1(time | id)",
    },
}


@cache
def visits():
    """The first subjects have one row each, the next lack the first visit, and the last lack the last."""
    data = trial(200, seed=1, seen=0.9).sort_values("id", kind="stable")
    lacking = np.select(
        [data.id < 40, data.id < 80, data.id >= 160],
        [data.id.duplicated(), data.visit == 0, data.visit == 3],
        False,
    )
    rng = np.random.default_rng(0)
    death = rng.exponential(10, 200)[data.id] * np.exp(-0.3 * data.groupby("id").y.transform("mean"))
    data = data.assign(time=data.time + 0.3, exit=np.minimum(death, 7), status=death < 7)
    return data.assign(week=(4 * data.visit).map("Week{}".format))[~lacking].reset_index(drop=True)


def fit_of(name, data, **options):
    return (jm.glmm if "formula" in MODELS[name] else jm.joint)(data=data, **MODELS[name] | options)


@cache
def local(name):
    return fit_of(name, visits())


def assert_same_tests_and_residuals(one, other):
    np.testing.assert_allclose(one.tidy().df, other.tidy().df, rtol=5e-3)
    pd.testing.assert_frame_equal(one.anova(), other.anova(), rtol=5e-3, atol=1e-3)
    for kind in ("subject", "normalised"):
        found, expected = (fit.residuals(kind).sort_index() for fit in (one, other))
        pd.testing.assert_frame_equal(found, expected, atol=5e-3)


each_model = pytest.mark.parametrize("name", MODELS)


@each_model
def test_a_cluster_equals_the_local_fit(name, client):  # noqa: F811
    there = fit_of(name, visits(), client=client)
    assert_equal(there, local(name))
    assert_same_tests_and_residuals(there, local(name))
    pd.testing.assert_frame_equal(there.check_model(), local(name).check_model())


def assert_same_in_parts(many, one):
    """Each chunk has its own random draws, so the checks are equal only without random effects."""
    assert_same(many, one)
    assert_same_tests_and_residuals(many, one)
    found, expected = many.check_model(), one.check_model()
    assert list(found.check) == list(expected.check)
    serial = expected.check.str.startswith("serial")
    assert serial.any()
    drawn = (one.tidy().part == "random").any()
    np.testing.assert_allclose(
        found.correlation[serial], expected.correlation[serial], atol=0.05 if drawn else 1e-4
    )


@each_model
def test_a_dask_frame_gives_the_local_fit(name, client, small_partitions):  # noqa: F811
    """Each series starts out spread over the partitions."""
    shuffled = visits().sample(frac=1, random_state=0)
    there = fit_of(name, dd.from_pandas(shuffled, npartitions=4, sort=False), client=client)
    assert len(there._kept.study.chunks) == 4
    assert_same_in_parts(there, local(name))


@each_model
def test_chunks_that_lack_visits_or_pairs_give_the_fit_of_one_chunk(name, monkeypatch):
    one = local(name)
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 90)
    many = fit_of(name, visits())
    chunks = many._kept.study.chunks
    assert len(chunks) >= 8
    assert_same_in_parts(many, one)
    assert fit_of(name, many.simulate(1)).converged


def test_a_series_in_two_groups_of_a_dask_frame_is_refused(client, small_partitions):  # noqa: F811
    moved = visits().assign(centre=lambda d: d.centre + (d.visit == 2))
    with pytest.raises(jm.DataError, match="`centre` changes within `id`"):
        fit_of("cs in centres", dd.from_pandas(moved, npartitions=4), client=client)


@each_model
def test_a_fit_saved_with_its_subjects_checks_and_simulates_alike(name, tmp_path):
    fit = local(name)
    fit.save(tmp_path / "fit.json", include_subjects=True)
    loaded = jm.load(tmp_path / "fit.json")
    assert_same_tests_and_residuals(loaded, fit)
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy())
    pd.testing.assert_frame_equal(loaded.check_model(), fit.check_model())
    np.testing.assert_allclose(loaded.simulate(1).y, fit.simulate(1).y)
    assert loaded.methods() == fit.methods()
