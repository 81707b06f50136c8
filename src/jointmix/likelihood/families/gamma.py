"""Positive responses with a log link; the variance is mean² / shape."""

import numpy as np
from scipy import special

from jointmix.likelihood.families.family import Family
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, load, spread
from jointmix.likelihood.kernels.layout import auxiliary, write
from jointmix.likelihood.kernels.special import bounded_log_shape, exp, gamma_functions, log


def _gamma(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    log_y = log(spread(response))
    log_shape = bounded_log_shape(auxiliary(cells, stride, 1))
    shape = exp(log_shape)
    log_gamma, digamma, trigamma = gamma_functions(shape)
    for node in range(0, count, WIDTH):
        log_ratio = log_y - load(cells, 0, node)
        ratio = exp(log_ratio)
        core = shape * (log_shape + log_ratio - ratio)
        slope, shape_slope = shape * (ratio - 1.0), core + shape * (1.0 - digamma)
        shape_bend = shape_slope + shape * (1.0 - shape * trigamma)
        write(cells, stride, node, (core - log_gamma, slope, -shape * ratio, shape_slope, slope, shape_bend))


GAMMA = Family(
    name="gamma",
    link="log",
    kernel=_gamma,
    support="positive numbers",
    supports=lambda y, size: y > 0,
    linearise=lambda y, size: np.log(y),
    mean=lambda at: np.exp(at.main),
    variance=lambda mean, at: mean**2 * np.exp(-at.auxiliary[0]),
    cdf=lambda y, at: special.gammainc(np.exp(at.auxiliary[0]), y * np.exp(at.auxiliary[0] - at.main)),
    sample=lambda rng, at: np.maximum(
        rng.gamma(np.exp(at.auxiliary[0]), np.exp(at.main - at.auxiliary[0])), np.finfo(float).tiny
    ),
    constant=lambda y, size: -np.log(y),
    dispersions=("shape",),
    start=lambda sd: (1 / sd**2 + 0.4 / sd,),
    n_auxiliary=1,
)
