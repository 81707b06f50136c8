"""What a user's log density is, found by trying it: its support, its link, and whether it is sound."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families.family import INVERSE_LINK, MULTIPLE, OTHER, Predictors
from jointmix.likelihood.families.numerical import Continuous, Distribution
from jointmix.likelihood.families.supports import SUPPORTS, Support

# The main predictors and the parameters at which it is tried.
_MAINS = np.array([-1.0, 0.3, 1.0])
_PARAMETERS = np.array([0.7, 1.3])
# Quadrature across a change of formula is no more accurate than these.
_OF_MASS, _OF_INFORMATION = 2e-3, 2e-2
_OF_MEAN = 1e-5
_FAR = np.linspace(-12, 12, 25)


class Facts(NamedTuple):
    support: str
    link: str
    mean_form: str
    #: On the scale of the usual link, the response is about `offset + slope η`.
    offset: float
    slope: float
    log_concave: bool


def _trial_points(density: Density, support: Support) -> Predictors:
    """(main predictors, parameters)."""
    main, logs = np.meshgrid(_MAINS, np.log(_PARAMETERS), indexing="ij")
    others = (logs * (-1) ** place for place in range(density.n_predictors - 1))
    return Predictors(main, np.full(main.shape, support.size), tuple(others))


def _masses(density: Density, support: Support) -> Array:
    return support.distribution(density).expectation(lambda y, at: 1.0, _trial_points(density, support))


def _total(masses: Array) -> str:
    if not np.isfinite(masses).all():
        return "infinite or undefined"
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (masses.min(), masses.max())))


def _support(name: str, density: Density, candidates: list[str]) -> str:
    masses = {}
    for candidate in candidates:
        masses[candidate] = _masses(density, SUPPORTS[candidate]).ravel()
        if (np.abs(masses[candidate] - 1) < _OF_MASS).all():
            return candidate
    totals = "; ".join(f"over {SUPPORTS[key].words}, {_total(own)}" for key, own in masses.items())
    raise FormulaError(
        f"The density of the family {name} does not add up to one over any support. Its total is: {totals}. "
        "Look at the one that your responses have. The usual causes: a constant such as `-gammaln(y + 1)` "
        "is missing; the arguments are not in the order `(y, eta, ...)`; the second is used as a mean, "
        "though it may be any number, so the inverse link must be applied inside; or values that cannot "
        "occur, such as a truncated zero, are not ruled out with `np.where(y > 0, ..., -np.inf)`. Further "
        "parameters may be any positive number."
    )


def _squared(density: Density, *arguments: Term) -> Term:
    return density(*arguments) ** 2


def _check_smooth(name: str, density: Density, distribution: Distribution, at: Predictors) -> None:
    """A kink hides part of the curvature, and so would make standard errors wrong."""
    for place in range(density.n_predictors):
        slope = density.differentiated(place)
        bend = slope.differentiated(place)
        square = Density(partial(_squared, slope), density.n_predictors)
        squares = distribution.expectation(partial(distribution.values, square), at)
        bends = distribution.expectation(partial(distribution.values, bend), at)
        if (squares == 0).all():
            raise FormulaError(
                f"The log density of the family {name} does not depend on all of its arguments."
            )
        if (np.abs(squares + bends) > _OF_INFORMATION * squares).any():
            raise FormulaError(
                f"The log density of the family {name} has a kink or a jump in `eta` or a parameter, as from "
                "`abs`, so its curvature would not give standard errors. Its slope must be continuous."
            )


def _link_and_form(support: Support, means: Array, at: Predictors) -> tuple[str, str]:
    for family in (support.like, *support.alternatives):
        if np.allclose(means, family.mean(at), _OF_MEAN, _OF_MEAN):
            return family.link, INVERSE_LINK
    factors = means / np.exp(at.main)
    multiple = support.like.link == "log" and np.allclose(factors, factors[0], _OF_MEAN, 0)
    return support.like.link, MULTIPLE if multiple else OTHER


def _is_concave(density: Density, support: Support) -> bool:
    bend = density.differentiated(0).differentiated(0)
    size = np.array(support.size)
    y, main, log_parameter = np.meshgrid(support.response_at(_FAR / 2, size), _FAR, [-2.0, 0.0, 2.0])
    return not (bend.values(y, size, main, *[log_parameter] * (density.n_predictors - 1)) > 1e-9).any()


@np.errstate(all="ignore")
def probe(name: str, density: Density, candidates: list[str]) -> Facts:
    key = _support(name, density, candidates)
    support = SUPPORTS[key]
    distribution = support.distribution(density)
    at = _trial_points(density, support)
    _check_smooth(name, density, distribution, at)
    means = distribution.mean(at)
    link, form = _link_and_form(support, means, at)
    offset, slope = 0.0, 1.0
    if form != INVERSE_LINK or link != support.like.link:
        column = Predictors(_MAINS, at.size[:, 1], tuple(one[:, 1] for one in at.auxiliary))
        if isinstance(distribution, Continuous):
            centres = distribution.modes(column)
        else:
            centres = (special.logit if support.like.has_trials else np.log)(means[:, 1])
        slope, offset = np.polyfit(_MAINS, centres, 1).tolist()
        if abs(slope) < _OF_MASS:
            raise FormulaError(f"In the family {name}, `eta` must move the response up or down.")
    return Facts(key, link, form, offset, slope, _is_concave(density, support))
