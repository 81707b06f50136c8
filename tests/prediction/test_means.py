import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated
from tests.support import GLMM_KINDS, fit_of, grouped

TOENAIL = jm.datasets.load("toenail")


@pytest.fixture(scope="module")
def toenail():
    return jm.glmm("outcome ~ treatment * time + (1 | patientID)", TOENAIL, "binomial")


def test_the_three_levels_against_brute_force(toenail):
    rows, (b, log_mass) = TOENAIL[TOENAIL.patientID == 1], brute.grid(toenail.cov_re.to_numpy(), 0.01)
    eta = toenail.params.iloc[:4] @ np.array([np.ones(len(rows)), np.ones(len(rows)), rows.time, rows.time])
    means = special.expit(eta + b)
    posterior = special.softmax(
        stats.bernoulli.logpmf(rows.outcome == "none or mild", np.clip(means, 1e-300, 1 - 1e-16)).sum(axis=1)
        + log_mass
    )
    for level, expected in {
        "zero": special.expit(eta),
        "marginal": np.exp(log_mass) @ means,
        "subject": posterior @ means,
    }.items():
        np.testing.assert_allclose(toenail.predict(rows, level), expected, atol=1e-4)


def test_the_interval_at_zero_is_the_wald_interval(toenail):
    row = toenail.predict(TOENAIL.head(1).assign(treatment="itraconazole"), "zero", interval=True).iloc[0]
    np.testing.assert_allclose(special.logit(row.iloc[1:]), toenail.conf_int().iloc[0], atol=1e-6)


def test_rows_keep_their_order_and_unknowns_are_named(toenail):
    shuffled = TOENAIL.sample(frac=1, random_state=0)
    np.testing.assert_allclose(toenail.predict(shuffled), toenail.predict()[shuffled.index])
    assert list(toenail.predict(TOENAIL.head(3).assign(time=[0, np.nan, 1])).isna()) == [False, True, False]
    with pytest.raises(jm.DataError, match=r"9999.*'marginal'.*'zero'"):
        toenail.predict(TOENAIL.assign(patientID=9999))
    with pytest.raises(jm.DataError, match="aspirin"):
        toenail.predict(TOENAIL.assign(treatment="aspirin"), "zero")


def test_subject_predictions_across_chunks():
    data = simulated.groups(6000).sample(frac=1, random_state=0)
    fit = jm.glmm("eta ~ t + (1 | g)", data)
    expected = fit.params["Intercept"] + fit.params["t"] * data.t + fit.ranef().Intercept[data.g].to_numpy()
    np.testing.assert_allclose(fit.predict(data.head(500)), expected.head(500))


@pytest.mark.parametrize("kind", GLMM_KINDS)
@pytest.mark.parametrize("level", ["subject", "zero", "marginal"])
def test_each_mean_is_in_its_interval(kind, level):
    table = fit_of(kind).predict(grouped().head(30), level, interval=True)
    assert ((table.ci_low < table["mean"]) & (table["mean"] < table.ci_high)).all()


def test_ordinal_probabilities():
    fit = fit_of("ordinal")
    table = fit.predict_categories(level="marginal")
    np.testing.assert_allclose(table.sum(axis=1), 1)
    np.testing.assert_allclose(table @ table.columns.to_numpy(), fit.predict(level="marginal"))
    np.testing.assert_allclose(
        table.mean(), grouped().grade.value_counts(normalize=True).sort_index(), atol=0.02
    )
    np.testing.assert_allclose(
        fit.marginal_coefficients().estimate / fit.params.iloc[:2].to_numpy(), 0.85, atol=0.07
    )


def test_marginal_probit_coefficients_have_a_closed_form():
    fit = jm.glmm("y ~ t + x + (1 | g)", grouped(), "binomial", link="probit")
    beta, sd = fit.params.iloc[:3].to_numpy(), fit.random_sd.iloc[0]
    jacobian = np.column_stack([np.eye(3), -beta * sd / (1 + sd**2)]) / np.hypot(1, sd)
    table = fit.marginal_coefficients()
    np.testing.assert_allclose(table.estimate, beta / np.hypot(1, sd), rtol=1e-6)
    np.testing.assert_allclose(
        table.std_error, np.sqrt(np.diag(jacobian @ fit.cov_params() @ jacobian.T)), rtol=1e-3
    )


def test_marginal_means_and_contrasts():
    fit = fit_of("gamma")
    means = fit.marginal_means({"t": [0, 1]})
    assert list(means["mean"]) == pytest.approx(
        [fit.predict(grouped().assign(t=t), "marginal").mean() for t in (0, 1)]
    )
    ratio = fit.contrasts({"t": [0, 1], "x": [-1, 2]}, "ratio")
    assert (list(ratio.contrast), list(ratio.x)) == (["1 / 0"] * 2, [-1, 2])
    np.testing.assert_allclose(
        np.log(ratio[["ci_low", "ci_high"]]), fit.conf_int().loc[["t", "t"]], rtol=1e-4
    )
    assert fit.contrasts({"t": [0, 1]}).estimate[0] == pytest.approx(np.ptp(means["mean"]))


