"""Whether one model is a special case of another, and where in the other's parameters it lies."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.inference.covariances import CovarianceMap, covariance_map, rank_of
from jointmix.inference.forms import EventRows, Form, paired, paired_submodels
from jointmix.inference.nested_residuals import absorbs_effects, is_within, place_correlation, place_intercept
from jointmix.likelihood.families.family import INFLATED
from jointmix.likelihood.parameters import ONE, ZERO
from jointmix.likelihood.scaling import triangle_of
from jointmix.models.estimates import Estimates
from jointmix.models.events.hazard import Hazard
from jointmix.models.events.links import Link, LinkColumn
from jointmix.models.model import Model
from jointmix.models.predictor import FRAILTY, MEAN, ZEROS, Predictor
from jointmix.models.submodel import Submodel

# A column is in a span if what is left of it is within these shares of its spread and of its length.
_OF_SPREAD, _OF_LENGTH = 1e-5, 1e-10
# A start near a limit: the log of a family's parameter, minus the logit of an extra zero, and a variance.
_NEARLY_INFINITE, _NEARLY_ZERO = 6.0, 1e-4


class _Place(NamedTuple):
    """A linear part of a model. Regressions and hazards have the numbers of the larger model's."""

    #: A predictor's role, or `hazard`.
    kind: str
    owner: int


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


def _as_in(large: Model, model: Model, column: LinkColumn) -> tuple[Link, int]:
    """With the larger model's name for its marker."""
    pairs = zip(model.submodels, paired_submodels(model, large), strict=True)
    names = {submodel.name: large.submodels[owner].name for submodel, owner in pairs}
    return column.link._replace(marker=names.get(column.link.marker, column.link.marker)), column.which


def _made_up(link: tuple[Link, int], n_rows: int, small: Model, large: Model) -> Array:
    """Values of a link, around every number at which a curve of either model may change its course."""
    landmarks = [
        number
        for model in (small, large)
        for curves in (hazard.linking.curves for hazard in model.hazards)
        for column, numbers in (curves.landmarks.items() if curves else ())
        if _as_in(large, model, column) == link
        for number in numbers
    ]
    rng = np.random.default_rng(zlib.crc32(repr(link).encode()))
    centres = np.array([0.0, *landmarks])
    return np.asarray(rng.choice(centres, n_rows) + rng.normal(0, np.ptp(centres) / 4 or 1.0, n_rows))


def _hazard_part(model: Model, hazard: Hazard, event: EventRows, small: Model, large: Model) -> _Linear:
    linking = hazard.linking
    values = {
        one: _made_up(_as_in(large, model, one), len(event.design), small, large) for one in linking.read
    }
    design = event.design.copy()
    for column, one in linking.linear.items():
        design[:, column] *= values[one]
    if curves := linking.curves:
        design[:, linking.curved] *= curves.columns(
            [values[one] for one in curves.links], list(event.knowns.T)
        )
    indices = np.append(hazard.of_baselines, hazard.coefficients[1:])
    return _Linear(np.hstack([event.baseline, design[:, 1:]]), indices, event.offset)


def _hazard_owners(model: Model, large: Model) -> list[int]:
    return paired([one.name for one in model.hazards], [one.name for one in large.hazards])


def _all_linear_parts(form: Form, small: Model, large: Model) -> Iterator[tuple[_Place, _Linear]]:
    model = form.model
    for submodel, owner, rows in zip(
        model.submodels, paired_submodels(model, large), form.responses, strict=True
    ):
        for role, (fixed, offset, _) in rows.designs.items():
            yield _Place(role, owner), _Linear(fixed, submodel.predictors[role].coefficients, offset)
    for owner, hazard, event in zip(_hazard_owners(model, large), model.hazards, form.events, strict=True):
        yield _Place("hazard", owner), _hazard_part(model, hazard, event, small, large)


def _free(model: Model) -> Array:
    """By natural parameter, and for ZERO."""
    return np.append(model.parameters.matrix.any(axis=1), True)


def _linear_parts(form: Form, small: Model, large: Model) -> dict[_Place, _Linear]:
    """Without the columns that the fit left out. An ordinal model's intercept stays, for its thresholds."""
    free = _free(form.model)
    parts = {}
    for place, (design, indices, offset) in _all_linear_parts(form, small, large):
        if (kept := free[indices]).any() or place.kind == MEAN or offset.any():
            parts[place] = _Linear(design[:, kept], indices[kept], offset)
    return parts


def _links(model: Model, large: Model) -> list[tuple[int, Link, int]]:
    """Each number that a hazard reads, after the larger model's number for that hazard."""
    free = _free(model)
    found = []
    for owner, hazard in zip(_hazard_owners(model, large), model.hazards, strict=True):
        linking = hazard.linking
        read = [one for column, one in linking.linear.items() if free[hazard.coefficients[column]]]
        read += linking.curves.links if linking.curves else []
        found += [(owner, *_as_in(large, model, one)) for one in read]
    return list(dict.fromkeys(found))


