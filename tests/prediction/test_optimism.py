"""Harrell's bootstrap, against refits from scratch and against new subjects."""

import io

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli import validation
from jointmix.inference import refits
from tests import mixtures, simulated
from tests.estimation.test_parallel_histories import MODELS, tables_of
from tests.models.test_partitioned_subjects import client  # noqa: F401
from tests.support import cohort_fit

MEASURES = ["auc", "brier", "integrated_brier", "calibration_slope"]
DATA = simulated.cohort(200, 1, other_cause=0.06, latest_entry=2).eval("family = id // 2\nw = 1 + id % 3")
CAUSES = {name: f"Surv(entry, exit, status == {code}) ~ x" for code, name in ((1, "a"), (2, "b"))}
WINDOW = {"landmark": 2, "horizon": 4}


def scores(fit, **tables):
    return fit.evaluate(**tables, **WINDOW, integrated=True)[MEASURES].to_numpy().ravel()


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({"event": CAUSES}, "id"),
        ({"baseline": "cox"}, "id"),
        ({"cluster": "family", "weights": "w", "weight_type": "sampling"}, "family"),
    ],
    ids=["causes", "cox", "weighted clusters"],
)
def test_a_replicate_is_a_new_fit_to_a_resample(options, unit):
    fit = cohort_fit(DATA, **options)
    found = fit.validate(**WINDOW, n=2, seed=5)
    units = DATA[unit].unique()
    drawn = units[np.random.default_rng((5, 1)).integers(len(units), size=len(units))]
    resample = pd.concat(
        DATA[DATA[unit] == one].assign(id=lambda rows, copy=copy: rows.id + 1000 * copy, family=copy)
        for copy, one in enumerate(drawn)
    )
    refit, second = cohort_fit(resample, **options), found.replicates.query("replicate == 1")
    np.testing.assert_allclose(found.table.apparent, scores(fit, data=DATA), rtol=1e-4)
    np.testing.assert_allclose(second.resample_score, scores(refit, data=resample), rtol=0.01)
    np.testing.assert_allclose(second.original_score, scores(refit, data=DATA), rtol=0.01)


def noisy(rng, n):
    table = pd.DataFrame(rng.normal(size=(n, 10))).add_prefix("x")
    time = rng.exponential(np.exp(-0.7 * table.x0) / 0.4)
    return table.assign(time=np.minimum(time, 1.5), died=time < 1.5)


def test_the_correction_approaches_the_truth_of_an_overfitted_model():
    rng, errors = np.random.default_rng(0), []
    formula, new = "Surv(time, died) ~ " + " + ".join(f"x{k}" for k in range(10)), noisy(rng, 3000)
    for seed in range(12):
        fit = jm.survival(formula, noisy(rng, 100), baseline="exponential")
        truth = fit.evaluate(new, 0, 1, integrated=True)[MEASURES].to_numpy().T
        errors.append(fit.validate(0, 1, 15, seed=seed).table[["apparent", "corrected"]].to_numpy() - truth)
    apparent, corrected = np.abs(np.mean(errors, axis=0)).T
    assert (corrected < apparent / 2).all()


def test_threads_chunks_and_clusters_change_nothing(client, monkeypatch):  # noqa: F811
    def table(seed=0, **options):
        return cohort_fit(DATA, **options).validate(**WINDOW, n=12, seed=seed, integrated=False).table

    expected = table(threads=1)
    assert "integrated_brier" not in set(expected.measure)
    assert (table(seed=1).optimism != expected.optimism).all()
    pd.testing.assert_frame_equal(table(threads=3), expected, check_exact=True)
    pd.testing.assert_frame_equal(table(client=client), expected)
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 1500)
    monkeypatch.setattr(refits, "_MANY_CHUNKS", 1)
    assert len(cohort_fit(DATA)._training("").study.chunks) > 1
    np.testing.assert_allclose(table(threads=2).corrected, expected.corrected, rtol=1e-3)


