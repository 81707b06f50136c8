from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jointmix as jm
from jointmix.inference.refits import Refitter
from tests import two_maxima

approx = pytest.approx


def fitted(kind, seed, **changes):
    case = two_maxima.case(kind, seed)
    return case.function(**case.arguments | changes)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_a_random_intercept_fit_is_the_top_of_an_exact_scan(seed):
    data = two_maxima.case("intercept", seed).arguments["data"]
    assert fitted("intercept", seed).llf == approx(two_maxima.scan(data)[0], abs=1e-3)


# The highest of the maxima that 30 or more random starts reach; each lower one is at least 1 below it.
RESTARTED = {
    ("slope", 1003): -111.31,
    ("slope", 1010): -122.538,
    ("slope", 1012): -60.222,
    ("gamma", 1006): -23.625,
    ("gamma", 1010): -62.908,
    ("gamma", 1011): 121.447,
    ("poisson", 1018): -420.2,
    ("poisson", 1033): -841.305,
    ("poisson", 1034): -723.68,
    ("binomial", 1018): -462.882,
    ("binomial", 1031): -1424.556,
    ("binomial", 1033): -886.785,
    ("nested", 1010): -65.007,
    ("nested", 1014): -146.497,
    ("nested", 1024): -57.117,
    ("crossed", 1006): -2.483,
    ("crossed", 1010): -75.776,
    ("crossed", 1011): 125.993,
    ("joint", 1006): -59.25,
    ("joint", 1010): -109.993,
    ("joint", 1011): 108.767,
    ("poisson", 1401): -809.11,
    ("nested", 1171): -177.494,
}


@pytest.mark.filterwarnings("ignore:The visits end")
@pytest.mark.parametrize(("kind", "seed"), RESTARTED)
def test_the_best_maximum_of_other_models(kind, seed):
    assert fitted(kind, seed).llf == approx(RESTARTED[kind, seed], abs=0.02)


