import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated
from tests.support import assert_same, fit_of, grouped

CBPP = "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)"
DENSITIES = {
    "cloglog": lambda p, rows, eta: stats.bernoulli.logpmf(
        rows.y, np.clip(-np.expm1(-np.exp(eta)), 1e-300, 1 - 1e-16)
    ),
    "beta": lambda p, rows, eta: stats.beta.logpdf(
        rows.share, *(p["dispersion: precision"] * special.expit(sign * eta) for sign in (1, -1))
    ),
    "student_t": lambda p, rows, eta: stats.t.logpdf(
        rows.heavy, p["dispersion: df"], eta, p["dispersion: scale"]
    ),
    "gamma": lambda p, rows, eta: stats.gamma.logpdf(
        rows.positive, p["dispersion: shape"], scale=np.exp(eta) / p["dispersion: shape"]
    ),
    "negative_binomial": lambda p, rows, eta: stats.nbinom.logpmf(
        rows.counts, p["dispersion: theta"], 1 / (1 + np.exp(eta) / p["dispersion: theta"])
    ),
    "inflated_poisson": lambda p, rows, eta: np.log(
        (extra := special.expit(p["zero: Intercept"] + p["zero: x"] * rows.x.to_numpy()))
        * (rows.inflated == 0).to_numpy()
        + (1 - extra) * stats.poisson.pmf(rows.inflated, np.exp(eta))
        + 1e-300
    ),
    "ordinal": lambda p, rows, eta: np.log(
        np.subtract(
            *(
                special.expit(
                    np.array([-np.inf, *(p[f"threshold: {k}|{k + 1}"] for k in range(3)), np.inf])[
                        rows.grade + up
                    ]
                    - eta
                )
                for up in (1, 0)
            )
        )
    ),
}


def fixed(params, rows):
    return params.get("Intercept", 0) + params["t"] * rows.t.to_numpy() + params["x"] * rows.x.to_numpy()


@pytest.mark.parametrize("kind", DENSITIES)
def test_a_family_against_brute_force(kind):
    fit = fit_of(kind)
    names = list(fit.random_sd.index)

    def loglik(params):
        def log_density(rows, b):
            return DENSITIES[kind](
                params,
                rows,
                fixed(params, rows) + b[:, :1] + b[:, 1:].sum(axis=1, keepdims=True) * rows.t.to_numpy(),
            )

        return brute.glmm_terms(
            grouped(), "g", brute.covariance(params, names), log_density, 0.02 if len(names) == 1 else 0.18
        ).sum()

    assert fit.integration.ok
    assert fit.llf == pytest.approx(loglik(dict(fit.params)), abs=2e-3)
    np.testing.assert_allclose(brute.slopes(loglik, dict(fit.params), fit.bse), 0, atol=0.01)


