import io

import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli.app import app
from tests.prediction.trial import trial

FORMULA = "y ~ arm * C(visit) + age + (1 | id)"


@pytest.fixture
def run(tmp_path, capsys):
    def table(command, *flags):
        trial().to_csv(tmp_path / "trial.csv")
        model = ["--formula", FORMULA, "--data", str(tmp_path / "trial.csv")]
        app([command, *model, *flags], exit_on_error=False, result_action="return_value")
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return table


def test_the_commands_print_the_methods_tables(run):
    fit = jm.glmm(FORMULA, trial())
    pairs = [
        (
            run("means", "--grid", "arm=C,A", "--by", "age=40.5", "--over", "balanced"),
            fit.marginal_means({"arm": ["C", "A"]}, by={"age": 40.5}, over="balanced"),
        ),
        (
            run("contrasts", "--grid", "arm", "--by", "visit=0,4", "--adjust", "dunnett"),
            fit.contrasts("arm", by={"visit": [0, 4]}, adjust="dunnett"),
        ),
        (run("slopes", "--x", "age", "--confidence", "0.9"), fit.slopes("age", confidence=0.9)),
    ]
    for printed, expected in pairs:
        pd.testing.assert_frame_equal(printed, pd.DataFrame(expected), rtol=1e-6)
    own = run("contrasts", "--grid", "arm", "--pairs=-1,0,1", "--pairs=-1,1,0")
    assert own.estimate.tolist() == pytest.approx(fit.contrasts("arm").estimate[[1, 0]].tolist())


def test_an_unknown_level_is_named(run):
    with pytest.raises(jm.FormulaError, match="`arm` has no level 'D'"):
        run("means", "--grid", "arm=A,D")
