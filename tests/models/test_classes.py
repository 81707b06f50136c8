"""Latent classes, against brute force."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jointmix as jm
from benchmarks.class_search import default_fit
from tests.mixtures import in_classes

approx = pytest.approx
GRID = np.linspace(-7, 7, 141)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
LINES = "y ~ time * latent + (1 | id)"
DATA = in_classes(150, 0, odds=1.0, association=0.5, sds=(1.1, 0))
LATE = in_classes(250, 1, odds=-0.7, association=0.5, latest_entry=4.0)


def joint(data, event, marker=LINES, **options):
    return jm.joint(marker, event, data, "time", baseline="weibull", classes=2, membership="~ x", **options)


@cache
def fitted(kind):
    if kind == "binary":
        return jm.glmm("sign ~ time * latent + (1 | id)", DATA, "binomial", classes=2, membership="~ x")
    if kind == "own variances":
        options = {"covariance": "by_class", "dispersion": "~ latent"}
        return jm.glmm(LINES, DATA, classes=2, membership="~ x", **options)
    if kind == "no effects":
        return jm.glmm("y ~ time * latent", DATA, classes=2, membership="~ x", id="id")
    if kind == "late":
        return joint(LATE, "Surv(entry, exit, status) ~ strata(latent) + ranef(y)", origin=0)
    return joint(DATA, "Surv(exit, status) ~ strata(latent) + ranef(y)")


class Brute:
    """One subject in each class (first axis), on a grid of their random intercept (last axis)."""

    def __init__(self, params, rows):
        self.params, self.rows = {name.removeprefix("y: "): value for name, value in params.items()}, rows
        get = self.params.get
        self.second = np.array([0.0, 1.0])[:, None]
        sds = [get(f"sd(class {number}: Intercept)", get("sd(Intercept)", 0.0)) for number in (1, 2)]
        self.effects = np.outer(sds, GRID)
        odds = get("membership: class 2: Intercept") + get("membership: class 2: x") * rows.x.iloc[0]
        self.log_prior = special.log_expit([-odds, odds])[:, None] + LOG_WEIGHTS

    def line(self, time):
        get = self.params.get
        shift = get("latent[T.2]") + get("time:latent[T.2]") * time
        return get("Intercept") + get("time") * time + self.second * shift + self.effects

    def responses(self, binary=False):
        get = self.params.get
        if binary:
            return sum(
                special.log_expit((2 * row.sign - 1) * self.line(row.time)) for row in self.rows.itertuples()
            )
        sd = get("dispersion: sd") or get("dispersion: y: sd")
        sd = sd or np.exp(get("dispersion: Intercept") + self.second * get("dispersion: latent[T.2]"))
        return sum(stats.norm.logpdf(row.y, self.line(row.time), sd) for row in self.rows.itertuples())

    def hazards(self, time):
        """The hazard and its integral."""
        level, shape = (
            np.array([[self.params[f"baseline: {number}: {name}"]] for number in (1, 2)])
            for name in ("Intercept", "shape")
        )
        (link,) = (value for name, value in self.params.items() if name.startswith("event: ranef"))
        total = np.exp(level + link * self.effects) * time**shape
        return total * shape / max(time, 1e-300), total

    def logs(self, kind):
        found = self.log_prior + self.responses(kind == "binary")
        if kind in ("joint", "late"):
            hazard, total = self.hazards(self.rows.exit.iloc[0])
            found = found + self.rows.status.iloc[0] * np.log(hazard) - total
        return found

    def log_likelihood(self, kind):
        at_entry = self.hazards(self.rows.entry.iloc[0])[1] if kind == "late" else 0
        return special.logsumexp(self.logs(kind)) - special.logsumexp(self.log_prior - at_entry)


def brute_llf(kind, params):
    subjects = (LATE if kind == "late" else DATA).groupby("id")
    return sum(Brute(params, rows).log_likelihood(kind) for _, rows in subjects)


KINDS = ["binary", "own variances", "no effects", "joint", "late"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_its_maximum_and_its_curvature_are_those_of_brute_force(kind):
    fit = fitted(kind)
    assert fit.integration.ok
    assert fit.llf == approx(brute_llf(kind, fit.params), abs=2e-3)
    step = fit.cov_params() @ (np.random.default_rng(0).normal(size=len(fit.params)) / fit.bse)
    step *= 0.05 / np.sqrt(step @ np.linalg.solve(fit.cov_params(), step))
    ahead, here, behind = (brute_llf(kind, fit.params + side * step) for side in (1, 0, -1))
    assert abs(ahead - behind) / 0.1 < 0.01
    assert (2 * here - ahead - behind) / 0.05**2 == approx(1, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_and_effects_are_those_of_brute_force(kind):
    fit, data = fitted(kind), LATE if kind == "late" else DATA
    subjects = [Brute(fit.params, rows) for _, rows in data.groupby("id")]
    posteriors = np.array([special.softmax(one.logs(kind)) for one in subjects])
    expected = posteriors.sum(axis=2)
    np.testing.assert_allclose(fit.class_probabilities(), expected, atol=1e-4)
    np.testing.assert_allclose(fit.class_probabilities(data), expected, atol=1e-4)
    table, assigned = fit.class_table(), expected.argmax(axis=1)
    assert table.share.tolist() == approx(sorted(expected.mean(axis=0), reverse=True), abs=1e-4)
    assert table.probability_1[2] == approx(expected[assigned == 1, 0].mean(), abs=1e-4)
    assert fit.entropy == approx(1 - stats.entropy(expected, base=2, axis=1).mean(), abs=1e-4)
    assert fit.icl == approx(fit.bic + 2 * stats.entropy(expected, axis=1).sum(), abs=0.02)
    assert fit.bic == approx(len(fit.params) * np.log(len(subjects)) - 2 * fit.llf)
    if kind != "no effects":
        effects = np.array([one.effects for one in subjects])
        mean = (posteriors * effects).sum(axis=(1, 2))
        sd = np.sqrt((posteriors * effects**2).sum(axis=(1, 2)) - mean**2)
        np.testing.assert_allclose(fit.ranef(), np.column_stack([mean, sd]), atol=1e-3)


@pytest.mark.parametrize("kind", ["joint", "late"])
def test_dynamic_predictions_average_over_the_classes(kind):
    fit, data = fitted(kind), LATE if kind == "late" else DATA
    doubtful = (
        (fit.class_probabilities(data[data.time == data.entry], landmark="entry")[1] - 0.5).abs().idxmin()
    )
    rows = data[data.id == doubtful].head(1)
    landmark, brute = rows.time.iloc[0] + 0.5, Brute(fit.params, rows)
    posterior = special.softmax(brute.log_prior + brute.responses() - brute.hazards(landmark)[1])
    assert 0.2 < posterior[0].sum() < 0.8
    assert fit.class_probabilities(rows, landmark).iloc[0].tolist() == approx(posterior.sum(axis=1), abs=1e-4)
    survival = np.exp(brute.hazards(landmark)[1] - brute.hazards(landmark + 2)[1])
    found = fit.predict_survival(rows, landmark, horizon=2).iloc[0]
    assert found.survival == approx((posterior * survival).sum(), abs=1e-4)
    assert posterior[(found.ci_low < survival) & (survival < found.ci_high)].sum() > 0.94
    found = fit.predict_marker(rows, landmark, horizon=2).iloc[0]
    line = brute.line(landmark + 2)
    assert found["mean"] == approx((posterior * line).sum(), abs=1e-4)
    assert 0.94 < posterior[(found.ci_low < line) & (line < found.ci_high)].sum() < 0.98


def test_predictions_of_a_glmm_are_for_a_subject_a_class_or_the_population():
    fit, rows = fitted("binary"), DATA[DATA.id == 3]
    brute = Brute(fit.params, rows)
    chances = special.expit(brute.line(rows.time.iloc[-1]))
    weights = {"subject": special.softmax(brute.logs("binary")), "marginal": np.exp(brute.log_prior)}
    for level, own in weights.items():
        assert fit.predict(rows, level).iloc[-1] == approx((own * chances).sum(), abs=1e-4)
    assert fit.predict(rows.assign(latent=2), "marginal").iloc[-1] == approx(
        np.exp(LOG_WEIGHTS) @ chances[1], abs=1e-4
    )
    np.testing.assert_allclose(fit.residuals().fitted, fit.predict(), atol=1e-6)


def test_average_coefficients_weigh_each_class_by_its_share():
    event = "Surv(exit, status) ~ x + value(y) * latent"
    fit = jm.joint(LINES, event, DATA, "time", baseline="weibull", classes=2)
    table = fit.average_coefficients().set_index(["part", "term"])
    for part, term in [("y", "time"), ("event", "value(y)")]:
        share = "1 / (1 + exp(-`membership: class 2: Intercept`))"
        expected = fit.estimate(f"`{part}: {term}` + `{part}: {term}:latent[T.2]` * {share}").iloc[0]
        found = table.loc[part, term]
        assert [found.estimate, found.std_error] == approx([expected.estimate, expected.std_error], rel=1e-3)


def test_an_average_coefficient_has_what_a_covariate_does_through_membership():
    fit = jm.glmm("y ~ x + latent + (1 | id)", DATA, classes=2, membership="~ x")
    means = fit.predict(pd.DataFrame({"x": [0, 1]}), "marginal")
    for table in (fit.average_coefficients(), fit.marginal_coefficients()):
        assert table.estimate.tolist() == approx([means[0], means[1] - means[0]])


def test_an_average_slope_is_that_of_all_who_entered_with_the_error_of_their_sample():
    data = in_classes(600, 0, shares=(0.9, 0.1), odds=4.0, levels=(-4, -1.2))
    fit = joint(data, "Surv(exit, status) ~ strata(latent) - value(y)")
    x = data.groupby("id").x.first()
    odds = ["`membership: class 2: Intercept`", "`membership: class 2: Intercept` - `membership: class 2: x`"]
    share = f"({1 - x.mean()} / (1 + exp(-{odds[0]})) + {x.mean()} / (1 + exp(-{odds[1]})))"
    expected = fit.estimate(f"`y: time` + `y: time:latent[T.2]` * {share}").iloc[0]
    shares = special.expit(fit.params.iloc[-2] + fit.params.iloc[-1] * x)
    of_sample = fit.params["y: time:latent[T.2]"] * shares.std(ddof=0) / np.sqrt(len(x))
    found = fit.average_coefficients().iloc[1]
    assert found.estimate == approx(expected.estimate, abs=1e-6)
    assert found.std_error == approx(np.hypot(expected.std_error, of_sample), rel=1e-3)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_the_labels_depend_on_neither_the_seed_nor_the_order_of_the_rows(seed):
    lines = ((0, 0.2), (4, -0.4), (-3, -0.5))
    data = in_classes(120, seed, shares=(0.2, 0.5, 0.3), lines=lines, levels=(-9, -9, -9))
    first = jm.glmm(LINES, data, classes=3)
    other = jm.glmm(LINES, data.sample(frac=1, random_state=0).eval("id = -id"), classes=3, seed=seed + 1)
    assert first.class_table().share.is_monotonic_decreasing
    assert ((first.params - other.params) / first.bse).abs().max() < 0.01


@pytest.mark.parametrize("kind", ["own variances", "late"])
def test_a_simulated_study_gives_back_the_parameters(kind):
    fit = fitted(kind)
    arguments = fit._estimates.model.spec.written
    function = jm.joint if kind == "late" else jm.glmm
    studies = [fit.simulate(seed) for seed in range(8)]
    assert "latent" not in studies[0]
    data = pd.concat(study.assign(id=study.id + 1000 * copy) for copy, study in enumerate(studies))
    again = function(data=data, **arguments)
    assert ((again.params - fit.params) / again.bse).abs().max() < 3.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_saved_reported_and_checked(kind, tmp_path):
    fit = fitted(kind)
    fit.save(tmp_path / "fit.json")
    loaded = jm.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    assert "starts reached this maximum" in loaded.summary()
    assert "latent class" in loaded.methods()
    pd.testing.assert_frame_equal(loaded.class_probabilities(LATE), fit.class_probabilities(LATE))
    fit.report(tmp_path / "page.html")
    assert "<h2>Trajectories</h2>" in (tmp_path / "page.html").read_text()
    assert stats.kstest(fit.residuals("quantile").residual, "norm").pvalue > 0.01
    if kind not in ("own variances", "no effects"):
        assert not fit.check_model().flagged.any()


def test_the_plot_draws_each_classes_mean_and_survival():
    fit = fitted("joint")
    means, survival = fit.plot_classes().axes
    brute = Brute(fit.params, DATA)
    for code in range(2):
        mean, curve = (
            next(line for line in axes.lines if line.get_label().startswith(f"Class {code + 1}"))
            for axes in (means, survival)
        )
        time, value = mean.get_xydata()[-1]
        assert value == approx(np.exp(LOG_WEIGHTS) @ brute.line(time)[code], abs=1e-6)
        time, share = curve.get_xydata()[~np.isnan(curve.get_ydata())][-1]
        assert share == approx(np.exp(LOG_WEIGHTS - brute.hazards(time)[1][code]).sum(), abs=3e-3)
    assert (fit.marginal_survival().eval("fitted - kaplan_meier").abs() < 0.06).all()


def test_numbers_of_classes_are_tabulated_and_tested_only_by_simulation():
    data = in_classes(40, 0)
    found = jm.compare_classes(jm.glmm, LINES, data, classes=2)
    plain = jm.glmm("y ~ time + (1 | id)", data, reml=False)
    assert found.table.llf.tolist() == approx([plain.llf, found.fits[2].llf])
    assert found.table.bic.idxmin() == 2
    table = jm.compare(plain, found.fits[2])
    assert table.bic.tolist() == approx(found.table.bic.tolist())
    assert np.isnan(table.p_value.iloc[1])
    assert "replicates=199" in table.note.iloc[1]
    assert jm.compare(*found.fits.values(), replicates=4).p_value.iloc[1] == 1 / 5


def test_terms_are_tested_between_fits_with_as_many_classes():
    small, large = (jm.glmm(LINES, DATA, classes=2, membership=right) for right in ("~ 1", "~ x"))
    row = jm.compare(small, large).iloc[1]
    assert row.p_value == approx(stats.chi2.sf(2 * (large.llf - small.llf), 1))
    assert "not nested" in jm.compare(fitted("no effects"), large).note.iloc[1]


def test_a_start_whose_first_steps_fail_does_not_stay_where_the_classes_are_alike():
    # The best of 500 random starts.
    assert default_fit(25).llf == approx(-1879.212, abs=1e-3)


def test_a_new_subject_with_no_response_is_named():
    rows = DATA[DATA.id < 3].assign(y=lambda d: d.y.mask(d.id == 1))
    with pytest.warns(jm.DataWarning, match="`y` is missing"):
        assert fitted("no effects").class_probabilities(rows).index.tolist() == [0, 2]


def test_a_frequency_weight_is_so_many_subjects():
    data = DATA.assign(w=1 + DATA.id % 2)
    weighted = jm.glmm(LINES, data, classes=2, weights="w", weight_type="frequency")
    repeated = jm.glmm(LINES, pd.concat([data, data[data.w == 2].eval("id = id + 1000")]), classes=2)
    assert [weighted.llf, weighted.icl, weighted.entropy] == approx(
        [repeated.llf, repeated.icl, repeated.entropy]
    )
    np.testing.assert_allclose(weighted.bse, repeated.bse, rtol=1e-3)


def test_a_mixture_of_exponential_hazards_has_its_closed_form():
    rng = np.random.default_rng(0)
    time = rng.exponential(np.where(rng.random(400) < 0.7, 10, 0.3))
    data = pd.DataFrame({"time": np.minimum(time, 15), "died": time < 15})
    fit = jm.survival("Surv(time, died) ~ strata(latent)", data, baseline="exponential", classes=2)
    *levels, odds = fit.params
    by_class = (
        np.outer(data.died, levels) - np.outer(data.time, np.exp(levels)) + special.log_expit([-odds, odds])
    )
    assert fit.llf == approx(special.logsumexp(by_class, axis=1).sum())
    assert np.exp(levels) == approx([0.1, 1 / 0.3], rel=0.3)


def warnings_of(*arguments, **options):
    with pytest.warns(jm.FitWarning) as caught:
        fit = jm.glmm(*arguments, **options)
    assert "Note" in fit.summary()
    return " ".join(str(one.message) for one in caught)


def test_classes_that_cannot_be_trusted_are_named():
    # Counts that vary less than a Poisson's leave a second class nothing to explain.
    steady = pd.DataFrame({"y": np.tile([4, 5, 6], 30)})
    named = warnings_of("y ~ latent", steady, "poisson", classes=2)
    assert "Classes 1 and 2 coincide" in named or "Class 2 is empty" in named
    data = in_classes(60, 0, lines=((0, 0), (0, 0)), dropout=False)
    data.loc[data.id < 2, "y"] += 25
    assert "Class 2 holds only about 2 of" in warnings_of("y ~ latent + (1 | id)", data, classes=2)
    named = warnings_of("y ~ latent + (1 | id)", data, classes=2, covariance="by_class")
    assert "variance of class 2 has collapsed onto about 2" in named


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ time + (1 | id)", {}, "Add the factor `latent`"),
        ("y ~ I(latent == 2) + (1 | id)", {}, "no order"),
        ("y ~ latent + (latent | id)", {}, "by_class"),
        ("y ~ latent + (1 | id) + (1 | x)", {}, "more than one grouping factor"),
        ("y ~ latent", {"covariance": "by_class"}, "needs a random term"),
        (LINES, {"reml": True}, "REML"),
        (LINES, {"classes": 2.5}, "whole number"),
        (LINES, {"classes": 40}, "limit is 12"),
        (LINES, {"membership": "~ time"}, "changes within"),
        (LINES, {"membership": "~ (1 | x)"}, "fixed terms"),
        (LINES, {"data": DATA.assign(latent=1)}, "also a column"),
        ("y ~ time + (1 | id)", {"classes": None, "membership": "~ x"}, "Pass `classes`"),
        (LINES, {"classes": None}, "Pass `classes`"),
        (LINES, {"data": DATA[DATA.id < 3]}, "too few"),
        ("y ~ time", {"classes": None, "id": "id"}, "Pass `classes`"),
    ],
)
def test_bad_arguments_are_named(formula, options, words):
    with pytest.raises((jm.FormulaError, jm.DataError), match=words):
        jm.glmm(formula, **{"data": DATA, "classes": 2} | options)


def test_what_is_not_offered_is_refused_by_name():
    fit = fitted("joint")
    calls = [
        lambda: joint(DATA, "Surv(exit, status) ~ latent", method="two-stage"),
        lambda: jm.joint(LINES, "Surv(exit, status) ~ 1", DATA, "time", baseline="cox", classes=2),
        lambda: jm.pool([fit, fit]),
        lambda: fit.marginal_means({"time": [1]}),
        lambda: fit.residuals("marginal"),
        fit.compare_plugin,
        fitted("binary").icc,
        fitted("own variances").check_model,
    ]
    for call in calls:
        with pytest.raises(jm.FormulaError, match="not offered with"):
            call()
