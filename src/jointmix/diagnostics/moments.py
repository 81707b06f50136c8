"""Quantities whose mean is zero if the model is right, at posterior draws of the random effects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array, group_sums
from jointmix.diagnostics import serial, spread
from jointmix.diagnostics.dispersion import has_fixed_spread
from jointmix.diagnostics.draws import Drawn
from jointmix.likelihood.blocked import dense
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN

BINS = 7
NORMALITY = "normal random effect"
_TAILS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# Beyond this variance of a predictor, as under separation, its error is far from normal.
_MOST_DOUBT = 0.5
# The squared score of a very rare value; and the covariance of a uniform one's being below each tail.
_RARE_SQUARE = 0.25
_TAIL_COV = np.minimum.outer(_TAILS, _TAILS) - np.outer(_TAILS, _TAILS)


class Moments(NamedTuple):
    """`by_subject` is averaged over draws.

    `squares` sums the outer products of single items at single draws.
    """

    check: str
    part: str
    by_subject: Array
    squares: Array
    #: The covariance that the draws add to the weighted sum, beyond what repeated subjects would have.
    noise: Array
    #: For sums of events or bins: the cross-products of (moments, fitted columns), expected and observed.
    variations: Array = np.empty(0)
    #: For products of pairs: their weighted sum, if each pair were equal.
    fullest: float = 0.0
    #: The covariance of one more item. If a few rare values carry the sums, the scores can fit those exactly.
    spare: Array | float = 0.0

    @classmethod
    def of(cls, check: str, part: str, items: Array, subject: Array, weights: Array) -> "Moments":
        """From (items, draws, moments)."""
        flat = (items * np.sqrt(weights[subject])[:, None, None]).reshape(-1, items.shape[2])
        count = items.shape[1]
        mean = group_sums(items.mean(axis=1), subject, len(weights))
        # A subject of weight w has one set of draws, where w subjects would have their own.
        heavy = np.flatnonzero(weights > 1)
        by_draw = group_sums(items, subject, len(weights))[heavy] if len(heavy) else items[:0]
        spread = (by_draw - mean[heavy, None]) * np.sqrt(weights * np.maximum(weights - 1, 0))[
            heavy, None, None
        ]
        noise = np.tensordot(spread, spread, ([0, 1], [0, 1])) / (count * (count - 1))
        return cls(check, part, mean, flat.T @ flat / count, noise)


def _curves(values: Array, degree: int = 3) -> Array:
    """Bounded functions of a variable, along a new last axis, so that no outlier carries a test."""
    bounded = np.tanh((values - values.mean()) / (2 * values.std() + 1e-300)) if values.size else values
    return np.polynomial.chebyshev.chebvander(bounded, degree)[..., 1:]


def _bin_variations(moments: Moments, weights: Array) -> Array:
    """Only the gap between the two matters. It shrinks as the draws tell less of a subject."""
    centring = np.eye(BINS) - 1 / BINS
    excess = weights @ moments.by_subject
    share = weights @ np.square(moments.by_subject).sum(axis=1) / moments.squares.trace()
    return np.array([np.zeros((BINS, BINS)), share * (centring * excess) @ centring])


def effect_moments(drawn: Drawn) -> Iterator[Moments]:
    model = drawn.model
    weights = drawn.chunk.weights
    sds = np.linalg.norm(model.effects.factor(drawn.natural), axis=1)
    gone = model.vanished(drawn.natural)
    for level in drawn.levels:
        for place, effect in enumerate(level.effects):
            if not gone[effect]:
                seen, expected = (
                    np.eye(BINS)[
                        np.minimum(
                            (BINS * special.ndtr(draws[:, :, place] / sds[effect])).astype(int), BINS - 1
                        )
                    ]
                    - 1 / BINS
                    for draws in (level.draws, level.survivors)
                )
                # Late entrants are survivors, and are compared with what survival alone implies.
                seen[level.late] -= expected
                moments = Moments.of(NORMALITY, model.effects.labels[effect], seen, level.subject, weights)
                yield moments._replace(variations=_bin_variations(moments, weights))


def _fixed_doubt(drawn: Drawn, estimates: Estimates, index: int) -> Array | float:
    """Draws of the error in each row's fixed part.

    Fitting shrinks residuals, and in a family with no spread of its own that would look like light tails.
    """
    submodel = drawn.model.submodels[index]
    if not has_fixed_spread(submodel):
        return 0.0
    design = submodel.observe(drawn.chunk, index).designs[MEAN].fixed
    within = drawn.within_groups(index, design, np.ones(len(design)))
    slopes = estimates.jacobian[submodel.mean.coefficients]
    variance = ((within @ (slopes @ estimates.cov @ slopes.T)) * within).sum(axis=1)
    deviates = special.ndtri((np.arange(drawn.count) + 0.5) / drawn.count)
    return np.outer(np.sqrt(np.clip(variance, 0, _MOST_DOUBT)), deviates)


def _spread_moments(drawn: Drawn, index: int, scores: Array, main: Array) -> Iterator[Moments]:
    model = drawn.model
    submodel = model.submodels[index]
    items = {spread.WITH_MEAN: scores[..., None] * _curves(main, degree=2)}
    if level := spread.level_to_check(model, submodel):
        group = model.groups(drawn.chunk, index)[level.name].codes
        items[spread.BY_GROUP] = spread.pair_products(scores, group)[..., None]
    subject = drawn.chunk.responses[index].subject
    for check, own in items.items():
        yield Moments.of(check, submodel.spec.label, own, subject, drawn.chunk.weights)


def _serial_moments(
    drawn: Drawn, index: int, order: serial.Order, lower: Array, upper: Array
) -> Iterator[Moments]:
    scores, masses = ((lower + upper) / 2 - 0.5)[..., None], upper - lower
    subject = drawn.chunk.responses[index].subject
    weights = drawn.chunk.weights
    part = drawn.model.submodels[index].spec.label
    discrete = drawn.model.submodels[index].family.discrete
    # The least variance that a score can have beside such a mass; exact for a binary response.
    variances = masses * (1 - masses) / 4
    for check, earlier, later in order.pairs(drawn.model, index, drawn.chunk):
        moments = Moments.of(check, part, scores[earlier] * scores[later], subject[later], weights)
        squares = (scores[earlier] ** 2 + scores[later] ** 2).mean(axis=(1, 2)) / 2
        # Pairs of rare values carry the variance, and a study may by chance have none.
        expected = weights[subject[later]] @ (variances[earlier] * variances[later]).mean(axis=1)
        yield moments._replace(
            variations=np.array([[[expected]], moments.squares]),
            fullest=float(weights[subject[later]] @ squares),
            spare=_RARE_SQUARE**2 * discrete,
        )


def response_moments(
    drawn: Drawn, estimates: Estimates, orders: Sequence[serial.Order | None]
) -> Iterator[Moments]:
    for index, (submodel, records) in enumerate(
        zip(drawn.model.submodels, drawn.chunk.responses, strict=True)
    ):
        lower, upper, at = drawn.cdf_limits(index, _fixed_doubt(drawn, estimates, index))
        part = submodel.spec.label
        rest = records.subject, drawn.chunk.weights
        discrete = submodel.family.discrete
        # A 0/1 response with the right mean has the right distribution.
        if not submodel.family.has_trials or submodel.spec.response.counted:
            below = np.clip((_TAILS - lower[..., None]) / np.maximum(upper - lower, 1e-300)[..., None], 0, 1)
            yield Moments.of("response distribution", part, below - _TAILS, *rest)._replace(
                spare=_TAIL_COV * discrete
            )
        centred = ((lower + upper) / 2 - 0.5)[..., None]
        curves = _curves(at.main)
        yield Moments.of("link function", part, centred * curves, *rest)._replace(
            spare=_RARE_SQUARE * discrete * np.eye(curves.shape[-1])
        )
        if drawn.model.hazards:
            yield Moments.of("trajectory", part, centred * _curves(records.time)[:, None], *rest)
        if submodel.family.dispersions:
            yield from _spread_moments(drawn, index, spread.outlyingness(lower, upper), at.main)
        if order := orders[index]:
            if has_fixed_spread(submodel):
                # The doubt moves all rows the same way at a draw, which would make them look correlated.
                lower, upper, _ = drawn.cdf_limits(index)
            yield from _serial_moments(drawn, index, order, lower, upper)


def event_moments(drawn: Drawn, model: Model) -> Iterator[Moments]:
    weights = drawn.chunk.weights
    effects = np.zeros((len(weights), drawn.count, 0))
    if model.spec.id in model.spec.groupings:
        own = drawn.levels[-1]
        effects = own.draws[:, :, ~model.vanished(drawn.natural)[own.effects]]
    everyone = np.arange(len(weights))
    sds = np.maximum(effects.std(axis=(0, 1)), 1e-300)
    for hazard, rows, events, expected in drawn.hazards():
        elapsed = rows.elapsed - model.origin * (not hazard.spec.reset)
        residual = events - expected
        typical = np.median(elapsed[rows.events > 0]) if rows.events.any() else 1.0
        # Smooth in time, since the hazard's nodes must integrate them.
        waves = np.polynomial.chebyshev.chebvander(np.tanh(elapsed / max(1.5 * typical, 1e-300)) * 2 - 1, 3)[
            :, 1:
        ]
        columns = np.column_stack([waves, dense(rows.designs.baselines), rows.designs.plain])
        counts = [weights[rows.nodes.subject] * count.mean(axis=1) for count in (expected, events)]
        by_subject = group_sums(residual[..., None] * waves[:, None], rows.nodes.subject, len(weights))
        moments = Moments.of("baseline hazard", hazard.name, by_subject, everyone, weights)
        # Jumps follow the events exactly.
        if not hazard.breslow:
            yield moments._replace(variations=np.array([(columns.T * count) @ columns for count in counts]))
        if effects.shape[2]:
            totals = group_sums(residual, rows.nodes.subject, len(weights))[..., None]
            yield Moments.of(
                "link to the hazard", hazard.name, totals * np.tanh(effects / sds / 2), everyone, weights
            )
