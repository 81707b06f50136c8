"""A block of subjects whose log-likelihood is a signed sum of logs of integrals.

A *contribution* is the log of one integral or of a weighted sum of them (an event at an unknown time in an
interval). Blocks never change: what a pass learns is kept in a `BlockState`, so any pass can be repeated.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of, expand, group_sums, log_sums
from jointmix.likelihood.information import InformationChange
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.rows import LogSd, Rows
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.serial_terms import SerialTerms
from jointmix.likelihood.sparse import Structure


class BlockState(NamedTuple):
    """By contribution: its rung, the weight in the log-likelihood, and the latest value."""

    rungs: Indices
    weights: Array
    values: Array
    #: What the latest pass left for the next, such as its modes. Only the block reads it.
    guesses: Any = None
    #: As in `Derivatives`, from the latest pass.
    information_slopes: Array | None = None
    #: Those of a Cox baseline, as the latest pass found them. Without them the block has the model's.
    jumps: Any = None
    #: In a nested block, by leaf: its rung less that of its contribution.
    leaf_leads: Indices | int = 0
    #: With latent classes, each subject's shares in them, if those are held while a start is made.
    memberships: Array | None = None


class Contributions(NamedTuple):
    """By contribution: its subject, counted within the block; its sign; and its part with no parameters."""

    subject: Indices
    sign: Array
    constant: Array

    @classmethod
    def one_each(cls, constants: Array) -> "Contributions":
        """A contribution for each subject."""
        return cls(np.arange(len(constants)), np.ones(len(constants)), constants)


class LogTotals(NamedTuple):
    values: Array  # the log of each sum
    shares: Array  # each item's share of its sum


class Mixture(NamedTuple):
    """Consecutive items, within `bounds`, that are added up with these weights."""

    bounds: Indices  # (sums + 1,)
    log_weights: Array  # (items,)

    @property
    def counts(self) -> Indices:
        return np.diff(self.bounds)

    def take(self, sums: Indices) -> tuple["Mixture", Indices]:
        """These sums, which may repeat, and their items."""
        counts = self.counts[sums]
        owner, position = expand(counts)
        items = self.bounds[sums][owner] + position
        return Mixture(bounds_of(counts), self.log_weights[items]), items

    def log_totals(self, log_items: Array) -> LogTotals:
        return LogTotals(*log_sums(log_items + self.log_weights, self.bounds))

    def per_item(self, values: Array) -> Array:
        return np.repeat(values, self.counts, axis=0)

    def average(self, values: Array, shares: Array) -> Array:
        return np.asarray(np.add.reduceat((values.T * shares).T, self.bounds[:-1]))

    def scores(self, item_scores: Array, shares: Array, item_weights: Array) -> tuple[Array, Array]:
        """The scores of the log totals, and what the spread of the items' scores adds to the Hessian."""
        means = self.average(item_scores, shares)
        centred = item_scores - self.per_item(means)
        return means, (centred.T * item_weights) @ centred


class Derivatives(NamedTuple):
    """Values and scores by contribution, and the weighted Hessian: exact, or else a guess or None."""

    values: Array  # (contributions,)
    scores: Array  # (contributions, elements or parameters)
    hessian: Array | None
    #: For the next `BlockState`.
    guesses: Any
    exact: bool = True
    #: Of a linear model's Xᵀ V⁻¹ X, in each element of the loadings, if they come cheaply with the rest.
    information_slopes: Array | None = None
    #: (1 + effects, rows not in closed form): the weighted posterior mean of each row's curvature times ω.
    row_moments: Array | None = None


class Shrinkage(NamedTuple):
    """Weighted sums for a Gaussian model.

    At the maximum, `spread` equals `explained` and `squares` equals `freedom`.
    """

    #: Over groups: the outer product of the posterior mean of z, and I less its posterior covariance.
    spread: Array
    explained: Array
    #: By Gaussian set: the squared standardised residuals at that mean, and their degrees of freedom.
    squares: Array
    freedom: Array


class AtMode(NamedTuple):
    """A GLMM's rows at the mode of their effects."""

    #: None if there are no effects.
    structure: Structure | None
    #: For each of the block's effects, its place in the model's order.
    effects: Indices
    #: By row.
    contributions: Indices
    #: Of each row's log density in each predictor: the slope, and minus the second derivative.
    slopes: Array  # (predictors, rows)
    curvatures: Array


