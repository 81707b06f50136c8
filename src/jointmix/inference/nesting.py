"""Whether one model is a special case of another, and where in the other's parameters it lies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.inference.covariances import CovarianceMap, covariance_map, rank_of
from jointmix.inference.forms import Form, hazards_of, paired, paired_regressions
from jointmix.likelihood.parameters import ONE, ZERO
from jointmix.likelihood.scaling import triangle_of
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Estimates, Model
from jointmix.models.regression import Regression

#: Each family on the left is a limit of the one on the right, as its last parameter grows.
_LIMITS = {("poisson", "negative_binomial"), ("gaussian", "student_t")}
# A column is in a span if what is left of it is within these shares of its spread and of its length.
_OF_SPREAD, _OF_LENGTH = 1e-5, 1e-10
# A start near a limit: the log of a family's parameter, minus the logit of an extra zero, and a variance.
_NEARLY_INFINITE, _NEARLY_ZERO = 6.0, 1e-4


class _Place(NamedTuple):
    """A linear part of a model. Regressions and hazards have the numbers of the larger model's."""

    #: `main`, `zero`, `hazard`, or the kind of a link.
    kind: str
    owner: int
    marker: int = -1
    lag: float = 0.0
    effect: int = 0


class _Linear(NamedTuple):
    design: Array
    indices: Array
    offset: Array


class Embedding(NamedTuple):
    """The smaller model within the larger."""

    #: The larger's coefficients, as a linear map of the smaller's natural parameters.
    coefficients: Array
    covariance: CovarianceMap
    #: How many of the larger's variances and family parameters are then at the end of their range.
    n_boundary: int
    #: Which of its parameters then have no effect on the likelihood, in words; empty if all have.
    unidentified: str


def _all_linear_parts(form: Form, large: Model) -> Iterator[tuple[_Place, _Linear]]:
    model, hazards = form.model, hazards_of(form.model)
    markers = dict(
        zip((one.name for one in model.regressions), paired_regressions(model, large), strict=True)
    )
    for regression, (designs, _) in zip(model.regressions, form.responses, strict=True):
        owner, none = markers[regression.name], np.zeros(len(designs.offset))
        yield _Place("main", owner), _Linear(designs.fixed, regression.coefficients, designs.offset)
        yield _Place("zero", owner), _Linear(designs.zero, regression.zero_coefficients, none)
    owners = paired([one.name for one in hazards], [one.name for one in hazards_of(large)])
    for owner, hazard, rows in zip(owners, hazards, form.events, strict=True):
        plain = np.delete(rows.design, [0, *hazard.link_columns], axis=1)
        yield (
            _Place("hazard", owner),
            _Linear(np.hstack([rows.baseline, plain]), hazard.plain_indices, rows.offset),
        )
        for link, effect in dict.fromkeys(hazard.link_columns.values()):
            columns = [column for column, one in hazard.link_columns.items() if one == (link, effect)]
            yield (
                _Place(link.kind, owner, markers[link.marker], link.lag, effect),
                _Linear(rows.design[:, columns], hazard.coefficients[columns], np.zeros(len(plain))),
            )


def _linear_parts(form: Form, large: Model) -> dict[_Place, _Linear]:
    """Without the columns that the fit left out. An ordinal model's intercept stays, for its thresholds."""
    free, parts = np.append(form.model.parameters.matrix.any(axis=1), True), {}
    for place, (design, indices, offset) in _all_linear_parts(form, large):
        if (kept := free[indices]).any() or place.kind == "main":
            parts[place] = _Linear(design[:, kept], indices[kept], offset)
    return parts


def _combinations(design: Array, targets: Array) -> Array | None:
    """The coefficients that make these columns from the design's, if there are any."""
    triangle, width = triangle_of(np.hstack([design, targets])), design.shape[1]
    lengths = np.linalg.norm(triangle, axis=0)
    scales = np.where(lengths[:width] > 0, lengths[:width], 1.0)
    solved = np.linalg.lstsq(triangle[:, :width] / scales, triangle[:, width:], rcond=1e-13)[0]
    solved /= scales[:, None]
    left = np.linalg.norm(triangle[:, width:] - triangle[:, :width] @ solved, axis=0)
    allowed = _OF_SPREAD * targets.std(axis=0) * np.sqrt(len(targets)) + _OF_LENGTH * lengths[width:]
    return solved if (left <= allowed).all() else None