@pytest.mark.parametrize("name", ["recurrent", "states"])
def test_histories_are_validated(name):
    tables = tables_of(name)
    fit = jm.survival(**tables, **MODELS[name], baseline="weibull")
    table = fit.validate(**WINDOW, n=2).table
    np.testing.assert_allclose(table.apparent, scores(fit, **tables), rtol=1e-4)
    assert table.query("measure == 'brier'").optimism.abs().between(1e-6, 0.1).all()


def test_classes_are_validated():
    data = mixtures.in_classes(150, np.random.default_rng(0))
    model = ("y ~ time * latent + (1 | id)", "Surv(exit, status) ~ latent", data, "time")
    fit = jm.joint(*model, classes=2, baseline="weibull", association=False)
    table = fit.validate(**WINDOW, n=3).table
    np.testing.assert_allclose(table.apparent, scores(fit, data=data), rtol=1e-4)
    assert (table.n_refits == 3).all()


def test_centres_are_validated_as_new_ones():
    data = simulated.in_centres(160, 8).drop_duplicates("id")
    fit = jm.survival("Surv(exit, status) ~ y1 + (1 | centre)", data, "id", baseline="weibull")
    table = fit.validate(**WINDOW, n=3).table
    np.testing.assert_allclose(
        table.apparent, scores(fit, data=data.eval("centre = centre + 100")), rtol=1e-4
    )
    assert (table.n_refits == 3).all()


def test_failed_refits_are_counted(plain, monkeypatch):
    weighted = refits.Refitter.weighted

    def unless_the_first_is_absent(refitter, weights, finite):
        return weighted(refitter, weights, finite) if weights[0][0] else None

    monkeypatch.setattr(refits.Refitter, "weighted", unless_the_first_is_absent)
    kept = [index for index in range(8) if 0 in np.random.default_rng((0, index)).integers(312, size=312)]
    with pytest.warns(jm.FitWarning, match=f"{8 - len(kept)} of 8 bootstrap refits"):
        found = plain.validate(2, 3, 8, integrated=False)
    assert list(found.replicates.replicate.unique()) == kept
    assert f"{len(kept)} replicates, {8 - len(kept)} failed" in repr(found)


def test_what_cannot_be_validated_is_named(plain, tmp_path):
    with pytest.raises(jm.FormulaError, match="two-stage"):
        cohort_fit(DATA, method="two-stage").validate(**WINDOW)
    with pytest.raises(jm.FormulaError, match="`n`"):
        plain.validate(**WINDOW, n=1)
    plain.save(tmp_path / "model.json")
    with pytest.raises(jm.DataError, match="include_subjects"):
        jm.load(tmp_path / "model.json").validate(**WINDOW)
    with pytest.warns(jm.DataWarning, match=r"30 \+ 3 some measures are missing"):
        table = plain.validate(30, 3, 2).table
    assert table.corrected.isna().all()


def test_the_commands(plain, pbc, tmp_path, capsys):
    model, data = tmp_path / "model.json", tmp_path / "pbc.csv"
    plain.save(model, include_subjects=True)
    pbc.to_csv(data, index=False)
    window = {"landmark": ["2", "5"], "horizon": ["3"]}
    validation.validate(model, **window, replicates=3, seed=1)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(
        printed.corrected, plain.validate([2, 5], 3, 3, seed=1).table.corrected, rtol=1e-4
    )
    validation.evaluate(model, **window, integrated=True, tables=validation.DataOptions(data=[str(data)]))
    evaluated = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(evaluated[MEASURES].to_numpy().ravel(), printed.apparent, rtol=1e-4)


def test_rows_may_share_a_label():
    subjects = jm.datasets.load("pbc").groupby("id").first()
    fits = [
        jm.survival("Surv(years, status == 2) ~ age", subjects.set_axis(labels), baseline="weibull")
        for labels in (np.arange(312), np.arange(312) // 2)
    ]
    pd.testing.assert_frame_equal(*(fit.validate(0, 5, n=4).table for fit in fits))
