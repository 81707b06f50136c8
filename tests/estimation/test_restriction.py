import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.estimation.newton import differenced
from jointmix.likelihood.scheme import Scheme
from tests import simulated

approx = pytest.approx
SLEEP = jm.datasets.load("sleepstudy")
TERMS = ["(1 | g)", "(t | g)", "(t || g)", "(1 | top/g)", "(t | g) + (1 | item)"]


def unbalanced(n_groups=12):
    rng = np.random.default_rng(1)
    data = simulated.groups(n_groups, 6).eval("top = g // 3").sample(frac=0.8, random_state=0)
    item, top = rng.integers(0, 5, len(data)), rng.normal(size=n_groups)[data.top]
    return data.assign(item=item, arm=data.g % 2, y=rng.normal(data.eta + top + item / 2, 0.5))


def dense(data, fit, sds_and_correlations):
    """The restricted log-likelihood and the fixed effects' covariance, from that of all the rows."""
    p = dict(zip(fit.params.index[4:], sds_and_correlations, strict=True))
    cov = p["dispersion: sd"] ** 2 * np.eye(len(data))
    for label in fit.cov_re.index:
        for other in fit.cov_re.index:
            (owner, one), (its_owner, two) = ((f"g: {name}".split(": ")[-2:]) for name in (label, other))
            together = (
                1 if label == other else p.get(f"cor({label}, {other})", p.get(f"cor({other}, {label})", 0))
            )
            codes = data[owner.split(":")[-1]].to_numpy()
            left, right = (data.assign(Intercept=1.0)[name].to_numpy() for name in (one, two))
            size = (owner == its_owner) * together * p[f"sd({label})"] * p[f"sd({other})"]
            cov += size * np.outer(left, right) * (codes[:, None] == codes)
    design, precision = np.column_stack([np.ones(len(data)), data[["t", "x", "arm"]]]), np.linalg.inv(cov)
    fixed_cov = np.linalg.inv(design.T @ precision @ design)
    residual = data.y - design @ fixed_cov @ design.T @ precision @ data.y
    log_dets = np.linalg.slogdet(cov)[1] - np.linalg.slogdet(fixed_cov)[1]
    return -(log_dets + residual @ precision @ residual + (len(data) - 4) * np.log(2 * np.pi)) / 2, fixed_cov


@pytest.mark.parametrize("term", TERMS)
def test_the_likelihood_errors_and_degrees_of_freedom_match_dense_algebra(term):
    data = unbalanced()
    fit = jm.glmm(f"y ~ t + x + arm + {term}", data)
    assert not fit.singular
    at, steps = fit.params.to_numpy()[4:], 1e-3 * np.eye(len(fit.params) - 4)
    llf, cov = dense(data, fit, at)
    assert fit.llf == approx(llf, abs=1e-6)
    assert fit.bse.to_numpy()[:4] == approx(np.sqrt(cov.diagonal()), rel=1e-3)

    def bend(one, other):
        signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        return sum(a * b * dense(data, fit, at + a * one + b * other)[0] for a, b in signs) / 4e-6

    information = -np.array([[bend(one, other) for one in steps] for other in steps])
    slopes = np.array([(dense(data, fit, at + step)[1] - cov).diagonal() / 1e-3 for step in steps])
    expected = 2 * cov.diagonal() ** 2 / (slopes * np.linalg.solve(information, slopes)).sum(axis=0)
    assert fit.tidy().df[:4].tolist() == approx(expected, rel=0.01)


@pytest.mark.parametrize("term", TERMS[:3])
def test_the_analytic_hessian(term):
    fit = jm.glmm(f"y ~ t + x + arm + {term}", unbalanced())
    objective = fit._training("test").objective

    def evaluate(working, states):
        return objective.evaluate(working, Scheme(), states)

    at = evaluate(fit._estimates.working + 0.1, objective.states)
    assert at.exact
    assert differenced(evaluate, at, np.arange(len(at.working)), 1e-7).hessian == approx(at.hessian, abs=2e-3)


@pytest.mark.parametrize("term", ["(t | g)", "(1 | top/g)"])
def test_frequency_weights_are_copies_even_across_chunks(term):
    data = unbalanced(30).eval("w = 100 * (1 + top % 2)")
    copies = data.loc[data.index.repeat(data.w)]
    number = copies.groupby(level=0).cumcount().to_numpy()
    copies = copies.assign(g=copies.g + 100 * number, top=copies.top + 100 * number)
    weighted = jm.glmm(f"y ~ t + x + arm + {term}", data, weights="w", weight_type="frequency")
    repeated = jm.glmm(f"y ~ t + x + arm + {term}", copies)
    assert len(repeated._training("test").study.chunks) > (term == "(t | g)")
    assert weighted.llf == approx(repeated.llf, abs=1e-4)
    assert weighted.tidy().df[:4].tolist() == approx(repeated.tidy().df[:4], rel=0.01)


def test_a_level_that_only_one_chunk_has():
    data = simulated.groups(12_000, 4).eval("rare = g == 3")
    fit = jm.glmm("I(eta + sin(9 * x)) ~ x + rare + (1 | g)", data)
    assert fit.converged
    assert np.isfinite(fit.bse).all()


def test_normal_inference_on_request():
    assert np.isinf(jm.glmm("Reaction ~ Days + (1 | Subject)", SLEEP, df="normal").tidy().df).all()


def test_fixed_effects_are_compared_and_profiled_by_ml(tmp_path):
    formulas = [f"Reaction ~ {fixed} + (1 | Subject)" for fixed in ("1", "Days")]
    by_reml, by_ml = ([jm.glmm(one, SLEEP, reml=reml) for one in formulas] for reml in (None, False))
    for index, fit in enumerate(by_reml):
        fit.save(tmp_path / f"{index}.json")
    loaded = [jm.load(tmp_path / f"{index}.json") for index in range(2)]
    expected = jm.compare(*by_ml).drop(columns="note")
    for pair in (by_reml, loaded, [by_ml[0], by_reml[1]]):
        table = jm.compare(*pair)
        pd.testing.assert_frame_equal(table.drop(columns="note"), expected)
        assert table.note.iloc[1] == "p-value from F(1, 161.0); refitted by ML"
    limits = [fit.profile(["Days", "sd(Intercept)"])[["ci_low", "ci_high"]] for fit in (by_reml[1], by_ml[1])]
    assert limits[0].iloc[0].tolist() == approx(limits[1].iloc[0])
    assert (limits[0].iloc[1] > limits[1].iloc[1]).all()


@pytest.mark.parametrize("random", [" + (t | g)", " + (1 | top/g)", ""])
def test_reml_on_a_cluster(random, tmp_path):
    dd, distributed = pytest.importorskip("dask.dataframe"), pytest.importorskip("distributed")
    data, formulas = unbalanced(60), [f"y ~ {fixed}{random}" for fixed in ("t + x", "t + x + arm")]
    here = [jm.glmm(formula, data) for formula in formulas]
    with distributed.Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0") as client:
        there = [jm.glmm(formula, dd.from_pandas(data, npartitions=3), client=client) for formula in formulas]
    pd.testing.assert_frame_equal(there[1].tidy(), here[1].tidy(), rtol=2e-3)
    assert jm.compare(*there).statistic.iloc[1] == approx(jm.compare(*here).statistic.iloc[1], abs=1e-4)
    there[1].save(tmp_path / "fit.json")