def _coefficient_map(
    small: Model, large: Model, mine: dict[_Place, _Linear], theirs: dict[_Place, _Linear]
) -> Array | None:
    """The first natural parameter is one, so the first column takes up a difference in offsets."""
    if not mine.keys() <= theirs.keys():
        return None
    found = np.zeros((len(large.parameters.origin), len(small.parameters.origin)))
    for place, wide in theirs.items():
        if place in mine:
            own = mine[place]
            used = own.indices != ZERO
            difference = np.where(np.isclose(own.offset, wide.offset, 1e-7, 0), 0, own.offset - wide.offset)
            targets = np.column_stack([difference, own.design[:, used]])
            sources = np.append(ONE, own.indices[used])
        elif place.kind == "zero":
            targets = np.full((len(wide.design), 1), -_NEARLY_INFINITE)
            sources = np.array([ONE])
        else:
            continue
        if (solved := _combinations(wide.design, targets)) is None:
            return None
        used = wide.indices != ZERO
        found[np.ix_(wide.indices[used], sources)] = solved[used]
        if not used.all():
            found[np.ix_(large.regressions[place.owner].thresholds, sources)] = -solved[~used]
    for one, other in _regression_pairs(small, large):
        shared = len(one.dispersions)
        found[other.thresholds, one.thresholds] = found[other.dispersions[:shared], one.dispersions] = 1.0
        found[other.dispersions[shared:], ONE] = _NEARLY_INFINITE
    return found


def _regression_pairs(small: Model, large: Model) -> list[tuple[Regression, Regression]]:
    places = paired_regressions(small, large)
    return [(one, large.regressions[place]) for one, place in zip(small.regressions, places, strict=True)]


def same_kind(smaller: Estimates[Model], larger: Estimates[Model]) -> bool:
    """Whether the families, links and handling of late entry allow nesting."""
    small, large = smaller.model, larger.model
    if len(small.regressions) != len(large.regressions) or len(hazards_of(small)) != len(hazards_of(large)):
        return False
    if (
        isinstance(small, JointModel)
        and isinstance(large, JointModel)
        and smaller.counts["late_entries"]
        and small.spec.association
        and (small.from_origin, small.origin) != (large.from_origin, large.origin)
    ):
        return False
    families = [(one.family, other.family) for one, other in _regression_pairs(small, large)]
    return all(
        (mine.name == theirs.name or (mine.name, theirs.name) in _LIMITS)
        and mine.link == theirs.link
        and mine.zero_inflated <= theirs.zero_inflated
        for mine, theirs in families
    )


def _has_random_trend(marker: Regression, clock: str) -> bool:
    products = (product for term in marker.spec.formula.random for product in term.terms)
    return any(clock in factor.variables for product in products for factor in product)


def _unidentified(
    small: Model, large: Model, mine: dict[_Place, _Linear], theirs: dict[_Place, _Linear], cov: Array
) -> str:
    """A new link tells nothing if the smaller model's marker does not vary in the way that it measures."""
    places = paired_regressions(small, large)
    for place in (place for place in theirs if place not in mine):
        if place.kind == "zero":
            if len(theirs[place].indices) > 1:
                return "the coefficients of zero inflation"
            continue
        marker, main = large.regressions[place.marker], _Place("main", place.marker)
        own = large.effects.of(marker.name)
        rank = rank_of(cov[np.ix_(own, own)])
        n_links = sum((one.owner, one.marker) == (place.owner, place.marker) for one in theirs)
        grows = rank < len(own) or len(mine[main].indices) < len(theirs[main].indices)
        level = not _has_random_trend(small.regressions[places.index(place.marker)], small.spec.time)
        if grows and (n_links > rank or (place.kind == "slope" and level)):
            return f"the links to {marker.name}"
    return ""


def embed(small: Form, large: Form) -> Embedding | None:
    """For models of the `same_kind`. None if they are not nested."""
    mine, theirs = _linear_parts(small, large.model), _linear_parts(large, large.model)
    coefficients = _coefficient_map(small.model, large.model, mine, theirs)
    if coefficients is None or (covariance := covariance_map(small, large)) is None:
        return None
    n_limits = sum(
        (one.family.name != other.family.name) + (one.family.zero_inflated != other.family.zero_inflated)
        for one, other in _regression_pairs(small.model, large.model)
    )
    return Embedding(
        coefficients,
        covariance,
        n_limits + len(large.model.effects.names) - rank_of(covariance.interior),
        _unidentified(small.model, large.model, mine, theirs, covariance.interior),
    )


def working_within(embedding: Embedding, smaller: Estimates[Model], large: Model) -> Array:
    """The larger model's working parameters at the smaller's estimates, a little inside any boundary."""
    small, parameters = smaller.model, large.parameters
    scaling = embedding.covariance.large_scaling
    standardised = np.linalg.solve(embedding.covariance.small_scaling, small.effects.factor(smaller.natural))
    cov = embedding.covariance(standardised @ standardised.T)
    usual = np.linalg.solve(scaling, large.effects.factor(parameters.origin)).diagonal() ** 2
    cov += _NEARLY_ZERO * np.diag(usual + cov.diagonal())
    present = large.effects.indices != ZERO
    natural = embedding.coefficients @ smaller.natural
    natural[large.effects.indices[present]] = (scaling @ np.linalg.cholesky(cov))[present]
    moved = np.flatnonzero(parameters.matrix.any(axis=1))
    lengths = np.linalg.norm(parameters.matrix[moved], axis=1)
    gaps = (natural - parameters.origin)[moved]
    scaled = parameters.matrix[moved] / lengths[:, None]
    return np.asarray(np.linalg.lstsq(scaled, gaps / lengths, rcond=None)[0])
