"""The ranges of continuous responses, each mapped to the whole line."""

import numpy as np
from scipy import special

from jointmix.likelihood.families.family import Line

REAL = Line(lambda y: y, lambda u: u, lambda u: 0.0)
POSITIVE = Line(np.log, np.exp, lambda u: u)
UNIT = Line(special.logit, special.expit, lambda u: special.log_expit(u) + special.log_expit(-u))
