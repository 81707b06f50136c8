"""Every family in the table, and every model for its zeros, against `tests/distributions.py`."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from jointmix.likelihood.families import FAMILIES, find_family
from jointmix.likelihood.families.family import HURDLE, INFLATED, Predictors, n_channels
from jointmix.likelihood.families.tails import ABOVE, BELOW, EXACT, censored
from jointmix.likelihood.families.zeros import why_not_with_zeros, with_zeros
from jointmix.likelihood.kernels.families import PREDICTOR, RESPONSE, SIZE, address_of
from jointmix.likelihood.kernels.lanes import WIDTH, aligned
from jointmix.likelihood.kernels.layout import evaluate_rows
from tests.distributions import DISTRIBUTIONS, Response

WITH_ZEROS = [
    with_zeros(family, kind)
    for family in FAMILIES
    for kind in (INFLATED, HURDLE)
    if not why_not_with_zeros(family, kind) and family is find_family(family.name)
]
FAR = np.array([-1e4, -800, -150, -40, 40, 150, 800, 1e4])


def each(families):
    return pytest.mark.parametrize("family", families, ids=lambda one: f"{one.name}-{one.link}-{one.zeros}")


each_family = each([*FAMILIES, *WITH_ZEROS])
each_censored = each([family for family in FAMILIES if family.line])


def setting(family):
    y = np.array([0.0, 1, 2]) if family.discrete else np.array([0.02, 0.4, 0.93])
    y[0] *= not (family.zeros or family.name == "tweedie")
    return y, np.full(3, 2.0 if family.has_trials or family.thresholds else 1.0)


def main_predictors(family):
    if family.valid is None:
        return [-4.0, 0.3, 2.0]
    return {"log": [-4.0, -0.7, -0.3], "identity": [0.2, 0.5, 0.7], "inverse": [0.3, 1.0, 5.0]}[family.link]


def channels(density, response, size, main, auxiliary):
    """What the kernel writes, (channels, rows, WIDTH), at WIDTH values of each row's main predictor."""
    given = np.zeros((PREDICTOR + density.n_predictors, len(response)))
    given[RESPONSE], given[SIZE] = response, size
    for place, values in enumerate(auxiliary[: density.n_predictors - 1], start=PREDICTOR + 1):
        given[place] = values
    cells = aligned(n_channels(density.n_predictors), len(response), WIDTH)
    cells[0] = main
    evaluate_rows(address_of(density.kernel), given, cells, 1)
    cells[0] += density.constant(response, size)[:, None]
    return cells


def reference(family, point):
    """`point` is the main predictor and two auxiliary ones."""
    plain = DISTRIBUTIONS[family.name](family.link, 2, *point)
    return Response(plain, family.zeros, point[family.density.n_predictors - 1] if family.zeros else -np.inf)


def differences(function, point, n_predictors, step=3e-4):
    steps = step * np.eye(3)
    found = [function(point)]
    for second, other in enumerate(steps[:n_predictors]):
        found.append((function(point + other) - function(point - other)) / (2 * step))
        for one in steps[: second + 1]:
            corners = (i * j * function(point + i * one + j * other) for i in (1, -1) for j in (1, -1))
            found.append(sum(corners) / (4 * step**2))
    return np.array(found)


@each_family
def test_kernel_has_the_density_and_its_derivatives(family):
    y, size = setting(family)
    if family.thresholds:
        # The kernel takes each row's own two thresholds, so only the middle category has both.
        y = np.ones(3)
    for eta in main_predictors(family):
        point = np.array([eta / (1 + 2 * bool(family.thresholds)), 0.6, 1.4])
        expected = differences(
            lambda at: reference(family, at).log_density(y), point, family.density.n_predictors
        )
        found = channels(family.density, y, size, point[0], point[1:])[:, :, 0]
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-10, atol=1e-12)
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)
        np.testing.assert_allclose(
            family.density.values(y, size, *point[: family.density.n_predictors]), found[0]
        )


@each_family
def test_kernel_stays_finite_far_out(family):
    assert np.isfinite(channels(family.density, *setting(family), FAR, (0.6, 1.4))).all()


