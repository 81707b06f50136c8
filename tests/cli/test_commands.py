"""Each command, through a real process."""

import inspect
import io
import json
import subprocess
import sys
from dataclasses import fields

import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli.options import DataOptions, ModelOptions
from tests import mixtures
from tests.support import pbc_fit


def run(folder, *arguments, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "jointmix", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("study")
    for name in ("pbc", "toenail"):
        run(path, "example", name, "--out", "in")
        run(path, "fit", f"in/{name}.toml", "--out", name, *["--include-subjects"] * (name == "toenail"))
    return path


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jointmix", "fit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "jointmix fit pbc.toml" in done.stdout
    assert not {"numpy", "pandas", "numba", "scipy"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }


def test_every_argument_is_a_key():
    keys = {field.name for kind in (DataOptions, ModelOptions) for field in fields(kind)}
    assert {*inspect.signature(jm.joint).parameters, *inspect.signature(jm.glmm).parameters} <= keys


def test_fit_prints_and_writes_the_librarys_result(folder):
    expected, done = pbc_fit(baseline="spline"), run(folder, "fit", "in/pbc.toml")
    assert (done.stdout.strip(), done.stderr) == (expected.summary(), "")
    estimates, tests = pd.read_csv(folder / "pbc/estimates.csv"), pd.read_csv(folder / "pbc/anova.csv")
    pd.testing.assert_frame_equal(estimates.loc[:, :"df"], expected.tidy(), atol=1e-7)
    ratios = expected.tidy(exponentiate=True).query("part == 'event'")
    assert estimates.ratio_low.dropna().tolist() == pytest.approx(ratios.ci_low.tolist())
    assert tests.set_index("term").f_value.to_dict() == pytest.approx(expected.anova().f_value.to_dict())
    assert "Type III tests" in (folder / "pbc/report.html").read_text(encoding="utf-8")
    assert "Hazard ratio" in (folder / "pbc/report.html").read_text(encoding="utf-8")


def test_flags_override_keys(folder, plain):
    found = json.loads(run(folder, "fit", "in/pbc.toml", "--baseline", "weibull", "--json").stdout)
    assert found["llf"] == pytest.approx(plain.llf)
    assert [row["term"] for row in found["terms"]] == list(plain.tidy().term)


def test_a_model_from_flags_alone(folder):
    markers = [
        "--markers",
        "log(bili) ~ year + (1 | id)",
        "--markers",
        "hepato ~ year + (1 | id)",
        "--family",
        "hepato=binomial",
    ]
    events = [
        word
        for code, name in ((1, "a"), (2, "b"))
        for word in ("--event", f"{name}=Surv(years, status == {code}) ~ 1")
    ]
    done = run(
        folder,
        "fit",
        "--data",
        "in/pbc.csv",
        "--time",
        "year",
        *markers,
        *events,
        "--baseline",
        "piecewise",
        "--knots",
        "3",
        "5",
        "--json",
    )
    assert {"hepato", "a", "b"} <= {row["part"] for row in json.loads(done.stdout)["terms"]}


def test_nothing_is_replaced_without_force(folder):
    before = (folder / "pbc/model.json").read_text()
    assert (
        "--force" in run(folder, "fit", "in/pbc.toml", "--baseline", "weibull", "--out", "pbc", code=2).stderr
    )
    assert "--force" in run(folder, "example", "--out", "in", code=2).stderr
    assert (folder / "pbc/model.json").read_text() == before
    (folder / "page.html").write_text("old")
    run(folder, "report", "toenail/model.json", "--out", "page.html", "--force")
    assert "Odds ratio" in (folder / "page.html").read_text(encoding="utf-8")


def test_predict_and_evaluate(folder, pbc):
    fit, data = jm.load(folder / "pbc/model.json"), ("--data", "in/pbc.csv", "--landmark", "5")
    printed = run(folder, "predict", "pbc/model.json", *data, "--times", "6", "8").stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), fit.predict_survival(pbc, 5, [6, 8]))
    options = ("--kind", "marker", "--horizon", "1", "--interval", "observation")
    printed = run(folder, "predict", "pbc/model.json", *data, *options).stdout
    expected = fit.predict_marker(pbc, 5, horizon=1, interval="observation")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected, check_dtype=False)
    rows = json.loads(run(folder, "evaluate", "pbc", *data, "--horizon", "3", "--json").stdout)
    assert rows[0]["auc"] == pytest.approx(fit.evaluate(pbc, 5, 3).auc[0])
    means = pd.read_csv(
        io.StringIO(run(folder, "predict", "toenail/model.json", "--data", "in/toenail.csv").stdout)
    )
    assert list(means["mean"]) == pytest.approx(list(jm.load(folder / "toenail/model.json").predict()))


def test_check(folder):
    printed = run(folder, "check", "in/toenail.toml").stdout
    assert all(words in printed for words in ("laplace", "hardest", "normal random effect"))


def test_warnings_go_to_stderr(folder):
    done = run(folder, "fit", "--data", "in/pbc.csv", "--formula", "bili ~ chol + (1 | id)", "--json")
    assert done.stderr.startswith("Warning: Left out 821 rows")
    assert json.loads(done.stdout)["nobs"] == 1124


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["fit"], "jointmix example"),
        (["fit", "absent.toml"], "absent.toml"),
        (["fit", "typo.toml"], "Did you mean `baseline`"),
        (["fit", "in/pbc.csv"], "not a valid TOML"),
        (["fit", "in/pbc.toml", "--time", "yaer"], "Did you mean `year`"),
        (["fit", "in/pbc.toml", "--basline", "weibull"], "--baseline"),
        (["fit", "in/pbc.toml", "--data", "in/pbcc.csv"], "Did you mean `pbc.csv`"),
        (["fit", "in/toenail.toml", "--time", "time"], "GLMM"),
        (["predict", "in/pbc.toml", "--data", "in/pbc.csv"], "not a fit"),
        (["check", "pbc/model.json"], "original data"),
    ],
)
def test_a_mistake_exits_with_two(folder, arguments, named):
    (folder / "typo.toml").write_text('baselin = "weibull"')
    done = run(folder, *arguments, code=2)
    assert named in done.stderr
    assert done.stdout == ""


def test_latent_classes_from_a_model_file(tmp_path):
    data = mixtures.in_classes(60, 0)
    data.to_csv(tmp_path / "visits.csv", index=False)
    keys = 'formula = "y ~ time * latent"\ndata = "visits.csv"\nclasses = 2\nmembership = "~ x"\nid = "id"\n'
    (tmp_path / "model.toml").write_text(keys)
    run(tmp_path, "fit", "model.toml", "--out", "results")
    expected = jm.glmm("y ~ time * latent", data, classes=2, membership="~ x", id="id")
    assert jm.load(tmp_path / "results/model.json").llf == pytest.approx(expected.llf)
    run(
        tmp_path,
        "predict",
        "results/model.json",
        "--data",
        "visits.csv",
        "--kind",
        "classes",
        "--out",
        "p.csv",
    )
    assert pd.read_csv(tmp_path / "p.csv").class_2.tolist() == pytest.approx(
        expected.class_probabilities()[2].tolist()
    )
