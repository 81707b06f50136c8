"""The contributions of a flat block, once their units are placed for one set of parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.integration.rules import Rule, gauss_hermite
from jointmix.likelihood.block import Derivatives, Mixture
from jointmix.likelihood.indexing import Kinds
from jointmix.likelihood.moving import score_corrections
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.units import Units


@dataclass(frozen=True)
class Integrals:
    """Without a mixture, each contribution is one unit. `rungs` and `weights` are by contribution."""

    units: Units
    kinds: Kinds
    mixture: Mixture | None
    scheme: Scheme
    #: (units, rank), or None if the nodes were not adapted.
    modes: Array | None

    def _per_unit(self, values: Array) -> Array:
        return values if self.mixture is None else self.mixture.per_item(values)

    def _totals(self, log_integrals: Array) -> Array:
        return log_integrals if self.mixture is None else self.mixture.log_totals(log_integrals).values

    def rules(self, rungs: Indices) -> Iterator[tuple[Rule, Indices]]:
        return self.scheme.assign(self.units.rank, self._per_unit(rungs))

    def values(self, rungs: Indices) -> Array:
        return self._totals(self.units.log_integrals(self.rules(rungs)))

    def rough_values(self) -> Array:
        """By Laplace's rule; or in a funnel, whose joint mode says little of its mass, by the first rung."""
        rank = self.units.rank
        rule = self.scheme.rule(rank, 0) if 0 < self.scheme.outer < rank else gauss_hermite((1,) * rank)
        return self._totals(self.units.log_integrals([(rule, np.arange(len(self.units.layout.spans)))]))

    def shares(self, rungs: Indices) -> Array:
        """Each unit's share of its contribution."""
        if self.mixture is None:
            return np.ones(len(rungs))
        return self.mixture.log_totals(self.units.log_integrals(self.rules(rungs))).shares

    def derivatives(self, rungs: Indices, weights: Array) -> Derivatives:
        """In the elements, with the nodes held where they are."""
        return self.derivatives_and_moments(rungs, weights, wanted=False)[0]

    def derivatives_and_moments(
        self, rungs: Indices, weights: Array, wanted: bool = True
    ) -> tuple[Derivatives, Array]:
        """With what `moments` gives, if that is `wanted`, from the same pass."""
        mixture = self.mixture
        if mixture is not None:
            # The kernel adds up Hessians as it goes, so it needs each unit's share beforehand.
            weights = mixture.per_item(weights) * self.shares(np.where(mixture.counts > 1, rungs, -1))
        sums = self.units.derivatives(self.rules(rungs), self.kinds, weights, moments=wanted)
        sums = sums._replace(scores=self.kinds.scores(sums.scores), hessian=self.kinds.hessian(sums.hessian))
        moments = sums.moments[:, : sums.moments.shape[2]]
        if mixture is None:
            by_row = (
                sums.row_moments[0] if self.units.layout.n_gaussian < len(self.units.layout.sets) else None
            )
            return Derivatives(
                sums.log_integrals, sums.scores, sums.hessian, self.modes, row_moments=by_row
            ), moments
        values, shares = mixture.log_totals(sums.log_integrals)
        scores, spread = mixture.scores(sums.scores, shares, weights)
        found = Derivatives(values, scores, sums.hessian + spread, self.modes)
        return found, mixture.average(moments, shares) if wanted else moments

    def moving_derivatives(self, rungs: Indices) -> Derivatives:
        """With nodes that follow the mode. There is no Hessian."""
        sums = self.units.derivatives(self.rules(rungs), self.kinds, None, moments=True)
        values = sums.log_integrals
        scores = self.kinds.scores(sums.scores + score_corrections(self.units, self.kinds, sums))
        if self.mixture is not None:
            values, shares = self.mixture.log_totals(values)
            scores = self.mixture.average(scores, shares)
        return Derivatives(values, scores, None, self.modes, exact=False)

    def moments(self, rungs: Indices) -> Array:
        """By contribution, the lower triangle of the posterior's second moments of (1, z)."""
        sums = self.units.derivatives(self.rules(rungs), self.kinds, None, moments=True)
        moments = sums.moments[:, : sums.moments.shape[2]]
        if self.mixture is None:
            return moments
        return self.mixture.average(moments, self.mixture.log_totals(sums.log_integrals).shares)
