"""One file a marker, in a model file and in flags."""

import json
from pathlib import Path

import pytest

import jointmix as jm
from jointmix.cli.options import DataOptions, gather
from tests.cli.test_commands import run
from tests.models.test_marker_tables import EVENT, fit_long, split

MODEL = f"""
time = "time"
event = "{EVENT}"
baseline = "weibull"
markers = {{ a = "result ~ time + arm + (1 | id)", b = "result ~ time + arm + (1 | id)" }}

[data]
a = "a.csv"
b = "b.parquet"
"""


def test_a_fit_from_a_model_file_predicts_from_flags(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/model.toml").write_text(MODEL)
    split()["a"].to_csv(tmp_path / "in/a.csv", index=False)
    split()["b"].to_parquet(tmp_path / "in/b.parquet")
    done = run(tmp_path, "fit", "in/model.toml", "--json", "--out", "out", "--include-subjects")
    assert json.loads(done.stdout)["llf"] == pytest.approx(fit_long().llf)
    files = ["--data", "a=in/a.csv", "--data", "b=in/b.parquet"]
    assert "survival" in run(tmp_path, "predict", "out", *files, "--horizon", "1").stdout


def test_a_file_that_exists_is_a_plain_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = DataOptions(data=["year=2020.csv"])
    assert gather(None, flags) == {"data": {"year": Path("2020.csv")}}
    Path("year=2020.csv").touch()
    assert gather(None, flags) == {"data": Path("year=2020.csv")}


@pytest.mark.parametrize("texts", [["a.csv", "b.csv"], ["a=a.csv", "b.csv"], ["a=a.csv", "a=b.csv"], ["a="]])
def test_unclear_flags_are_refused(texts):
    with pytest.raises(jm.FormulaError, match="for each marker"):
        gather(None, DataOptions(data=texts))


def test_a_path_in_a_model_file_is_text(tmp_path):
    (tmp_path / "model.toml").write_text("[data]\na = 1\n")
    with pytest.raises(jm.FormulaError, match=r"`data\.a` must be text"):
        gather(tmp_path / "model.toml")
