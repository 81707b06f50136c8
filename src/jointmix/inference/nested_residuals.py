"""Whether one structure for the residuals' correlation is a special case of another."""

import numpy as np

from jointmix.arrays import Array
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.residual import Residual
from jointmix.models.submodel import Submodel

# A start near independence: the log of a range, next to the one that least squares gives.
_NEARLY_NO_RANGE = -3.0


def is_within(small: Residual | None, large: Residual | None) -> bool:
    if small is None or large is None:
        return small is None
    if set(small.spec.group) != set(large.spec.group):
        return False
    mine, theirs = small.correlation, large.correlation
    # Compound symmetry is the same whatever tells the visits apart.
    if mine.name != "cs" and small.spec.position.variables.keys() != large.spec.position.variables.keys():
        return False
    if mine.continuous:
        return small.spec.position == large.spec.position if theirs.continuous else theirs.name == "us"
    if mine.name != "cs" and (
        small.visits != large.visits if theirs.needs_order else set(small.visits) != set(large.visits)
    ):
        return False
    return mine is theirs or mine.name in theirs.contains


def absorbs_effects(small: Model, large: Model) -> bool:
    """Whether the larger model's residuals can stand for all of the smaller's random effects."""
    if small.hazards:
        return False
    submodel = small.submodels[0]
    residual = large.submodels[0].residual
    if residual is None or large.levels or not submodel.spec.plain_noise or len(small.levels) != 1:
        return False
    correlation = residual.correlation
    if set(small.levels[0].columns) != set(residual.spec.group):
        return False
    slopes = [one for term in submodel.spec.formula.random for product in term.terms for one in product]
    if not slopes:
        return "cs" in (correlation.name, *correlation.contains)
    by_visit = all(one.variables.keys() <= residual.spec.position.variables.keys() for one in slopes)
    return by_visit and correlation.name == "us"


def place_intercept(small: Model, large: Model, given: Array, natural: Array) -> None:
    """Give the larger's `natural` parameters the correlation that the smaller's first effect makes."""
    residual = large.submodels[0].residual
    assert residual is not None
    between = float(np.square(small.effects.factor(given)[0]).sum())
    within = np.exp(2 * given[small.submodels[0].predictors[DISPERSION].coefficients[0]])
    natural[residual.indices] = np.arctanh(between / (between + within))


def place_correlation(small: Submodel, large: Submodel, given: Array, natural: Array) -> None:
    """Change the larger's `natural` parameters, which start as its own, to give the smaller's correlation."""
    mine, theirs = small.residual, large.residual
    if theirs is None:
        return
    if mine is None:
        natural[theirs.indices] = (natural[theirs.indices] + _NEARLY_NO_RANGE) * theirs.correlation.continuous
    elif len(mine.indices) == len(theirs.indices) and mine.visits == theirs.visits:
        natural[theirs.indices] = given[mine.indices]
    else:
        places = np.arange(float(len(theirs.visits)))
        if set(mine.visits) == set(theirs.visits):
            positions = np.array([float(mine.visits.index(visit)) for visit in theirs.visits])
        else:
            positions = np.array(theirs.visits, dtype=float) if mine.correlation.continuous else places
        pairs = np.triu_indices(len(places), 1)
        which = theirs.correlation.parameters_of(places)[pairs]
        natural[theirs.indices[which]] = np.arctanh(mine.matrix(positions, given)[pairs])
