"""The standard error of a marginal mean, against a numerical delta method."""

from dataclasses import replace

import numpy as np
import pytest

import jointmix as jm
from tests.likelihood.test_own_families import gumbel
from tests.models.test_every_response import CASES, Case, glmm_fit, study

GRID = {"time": [0, 6]}


def assert_delta_method(fit, **options):
    estimates = fit._estimates
    variances, axes = np.linalg.eigh(estimates.cov)

    def means(step):
        working = estimates.working + step
        moved = type(fit)(replace(estimates, working=working), fit._kept)
        return moved.marginal_means(GRID, **options)["mean"].to_numpy()

    steps = 1e-3 * (axes * np.sqrt(np.maximum(variances, 0))).T
    slopes = [(means(step) - means(-step)) / 2e-3 for step in steps]
    found = fit.marginal_means(GRID, **options).std_error
    np.testing.assert_allclose(found, np.linalg.norm(slopes, axis=0), rtol=0.01)


@pytest.mark.parametrize("case", [case for case in CASES if not case.limits], ids=str)
def test_every_family_and_link(case):
    assert_delta_method(glmm_fit(case))


@pytest.mark.parametrize("options", [{}, {"scale": "link"}, {"level": "zero"}, {"over": "balanced"}], ids=str)
def test_a_predictor_in_the_units_of_the_response(options):
    data = study(Case("gamma", "inverse"))
    assert_delta_method(jm.glmm("I(100 * y) ~ x + time + (1 | id)", data, "gamma", link="inverse"), **options)


def test_an_own_family_in_the_units_of_the_response():
    data = study(Case("gaussian", "identity"))
    assert_delta_method(jm.glmm("I(100 * y) ~ time", data, jm.Family("gumbel", gumbel)))
