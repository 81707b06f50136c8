"""Residuals of responses and of events."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, group_sums
from jointmix.data.table import with_ids
from jointmix.diagnostics.draws import Drawn, observed_hazards, timed_block
from jointmix.diagnostics.variances import response_variance
from jointmix.errors import check_choice
from jointmix.estimation.levels import settle
from jointmix.inference.training import Training
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.kernels.special import LARGEST_EXPONENT
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.course import Spells
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Model
from jointmix.prediction.glmm import NewRows, chunk_means, population_means
from jointmix.prediction.means import Scale, observed_values, posterior_mean

RESPONSE_KINDS = ("subject", "marginal", "pearson", "quantile")
EVENT_KINDS = ("martingale", "cox-snell")
_THRESHOLD = 1e-3


def _among_survivors(
    model: JointModel, natural: Array, cohort: Cohort, index: int
) -> tuple[FlatBlock, Scheme, State]:
    """A term for each visit: survival to it, with no marker seen. That is all that being there tells."""
    records, entry = cohort.responses[index], cohort.outcomes.entry
    start = model.observed_spells(cohort, model.from_origin).start[records.subject]
    spells = Spells.surviving(
        records.subject, start, np.maximum(records.time, entry[records.subject]), markers=False
    )
    block = model.spell_block(cohort, spells, np.ones(len(records)), 0, natural)
    return block, *settle(block, natural, True, _THRESHOLD)


def _fitted(
    model: Model,
    kind: str,
    index: int,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: State,
    chunk: Chunk,
) -> tuple[Array, Predictors]:
    """Each response's mean, per trial, and the means of its predictors."""
    regression, records = model.regressions[index], chunk.responses[index]
    (_, size, designs), scale = regression.observe(chunk, index), Scale.of(regression)
    at = regression.predictors(natural, designs, size)
    if isinstance(model, GlmmModel):
        if kind == "marginal" or not model.effects.names:
            return population_means(model, scale, designs, kind, natural), at
        rows = NewRows(records.rows, designs, model.groups(chunk))
        main, _, mean = chunk_means(model, None, natural, natural, scheme, block, state, chunk, rows)
        return mean, at._replace(main=main)
    assert isinstance(model, JointModel)
    assert isinstance(chunk, Cohort)
    unit = records.subject
    if kind == "marginal" and len(records):
        (block, scheme, state), unit = _among_survivors(model, natural, chunk, index), np.arange(len(records))
    assert isinstance(block, FlatBlock)
    loadings = designs.random @ model.effects.factor(natural)[model.effects.of(regression.name)]
    clouds = block.clouds(natural, scheme, state)
    main, _, mean = posterior_mean(scale.mean, scale.link, at, loadings, unit, clouds)
    return mean, at._replace(main=main)


def _response_residuals(
    model: Model,
    kind: str,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: State,
    chunk: Chunk,
    seed: tuple[int, ...],
) -> list[pd.DataFrame]:
    drawn, tables = (
        Drawn(model, natural, scheme, block, state, chunk, seed, 1) if kind == "quantile" else None,
        [],
    )
    for index, (regression, records) in enumerate(zip(model.regressions, chunk.responses, strict=True)):
        observed = observed_values(regression, chunk, records)
        if drawn is None:
            fitted, at = _fitted(model, kind, index, natural, scheme, block, state, chunk)
            residual = observed - fitted
            if kind == "pearson":
                residual /= np.sqrt(np.maximum(response_variance(regression, fitted, at), 1e-300))
        else:
            lower, upper, at = drawn.cdf_limits(index)
            fitted = Scale.of(regression).mean(at)[:, 0]
            residual = special.ndtri(
                np.clip(lower + drawn.rng.random(lower.shape) * (upper - lower), 1e-15, 1 - 1e-15)
            )[:, 0]
        keys = (
            with_ids(
                model.spec.id, chunk.ids[records.subject], {"marker": regression.name, "time": records.time}
            )
            if isinstance(model, JointModel)
            else {}
        )
        tables.append(
            pd.DataFrame(
                keys | {"observed": observed, "fitted": fitted, "residual": residual}, index=records.rows
            )
        )
    return tables


def _rate(at: Predictors) -> Array:
    return np.asarray(np.exp(np.minimum(at.main, LARGEST_EXPONENT)))


def _mean_hazards(
    model: JointModel, natural: Array, scheme: Scheme, block: Block, state: State, cohort: Cohort
) -> Iterator[tuple[Array, Array]]:
    """For each cause: its rows' subjects, and the posterior means of their expected events."""
    timed = timed_block(model, natural, block, cohort)
    assert isinstance(timed, FlatBlock)
    shares, factor = timed.unit_shares(natural, scheme, state), model.effects.factor(natural)
    for hazard, rows in observed_hazards(model, natural, cohort):
        (fixed, loadings), unit = hazard.predictor(rows.designs, natural), rows.nodes.owner
        at, clouds = Predictors(fixed, rows.nodes.weight, ()), timed.clouds(natural, scheme, state)
        rates = posterior_mean(_rate, "log", at, loadings @ factor, unit, clouds)[2]
        yield rows.nodes.subject, rates * rows.nodes.weight * shares[unit]


def _event_residuals(
    model: JointModel,
    kind: str,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: State,
    cohort: Cohort,
    seed: tuple[int, ...],
) -> list[pd.DataFrame]:
    if kind == "martingale":
        by_cause = _mean_hazards(model, natural, scheme, block, state, cohort)
    else:
        drawn = Drawn(model, natural, scheme, block, state, cohort, seed, 1).hazards()
        by_cause = ((rows.nodes.subject, expected[:, 0]) for _, rows, _, expected in drawn)
    tables = []
    for index, (hazard, (subject, expected)) in enumerate(zip(model.hazards, by_cause, strict=True)):
        total, happened = group_sums(expected, subject, len(cohort.ids)), (cohort.outcomes.cause == index) * 1
        columns = {"event": hazard.name, "time": cohort.outcomes.exit, "observed": happened, "fitted": total}
        columns["residual"] = happened - total if kind == "martingale" else total
        tables.append(pd.DataFrame(with_ids(model.spec.id, cohort.ids, columns)))
    return tables


def residual_table(training: Training, kind: str, seed: int) -> pd.DataFrame:
    model = training.estimates.model
    check_choice("kind", kind, RESPONSE_KINDS + EVENT_KINDS * isinstance(model, JointModel))
    if isinstance(model, JointModel) and kind in EVENT_KINDS:
        by_chunk = training.run_seeded(partial(_event_residuals, model, kind), seed)
        return pd.concat(
            [table for tables in zip(*by_chunk, strict=True) for table in tables], ignore_index=True
        )
    by_chunk = training.run_seeded(partial(_response_residuals, model, kind), seed)
    table = pd.concat([pd.concat(tables).sort_index(kind="stable") for tables in zip(*by_chunk, strict=True)])
    return table.set_axis(training.row_names(table.index.to_numpy()))
