"""What the tests of types 2 and 3 say is zero, as weights on the reported quantities.

Both take the functions of a term and of the terms that contain it, and keep those that are orthogonal to the
latter's. Type 3 means orthogonal in a balanced design, and type 2 in the design that was observed.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.inference.delta import covariance_root
from jointmix.inference.estimates import Reported
from jointmix.inference.terms import FixedTerms, ModelTerm

_ROUNDING = 1e-7
_CONFOUNDED = "the design cannot tell it from other terms"


class Hypothesis(NamedTuple):
    """With an `obstacle`, it cannot be tested."""

    weights: Array
    obstacle: str = ""


def unit_rows(matrix: Array) -> tuple[Array, Array]:
    """And the lengths that they were divided by."""
    lengths = np.linalg.norm(matrix, axis=1)
    lengths[lengths == 0] = 1.0
    return matrix / lengths[:, None], lengths


def _estimable(weights: Array, predictor: FixedTerms) -> Array:
    """A basis of the combinations of these rows that the design identifies."""
    if not predictor.aliased:
        return np.eye(len(weights))
    moves = weights @ predictor.unseen.T
    moves[np.abs(moves) <= _ROUNDING * (np.abs(weights) > _ROUNDING) @ np.abs(predictor.unseen.T)] = 0.0
    moves, lengths = unit_rows(unit_rows(moves.T)[0].T)
    axes, sizes, _ = np.linalg.svd(moves)
    return np.asarray(axes[:, (sizes > _ROUNDING).sum() :].T / lengths)


def is_estimable(weights: Array, predictors: list[FixedTerms]) -> bool:
    """Whether one row of weights gives the same whichever of the repeating columns is left out."""
    return all(len(_estimable(weights[None], predictor)) for predictor in predictors)


def _beyond(term: ModelTerm, above: list[ModelTerm], predictor: FixedTerms, root: Array | None) -> Array:
    """Functions are orthogonal if their weights times `root` are; with None, if balance would make them."""
    weights = np.concatenate([one.weights for one in (*above, term)])
    every = _estimable(weights, predictor)
    if not above or not len(every):
        return np.asarray(every @ weights)
    n_above = len(weights) - len(term.weights)
    theirs = _estimable(weights[:n_above], predictor)
    vectors = np.eye(len(weights)) if root is None else weights @ root
    units, lengths = unit_rows(every @ vectors)
    axes = np.linalg.qr((theirs @ vectors[:n_above]).T)[0]
    rest = np.linalg.qr(units @ axes, mode="complete")[0][:, len(theirs) :]
    return np.asarray((rest.T / lengths) @ every @ weights)


def _averaged_over(term: ModelTerm, predictor: FixedTerms) -> list[ModelTerm]:
    """The terms that cross it with further categorical factors."""
    return [one for one in predictor.terms if term.factors < one.factors and one.numeric == term.numeric]


def _rank(term: ModelTerm, predictor: FixedTerms) -> int:
    return len(_beyond(term, _averaged_over(term, predictor), predictor, None))


def _lacks_cells(term: ModelTerm, predictor: FixedTerms) -> bool:
    """A nested factor need not have the same levels everywhere, but whatever crosses it must be complete."""
    if len(term.pieces) == 1:
        return _rank(term, predictor) < len(term.weights)
    return any(
        _rank(term, predictor) * len(nested.weights) < _rank(nested, predictor) * len(term.weights)
        for nested in predictor.terms
        if nested.factors < term.factors
        and set(term.pieces) == {piece | (term.factors - nested.factors) for piece in nested.pieces}
    )


def _identified(weights: Array, term: ModelTerm, predictor: FixedTerms) -> Hypothesis:
    if not len(weights):
        return Hypothesis(weights, _CONFOUNDED)
    if predictor.unexplained:
        # Any earlier column may be among those that a lost one repeats.
        last = predictor.unexplained[-1]
        holder = [one for one in predictor.terms if one.weights[:, last].any()][-1:]
        if term.weights[:, :last].any() and [term.name] != [one.name for one in holder]:
            return Hypothesis(weights, "a later column was left out, and may repeat it")
    return Hypothesis(weights)


def type_3(term: ModelTerm, predictor: FixedTerms) -> Hypothesis:
    if not predictor.aliased:
        return Hypothesis(term.weights)
    if len(_estimable(term.weights, predictor)) == len(term.weights):
        return _identified(term.weights, term, predictor)
    above = _averaged_over(term, predictor)
    for one in above:
        if _lacks_cells(one, predictor):
            return Hypothesis(term.weights, f"`{one.label}` has empty cells, which only type 2 allows")
    return _identified(_beyond(term, above, predictor, None), term, predictor)


def observed_root(reported: Reported) -> Array:
    """A square root of the covariance under which type 2 adjusts one term for another.

    For a linear model it is that of least squares, as in lmerTest. So it is for robust errors, whose
    covariance may be singular. The working parameters are coefficients of an orthonormal design.
    """
    estimates = reported.estimates
    spec = estimates.model.spec
    linear = spec.linear and spec.submodels[0].plain_noise
    if estimates.errors != "model" or (linear and not estimates.counts["weight_type"]):
        return reported.gradients
    return np.asarray(reported.gradients @ covariance_root(estimates))


def type_2(term: ModelTerm, predictor: FixedTerms, root: Array) -> Hypothesis:
    above = [one for one in predictor.terms if term.factors < one.factors]
    return _identified(_beyond(term, above, predictor, root), term, predictor)