def test_nested_factors_with_a_slope_against_brute_force():
    data = (
        grouped()
        .query("top < 8")
        .assign(successes=lambda d: np.where(d.top % 2, d.successes, d.successes // 2))
    )
    fit = jm.glmm(
        "cbind(successes + nested, 9 - successes - nested) ~ t + x + (1 | top) + (t | top:g)",
        data,
        "binomial",
    )

    def loglik(params):
        outer, outer_mass = brute.grid(brute.covariance(params, ["top: Intercept"]), 0.25, 5.5)
        inner, inner_mass = brute.grid(brute.covariance(params, ["top:g: Intercept", "top:g: t"]), 0.35, 5.5)

        def child(rows):
            eta = fixed(params, rows) + outer[:, :, None] + inner[:, :1] + inner[:, 1:] * rows.t.to_numpy()
            y = (rows.successes + rows.nested).to_numpy()
            return special.logsumexp(
                (y * eta - 9 * np.logaddexp(0, eta) + np.log(special.comb(9, y))).sum(axis=2) + inner_mass,
                axis=1,
            )

        return sum(
            special.logsumexp(sum(child(rows) for _, rows in family.groupby("g")) + outer_mass)
            for _, family in data.groupby("top")
        )

    assert fit.integration.ok
    assert fit.llf == pytest.approx(loglik(dict(fit.params)), abs=2e-3)
    np.testing.assert_allclose(brute.slopes(loglik, dict(fit.params), fit.bse), 0, atol=0.01)


def test_three_nested_levels_against_brute_force():
    data = simulated.groups(64, 3, seed=1).assign(mid=lambda d: d.g // 2, top=lambda d: d.g // 8)
    rng = np.random.default_rng(3)
    data["y"] = rng.poisson(
        np.exp(0.5 + data.eta / 2 + rng.normal(0, 0.6, 32)[data.mid] + rng.normal(0, 0.7, 8)[data.top])
    )
    fit = jm.glmm("y ~ t + x + (1 | g) + (1 | top) + (1 | mid)", data, "poisson")
    params, (z, log_mass) = dict(fit.params), brute.grid(np.eye(1), 0.2, 6)
    shift = sum(
        fit.random_sd[f"{name}: Intercept"] * z.reshape(shape)
        for name, shape in (("top", (-1, 1, 1)), ("mid", (1, -1, 1)), ("g", (1, 1, -1)))
    )

    def integral(rows, names):
        if names:
            inside = sum(integral(part, names[1:]) for _, part in rows.groupby(names[0]))
        else:
            inside = sum(
                y * (eta + shift) - np.exp(eta + shift) - special.gammaln(y + 1)
                for y, eta in zip(rows.y, fixed(params, rows), strict=True)
            )
        return special.logsumexp(inside + log_mass, axis=-1)

    assert fit.llf == pytest.approx(
        sum(integral(rows, ["mid", "g"]) for _, rows in data.groupby("top")), abs=2e-3
    )


@pytest.mark.parametrize("reml", [False, True])
def test_crossed_gaussian_against_the_dense_normal(reml):
    data = grouped().iloc[::2]
    fit = jm.glmm("normal ~ t + x + (t | item) + (1 | top) + (1 | g)", data, reml=reml)
    design, t = (
        np.column_stack([np.ones(len(data)), data.t, data.x]),
        np.column_stack([np.ones(len(data)), data.t]),
    )
    same = {name: data[name].to_numpy()[:, None] == data[name].to_numpy() for name in ("item", "top", "g")}
    cov = same["item"] * (t @ fit.cov_re.to_numpy()[:2, :2] @ t.T) + fit.params[
        "dispersion: sd"
    ] ** 2 * np.eye(len(data))
    cov += sum(same[name] * fit.random_sd[f"{name}: Intercept"] ** 2 for name in ("top", "g"))
    information = design.T @ np.linalg.solve(cov, design)
    beta = np.linalg.solve(information, design.T @ np.linalg.solve(cov, data.normal))
    expected = (
        stats.multivariate_normal.logpdf(data.normal, design @ beta, cov)
        + reml * (3 * np.log(2 * np.pi) - np.linalg.slogdet(information)[1]) / 2
    )
    assert fit.llf == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(fit.params[:3], beta, atol=1e-5)
    effects = fit.random_sd["top: Intercept"] ** 2 * (data.top.to_numpy() == 2)
    found = fit.ranef().loc[("top", 2)]
    assert found["Intercept"] == pytest.approx(
        effects @ np.linalg.solve(cov, data.normal - design @ beta), abs=1e-4
    )
    assert found["sd(Intercept)"] ** 2 == pytest.approx(
        effects.max() - effects @ np.linalg.solve(cov, effects), abs=1e-5
    )


def test_many_nested_gaussian_groups_are_split_into_blocks():
    data = simulated.groups(900, 4, seed=2).assign(top=lambda d: d.g // 3)
    rng = np.random.default_rng(0)
    data["y"] = data.eta + rng.normal(size=300)[data.top] + rng.normal(size=len(data))
    fit = jm.glmm("y ~ t + x + (1 | top/g)", data, reml=False)
    outer, inner = fit.random_sd**2
    cov = outer + inner * np.kron(np.eye(3), np.ones((4, 4))) + fit.params["dispersion: sd"] ** 2 * np.eye(12)
    assert fit.llf == pytest.approx(
        stats.multivariate_normal.logpdf(
            (data.y - fixed(fit.params, data)).to_numpy().reshape(-1, 12), cov=cov
        ).sum(),
        abs=1e-5,
    )


def test_linear_mixed_models_against_lme4():
    # lme4 2.0: lmer() with REML = FALSE, with ||, and by REML without every seventh row.
    data = jm.datasets.load("sleepstudy")
    np.testing.assert_allclose(
        jm.glmm("Reaction ~ Days + (Days | Subject)", data, reml=False).ranef().loc[308],
        [2.8158, 9.0755, 11.8729, 2.2711],
        atol=2e-3,
    )
    assert jm.glmm("Reaction ~ Days + (Days || Subject)", data, reml=False).llf == pytest.approx(
        -876.0016276, abs=1e-5
    )
    fit = jm.glmm("Reaction ~ Days + (Days | Subject)", data[data.index % 7 > 0], reml=True)
    np.testing.assert_allclose(
        [fit.llf, *fit.params[:2], *fit.bse[:2]],
        [-727.00207, 250.575454, 10.430842, 6.858319, 1.757665],
        rtol=2e-4,
    )


def test_coarse_rules_are_fitted_as_asked():
    # glmmTMB 1.1.14 for Laplace; lme4 2.0 with nAGQ = 3 and tolPwrss = 1e-12.
    data = jm.datasets.load("cbpp")
    laplace, three = (
        jm.glmm(CBPP, data, "binomial", **rule) for rule in ({"integration": "laplace"}, {"nodes": 3})
    )
    assert laplace.llf == pytest.approx(-92.0262818648, abs=1e-5)
    np.testing.assert_allclose(
        laplace.bse[:4], [0.2324720507, 0.3066424950, 0.3266378085, 0.4274365967], rtol=3e-4
    )
    np.testing.assert_allclose(
        three.params, [-1.3980494684, -0.9923563790, -1.1287923985, -1.5806498756, 0.6439847187], atol=1e-4
    )
    exact = jm.glmm(CBPP, data, "binomial")
    assert laplace.integration.llf_error == pytest.approx(exact.llf - laplace.llf, rel=0.02)
    assert laplace.integration.max_shift == pytest.approx(
        ((exact.params - laplace.params) / exact.bse).abs().max(), rel=0.1
    )


def test_toenail_with_a_slope():
    # A dense trapezoid grid gives -549.1623; Laplace gives -491.3.
    fit = jm.glmm("outcome ~ treatment * time + (time | patientID)", jm.datasets.load("toenail"), "binomial")
    assert fit.llf == pytest.approx(-549.1623, abs=2e-3)
    assert fit.random_sd.iloc[0] == pytest.approx(8.592, abs=0.02)
    assert "success is 'none or mild'" in " ".join(fit.summary().split())


def test_the_estimated_laplace_error_of_crossed_factors():
    """With a second factor of no variance, quadrature over the first gives the true error."""
    data = simulated.groups(150, 10, seed=1, sds=(0.9, 0))
    data = pd.concat([data.assign(item=0), data.assign(item=1, g=data.g + 150)]).assign(
        item=lambda d: (d.item + d.index) % 2
    )
    exact, laplace = (
        jm.glmm("y ~ t + x + (1 | g)", data, "binomial", integration=rule) for rule in ("auto", "laplace")
    )
    default, crossed = (
        jm.glmm("y ~ t + x + (1 | g) + (1 | item)", data, "binomial", integration=rule)
        for rule in ("auto", "laplace")
    )
    assert abs(default.llf - exact.llf) < default.integration.llf_error < crossed.integration.llf_error / 10
    assert ((default.params - exact.params) / exact.bse).abs().max() < default.integration.max_shift < 0.02
    assert crossed.llf == pytest.approx(laplace.llf, abs=1e-4)
    assert not crossed.integration.ok
    assert crossed.integration.llf_error == pytest.approx(exact.llf - laplace.llf, rel=0.25)
    assert crossed.integration.max_shift == pytest.approx(laplace.integration.max_shift, rel=0.25)


def test_a_hidden_second_mode_is_integrated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(np.arange(60), 4), "t": 0.0, "x": 0.0})
    data["heavy"] = (
        3 * rng.normal(size=60)[data.g] + 0.1 * rng.standard_t(3, 240) + 4 * (data.g < 3) * (data.index % 2)
    )
    fit = jm.glmm("heavy ~ 1 + (1 | g)", data, "student_t")
    params = dict(fit.params) | {"t": 0, "x": 0}
    expected = brute.glmm_terms(
        data,
        "g",
        fit.cov_re.to_numpy(),
        lambda rows, b: DENSITIES["student_t"](params, rows, params["Intercept"] + b),
        0.002,
    )
    assert fit.llf == pytest.approx(expected.sum(), abs=0.005)


def test_groups_of_one_row_and_of_a_hundred_thousand():
    rng = np.random.default_rng(0)
    g = np.concatenate([np.zeros(100_000, dtype=int), np.arange(1, 40), np.repeat(np.arange(40, 80), 20)])
    x = rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "y": rng.logistic(size=len(g)) < 0.5 * x + rng.normal(size=80)[g]})
    fit, laplace = (
        jm.glmm("y ~ x + (1 | g)", data, "binomial", integration=rule) for rule in ("auto", "laplace")
    )
    assert fit.integration.ok
    # Laplace is exact for the large group, whose information is the hard part, and near it for the rest.
    np.testing.assert_allclose(fit.bse[:2], laplace.bse[:2], rtol=0.03)


