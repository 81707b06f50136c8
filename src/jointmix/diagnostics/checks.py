"""Tests of the model, and the gradient function, from quantities whose mean is zero if it is right.

Each is averaged over posterior draws and summed by subject. The fit has already used some of their
variation, so their variance is what is left after regressing them on the subjects' scores.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, group_sums
from jointmix.diagnostics import spread
from jointmix.diagnostics.dispersion import Excess, excesses, has_fixed_spread
from jointmix.diagnostics.draws import Drawn
from jointmix.inference.freedom import critical_value
from jointmix.inference.training import Training
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN

#: The chance that any check of a right model is flagged.
FALSE_ALARM = 0.01
BINS = 7
NORMALITY = "normal random effect"
_TAILS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_DRAWS = 24
_SUBJECTS_A_COLUMN = 5
# A direction with less than this share of the largest variance is not tested.
_NEGLIGIBLE = 1e-6
# Beyond this variance of a predictor, as under separation, its error is far from normal.
_MOST_DOUBT = 0.5
# Among more subjects than this, none has leverage enough to matter.
_MOST_WITH_LEVERAGE = 5_000
# A subject who alone fixes a parameter has a leverage of one, and no residual to restore.
_MOST_LEVERAGE = 0.9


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
    #: For sums over events or bins: the cross-products of (moments, fitted columns), expected and observed.
    variations: Array = np.empty(0)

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


def _effect_moments(drawn: Drawn) -> Iterator[Moments]:
    model = drawn.model
    weights = drawn.chunk.weights
    sds = np.linalg.norm(model.effects.factor(drawn.natural), axis=1)
    gone = model.vanished(drawn.natural)
    late, survivors = drawn.entrants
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
                    for draws in (level.draws, survivors)
                )
                # Late entrants are survivors, and are compared with what survival alone implies.
                seen[late] -= expected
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


def _response_moments(drawn: Drawn, estimates: Estimates) -> Iterator[Moments]:
    for index, (submodel, records) in enumerate(
        zip(drawn.model.submodels, drawn.chunk.responses, strict=True)
    ):
        lower, upper, at = drawn.cdf_limits(index, _fixed_doubt(drawn, estimates, index))
        part = submodel.spec.label
        rest = records.subject, drawn.chunk.weights
        # A 0/1 response with the right mean has the right distribution.
        if not submodel.family.has_trials or submodel.spec.response.counted:
            below = np.clip((_TAILS - lower[..., None]) / np.maximum(upper - lower, 1e-300)[..., None], 0, 1)
            yield Moments.of("response distribution", part, below - _TAILS, *rest)
        centred = ((lower + upper) / 2 - 0.5)[..., None]
        yield Moments.of("link function", part, centred * _curves(at.main), *rest)
        if drawn.model.transitions:
            yield Moments.of("trajectory", part, centred * _curves(records.time)[:, None], *rest)
        if submodel.family.dispersions:
            yield from _spread_moments(drawn, index, spread.outlyingness(lower, upper), at.main)


def _event_moments(drawn: Drawn, model: Model) -> Iterator[Moments]:
    weights = drawn.chunk.weights
    effects = drawn.levels[0].draws[:, :, ~model.vanished(drawn.natural)]
    everyone = np.arange(len(weights))
    sds = np.maximum(effects.std(axis=(0, 1)), 1e-300)
    for hazard, rows, events, expected in drawn.hazards():
        elapsed = rows.nodes.time - model.origin
        residual = events - expected
        typical = np.median(elapsed[rows.events > 0]) if rows.events.any() else 1.0
        # Smooth in time, since the hazard's nodes must integrate them.
        waves = np.polynomial.chebyshev.chebvander(np.tanh(elapsed / max(1.5 * typical, 1e-300)) * 2 - 1, 3)[
            :, 1:
        ]
        columns = np.column_stack([waves, rows.designs.plain])
        counts = [weights[rows.nodes.subject] * count.mean(axis=1) for count in (expected, events)]
        yield Moments.of(
            "baseline hazard",
            hazard.name,
            group_sums(residual[..., None] * waves[:, None], rows.nodes.subject, len(weights)),
            everyone,
            weights,
        )._replace(variations=np.array([(columns.T * count) @ columns for count in counts]))
        if effects.shape[2]:
            totals = group_sums(residual, rows.nodes.subject, len(weights))[..., None]
            yield Moments.of(
                "link to the hazard", hazard.name, totals * np.tanh(effects / sds / 2), everyone, weights
            )


class MomentTotals(NamedTuple):
    """`products` are the weighted cross-products, over subjects, of (moments, 1, scores)."""

    check: str
    part: str
    products: Array
    squares: Array
    noise: Array
    variations: Array
    n_subjects: int
    #: In a small study, the subjects' own rows of those columns, and their weights.
    rows: tuple[Array, Array] | None


def _checksum(model: Model, chunk: Chunk) -> int:
    """For the seed. Otherwise all studies of one size would share their draws' luck, good or bad."""
    submodel, records = model.submodels[0], chunk.responses[0]
    values = submodel.spec.response.evaluate(records.columns, submodel.states, chunk.whose(records.subject))
    return zlib.crc32(values[0].astype("<f4").tobytes())


