"""A block of subjects whose log-likelihood is a signed sum of logs of integrals.

A *term* is the log of one integral or of a weighted sum of them (an event at an unknown time in an
interval). Blocks never change: what a pass learns is kept in a `State`, so any pass can be repeated.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums, log_sums
from jointmix.likelihood.moving import score_corrections
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.rows import Rows, RowSet
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.units import Units, identity_frames, most_rows

# A direction whose loadings are this small, next to the largest, is one that no row sees.
_UNSEEN = 1e-7


class State(NamedTuple):
    """By term: the level on the ladder, the weight in the log-likelihood, and the latest value."""

    levels: Array
    weights: Array
    values: Array
    guesses: tuple[Array, ...] = ()


class Terms(NamedTuple):
    """By term: its subject, counted within the block; its sign; and its part with no parameters."""

    subject: Array
    sign: Array
    constant: Array


class Mixture(NamedTuple):
    """Consecutive items, within `bounds`, that are added up with these weights."""

    bounds: Array
    log_weights: Array

    def log_totals(self, log_items: Array) -> tuple[Array, Array]:
        """The log of each sum, and each item's share of it."""
        return log_sums(log_items + self.log_weights, self.bounds)

    def per_item(self, values: Array) -> Array:
        return np.repeat(values, np.diff(self.bounds), axis=0)

    def average(self, values: Array, shares: Array) -> Array:
        return np.asarray(np.add.reduceat((values.T * shares).T, self.bounds[:-1]))

    def scores(self, item_scores: Array, shares: Array, item_weights: Array) -> tuple[Array, Array]:
        """The scores of the log totals, and what the spread of the items' scores adds to the Hessian."""
        means = self.average(item_scores, shares)
        centred = item_scores - self.per_item(means)
        return means, (centred.T * item_weights) @ centred


class Derivatives(NamedTuple):
    """Values and scores by term, and the weighted Hessian: exact, or else a guess or None."""

    values: Array
    scores: Array
    hessian: Array | None
    guesses: tuple[Array, ...]
    exact: bool = True


class Posterior(NamedTuple):
    """The mean and covariance of the standard-normal effects of each term or group."""

    mean: Array
    cov: Array

    @classmethod
    def from_moments(cls, moments: Array) -> "Posterior":
        """From the lower triangles of the second moments of (1, z)."""
        mean, second = moments[:, 1:, 0], np.tril(moments[:, 1:, 1:])
        second = second + np.tril(second, -1).transpose(0, 2, 1)
        return cls(mean, second - mean[:, :, None] * mean[:, None, :])


class Block(ABC):
    rows: Rows
    terms: Terms
    #: How many directions need nodes, all levels of nesting together.
    rank: int

    @abstractmethod
    def valuer(self, natural: Array, scheme: Scheme, state: State) -> Callable[[Array], Array]:
        """A function from levels to the terms' values, less their constants; level -1 skips a term."""

    @abstractmethod
    def entry_derivatives(self, natural: Array, scheme: Scheme, state: State) -> Derivatives:
        """Derivatives in the entries, of the values less their constants."""

    @abstractmethod
    def posteriors(self, natural: Array, scheme: Scheme, state: State) -> list[Posterior]:
        """For each level of nesting, outermost first."""

    def strengths(self, natural: Array) -> Array:
        """How strongly the rows of a demanding unit load on each direction."""
        return np.full(self.rank, np.inf)

    def gaussian_counts(self, state: State) -> Array:
        """The number of rows, by term and Gaussian set."""
        return np.zeros((len(self.terms.sign), 0))

    def start(self, subject_weights: Array) -> State:
        weights = self.terms.sign * subject_weights[self.terms.subject]
        return State(np.zeros(len(weights), dtype=np.int64), weights, np.zeros(len(weights)))

    def constants(self, natural: Array, state: State) -> Array:
        """What the kernels leave out of each term."""
        return np.asarray(self.terms.constant - self.gaussian_counts(state) @ natural[self.rows.log_sds])

    def derivatives(self, point: Point, scheme: Scheme, state: State) -> Derivatives:
        """Whole values, and derivatives in the working parameters."""
        values, scores, hessian, guesses, exact = self.entry_derivatives(point.natural, scheme, state)
        jacobian, curvature = self.rows.chain(point, state.weights @ scores)
        scores = scores @ jacobian - self.gaussian_counts(state) @ point.jacobian[self.rows.log_sds]
        hessian = None if hessian is None else jacobian.T @ hessian @ jacobian + curvature
        return Derivatives(values + self.constants(point.natural, state), scores, hessian, guesses, exact)

    def by_subject(self, values: Array) -> Array:
        signed = (values.T * self.terms.sign).T
        return group_sums(signed, self.terms.subject, int(self.terms.subject.max()) + 1)


