import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import simulated

approx = pytest.approx
SLEEP, EPIL = jm.datasets.load("sleepstudy"), jm.datasets.load("epil")


def test_a_balanced_one_way_design_has_the_exact_interval():
    means = SLEEP.groupby("Subject").Reaction.transform("mean")
    f_value = (((means - means.mean()) ** 2).sum() / 17) / (((SLEEP.Reaction - means) ** 2).sum() / 162)
    ratios = f_value / np.array([1, *stats.f.ppf([0.975, 0.025], 17, 162)])
    found = jm.glmm("Reaction ~ 1 + (1 | Subject)", SLEEP).icc().loc["Subject"]
    assert found.estimate == approx((ratios[0] - 1) / (ratios[0] + 9), abs=1e-5)
    assert found.tolist() == approx((ratios - 1) / (ratios + 9), abs=0.01)


def test_a_random_slope_counts_for_an_average_row():
    fit = jm.glmm("Reaction ~ Days + (Days | Subject)", SLEEP)
    design = np.column_stack([np.ones(len(SLEEP)), SLEEP.Days])
    random = (design @ fit.cov_re.to_numpy() * design).sum(axis=1).mean()
    fixed, noise = np.var(fit.params["Days"] * SLEEP.Days), fit.params["dispersion: sd"] ** 2
    assert fit.icc().estimate.iloc[0] == approx(random / (random + noise))
    assert fit.r_squared().tolist() == approx(np.array([fixed, fixed + random]) / (fixed + random + noise))


@pytest.mark.parametrize(
    ("response", "family", "link", "residual"),
    [
        ("I(y > 4)", "binomial", "logit", lambda p: np.pi**2 / 3),
        ("I(y > 4)", "binomial", "probit", lambda p: 1),
        ("pmin(floor(y / 3), 3)", "ordinal", None, lambda p: np.pi**2 / 3),
        ("y", "poisson", None, lambda p: np.log1p(1 / EPIL.y.mean())),
        ("y", "negative_binomial", None, lambda p: np.log1p(1 / EPIL.y.mean() + 1 / p["dispersion: theta"])),
        ("I(y + 1)", "gamma", None, lambda p: np.log1p(1 / p["dispersion: shape"])),
        (
            "I((y + 1) / (y + 6))",
            "beta",
            None,
            lambda p: special.polygamma(
                1, abs(np.array([0, 1]) - EPIL.eval("(y + 1) / (y + 6)").mean()) * p["dispersion: precision"]
            ).sum(),
        ),
    ],
)
def test_latent_scales(response, family, link, residual):
    fit = jm.glmm(f"{response} ~ lbase + (1 | subject)", EPIL, family, link=link)
    variance = fit.random_sd.iloc[0] ** 2
    estimate, low, high = fit.icc().iloc[0]
    assert estimate == approx(variance / (variance + residual(fit.params)))
    assert 0 <= low < estimate < high < 1


def test_each_nested_factor_has_a_row_and_a_saved_model_needs_no_data(tmp_path):
    data = simulated.groups(60).eval("top = g // 4")
    fit = jm.glmm("I(eta + sin(7 * x)) ~ x + (1 | top/g)", data)
    fit.save(tmp_path / "fit.json")
    variances = fit.random_sd.to_numpy() ** 2
    assert fit.icc().estimate.tolist() == approx(
        variances / (variances.sum() + fit.params["dispersion: sd"] ** 2)
    )
    pd.testing.assert_frame_equal(jm.load(tmp_path / "fit.json").icc(), fit.icc())


@pytest.mark.parametrize(("family", "sd"), [("gaussian", 0.15), ("gaussian", 1), ("binomial", 0.6)])
def test_the_interval_covers_with_ten_groups(family, sd):
    rng, covered = np.random.default_rng(0), []
    g = np.repeat(np.arange(10), np.arange(5, 25, 2))
    truth = sd**2 / (sd**2 + (1 if family == "gaussian" else np.pi**2 / 3))
    for _ in range(150):
        eta = sd * rng.normal(size=10)[g]
        y = rng.normal(eta) if family == "gaussian" else rng.logistic(eta) > 0
        _, low, high = jm.glmm("y ~ 1 + (1 | g)", pd.DataFrame({"g": g, "y": y}), family).icc().iloc[0]
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.91


def test_frequency_weights_give_the_interval_of_repeated_groups():
    often = SLEEP.Subject.isin(SLEEP.Subject.unique()[:9])
    data = SLEEP.assign(Subject=SLEEP.Subject.astype(str), w=1 + often)[often | (SLEEP.Days < 3)]
    copies = data[data.w == 2].assign(Subject=lambda rows: rows.Subject + " again")
    formula = "Reaction ~ Days + (1 | Subject)"
    found = jm.glmm(formula, data, weights="w", weight_type="frequency").icc()
    pd.testing.assert_frame_equal(found, jm.glmm(formula, pd.concat([data, copies])).icc())
