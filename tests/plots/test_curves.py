"""The numbers that each figure draws, where it draws them, and that its words fit."""

from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot

import jointmix as jm
from tests.support import pbc_fit

LONG = "death from a disease of the liver"


@cache
def competing():
    events = {
        LONG: "Surv(years, status == 2) ~ trt * year + age + value(bili)",
        "transplant": "Surv(years, status == 1) ~ sex + value(bili)",
    }
    return pbc_fit(event=events, baseline="exponential")


@cache
def toenail():
    return jm.glmm("outcome ~ treatment * time + (1 | patientID)", jm.datasets.load("toenail"), "binomial")


def line(axes, label):
    return next(one for one in axes.lines if one.get_label() == label).get_xydata()


def band(axes, place):
    """Its lower and upper edges, by x."""
    x, y = axes.collections[place].get_paths()[0].vertices.T
    return np.array([[y[x == one].min(), y[x == one].max()] for one in np.unique(x)])


def assert_draws(axes, place, label, rows, x, y):
    np.testing.assert_allclose(line(axes, label) if label else axes.lines[place].get_xydata(), rows[[x, y]])
    np.testing.assert_allclose(band(axes, place), rows[["ci_low", "ci_high"]])


def test_trajectories_are_drawn_over_the_values_as_modelled(plain, pbc):
    table = plain.trajectories("trt")
    figure = plain.plot_trajectories("trt")
    for axes, among in zip(figure.axes, ("everyone", "survivors"), strict=True):
        assert axes.get_ylabel() == "log(bili)"
        for arm in (0, 1):
            assert_draws(
                axes, arm, f"trt = {arm}", table[(table.among == among) & (table.trt == arm)], "year", "mean"
            )
            drawn = axes.lines[2 + arm].get_ydata()
            assert sorted(drawn) == pytest.approx(sorted(np.log(pbc.bili[pbc.trt == arm])))
            observed = table.query("among == 'observed' and trt == @arm")
            np.testing.assert_allclose(axes.lines[4 + arm].get_xydata(), observed[["year", "mean"]])


def test_incidence_is_drawn_beside_its_steps():
    table = competing().marginal_survival("sex", kind="risk")
    for axes, (_, rows) in zip(
        competing().plot_survival("sex", kind="risk").axes, table.groupby("event", sort=False), strict=True
    ):
        for place, (sex, own) in enumerate(rows.groupby("sex")):
            np.testing.assert_allclose(line(axes, f"sex = {sex}"), own[["time", "fitted"]])
            time, steps = axes.lines[place].get_data()
            np.testing.assert_allclose(
                np.asarray(steps)[np.searchsorted(time, own.time, "right") - 1], own.aalen_johansen
            )


def test_standardised_curves_baselines_and_ratios_are_their_tables(plain):
    found = plain.standardise("trt", 8)
    assert_draws(found.plot().axes[0], 1, "trt = 1", found.grid.query("trt == 1"), "time", "survival")
    assert_draws(plain.plot_baseline().axes[0], 0, None, plain.baseline_hazard(), "time", "hazard")
    axes = plain.plot_hazard_ratios("bili").axes[0]
    assert_draws(axes, 0, None, plain.hazard_ratios("bili"), "value", "hazard_ratio")
    assert (axes.get_xlabel(), axes.get_yscale()) == ("log(bili)", "log")
    assert_draws(
        competing().plot_hazard_ratios("trt").axes[0],
        0,
        None,
        competing().hazard_ratios("trt"),
        "time",
        "hazard_ratio",
    )


def test_means_are_lines_along_a_number_and_bars_along_a_factor():
    table = toenail().marginal_means({"time": [0, 6, 12]}, by="treatment")
    axes = toenail().plot_means({"time": [12, 0, 6]}, by="treatment").axes[0]
    assert_draws(
        axes, 1, "treatment = terbinafine", table.query("treatment == 'terbinafine'"), "time", "mean"
    )
    axes = toenail().plot_means("treatment", by={"time": 6}).axes[0]
    rows = table.query("time == 6")
    assert [label.get_text() for label in axes.get_xticklabels()] == rows.treatment.tolist()
    np.testing.assert_allclose(
        np.array(axes.collections[0].get_segments())[:, :, 1], rows[["ci_low", "ci_high"]]
    )


