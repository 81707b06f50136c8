import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import stats

import jointmix as jm
from jointmix.inference.delta import standard_errors, with_slopes
from jointmix.prediction.glmm import population_means
from jointmix.prediction.means import Scale
from tests.prediction.trial import trial
from tests.support import GLMM_KINDS, fit_of, grouped, pbc_fit

approx = pytest.approx
NUMBERS = ["estimate", "std_error", "ci_low", "ci_high", "df"]


@pytest.fixture(scope="module")
def linear():
    return jm.glmm("y ~ arm * visit + site + age + (1 | id)", trial())


@pytest.fixture(scope="module")
def pbc():
    return pbc_fit(markers="log(bili) ~ year * trt + age + (year | id)")


@pytest.mark.parametrize("kind", GLMM_KINDS)
def test_means_and_slopes_against_differences_in_every_parameter(kind):
    fit, rows = fit_of(kind), grouped()
    estimates, model = fit._estimates, fit._estimates.model

    def mean(natural, t, shift=0.0):
        columns = {"t": np.full(len(rows), t), "x": rows.x.to_numpy() + shift}
        designs = model.submodels[0].designs(columns, len(rows), str)
        return population_means(model, Scale.of(model.submodels[0]), designs, "marginal", natural).mean()

    def summaries(natural):
        in_t = (mean(natural, 0.701) - mean(natural, 0.699)) / 0.002
        in_x = (mean(natural, 0.7, 0.001) - mean(natural, 0.7, -0.001)) / 0.002
        return np.array([mean(natural, 0.7), in_t, in_x])

    values, slopes = with_slopes(estimates, summaries)
    means = fit.marginal_means({"t": 0.7}).rename(columns={"mean": "estimate"})
    table = pd.concat([means, fit.slopes("t", {"t": 0.7}), fit.slopes("x", {"t": 0.7})])
    np.testing.assert_allclose(table.estimate, values, rtol=1e-4)
    np.testing.assert_allclose(table.std_error, standard_errors(estimates, slopes), rtol=1e-3)


def test_a_simple_contrast_slope_coefficient_and_prediction_are_the_coefficients_row(linear):
    tidy = linear.tidy().set_index("term")[NUMBERS]
    contrast = linear.contrasts("arm", by={"visit": 0})
    np.testing.assert_allclose(contrast[NUMBERS].iloc[0], tidy.loc["arm[T.B]"])
    np.testing.assert_allclose(linear.slopes("age")[NUMBERS].iloc[0], tidy.loc["age"])
    np.testing.assert_allclose(linear.marginal_coefficients()[NUMBERS], tidy.iloc[:9], rtol=1e-4)
    origin = pd.DataFrame({"arm": ["A"], "site": "north", "visit": 0, "age": 0})
    np.testing.assert_allclose(
        linear.predict(origin, "zero", interval=True).iloc[0, 1:],
        tidy.loc["Intercept", ["ci_low", "ci_high"]],
    )


def test_the_interval_for_a_new_groups_observation_has_satterthwaites_df():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(5), 4)
    data = pd.DataFrame({"g": group, "y": 2 * rng.normal(size=5)[group] + rng.normal(size=20)})
    between, within = 4 * data.groupby("g").y.mean().var(), data.groupby("g").y.var().mean()
    parts = np.array([between * (1 / 4 + 1 / 20), within * 3 / 4])
    df = parts.sum() ** 2 / (parts**2 / [4, 15]).sum()
    row = jm.glmm("y ~ 1 + (1 | g)", data).predict(data.head(1), "marginal", interval="observation").iloc[0]
    assert row.ci_high - row["mean"] == approx(stats.t.ppf(0.975, df) * np.sqrt(parts.sum()), rel=0.005)


def test_many_rows_get_the_limits_that_few_do(linear):
    rows = trial().sample(1500, replace=True, random_state=0)
    many, few = (linear.predict(some, "zero", interval=True) for some in (rows, rows.head(50)))
    np.testing.assert_allclose(many.head(50), few, rtol=1e-8)


def test_over_subjects_each_counts_once(linear):
    subjects = trial().drop_duplicates("id").assign(arm="B", visit=2)
    found = linear.marginal_means({"arm": "B", "visit": 2}, over="subjects")["mean"][0]
    assert found == approx(linear.predict(subjects, "marginal").mean())


