import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import jointmix as jm
from jointmix.report.methods import assumptions
from tests import simulated
from tests.mixtures import in_classes
from tests.support import fit_of, pbc_fit

ATTACK = "<script>document.title='ran'</script>$x^$"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def fit():
    data = jm.datasets.load("pbc")
    data = data.assign(
        id="patient-" + data.id.astype(str),
        sex=data.sex.replace("m", ATTACK),
        age=data.age.mask(data.id == 3),
    )
    with pytest.warns(jm.DataWarning):
        return pbc_fit(
            data,
            markers={ATTACK: "log(bili) ~ year + (year | id)"},
            event="Surv(years, status == 2) ~ age + C(sex, ref='f')",
        )


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path)
    return path


def test_the_page_is_complete_escaped_and_anonymous(fit, page):
    text = page.read_text(encoding="utf-8")
    for words in (
        "Hazard ratio",
        "1 subject: `age` is missing",
        "within the tolerance",
        "plugging in",
        "assumes",
        "Methods paragraph",
    ):
        assert words in text
    assert "<script" not in text + fit.summary()._repr_html_()
    assert "patient-" not in text
    assert {source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', text)} == {"data:image/png;"}


def test_ids_are_shown_on_request(fit, tmp_path):
    fit.report(tmp_path / "named.html", show_ids=True)
    assert "patient-3" in (tmp_path / "named.html").read_text(encoding="utf-8")


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_the_page_in_a_browser(page, tmp_path):
    quiet = [
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        BROWSER,
        "--headless",
        "--disable-gpu",
        *quiet,
        *root,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Joint model, fitted by maximum likelihood</title>" in shown
    assert "&lt;script&gt;" in shown
    assert shown.count("<img") == 7


@pytest.mark.parametrize(
    ("kind", "said", "unsaid"),
    [
        (
            "everything",
            [
                "cause-specific hazard of second",
                "marginal probability of surviving",
                "binomial, logit link",
                "Gompertz",
            ],
            ["interval were"],
        ),
        ("interval", ["known only to an interval"], ["correlated."]),
        ("links", ["lag of 0.5", "current slope", "area under"], ["Delayed"]),
        ("unrelated", ["closed form"], ["current value"]),
        ("reml", ["linear mixed model", "REML"], ["quadrature", "error was"]),
        ("crossed", ["Laplace", "not certified"], ["within the tolerance"]),
    ],
)
def test_the_methods_paragraph_is_true_of_the_fit(kind, said, unsaid):
    paragraph = fit_of(kind).methods()
    assert all(words in paragraph for words in said)
    assert not any(words in paragraph for words in unsaid)


def test_a_saved_fit_has_a_report_without_checks(plain, tmp_path):
    plain.save(tmp_path / "model.json")
    jm.load(tmp_path / "model.json").report(tmp_path / "page.html")
    assert "holds no data" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_summary_has_the_hazard_ratio(plain):
    line = next(line for line in plain.summary().splitlines() if line.startswith("  value(bili)"))
    assert line.split()[1:] == [
        "1.356",
        "0.101",
        "1.157",
        "to",
        "1.554",
        "<0.001",
        "3.88",
        "(3.18",
        "to",
        "4.73)",
    ]


PLOTS = {
    "residuals": lambda fit, data: fit.plot_residuals(),
    "martingale": lambda fit, data: fit.plot_residuals("martingale"),
    "cox-snell": lambda fit, data: fit.plot_residuals("cox-snell"),
    "integration": lambda fit, data: fit.plot_integration(),
    "gradient": lambda fit, data: fit.plot_gradient(),
    "ranef": lambda fit, data: fit.plot_ranef(),
    "profile": lambda fit, data: fit.plot_profile(["value(bili)", "sd(year)"]),
    "bootstrap": lambda fit, data: fit.bootstrap(60).plot(["age", "value(bili)"]),
    "plugin": lambda fit, data: fit.plot_plugin(2),
    "plugin errors": lambda fit, data: fit.plot_plugin(),
    "survival": lambda fit, data: fit.plot_survival(),
    "prediction": lambda fit, data: fit.plot_prediction(data[data.id == 2], 5),
    "roc": lambda fit, data: fit.evaluate(data, [2, 5], 3).plot_roc(),
    "calibration": lambda fit, data: fit.evaluate(data, [2, 5], 3).plot_calibration(),
}


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_draws_data_on_labelled_axes(name, plain, pbc):
    figure = PLOTS[name](plain, pbc)
    figure.canvas.draw()
    assert all(axes.get_ylabel() and axes.has_data() for axes in figure.axes)
    assert figure.axes[-1].get_xlabel()


def test_the_plug_in_plot_averages_to_the_integral(plain):
    points, integrated = (line.get_ydata() for line in plain.plot_plugin(2).axes[0].lines[:2])
    assert np.mean(points) == pytest.approx(integrated[0], rel=0.1)


def test_the_methods_name_an_offset_of_the_hazard():
    assert "the offset age / 50" in pbc_fit(event="Surv(years, status == 2) ~ offset(age / 50)").methods()


def test_the_assumptions_are_those_of_centres_and_classes():
    data = simulated.in_centres(120, 8)
    in_centres = jm.survival("Surv(exit, status) ~ x + (1 | centre)", data.drop_duplicates("id"))
    assert "Centres are independent of each other." in assumptions(in_centres._estimates)
    mixture = jm.glmm("y ~ time * latent + (1 | id)", in_classes(60, 0), classes=2)
    assert "Within each class, the random effects are normal" in " ".join(assumptions(mixture._estimates))


def test_the_methods_say_who_was_left_out_and_what_weights_stand_for(fit, pbc):
    assert "Left out were 1 subject: age is missing." in fit.methods()
    weighted = pbc_fit(pbc.assign(count=2), weights="count", weight_type="frequency")
    assert "they stood for 624 subjects" in weighted.methods()
