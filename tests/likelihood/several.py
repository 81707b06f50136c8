"""Data whose mean and dispersion both vary with two grouping factors, and their blocks."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import jointmix as jm
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Pool
from jointmix.models.blocks import Likelihood

BOTH = "x + (1 | a) + (1 | b)"
#: Of y, given the main predictor and the log of the dispersion.
DISTRIBUTIONS = {
    "gaussian": lambda eta, log: stats.norm(eta, np.exp(log)),
    "gamma": lambda eta, log: stats.gamma(np.exp(log), scale=np.exp(eta - log)),
    "negative_binomial": lambda eta, log: stats.nbinom(np.exp(log), 1 / (1 + np.exp(eta - log))),
}


def two_factors(family, nested, n_outer=12, n_inner=5, n_rows=360):
    rng = np.random.default_rng(3)
    a = np.sort(np.arange(n_rows) % n_outer)
    b = np.arange(n_rows) % n_inner + nested * a * n_inner
    x = rng.normal(size=n_rows)

    def effects(sd):
        return rng.normal(0, sd, n_outer)[a] + rng.normal(0, sd, b.max() + 1)[b]

    eta = 2 + 0.4 * x + effects(0.5)
    log = 0.2 * x + effects(0.45) + (-0.5 if family == "gaussian" else 1.2)
    return pd.DataFrame({"y": DISTRIBUTIONS[family](eta, log).rvs(random_state=rng), "x": x, "a": a, "b": b})


@cache
def laplace_fit(family, nested=False, covariance="full", mean=BOTH, dispersion=BOTH):
    return jm.glmm(
        f"y ~ {mean}",
        two_factors(family, nested),
        family=family,
        dispersion=f"~ {dispersion}",
        covariance=covariance,
        integration="laplace",
        threads=1,
    )


def objective_of(fit, at_once):
    likelihood = Likelihood(fit._estimates.model, at_once)
    return Objective.build(likelihood, Pool(1), fit._kept.study.chunks, 0, fit._estimates.natural)
