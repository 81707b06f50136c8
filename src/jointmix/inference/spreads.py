"""Intervals for standard deviations and correlations, which hold up near the ends of their range.

What a group shows is its effect plus noise. The variance of that sum is a scaled chi-square, and Fisher's z
of its correlations is normal, even when the effect's own variance is near zero. How much is noise follows
from the standard error and the number of groups.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array, Mask
from jointmix.inference.freedom import critical_values, degrees_of_freedom, values_and_left
from jointmix.models.estimates import Estimates
from jointmix.models.predictor import DISPERSION, ZEROS

# A residual SD that is known less well than from this many values is taken as a difference of variances.
_FEWEST_RESIDUALS = 5.0
# Nor is a residual correlation taken as that of fewer pairs than this.
_FEWEST_PAIRS = 3.0
# An eigenvalue of the correlations that is below this is zero.
_NO_VARIANCE = 1e-6


class Sample(NamedTuple):
    """For each quantity, how many values it is the spread of, and how many of them the mean has used."""

    size: Array
    used: Array


def _n_used(estimates: Estimates, coefficients: Array, groups: Array) -> Array:
    """How many of these numbers of groups a predictor uses, given the gradients of its coefficients."""
    # A coefficient that varies only between groups has the degrees of freedom that they have left.
    df = degrees_of_freedom(estimates, coefficients)
    used = groups - np.nanmin(df, initial=np.inf)
    if estimates.cov_shortfall is not None and np.isfinite(df).any():
        # Those have been lowered to make up for a short variance, and would count too many as used.
        size, left = values_and_left(estimates, coefficients[[np.nanargmin(df)]])
        used = np.minimum(used, size - left)
    return np.asarray(np.minimum(np.clip(used, 1, max(len(coefficients), 1)), groups - 1))


def effect_sample(estimates: Estimates, coefficients: Array, parts: Array) -> Sample:
    """For the random effects' SDs and then their correlations, from coefficients' gradients and parts."""
    counts = estimates.counts
    effects = estimates.model.effects
    repeats = counts["weighted_subjects"] / counts["subjects"] if counts["weight_type"] == "frequency" else 1
    groups = repeats * np.array([counts["groups"][level] for level in effects.levels], float)
    further = (DISPERSION, ZEROS)
    used = _n_used(estimates, coefficients[~np.isin(parts, further)], groups)
    for role in further:
        if (own := effects.roles == role).any():
            used[own] = _n_used(estimates, coefficients[parts == role], groups[own])
    one, other = np.nonzero(np.triu(effects.free, 1))
    groups = np.append(groups, groups[one])
    used = np.append(used, np.maximum(used[one], used[other]))
    # REML has already allowed for those that were used.
    return Sample(groups - used, 0 * used) if estimates.model.restriction else Sample(groups, used)


def residual_sample(count: int) -> Sample:
    return Sample(np.full(count, _FEWEST_RESIDUALS), np.zeros(count))


def are_tied(estimates: Estimates) -> Mask:
    """Which effects the fit makes an exact combination of others, as a correlation of ±1 does."""
    model = estimates.model
    factor = model.effects.factor(estimates.natural)
    present = ~model.vanished(estimates.natural)
    units = factor[present] / np.linalg.norm(factor[present], axis=1)[:, None]
    sizes, axes = np.linalg.eigh(units @ units.T)
    tied = present.copy()
    tied[present] = np.square(axes[:, sizes < _NO_VARIANCE]).sum(axis=1) > _NO_VARIANCE
    return tied


def errors_if_free(values: Array, errors: Array, sample: Sample) -> Array:
    """For the SDs of tied effects, whose own errors leave out the variance that the fit holds at zero.

    Such an SD is a regression coefficient on the other effects. Its squared error is the noise plus half
    its own square, over the number of groups, which gives the variance of what a group shows.
    """
    totals = sample.size * errors**2 + values**2 / 2
    return np.asarray(totals / (values * np.sqrt(2 * sample.size)))


def sd_limits(values: Array, errors: Array, critical: Array, sample: Sample) -> Array:
    variances = values**2
    variance_errors = 2 * values * errors
    size = np.maximum(sample.size, 2 * (variances / variance_errors) ** 2)
    totals = variance_errors * np.sqrt(size / 2)
    quantiles = special.chdtri(size - sample.used, special.ndtr(np.array([-critical, critical])))
    low, high = np.sqrt(np.maximum(variances + totals * (size / quantiles - 1), 0))
    # Allowing for the bias of maximum likelihood could lift the lower limit past the estimate.
    return np.array([np.minimum(low, values), high])


def correlation_limits(values: Array, errors: Array, critical: Array, sample: Sample) -> Array:
    # Noise shrinks a correlation r to s·r, whose error s·e is (1 - s²r²) / √size.
    scaled = errors * np.sqrt(sample.size)
    shrinkage = np.minimum(2 / (scaled + np.sqrt(scaled**2 + 4 * values**2)), 1)
    seen = shrinkage * values
    # Fisher's z has the variance of two values fewer.
    inflation = np.sqrt(sample.size / np.maximum(sample.size - sample.used - 2, 1))
    reach = critical * inflation * shrinkage * errors / (1 - seen**2)
    return np.asarray(np.clip(np.tanh(np.arctanh(seen) + np.array([-reach, reach])) / shrinkage, -1, 1))


def residual_correlation_limits(values: Array, errors: Array, level: float) -> Array:
    """Kraemer's: from ν pairs, √(ν - 1) sinh of the error in Fisher's z is nearly t on ν - 1.

    The information gives z a variance of 1 / ν, which tells ν.
    """
    z_errors = errors / (1 - values**2)
    size = np.maximum(z_errors**-2, _FEWEST_PAIRS)
    reach = z_errors * np.sqrt(size) * np.arcsinh(critical_values(level, size - 1) / np.sqrt(size - 1))
    return np.asarray(np.tanh(np.arctanh(values) + np.array([-reach, reach])))