class Block(ABC):
    rows: Rows
    contributions: Contributions
    #: How many directions need nodes, all levels of nesting together.
    rank: int
    #: How many of those a predictor other than the main one loads on, if the rest may be placed given them.
    n_outer: int = 0
    #: By Gaussian set: for each contribution, the sum of its rows' log SDs.
    log_sd_totals: Sequence[LogSd] = ()
    serial_terms: Sequence[SerialTerms] = ()

    @abstractmethod
    def valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        """A function from rungs to the contributions' values, less their constants. Rung -1 skips one."""

    @abstractmethod
    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        """Derivatives in the elements, of the values less their constants."""

    @abstractmethod
    def posteriors(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Posterior]:
        """For each of the model's levels."""

    @abstractmethod
    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws: ...

    @abstractmethod
    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        """For new rows in these groups of each level. `loadings` is (predictors, rows, effects)."""

    def with_one_mode(self, state: BlockState) -> tuple["Block", BlockState]:
        """The same rows, in a block that has `at_mode`."""
        return self, state

    def shrinkage(self, natural: Array, state: BlockState) -> Shrinkage:
        """For a block whose rows are all Gaussian."""
        raise NotImplementedError

    def information_change(self, point: Point, state: BlockState, cov: Array) -> InformationChange:
        """For one set of Gaussian rows, after a pass at this point that gave the fixed effects this `cov`."""
        raise NotImplementedError

    def at_mode(self, natural: Array, state: BlockState) -> AtMode:
        """For one set of rows."""
        raise NotImplementedError

    def strengths(self, natural: Array) -> Array:
        """How strongly the rows of a demanding unit load on each direction."""
        return np.full(self.rank, np.inf)

    def farthest_peaks(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        """By contribution: how many posterior standard deviations from the mode a row may make another."""
        return np.zeros(len(self.contributions.sign))

    def reach_of_curves(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        """The same for a hazard that is not linear in its links. It is zero where there can be no other."""
        return np.zeros(len(self.contributions.sign))

    @property
    def unit_contributions(self) -> Indices:
        raise NotImplementedError

    def finest_rungs(self, state: BlockState) -> Indices:
        """By contribution, on the scheme's own ladder."""
        return state.rungs

    def start(self, subject_weights: Array) -> BlockState:
        weights = self.contributions.sign * subject_weights[self.contributions.subject]
        return BlockState(np.zeros(len(weights), dtype=np.int64), weights, np.zeros(len(weights)))

    def constants(self, natural: Array) -> Array:
        """What the kernels leave out of each contribution."""
        log_sds = sum(one.design @ natural[one.parameters] for one in self.log_sd_totals)
        log_roots = sum(one.log_roots(natural) for one in self.serial_terms)
        return np.asarray(self.contributions.constant - log_sds - log_roots)

    def derivatives(
        self, point: Point, scheme: Scheme, state: BlockState, summed: bool = False
    ) -> Derivatives:
        """Whole values, and derivatives in the working parameters. If `summed`, the total score only."""

        def wanted(by_contribution: Array) -> Array:
            return state.weights @ by_contribution if summed else by_contribution

        found = self.element_derivatives(point.natural, scheme, state)
        gradient = state.weights @ found.scores
        jacobian, curvature = self.rows.chain(point, gradient)
        scores = (gradient if summed else found.scores) @ jacobian
        for one in self.log_sd_totals:
            scores -= wanted(one.design) @ point.jacobian[one.parameters]
        for terms in self.serial_terms:
            scores -= (
                wanted(terms.log_root_slopes(point.natural)) @ point.jacobian[terms.series.serial.parameters]
            )
        return found._replace(
            values=found.values + self.constants(point.natural),
            scores=scores,
            hessian=None if found.hessian is None else jacobian.T @ found.hessian @ jacobian + curvature,
        )

    def by_subject(self, values: Array) -> Array:
        signed = (values.T * self.contributions.sign).T
        return group_sums(signed, self.contributions.subject, int(self.contributions.subject.max()) + 1)
