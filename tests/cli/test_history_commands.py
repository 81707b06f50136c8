"""Recurrent events and states, from the command line."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli.app import app
from tests.estimation.test_parallel_histories import MODELS, each_model, local, tables_of


def run(*words):
    app(list(words), exit_on_error=False, result_action="return_value")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(tables):
    for key, table in tables.items():
        table.to_csv(f"{key}.csv", index=False)
    return {key: f"{key}.csv" for key in tables}


def keys_of(name):
    return written(tables_of(name)) | MODELS[name] | {"baseline": "weibull", "threads": 1}


def as_flags(keys):
    for key, value in keys.items():
        for one in map("=".join, value.items()) if isinstance(value, dict) else [value]:
            yield from (f"--{key.replace('_', '-')}", str(one))


def as_file(keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if not isinstance(value, dict)]
    for key in ("event", "clock"):
        lines += [f"[{key}]", *(f'"{name}" = "{value}"' for name, value in keys[key].items())]
    Path("model.toml").write_text("\n".join(lines))
    return ["model.toml"]


@each_model
@pytest.mark.parametrize("given", [as_file, as_flags])
def test_files_and_flags_give_the_table_of_python(name, given, capsys):
    run("fit", *given(keys_of(name)), "--json")
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["terms"])
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(printed[columns], local(name).tidy()[columns], rtol=1e-3, atol=1e-4)


@each_model
def test_a_saved_fit_predicts_as_in_python(name):
    run("fit", *as_file(keys_of(name)), "--out", "results")
    assert Path("results/report.html").exists()
    few = tables_of(name, lambda table: table[table.id.isin([199, 200])])
    command = ["predict", "results", *as_flags(written(few)), "--landmark", "3", "--horizon", "1", "2"]
    when = {"landmark": 3, "horizon": [1, 2], "event_data": few.get("event_data"), "interval": None}
    for kind in ("states", "events") if "states" in name else ("events",):
        run(*command, "--kind", kind, "--interval", "none", "--out", f"{kind}.csv")
        expected = getattr(local(name), f"predict_{kind}")(few["data"], **when)
        assert len(expected)
        pd.testing.assert_frame_equal(pd.read_csv(f"{kind}.csv"), expected, check_dtype=False, atol=1e-3)


def test_states_may_have_spaces_and_hyphens_in_their_names(capsys):
    def renamed(text):
        return text.replace("ill", "ill post-op")

    keys = keys_of("states")
    Path("data.csv").write_text(renamed(Path("data.csv").read_text()))
    run("fit", *map(renamed, as_flags(keys)), "--json")
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["terms"])
    assert "well -> ill post-op" in set(printed.part)
    np.testing.assert_allclose(printed.estimate, local("states").params, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("states", "--family gamma", "events alone, which does not take `family`"),
        ("joint states", "--reml", "joint model, which does not take `reml`"),
        ("joint states", "--id id", "`id` is for latent classes"),
        ("recurrent", "--clock reset --clock forward", "write each as NAME=VALUE"),
    ],
)
def test_a_flag_of_another_kind_of_model_is_refused(name, flags, message):
    with pytest.raises(jm.FormulaError, match=message):
        run("fit", *as_file(keys_of(name)), *shlex.split(flags))


def test_events_alone_have_no_marker_to_predict():
    local("states").save("model.json")
    with pytest.raises(jm.FormulaError, match="`kind`"):
        run("predict", "model.json", *as_flags(written(tables_of("states"))), "--kind", "marker")
