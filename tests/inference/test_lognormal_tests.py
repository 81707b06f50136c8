"""A lognormal model is fitted by maximum likelihood, so its tests must allow for short variances."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g/half)"])
@pytest.mark.parametrize("dispersion", [None, "~ 1"])
def test_a_balanced_trial_has_the_interval_of_the_t_test_of_its_groups(terms, dispersion):
    rng = np.random.default_rng(0)
    half = np.repeat(np.arange(12), 10)
    logs = rng.normal(rng.normal(0, 2, 6)[half // 2] + rng.normal(0, 0.5, 12)[half], 0.3)
    table = pd.DataFrame({"g": half // 2, "half": half, "arm": half // 2 % 2, "y": np.exp(logs)})
    fit = jm.glmm(f"y ~ arm + {terms}", table, "lognormal", dispersion=dispersion)
    means = logs.reshape(6, -1).mean(axis=1)
    exact = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    assert fit.conf_int().loc["arm"].tolist() == pytest.approx(list(exact), rel=0.01)


def test_without_groups_it_has_the_interval_of_the_t_test():
    logs = np.random.default_rng(0).normal(size=8)
    fit = jm.glmm("y ~ arm", pd.DataFrame({"arm": np.arange(8) % 2, "y": np.exp(logs)}), "lognormal")
    exact = stats.ttest_ind(logs[1::2], logs[::2]).confidence_interval()
    assert fit.conf_int().loc["arm"].tolist() == pytest.approx(list(exact), rel=0.01)