def test_frequency_weights_count_as_copies():
    data = trial().assign(w=lambda d: 1 + d.id % 4)
    copies = pd.concat([data[data.w > copy].assign(id=lambda d, c=copy: d.id + 100 * c) for copy in range(4)])
    formula = "count ~ arm + age + (1 | id)"
    weighted = jm.glmm(formula, data, "poisson", weights="w", weight_type="frequency")
    for over in ("data", "subjects", "balanced"):
        expected = jm.glmm(formula, copies, "poisson").marginal_means("arm", over=over)
        np.testing.assert_allclose(
            weighted.marginal_means("arm", over=over)["mean"], expected["mean"], rtol=1e-3
        )


@pytest.mark.parametrize(
    ("response", "forward", "backward"),
    [
        ("I(100 * log10(y + 2))", lambda y: 100 * np.log10(y + 2), lambda m: 10 ** (m / 100) - 2),
        ("I(3 / y)", lambda y: 3 / y, lambda m: 3 / m),
        ("I(1 - y^0.25)", lambda y: 1 - y**0.25, lambda m: (1 - m) ** 4),
        ("scale(log1p(y))", np.log1p, np.expm1),
        ("logit(y / 50)", lambda y: np.log(y / (50 - y)), lambda m: 50 / (1 + np.exp(-m))),
    ],
)
def test_transformations_are_undone(response, forward, backward):
    fit = jm.glmm(f"{response} ~ visit + (1 | id)", trial())
    plain = jm.glmm("z ~ visit + (1 | id)", trial().assign(z=lambda d: forward(d.y)))
    grid = {"visit": [0.999, 1, 1.001]}
    found, expected = fit.marginal_means(grid, scale="response"), plain.marginal_means(grid)
    means = backward(expected["mean"])
    np.testing.assert_allclose(found["mean"], means, rtol=1e-6)
    limits = np.sort(backward(expected[["ci_low", "ci_high"]].to_numpy()))
    np.testing.assert_allclose(found[["ci_low", "ci_high"]], limits, rtol=1e-5)
    slope = fit.slopes("visit", {"visit": 1}, scale="response").iloc[0]
    chord = fit.contrasts({"visit": [0.999, 1.001]}, scale="response").iloc[0]
    assert slope.estimate == approx((means[2] - means[0]) / 0.002, rel=1e-4)
    assert slope.std_error == approx(chord.std_error / 0.002, rel=1e-4)


def test_a_step_adds_nothing_to_a_slope():
    fit = jm.glmm("y ~ visit + I(visit > 1) + I(visit == 0) + (1 | id)", trial())
    assert fit.slopes("visit").estimate[0] == approx(fit.params["visit"])


def test_the_cumulative_odds_ratio_at_zero_effects_is_the_coefficients():
    fit = fit_of("ordinal")
    row = fit.contrasts({"t": [0, 1]}, "odds_ratio", over="balanced").iloc[0]
    assert np.log([row.ci_low, row.ci_high]) == approx(fit.conf_int().loc["t"].to_numpy(), rel=1e-5)


def test_a_difference_from_an_arm_with_no_events_has_no_error():
    with pytest.warns(jm.FitWarning, match="do not determine"):
        fit = jm.glmm("I(cured > 2 & arm != 'C') ~ arm + age + (1 | id)", trial(), "binomial")
    assert fit.contrasts("arm", adjust="dunnett").p_value.isna().tolist() == [False, True]


def test_own_weights_in_every_form(linear):
    expected = linear.contrasts("arm").estimate[1]
    forms = [[-1, 0, 1], {"C - A": [-1, 0, 1]}, pd.DataFrame({"C": [1], "A": [-1], "B": [0]})]
    assert [linear.contrasts("arm", pairs=form).estimate[0] for form in forms] == approx([expected] * 3)
    grid = {"arm": ["A", "B"], "visit": [0, 1]}
    assert linear.contrasts(grid, pairs=[1, -1, -1, 1]).estimate[0] == approx(linear.params["arm[T.B]:visit"])
    assert linear.contrasts("arm", pairs=[0, 1, 0]).estimate[0] == approx(
        linear.marginal_means("arm")["mean"][1]
    )


def test_labels_survive_printing_and_files(linear):
    table = linear.contrasts("arm", by={"visit": [0, 4]}, over="balanced", adjust="holm")
    saved = pd.read_csv(io.StringIO(table.to_csv()))
    for words in ("difference of means of y", "balanced (", "at zero", "Holm"):
        assert words in str(table.round(2).head(1))
        assert words in table._repr_html_()
        assert words in saved.to_string()


def test_a_covariate_named_as_a_column_is_kept_and_stays_text():
    data = trial().assign(mean=lambda d: d.arm, **{"<b>": lambda d: d.age})
    table = jm.glmm("y ~ mean + `<b>` + (1 | id)", data).marginal_means("mean")
    assert table.mean_.tolist() == ["A", "B", "C"]
    assert "<b>" not in table._repr_html_()


