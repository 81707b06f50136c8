"""The normal distribution. Its rows are integrated in closed form, unless their SD is random."""

import math

import numpy as np
from scipy import special

from jointmix.likelihood.families.family import Family
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, if_less, load
from jointmix.likelihood.kernels.layout import auxiliary, write
from jointmix.likelihood.kernels.special import exp

# Below this log SD the density is nil, and the square of a residual would overflow.
_LEAST_LOG_SD = -150.0


def _gaussian(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    log_sd = auxiliary(cells, stride, 1)
    per_sd = exp(-if_less(log_sd, _LEAST_LOG_SD, _LEAST_LOG_SD, log_sd))
    for node in range(0, count, WIDTH):
        residual = (response - load(cells, 0, node)) * per_sd
        square = residual * residual
        slope = residual * per_sd
        in_mean = (slope, -per_sd * per_sd)
        in_log_sd = (square - 1.0, -2.0 * slope, -2.0 * square)
        write(cells, stride, node, (-log_sd - 0.5 * square, *in_mean, *in_log_sd))


GAUSSIAN = Family(
    name="gaussian",
    link="identity",
    kernel=_gaussian,
    support="finite numbers",
    supports=lambda y, size: np.isfinite(y),
    linearise=lambda y, size: y,
    mean=lambda at: at.main,
    variance=lambda mean, at: np.exp(2 * at.auxiliary[0]),
    cdf=lambda y, at: special.ndtr((y - at.main) * np.exp(-at.auxiliary[0])),
    sample=lambda rng, at: rng.normal(at.main, np.exp(at.auxiliary[0])),
    constant=lambda y, size: np.full(len(y), -math.log(2 * math.pi) / 2),
    dispersions=("sd",),
    start=lambda sd: (sd,),
    n_auxiliary=1,
    closed_form=True,
    aliases=("normal",),
)