def _chunk_sums(
    estimates: Estimates,
    effects_only: bool,
    repeated: bool,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    chunk: Chunk,
    seed: tuple[int, ...],
) -> tuple[list[MomentTotals], list[Excess]]:
    model = estimates.model
    weights = chunk.weights
    drawn = Drawn(model, natural, scheme, block, state, chunk, (*seed, _checksum(model, chunk)), _DRAWS)
    scores = block.by_subject(block.derivatives(model.parameters.at(estimates.working), scheme, state).scores)
    found = list(_effect_moments(drawn))
    if not effects_only:
        found += [
            *_response_moments(drawn, estimates),
            *(_event_moments(drawn, model) if model.transitions else ()),
        ]
    columns = [np.column_stack([one.by_subject, np.ones(len(weights)), scores]) for one in found]
    small = estimates.counts["subjects"] <= _MOST_WITH_LEVERAGE
    sums = [
        MomentTotals(
            one.check,
            one.part,
            (table.T * weights) @ table,
            one.squares,
            one.noise,
            one.variations,
            len(weights),
            (table, weights) if small else None,
        )
        for one, table in zip(found, columns, strict=True)
    ]
    return sums, [] if effects_only else list(excesses(drawn, repeated))


def _with_shortfall(cov: Array, variations: Array) -> Array:
    """Where counts fall short, so does a variance estimated from them, and that would raise false alarms."""
    if not variations.size:
        return cov
    expected, observed = variations
    size = len(cov)
    scales = np.sqrt(expected.diagonal()[size:]) + 1e-300
    inverse = np.linalg.pinv(expected[size:, size:] / scales / scales[:, None], rtol=1e-10, hermitian=True)
    unexplained = np.hstack([np.eye(size), -(expected[:size, size:] / scales) @ inverse / scales])
    values, axes = np.linalg.eigh(cov)
    root = axes * np.sqrt(np.maximum(values, _NEGLIGIBLE * max(values[-1], 1e-300)))
    whitened = np.linalg.solve(root, unexplained)
    gaps, directions = np.linalg.eigh(whitened @ (expected - observed) @ whitened.T)
    added = root @ directions * np.sqrt(np.maximum(gaps, 0))
    return np.asarray(cov + added @ added.T)


def _left_out_products(
    parts: Sequence[MomentTotals], slopes: Array, inverse: Array, repeated: bool
) -> Array | None:
    """Of each subject's residuals from a regression on the others, if their rows were kept.

    Those with the largest moments also have the most leverage, so plain residuals would be too small.
    """
    kept = [part.rows for part in parts if part.rows is not None]
    if not kept:
        return None
    table, weights = map(np.concatenate, zip(*kept, strict=True))
    moments, regressors = np.split(table, [slopes.shape[1]], axis=1)
    leverage = ((regressors @ inverse) * regressors).sum(axis=1) * (1 if repeated else weights)
    residuals = (moments - regressors @ slopes) / (1 - np.minimum(leverage, _MOST_LEVERAGE))[:, None]
    return np.asarray((residuals.T * weights) @ residuals)


