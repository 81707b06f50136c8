"""Whether the form of one model rules out its being a special case of another."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from jointmix.formula.parse import Formula
from jointmix.models.joint.baselines import Baseline
from jointmix.models.joint.hazard import Hazard
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Estimates, Model
from jointmix.models.regression import Regression

Part = TypeVar("Part", Regression, Hazard)

#: Each family on the left is a limit of the one on the right.
_LIMITS = {("poisson", "negative_binomial"), ("gaussian", "student_t")}


def _covariances(model: Model) -> set[frozenset[tuple[str, str]]]:
    effects = list(zip(model.effects.owners, model.effects.names, strict=True))
    return {frozenset((effects[one], effects[other])) for one, other in np.argwhere(model.effects.free)}


def _regression_fits(small: Regression, large: Regression) -> bool:
    mine, theirs = small.family, large.family
    return (
        (mine.name == theirs.name or (mine.name, theirs.name) in _LIMITS)
        and mine.link == theirs.link
        and mine.zero_inflated <= theirs.zero_inflated
        and _offsets_fit(small.spec.formula, large.spec.formula)
    )


def _offsets_fit(small: Formula, large: Formula) -> bool:
    """An offset in just one of them must be a term of the larger."""
    terms = {factor.label for term in large.terms if len(term) == 1 for factor in term}
    return {one.label for one in small.offsets} ^ {one.label for one in large.offsets} <= terms


def _baseline_fits(small: Baseline, large: Baseline) -> bool:
    if small.kind == "exponential" or (small.kind == "gompertz" and "spline" in large.kind):
        return True
    return small.kind == large.kind and set(small.cuts) <= set(large.cuts)


def _linked(hazard: Hazard) -> set[str]:
    return {link.marker for link in hazard.spec.links.values()}


def _hazards_fit(small: JointModel, large: JointModel, late_entry: bool) -> Iterator[bool]:
    if late_entry and small.spec.association:
        yield (small.from_origin, small.origin) == (large.from_origin, large.origin)
    names = {theirs.name: mine.name for mine, theirs in _paired(small.regressions, large.regressions)}
    for mine, theirs in _paired(small.hazards, large.hazards):
        yield _offsets_fit(mine.spec.formula, theirs.spec.formula)
        yield _linked(mine) <= {names.get(marker) for marker in _linked(theirs)}
        for level, wide in theirs.baselines.items():
            own = [mine.baselines[level]] if level in mine.baselines else mine.baselines.values()
            yield all(_baseline_fits(one, wide) for one in own if one and wide)


def _paired(mine: Sequence[Part], theirs: Sequence[Part]) -> Iterator[tuple[Part, Part]]:
    """By name if the names agree, or else in order."""
    by_name = {part.name: part for part in theirs}
    alike = all(part.name in by_name for part in mine)
    return zip(mine, [by_name[part.name] for part in mine] if alike else theirs, strict=False)


def may_be_nested(smaller: Estimates[Model], larger: Estimates[Model]) -> bool:
    """It does not look at the terms, since columns with other names may span the same space."""
    small, large = smaller.model, larger.model
    checks = [len(smaller.working) < len(larger.working), _covariances(small) <= _covariances(large)]
    checks += [_regression_fits(*pair) for pair in _paired(small.regressions, large.regressions)]
    if isinstance(small, JointModel) and isinstance(large, JointModel):
        checks += _hazards_fit(small, large, smaller.counts["late_entries"] > 0)
    return all(checks)
