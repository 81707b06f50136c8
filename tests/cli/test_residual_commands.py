"""Correlated residuals and Kenward and Roger's method, from the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.cli.test_dispersion_commands import run  # noqa: F401
from tests.estimation.test_parallel_residuals import MODELS, local, visits

GLMM_FLAGS = "--data visits.csv --formula y~arm*time"
JOINT_FLAGS = (
    "--data visits.csv --markers y~arm*time+(1|id) --event Surv(exit,status)~arm --time time "
    "--baseline exponential --after-event drop"
)


@pytest.fixture(autouse=True)
def files(tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    for name in ("us", "toeph", "marker"):
        keys = {"data": "visits.csv"} | MODELS[name]
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (tmp_path / f"{name}.toml").write_text("".join(lines))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("us", "us.toml"),
        ("us", f"{GLMM_FLAGS} --residual us(visit|id) --df kenward-roger"),
        ("toeph", "toeph.toml"),
        ("toeph", "toeph.toml --residual toeph(C(visit,levels=[0,1,2,3])|id)"),
        ("marker", "marker.toml"),
        ("marker", f"{JOINT_FLAGS} --residual car1(time|id)"),
        ("marker", f"{JOINT_FLAGS} --residual y=car1(time|id)"),
    ],
)
def test_files_and_flags_give_the_table_of_python(run, name, arguments):  # noqa: F811
    run(f"fit {arguments} --out results")
    written, expected = pd.read_csv("results/estimates.csv"), local(name).tidy()
    # Visits may be named, and so ordered, in another way.
    kept = expected.part != "dispersion"
    for column in ("estimate", "std_error", "df"):
        np.testing.assert_allclose(written[column][kept], expected[column][kept], rtol=1e-3, atol=1e-4)


def test_contrasts_of_a_saved_fit_are_kenward_and_roger_s(run):  # noqa: F811
    run("fit us.toml --out results")
    printed = pd.read_csv(run("contrasts results/model.json --grid arm=0,1 --by time=1,3"))
    expected = local("us").contrasts({"arm": [0, 1]}, by={"time": [1, 3]})
    columns = ["estimate", "std_error", "df"]
    np.testing.assert_allclose(printed[columns], expected[columns], rtol=1e-5)


def test_a_joint_model_refuses_kenward_and_roger_s_method(run):  # noqa: F811
    with pytest.raises(jm.FormulaError, match="It is for linear models"):
        run("fit marker.toml --df kenward-roger")