def test_a_saved_model_needs_its_data_only_to_average(linear, tmp_path):
    linear.save(tmp_path / "fit.json")
    saved = jm.load(tmp_path / "fit.json")
    for call in (
        lambda fit: fit.contrasts("site", adjust="tukey"),
        lambda fit: fit.slopes("visit", "arm"),
        lambda fit: fit.marginal_means("arm", by={"visit": 2, "age": 50}, over="balanced"),
    ):
        pd.testing.assert_frame_equal(call(saved), call(linear))
    with pytest.raises(jm.DataError, match=r"`visit`, `age`.*include_subjects"):
        saved.marginal_means("arm", over="balanced")


def test_a_markers_mean_is_over_subjects_and_not_visits(pbc):
    age, params = jm.datasets.load("pbc").drop_duplicates("id").age.mean(), pbc.params
    expected = params["bili: Intercept"] + 5 * params["bili: year"] + age * params["bili: age"]
    for over in ("data", "balanced"):
        assert pbc.marginal_means("trt", by={"year": 5}, over=over)["mean"][0] == approx(expected)
    assert pbc.slopes("year", "trt", pairs="all").std_error[0] == approx(pbc.bse["bili: year:trt"])
    with pytest.raises(jm.FormulaError, match="`year` changes during follow-up"):
        pbc.marginal_means("trt")


def test_carried_covariates_and_markers_are_chosen_by_name():
    fit = fit_of("links")
    assert fit.contrasts({"flag": [0, 1]}).estimate[0] == approx(fit.params["y1: carry(flag)"])
    with pytest.raises(jm.FormulaError, match="`flag` changes"):
        fit.marginal_means({"time": 1})
    both = fit_of("everything")
    centre, sd = both.params["flag: Intercept"], both.random_sd["flag: Intercept"]
    expected = stats.norm(centre, sd).expect(stats.logistic.cdf)
    assert both.marginal_means({"time": 0}, marker="flag")["mean"][0] == approx(expected, rel=1e-6)
    with pytest.raises(jm.FormulaError, match="marker='y1'"):
        both.marginal_means({"time": 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": "amr"}, "Did you mean `arm`"),
        ({"grid": "age"}, "two or more values of `age`"),
        ({"by": "arm"}, "named twice"),
        ({"over": "balance"}, "Did you mean `balanced`"),
        ({"pairs": [1, -1]}, "It needs 3"),
        ({"pairs": [0, 0, 0]}, "not all zero"),
        ({"pairs": [1, 0, 0], "kind": "ratio"}, "add up to zero"),
        ({"pairs": "interaction"}, "two covariates"),
        ({"pairs": "reference", "adjust": "tukey"}, "pairs='all'"),
        ({"kind": "odds_ratio"}, "no odds ratio"),
        ({"kind": "ratio", "scale": "link"}, "drop `scale`"),
        ({"marker": "y"}, "for joint models"),
    ],
)
def test_mistakes_are_named(linear, options, message):
    with pytest.raises(jm.FormulaError, match=message):
        linear.contrasts(**({"grid": "arm"} | options))


def test_tables_are_the_same_on_a_cluster(monkeypatch):
    monkeypatch.setattr("jointmix.data.partitions._FEWEST_ROWS", 1)
    data, formula = trial(), "count ~ arm + site + male + age + (1 | id)"
    here = jm.glmm(formula, data, "poisson")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, protocol="tcp://", **addresses) as client:
        there = jm.glmm(formula, dd.from_pandas(data, npartitions=3), "poisson", client=client)
        for over in ("data", "subjects", "balanced"):
            found, expected = (fit.slopes("age", "arm", over=over) for fit in (there, here))
            pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


def test_a_model_with_no_random_term_has_the_textbooks_tukey_table():
    data = trial()
    table = jm.glmm("y ~ arm", data).contrasts("arm", adjust="tukey")
    expected = stats.tukey_hsd(*(rows.y for _, rows in data.groupby("arm")))
    later, earlier = [1, 2, 2], [0, 0, 1]
    np.testing.assert_allclose(table.p_value, expected.pvalue[later, earlier], rtol=1e-3)
    np.testing.assert_allclose(table.ci_low, expected.confidence_interval().low[later, earlier], rtol=1e-4)
    shares = jm.glmm("cbind(cured, 5 - cured) ~ arm + age", data, "binomial").marginal_means(over="subjects")
    assert shares["mean"][0] == approx(data.cured.mean() / 5, rel=1e-4)