@each_family
def test_moments_cdf_and_sampler(family):
    y, size = setting(family)
    point = [main_predictors(family)[1], 0.6, 1.4]
    expected = reference(family, point)

    def at(n):
        main, *others = (np.full(n, value) for value in point[: family.density.n_predictors])
        return Predictors(main, np.full(n, size[0]), tuple(others))

    trials = 2 if family.has_trials else 1
    np.testing.assert_allclose(family.cdf(y, at(3)), expected.cdf(y), rtol=1e-10)
    np.testing.assert_allclose(family.mean(at(1)) * trials, expected.mean())
    if family.variance:
        np.testing.assert_allclose(family.variance(family.mean(at(1)), at(1)) * trials**2, expected.var())
    draws = family.sample(np.random.default_rng(0), at(40_000))
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), expected.cdf(y), atol=0.01)


@each_family
def test_it_travels_to_another_process(family):
    assert pickle.loads(pickle.dumps(family)).density.kernel == family.density.kernel


def log_tails(family, y, point):
    plain = DISTRIBUTIONS[family.name](family.link, 1, *point)
    return np.array([plain.logcdf(y[0]), plain.logpdf(y[1]), plain.logsf(y[2])])


@each_censored
@pytest.mark.parametrize("limit", [0.05, 0.4, 0.93])
def test_a_censored_row_has_its_tail_and_the_derivatives_of_that(family, limit):
    y, sides = np.full(3, limit), np.array([BELOW, EXACT, ABOVE])
    for eta in main_predictors(family):
        point = np.array([eta, 0.6, 1.4])
        expected = differences(lambda at: log_tails(family, y, at), point, family.density.n_predictors)
        found = channels(censored(family), y, sides, eta, point[1:])[:, :, 0]
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert np.isfinite(channels(censored(family), y, sides, FAR, (0.6, 1.4))).all()


@pytest.mark.parametrize("name", ["gamma", "beta", "student_t"])
@settings(max_examples=150, deadline=None, derandomize=True)
@given(share=st.floats(1e-6, 1 - 1e-6), eta=st.floats(-2, 2), spread=st.floats(0, 1), log_df=st.floats(0, 8))
def test_tails_hold_for_any_shape(name, share, eta, spread, log_df):
    family = find_family(name)
    low, high = {"gamma": (-2, 12), "beta": (1, 12), "student_t": (-6, 6)}[name]
    point = [eta, low + spread * (high - low), log_df]
    y = np.full(
        3,
        np.clip(
            DISTRIBUTIONS[name](family.link, 1, *point).ppf(share), -1e9, 1 - 1e-9 if name == "beta" else 1e9
        ),
    )
    found = channels(censored(family), y, np.array([BELOW, EXACT, ABOVE]), eta, point[1:])[0, :, 0]
    np.testing.assert_allclose(found, log_tails(family, y, point), rtol=2e-6, atol=2e-6)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(log_y=st.floats(-6, 2), shift=st.floats(-1, 1), log_phi=st.floats(-2.5, 3), logit=st.floats(-3.5, 3))
def test_tweedies_series_holds_for_few_terms_and_for_many(log_y, shift, log_phi, logit):
    family, y = find_family("tweedie"), np.exp([log_y])
    power, mean = 1 + special.expit(logit), np.exp(log_y + shift)
    numbers = np.arange(1, 900)
    rate = mean ** (2 - power) / (np.exp(log_phi) * (2 - power))
    shape = (2 - power) / (power - 1)
    scale = mean / (rate * shape)
    chances = stats.poisson.logpmf(numbers, rate)
    density = special.logsumexp(chances + stats.gamma.logpdf(y, numbers * shape, scale=scale))
    cdf = np.exp(-rate) + np.exp(chances) @ stats.gamma.cdf(y, numbers * shape, scale=scale)
    found = channels(family.density, y, np.ones(1), log_y + shift, (log_phi, logit))[0, 0, 0]
    at = Predictors(np.array([log_y + shift]), np.ones(1), (np.array([log_phi]), np.array([logit])))
    np.testing.assert_allclose(found, density, rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(family.cdf(y, at), cdf, atol=1e-9)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_beyond_its_range_a_probability_is_bent_as_the_manual_says(link):
    family = find_family("binomial", link)
    eta = np.array([-0.002, -0.0005, 0.0, 0.0005, 0.002, 0.9985, 0.9995, 1.002])
    eta = eta[:5] if link == "log" else eta
    expected = DISTRIBUTIONS["binomial"](link, 1, eta, 0, 0).mean()
    np.testing.assert_allclose(family.mean(Predictors(eta, np.ones(len(eta)))), expected, rtol=1e-10)
    both = channels(family.density, np.array([0.0, 1.0]), np.ones(2), np.resize(eta, WIDTH), ())[0]
    np.testing.assert_allclose(np.exp(both).sum(axis=0), 1, rtol=1e-12)
