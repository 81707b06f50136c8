"""The normal distribution. Its rows are integrated in closed form, so it has no kernel."""

import math

import numpy as np
from scipy import special

from jointmix.likelihood.families.family import Family

GAUSSIAN = Family(
    name="gaussian",
    link="identity",
    kernel=None,
    support="finite numbers",
    supports=lambda y, size: np.isfinite(y),
    linearise=lambda y, size: y,
    mean=lambda at: at.main,
    cdf=lambda y, at: special.ndtr((y - at.main) * np.exp(-at.auxiliary[0])),
    sample=lambda rng, at: rng.normal(at.main, np.exp(at.auxiliary[0])),
    constant=lambda y, size: np.full(len(y), -math.log(2 * math.pi) / 2),
    dispersions=("sd",),
    start=lambda sd: (sd,),
    n_auxiliary=1,
)