def _combinations(design: Array, targets: Array) -> Array | None:
    """The coefficients that make these columns from the design's, if there are any."""
    triangle = triangle_of(np.hstack([design, targets]))
    width = design.shape[1]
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
        elif place.kind != "hazard":
            simpler = large.submodels[place.owner].family.limit
            limit = (
                _NEARLY_INFINITE if place.kind != ZEROS and simpler and simpler.grows else -_NEARLY_INFINITE
            )
            targets = limit - wide.offset[:, None]
            sources = np.array([ONE])
        else:
            continue
        if (solved := _combinations(wide.design, targets)) is None:
            return None
        used = wide.indices != ZERO
        found[np.ix_(wide.indices[used], sources)] = solved[used]
        if not used.all():
            found[np.ix_(large.submodels[place.owner].thresholds, sources)] = -solved[~used]
    for one, other in _submodel_pairs(small, large):
        found[other.thresholds, one.thresholds] = 1.0
    return found


def _submodel_pairs(small: Model, large: Model) -> list[tuple[Submodel, Submodel]]:
    places = paired_submodels(small, large)
    return [(one, large.submodels[place]) for one, place in zip(small.submodels, places, strict=True)]


def same_kind(smaller: Estimates, larger: Estimates) -> bool:
    """Whether the families, links and handling of late entry allow nesting."""
    small, large = smaller.model, larger.model
    if len(small.submodels) != len(large.submodels) or len(small.hazards) != len(large.hazards):
        return False
    if (
        smaller.counts.get("late_entries")
        and small.spec.links_effects
        and (small.spec.from_origin, small.origin) != (large.spec.from_origin, large.origin)
    ):
        return False
    places = paired(*([hazard.name for hazard in model.hazards] for model in (small, large)))
    if any(
        (one.spec.reset, bool(one.breslow))
        != (large.hazards[place].spec.reset, bool(large.hazards[place].breslow))
        for one, place in zip(small.hazards, places, strict=True)
    ):
        return False
    families = [(one.family, other.family) for one, other in _submodel_pairs(small, large)]
    return all(
        mine.name in (theirs.name, theirs.limit and theirs.limit.family)
        and mine.link == theirs.link
        and mine.signature == theirs.signature
        and (mine.zeros == theirs.zeros or (not mine.zeros and theirs.zeros == INFLATED))
        for mine, theirs in families
    ) and all(is_within(one.residual, other.residual) for one, other in _submodel_pairs(small, large))


def _has_random_trend(predictor: Predictor, clock: str) -> bool:
    products = (product for term in predictor.spec.formula.random for product in term.terms)
    return any(clock in factor.variables for product in products for factor in product)


def _unidentified(
    small: Model, large: Model, mine: dict[_Place, _Linear], theirs: dict[_Place, _Linear], cov: Array
) -> str:
    """A new link tells nothing if the smaller model's marker does not vary in the way that it measures."""
    places = paired_submodels(small, large)
    for place in (place for place in theirs if place not in mine and place.kind != "hazard"):
        predictor = large.submodels[place.owner].predictors[place.kind]
        if len(theirs[place].indices) + len(predictor.effects) > 1:
            return f"the coefficients of {'zero inflation' if place.kind == ZEROS else 'the dispersion'}"
    known = _links(small, large)
    links = _links(large, large)
    for owner, link, _ in (one for one in links if one not in known):
        role = link.kind.role
        if role == FRAILTY:
            if link.marker not in small.frailties:
                return f"the links to the frailty of {link.marker}"
            continue
        marker = [one.name for one in large.submodels].index(link.marker)
        own = large.submodels[marker].predictors[role].effects
        rank = rank_of(cov[np.ix_(own, own)])
        n_links = sum(
            (other, one.marker, one.kind.role) == (owner, link.marker, role) for other, one, _ in links
        )
        read = _Place(role, marker)
        grows = rank < len(own) or read not in mine or len(mine[read].indices) < len(theirs[read].indices)
        flat = not _has_random_trend(small.submodels[places.index(marker)].mean, small.spec.time)
        if grows and (n_links > rank or (link.kind.needs_trend and flat)):
            return f"the links to {'' if role == MEAN else f'the {role} of '}{link.marker}"
    return ""


def embed(small: Form, large: Form) -> Embedding | None:
    """For models of the `same_kind`. None if they are not nested."""
    mine = _linear_parts(small, small.model, large.model)
    theirs = _linear_parts(large, small.model, large.model)
    coefficients = _coefficient_map(small.model, large.model, mine, theirs)
    absorbed = absorbs_effects(small.model, large.model)
    if coefficients is None or (covariance := covariance_map(small, large, absorbed)) is None:
        return None
    n_limits = sum(
        (one.family.name != other.family.name)
        + (one.family.zeros != other.family.zeros)
        + bool(other.residual and other.residual.correlation.continuous and not one.residual)
        for one, other in _submodel_pairs(small.model, large.model)
    )
    return Embedding(
        coefficients,
        covariance,
        n_limits + len(large.model.effects.names) - rank_of(covariance.interior),
        _unidentified(small.model, large.model, mine, theirs, covariance.interior),
    )


def working_within(embedding: Embedding, smaller: Estimates, large: Model) -> Array:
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
    for one, other in _submodel_pairs(small, large):
        if other.residual:
            natural[other.residual.indices] = parameters.origin[other.residual.indices]
        place_correlation(one, other, smaller.natural, natural)
    if absorbs_effects(small, large):
        place_intercept(small, large, smaller.natural, natural)
    moved = np.flatnonzero(parameters.matrix.any(axis=1))
    lengths = np.linalg.norm(parameters.matrix[moved], axis=1)
    gaps = (natural - parameters.origin)[moved]
    scaled = parameters.matrix[moved] / lengths[:, None]
    return np.asarray(np.linalg.lstsq(scaled, gaps / lengths, rcond=None)[0])
