"""The score and the information against finite differences, away from the maximum."""

import numpy as np
import pytest

import jointmix as jm
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Pool
from jointmix.integration.ladder import Request
from jointmix.likelihood.scheme import Scheme
from tests import simulated
from tests.support import GLMM_KINDS, JOINT_KINDS, cohort_fit, fit_of


def differences(objective, scheme, states, working):
    """The evaluation; and along three directions, the differences of the value and of the gradient."""
    directions = np.random.default_rng(1).normal(size=(3, len(working))) / np.sqrt(len(working))
    pairs = [
        [objective.evaluate(working + sign * 1e-4 * step, scheme, states) for sign in (1, -1)]
        for step in directions
    ]
    slopes, bends = (
        np.array([(getattr(up, part) - getattr(down, part)) / 2e-4 for up, down in pairs])
        for part in ("value", "gradient")
    )
    return objective.evaluate(working, scheme, states), directions, slopes, bends


def nearby(fit):
    working = fit._estimates.working
    return working + np.random.default_rng(0).normal(0, 0.03, len(working))


@pytest.mark.parametrize("kind", GLMM_KINDS + JOINT_KINDS)
def test_score_and_information(kind):
    objective, working = fit_of(kind)._kept.objective, nearby(fit_of(kind))
    states = objective.choose_rungs(working, objective.states, Scheme(), 1e-9)[0]
    at, directions, slopes, bends = differences(objective, Scheme(), states, working)
    np.testing.assert_allclose(directions @ at.gradient, slopes, atol=1e-4, rtol=1e-5)
    if at.exact:
        np.testing.assert_allclose(directions @ at.hessian, bends, atol=1e-5 * np.abs(bends).max())


@pytest.mark.parametrize(
    "kind", ["logit", "beta", "ordinal", "inflated_negative_binomial", "weibull", "interval", "everything"]
)
@pytest.mark.parametrize("nodes", [1, 2, 3])
def test_a_coarse_rule_has_the_score_of_its_own_value(kind, nodes):
    objective = fit_of(kind)._kept.objective
    at, directions, slopes, _ = differences(
        objective, Scheme(Request(nodes=nodes)), objective.states, nearby(fit_of(kind))
    )
    np.testing.assert_allclose(directions @ at.gradient, slopes, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("association", [1, 0])
def test_the_reduced_integral_equals_the_full_grid(association):
    markers = [simulated.MARKER, "y2 ~ time + (time | id)"]
    fit = cohort_fit(simulated.cohort(60, 1, markers=2), markers=markers, event="Surv(exit, status) ~ x")
    model, working = fit._estimates.model, nearby(fit)
    links = model.hazards[0].linking.indices
    working[-2:] *= association
    assert (model.parameters.at(working).natural[links] != 0).all() == association
    reduced, full = (
        Objective.build(fit._kept.likelihood, Pool(1), fit._kept.study.chunks, 1, fit._estimates.natural)
        for _ in range(2)
    )
    assert reduced.rank == 2
    full.blocks[0].rank = 4
    one, other = (
        objective.evaluate(working, Scheme(), objective.states, bump=3) for objective in (reduced, full)
    )
    assert one.value == pytest.approx(other.value, abs=1e-6)
    np.testing.assert_allclose(one.gradient, other.gradient, atol=1e-5)
    np.testing.assert_allclose(one.hessian, other.hessian, atol=1e-3)


def test_laplace_has_its_own_score_with_hidden_directions_and_an_interval():
    objective = fit_of("inspected")._kept.objective
    at, directions, slopes, _ = differences(
        objective, Scheme(Request("laplace")), objective.states, nearby(fit_of("inspected"))
    )
    np.testing.assert_allclose(directions @ at.gradient, slopes, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("reml", [False, True])
def test_a_crossed_gaussian_guess_is_exact_for_fixed_effects_and_close_for_variances(reml):
    data, rng = simulated.groups(1500, 6, seed=1), np.random.default_rng(2)
    item = rng.integers(0, 300, len(data))
    data = data.assign(item=item, y=data.eta + rng.normal(size=300)[item] + rng.normal(size=len(data)))
    fit = jm.glmm("y ~ t + x + (t | g) + (1 | item)", data, reml=reml)
    objective, hessian = fit._kept.objective, fit._kept.hessian
    guess = objective.evaluate(fit._estimates.working, Scheme(Request("laplace")), objective.states).hessian
    sizes = np.sqrt(-hessian.diagonal())
    misses = np.abs(guess - hessian) / sizes / sizes[:, None]
    assert misses[:3].max() < 1e-4
    assert misses.max() < 0.05