def conflict(n_groups, within_sd, seed=0):
    """y follows the group mean of x alone. The less x varies within groups, the less that shows."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), 5)
    between = rng.normal(size=n_groups)[g]
    y = 2 * between + 0.1 * rng.normal(size=n_groups)[g] + 0.1 * rng.normal(size=g.size)
    return pd.DataFrame({"g": g, "x": between + within_sd * rng.normal(size=g.size), "y": y})


def lmm(data, **options):
    return jm.glmm("y ~ x + (1 | g)", data, **{"reml": False} | options)


@pytest.mark.parametrize("within_sd", [0.08, 0.2])
def test_many_groups_in_several_chunks(within_sd):
    data = conflict(8000, within_sd)
    heights = two_maxima.scan(data)
    assert len(heights) == 2
    assert lmm(data).llf == approx(heights[0], abs=1e-3)


@pytest.mark.parametrize("options", [{"reml": True}, {"weights": "w", "weight_type": "frequency"}])
def test_reml_and_weights(options):
    data = conflict(200, 0.2).eval("w = 1 + g % 3")
    x, y = (data[name] - data.groupby("g")[name].transform("mean") for name in "xy")
    # The lower maximum has 1.9.
    assert lmm(data, **options).params["x"] == approx(x @ y / (x @ x), abs=0.03)


def test_both_stages_of_a_two_stage_fit():
    case = two_maxima.case("joint", 1006)
    two_stage = jm.joint(**case.arguments, method="two-stage")
    alone = jm.glmm(case.arguments["markers"].replace("carry(x)", "x"), case.arguments["data"], reml=False)
    assert two_stage.params["y: carry(x)"] == approx(alone.params["x"], abs=1e-3)


@pytest.fixture(scope="module")
def tied():
    """Data whose two maxima are one unit of log-likelihood apart, the better with the coefficient near 0."""

    def gap(within_sd):
        data = conflict(40, within_sd)
        first, second = two_maxima.scan(data)
        return (first - second) * np.sign(1 - lmm(data).params["x"]) - 1

    return conflict(40, optimize.brentq(gap, 0.07, 0.08, xtol=1e-6))


def test_the_summary_tells_of_a_close_and_distant_maximum(tied, tmp_path):
    fit = lmm(tied)
    fit.save(tmp_path / "fit.json")
    for text in (fit.summary(), fit.methods(), jm.load(tmp_path / "fit.json").summary()):
        assert "another maximum, only 1 lower, with" in " ".join(text.split())
    assert "another maximum" not in lmm(conflict(40, 0.2)).summary()


def test_a_profile_interval_spans_both_maxima(tied):
    fit = lmm(tied)
    low, high = fit.profile("x").iloc[0][["ci_low", "ci_high"]]
    assert low < 0.1 < 1.8 < high
    for limit in (low, high):
        held = jm.glmm("y ~ offset(shift) + (1 | g)", tied.assign(shift=limit * tied.x), reml=False)
        assert 2 * (fit.llf - held.llf) == approx(stats.chi2.ppf(0.95, 1), abs=0.02)
    assert fit.plot_profile("x").axes


def test_the_bootstrap_visits_both_maxima(tied):
    assert 0.15 < (lmm(tied).bootstrap(60).replicates["x"] > 1).mean() < 0.85


def test_a_profile_that_meets_a_higher_maximum_is_measured_from_it(tied):
    fit = lmm(tied)
    training, (lower,) = fit._training("test"), fit._estimates.other_maxima
    stuck = replace(training.estimates, working=lower.working, llf=lower.llf, other_maxima=())
    old = jm.GlmmFit(stuck, replace(training, estimates=stuck))
    assert Refitter.of(old._training("test")).start.value == approx(fit.llf - 1, abs=0.01)
    with pytest.warns(jm.FitWarning, match="a maximum 1 higher"):
        found = old.profile("sd(Intercept)", confidence=1 - 1e-15)
    expected = fit.profile("sd(Intercept)", confidence=1 - 1e-15)
    assert found[["ci_low", "ci_high"]].to_numpy() == approx(expected[["ci_low", "ci_high"]], rel=0.01)


@pytest.mark.parametrize(("size", "noise", "share"), [(3, 0.1, 0.15), (2, 0.02, 0.01)])
@pytest.mark.parametrize("seed", [0, 1])
def test_student_t_with_precise_rows_and_outliers(size, noise, share, seed):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(100), size), rng.normal(size=100 * size)
    y = 0.5 * x + 3 * rng.normal(size=100)[g] + noise * rng.normal(size=g.size)
    y += (rng.random(g.size) < share) * rng.normal(0, 4, g.size)
    fit = jm.glmm("y ~ x + (1 | g)", pd.DataFrame({"g": g, "x": x, "y": y}), "student_t")
    intercept, slope, scale, df, sd = fit.params
    z = np.linspace(-6, 6, 12_001)
    rows = stats.t.logpdf((y - intercept - slope * x)[:, None] - sd * z, df, scale=scale)
    by_group = rows.reshape(100, size, -1).sum(axis=1) + stats.norm.logpdf(z) + np.log(z[1] - z[0])
    assert fit.llf == approx(special.logsumexp(by_group, axis=1).sum(), abs=0.005)
    assert slope == approx(0.5, abs=0.03)


def test_a_covariate_that_varies_between_the_groups_of_two_crossed_factors():
    rng = np.random.default_rng(0)
    a, b = np.indices((20, 12)).reshape(2, -1)
    between, within = rng.normal(size=20)[a] + rng.normal(size=12)[b], rng.normal(0, 0.12, 240)
    y = (
        between
        + 3 * within
        + 0.05 * (rng.normal(size=20)[a] + rng.normal(size=12)[b])
        + rng.normal(0, 0.1, 240)
    )
    data = pd.DataFrame({"a": a, "b": b, "x": between + within, "y": y})
    fit, near_one = (
        jm.glmm(f"y ~ {x} + (1 | a) + (1 | b)", data, reml=False) for x in ("x", "offset(1.005 * x)")
    )
    assert fit.llf > near_one.llf + 50
    assert fit.params["x"] == approx(3, abs=0.2)


def test_markers_whose_variances_are_large_only_together():
    data = conflict(80, 0.065).assign(t=lambda d: d.index % 5 / 5, exit=1.0, died=lambda d: d.g % 2)
    rng = np.random.default_rng(1)
    data["z"] = data.groupby("g").y.transform("mean") + rng.normal(0, 0.1, len(data))
    assert lmm(data).params["x"] > 1.9
    markers = [f"{name} ~ carry(x) + (1 | g)" for name in "yz"]
    fit = jm.joint(markers, "Surv(exit, died) ~ 1", data, "t", baseline="exponential", association=False)
    assert fit.params["y: carry(x)"] < 0.5


@pytest.mark.parametrize("seed", [7, 15, 26])
def test_student_t_when_an_outlier_is_a_group_of_its_own(seed):
    """A large variance can explain it too, but the tails do so far better."""
    g = np.r_[np.arange(20), np.arange(4)]
    y = np.random.default_rng(seed).standard_t(2, len(g)) + 200 * (g == 19)
    fit = jm.glmm("y ~ 1 + (1 | g)", pd.DataFrame({"g": g, "y": y}), "student_t")
    with_no_variance = stats.t.logpdf(y, *stats.t.fit(y)).sum()
    assert fit.llf > with_no_variance - 0.01
