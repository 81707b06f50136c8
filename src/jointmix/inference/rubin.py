"""Rubin's rules for estimates from multiply imputed data. The first axis runs over the imputations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.inference.freedom import FTest, f_test, scale_and_df
from jointmix.models.estimates import Estimates

# Li, Raghunathan and Rubin's first formula needs more between-imputation degrees of freedom than this.
_FEWEST_BETWEEN = 4
# More degrees of freedom than this come from estimates that differ only by rounding.
_AS_INFINITE = 1e12


class Combined(NamedTuple):
    values: Array
    cov: Array
    df: Array
    #: The share of each variance that is due to the missing data.
    missing_share: Array


def _between(values: Array) -> Array:
    """The covariance that imputation adds to the mean of these."""
    count = len(values)
    deviations = values - values.mean(axis=0)
    return np.asarray((1 + 1 / count) * deviations.T @ deviations / (count - 1))


def _with_finite_sample(large_sample: Array, complete: Array, missing_share: Array) -> Array:
    """Barnard and Rubin's degrees of freedom."""
    observed = (1 - 2 / (complete + 3)) * complete * (1 - missing_share)
    df = 1 / (1 / large_sample + 1 / observed)
    return np.where(df > _AS_INFINITE, np.inf, df)


def combine(values: Array, covs: Array, df: Array) -> Combined:
    with np.errstate(divide="ignore", invalid="ignore"):
        between = _between(values)
        total = covs.mean(axis=0) + between
        share = between.diagonal() / total.diagonal()
        pooled_df = _with_finite_sample((len(values) - 1) / share**2, df.mean(axis=0), share)
    return Combined(values.mean(axis=0), total, pooled_df, share)


def pooled_test(parts: Sequence[tuple[Estimates, Array, Array]]) -> FTest:
    """The D1 test, from each fit's values and their gradients. For one value it is the square of t."""
    complete = np.mean([f_test(*part).df_den for part in parts])
    values = np.array([own for _, own, _ in parts])
    within = np.mean([gradients @ estimates.cov @ gradients.T for estimates, _, gradients in parts], axis=0)
    mean = values.mean(axis=0)
    count = values.shape[1]
    increase = np.trace(np.linalg.solve(within, _between(values))) / count
    f_value = float(mean @ np.linalg.solve(within, mean) / (count * (1 + increase)))
    f_value *= float(np.mean([scale_and_df(estimates, gradients)[0] for estimates, _, gradients in parts]))
    freedom = count * (len(parts) - 1)
    with np.errstate(divide="ignore"):
        if count > 1 and freedom > _FEWEST_BETWEEN:
            large_sample = 4 + (freedom - 4) * (1 + (1 - 2 / freedom) / increase) ** 2
        else:
            large_sample = freedom * (1 + 1 / count) * (1 + 1 / increase) ** 2 / 2
        df = float(_with_finite_sample(large_sample, np.asarray(complete), increase / (1 + increase)))
    tail = special.chdtrc(count, count * f_value) if np.isinf(df) else special.fdtrc(count, df, f_value)
    return FTest(f_value, count, df, float(tail))
