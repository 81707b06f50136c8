"""Tests of the model, and the gradient function, from quantities whose mean is zero if it is right.

Each is averaged over posterior draws and summed by subject. The fit has already used some of their
variation, so their variance is what is left after regressing them on the subjects' scores.
"""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, group_sums
from jointmix.diagnostics import serial, spread
from jointmix.diagnostics.dispersion import Excess, excesses
from jointmix.diagnostics.draws import Drawn
from jointmix.diagnostics.moments import BINS, NORMALITY, effect_moments, event_moments, response_moments
from jointmix.inference.freedom import critical_value
from jointmix.inference.training import Training
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model

#: The chance that any check of a right model is flagged.
FALSE_ALARM = 0.01
_DRAWS = 24
# Any number of draws gives a valid test. Among so many subjects, a few give power enough.
_MANY_SUBJECTS, _FEW_DRAWS = 20_000, 8
_SUBJECTS_A_COLUMN = 5
# A direction with less than this share of the largest variance is not tested.
_NEGLIGIBLE = 1e-6
# Among more subjects than this, none has leverage enough to matter.
_MOST_WITH_LEVERAGE = 5_000
# A subject who alone fixes a parameter has a leverage of one, and no residual to restore.
_MOST_LEVERAGE = 0.9


class MomentTotals(NamedTuple):
    """`products` are the weighted cross-products, over subjects, of (moments, 1, scores)."""

    check: str
    part: str
    products: Array
    squares: Array
    noise: Array
    variations: Array
    fullest: float
    spare: Array | float
    n_subjects: int
    #: In a small study, the subjects' own rows of those columns, and their weights.
    rows: tuple[Array, Array] | None


def _checksum(model: Model, chunk: Any) -> int:
    """For the seed. Otherwise all studies of one size would share their draws' luck, good or bad."""
    if not model.submodels:
        return zlib.crc32(chunk.outcomes.exit.astype("<f4").tobytes())
    submodel, records = model.submodels[0], chunk.responses[0]
    values = submodel.spec.response.evaluate(records.columns, submodel.states, chunk.whose(records.subject))
    return zlib.crc32(values[0].astype("<f4").tobytes())


def _chunk_sums(
    estimates: Estimates,
    orders: Sequence[serial.Order | None],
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
    count = _DRAWS if estimates.counts["subjects"] <= _MANY_SUBJECTS else _FEW_DRAWS
    drawn = Drawn(model, natural, scheme, block, state, chunk, (*seed, _checksum(model, chunk)), count)
    scores = block.by_subject(block.derivatives(model.parameters.at(estimates.working), scheme, state).scores)
    found = list(effect_moments(drawn))
    if not effects_only:
        found += [
            *response_moments(drawn, estimates, orders),
            *(event_moments(drawn, model) if model.hazards else ()),
        ]
    if isinstance(chunk, Cohort) and model.spec.centre:
        # Only the centres are independent.
        weights = np.ones(len(chunk.centres.levels))
        scores = group_sums(scores, chunk.centres.codes, len(weights))
        found = [
            one._replace(by_subject=group_sums(one.by_subject, chunk.centres.codes, len(weights)))
            for one in found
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
            one.fullest,
            one.spare,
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
    #: Of the residuals, in a check of pairs of them.
    correlation: float = np.nan
    #: How far below zero the fitting of the mean may have put the totals.
    slack: float = 0.0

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
            if check in serial.CHECKS.values():
                squares = variations.max(axis=0)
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
        cov += parts[0].spare * inflation
        return cls(check, part, weight * slopes[0], cov, df)

    def test(self) -> tuple[float, int, float]:
        """Hotelling's statistic, its degrees of freedom and its p-value."""
        values, axes = np.linalg.eigh(self.cov)
        kept = values > _NEGLIGIBLE * max(values[-1], 1e-300)
        totals = self.totals - np.clip(self.totals, -self.slack, 0)
        statistic = float((totals @ axes[:, kept]) ** 2 @ (1 / values[kept]))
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


def _correlation(parts: Sequence[MomentTotals]) -> float:
    """That of normal residuals whose ranks have the correlation that these products show."""
    fullest = sum(part.fullest for part in parts)
    return (
        float(2 * np.sin(np.pi / 6 * sum(part.products[0, 1] for part in parts) / fullest))
        if fullest
        else np.nan
    )


def departures(training: Training, seed: int, effects_only: bool = False) -> list[Departure | Excess]:
    repeated = training.study.weight_type == "frequency"
    model = training.estimates.model
    orders = [] if effects_only else serial.orders_of(model, training.study)
    by_chunk = training.run_seeded(
        partial(_chunk_sums, training.estimates, orders, effects_only, repeated), seed
    )
    sums, spreads = zip(*by_chunk, strict=True)
    remedies = spread.remedies(model) | serial.remedies(model, orders)
    slacks = serial.slacks(model)
    found = [
        Departure.of(parts, training.study.design_effect, repeated)._replace(
            remedy=remedies.get((parts[0].check, parts[0].part), ""),
            correlation=_correlation(parts),
            slack=training.study.design_effect * slacks.get((parts[0].check, parts[0].part), 0.0),
        )
        for parts in zip(*sums, strict=True)
    ]
    return [*found, *map(Excess.pooled, zip(*spreads, strict=True))]


def check_table(found: Sequence[Departure | Excess]) -> pd.DataFrame:
    rows = [(one.check, one.part, *one.test()) for one in found]
    table = pd.DataFrame(rows, columns=["check", "part", "statistic", "df", "p_value"])
    flagged = table.p_value < FALSE_ALARM / max(len(table), 1)
    remedies = [one.remedy if isinstance(one, Departure) else "" for one in found]
    correlations = [one.correlation if isinstance(one, Departure) else np.nan for one in found]
    return table.assign(flagged=flagged, remedy=np.where(flagged, remedies, ""), correlation=correlations)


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
