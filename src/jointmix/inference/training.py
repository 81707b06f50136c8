"""The data of a fit, kept for what is computed afterwards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.dropped import Dropped
from jointmix.data.table import Table
from jointmix.errors import DataError
from jointmix.estimation.certificate import PROPAGATION
from jointmix.estimation.cluster import ClusterPool
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.objective import Objective, Problem
from jointmix.estimation.pool import Held, Pool
from jointmix.estimation.propagation_fitting import with_row_rule
from jointmix.integration.ladder import Request, check_count
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.posterior import Posterior
from jointmix.likelihood.scheme import Scheme
from jointmix.models.blocks import Likelihood, by_quadrature
from jointmix.models.chunks import Study
from jointmix.models.classes import in_classes
from jointmix.models.estimates import Estimates
from jointmix.models.events.episodes import by_episode, previous_causes
from jointmix.models.loading import as_given, load
from jointmix.models.model import Model


def _posteriors(natural: Array, scheme: Scheme, block: Block, state: BlockState) -> list[Posterior]:
    return block.posteriors(natural, scheme, state)


def _fingerprint(model: Model, chunk: Any) -> int:
    tables = []
    for index, records in enumerate(chunk.responses):
        response = model.submodels[index].spec.response
        values = response.evaluate(
            records.columns, model.submodels[index].states, chunk.whose(records.subject)
        )
        # A side tells a censored value from an exact one.
        sizes = values[1] + model.submodels[index].sides(chunk, index)
        tables.append([values[0], sizes, chunk.weights[records.subject]])
    if model.hazards:
        entry, left, exit, cause = chunk.outcomes
        tables.append([entry, left, exit, cause >= 0, chunk.weights])
        earlier = previous_causes(chunk.episodes) >= 0
        tables.append([np.roll(by_episode(chunk.episodes).exit, 1)[earlier]])
    # Single precision forgives the last digits, which depend on how a transformation was written.
    hashes = (
        pd.util.hash_pandas_object(pd.DataFrame(np.column_stack(table).astype(np.float32)), index=False)
        for table in tables
    )
    return sum(int(one.to_numpy().sum()) for one in hashes)


def _frame(used: Mapping[str, pd.Series]) -> pd.DataFrame:
    columns = {name: series.array for name, series in used.items()}
    return pd.DataFrame(columns, index=next(iter(used.values())).index)


class Settled(NamedTuple):
    """A likelihood at the estimates, with rules that meet the tolerance there."""

    objective: Objective
    scheme: Scheme
    states: list[Held]
    natural: Array

    @classmethod
    def of(cls, objective: Objective, request: Request, working: Array) -> "Settled":
        return cls(objective, *Fitter(objective, request).accurate(working), objective.natural(working))

    def run(self, function: Callable[..., Any], *held: Sequence[Held]) -> list[Any]:
        """function(natural, scheme, block, state, *held) for each block."""
        return self.objective.pool.run(
            partial(function, self.natural, self.scheme), self.objective.blocks, self.states, *held
        )

    def posteriors(self) -> list[list[Posterior]]:
        """By chunk, then by grouping factor."""
        return self.run(_posteriors)


@dataclass(frozen=True)
class Training:
    """Blocks are the bulk of a fit's memory, so they are built again only if something needs them."""

    estimates: Estimates
    study: Study
    request: Request
    time_rung: int
    hessian: Array
    dropped: Sequence[Dropped]
    #: The columns that were used of each table, unless the tables were spread over a cluster.
    tables: Mapping[str, Mapping[str, pd.Series]]
    positions: Sequence[Held] = ()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no blocks, which it can build again, and no tie to a cluster."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.study.pool, ClusterPool):
            study, positions = (self._read_again(), ()) if self.tables else self._fetched()
            state.update(study=study, positions=positions, fingerprint=self.fingerprint)
        return state

    def _read_again(self) -> Study:
        frames = {name: _frame(used) for name, used in self.tables.items()}
        spec = self.estimates.model.spec
        return load(spec, Pool(), *as_given(spec, frames)).study

    def _fetched(self) -> tuple[Study, Sequence[Held]]:
        """The chunks and positions that the cluster holds; none if it has gone."""
        pool = self.study.pool
        try:
            chunks = pool.get(self.study.chunks)
            return replace(self.study, pool=Pool(), chunks=chunks), pool.get(self.positions)
        except DataError:
            return replace(self.study, chunks=()), ()

    def own_table(self) -> Table:
        if not self.tables:
            raise DataError(
                "The data of this fit are spread over a cluster. Pass the rows to predict as `newdata`."
            )
        return Table(_frame(self.tables["data"]))

    def row_names(self, rows: Array) -> pd.Index:
        if not self.tables:
            positions = pd.concat(self.study.pool.get(self.positions))
            return positions.index[pd.Index(positions).get_indexer(rows)]
        data, _ = as_given(self.estimates.model.spec, self.tables)
        visits = [data] if "data" in self.tables else data.values()
        first, *others = (next(iter(used.values())).index for used in visits)
        return (first.append(others) if others else first)[rows]

    def _objective_of(self, problem: Problem) -> Objective:
        return Objective.build(
            problem, self.study.pool, self.study.chunks, self.time_rung, self.estimates.natural
        )

    @property
    def likelihood(self) -> Likelihood:
        """A crossed model may have been fitted by Laplace's method without having asked for it."""
        propagated = self.estimates.certificate.method == PROPAGATION
        return replace(Likelihood.of(self.estimates.model, self.request), propagated=propagated)

    @cached_property
    def objective(self) -> Objective:
        objective = self._objective_of(self.likelihood)
        if self.likelihood.propagated:
            return with_row_rule(objective, self.estimates.certificate.nodes)
        return objective

    @property
    def objective_by_quadrature(self) -> Objective:
        """For nested factors that were fitted by Laplace's method, the accurate likelihood."""
        model = self.estimates.model
        if self.likelihood.at_once and not model.spec.linear and by_quadrature(model):
            return self._objective_of(Likelihood(model))
        return self.objective

    def objective_at_once(self, propagated: bool = False) -> Objective:
        return self._objective_of(Likelihood(self.estimates.model, at_once=True, propagated=propagated))

    def run_seeded(self, function: Callable[..., Any], seed: int) -> list[Any]:
        """function(natural, scheme, block, state, chunk, seed) for each block, given all the data."""
        check_count("seed", seed, least=0)
        seeds = self.study.pool.put([(seed, index) for index in range(len(self.study.chunks))])
        return self.given_all.run(function, self.study.chunks, seeds)

    @cached_property
    def fingerprint(self) -> str:
        """The same for any two fits to the same responses, events and weights, in any order."""
        return f"{sum(self.study.run(_fingerprint, self.estimates.model)) % 2**64:016x}"

    @cached_property
    def given_all(self) -> Settled:
        return Settled.of(self.objective, self.request, self.estimates.working)

    @cached_property
    def by_class(self) -> list["Training"]:
        """For each class, the same data as if everyone were known to be in it."""
        count = self.estimates.model.spec.classes
        return [
            replace(
                self,
                estimates=self.estimates.given_class(code),
                study=self.study.map(in_classes, count, code),
            )
            for code in range(count)
        ]

    @property
    def posterior(self) -> Settled:
        """Given what the fit itself conditioned on."""
        return self.given_markers if self.estimates.model.spec.two_stage else self.given_all

    @cached_property
    def given_markers(self) -> Settled:
        model = self.estimates.model
        if not model.hazards:
            return self.given_all
        return Settled.of(
            self._objective_of(Likelihood(model, with_events=False)), self.request, self.estimates.working
        )
