"""The sets of values that a user's own family can have."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.families import beta, binomial, counts, gamma, gaussian
from jointmix.likelihood.families.family import Family
from jointmix.likelihood.families.numerical import Continuous, Counts, Distribution


class Support(NamedTuple):
    words: str
    #: A built-in family with these values, whose link and starting values are the usual ones for them.
    like: Family
    #: From the scale of that link to a response, given the size.
    response_at: Callable[[Array, Array], Array]
    #: The size at which the density is tried.
    size: float = 1.0
    #: Other families with its mean but another link.
    alternatives: tuple[Family, ...] = ()

    def distribution(self, density: Density) -> Distribution:
        line = self.like.line
        return Counts(density, self.like.has_trials) if line is None else Continuous(density, line)


_BINARY = Support(
    "0 and 1",
    binomial.LOGIT,
    lambda eta, size: np.rint(size * special.expit(eta)),
    1.0,
    binomial.BINOMIALS[1:3],
)
#: In the order in which they are tried.
SUPPORTS = {
    "binary": _BINARY,
    "trials": _BINARY._replace(words="0 to `trials`", size=5.0),
    "counts": Support("counts", counts.POISSON, lambda eta, size: np.floor(np.exp(eta))),
    "unit": Support("the interval from 0 to 1", beta.BETA, lambda eta, size: special.expit(eta)),
    "positive": Support("positive numbers", gamma.GAMMA, lambda eta, size: np.exp(eta)),
    "real": Support("all numbers", gaussian.GAUSSIAN, lambda eta, size: eta),
}
