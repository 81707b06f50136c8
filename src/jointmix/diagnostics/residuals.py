"""Residuals of responses and of events."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, Indices, group_sums, run_starts
from jointmix.data.table import with_ids
from jointmix.diagnostics.draws import Drawn, observed_hazards, timed_block
from jointmix.errors import check_choice
from jointmix.estimation.rungs import settle
from jointmix.inference.members import probabilities_at
from jointmix.inference.training import Training
from jointmix.integration.ladder import check_count
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.centres import CentreBlock
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.families.tails import BELOW, EXACT
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.carry_over import series_at, standardised
from jointmix.models.chunks import Chunk
from jointmix.models.classes import drawn_classes
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import HazardRows, Spells
from jointmix.models.events.episodes import by_episode, previous_causes
from jointmix.models.events.spells import observed_spells, spell_block
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, MEAN
from jointmix.prediction.means import Scale, expected, observed_values, over_population
from jointmix.prediction.parts import Predictand

RESPONSE_KINDS = ("subject", "marginal", "pearson", "normalised", "quantile")
EVENT_KINDS = ("martingale", "cox-snell")
_THRESHOLD = 1e-3


def _among_survivors(
    model: Model, natural: Array, cohort: Cohort, index: int
) -> tuple[FlatBlock, Scheme, BlockState]:
    """A term for each visit: survival to it, with no marker seen. That is all that being there tells."""
    records = cohort.responses[index]
    entry = cohort.outcomes.entry
    start = observed_spells(model, cohort, model.spec.from_origin).start[records.subject]
    spells = Spells.surviving(
        records.subject, start, np.maximum(records.time, entry[records.subject]), markers=False
    )
    block = spell_block(model.changed(known_centres=None), cohort, spells, 0, natural)
    return block, *settle(block, natural, True, _THRESHOLD)


def _fitted(
    model: Model,
    kind: str,
    index: int,
    role: str,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    chunk: Any,
) -> tuple[Array, Predictors]:
    """Each response's mean, per trial, or its dispersion; and the means of the predictors behind that."""
    wanted = Predictand(model.submodels[index], role)
    records = chunk.responses[index]
    scale = wanted.scale
    _, size, designs = wanted.submodel.observe(chunk, index)
    at = wanted.at_zero(natural, designs, size)
    loadings = wanted.loadings(designs, model.effects.factor(natural))
    if not model.levels or not len(records) or (kind == "marginal" and not model.hazards):
        found = over_population(scale, at, loadings)
    else:
        groups = [labels.codes for labels in model.groups(chunk, index).values()]
        if kind == "marginal":
            block, scheme, state = _among_survivors(model, natural, chunk, index)
            groups = [np.arange(len(records))]
        clouds = block.row_clouds(natural, scheme, state, groups, loadings)
        found = expected(scale, at, len(loadings), clouds)
    return found.mean, at.shifted(found.shifts)


def _response_residuals(
    model: Model,
    kind: str,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    chunk: Chunk,
    seed: tuple[int, ...],
) -> list[pd.DataFrame]:
    drawn = Drawn(model, natural, scheme, block, state, chunk, seed, 1) if kind == "quantile" else None
    tables = []
    for index, (submodel, records) in enumerate(zip(model.submodels, chunk.responses, strict=True)):
        observed = observed_values(submodel, chunk, records)
        sides = submodel.sides(chunk, index)
        if drawn is None:
            fitted, at = _fitted(model, kind, index, MEAN, natural, scheme, block, state, chunk)
            residual = np.where(sides == EXACT, observed - fitted, np.nan)
            if kind == "normalised" and (series := series_at(submodel, natural, chunk, index)):
                in_a_column = at.shifted(np.zeros((1, len(records), 1)))
                residual = series.whiten(standardised(submodel, observed, in_a_column))[:, 0]
            elif kind in ("pearson", "normalised"):
                if submodel.spec.dispersion and submodel.spec.dispersion.random:
                    dispersion, _ = _fitted(
                        model, kind, index, DISPERSION, natural, scheme, block, state, chunk
                    )
                    at = at._replace(auxiliary=(np.log(dispersion), *at.auxiliary[1:]))
                residual /= np.sqrt(np.maximum(submodel.variance(fitted, at), 1e-300))
        else:
            lower, upper, at = drawn.cdf_limits(index)
            fitted = Scale.of(submodel).mean(at)[:, 0]
            residual = special.ndtri(
                np.clip(lower + drawn.rng.random(lower.shape) * (upper - lower), 1e-15, 1 - 1e-15)
            )[:, 0]
        keys = (
            with_ids(
                model.spec.id, chunk.ids[records.subject], {"marker": submodel.name, "time": records.time}
            )
            if model.hazards
            else {}
        )
        columns = {"observed": observed, "fitted": fitted, "residual": residual}
        if any(one.spec.response.censoring for one in model.submodels):
            columns["censored"] = np.array(["below", "", "above"], dtype=object)[(sides - BELOW).astype(int)]
        tables.append(pd.DataFrame(keys | columns, index=records.rows))
    return tables


