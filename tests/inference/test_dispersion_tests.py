"""Tests, intervals and comparisons under a dispersion formula."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jointmix as jm
from benchmarks.dispersion_levels import draw, error_rates
from jointmix.models import chunks

MEAN = "y ~ arm + x + (1 | g)"


def by_name(fit):
    return fit.tidy().set_index(fit.params.index)


@pytest.fixture(scope="module")
def data():
    return draw(np.random.default_rng(0), 30, 0.4, 0.3)


def two_samples(sizes, sds):
    arm = np.repeat([0, 1], sizes)
    table = pd.DataFrame({"arm": arm, "y": np.random.default_rng(2).normal(0, np.repeat(sds, sizes))})
    return table, table.y[arm == 0], table.y[arm == 1]


def test_two_samples_give_welchs_test():
    table, first, second = two_samples([9, 4], [1, 3])
    row = by_name(jm.glmm("y ~ arm", table, dispersion="~ arm")).loc["arm"]
    welch = stats.ttest_ind(second, first, equal_var=False)
    assert [row.df, row.p_value] == pytest.approx([welch.df, welch.pvalue], rel=1e-3)


def test_a_ratio_of_two_sds_has_nearly_the_exact_interval():
    table, first, second = two_samples([6, 6], [1, 3])
    row = by_name(jm.glmm("y ~ arm", table, dispersion="~ arm")).loc["dispersion: arm"]
    assert row.df == pytest.approx(10, rel=1e-3)
    exact = np.log(second.var() / first.var() * stats.f.ppf([0.025, 0.975], 5, 5)) / 2
    assert [row.ci_low, row.ci_high] == pytest.approx(exact, abs=0.02)


def test_restricted_likelihoods_give_bartletts_test():
    table, first, second = two_samples([6, 6], [1, 3])
    row = jm.compare(jm.glmm("y ~ arm", table), jm.glmm("y ~ arm", table, dispersion="~ arm")).iloc[1]
    assert "ML" not in row.note
    assert row.p_value == pytest.approx(stats.bartlett(first, second).pvalue, rel=0.1)


def test_agreement_with_nlme_and_emmeans():
    """From lme() and gls() with varIdent(form = ~ 1 | arm), and emmeans with mode = "satterthwaite"."""
    table = draw(np.random.default_rng(1), 12, 0, 0.7)
    mixed = jm.glmm(MEAN, table, dispersion="~ arm")
    assert mixed.llf == pytest.approx(-198.655331, abs=1e-5)
    assert by_name(mixed).std_error["arm"] == pytest.approx(0.3759756, rel=1e-4)
    assert by_name(jm.glmm("y ~ arm + x", table, dispersion="~ arm")).df["arm"] == pytest.approx(
        53.23, abs=0.02
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_constant_formula_changes_no_test_of_the_mean(data, family):
    fit = partial(jm.glmm, MEAN, data.assign(y=np.exp(data.y / 3)), family)
    assert fit(dispersion="~ 1").tidy().df[:3].tolist() == pytest.approx(fit().tidy().df[:3], rel=5e-3)


def test_a_term_between_groups_is_judged_by_the_groups_if_the_dispersion_is_random():
    table = draw(np.random.default_rng(3), 9, 0.6, rows=100)
    df = by_name(jm.glmm(MEAN, table, dispersion="~ arm + x + (1 | g)", covariance="separate")).df
    # Precise groups give the t test of their log SDs, with a standard error that divides by 9 and not 7.
    assert stats.t.isf(0.025, df["dispersion: arm"]) == pytest.approx(
        stats.t.isf(0.025, 7) * np.sqrt(9 / 7), rel=0.02
    )
    assert df["dispersion: x"] > 100


@pytest.mark.parametrize("dispersion", ["~ arm + x", "~ arm + x + (1 | g)"])
def test_frequency_weights_and_chunks_keep_the_degrees_of_freedom(data, dispersion, monkeypatch):
    fit = partial(jm.glmm, MEAN, dispersion=dispersion)
    twice = data[data.g < 10]
    repeated = fit(pd.concat([data, twice.assign(g=twice.g + 100)])).tidy().df[:6].tolist()
    weighted = partial(fit, data.assign(w=1 + (data.g < 10)), weights="w", weight_type="frequency")
    assert weighted().tidy().df[:6].tolist() == pytest.approx(repeated, rel=5e-3)
    monkeypatch.setattr(chunks, "_ROWS_IN_CHUNK", 200)
    assert weighted().tidy().df[:6].tolist() == pytest.approx(repeated, rel=0.03)


def test_robust_errors_count_the_clusters_of_each_arm():
    """With equal clusters, Bell and McCaffrey's degrees of freedom for 3 against 3 are 4."""
    group = np.repeat(np.arange(6), 10)
    y = np.random.default_rng(0).choice([-1, 1], 60) * (1 + group / 100)
    y[1::2] = -y[::2]
    table = pd.DataFrame({"g": group, "arm": group % 2, "y": y + group / 100})
    df = by_name(jm.glmm("y ~ arm", table, dispersion="~ arm", cluster="g")).df
    assert df[["arm", "dispersion: arm"]].tolist() == pytest.approx([4, 4], rel=0.02)


@pytest.mark.filterwarnings("ignore::jointmix.FitWarning")
def test_intervals_cover_with_six_groups():
    """With normal tests, or the plain errors of tied SDs, these miss 12% or more."""
    rates = error_rates("random", 6, 60)
    names = ["dispersion: arm", "sd(Intercept)", "sd(dispersion: Intercept)"]
    assert np.mean([rates[name][0] for name in names]) < 7.5


@pytest.mark.parametrize("saved", [False, True])
def test_compare_sees_each_step(data, saved, tmp_path):
    fit = partial(jm.glmm, MEAN, data)
    fits = [
        fit(),
        fit(dispersion="~ arm"),
        fit(dispersion="~ arm + (1 | g)", covariance="separate"),
        fit(dispersion="~ arm + (1 | g)"),
        fit("student_t", dispersion="~ arm + (1 | g)"),
    ]
    if saved:
        for index, one in enumerate(fits):
            one.save(tmp_path / "fit.json")
            fits[index] = jm.load(tmp_path / "fit.json")
    table = jm.compare(*fits)
    assert table.against[1:].tolist() == table.index[:-1].tolist()
    assert table.df[1:].tolist() == [1, 1, 1, 1]
    assert table.note[1:].str.contains("boundary").tolist() == [False, True, False, True]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_meta_analysis_has_the_closed_form(unit):
    rng = np.random.default_rng(4)
    se = unit * rng.uniform(0.1, 1, 15)
    y = rng.normal(0, np.hypot(se, unit))

    def restricted(sd):
        weights = 1 / (se**2 + sd**2)
        at_mean = stats.norm.logpdf(y, np.average(y, weights=weights), weights**-0.5).sum()
        return at_mean + np.log(2 * np.pi / weights.sum()) / 2

    best = optimize.minimize_scalar(lambda sd: -restricted(unit * sd), bounds=(0, 5), method="bounded")
    table = pd.DataFrame({"study": range(15), "se": se, "y": y})
    fit = partial(jm.glmm, data=table, dispersion="~ 0 + offset(log(se))")
    random = fit("y ~ 1 + (1 | study)")
    assert random.llf == pytest.approx(-best.fun, abs=1e-5)
    assert random.params["sd(Intercept)"] == pytest.approx(unit * best.x, rel=1e-3)
    common = fit("y ~ 1")
    assert common.llf == pytest.approx(restricted(0))
    assert common.tidy().std_error[0] == pytest.approx((se**-2).sum() ** -0.5)
