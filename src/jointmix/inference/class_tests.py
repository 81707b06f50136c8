"""Which models with latent classes contain which, and a simulated test between numbers of classes."""

from collections.abc import Hashable, Iterator

import numpy as np

from jointmix.errors import DataError, FitError
from jointmix.inference.comparison_refits import fresh_llf
from jointmix.inference.training import Training
from jointmix.models.parsing.classes import without_latent
from jointmix.models.spec import BY_CLASS, Spec
from jointmix.simulation.chunks import simulate_chunk


def _terms(spec: Spec) -> Iterator[Hashable]:
    """What a larger model may have more of."""
    for index, submodel in enumerate(spec.submodels):
        for one in submodel.predictors:
            yield from ((index, one.role, frozenset(term)) for term in one.formula.terms)
    for index, cause in enumerate(spec.causes):
        yield from ((index, frozenset(term)) for term in cause.terms)
        yield from ((index, part) for part in cause.strata)
    for one in spec.of_membership:
        yield from map(frozenset, one.formula.terms)
    yield from [BY_CLASS] * (spec.covariance == BY_CLASS)


def _frame(spec: Spec) -> list[object]:
    """What both must have alike."""
    submodels = [
        (
            one.family.name,
            one.family.link,
            one.residual,
            [(own.formula.random, own.formula.offsets) for own in one.predictors],
        )
        for one in spec.submodels
    ]
    causes = [(one.baseline, one.knots, one.formula.random, one.formula.offsets) for one in spec.causes]
    return [submodels, causes, spec.delayed_entry, spec.origin, without_latent(spec).covariance]


def has_fewer_terms(small: Spec, large: Spec) -> bool:
    return (
        small.classes == large.classes
        and _frame(small) == _frame(large)
        and set(_terms(small)) <= set(_terms(large))
    )


def has_fewer_classes(small: Spec, large: Spec) -> bool:
    """And is otherwise the same."""
    alike = large if small.classes > 1 else without_latent(large)
    same = _frame(small) == _frame(large) and set(_terms(small)) == set(_terms(alike))
    return same and max(small.classes, 1) < large.classes


def simulated_class_statistic(small: Training, large: Training, seed: tuple[int, ...]) -> float:
    """Of data from the smaller model, on the larger's subjects, who have the covariates of both."""
    model, natural = small.estimates.model, small.estimates.natural
    chunks = large.study.pool.get(large.study.chunks)
    drawn = [simulate_chunk(model, natural, chunk, (*seed, index)) for index, chunk in enumerate(chunks)]
    try:
        return 2 * (fresh_llf(large, drawn) - fresh_llf(small, drawn))
    except (DataError, FitError, np.linalg.LinAlgError):
        return np.inf
