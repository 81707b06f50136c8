"""Successes out of a number of trials."""

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families import chances
from jointmix.likelihood.families.chances import Chance
from jointmix.likelihood.families.family import INVERSE_LINK, OTHER, Family, Predictors, is_count

_STEP = 1e-4


def log_ways(successes: Term, trials: Term) -> Term:
    """The log of the binomial coefficient."""
    return -special.betaln(successes + 1, trials - successes + 1) - np.log1p(trials) if trials > 1 else 0


def _share(successes: Array, size: Array) -> Array:
    """Kept away from 0 and 1, where no link is finite."""
    return (successes + 0.2) / (size + 0.4)


def binomial(chance: Chance) -> Family:
    def log_density(successes: Term, trials: Term, eta: Term) -> Term:
        # Leaving out a term that is zero halves the work of most links.
        if chance is not chances.LOGIT and successes == 0:
            return trials * chance.log_failure(eta)
        if chance is not chances.LOGIT and successes == trials:
            return trials * chance.log_success(eta)
        sequence = successes * chance.log_success(eta) + (trials - successes) * chance.log_failure(eta)
        return log_ways(successes, trials) + sequence

    def precision(successes: Array, size: Array) -> Array:
        share = _share(successes, size)
        eta = chance.forward(share)
        slope = 1 / _STEP * (chance.success(eta + _STEP) - chance.success(eta))
        return np.asarray(size * slope**2 / (share * (1 - share)))

    def delta_variance(mean: float, at: Predictors) -> float:
        return mean * (1 - mean) / (mean**2 if chance is chances.LOG else 1)

    return Family(
        name="binomial",
        link=chance.link,
        density=Density(log_density, 1),
        support="0 or 1, true or false, two labels, or whole counts in `cbind(successes, failures)`",
        supports=lambda y, size: is_count(y, size) & is_count(size - y, size),
        linearise=lambda y, size: chance.forward(_share(y, size)),
        precision=precision,
        mean=lambda at: chance.success(at.main),
        mean_form=OTHER if chance.valid else INVERSE_LINK,
        variance=lambda mean, at: mean * (1 - mean) / np.maximum(at.size, 1),
        cdf=lambda y, at: np.where(
            y < 0, 0, special.bdtr(np.maximum(y, 0), at.size.astype(int), chance.success(at.main))
        ),
        sample=lambda rng, at: rng.binomial(at.size.astype(int), chance.success(at.main)),
        discrete=True,
        # The bend at the end of a link's range can make the mode far narrower than the rest.
        log_concave=chance.valid is None,
        has_trials=True,
        valid=chance.valid,
        beyond=f"probabilities within {chances.MARGIN} of an end approach it smoothly and never pass it",
        latent_variance=chance.variance or delta_variance,
        aliases=("bernoulli",),
    )


LOGIT = binomial(chances.LOGIT)
BINOMIALS = (LOGIT, *map(binomial, (chances.PROBIT, chances.CLOGLOG, chances.LOG, chances.IDENTITY)))
