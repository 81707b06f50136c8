"""Every family in the table must have a SciPy distribution here."""

import numpy as np
import pytest
from scipy import special, stats

from jointmix.likelihood.families import FAMILIES
from jointmix.likelihood.families.family import Predictors, n_channels
from jointmix.likelihood.kernels.families import PREDICTOR, RESPONSE, SIZE, address_of
from jointmix.likelihood.kernels.lanes import WIDTH, aligned
from jointmix.likelihood.kernels.layout import evaluate_rows

LINKS = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}
DISTRIBUTIONS = {
    "gaussian": lambda link, eta, a, b: stats.norm(eta, np.exp(a)),
    "binomial": lambda link, eta, a, b: stats.binom(2, LINKS[link](eta)),
    "poisson": lambda link, eta, a, b: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda link, eta, a, b: stats.nbinom(np.exp(a), special.expit(a - eta)),
    "gamma": lambda link, eta, a, b: stats.gamma(np.exp(a), scale=np.exp(eta - a)),
    "beta": lambda link, eta, a, b: stats.beta(
        np.exp(a) * special.expit(eta), np.exp(a) * special.expit(-eta)
    ),
    "ordinal": lambda link, eta, a, b: stats.rv_discrete(
        values=([0, 1, 2], np.diff(special.expit([-np.inf, a - eta, b - eta, np.inf])))
    )(),
    "student_t": lambda link, eta, a, b: stats.t(np.exp(b), eta, np.exp(a)),
}
each_family = pytest.mark.parametrize(
    "family", FAMILIES, ids=lambda one: f"{one.name}-{one.link}-{one.zero_inflated}"
)


def setting(family):
    y = np.array([0.0, 1, 2]) if family.discrete else np.array([0.02, 0.4, 0.93])
    return y, np.full(3, 2.0 if family.name in ("binomial", "ordinal") else 1.0)


def channels(family, response, size, main, auxiliary):
    """What the kernel writes, (channels, rows, WIDTH), at WIDTH values of each row's main predictor."""
    given = np.zeros((PREDICTOR + 1 + family.n_auxiliary, len(response)))
    given[RESPONSE], given[SIZE] = response, size
    for place, values in enumerate(auxiliary, start=PREDICTOR + 1):
        given[place] = values
    cells = aligned(n_channels(1 + family.n_auxiliary), len(response), WIDTH)
    cells[0] = main
    evaluate_rows(address_of(family.kernel), given, cells, 1)
    return cells


def log_density(family, y, point):
    """`point` is the main predictor and two auxiliary ones."""
    distribution = DISTRIBUTIONS[family.name](family.link, *point)
    density = distribution.pmf(y) if family.discrete else distribution.pdf(y)
    extra = special.expit(point[family.n_auxiliary]) * family.zero_inflated
    return np.log((1 - extra) * density + extra * (y == 0))


@each_family
@pytest.mark.parametrize("eta", [-4.0, 0.3, 2.0])
def test_kernel_has_the_density_and_its_derivatives(family, eta):
    (y, size), point, steps = setting(family), np.array([eta, 0.6, 1.4]), 1e-3 * np.eye(3)
    auxiliary = point[1 : 1 + family.n_auxiliary, None] * np.ones(3)
    if family.name == "ordinal":
        # The kernel takes each row's own two thresholds, so only the middle category has both.
        y = np.ones(3)
    expected = [log_density(family, y, point) - family.constant(y, size)]
    for second, other in enumerate(steps[: 1 + family.n_auxiliary]):
        expected.append(
            (log_density(family, y, point + other) - log_density(family, y, point - other)) / 2e-3
        )
        for one in steps[: second + 1]:
            corners = (
                i * j * log_density(family, y, point + i * one + j * other) for i in (1, -1) for j in (1, -1)
            )
            expected.append(sum(corners) / 4e-6)
    found = channels(family, y, size, np.full((3, 1), eta), tuple(auxiliary))[:, :, 0]
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


@each_family
def test_kernel_stays_finite_far_out(family):
    (y, size), far = setting(family), np.array([-1e4, -800, -150, -40, 40, 150, 800, 1e4])
    assert np.isfinite(
        channels(family, y, size, far, (np.full(3, 0.6), np.full(3, 1.4))[: family.n_auxiliary])
    ).all()


@each_family
def test_mean_cdf_and_sampler(family):
    (y, size), point, count = setting(family), [0.3, 0.6, 1.4], 40_000
    distribution, extra = (
        DISTRIBUTIONS[family.name](family.link, *point),
        special.expit(point[family.n_auxiliary]) * family.zero_inflated,
    )

    def at(n):
        return Predictors(
            np.full(n, 0.3),
            np.full(n, size[0]),
            tuple(np.full(n, value) for value in point[1 : 1 + family.n_auxiliary]),
        )

    cdf = extra + (1 - extra) * distribution.cdf(y)
    np.testing.assert_allclose(family.cdf(y, at(3)), cdf, rtol=1e-10)
    np.testing.assert_allclose(
        family.mean(at(1)) * (2 if family.name == "binomial" else 1), (1 - extra) * distribution.mean()
    )
    np.testing.assert_allclose(
        (family.sample(np.random.default_rng(0), at(count))[:, None] <= y).mean(axis=0), cdf, atol=0.01
    )
