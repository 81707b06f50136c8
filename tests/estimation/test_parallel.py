"""Threads, processes and a real Dask cluster on loopback all give the one answer."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import jointmix as jm
from jointmix.estimation.pool import Pool
from jointmix.estimation.progress import Progress
from tests import mixtures, simulated
from tests.support import assert_same, cohort_fit, grouped

LARGE = simulated.cohort(9000, 1)
FORMULA = "y ~ t + x + (t | g)"


def test_the_answer_is_the_same_bit_for_bit_for_any_thread_count():
    fits = [cohort_fit(LARGE, threads=count) for count in (1, 2, 5)]
    assert len(fits[0]._kept.study.chunks) >= 4
    assert all(fit.llf == fits[0].llf and fit.tidy().equals(fits[0].tidy()) for fit in fits)


def test_two_fits_in_two_threads():
    with ThreadPoolExecutor(2) as executor:
        assert len(set(executor.map(lambda _: cohort_fit(LARGE).llf, range(4)))) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", [name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()]
)
def test_a_fit_in_another_process_comes_back_whole(method):
    here = cohort_fit(LARGE)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
        there = executor.submit(
            jm.joint, simulated.MARKER, simulated.EVENT, LARGE, "time", baseline="weibull"
        ).result(timeout=120)
    assert there.llf == here.llf
    assert there.ranef().equals(here.ranef())


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_an_interrupt_stops_a_fit():
    """Left alone, one block would take several minutes."""
    script = (
        "import jointmix as jm; from tests import simulated\n"
        "data = simulated.groups(20000)\n"
        f"jm.glmm('{FORMULA}', data.head(800), 'binomial'); print(flush=True)\n"
        "jm.glmm('y ~ t + (t + x | g)', data, 'binomial', nodes=120, threads=2)"
    )
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore
    ) as child:
        child.stdout.readline()
        time.sleep(2)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]


def test_progress_goes_to_stderr(capsys):
    jm.glmm(FORMULA, grouped(), "binomial", progress=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "log-likelihood" in printed.err


def test_progress_does_not_wait_for_a_pass(capsys, monkeypatch):
    monkeypatch.setattr("jointmix.estimation.progress._PATIENCE", 0.01)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    with Progress(None) as bar:
        bar._timer.join()
    assert "Starting" in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as connection:
        yield connection


def assert_equal(one, other):
    assert one.llf == pytest.approx(other.llf, abs=1e-8)
    np.testing.assert_allclose(one.params, other.params, rtol=0, atol=1e-8)
    np.testing.assert_allclose(one.bse, other.bse, rtol=0, atol=1e-8)


def test_a_cluster_equals_the_local_fit(client):
    there, here = cohort_fit(LARGE, client=client), cohort_fit(LARGE)
    assert_equal(there, here)
    np.testing.assert_allclose(there.ranef(), here.ranef(), atol=1e-8)


def test_a_worker_killed_part_way_changes_nothing(client, monkeypatch):
    here, passes, advance = cohort_fit(LARGE), [], Progress.advance
    before = client.run(os.getpid)

    def kill_one(self, *arguments):
        passes.append(arguments)
        if len(passes) == total - 2:
            os.kill(min(before.values()), signal.SIGKILL)
        advance(self, *arguments)

    total = 10**9
    monkeypatch.setattr(Progress, "advance", kill_one)
    cohort_fit(LARGE)
    total = len(passes)
    passes.clear()
    assert_equal(cohort_fit(LARGE, client=client), here)
    client.wait_for_workers(2, timeout=60)
    assert set(client.run(os.getpid).values()) != set(before.values())


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr("jointmix.data.partitions._FEWEST_ROWS", 1)


def test_partitions_agree_on_levels_and_knots(client, tmp_path, small_partitions):
    data = simulated.cohort(600, 2).assign(
        site=lambda d: np.where(d.id > 595, "a", np.where(d.id % 2, "m", "z"))
    )
    data = data.sample(frac=1, random_state=0)
    model = {"markers": "y1 ~ ns(time, 3) + site + (time | id)", "baseline": "spline", "tolerance": 1e-6}
    for start in range(5):
        data[["id", "time", "y1", "site"]].iloc[start::5].to_parquet(tmp_path / f"{start}.parquet")
    events = data.drop_duplicates("id")[["id", "exit", "status", "x"]]
    there = cohort_fit(tmp_path, event_data=dd.from_pandas(events, npartitions=2), client=client, **model)
    assert len(there._kept.study.chunks) == 5
    assert_equal(there, cohort_fit(data, **model))


def test_small_partitions_are_merged(client):
    data = simulated.cohort(150, 2)
    assert_equal(cohort_fit(dd.from_pandas(data, npartitions=40), client=client), cohort_fit(data))


def test_text_is_judged_on_the_whole_table(client, small_partitions):
    """Most partitions lack the rare status, some have mostly digits for `site`, and some match no id."""
    data = simulated.cohort(90, 2).assign(
        ending=lambda d: np.where(d.status, np.where(d.id % 9, "dead", "killed"), "alive"),
        site=lambda d: np.array(["1", "a", "b"])[d.id % 3],
    )
    events = data.drop_duplicates("id")[["id", "exit", "ending", "site", "x"]]
    events = events.assign(id=events.id.where(events.id % 2 == 0, events.id + 1000))
    model = {
        "event": "Surv(exit, ending in ['dead', 'killed']) ~ site",
        "event_data": events,
        "tolerance": 1e-6,
    }
    visits = data[["id", "time", "y1"]]
    with pytest.warns(jm.DataWarning, match="not in `event_data`"):
        there, here = (
            cohort_fit(dd.from_pandas(visits, npartitions=30), client=client, **model),
            cohort_fit(visits, **model),
        )
    assert_equal(there, here)


def test_spellings_in_different_partitions_are_noticed(client, small_partitions):
    data = grouped().assign(site=lambda d: d.g.map({7: "A", 9: "a"}).fillna("b"))
    with pytest.raises(jm.DataError, match="'A' and 'a', which differ only in case"):
        jm.glmm("y ~ site + (1 | g)", dd.from_pandas(data, npartitions=30), "binomial", client=client)


def test_an_untidy_folder_is_read_as_it_is_here(client, small_partitions, tmp_path):
    """Each file has its own categories, and the first knows only the label of a success."""
    data = grouped()[["g", "t", "y"]].assign(
        y=lambda d: d.y.map({0: "no", 1: "yes"}), dose=lambda d: 2.5 * (d.g % 3)
    )
    for (dose, label), part in data.groupby(["dose", "y"]):
        (folder := tmp_path / f"dose={dose}").mkdir(exist_ok=True)
        part.drop(columns="dose").astype({"y": "category"}).to_parquet(
            folder / f"{int(label == 'no')}.parquet"
        )
    model = {"formula": "y ~ t + dose + (1 | g)", "family": "binomial", "tolerance": 1e-8}
    there, here = jm.glmm(data=tmp_path, client=client, **model), jm.glmm(data=jm.read(tmp_path), **model)
    assert_equal(there, jm.glmm(data=data, **model))
    pd.testing.assert_frame_equal(there.residuals(), here.residuals(), atol=1e-7)


def test_residuals_keep_the_order_and_labels_of_a_dask_frame(client, small_partitions):
    data = simulated.cohort(80, 2).sample(frac=1, random_state=0).rename(index="r{}".format)
    there = cohort_fit(dd.from_pandas(data, npartitions=4, sort=False), client=client).residuals()
    assert list(there.index) == list(data.index)
    assert list(there.observed) == list(data.y1)


def test_a_fit_can_be_saved_after_its_client_closes(client, tmp_path):
    with Client(client.scheduler.address, set_as_default=False) as second:
        fit = jm.glmm(FORMULA, grouped(), "binomial", client=second)
    fit.save(tmp_path / "model.json")
    assert jm.load(tmp_path / "model.json").llf == fit.llf
    with pytest.raises(jm.DataError, match="client is closed"):
        fit.ranef()


def test_a_copy_of_a_fit_needs_no_cluster(client):
    data = simulated.cohort(150, 2).assign(x=lambda d: d.x.mask(d.id == 3), weight=lambda d: 1 + d.id % 3)
    with Client(client.scheduler.address, set_as_default=False) as second:
        with pytest.warns(jm.DataWarning):
            joint = cohort_fit(data, weights="weight", weight_type="sampling", client=second)
        fits = [joint, jm.glmm(FORMULA, grouped(), "binomial", client=second)]
        expected = [fit.residuals() for fit in fits]
    for fit, residuals in zip(fits, expected, strict=True):
        for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
            assert twin.summary() == fit.summary()
            pd.testing.assert_frame_equal(twin.residuals(), residuals)


def test_a_copy_takes_spread_data_along_while_it_can(client, small_partitions):
    with Client(client.scheduler.address, set_as_default=False) as second:
        fit = jm.glmm(FORMULA, dd.from_pandas(grouped(), npartitions=3), "binomial", client=second)
        residuals = fit.residuals()
        early = pickle.dumps(fit)
    pd.testing.assert_frame_equal(pickle.loads(early).residuals(), residuals)
    late = copy.deepcopy(pickle.loads(pickle.dumps(fit)))
    assert late.summary() == fit.summary()
    assert late.predict(grouped(), "marginal").equals(fit.predict(grouped(), "marginal"))
    for needs_data in (late.ranef, late.residuals, late.check_model, lambda: late.bootstrap(2)):
        with pytest.raises(jm.DataError, match="cluster had gone"):
            needs_data()


def test_a_nested_glmm_from_a_dask_frame(client, small_partitions):
    frame, formula = dd.from_pandas(grouped(), npartitions=3), "nested ~ t + (1 | g) + (1 | top)"
    assert_equal(
        jm.glmm(formula, frame, "binomial", client=client, tolerance=1e-6),
        jm.glmm(formula, grouped(), "binomial", tolerance=1e-6),
    )
    for data in (frame, grouped()):
        with pytest.raises(jm.FormulaError, match="does not factorise"):
            jm.glmm("y ~ t + (1 | g) + (1 | item)", data, "binomial", client=client)
    with pytest.raises(jm.DataError, match="client"):
        jm.glmm(formula, frame, "binomial")
    with pytest.raises(jm.DataError, match="Did you mean `nested`"):
        jm.glmm("nestd ~ t + (1 | g)", frame, "binomial", client=client)


def test_refits_use_the_same_client(client):
    data = simulated.cohort(150, 2)
    there, here = (cohort_fit(data, client=one).bootstrap(6).replicates for one in (client, None))
    np.testing.assert_allclose(there, here, atol=1e-8)
    there, here = (
        jm.cross_validate(simulated.MARKER, simulated.EVENT, data, "time", landmark=2, horizon=3, client=one)
        for one in (client, None)
    )
    assert there.auc[0] == pytest.approx(here.auc[0], abs=1e-8)


@pytest.mark.parametrize("rare", [False, True])
def test_many_small_chunks_give_the_fit_of_few(rare, monkeypatch):
    """With `rare`, the chunks that the starting values come from never see one covariate vary."""
    data = LARGE.assign(early=(LARGE.id % 3 == 0) & ((LARGE.id < 60) | (not rare)))
    event = "Surv(exit, status) ~ x + early"
    few = cohort_fit(data, event=event)
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 1500)
    assert_same(cohort_fit(data, event=event), few)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_and_errors_come_in_the_order_of_the_blocks(threads):
    def work(place):
        time.sleep(0.02 * (place == 7))
        if place >= 7:
            raise IndexError(place)
        return place

    assert Pool(threads).run(work, range(7)) == list(range(7))
    with pytest.raises(IndexError, match="7"):
        Pool(threads).run(work, range(12))


@pytest.mark.parametrize("events", [False, True])
def test_latent_classes_are_found_on_a_cluster(client, small_partitions, events):
    data = mixtures.in_classes(120, 0, odds=-1.0)
    model = ["y ~ time * latent + (1 | id)", *["Surv(exit, status) ~ strata(latent) - value(y)"] * events]
    options = {"classes": 2, "membership": "~ x"} | (
        {"time": "time", "baseline": "weibull"} if events else {}
    )
    function = jm.joint if events else jm.glmm
    here = function(*model, data, **options)
    there = function(*model, dd.from_pandas(data, npartitions=3), client=client, **options)
    assert there.llf == pytest.approx(here.llf, abs=1e-4)
    assert ((there.params - here.params) / here.bse).abs().max() < 0.01
    np.testing.assert_allclose(
        there.class_probabilities().sort_index(), here.class_probabilities(), atol=1e-3
    )
    np.testing.assert_allclose(there.ranef().sort_index(), here.ranef(), atol=1e-3)
    np.testing.assert_allclose(
        there.average_coefficients().estimate, here.average_coefficients().estimate, atol=1e-3
    )
