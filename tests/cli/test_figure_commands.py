"""Each figure's command gives the table of its method, and draws it."""

import io

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli.app import app

MODEL = str(jm.datasets.path("pbc").with_suffix(".toml"))
COMMANDS = {
    "trajectories --by trt --times 2 5": lambda fit: fit.trajectories("trt", times=[2, 5]),
    "curves --by trt --kind risk --start 1": lambda fit: fit.marginal_survival("trt", kind="risk", start=1),
    "standardise --treatment age=40,60 --times 5": lambda fit: (
        fit.standardise({"age": [40, 60]}, 5).contrasts
    ),
    "baseline --at age=50 --at value(bili)=1": lambda fit: fit.baseline_hazard(at={"age": 50, "bili": 1}),
    "ratios --x bili --values 1,2 --reference 0": lambda fit: fit.hazard_ratios("bili", [1, 2], reference=0),
    "forest --term age": lambda fit: fit.tidy(exponentiate=True).query("term == 'age'"),
    "means --grid year=1,2,3": lambda fit: fit.marginal_means({"year": [1, 2, 3]}),
}


def run(*words):
    app(list(map(str, words)), exit_on_error=False, result_action="return_value")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    run("fit", MODEL, "--out", folder, "--include-subjects")
    return folder / "model.json"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_prints_its_table_or_draws_it(command, saved, tmp_path, capsys):
    name, *flags = command.split()
    capsys.readouterr()
    run(name, MODEL, *flags)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out)).select_dtypes("number")
    expected = COMMANDS[command](jm.load(saved))
    np.testing.assert_allclose(printed, expected[printed.columns].astype(float), rtol=1e-6, atol=1e-12)
    run(name, saved, *flags, "--plot", tmp_path / "figure.svg")
    assert "<svg" in (tmp_path / "figure.svg").read_text(encoding="utf-8")
    assert not capsys.readouterr().out


def test_a_mistake_is_named_before_anything_is_written(saved, tmp_path):
    (tmp_path / "kept.png").write_text("mine")
    with pytest.raises(FileExistsError, match="--force"):
        run("forest", saved, "--plot", tmp_path / "kept.png")
    with pytest.raises(jm.FormulaError, match=r"\.png, \.pdf or \.svg"):
        run("forest", saved, "--plot", tmp_path / "figure.docx")
    with pytest.raises(jm.FormulaError, match="A GLMM has no events"):
        run("curves", jm.datasets.path("toenail").with_suffix(".toml"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