def _mean_hazards(
    model: Model, natural: Array, scheme: Scheme, block: Block, state: BlockState, cohort: Cohort
) -> Iterator[tuple[HazardRows, Array]]:
    """For each cause: its rows, and the posterior means of their expected events."""
    timed = timed_block(model, natural, block, cohort)
    assert isinstance(timed, FlatBlock | CentreBlock)
    shares, groups = timed.unit_shares(natural, scheme, state)
    factor = model.effects.factor(natural)
    for hazard, rows in observed_hazards(model, natural, cohort):
        log_hazard = hazard.log_hazard(rows.designs, natural)
        unit = rows.nodes.owner
        rates = log_hazard.mean_rates(
            timed.row_clouds(natural, scheme, state, [groups[unit]], log_hazard.loadings @ factor)
        )
        yield rows, rates * rows.nodes.weight * shares[unit]


def _event_residuals(
    model: Model,
    kind: str,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    cohort: Cohort,
    seed: tuple[int, ...],
) -> list[pd.DataFrame]:
    if kind == "martingale":
        by_cause = _mean_hazards(model, natural, scheme, block, state, cohort)
    else:
        drawn = Drawn(model, natural, scheme, block, state, cohort, seed, 1).hazards()
        by_cause = ((rows, counts[:, 0]) for _, rows, _, counts in drawn)
    tables = []
    episodes = cohort.episodes
    _, _, stop, cause = by_episode(episodes)
    for hazard, (rows, counts) in zip(model.hazards, by_cause, strict=True):
        # A Cox-Snell residual is the wait for one event, so a new one begins after each.
        begins = run_starts(episodes.subject) | (
            (previous_causes(episodes) == hazard.index) & (kind == "cox-snell")
        )
        spell = np.cumsum(begins) - 1
        count = int(begins.sum())
        total = group_sums(counts, spell[episodes.latest(rows.nodes.subject, rows.nodes.time, False)], count)
        happened = np.bincount(spell[cause == hazard.index], minlength=count)
        exposed = np.flatnonzero(hazard.exposed(episodes))
        last = exposed[np.diff(spell[exposed], append=count) > 0]
        kept = spell[last]
        columns = {
            "event": hazard.name,
            "time": stop[last],
            "observed": happened[kept],
            "fitted": total[kept],
        }
        columns["residual"] = (happened - total if kind == "martingale" else total)[kept]
        tables.append(pd.DataFrame(with_ids(model.spec.id, cohort.ids[episodes.subject[last]], columns)))
    return tables


def _subjects_of_rows(kind: str, n_events: int, chunk: Chunk) -> list[Indices]:
    """For each table of a chunk whose subjects have at most one event."""
    if kind in EVENT_KINDS:
        return [np.arange(len(chunk.ids))] * n_events
    return [records.subject for records in chunk.responses]


def _class_shares(training: Training, kind: str, seed: int) -> Array:
    """By subject. A residual that is a difference is averaged, and any other is of a class that is drawn."""
    classes, natural = training.estimates.model.classes, training.estimates.natural
    assert classes is not None
    if kind == "marginal":
        training.estimates.model.refuse_classes("A marginal residual", "Use `subject` or `quantile`.")
    shares = probabilities_at(training.given_all, natural)
    if kind in ("subject", "martingale"):
        return shares
    return np.asarray(np.eye(classes.count)[drawn_classes(shares, np.random.default_rng(seed))])


def _by_chunk(training: Training, kind: str, seed: int) -> list[list[pd.DataFrame]]:
    model = training.estimates.model
    if not model.classes:
        of_chunk = _event_residuals if kind in EVENT_KINDS else _response_residuals
        return training.run_seeded(partial(of_chunk, model, kind), seed)
    check_count("seed", seed, least=0)
    ends = np.cumsum([len(ids) for ids in training.study.run(attrgetter("ids"))])[:-1]
    shares = np.split(_class_shares(training, kind, seed), ends)
    subjects = training.study.run(_subjects_of_rows, kind, len(model.hazards))
    by_class = [_by_chunk(one, kind, seed) for one in training.by_class]
    return [
        [_mixed(own_shares[rows], tables) for rows, *tables in zip(own_subjects, *chunks, strict=True)]
        for own_shares, own_subjects, *chunks in zip(shares, subjects, *by_class, strict=True)
    ]


def _mixed(shares: Array, by_class: Sequence[pd.DataFrame]) -> pd.DataFrame:
    columns = {name: np.column_stack([table[name] for table in by_class]) for name in ("fitted", "residual")}
    return by_class[0].assign(
        **{name: np.where(shares > 0, shares * values, 0).sum(axis=1) for name, values in columns.items()}
    )


def residual_table(training: Training, kind: str, seed: int) -> pd.DataFrame:
    model = training.estimates.model
    kind = "normalised" if kind == "normalized" else kind
    check_choice("kind", kind, RESPONSE_KINDS * bool(model.submodels) + EVENT_KINDS * bool(model.hazards))
    by_chunk = _by_chunk(training, kind, seed)
    if kind in EVENT_KINDS:
        return pd.concat(
            [table for tables in zip(*by_chunk, strict=True) for table in tables], ignore_index=True
        )
    table = pd.concat([pd.concat(tables).sort_index(kind="stable") for tables in zip(*by_chunk, strict=True)])
    return table.set_axis(training.row_names(table.index.to_numpy()))
