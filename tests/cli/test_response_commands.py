"""Zeros, limits and a user's family, from the command line."""

import json

import pandas as pd
import pytest

from tests.cli.test_commands import run as run_process
from tests.cli.test_dispersion_commands import run  # noqa: F401
from tests.estimation.test_parallel_responses import local, visits

HURDLE = """
data = "visits.csv"
formula = "count ~ x + time + (1 | id)"
family = "poisson"
hurdle = "~ x + (1 | id)"
"""
CENSORED = """
data = "visits.csv"
markers = ["censored(log(load)) ~ x + time + (1 | id)"]
event = "Surv(exit, status) ~ x"
time = "time"
baseline = "exponential"
"""
EVENT_FLAGS = "--event Surv(exit,status)~x --time time --baseline exponential"


@pytest.fixture(autouse=True)
def files(tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "hurdle.toml").write_text(HURDLE)
    (tmp_path / "censored.toml").write_text(CENSORED)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hurdle", "hurdle.toml"),
        ("hurdle", "--data visits.csv --formula count~x+time+(1|id) --family poisson --hurdle ~x+(1|id)"),
        ("censored marker", "censored.toml"),
        ("censored marker", f"--data visits.csv --markers censored(log(load))~x+time+(1|id) {EVENT_FLAGS}"),
        (
            "two-part marker",
            f"--data visits.csv --markers cost~x+time+(1|id) {EVENT_FLAGS} "
            "--family lognormal --hurdle cost=~(1|id)",
        ),
    ],
)
def test_files_and_flags_give_the_fit_of_python(run, name, arguments):  # noqa: F811
    assert json.load(run(f"fit {arguments} --json"))["llf"] == pytest.approx(local(name).llf)


def test_the_mean_of_the_values_that_are_not_zero_is_predicted(run):  # noqa: F811
    run("fit hurdle.toml --out results --include-subjects")
    printed = pd.read_csv(run("predict results --data visits.csv --part conditional")).drop(columns="row")
    expected = local("hurdle").predict(part="conditional", interval=True)
    pd.testing.assert_frame_equal(printed, expected, rtol=1e-3)


def test_a_model_with_a_family_of_the_user_s_own_says_how_to_open_it(tmp_path):
    local("own family").save(tmp_path / "model.json")
    done = run_process(tmp_path, "predict", "model.json", "--data", "visits.csv", code=2)
    assert "`exponential`" in done.stderr
    assert "jointmix.load(path, family=...)" in done.stderr
