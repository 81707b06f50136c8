"""A family with a model of its own for zeros. Their logit is its last predictor.

Under zero inflation those are extra zeros, beside the family's own. Under a hurdle they are all the zeros,
and the other responses follow the family, given that they are not zero.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term, softplus
from jointmix.likelihood.families.chances import log_of_rest
from jointmix.likelihood.families.family import (
    HURDLE,
    INFLATED,
    INVERSE_LINK,
    MULTIPLE,
    OTHER,
    Family,
    Predictors,
)
from jointmix.likelihood.families.quantiles import whole_draws

# From here down a count that is not zero is surely one, and the chance of any would soon underflow.
_LEAST_LOG_MEAN = -30.0


def why_not_with_zeros(family: Family, kind: str) -> str:
    """Empty if it can have them."""
    counts = family.discrete and not family.thresholds
    positive = family.line is not None and not family.supports(np.zeros(1), np.ones(1))[0]
    if kind == INFLATED and not counts:
        remedy = " It has no zeros of its own to add to, so write `hurdle`." * positive
        return f"`zero_inflation` needs a family of counts, not {family.name}.{remedy}"
    if kind == HURDLE and not (positive or (counts and not family.has_trials)):
        return (
            "`hurdle` needs a family of counts with no upper limit, or of positive numbers (gamma, beta or "
            f"lognormal), not {family.name}."
        )
    return ""


def _truncated(family: Family) -> Family:
    """Counts, given that they are not zero."""
    n_predictors = family.density.n_predictors

    def log_density(y: Term, size: Term, eta: Term, *others: Term) -> Term:
        given = size, np.maximum(eta, _LEAST_LOG_MEAN), *others
        return family.density(y, *given) - log_of_rest(family.density(0, *given))

    log_zero = Density(lambda y, *given: family.density(0, *given), n_predictors)

    def bounded(at: Predictors) -> tuple[Predictors, Array]:
        """With the chance of a count above zero."""
        at = at._replace(main=np.maximum(at.main, _LEAST_LOG_MEAN))
        return at, -np.expm1(log_zero.values(0.0, at.size, at.main, *at.auxiliary[: n_predictors - 1]))

    def mean(at: Predictors) -> Array:
        at, some = bounded(at)
        return family.mean(at) / some

    def variance(_: Array, at: Predictors) -> Array:
        assert family.variance is not None
        at, some = bounded(at)
        whole = family.mean(at)
        return np.asarray(np.maximum((family.variance(whole, at) + whole**2) / some - (whole / some) ** 2, 0))

    def cdf(y: Array, at: Predictors) -> Array:
        at, some = bounded(at)
        return np.asarray(np.clip(1 - (1 - family.cdf(y, at)) / some, 0, 1) * (y > 0))

    return replace(
        family,
        density=Density(log_density, n_predictors, family.density.guarded),
        mean=mean,
        mean_form=OTHER,
        mean_needs_dispersions=True,
        variance=variance,
        cdf=cdf,
        sample=partial(whole_draws, cdf),
        # The density of a one levels off as the mean falls, which only a Poisson's does concavely.
        log_concave=family.log_concave and not family.dispersions,
        recipe=(_truncated, (family,)),
    )


@lru_cache
def with_zeros(family: Family, kind: str) -> Family:
    rest = _truncated(family) if kind == HURDLE and family.discrete else family

    def log_density(y: Term, size: Term, *predictors: Term) -> Term:
        *own, logit = predictors
        if y != 0:
            return rest.density(y, size, *own) - softplus(logit)
        if kind == HURDLE:
            return special.log_expit(logit)
        return np.logaddexp(logit, rest.density(0, size, *own)) - softplus(logit)

    def counted(at: Predictors) -> Array:
        return np.asarray(special.expit(-at.auxiliary[-1]))

    def variance(mean: Array, at: Predictors) -> Array:
        assert rest.variance is not None
        within = counted(at) * rest.variance(mean / counted(at), at)
        return np.asarray(within + mean**2 * np.exp(at.auxiliary[-1]))

    def latent_variance(mean: float, at: Predictors) -> float:
        """That of the log of a lognormal with the response's mean and variance."""
        return float(np.log1p(variance(np.array([mean]), at)[0] / mean**2))

    has_shares = family.latent_variance and family.link == "log" and not (kind == HURDLE or family.has_trials)
    return replace(
        rest,
        density=Density(log_density, rest.density.n_predictors + 1, rest.density.guarded),
        support=f"zero or {family.support}" if not family.discrete else family.support,
        supports=lambda y, size: family.supports(y, size) | (y == 0),
        mean=lambda at: counted(at) * rest.mean(at),
        mean_form=MULTIPLE if rest.mean_form == INVERSE_LINK else rest.mean_form,
        variance=variance,
        cdf=lambda y, at: (1 - counted(at)) * (y >= 0) + counted(at) * rest.cdf(y, at),
        sample=lambda rng, at: (rng.random(at.main.shape) < counted(at)) * rest.sample(rng, at),
        log_concave=rest.log_concave and kind == HURDLE,
        closed_form=False,
        line=None,
        latent_variance=latent_variance if has_shares else None,
        zeros=kind,
        rest=rest,
        recipe=(with_zeros, (family, kind)),
    )