def three_arms():
    return grouped().assign(arm=lambda d: np.array(["A", "B", "C"])[d.g % 3], late=lambda d: d.t > 0)


def test_an_arm_with_no_events_has_no_wald_interval():
    data, grid = three_arms().assign(y=lambda d: d.y * (d.arm != "C")), {"arm": ["A", "B", "C"]}
    with pytest.warns(jm.FitWarning, match="do not determine"):
        fit = jm.glmm("y ~ arm + (1 | g)", data, "binomial")
    others = jm.glmm("y ~ arm + (1 | g)", data[data.arm != "C"], "binomial")
    ratios = fit.contrasts(grid, "odds_ratio")
    assert ratios.p_value.isna().tolist() == [False, True, True]
    assert ratios.std_error[0] == pytest.approx(
        others.contrasts({"arm": ["A", "B"]}, "odds_ratio").std_error[0], rel=0.01
    )
    assert fit.marginal_means(grid).ci_high.isna().tolist() == [False, False, True]
    assert fit.marginal_coefficients().std_error.isna().tolist() == [False, False, True]
    assert (fit.predict(data[data.arm == "C"], "marginal", interval=True).ci_high > 0.5).all()


@pytest.mark.parametrize("order", ["ABC", "CAB"])
def test_a_cell_that_was_never_seen_has_no_mean(order, tmp_path):
    data = three_arms().assign(arm=lambda d: pd.Categorical(d.arm, list(order)))
    unseen = (data.arm == "C") & data.late
    with pytest.warns(jm.FitWarning, match="cannot identify"):
        fit = jm.glmm("normal ~ arm * late + (1 | g)", data[~unseen])
    fit.save(tmp_path / "fit.json")
    with pytest.warns(jm.DataWarning, match="could not identify"):
        means = jm.load(tmp_path / "fit.json").marginal_means({"arm": ["A", "C"], "late": [False, True]})
    assert means["mean"].isna().tolist() == [False, False, False, True]
    with pytest.warns(jm.DataWarning, match="could not identify"):
        assert fit.predict(data).isna().equals(unseen)


@pytest.mark.parametrize(
    ("response", "quantity"),
    [
        ("log(y)", "y"),
        ("log2(y)", "y"),
        ("log10(y / 1000)", "y / 1000"),
        ("log(y, base=3)", "y"),
        ("I(100 * log(y))", "y"),
        ("I(-log10(y) / 2 + 1)", "y"),
        ("log1p(less)", "1 + less"),
        ("I(log(twice) - log(two))", "(twice) / (two)"),
    ],
)
def test_the_ratio_of_a_logged_response_is_of_geometric_means(response, quantity):
    data = three_arms().assign(y=lambda d: d.positive, less=lambda d: d.y - 1, twice=lambda d: 2 * d.y, two=2)
    row = jm.glmm(f"{response} ~ arm + (1 | g)", data).contrasts({"arm": ["A", "B"]}, "ratio").iloc[0]
    logs = np.log(data.y).groupby(data.arm).mean()
    assert row.estimate == pytest.approx(np.exp(logs["B"] - logs["A"]))
    limits = jm.glmm("log(y) ~ arm + (1 | g)", data).conf_int().loc["arm[T.B]"]
    assert [row.ci_low, row.ci_high] == pytest.approx(list(np.exp(limits)), rel=1e-4)
    assert row.measure == f"ratio of geometric means of {quantity}"


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ("sqrt(positive)", "ratio"),
        ("I(1 / positive)", "ratio"),
        ("I(scale(positive) + 5)", "ratio"),
        ("I(log(positive)^2)", "ratio"),
        ("log1p(share)", "odds_ratio"),
        ("grade", "ratio"),
    ],
)
def test_a_ratio_with_no_meaning_is_refused(response, kind):
    fit = jm.glmm(f"{response} ~ t + (1 | g)", grouped(), "ordinal" if response == "grade" else "gaussian")
    with pytest.raises(jm.FormulaError, match="kind='difference'"):
        fit.contrasts({"t": [0, 1]}, kind)


def test_ratios_of_rescaled_and_logit_responses():
    def contrast(response, kind):
        fit = jm.glmm(f"{response} ~ t + (1 | g)", grouped())
        return fit.contrasts({"t": [0, 1]}, kind).estimate[0]

    assert contrast("I(share * 100)", "ratio") == pytest.approx(contrast("share", "ratio"))
    assert np.log(contrast("logit(share)", "odds_ratio")) == pytest.approx(
        contrast("logit(share)", "difference")
    )
