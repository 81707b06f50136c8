"""Proportions with a logit link; the variance is mean (1 - mean) / (1 + precision)."""

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Family, Predictors
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, if_less, load, spread
from jointmix.likelihood.kernels.layout import auxiliary, write
from jointmix.likelihood.kernels.special import bounded_log_shape, exp, gamma_functions, log, log1p, logistic


def _beta(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    log_y, log_rest = log(spread(response)), log1p(spread(-response))
    precision = exp(bounded_log_shape(auxiliary(cells, stride, 1)))
    whole = gamma_functions(precision)
    for node in range(0, count, WIDTH):
        eta = load(cells, 0, node)
        # Beyond ±100 the density is nil, and the trigamma function would overflow.
        p, q, _ = logistic(if_less(eta, -100.0, -100.0, if_less(100.0, eta, 100.0, eta)))
        a, b, change = p * precision, q * precision, p * q * precision
        of_a, of_b = gamma_functions(a), gamma_functions(b)
        value = whole[0] - of_a[0] - of_b[0] + a * log_y + b * log_rest
        slope = change * (log_y - of_a[1] - log_rest + of_b[1])
        bend = slope * (q - p) - change * change * (of_a[2] + of_b[2])
        own_slope = precision * whole[1] + a * (log_y - of_a[1]) + b * (log_rest - of_b[1])
        cross = slope - change * (a * of_a[2] - b * of_b[2])
        own_bend = own_slope + precision * precision * whole[2] - a * a * of_a[2] - b * b * of_b[2]
        write(cells, stride, node, (value, slope, bend, own_slope, cross, own_bend))


def _shapes(at: Predictors) -> tuple[Array, Array]:
    precision = np.exp(at.auxiliary[0])
    return precision * special.expit(at.main), precision * special.expit(-at.main)


def _variance_of_logit(mean: float, at: Predictors) -> float:
    return float(special.polygamma(1, np.array([mean, 1 - mean]) * np.exp(at.auxiliary[0])).sum())


BETA = Family(
    name="beta",
    link="logit",
    kernel=_beta,
    support="numbers strictly between 0 and 1",
    supports=lambda y, size: (y > 0) & (y < 1),
    linearise=lambda y, size: np.clip(special.logit(y), -7, 7),
    mean=lambda at: special.expit(at.main),
    variance=lambda mean, at: mean * (1 - mean) * special.expit(-at.auxiliary[0]),
    cdf=lambda y, at: special.betainc(*_shapes(at), y),
    sample=lambda rng, at: np.clip(rng.beta(*_shapes(at)), np.finfo(float).tiny, 1 - 2**-53),
    constant=lambda y, size: -np.log(y) - np.log1p(-y),
    dispersions=("precision",),
    start=lambda sd: (1 + 4 / sd**2,),
    n_auxiliary=1,
    log_concave=False,
    latent_variance=_variance_of_logit,
    aliases=("beta_family",),
)