def test_a_correlation_of_one_is_reached():
    data = simulated.groups(60, 6, seed=0, correlation=1)
    noise = np.tile([1, -2, 1, 1, -2, 1], 60) * np.repeat(np.random.default_rng(0).normal(size=60), 6)
    fit = jm.glmm("y ~ t + x + (t | g)", data.assign(y=data.eta + noise))
    assert fit.singular
    assert fit.params["cor(Intercept, t)"] == pytest.approx(1, abs=1e-6)
    assert np.isfinite(fit.bse[:3]).all()


def test_what_the_data_cannot_tell_is_named():
    data = grouped()
    with pytest.warns(jm.FitWarning, match="`leak`"):
        fit = jm.glmm(
            "y ~ t + leak + (1 | g)", data.assign(leak=(data.y == 1) & (data.index % 50 == 0)), "binomial"
        )
    assert np.isnan(fit.bse["leak"])
    assert np.isfinite(fit.bse["t"])
    with pytest.warns(jm.FitWarning, match="cannot identify `twice`"):
        assert jm.glmm(
            "y ~ t + twice + (1 | g)", data.assign(twice=2 * data.t), "binomial"
        ).aic == pytest.approx(jm.glmm("y ~ t + (1 | g)", data, "binomial").aic)
    with pytest.warns(jm.FitWarning, match="use family='poisson'"):
        jm.glmm("y ~ t + (1 | g)", data, "negative_binomial")
    with pytest.warns(jm.FitWarning, match=r"sd\(Intercept\)"):
        jm.glmm("normal ~ t + (1 | row)", data.assign(row=data.index))


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ t + (1 | g)", "binomial", {}),
        ("nested ~ t + (1 | top/g)", "binomial", {}),
        ("normal ~ t + (1 | top/g)", "gaussian", {"reml": True}),
    ],
)
def test_frequency_weights_repeat_groups(formula, family, options):
    data = grouped().assign(w=lambda d: 1 + d.top % 2)
    repeated = pd.concat([data, data[data.w == 2].assign(top=lambda d: d.top + 100, g=lambda d: d.g + 100)])
    assert_same(
        jm.glmm(formula, data, family, weights="w", weight_type="frequency", **options),
        jm.glmm(formula, repeated, family, **options),
    )


