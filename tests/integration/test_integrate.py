import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import jointmix as jm

#: The true error may exceed the reported one by at most this factor.
FACTOR = 3


def binary(successes, failures):
    return lambda b: successes * special.log_expit(b[:, 0]) + failures * special.log_expit(-b[:, 0])


def by_quad(log_f, mean, sd):
    def density(b):
        return np.exp(log_f(np.array([[b]]))[0]) * stats.norm.pdf(b, mean, sd)

    return np.log(
        integrate.quad(
            density, mean - 12 * sd, mean + 12 * sd, points=[0], epsabs=0, epsrel=1e-12, limit=500
        )[0]
    )


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 1000))
def test_any_factor_gives_the_moment_generating_function(dimension, columns, seed):
    rng = np.random.default_rng(seed)
    factor, mean, t = (
        rng.normal(size=(dimension, columns)),
        rng.normal(size=dimension),
        rng.normal(size=dimension),
    )
    prior = jm.Normal(mean, factor=factor)
    assert prior.rank == min(dimension, columns)
    found = jm.integrate(lambda b: b @ t, prior, integration="adaptive", nodes=3)
    assert found.log_value == pytest.approx(t @ mean + np.square(t @ factor).sum() / 2, abs=1e-7)
    assert found.weights @ found.nodes == pytest.approx(mean + prior.cov @ t, abs=1e-5)


@given(
    st.integers(0, 6),
    st.integers(0, 6),
    st.floats(-2, 2),
    st.floats(0.2, 9),
    st.sampled_from([1e-2, 1e-4, 1e-8]),
)
def test_auto_meets_its_tolerance_and_does_not_understate_its_error(successes, failures, mean, sd, tolerance):
    found = jm.integrate(binary(successes, failures), jm.Normal(mean, sd=sd), tolerance=tolerance)
    assert found.error <= tolerance
    assert (
        abs(found.log_value - by_quad(binary(successes, failures), mean, sd)) <= FACTOR * found.error + 1e-11
    )


@pytest.mark.parametrize(
    ("rule", "nodes"),
    [("laplace", None), ("adaptive", 3), ("gauss-hermite", 5), ("qmc", 256), ("monte-carlo", 1000)],
)
def test_each_rule_reports_an_error_of_the_right_size(rule, nodes):
    found = jm.integrate(binary(4, 0), jm.Normal(0, sd=2), integration=rule, nodes=nodes)
    assert abs(found.log_value - by_quad(binary(4, 0), 0, 2)) <= 1.001 * found.error < 0.3


def test_a_second_mode_is_found():
    found = jm.integrate(
        lambda b: np.logaddexp(*(stats.norm.logpdf(b[:, 0], at, 0.02) for at in (-1.5, 2))),
        jm.Normal(0, sd=1),
    )
    assert found.value == pytest.approx(stats.norm.pdf([-1.5, 2], scale=np.hypot(1, 0.02)).sum(), rel=1e-7)


def test_a_jump_is_integrated_with_a_warning():
    with pytest.warns(jm.FitWarning, match="jump"):
        found = jm.integrate(lambda b: np.where(b[:, 0] > 1, 0, -np.inf), jm.Normal(0, sd=1))
    assert found.value == pytest.approx(stats.norm.sf(1), rel=0.01)


def test_many_dimensions_are_sampled():
    found = jm.integrate(
        lambda b: special.log_expit(b).sum(axis=1), jm.Normal(np.zeros(8), sd=1), tolerance=1e-3
    )
    assert found.method == "qmc"
    assert found.log_value == pytest.approx(8 * np.log(0.5), abs=1e-3)


def test_density_and_coordinates():
    prior = jm.Normal([1, -2], cov=[[4e8, 1], [1, 1e-8]])
    assert prior.rank == 2
    b = prior.to_effects([[0.3, -1.0], [2.0, 0.1]])
    assert prior.to_standard(b) == pytest.approx(np.array([[0.3, -1.0], [2.0, 0.1]]))
    assert prior.logpdf(b)[0] == pytest.approx(stats.norm.logpdf([0.3, -1]).sum() - np.log(3) / 2)


def test_a_singular_normal_has_no_density():
    prior = jm.Normal([0, 0], cov=[[1, 1], [1, 1]])
    with pytest.raises(ValueError, match="singular"):
        prior.logpdf([0, 0])
    with pytest.raises(ValueError, match="support"):
        prior.to_standard([1, 0])
    assert jm.integrate(lambda b: b[:, 0], jm.Normal(2, sd=0)).log_value == 2


def test_plug_ins_differ_from_the_integral_as_jensen_says():
    found = jm.shared_effect(
        lambda b: stats.norm.logpdf(1, b[:, 0]), lambda b: 2 * b[:, 0], jm.Normal(0, sd=1)
    )
    ratios = np.array([found.integrated, found.plugin_mean, found.plugin_mode]) / found.marker_density
    assert ratios == pytest.approx(np.exp([2, 1, 1]), rel=1e-6)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: jm.Normal(0), "exactly one"),
        (lambda: jm.Normal([0, 0, 0], cov=np.eye(2)), "mean"),
        (lambda: jm.Normal([0, 0], cov=[[1, 2], [2, 1]]), "negative"),
        (lambda: jm.Discrete([0, 1], [0.5, 0.6]), "add up"),
        (lambda: jm.integrate(lambda b: b.sum(), jm.Normal(0, sd=1)), "shape"),
        (lambda: jm.integrate(lambda b: b[:, 0] * np.nan, jm.Normal(0, sd=1)), "nan"),
        (
            lambda: jm.integrate(lambda b: b[:, 0], jm.Normal(np.zeros(10), sd=1), nodes=50),
            "97,656,250,000,000,000 nodes",
        ),
        (lambda: jm.integrate(lambda b: b[:, 0], jm.Normal(0, sd=1), integration="laplce"), "laplace"),
    ],
)
def test_mistakes_are_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def test_finding_nothing_is_not_an_exact_zero():
    with pytest.warns(jm.FitWarning, match="narrow peak"):
        found = jm.integrate(lambda b: np.where(abs(b[:, 0] - 0.5) < 1e-9, 0, -np.inf), jm.Normal(0, sd=1))
    assert found.error == np.inf