def test_a_forest_has_ratios_on_a_log_axis_and_other_terms_apart(plain):
    ratios, others = plain.plot_forest(["age", "value(bili)", "year"]).axes
    table = plain.tidy(exponentiate=True).set_index("term")
    for axes, terms, scale in ((ratios, ["age", "value(bili)"], "log"), (others, ["year"], "linear")):
        assert axes.get_xscale() == scale
        np.testing.assert_allclose(axes.lines[1].get_xdata(), table.estimate[terms])
        np.testing.assert_allclose(
            np.array(axes.collections[0].get_segments())[:, :, 0], table.loc[terms, ["ci_low", "ci_high"]]
        )
    assert [one.get_text() for one in plain.plot_forest().axes[0].get_yticklabels()] == [
        "trt",
        "age",
        "value(bili)",
    ]


def test_each_landmark_has_only_the_visits_before_it(plain, pbc):
    patient = pbc[pbc.id == 2]
    axes = plain.plot_prediction(patient, [2, 6], 3).axes
    for markers, risks, landmark in zip(axes[:2], axes[2:], (2, 6), strict=True):
        assert line(markers, "Observed")[:, 1] == pytest.approx(
            np.log(patient.bili[patient.year <= landmark])
        )
        risk = plain.predict_risk(patient, landmark, horizon=3).risk[0]
        assert line(risks, "Risk of event")[-1] == pytest.approx([landmark + 3, risk], rel=1e-4)


ONE_PANEL = {
    "trajectories": lambda fit, ax: fit.plot_trajectories("trt", among="everyone", ax=ax),
    "means": lambda fit, ax: fit.plot_means("year", ax=ax),
    "survival": lambda fit, ax: fit.plot_survival(ax=ax),
    "standardised": lambda fit, ax: fit.standardise("trt").plot(ax=ax),
    "baseline": lambda fit, ax: fit.plot_baseline(ax=ax),
    "ratios": lambda fit, ax: fit.plot_hazard_ratios("age", ax=ax),
    "forest": lambda fit, ax: fit.plot_forest(ax=ax),
    "martingale": lambda fit, ax: fit.plot_residuals("martingale", ax=ax),
    "cox-snell": lambda fit, ax: fit.plot_residuals("cox-snell", ax=ax),
    "profile": lambda fit, ax: fit.plot_profile("age", ax=ax),
    "plugin": lambda fit, ax: fit.plot_plugin(2, ax=ax),
    "roc": lambda fit, ax: fit.evaluate(jm.datasets.load("pbc"), 2, 3).plot_roc(ax=ax),
}


@pytest.mark.parametrize("name", ONE_PANEL)
def test_a_plot_keeps_to_the_users_axes(name, plain):
    figure, (own, other) = pyplot.subplots(1, 2, figsize=(8, 3))
    assert ONE_PANEL[name](plain, own) is figure
    assert own.has_data()
    assert not other.has_data()
    assert not figure.legends
    assert (pyplot.get_fignums(), figure.get_size_inches().tolist()) == ([figure.number], [8, 3])


def test_axes_must_be_as_many_as_the_panels(plain):
    _, axes = pyplot.subplots(1, 2)
    with pytest.raises(jm.FormulaError, match="has 2 panels, but `ax` has 1"):
        plain.plot_trajectories(ax=axes[0])
    plain.plot_trajectories(ax=axes)
    assert [one.get_title("left") for one in axes] == ["As if nobody left", "Among those still at risk"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda fit, data: fit.plot_prediction(data[data.id == 2], 5),
        lambda fit, data: fit.plot_survival(["sex", "trt"]),
        lambda fit, data: fit.plot_forest(),
        lambda fit, data: fit.plot_residuals("cox-snell"),
    ],
)
def test_no_legend_or_label_is_cut_off_or_covers_a_panel(draw, pbc):
    figure = draw(competing(), pbc)
    figure.canvas.draw()
    left, bottom, right, top = figure.get_tightbbox().extents
    assert min(left, bottom, figure.get_figwidth() - right, figure.get_figheight() - top) > -0.01
    for legend in figure.legends:
        assert not any(legend.get_window_extent().overlaps(axes.get_tightbbox()) for axes in figure.axes)


def test_long_levels_fit_and_a_forest_names_the_reference_and_leaves_out_splines(pbc):
    arms = {0: "Standard chemotherapy alone, as before", 1: "Chemotherapy with the new antibody added"}
    subjects = pbc.groupby("id").first().assign(arm=lambda table: table.trt.map(arms))
    fit = jm.survival("Surv(years, status == 2) ~ arm * t + ns(age, 3)", subjects, time="t")
    (first, _) = (one.get_text() for one in fit.plot_forest().axes[0].get_yticklabels())
    assert first == f"arm: {arms[0]} vs {arms[1]}"
    figure = fit.plot_hazard_ratios("arm")
    figure.canvas.draw()
    assert figure.bbox.containsy(figure.axes[0].yaxis.label.get_window_extent().y1)
    assert fit.standardise("arm", [5, 50]).contrasts.extrapolated.tolist() == [False, True] * 3
