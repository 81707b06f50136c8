"""A user's own family, from its log density alone."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.families.family import INVERSE_LINK, Family
from jointmix.likelihood.families.probing import Facts
from jointmix.likelihood.families.supports import SUPPORTS

_DEVIATES = special.ndtri((np.arange(15) + 0.5) / 15)
_LOG_PARAMETERS = np.arange(-40, 40.1, 0.25)
# Starts whose log-likelihood for those few values is within this of the best are as good.
_AS_GOOD = 0.5


@dataclass(frozen=True, repr=False)
class OwnFamily:
    family: Family

    @property
    def name(self) -> str:
        return self.family.name


def own_family(name: str, density: Density, parameters: tuple[str, ...], facts: Facts) -> Family:
    support = SUPPORTS[facts.support]
    like = support.like
    distribution = support.distribution(density)
    size = np.array(support.size)
    linked = next(one for one in (like, *support.alternatives) if one.link == facts.link)
    bend = density.differentiated(0).differentiated(0)

    def linearise(y: Array, size: Array) -> Array:
        return (like.linearise(y, size) - facts.offset) / facts.slope

    def precision(y: Array, size: Array) -> Array:
        return np.asarray(np.fmax(-bend.values(y, size, linearise(y, size)), 1e-6))

    def start(sd: float, centre: float) -> tuple[float, ...]:
        """The first parameter is the one nearest to 1 that suits a normal sample with this centre and SD."""
        if not parameters:
            return ()
        y = support.response_at(facts.offset + facts.slope * (centre + sd * _DEVIATES), size)
        others = (0.0,) * (len(parameters) - 1)
        with np.errstate(all="ignore"):
            values = density.values(y[:, None], size, centre, _LOG_PARAMETERS, *others).sum(axis=0)
        # Far out, rounding error can pass for a high density.
        values = np.where(
            np.isfinite(values) & ((np.abs(_LOG_PARAMETERS) < 10) | like.has_units), values, -np.inf
        )
        good = _LOG_PARAMETERS[values >= values.max() - _AS_GOOD]
        return float(good[np.abs(good).argmin()]), *others

    y, main = np.meshgrid(support.response_at(np.array([-2.0, -0.4, 0.9, 2.0, 5.5]), size), [-0.4, 0.7])
    signature = density.values(y, size, main, *(0.3 + 0.4 * np.arange(len(parameters))))
    binary = facts.support == "binary"
    return Family(
        name=name,
        link=facts.link,
        density=density,
        support="0 or 1, true or false, or two labels" if binary else like.support,
        supports=lambda y, size: like.supports(y, size) & ((size == 1) | (not binary)),
        linearise=linearise,
        precision=precision if like.discrete and facts.log_concave and not parameters else None,
        mean=linked.mean if facts.mean_form == INVERSE_LINK else distribution.mean,
        mean_form=facts.mean_form,
        mean_needs_dispersions=facts.mean_form != INVERSE_LINK,
        variance=distribution.variance,
        cdf=distribution.cdf,
        sample=distribution.sample,
        dispersions=parameters,
        start=start,
        discrete=like.discrete,
        log_concave=facts.log_concave,
        has_trials=like.has_trials,
        line=like.line,
        signature=tuple(np.nan_to_num(signature).ravel().tolist()),
        recipe=(own_family, (name, density, parameters, facts)),
    )
