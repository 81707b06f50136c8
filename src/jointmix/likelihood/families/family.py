"""What defines a family.

A family's *row kernel* `(response, size, cells, stride, count)` reads the predictors of one row from `cells`:
the main one at `count` nodes, and each `auxiliary` one once. It writes over them the log density and its
derivatives, in this order:

    f;  f_η, f_ηη;  f_a, f_ηa, f_aa;  f_b, f_ηb, f_ab, f_bb

where a and b are the auxiliary predictors (a log dispersion, a threshold), as far as it has any.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array

RowKernel = Callable[[float, float, Any, int, int], None]


class Predictors(NamedTuple):
    """The main predictor of some rows, their sizes (as a binomial's trials) and auxiliary predictors."""

    main: Array
    size: Array
    auxiliary: tuple[Array, ...] = ()

    def take(self, rows: Array | slice) -> "Predictors":
        return Predictors(self.main[rows], self.size[rows], tuple(part[rows] for part in self.auxiliary))

    def shifted(self, shifts: Array) -> "Predictors":
        """With these added to the first few. They are (predictors, rows), and may have further axes."""
        widened = (slice(None), *[None] * (shifts.ndim - 1 - self.main.ndim))
        parts = [part[widened] for part in (self.main, *self.auxiliary)]
        for place, shift in enumerate(shifts):
            parts[place] = parts[place] + shift
        return Predictors(parts[0], self.size[widened], tuple(parts[1:]))


def no_constant(response: Array, size: Array) -> Array:
    return np.zeros(len(response))


def n_channels(n_predictors: int) -> int:
    return (n_predictors + 1) * (n_predictors + 2) // 2


class Limit(NamedTuple):
    """What a family becomes as its last parameter grows, and what it says of the data if it does."""

    family: str
    meaning: str


class Thresholds(NamedTuple):
    """For ordered categories, with a main predictor of zero."""

    #: The chance of being above a threshold.
    above: Callable[[Array], Array]
    #: The threshold that has this share at or below it.
    placing: Callable[[Array], Array]


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    kernel: RowKernel
    #: The possible responses, in words and as a test of (response, size).
    support: str
    supports: Callable[[Array, Array], Array]
    #: The response on the scale of the main predictor, for starting values.
    linearise: Callable[[Array, Array], Array]
    #: The mean of the response, per trial for a binomial.
    mean: Callable[[Predictors], Array]
    #: The variance of the same, given its mean and the predictors; None if Pearson residuals are not offered.
    variance: Callable[[Array, Predictors], Array] | None = field(default=None, kw_only=True)
    cdf: Callable[[Array, Predictors], Array]
    sample: Callable[[np.random.Generator, Predictors], Array]
    #: One over the variance of that, if no dispersion can widen it.
    precision: Callable[[Array, Array], Array] | None = None
    #: The part of the log density that the kernel leaves out, having no parameters in it.
    constant: Callable[[Array, Array], Array] = no_constant
    #: Names of the parameters whose logarithms are auxiliary predictors.
    dispersions: tuple[str, ...] = ()
    #: Their starting values, from the standard deviation of the linearised residuals.
    start: Callable[[float], tuple[float, ...]] = lambda sd: ()
    n_auxiliary: int = 0
    discrete: bool = False
    log_concave: bool = True
    zero_inflated: bool = False
    #: Whether its rows need no kernel, unless their dispersion is random.
    closed_form: bool = False
    #: Whether a response is successes out of `size` trials, given as 0/1, two labels or `cbind()`.
    has_trials: bool = False
    #: If a response is one of some ordered categories, whose thresholds take the intercept's place.
    thresholds: Thresholds | None = None
    #: That of the noise on the link's scale: a number, or a function of the mean response and the predictors.
    #: It is needed unless the link is the identity or the log.
    latent_variance: float | Callable[[float, Predictors], float] | None = None
    limit: Limit | None = None
    #: R's names for it.
    aliases: tuple[str, ...] = ()

    @property
    def measure(self) -> str:
        """What the main predictor is the log of, if anything."""
        if self.link == "log":
            return "risk" if self.has_trials else "rate" if self.discrete else "mean"
        return {"logit": "odds", "cloglog": "hazard"}.get(self.link, "")

    @property
    def peaked(self) -> bool:
        """Whether each row can make a peak of its own in the likelihood, as under heavy tails."""
        return self.link == "identity" and not self.log_concave

    def __reduce__(self) -> tuple[Any, ...]:
        from jointmix.likelihood.families import find_family

        return find_family, (self.name, self.link, self.zero_inflated)


def is_count(response: Array, size: Array) -> Array:
    return np.asarray((response >= 0) & (response == np.round(response)))
