"""A model's likelihood as blocks of rows. This is the one place that chooses their kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from jointmix.arrays import Array, Indices, group_bounds, run_starts
from jointmix.errors import FormulaError
from jointmix.estimation.breslow import Baselines
from jointmix.estimation.pool import Held, Pool
from jointmix.estimation.restriction import Restriction
from jointmix.estimation.ties import Ties
from jointmix.integration.ladder import SAMPLING, Request
from jointmix.likelihood.block import Block, Contributions
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.nested import NestedBlock, OuterLevel
from jointmix.likelihood.parameters import Parameters, Point
from jointmix.likelihood.propagated import PropagatedBlock
from jointmix.likelihood.row_sets import RowSet
from jointmix.models.chunks import Chunk
from jointmix.models.events.spells import follow_up_block, markers_block, response_rows
from jointmix.models.model import Model
from jointmix.models.response_rows import split_rows, splits, whole_rows

# With more effects than this down a chain of nested factors, a row would need millions of nodes.
_MOST_NESTED = 6


def by_quadrature(model: Model) -> bool:
    """Whether its integrals can be taken a group at a time."""
    few = len(model.levels) <= 1 or len(model.effects.names) <= _MOST_NESTED
    return bool(model.hazards) or (model.nested and few)


def _needs_all_at_once(model: Model, request: Request) -> bool:
    several = len(model.levels) > 1 and not model.hazards
    if model.classes:
        return False
    if model.spec.linear:
        # Only that block follows how an SD that differs by row changes the fixed effects' information.
        return several or bool(model.levels and not model.submodels[0].spec.plain_noise)
    if request.method not in ("auto", "laplace") and not by_quadrature(model):
        raise FormulaError(
            f"Crossed factors, and nested ones with over {_MOST_NESTED} effects in all, take the default "
            f"integration or Laplace's method, not `{request.method}`. Drop `integration` and `nodes`."
        )
    if request.method in SAMPLING and several:
        raise FormulaError(
            f"Nested factors are integrated on grids; integration='{request.method}' cannot be used."
        )
    return several and (request.method == "laplace" or not by_quadrature(model))


def _flat_block(model: Model, chunk: Chunk) -> FlatBlock:
    everyone = np.arange(len(chunk.ids))
    row_sets, constants = response_rows(model, chunk, everyone, np.ones(len(everyone), dtype=bool))
    contributions = Contributions.one_each(constants)
    in_one_set = partial(_unsplit_block, model, chunk) if splits(model.submodels[0]) else None
    n_effects = len(model.effects.names)
    return FlatBlock(row_sets, n_effects, contributions, model.parameters.generic(), in_one_set=in_one_set)


def _unsplit_block(model: Model, chunk: Chunk) -> FlatBlock:
    rows, contributions = _all_rows(model, chunk, chunk.responses[0].spans)
    return FlatBlock([rows], len(model.effects.names), contributions, model.parameters.generic())


def _all_rows(model: Model, chunk: Chunk, spans: Indices) -> tuple[RowSet, Contributions]:
    """Of a model with one submodel; and a contribution for each outermost group."""
    (submodel,) = model.submodels
    rows, constants = whole_rows(submodel, chunk, 0, model.effects.indices, spans)
    return rows, Contributions.one_each(constants)


def _block_at_once(kind: type[LaplaceBlock], model: Model, chunk: Chunk) -> LaplaceBlock:
    (records,) = chunk.responses
    rows, contributions = _all_rows(model, chunk, np.array([[0, len(records)]]))
    groups = [labels.codes for labels in model.groups(chunk).values()]
    return kind(rows, groups, [level.effects for level in model.levels], records.subject, contributions)


def _nested_block(model: Model, chunk: Chunk) -> NestedBlock:
    groups = [labels.codes for labels in model.groups(chunk).values()]
    levels = [
        OuterLevel(len(level.effects), outer[run_starts(inner)])
        for level, (outer, inner) in zip(model.levels[:-1], pairwise(groups), strict=True)
    ]
    n_leaves = len(levels[-1].parents)
    bounds = group_bounds(groups[-1], n_leaves)
    rows, contributions = _all_rows(model, chunk, np.column_stack([bounds[:-1], bounds[1:]]))
    outermost_first = np.concatenate([level.effects for level in model.levels])
    inner = FlatBlock(
        split_rows(model.submodels[0], rows.with_effects(outermost_first)),
        len(outermost_first),
        Contributions.one_each(np.zeros(n_leaves)),
        model.parameters.generic(),
        n_pinned=sum(level.n_effects for level in levels),
    )
    return NestedBlock(inner, levels, contributions, partial(_block_at_once, LaplaceBlock, model, chunk))


@dataclass(frozen=True)
class Likelihood:
    """What estimation maximises."""

    model: Model
    #: Whether all effects are taken at once, rather than a group at a time.
    at_once: bool = False
    #: Whether that is by expectation propagation, rather than Laplace's method.
    propagated: bool = False
    #: False for the responses alone.
    with_events: bool = True

    @classmethod
    def of(cls, model: Model, request: Request) -> "Likelihood":
        at_once = _needs_all_at_once(model, request)
        return cls(model, at_once, at_once and request.method == "auto" and not model.spec.linear)

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @property
    def log_concave(self) -> bool:
        return self.model.log_concave

    @property
    def integrates_time(self) -> bool:
        return self.with_events and bool(self.model.hazards)

    @property
    def restriction(self) -> Restriction | None:
        return self.model.restriction

    @property
    def baselines(self) -> Baselines | None:
        return self.model.baselines if self.with_events else None

    @property
    def least_chunks(self) -> int:
        return self.model.least_chunks if self.with_events else 1

    def ties(self, pool: Pool, chunks: Sequence[Held]) -> Ties | None:
        gaps = []
        for index, submodel in enumerate(self.model.submodels):
            if len(cuts := submodel.thresholds) > 1:
                counts = np.sum(pool.run(partial(submodel.category_weights, index), chunks), axis=0)
                gaps += [cuts[place : place + 2] for place in np.flatnonzero(counts[1:-1] == 0)]
        if not gaps:
            return None
        lower, upper = np.transpose(gaps)
        origin, matrix = self.parameters.origin, self.parameters.matrix
        starts = origin[upper] - origin[lower]
        return Ties(starts, matrix[upper] - matrix[lower], starts)

    def watched(self, point: Point) -> Array:
        return self.model.watched(point) if self.with_events else point.jacobian

    def block(self, chunk: Any, time_rung: int, natural: Array) -> Block:
        return self.model.over_classes(chunk, partial(self._ordinary_block, time_rung, natural))

    def _ordinary_block(self, time_rung: int, natural: Array, model: Model, chunk: Any) -> Block:
        if self.integrates_time:
            return follow_up_block(model, chunk, time_rung, natural)
        if model.spec.centre:
            return markers_block(model, chunk)
        if self.at_once:
            return _block_at_once(PropagatedBlock if self.propagated else LaplaceBlock, model, chunk)
        if len(model.levels) <= 1:
            return _flat_block(model, chunk)
        return _nested_block(model, chunk)