class FlatBlock(Block):
    """Subjects with one level of random effects. Without a mixture, each term is one unit."""

    def __init__(
        self,
        row_sets: Sequence[RowSet],
        n_effects: int,
        terms: Terms,
        generic: Array,
        mixture: Mixture | None = None,
    ) -> None:
        self.rows, self.terms, self._mixture = Rows(row_sets, n_effects), terms, mixture
        spans = self.rows.spans if mixture is None else self.rows.spans[mixture.bounds[:-1]]
        self._counts = (spans[:, :, 1] - spans[:, :, 0])[:, : len(self.rows.log_sds)].astype(float)
        self._most_rows = most_rows(self.rows.spans, len(self.rows.log_sds))
        others = self.rows.sets[len(self.rows.log_sds) :]
        self.rank = min(n_effects, int((others["fixed"][:, 0] - others["first_column"]).sum()))
        if self.rank > 2:
            # At generic parameters the rank is that of the designs; at the estimates it could be less.
            strengths = self._units(generic).rotate()
            self.rank = int((strengths > _UNSEEN * strengths[:, :1]).sum(axis=1).max())

    def _units(self, natural: Array) -> Units:
        coefficients = self.rows.coefficients(natural)
        frames = identity_frames(len(self.rows.spans), self.rows.n_effects)
        return Units(self.rows.layout(coefficients), coefficients, frames, self.rank, self._most_rows)

    def _placed(self, natural: Array, scheme: Scheme, state: State) -> tuple[Units, tuple[Array, ...]]:
        units = self._units(natural)
        if len(self.rows.log_sds):
            units.condition()
        if 0 < self.rank < self.rows.n_effects or (self.rank > 2 and scheme.automatic):
            units.rotate()
        if self.rank == 0 or not scheme.request.adapted:
            return units, ()
        return units, (units.adapt(state.guesses[0] if state.guesses else None, scheme.mode_tolerance),)

    def _per_unit(self, values: Array) -> Array:
        return values if self._mixture is None else self._mixture.per_item(values)

    def gaussian_counts(self, state: State) -> Array:
        return self._counts

    def strengths(self, natural: Array) -> Array:
        units = self._units(natural)
        if len(self.rows.log_sds):
            units.condition()
        return np.asarray(np.quantile(units.rotate(), 0.9, axis=0))

    def valuer(self, natural: Array, scheme: Scheme, state: State) -> Callable[[Array], Array]:
        units, _ = self._placed(natural, scheme, state)

        def values(levels: Array) -> Array:
            found = units.log_integrals(scheme.assign(self.rank, self._per_unit(levels)))
            return found if self._mixture is None else self._mixture.log_totals(found)[0]

        return values

    def entry_derivatives(self, natural: Array, scheme: Scheme, state: State) -> Derivatives:
        units, guesses = self._placed(natural, scheme, state)
        levels, weights, mixture = self._per_unit(state.levels), self._per_unit(state.weights), self._mixture
        moving = scheme.moving and self.rank > 0
        if mixture is not None and not moving:
            # The kernel adds up Hessians as it goes, so it needs each unit's share beforehand.
            shared = np.where(mixture.per_item(np.diff(mixture.bounds)) > 1, levels, -1)
            weights = weights * mixture.log_totals(units.log_integrals(scheme.assign(self.rank, shared)))[1]
        sums = units.derivatives(scheme.assign(self.rank, levels), None if moving else weights, moving)
        values, scores, hessian = sums.log_integrals, sums.scores, sums.hessian
        if moving:
            scores = scores + score_corrections(units, sums)
        if mixture is not None:
            values, shares = mixture.log_totals(values)
            scores, spread = mixture.scores(scores, shares, weights)
            hessian = hessian if moving else hessian + spread
        return Derivatives(values, scores, None if moving else hessian, guesses, not moving)

    def posteriors(self, natural: Array, scheme: Scheme, state: State) -> list[Posterior]:
        units, _ = self._placed(natural, scheme, state)
        sums = units.derivatives(scheme.assign(self.rank, self._per_unit(state.levels)), None, moments=True)
        moments = sums.moments[:, : 1 + self.rows.n_effects, : 1 + self.rows.n_effects]
        if self._mixture is not None:
            moments = self._mixture.average(moments, self._mixture.log_totals(sums.log_integrals)[1])
        return [Posterior.from_moments(moments)]
