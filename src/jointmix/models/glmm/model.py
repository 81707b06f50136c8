"""A GLMM as blocks of rows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jointmix.arrays import Array, run_starts
from jointmix.data.columns import Labels, as_labels
from jointmix.estimation.restriction import Restriction
from jointmix.likelihood.block import Block, Terms
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.nested import NestedBlock
from jointmix.likelihood.parameters import Slots
from jointmix.models.chunks import Chunk
from jointmix.models.effects import Effects, EffectTerm
from jointmix.models.glmm.grouping import Nesting, group_key
from jointmix.models.glmm.spec import GlmmSpec
from jointmix.models.model import Model
from jointmix.models.quantities import Quantity
from jointmix.models.regression import Regression


class GlmmModel(Model):
    spec: GlmmSpec
    #: Whether all effects are taken at once, by Laplace, rather than a group at a time.
    all_at_once = False

    def __init__(self, spec: GlmmSpec, frozen: dict[str, Any]) -> None:
        slots = Slots()
        self.spec, self.nesting = spec, Nesting(tuple(frozen["order"]), frozen["nested"])
        self.regression = Regression(spec.regression, frozen["states"], slots)
        self.regressions = [self.regression]
        pairs = zip(spec.regression.formula.random, self.regression.random, strict=True)
        terms = [EffectTerm(":".join(term.group), design.names, term.correlated) for term, design in pairs]
        self.effects = Effects(terms, False, slots)
        self._hold_all(slots)

    @property
    def fixed_effects(self) -> Restriction:
        """How many working parameters, at the front, are the fixed effects', and how they are scaled."""
        regression = self.regression
        jacobian = self.parameters.matrix[regression.coefficients[regression.ordinal :]]
        triangle = jacobian[np.ix_(jacobian.any(axis=1), jacobian.any(axis=0))]
        return Restriction(triangle.shape[1], float(np.log(np.abs(triangle.diagonal())).sum()))

    @property
    def restriction(self) -> Restriction | None:
        return self.fixed_effects if self.spec.reml else None

    def frozen(self) -> dict[str, Any]:
        return {"states": self.regression.states, "order": self.nesting.order, "nested": self.nesting.nested}

    def groups(self, chunk: Chunk) -> dict[str, Labels]:
        """The chunk's grouping factors, as the blocks order them and number their levels."""
        columns = chunk.responses[0].columns
        groups = {name: as_labels(columns[group_key(name)]) for name in self.nesting.order}
        if self.nesting.nested:
            # Rows are sorted by group, so numbering by appearance keeps children next to each other.
            for name, labels in groups.items():
                fresh = run_starts(labels.codes)
                groups[name] = Labels(np.cumsum(fresh) - 1, labels.levels[labels.codes[fresh]])
        if self.all_at_once:
            by_size = sorted(groups, key=lambda name: -len(groups[name].levels) * len(self.effects.of(name)))
            return {name: groups[name] for name in by_size}
        return groups

    def groupings(self, chunk: Chunk, index: int) -> list[tuple[Array, Array]]:
        return [(labels.codes, self.effects.of(name)) for name, labels in self.groups(chunk).items()]

    def block(self, chunk: Chunk, time_level: int, natural: Array) -> Block:
        records, n_subjects = chunk.responses[0], len(chunk.ids)
        if len(self.nesting.order) <= 1 and not self.all_at_once:
            rows, constants = self.regression.rows(chunk, 0, self.effects.indices, records.spans)
            terms = Terms(np.arange(n_subjects), np.ones(n_subjects), constants)
            return FlatBlock([rows], len(self.effects.names), terms, self.parameters.generic())
        groups = self.groups(chunk)
        codes, sizes = (
            [labels.codes for labels in groups.values()],
            [len(self.effects.of(name)) for name in groups],
        )
        factor = self.effects.indices[:, np.concatenate([self.effects.of(name) for name in groups])]
        rows, constants = self.regression.rows(chunk, 0, factor, np.array([[0, len(records)]]))
        terms = Terms(np.arange(n_subjects), np.ones(n_subjects), constants)
        if self.all_at_once:
            order = np.argsort(codes[0], kind="stable")
            return LaplaceBlock(
                rows.reordered(order),
                [one[order] for one in codes],
                [self.effects.of(name) for name in groups],
                records.subject[order],
                terms,
            )
        starts = [np.searchsorted(one, np.arange(one[-1] + 2)) for one in codes]
        children = [np.searchsorted(inner, outer) for outer, inner in itertools.pairwise(starts)]
        return NestedBlock(
            [replace(rows, spans=np.column_stack([starts[-1][:-1], starts[-1][1:]]))], sizes, children, terms
        )

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        yield from self.regression.quantities(natural)
        yield from self.regression.auxiliary_quantities(natural, named=False)
        yield from self.effects.quantities(natural)