class Departure(NamedTuple):
    """Sums of moments, their covariance, and the degrees of freedom of that (infinite if it is a bound)."""

    check: str
    part: str
    totals: Array
    cov: Array
    df: float
    #: The argument that would give the model what this check looks for, if there is one.
    remedy: str = ""

    @classmethod
    def of(cls, parts: Sequence[MomentTotals], inflation: float, repeated: bool) -> "Departure":
        products = sum(part.products for part in parts)
        squares = np.sum([part.squares for part in parts], axis=0)
        assert isinstance(products, np.ndarray)
        count = sum(part.n_subjects for part in parts)
        size = len(squares)
        noise = np.sum([part.noise for part in parts], axis=0) * repeated
        variations = np.sum([part.variations for part in parts], axis=0)
        check = parts[0].check
        part = parts[0].part
        if count < _SUBJECTS_A_COLUMN * len(products):
            # Too few subjects to regress on. The variance at one draw, with known
            # parameters, is an upper bound.
            return cls(check, part, products[:size, size], squares * inflation + noise, np.inf)
        if check == spread.WITH_MEAN:
            # The subjects with the largest moments have the most leverage, so a regression would leave too
            # little variance. That at known parameters is a bound, and close for a constant dispersion.
            return cls(check, part, products[:size, size], products[:size, :size] * inflation + noise, np.inf)
        inverse = np.linalg.pinv(products[size:, size:], rtol=1e-10, hermitian=True)
        slopes = inverse @ products[size:, :size]
        df = count - len(products) + size
        weight = products[size, size]
        left = _left_out_products(parts, slopes, inverse, repeated)
        if left is None:
            left = (products[:size, :size] - products[:size, size:] @ slopes) * count / df
        cov = _with_shortfall(left, variations) * inflation * weight * inverse[0, 0] + noise
        return cls(check, part, weight * slopes[0], cov, df)

    def test(self) -> tuple[float, int, float]:
        """Hotelling's statistic, its degrees of freedom and its p-value."""
        values, axes = np.linalg.eigh(self.cov)
        kept = values > _NEGLIGIBLE * max(values[-1], 1e-300)
        statistic = float((self.totals @ axes[:, kept]) ** 2 @ (1 / values[kept]))
        size = int(kept.sum())
        if size == 0:
            return statistic, size, 1.0
        if self.df == np.inf:
            p_value = float(special.chdtrc(size, statistic))
        else:
            rest = self.df - size + 1
            p_value = float(special.fdtrc(size, rest, statistic * rest / (size * self.df)))
        if self.check == spread.BY_GROUP:
            # Groups that differ can only make their own rows more alike.
            p_value = p_value / 2 if self.totals[0] > 0 else 1 - p_value / 2
        return statistic, size, p_value


def departures(training: Training, seed: int, effects_only: bool = False) -> list[Departure | Excess]:
    repeated = training.study.weight_type == "frequency"
    by_chunk = training.run_seeded(partial(_chunk_sums, training.estimates, effects_only, repeated), seed)
    sums, spreads = zip(*by_chunk, strict=True)
    found = [Departure.of(parts, training.design_effect, repeated) for parts in zip(*sums, strict=True)]
    remedies = spread.remedies(training.estimates.model)
    return [
        *(one._replace(remedy=remedies.get((one.check, one.part), "")) for one in found),
        *map(Excess.pooled, zip(*spreads, strict=True)),
    ]


def check_table(found: Sequence[Departure | Excess]) -> pd.DataFrame:
    rows = [(one.check, one.part, *one.test()) for one in found]
    table = pd.DataFrame(rows, columns=["check", "part", "statistic", "df", "p_value"])
    flagged = table.p_value < FALSE_ALARM / len(table)
    remedies = [one.remedy if isinstance(one, Departure) else "" for one in found]
    return table.assign(flagged=flagged, remedy=np.where(flagged, remedies, ""))


def gradient_table(
    estimates: Estimates, found: Sequence[Departure | Excess], confidence: float
) -> pd.DataFrame:
    """Posterior over prior density, averaged over subjects and within bins of equal prior probability."""
    tables = []
    effects = estimates.model.effects
    edges = special.ndtri(np.arange(BINS + 1) / BINS)
    sds = dict(zip(effects.labels, np.linalg.norm(effects.factor(estimates.natural), axis=1), strict=True))
    for one in (one for one in found if isinstance(one, Departure) and one.check == NORMALITY):
        level = effects.levels[effects.labels.index(one.part)]
        counts = estimates.counts
        levels = counts["groups"][level] / counts["subjects"]
        scale = BINS / (levels * counts["weighted_subjects"])
        reach = (
            critical_value(1 - (1 - confidence) / BINS) * scale * np.sqrt(np.maximum(one.cov.diagonal(), 0))
        )
        columns = {"effect": one.part, "low": sds[one.part] * edges[:-1], "high": sds[one.part] * edges[1:]}
        columns |= {
            "value": sds[one.part] * special.ndtri((np.arange(BINS) + 0.5) / BINS),
            "gradient": 1 + scale * one.totals,
        }
        tables.append(
            pd.DataFrame(
                columns
                | {
                    "band_low": 1 - reach,
                    "band_high": 1 + reach,
                    "outside": np.abs(scale * one.totals) > reach,
                }
            )
        )
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else pd.DataFrame(
            columns=["effect", "low", "high", "value", "gradient", "band_low", "band_high", "outside"]
        )
    )
