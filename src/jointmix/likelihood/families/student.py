"""Student's t, for responses with outliers. Its scale and degrees of freedom are estimated."""

import math

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families.family import Family, Limit, Predictors
from jointmix.likelihood.families.lines import REAL


def _log_density(y: Term, size: Term, eta: Term, log_scale: Term, log_df: Term) -> Term:
    df = np.exp(log_df)
    log_width = log_scale + log_df / 2
    log_height = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - log_width - math.log(math.pi) / 2
    return log_height - (df + 1) / 2 * np.log1p(((y - eta) * np.exp(-log_width)) ** 2)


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
    density=Density(_log_density, 3),
    support="finite numbers",
    supports=lambda y, size: np.isfinite(y),
    linearise=lambda y, size: y,
    mean=lambda at: at.main,
    variance=_variance,
    cdf=lambda y, at: special.stdtr(np.exp(at.auxiliary[1]), (y - at.main) * np.exp(-at.auxiliary[0])),
    sample=lambda rng, at: (
        at.main + np.exp(at.auxiliary[0]) * rng.standard_t(np.exp(at.auxiliary[1]), at.main.shape)
    ),
    dispersions=("scale", "df"),
    start=lambda sd, centre: (math.log(0.8 * sd), math.log(6)),
    has_noise_scale=True,
    line=REAL,
    latent_variance=lambda mean, at: float(_variance(at.main, at)[0]),
    log_concave=False,
    limit=Limit("gaussian", "The tails are no heavier than the normal's"),
    aliases=("t_family", "student"),
)
