import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.storage.document import checksum
from tests.support import GLMM_KINDS, JOINT_KINDS, arguments_of, fit_of, pbc_fit

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("kind", GLMM_KINDS + JOINT_KINDS)
def test_fit_save_load_predict_evaluate(kind, tmp_path):
    fit, arguments = fit_of(kind), arguments_of(kind)
    fit.save(tmp_path / "bare.json")
    fit.save(tmp_path / "whole.json", include_subjects=True)
    bare, whole, data = jm.load(tmp_path / "bare.json"), jm.load(tmp_path / "whole.json"), arguments["data"]
    assert fit.converged
    spec = fit._estimates.model.spec
    assert bare._estimates.model.spec == replace(spec, causes=list(spec.causes))
    assert bare.summary() == fit.summary()
    assert bare.methods() == fit.methods()
    pd.testing.assert_frame_equal(whole.ranef(), fit.ranef())
    with pytest.raises(jm.DataError, match="original data"):
        bare.ranef()
    if kind in GLMM_KINDS:
        pd.testing.assert_frame_equal(
            bare.predict(data, "marginal", interval=True), fit.predict(data, "marginal", interval=True)
        )
        pd.testing.assert_series_equal(whole.predict(), fit.predict())
        return
    rows = arguments.get("event_data")
    few = {
        "newdata": data[data.id < 8],
        "landmark": 3,
        "horizon": [1, 4],
        "event_data": rows if rows is None else rows[rows.id < 8],
    }
    for name in ("predict_survival", "predict_risk", "predict_hazard", "predict_marker"):
        pd.testing.assert_frame_equal(getattr(bare, name)(**few), getattr(fit, name)(**few))
        assert getattr(bare, name)(**few).notna().all(axis=None)
    table = bare.evaluate(data, 3, 4, event_data=rows)
    assert table.brier.between(0, 0.3).all()
    pd.testing.assert_frame_equal(table, fit.evaluate(data, 3, 4, event_data=rows))


def test_format_one_still_opens(pbc):
    joint, glmm = jm.load(SAVED / "joint-1.json"), jm.load(SAVED / "glmm-1.json")
    expected = json.loads((SAVED / "expected-1.json").read_text())
    risks = joint.predict_risk(pbc[pbc.id == 2], 5, [8], interval="parameters")
    np.testing.assert_allclose(risks[["risk", "ci_low", "ci_high"]], expected["risks"], atol=1e-5)
    np.testing.assert_allclose(glmm.predict(interval=True).head(2), expected["means"], atol=1e-4)
    np.testing.assert_allclose([*joint.bse, *glmm.bse], expected["errors"])


def test_no_subject_is_saved_by_default(pbc, tmp_path):
    data = pbc.assign(id="patient-" + pbc.id.astype(str), age=pbc.age.mask(pbc.id == 3))
    with pytest.warns(jm.DataWarning):
        fit = pbc_fit(data, cluster="id")
    fit.save(tmp_path / "model.json")
    assert "patient-" not in (tmp_path / "model.json").read_text()
    # Not even one byte for each further subject.
    with pytest.warns(jm.DataWarning):
        pbc_fit(data[pbc.id % 5 == 3], cluster="id").save(tmp_path / "fewer.json")
    growth = (tmp_path / "model.json").stat().st_size - (tmp_path / "fewer.json").stat().st_size
    assert growth < 0.8 * pbc.id.nunique()


def test_a_fit_does_not_follow_later_changes_to_the_table(pbc, tmp_path):
    fit = pbc_fit(pbc)
    expected = fit.compare_plugin()
    pbc.loc[:, "bili"] = 1.0
    fit.save(tmp_path / "model.json", include_subjects=True)
    pd.testing.assert_frame_equal(jm.load(tmp_path / "model.json").compare_plugin(), expected)


def test_loaded_fits_can_be_compared(plain, tmp_path):
    plain.save(tmp_path / "model.json")
    assert jm.compare(pbc_fit(association=False), jm.load(tmp_path / "model.json")).p_value.iloc[1] < 1e-10


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "[1]", "not a saved"),
        (lambda text: text.replace('"llf": -', '"llf": -1'), "changed since"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer jointmix"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(damage, named, tmp_path):
    (tmp_path / "bad.json").write_text(damage((SAVED / "joint-1.json").read_text()))
    with pytest.raises(jm.DataError, match=f"bad.json.*{named}"):
        jm.load(tmp_path / "bad.json")


def test_loading_runs_no_code(tmp_path):
    document = json.loads((SAVED / "glmm-1.json").read_text())
    document["fit"]["arguments"]["formula"] += f" + I(open('{(tmp_path / 'ran').as_posix()}', 'w'))"
    (tmp_path / "model.json").write_text(json.dumps(document | {"sha256": checksum(document["fit"])}))
    with pytest.raises(jm.DataError, match="open"):
        jm.load(tmp_path / "model.json")
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(plain, tmp_path, monkeypatch):
    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        plain.save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("start", [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01", tz="UTC")])
def test_dates_as_groups_come_back(start, tmp_path):
    data = jm.datasets.load("sleepstudy")
    data["Subject"] = start + pd.to_timedelta(data.Subject, "D")
    fit = jm.glmm("Reaction ~ Days + (1 | Subject)", data)
    fit.save(tmp_path / "fit.json", include_subjects=True)
    np.testing.assert_allclose(jm.load(tmp_path / "fit.json").predict(data), fit.predict(data))
