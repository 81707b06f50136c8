"""A random dispersion with several grouping factors: by Laplace's method, and by nested quadrature."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special

import jointmix as jm
from jointmix.likelihood import expansion
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.sparse import Precision, Structure
from tests.likelihood.several import BOTH, DISTRIBUTIONS, laplace_fit, objective_of, two_factors
from tests.likelihood.test_derivatives import differences, nearby
from tests.likelihood.test_sparse import unconnected_parts

APART = {"mean": "x + (1 | a)", "dispersion": "x + (1 | b)"}
#: From glmmTMB 1.1.14: the log-likelihood, and the standard error of the dispersion's slope.
GLMMTMB = [
    ("gaussian", False, {}, -446.66634, 0.042283),
    ("gaussian", False, APART, -541.99602, 0.038416),
    ("gaussian", True, APART, -429.83320, 0.042818),
    ("gamma", False, {}, -929.26259, 0.078747),
    ("gamma", False, APART, -982.62471, 0.073325),
    ("gamma", True, APART, -1089.43153, 0.082385),
    ("negative_binomial", False, {}, -1019.69695, 0.126307),
    ("negative_binomial", False, APART, -1044.72246, 0.110344),
    ("negative_binomial", True, APART, -1141.18003, 0.104559),
]


@pytest.mark.parametrize(("family", "nested", "formulas", "llf", "error"), GLMMTMB)
def test_laplace_agrees_with_glmmtmb(family, nested, formulas, llf, error):
    fit = laplace_fit(family, nested, "separate", **formulas)
    assert fit.converged
    assert fit.llf == pytest.approx(llf, abs=1e-4)
    assert fit.bse["dispersion: x"] == pytest.approx(error, rel=2e-3)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_laplace_has_its_own_score(family):
    fit = laplace_fit(family)
    objective = objective_of(fit, at_once=True)
    at, directions, slopes, _ = differences(objective, Scheme(), objective.states, nearby(fit))
    np.testing.assert_allclose(directions @ at.gradient, slopes, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_laplace_has_a_fair_guess_of_its_hessian(family):
    fit = laplace_fit(family, False, "separate")
    objective = objective_of(fit, at_once=True)
    guess = objective.evaluate(fit._estimates.working, Scheme(), objective.states).hessian
    ratios = guess.diagonal() / fit._kept.hessian.diagonal()
    np.testing.assert_allclose(ratios, 1, atol=0.25)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("unit", [1e-5, 1e6])
def test_laplace_does_not_depend_on_the_units(family, unit):
    data = two_factors("gaussian", nested=False)
    plain, scaled = (
        jm.glmm(f"y ~ {BOTH}", one, family=family, dispersion="~ (1 | a)", threads=1)
        for one in (data, data.assign(y=unit * data.y))
    )
    assert scaled.llf == pytest.approx(plain.llf - len(data) * np.log(unit), abs=1e-5)
    assert scaled.bse["x"] == pytest.approx(unit * plain.bse["x"], rel=1e-3)
    assert scaled.integration.next_term == pytest.approx(plain.integration.next_term, rel=1e-2)


@given(st.lists(st.sampled_from([1, 3, 30]), min_size=1, max_size=3), st.integers(1, 3))
def test_weights_in_blocks_give_the_dense_precision_and_its_draws(n_items, n_random):
    rng = np.random.default_rng(n_items)
    structure = Structure([np.repeat(codes, n_random) for codes in unconnected_parts(rng, n_items)], [2, 1])
    loadings = rng.normal(0, 0.3, structure.index.shape)
    weights = rng.normal(0, 0.2, (len(loadings) // n_random, n_random, n_random))
    weights += weights.transpose(0, 2, 1) + 0.3 * np.eye(n_random)
    design = np.zeros((len(loadings), structure.n_effects))
    np.put_along_axis(design, structure.index, loadings, axis=1)
    cov = np.linalg.inv(np.eye(structure.n_effects) + design.T @ linalg.block_diag(*weights) @ design)
    precision = Precision(structure, loadings, weights)
    np.testing.assert_allclose(precision.solve(np.eye(len(cov))), cov, atol=1e-10)
    root = precision.coloured(np.eye(len(cov)))
    np.testing.assert_allclose(root @ root.T, cov, atol=1e-9)


class Sampled:
    """One term's posterior by importance sampling, with SciPy's densities and the reported estimates."""

    def __init__(self, fit, family, rows, count=60_000):
        params = fit.params
        self.codes = [np.unique(rows[name], return_inverse=True)[1] for name in "ab"]
        self.sizes = [codes.max() + 1 for codes in self.codes]
        self.roots = [self._root(params, name) for name in "ab"]
        x = rows.x.to_numpy()
        self._fixed = [params[f"{part}Intercept"] + params[f"{part}x"] * x for part in ("", "dispersion: ")]
        rng = np.random.default_rng(0)
        mean = np.zeros(2 * sum(self.sizes))
        root = np.eye(len(mean))
        # The proposal creeps up on the posterior, as the likelihood's power rises to one.
        for power in (0.01, 0.03, 0.1, 0.3, 0.6, 1.0, 1.0, None):
            noise = rng.standard_normal((count if power is None else 4000, len(mean)))
            self.z = mean + noise @ root.T
            distribution = DISTRIBUTIONS[family](*self.predictors(self.effects(self.z)))
            log_density = distribution.logpmf if family == "negative_binomial" else distribution.logpdf
            logs = (power or 1) * log_density(rows.y.to_numpy()).sum(axis=1)
            logs += ((noise**2).sum(axis=1) - (self.z**2).sum(axis=1)) / 2 + np.log(root.diagonal()).sum()
            self.weights = special.softmax(logs)
            mean = self.weights @ self.z
            root = 1.15 * np.linalg.cholesky(np.cov(self.z.T, aweights=self.weights))
        self.log_integral = special.logsumexp(logs) - np.log(count)

    @staticmethod
    def _root(params, name):
        one, other = params[f"sd({name}: Intercept)"], params[f"sd({name}: dispersion: Intercept)"]
        (correlation,) = params.filter(like=f"cor({name}:")
        return np.array([[one, 0], [other * correlation, other * np.sqrt(1 - correlation**2)]])

    def effects(self, z):
        """By level: (draws, groups, effects)."""
        parts = np.split(z.reshape(len(z), -1, 2), self.sizes[:1], axis=1)
        return [part @ root.T for part, root in zip(parts, self.roots, strict=True)]

    def predictors(self, effects):
        shifts = sum(one[:, codes] for one, codes in zip(effects, self.codes, strict=True))
        return [fixed + shifts[:, :, place] for place, fixed in enumerate(self._fixed)]

    def moments(self, values):
        mean = self.weights @ values
        return mean, np.sqrt(self.weights @ (values - mean) ** 2)


@cache
def nested_fit(family):
    data = two_factors(family, nested=True, n_outer=10, n_inner=3, n_rows=240)
    fit = jm.glmm(f"y ~ {BOTH}", data, family=family, dispersion=f"~ {BOTH}", tolerance=0.05, threads=1)
    return fit, data[data.a == 0]


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_nested_quadrature_and_what_follows_from_it_agree_with_brute_force(family):
    fit, rows = nested_fit(family)
    assert fit.converged
    assert fit.integration.ok
    brute = Sampled(fit, family, rows)
    objective = objective_of(fit, at_once=False)
    block = objective.blocks[0]
    at = objective.evaluate(fit._estimates.working, Scheme(), objective.states, bump=1)
    assert at.value == pytest.approx(fit.llf, abs=0.01)
    assert at.states[0].values[0] == pytest.approx(brute.log_integral, abs=0.02)

    for name, effects in zip("ab", brute.effects(brute.z), strict=True):
        mean = np.tensordot(brute.weights, effects, 1)
        np.testing.assert_allclose(fit.ranef().loc[name].to_numpy()[: len(mean), :2], mean, atol=0.01)
    eta, _ = brute.predictors(brute.effects(brute.z))
    fitted = brute.weights @ (eta if family == "gaussian" else np.exp(eta))
    np.testing.assert_allclose(np.ravel(fit.predict(rows, level="subject")), fitted, rtol=0.015, atol=0.01)

    assert_draws_are_like_the_posterior(fit, block, at.states[0], brute)


def assert_draws_are_like_the_posterior(fit, block, state, brute):
    model, natural = fit._estimates.model, fit._estimates.natural
    draws = block.draws(natural, Scheme(), state, np.random.default_rng(0), 1000).by_level
    factor = model.effects.factor(natural)
    by_name = {
        level.name: z.transpose(1, 0, 2) @ factor[np.ix_(level.effects, level.effects)].T
        for level, z in zip(model.levels, draws, strict=True)
    }
    effects = [by_name[name] for name in "ab"]
    for drawn, sampled in zip(
        brute.predictors(effects), brute.predictors(brute.effects(brute.z)), strict=True
    ):
        mean, sd = brute.moments(sampled)
        assert (np.abs(drawn.mean(axis=0) - mean) < 0.15 * sd).all()
        np.testing.assert_allclose(drawn.std(axis=0), sd, rtol=0.1)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_crossed_draws_clouds_and_next_term_agree_with_brute_force(family):
    data = two_factors(family, nested=False, n_outer=4, n_inner=3, n_rows=120)
    default, fit = (
        jm.glmm(f"y ~ {BOTH}", data, family=family, dispersion=f"~ {BOTH}", integration=rule, threads=1)
        for rule in ("auto", "laplace")
    )
    assert default.llf == pytest.approx(Sampled(default, family, data).log_integral, abs=0.01)
    brute = Sampled(fit, family, data, count=20_000)
    objective = objective_of(fit, at_once=True)
    block, state, natural = objective.blocks[0], objective.states[0], fit._estimates.natural
    error = brute.log_integral - fit.llf
    assert expansion.next_term(block._mode(natural, state), 4000) == pytest.approx(error, rel=0.2)

    model = fit._estimates.model
    assert_draws_are_like_the_posterior(fit, block, state, brute)

    (chunk,) = fit._kept.study.chunks
    submodel = model.submodels[0]
    loadings = submodel.loadings(submodel.observe(chunk, 0).designs, model.effects.factor(natural))
    groups = [labels.codes for labels in model.groups(chunk).values()]
    (cloud,) = block.row_clouds(natural, Scheme(), state, groups, loadings)
    for place, sampled in enumerate(brute.predictors(brute.effects(brute.z))):
        np.testing.assert_allclose(np.sqrt(cloud.cov[:, place, place]), brute.moments(sampled)[1], rtol=0.12)


@pytest.mark.parametrize("nested", [False, True])
def test_residuals_checks_and_simulations_follow_each_groups_dispersion(nested):
    data = two_factors("gaussian", nested, n_rows=1200)
    fit = jm.glmm(f"y ~ {BOTH}", data, dispersion=f"~ {BOTH}", threads=1)

    def unevenness(values):
        return np.log(values.groupby(data.a.to_numpy()).std()).std()

    raw = unevenness(fit.residuals("subject").residual)
    for kind in ("pearson", "quantile"):
        residuals = fit.residuals(kind).residual
        assert residuals.std() == pytest.approx(1, abs=0.06)
        assert unevenness(residuals) < raw / 4
    assert fit.check_model()["p_value"].min() > 0.01

    again = jm.glmm(f"y ~ {BOTH}", fit.simulate(seed=1), dispersion=f"~ {BOTH}", threads=1)
    for name in ("sd(a: dispersion: Intercept)", "sd(b: dispersion: Intercept)"):
        assert abs(again.params[name] - fit.params[name]) < 3 * fit.bse[name]
