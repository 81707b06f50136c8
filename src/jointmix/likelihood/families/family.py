"""What defines a family."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term

#: How a mean follows from the main predictor: by the inverse link; as that times a factor which the
#: auxiliary predictors set; or in another way.
INVERSE_LINK, MULTIPLE, OTHER = "inverse link", "multiple", "other"
#: The kinds of model for zeros, by the arguments that ask for them.
INFLATED, HURDLE = "zero_inflation", "hurdle"
#: Past this, a difference of log Γ's is rounding error. A random dispersion passes it at the outer nodes.
MOST_LOG_SHAPE = 25.0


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


def n_channels(n_predictors: int) -> int:
    return (n_predictors + 1) * (n_predictors + 2) // 2


class Limit(NamedTuple):
    """What a family becomes as its last parameter grows or shrinks, and what that says of the data."""

    family: str
    meaning: str
    grows: bool = True


class Thresholds(NamedTuple):
    """For ordered categories, with a main predictor of zero."""

    #: The chance of being above a threshold, and the link that makes it linear.
    above: Callable[[Array], Array]
    link_of_above: str
    #: The threshold that has this share at or below it.
    placing: Callable[[Array], Array]


class Line(NamedTuple):
    """A map from a continuous response to the whole line, where its density has one mode."""

    forward: Callable[[Term], Term]
    inverse: Callable[[Term], Term]
    #: Of the inverse.
    log_slope: Callable[[Term], Term]


@dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    name: str
    link: str
    density: Density
    #: The possible responses, in words and as a test of (response, size).
    support: str
    supports: Callable[[Array, Array], Array]
    #: The response on the scale of the main predictor, for starting values.
    linearise: Callable[[Array, Array], Array]
    #: One over the variance of that, if no dispersion can widen it.
    precision: Callable[[Array, Array], Array] | None = None
    #: The mean of the response, per trial for a binomial.
    mean: Callable[[Predictors], Array]
    mean_form: str = INVERSE_LINK
    mean_needs_dispersions: bool = False
    #: The variance of the same, given its mean and the predictors; None if Pearson residuals are not offered.
    variance: Callable[[Array, Predictors], Array] | None = None
    cdf: Callable[[Array, Predictors], Array]
    sample: Callable[[np.random.Generator, Predictors], Array]
    #: Names of the parameters that auxiliary predictors stand for, as logarithms unless `scales` says not.
    dispersions: tuple[str, ...] = ()
    scales: tuple[str, ...] = ()
    #: Where those predictors start, from the SD of the linearised residuals and the linearised mean.
    start: Callable[[float, float], tuple[float, ...]] = lambda sd, centre: ()
    #: Whether the first of them is the size of the noise on the scale of the main predictor.
    has_noise_scale: bool = False
    discrete: bool = False
    log_concave: bool = True
    #: Whether the linearised response is normal, so that rows need no kernel unless their SD is random.
    closed_form: bool = False
    #: Whether a response is successes out of `size` trials, given as 0/1, two labels or `cbind()`.
    has_trials: bool = False
    #: If a response is one of some ordered categories, whose thresholds take the intercept's place.
    thresholds: Thresholds | None = None
    #: For a response that can be censored.
    line: Line | None = None
    #: The main predictors for which the link holds, if not all; and what happens beyond them.
    valid: tuple[float, float] | None = None
    beyond: str = ""
    #: That of the noise on the link's scale: a number, or a function of the mean response and the predictors.
    #: With none, the family has no shares of variance.
    latent_variance: float | Callable[[float, Predictors], float] | None = None
    limit: Limit | None = None
    #: R's names for it.
    aliases: tuple[str, ...] = ()
    #: `INFLATED` or `HURDLE`, if its last predictor is the logit of a zero; and the family of the other rows.
    zeros: str = ""
    rest: "Family | None" = None
    #: For a user's own family, some values of its log density, by which a saved model knows it.
    signature: tuple[float, ...] = ()
    #: The call that makes it in another process, unless it is in the table of families.
    recipe: tuple[Callable[..., "Family"], tuple[Any, ...]] | None = None

    @property
    def measure(self) -> str:
        """What the main predictor is the log of, if anything."""
        if self.signature and self.mean_form == OTHER and not (self.zeros == HURDLE and self.discrete):
            return ""
        if self.link == "log":
            return "risk" if self.has_trials else "rate" if self.discrete else "mean"
        return {"logit": "odds", "cloglog": "" if self.thresholds else "hazard"}.get(self.link, "")

    def lacking(self, moment: str) -> str:
        """Why an own family's mean or variance is not given."""
        return (
            f"At these estimates the family {self.name} has no finite {moment}: its tail is so heavy that "
            "the integral does not die out. Its coefficients, tests, quantile residuals and simulations "
            "still hold. For means, model the logarithm of the response or choose a lighter tail."
        )

    @property
    def linear_mean(self) -> bool:
        """Whether the mean is the main predictor."""
        return self.link == "identity" and self.mean_form == INVERSE_LINK

    @property
    def has_units(self) -> bool:
        """Whether the size of the main predictor depends on the units of the response."""
        return self.link in ("identity", "inverse") and not self.has_trials

    @property
    def peaked(self) -> bool:
        """Whether each row can make a peak of its own in the likelihood, as under heavy tails."""
        return self.link == "identity" and self.has_units and not self.log_concave

    def __reduce__(self) -> tuple[Any, ...]:
        from jointmix.likelihood.families import find_family

        return self.recipe or (find_family, (self.name, self.link))


def is_count(response: Array, size: Array) -> Array:
    return np.asarray((response >= 0) & (response == np.round(response)))
