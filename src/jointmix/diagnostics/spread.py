"""Whether a response's spread differs between groups, or with its mean, more than its model allows.

Each row scores how far out in its own distribution it lies. Given the random effects, the scores are
independent with a mean of zero.
"""

import json

import numpy as np

from jointmix.arrays import Array, Indices, group_bounds
from jointmix.errors import spelled
from jointmix.formula.parse import Product
from jointmix.models.model import Level, Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.submodel import Submodel

BY_GROUP = "dispersion by group"
WITH_MEAN = "dispersion with the mean"


def outlyingness(lower: Array, upper: Array) -> Array:
    """From the distribution function just below each response and at it.

    It is (2u - 1)⁴, less its mean, averaged over the u between the two: like a squared residual, but bounded.
    """
    low = 2 * lower - 1
    high = 2 * upper - 1
    squares = low**2 + high**2
    product = low * high
    return np.asarray((squares * (squares + product) - product**2 - 1) / 5)


def pair_products(scores: Array, group: Indices) -> Array:
    """Each row's scores times the sum of the earlier ones in its group, so that every pair counts once.

    The products are uncorrelated with each other. Their scaling keeps one large group from carrying the test.
    """
    order = np.argsort(group, kind="stable")
    bounds = group_bounds(group[order], int(group.max(initial=0)) + 1)
    earlier = np.empty_like(scores)
    running = np.cumsum(scores[order], axis=0) - scores[order]
    earlier[order] = running - running[bounds[group[order]]]
    return np.asarray(scores * earlier / np.sqrt(np.diff(bounds))[group, None])


def level_to_check(model: Model, submodel: Submodel) -> Level | None:
    """The subjects' level, unless the dispersion already has effects there."""
    level = next((one for one in model.levels if one.name == model.subject_level), None)
    return None if level is None or len(level.columns_in(submodel.predictors[DISPERSION])) else level


def _written(term: Product) -> str:
    return ":".join(spelled(one.value) if one.operation == "column" else one.label for one in term)


def _remedy(model: Model, submodel: Submodel, check: str) -> str:
    """The argument that adds to the submodel's dispersion what this check found; empty if it has it all."""
    given = submodel.spec.stated_dispersion
    added = []
    if check == WITH_MEAN:
        present = given.terms if given else ()
        added += [_written(term) for term in submodel.spec.formula.terms if term and term not in present]
    if (level := level_to_check(model, submodel)) and not submodel.residual:
        added.append(f"(1 | {':'.join(map(spelled, level.columns))})")
    if not added:
        return ""
    formula = " + ".join([given.text if given else "~ 1", *added])
    if not submodel.spec.named:
        return f"dispersion={json.dumps(formula, ensure_ascii=False)}"
    by_marker = {one.name: one.spec.dispersion.text for one in model.submodels if one.spec.dispersion}
    return f"dispersion={json.dumps(by_marker | {submodel.name: formula}, ensure_ascii=False)}"


def remedies(model: Model) -> dict[tuple[str, str], str]:
    """By check and part."""
    return {
        (check, submodel.spec.label): _remedy(model, submodel, check)
        for submodel in model.submodels
        if submodel.family.dispersions
        for check in (BY_GROUP, WITH_MEAN)
    }