def test_cluster_errors_against_brute_force():
    fit, data = fit_of("gamma"), grouped()

    def terms(params):
        return brute.glmm_terms(
            data,
            "g",
            brute.covariance(params, ["Intercept"]),
            lambda rows, b: DENSITIES["gamma"](params, rows, fixed(params, rows) + b),
        )

    scores = (
        brute.slopes(terms, dict(fit.params), fit.bse).reshape(-1, 15, 6).sum(axis=2)
        / fit.bse.to_numpy()[:, None]
    )
    expected = np.sqrt(np.square(fit.cov_params().to_numpy() @ scores).sum(axis=1) * 15 / 14)
    np.testing.assert_allclose(
        jm.glmm("positive ~ t + x + (1 | g)", data, "gamma", cluster="top", df="normal").bse,
        expected,
        rtol=2e-3,
    )


@pytest.mark.parametrize(
    ("formula", "options", "named"),
    [
        ("normal ~ t + (1 | g)", {"family": "poisson"}, "`normal` is"),
        ("counts ~ t + (1 | g)", {"family": "gamma"}, "positive numbers"),
        ("y ~ t + (1 | g)", {"family": "beta"}, "strictly between"),
        ("share ~ t + (1 | g)", {"family": "binomial"}, "cbind"),
        ("cbind(y, 0 - y) ~ t + (1 | g)", {"family": "binomial"}, "whole counts"),
        ("label ~ t + (1 | g)", {"family": "ordinal"}, "no order"),
        ("label ~ t + (1 | g)", {"family": "binomial"}, "two labels"),
        ("label ~ t + (1 | g)", {}, "must be numbers"),
        ("y ~ t + (1 | g)", {"family": "binomial", "reml": True}, "REML"),
        ("y ~ t + (1 | g)", {"family": "binomial", "link": "inverse"}, "link"),
        ("y ~ t + (1 | g)", {"zero_inflation": "~ 1"}, "a family of counts"),
        ("y ~ t + (1 | g) + (1 | item)", {"weights": "top"}, "crossed"),
        ("y ~ t + (1 | g) + (1 | item)", {"family": "binomial", "nodes": 5}, "Laplace"),
        ("y ~ t + (1 | g)", {"weights": "counts"}, "one value for each"),
        ("y ~ t + (1 | g) + (t | g)", {}, "two brackets"),
        ("y ~ t + (1 | one)", {}, "only one level"),
        ("y ~ t + (one | g)", {}, "`one` of `g` is constant"),
        ("y ~ C(g):C(item) + (1 | g)", {}, "1,080 columns"),
        ("y ~ t + (ns(t, 4) + x | g)", {"family": "binomial", "nodes": 50}, "15,625,000,000 nodes"),
    ],
)
def test_mistakes_are_named(formula, options, named):
    with pytest.raises((jm.DataError, jm.FormulaError), match=named):
        jm.glmm(formula, grouped().assign(label=list("abc") * 180, one=1), **options)


@pytest.mark.parametrize(
    "terms", ["{}:t + (1 | g)", "0 + {} + (1 | g)", "t + (0 + {} | g)", "{} * t + (1 | g)"]
)
@pytest.mark.parametrize("logical", ["late", "blanks", "I(t > 0.5)"])
def test_a_logical_term_is_a_factor(terms, logical):
    data = grouped().assign(late=lambda d: d.t > 0.5, normal=lambda d: d.normal.where(d.index > 0))
    data = data.assign(blanks=data.late.astype("boolean").where(data.index > 0))
    assert_same(
        *(jm.glmm(f"normal ~ {terms.format(name)}", data) for name in (logical, "C(late)")), within=1e-4
    )
