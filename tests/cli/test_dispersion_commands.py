import io

import pandas as pd
import pytest

import jointmix as jm
from jointmix.cli.app import app
from tests.support import arguments_of, fit_of, grouped


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def printed(command):
        app(command.split(), exit_on_error=False, result_action="return_value")
        return io.StringIO(capsys.readouterr().out)

    return printed


def test_a_model_file_fits_and_predicts_a_dispersion(run, tmp_path):
    grouped().to_csv("rows.csv", index=False)
    keys = 'data = "rows.csv"\nformula = "uneven ~ t + x + (1 | g)"\ndispersion = "~ x + (1 | g)"\n'
    (tmp_path / "model.toml").write_text(keys)
    run("fit model.toml --out results --include-subjects")
    printed = pd.read_csv(run("predict results --data rows.csv --part dispersion")).drop(columns="row")
    expected = fit_of("location_scale").predict(part="dispersion", interval=True)
    pd.testing.assert_frame_equal(printed, expected, rtol=1e-3)


def test_a_part_of_a_joint_model_is_a_marker_s(run):
    fit, visits = fit_of("variability"), arguments_of("variability")["data"].query("id < 4")
    fit.save("model.json")
    visits.to_csv("visits.csv", index=False)
    command = "predict model.json --data visits.csv --horizon 1 --part dispersion"
    expected = fit.predict_marker(visits, horizon=1, part="dispersion")
    assert pd.read_csv(run(command)).dispersion.tolist() == pytest.approx(expected.dispersion.tolist())
    with pytest.raises(jm.FormulaError, match="`--part` is for markers"):
        run(f"{command} --kind risk")
    means = pd.read_csv(run(command.replace("dispersion", "mean")))
    assert list(means.columns) == list(fit.predict_marker(visits, horizon=1).columns)
