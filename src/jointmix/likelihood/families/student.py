"""Student's t, for responses with outliers. Its scale and degrees of freedom are estimated."""

import math

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.likelihood.families.family import Family, Limit, Predictors
from jointmix.likelihood.kernels.lanes import WIDTH, Pointer, load
from jointmix.likelihood.kernels.layout import auxiliary, write
from jointmix.likelihood.kernels.special import (
    exp,
    gamma_functions,
    log1p,
)


def _student(response: float, size: float, cells: Pointer, stride: int, count: int) -> None:
    log_scale, log_df = auxiliary(cells, stride, 1), auxiliary(cells, stride, 2)
    df, per_width = exp(log_df), exp(-log_scale - 0.5 * log_df)
    upper, lower = gamma_functions(0.5 * (df + 1.0)), gamma_functions(0.5 * df)
    for node in range(0, count, WIDTH):
        distance = (response - load(cells, 0, node)) * per_width
        square = distance * distance
        near, log_term = 1.0 / (1.0 + square), log1p(square)
        far = square * near
        value = upper[0] - lower[0] - 0.5 * log_df - log_scale - 0.5 * (df + 1.0) * log_term
        slope = (df + 1.0) * distance * near * per_width
        bend = (df + 1.0) * near * (far - near) * per_width * per_width
        pull, direct = (df + 1.0) * far, 0.5 * df * (upper[1] - lower[1] - log_term)
        between = df * far - pull * near
        df_bend = direct + 0.25 * df * df * (upper[2] - lower[2]) + 0.5 * (df * far + between)
        in_scale = (pull - 1.0, -2.0 * near * slope, -2.0 * pull * near)
        in_df = (direct + 0.5 * (pull - 1.0), slope * (far - 1.0 / (df + 1.0)), between, df_bend)
        write(cells, stride, node, (value, slope, bend, *in_scale, *in_df))


def _variance(mean: Array, at: Predictors) -> Array:
    scale, df = np.exp(at.auxiliary)
    if (df <= 2).any():
        raise FormulaError(
            f"With {df.min():.2g} degrees of freedom the response has no variance, and so no Pearson "
            "residuals or shares of variance. For residuals, use residuals('quantile')."
        )
    return np.asarray(scale**2 * df / (df - 2))


STUDENT_T = Family(
    name="student_t",
    link="identity",
    kernel=_student,
    support="finite numbers",
    supports=lambda y, size: np.isfinite(y),
    linearise=lambda y, size: y,
    mean=lambda at: at.main,
    variance=_variance,
    cdf=lambda y, at: special.stdtr(np.exp(at.auxiliary[1]), (y - at.main) * np.exp(-at.auxiliary[0])),
    sample=lambda rng, at: (
        at.main + np.exp(at.auxiliary[0]) * rng.standard_t(np.exp(at.auxiliary[1]), at.main.shape)
    ),
    constant=lambda y, size: np.full(len(y), -math.log(math.pi) / 2),
    dispersions=("scale", "df"),
    start=lambda sd: (0.8 * sd, 6.0),
    n_auxiliary=2,
    log_concave=False,
    limit=Limit("gaussian", "The tails are no heavier than the normal's"),
    aliases=("t_family", "student"),
)
