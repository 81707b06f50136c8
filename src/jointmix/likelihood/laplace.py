"""Laplace's approximation over all the effects at once: for crossed factors, and exact for Gaussian rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Indices, Mask, group_sums
from jointmix.likelihood import expansion
from jointmix.likelihood.block import AtMode, Block, BlockState, Contributions, Derivatives, Shrinkage
from jointmix.likelihood.densities import slopes_and_curvatures, stacked_fixed_parts
from jointmix.likelihood.information import InformationChange, from_elements
from jointmix.likelihood.joint_mode import JointMode, gaussian_mode, searched_mode
from jointmix.likelihood.kernels.lanes import padded
from jointmix.likelihood.linear import LinearRows
from jointmix.likelihood.metropolis import sweep
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.row_sets import RowSet
from jointmix.likelihood.rows import LogSd, Rows
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.serial_terms import SerialTerms
from jointmix.likelihood.sparse import Precision, Structure, largest_first

Item = TypeVar("Item")


def _is_among(groups: Sequence[Indices], known: Sequence[Indices]) -> Mask:
    """Which rows have a combination of groups that a known one has."""
    return np.asarray(pd.MultiIndex.from_arrays(groups).isin(pd.MultiIndex.from_arrays(known).unique()))


class LaplaceBlock(Block):
    """`groups` gives each level's codes, and `effects` its places in z.

    `row_contributions` gives each row's outermost group, or zero throughout if the levels are crossed.
    A state's `guesses` are the latest mode; or for Gaussian rows, what `LinearRows` keeps.
    """

    def __init__(
        self,
        row_set: RowSet,
        groups: Sequence[Indices],
        effects: Sequence[Indices],
        row_contributions: Indices,
        contributions: Contributions,
    ) -> None:
        self._level_effects = effects
        #: The levels, with the one that has the most effects first.
        self._levels = largest_first(groups, list(map(len, effects)))
        self._sizes = [len(effects[level]) for level in self._levels]
        self._effects = np.concatenate([effects[level] for level in self._levels])
        order = np.argsort(groups[self._levels[0]], kind="stable")
        self._groups = [groups[level][order] for level in self._levels]
        self._row_contributions = row_contributions[order]
        self.rows = Rows([row_set.reordered(order).with_effects(self._effects)], len(self._effects))
        self.contributions = contributions
        self.rank = 0
        self._gaussian = row_set.kernel is None
        self._structure = self._stacked_structure(self._groups)
        self._effect_contributions = np.empty(self._structure.n_effects, dtype=np.int64)
        self._effect_contributions[self._structure.index[:: self.rows.n_random]] = self._row_contributions[
            :, None
        ]
        self.log_sd_totals = [
            LogSd(group_sums(one.design, self._row_contributions, len(contributions.sign)), one.parameters)
            for one in self.rows.log_sds
        ]
        self.serial_terms = [
            SerialTerms.of(
                log_sd, series, self._row_contributions, np.arange(len(order)), len(contributions.sign)
            )
            for log_sd, series in self.rows.series.items()
        ]

    def _stacked_structure(self, groups: Sequence[Indices]) -> Structure:
        """With a line for each random predictor of rows in these groups."""
        return Structure([np.repeat(codes, self.rows.n_random) for codes in groups], self._sizes)

    @cached_property
    def linear(self) -> LinearRows:
        """For Gaussian rows."""
        return LinearRows(self.rows, self._structure, self._row_contributions, self._effect_contributions)

    def _mode(self, natural: Array, state: BlockState) -> JointMode:
        layout = self.rows.layout(natural)
        if self._gaussian:
            return gaussian_mode(layout, self._structure)
        return searched_mode(layout, self._structure, state.guesses)

    def _normal(self, natural: Array, state: BlockState) -> JointMode:
        """What stands for the posterior of the effects."""
        return self._mode(natural, state)

    def _values(self, mode: JointMode) -> Array:
        n_contributions = len(self.contributions.sign)
        by_effect = mode.precision.log_roots - mode.effects**2 / 2
        return np.asarray(
            group_sums(mode.rows.values, self._row_contributions, n_contributions)
            + group_sums(by_effect, self._effect_contributions, n_contributions)
        )

    def valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        values = self._values(self._normal(natural, state))
        return lambda rungs: values

    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        """The Hessian is a guess, for the random predictors only. A Gaussian model's fixed rows are exact."""
        if self._gaussian:
            return self.linear.derivatives(natural, state)
        mode = self._mode(natural, state)
        return Derivatives(
            self._values(mode),
            expansion.element_scores(mode, self._row_contributions, len(self.contributions.sign)),
            expansion.hessian_guess(mode, state.weights[self._row_contributions]),
            guesses=mode.effects,
            exact=False,
        )

    def next_term(self, natural: Array, state: BlockState) -> float:
        """Of the expansion of the log-likelihood. It estimates Laplace's error."""
        return expansion.next_term(self._mode(natural, state))

    def information_change(self, point: Point, state: BlockState, cov: Array) -> InformationChange:
        assert state.information_slopes is not None
        return from_elements(self.rows, point, state.information_slopes, len(cov))

    def shrinkage(self, natural: Array, state: BlockState) -> Shrinkage:
        mode = self._mode(natural, state)
        spread = np.zeros((self.rows.n_effects, self.rows.n_effects))
        explained = np.zeros_like(spread)
        weights = self._by_level(state.weights[self._effect_contributions])
        for level, (mean, cov), by_effect in zip(self._levels, self._posteriors(mode), weights, strict=True):
            own = np.ix_(self._level_effects[level], self._level_effects[level])
            by_group = by_effect[:, 0]
            spread[own] = (mean.T * by_group) @ mean
            explained[own] = by_group.sum() * np.eye(mean.shape[1]) - cov.T @ by_group
        squares = -2 * state.weights[self._row_contributions] @ mode.rows.values[:, None]
        n_rows = state.weights @ self.log_sd_totals[0].design
        return Shrinkage(spread, explained, squares, n_rows - explained.trace())

    def at_mode(self, natural: Array, state: BlockState) -> AtMode:
        mode = self._mode(natural, state)
        structure = self._structure if self.rows.n_random == 1 else Structure(self._groups, self._sizes)
        predictors = stacked_fixed_parts(mode.layout) + mode.to_rows(mode.effects)
        return AtMode(
            structure, self._effects, self._row_contributions, *slopes_and_curvatures(mode.layout, predictors)
        )

    def _by_level(self, by_effect: Array) -> list[Array]:
        """For each level in the block's order, with the first axis split into groups and their effects."""
        parts = np.split(by_effect, self._structure.starts[1:-1])
        return [
            part.reshape(-1, size, *part.shape[1:]) for part, size in zip(parts, self._sizes, strict=True)
        ]

    def _in_model_order(self, by_level: Sequence[Item]) -> list[Item]:
        return [by_level[at] for at in np.argsort(self._levels)]

    def _posteriors(self, mode: JointMode) -> list[Posterior]:
        return list(map(Posterior, self._by_level(mode.effects), mode.precision.covariances()))

    def posteriors(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Posterior]:
        return self._in_model_order(self._posteriors(self._normal(natural, state)))

    def draws_around(
        self,
        posteriors: Sequence[Posterior],
        natural: Array,
        state: BlockState,
        rng: np.random.Generator,
        count: int,
    ) -> Draws:
        """Joint draws of z, from the means of these posteriors."""
        mode = self._normal(natural, state)
        means = np.concatenate([posteriors[level].mean.ravel() for level in self._levels])
        z = mode.precision.coloured(rng.standard_normal((len(means), padded(count)))) + means[:, None]
        if not self._gaussian:
            sweep(mode, z, rng)
        return Draws(self._in_model_order([part.transpose(0, 2, 1) for part in self._by_level(z[:, :count])]))

    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws:
        return self.draws_around(self.posteriors(natural, scheme, state), natural, state, rng, count)

    def _covariances_of_new(self, mode: JointMode, groups: Sequence[Indices], loadings: Array) -> Array:
        """(rows, predictors, predictors)."""
        n_predictors, n_new, n_effects = loadings.shape
        new = np.zeros((n_new, self.rows.n_random, n_effects))
        new[:, :n_predictors] = loadings[:, :, self._effects].transpose(1, 0, 2)
        codes = [groups[level] for level in self._levels]
        cov = np.empty((n_new, self.rows.n_random, self.rows.n_random))
        # New links between groups could fill a sparse factor.
        apart = ~_is_among(codes, self._groups) if self._structure.cells.is_sparse else np.zeros(n_new, bool)
        if apart.any():
            index = self._structure.index_of([one[apart] for one in codes])
            cov[apart] = mode.precision.covariances_of(index, new[apart])
        if not apart.all():
            cov[~apart] = self._covariances_by_joining(mode, [one[~apart] for one in codes], new[~apart])
        return cov[:, :n_predictors, :n_predictors]

    def _covariances_by_joining(self, mode: JointMode, groups: Sequence[Indices], new: Array) -> Array:
        """The new rows join the old with no weight."""
        n_new, n_random, n_effects = new.shape
        codes = list(map(np.append, groups, self._groups))
        order = np.argsort(codes[0], kind="stable")
        precision = Precision(
            self._stacked_structure([one[order] for one in codes]),
            np.concatenate([new, mode.by_row(mode.loadings)])[order].reshape(-1, n_effects),
            np.pad(mode.rows.weights, ((n_new, 0), (0, 0), (0, 0)))[order],
        )
        return precision.row_covariances(n_random)[np.argsort(order)[:n_new]]

    def row_cloud_around(
        self,
        posteriors: Sequence[Posterior],
        natural: Array,
        state: BlockState,
        groups: Sequence[Indices],
        loadings: Array,
    ) -> RowCloud:
        """One normal a row, with the means of these posteriors."""
        n_rows = loadings.shape[1]
        cov = self._covariances_of_new(self._normal(natural, state), groups, loadings)
        shifts = sum(
            np.einsum("pjk,jk->pj", loadings[:, :, effects], posterior.mean[group])
            for effects, posterior, group in zip(self._level_effects, posteriors, groups, strict=True)
        )
        return RowCloud(np.arange(n_rows), np.asarray(shifts)[:, :, None], np.ones((n_rows, 1)), cov)

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        yield self.row_cloud_around(self.posteriors(natural, scheme, state), natural, state, groups, loadings)
