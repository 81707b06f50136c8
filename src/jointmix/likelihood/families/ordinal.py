"""Ordered categories 0, 1, ..., size, with P(Y ≤ j) = F(threshold j - η).

The auxiliary predictors are the thresholds below and above a row's own category in the likelihood,
and all the thresholds in order everywhere else.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families import chances
from jointmix.likelihood.families.chances import Chance, log_of_rest
from jointmix.likelihood.families.family import OTHER, Family, Predictors, Thresholds, is_count

#: log(F(upper - η) - F(lower - η)), from (η, lower, upper), in a form that does not cancel.
Between = Callable[[Term, Term, Term], Term]


def _logistic_between(eta: Term, lower: Term, upper: Term) -> Term:
    return special.log_expit(upper - eta) + special.log_expit(eta - lower) + log_of_rest(lower - upper)


def _normal_between(eta: Term, lower: Term, upper: Term) -> Term:
    """By symmetry, always in the left tail."""
    middle = (lower + upper) / 2 - eta
    left = np.where(middle < 0, middle, -middle)
    log_larger = special.log_ndtr(left + (upper - lower) / 2)
    return log_larger + log_of_rest(special.log_ndtr(left - (upper - lower) / 2) - log_larger)


def _extreme_between(eta: Term, lower: Term, upper: Term) -> Term:
    """Survival to the lower threshold, and then not to the upper."""
    log_hazard = upper - eta + log_of_rest(lower - upper)
    return chances.CLOGLOG.log_failure(lower - eta) + chances.CLOGLOG.log_success(log_hazard)


def _ordinal(chance: Chance, between: Between, link_of_above: str) -> Family:
    def log_density(y: Term, top: Term, eta: Term, lower: Term, upper: Term) -> Term:
        if y == 0:
            return chance.log_success(upper - eta)
        if y == top:
            return chance.log_failure(lower - eta)
        return between(eta, lower, upper)

    def cumulative(at: Predictors) -> Array:
        """P(Y ≤ j) for j = 0, ..., size, along a new first axis."""
        below_top = [chance.success(threshold - at.main) for threshold in at.auxiliary]
        return np.array([*below_top, np.ones(below_top[0].shape)])

    def linearise(response: Array, size: Array) -> Array:
        shares = np.bincount(response.astype(int)) / len(response)
        return np.asarray(chance.forward((np.cumsum(shares) - shares / 2)[response.astype(int)]))

    return Family(
        name="ordinal",
        link=chance.link,
        density=Density(log_density, 3),
        support="numbers or an ordered categorical",
        supports=is_count,
        linearise=linearise,
        mean=lambda at: (1 - cumulative(at)).sum(axis=0),
        mean_form=OTHER,
        cdf=lambda y, at: sum((y == j) * p for j, p in enumerate(cumulative(at))) + 0 * at.main,
        sample=lambda rng, at: (rng.random(at.main.shape) > cumulative(at)).sum(axis=0),
        discrete=True,
        thresholds=Thresholds(chance.failure, link_of_above, chance.forward),
        latent_variance=chance.variance,
        aliases=("cumulative",),
    )


ORDINALS = (
    _ordinal(chances.LOGIT, _logistic_between, "logit"),
    _ordinal(chances.PROBIT, _normal_between, "probit"),
    _ordinal(chances.CLOGLOG, _extreme_between, "loglog"),
)
