"""Degrees of freedom beyond the linear model, and bias-corrected robust errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, stats

import jointmix as jm
from benchmarks.levels import Study, rejections
from jointmix.inference.freedom import f_test
from tests import simulated
from tests.models.test_partitioned_subjects import client  # noqa: F401


def trial(sizes, seed=0, level=1.0, sd=1.0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"g": g, "arm": g % 2, "dose": g % 3, "x": rng.normal(size=len(g)), "w": 1 + g % 3})
    data = data.assign(item=data.index % 5, part=data.index % 2, site=g // 2)
    predictor = level + sd * rng.normal(size=len(sizes))[g]
    return data.assign(
        y=rng.normal(predictor),
        count=rng.poisson(np.exp(predictor)),
        varied=rng.poisson(np.exp(predictor + rng.normal(size=5)[data.item] / 2)),
        positive=rng.gamma(4, np.exp(predictor)),
        grade=np.digitize(rng.logistic(predictor), [0, 1, 2]),
    )


UNEQUAL = trial([6, 30, 12, 9, 20, 14, 25, 8])


def row(fit, term):
    return fit.tidy().set_index("term").loc[term]


def joint_test(fit, name):
    chosen = fit._reported.find(name)
    return f_test(fit._estimates, fit._reported.values[chosen], fit._reported.gradients[chosen])


def test_large_counts_get_the_exact_tests_of_the_group_means():
    data = trial([10] * 9, level=7)
    logs = np.log(data.groupby("g")["count"].mean())
    arm = row(jm.glmm("count ~ arm + (1 | g)", data, "poisson"), "arm")
    exact = stats.ttest_ind(logs[1::2], logs[::2])
    assert (arm.ci_low, arm.ci_high) == pytest.approx(exact.confidence_interval(), rel=2e-3)

    dose = joint_test(jm.glmm("count ~ C(dose) + (1 | g)", data, "poisson"), "C(dose)")
    exact = stats.f_oneway(*(logs[start::3] for start in range(3)))
    assert dose.f_value / stats.f.isf(0.05, 2, dose.df_den) == pytest.approx(
        exact.statistic / stats.f.isf(0.05, 2, 6), rel=2e-3
    )


def test_crossed_factors_against_dense_matrices():
    data = UNEQUAL
    fit = jm.glmm("varied ~ arm + x + (1 | g) + (1 | item)", data, "poisson")
    design = np.column_stack([np.ones(len(data)), data.arm, data.x])
    moves = [np.equal.outer(*[data[name].to_numpy()] * 2) for name in ("g", "item")]
    sds = [row(fit, f"sd({name}: Intercept)").estimate for name in ("g", "item")]
    cov = np.diag(1 / np.asarray(fit.predict())) + sum(sd**2 * d for sd, d in zip(sds, moves, strict=True))
    inverse = np.linalg.inv(cov)
    spread = np.linalg.inv([[np.trace(inverse @ a @ inverse @ b) / 2 for a in moves] for b in moves])
    fixed = np.linalg.inv(design.T @ inverse @ design)
    loading = inverse @ design @ fixed[1]
    residual = inverse - inverse @ design @ fixed @ design.T @ inverse
    slopes = np.array([loading @ move @ loading for move in moves]) / fixed[1, 1]
    restricted = np.array([np.trace((inverse - residual) @ move) / 2 for move in moves])
    added = np.array([[loading @ a @ residual @ b @ loading for a in moves] for b in moves]) / fixed[1, 1]
    left = 1 - slopes @ spread @ restricted - 2 * (spread * added).sum()
    critical = stats.t.isf(0.025, 2 * left / (slopes @ spread @ slopes)) / np.sqrt(left)
    expected = optimize.brentq(lambda df: stats.t.isf(0.025, df) - critical, 1, 100)
    assert row(fit, "arm").df == pytest.approx(expected, rel=0.01)


def test_a_linear_model_gets_cr2_errors_and_bell_and_mccaffreys_df():
    data = UNEQUAL
    fit = jm.glmm("y ~ arm + x + (1 | g)", data, cluster="g")
    same = np.equal.outer(*[data.g.to_numpy()] * 2)
    noise, sd = fit.params.iloc[3:]
    root = np.linalg.inv(np.linalg.cholesky(noise**2 * np.eye(len(data)) + sd**2 * same))
    design = root @ np.column_stack([np.ones(len(data)), data.arm, data.x])
    maker = np.eye(len(data)) - design @ np.linalg.pinv(design)
    stretch = linalg.fractional_matrix_power(maker * same, -0.5).real
    for term, loading in zip(["Intercept", "arm", "x"], np.linalg.pinv(design), strict=True):
        by_cluster = (pd.get_dummies(data.g).to_numpy().T * (stretch @ loading)) @ maker
        products = by_cluster @ by_cluster.T
        found = row(fit, term)
        assert found.std_error == pytest.approx(np.linalg.norm(by_cluster @ root @ data.y), rel=1e-4)
        assert found.df == pytest.approx(products.trace() ** 2 / np.square(products).sum(), rel=1e-4)


def test_several_robust_means_against_zero_get_hotellings_test():
    data = trial([12] * 7, level=0.3)
    means = data.pivot_table("y", "g", "part").to_numpy()
    square = 7 * means.mean(axis=0) @ np.linalg.solve(np.cov(means.T), means.mean(axis=0))
    found = joint_test(jm.glmm("y ~ 0 + C(part) + (1 | g)", data, cluster="g"), "C(part)")
    assert (found.f_value, found.df_den) == pytest.approx((square * 5 / 12, 5), rel=1e-4)


@pytest.mark.parametrize("n_groups", [100, 700])
def test_three_treated_clusters_among_many_leave_few_df(n_groups):
    data = trial([4] * n_groups).assign(arm=lambda table: table.g < 3, w=1.0)
    for options in ({"cluster": "g"}, {"weights": "w", "weight_type": "sampling"}):
        table = jm.glmm("y ~ arm + x + (1 | g)", data, **options).tidy()
        assert 1.5 < table.df[1] < 4
        assert table.df[2] > n_groups / 8


def test_the_df_do_not_fall_when_there_are_too_many_clusters_to_treat_in_full():
    rng, names = np.random.default_rng(0), [f"z{place}" for place in range(10)]
    data = trial([6] * 34)
    data = data.assign(**{name: rng.normal(size=34)[data.g] for name in names})
    formula = f"y ~ arm + {' + '.join(names)} + (1 | g)"
    in_full, pooled = (jm.glmm(formula, data[data.g < size], cluster="g").tidy().df[:12] for size in (30, 34))
    assert 0.7 < (pooled / in_full).median() < 1.4


@pytest.mark.parametrize(
    ("response", "family", "random", "options"),
    [
        ("count", "poisson", "(1 | g)", {}),
        ("count", "poisson", "(x | g)", {}),
        ("positive", "gamma", "(1 | g/part)", {}),
        ("grade", "ordinal", "(1 | g)", {}),
        ("grade", "ordinal", "(1 | g)", {"cluster": "g"}),
    ],
)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(st.integers(1, 2), st.floats(0.5, 3))
def test_no_coding_changes_the_df(response, family, random, options, turn, shift):
    recoded = UNEQUAL.assign(dose=(UNEQUAL.dose + turn) % 3, x=shift - 10 * UNEQUAL.x)
    formula = f"{response} ~ C(dose) + x + {random}"
    one, other = (jm.glmm(formula, data, family, **options) for data in (UNEQUAL, recoded))
    assert joint_test(one, "C(dose)") == pytest.approx(joint_test(other, "C(dose)"), rel=0.01)
    assert 1 / row(one, "x").df == pytest.approx(1 / row(other, "x").df, rel=0.01, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}])
def test_frequency_weights_give_the_df_of_repeated_groups(options):
    copies = pd.concat([UNEQUAL[copy < UNEQUAL.w].eval(f"g = g + {10 * copy}") for copy in range(3)])
    formula = "positive ~ arm + x + (1 | g)"
    weighted = jm.glmm(formula, UNEQUAL, "gamma", weights="w", weight_type="frequency", **options).tidy()
    repeated = jm.glmm(formula, copies, "gamma", **options).tidy()
    np.testing.assert_allclose(weighted[["std_error", "df"]], repeated[["std_error", "df"]], rtol=2e-3)


def test_the_rule_tends_to_the_normal_and_leaves_the_errors_alone():
    fits = [jm.glmm("count ~ arm + (1 | g)", trial([4] * size), "poisson") for size in (10, 100, 500, 600)]
    dfs = [row(fit, "arm").df for fit in fits]
    assert dfs[0] < 10 < dfs[1] < 100 < dfs[2] < dfs[3] == np.inf
    normal = jm.glmm("count ~ arm + (1 | g)", trial([4] * 10), "poisson", df="normal")
    pd.testing.assert_series_equal(normal.bse, fits[0].bse)
    assert np.isinf(normal.tidy().df).all()
    assert "normal and chi-squared" in normal.methods()
    assert "linearised model" in fits[0].methods()


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"weights": "w", "weight_type": "sampling"}])
def test_saved_and_distributed_fits_have_the_same_table(options, client, tmp_path):  # noqa: F811
    formula = "count ~ arm + x + (1 | g)"
    fit = jm.glmm(formula, UNEQUAL, "poisson", **options)
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(jm.load(tmp_path / "fit.json").tidy(), fit.tidy())
    partitions = pytest.importorskip("dask.dataframe").from_pandas(UNEQUAL, npartitions=3)
    spread = jm.glmm(formula, partitions, "poisson", client=client, **options)
    pd.testing.assert_frame_equal(spread.tidy(), fit.tidy(), rtol=2e-3)


@pytest.mark.parametrize("method", ["ml", "two-stage"])
def test_a_joint_model_counts_its_clusters(method):
    data = simulated.cohort(240, 1).assign(site=lambda table: table.id % 6, arm=lambda table: table.id % 2)
    event, options = "Surv(exit, status) ~ arm + value(y1)", {"baseline": "weibull", "method": method}
    fit, normal = (
        jm.joint(simulated.MARKER, event, data, "time", cluster="site", df=df, **options)
        for df in ("auto", "normal")
    )
    assert 3 < row(fit, "arm").df <= 4.2
    assert np.isinf(normal.tidy().df).all()
    assert "bias-corrected" in fit.methods()
    assert "bias-corrected" not in normal.methods()


def test_six_clusters_of_counts_hold_the_level():
    found = rejections(Study("poisson", 6, equal=False), 150)
    assert 1 < found["arm"] < 9 < found["arm by the normal"]
