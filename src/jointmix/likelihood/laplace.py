"""Laplace's approximation over all the effects at once: for crossed factors, and exact for Gaussian rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from jointmix.arrays import Array, Indices, group_sums
from jointmix.likelihood.block import AtMode, Block, Derivatives, Shrinkage, State, Terms
from jointmix.likelihood.families.family import n_channels
from jointmix.likelihood.information import InformationChange, from_entries
from jointmix.likelihood.kernels.compiling import PREDICTOR
from jointmix.likelihood.kernels.lanes import WIDTH, aligned, padded
from jointmix.likelihood.kernels.layout import Layout, evaluate_rows
from jointmix.likelihood.kernels.modes import STEP_LENGTHS
from jointmix.likelihood.linear import LinearRows
from jointmix.likelihood.metropolis import sweep
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.row_sets import MEAN, RowSet
from jointmix.likelihood.rows import LogSd, Rows, fixed_design_of, loadings_of
from jointmix.likelihood.scheme import Scheme
from jointmix.likelihood.sparse import Precision, Structure, largest_first

Item = TypeVar("Item")

_MOST_STEPS, _DRAWS = 100, 16
# Third and fourth derivatives are five-point differences of the analytic second ones.
_SPACING = 2e-3
_OFFSETS = _SPACING * np.array([0.0, 1, -1, 2, -2, 0, 0, 0])
_SLOPE = np.array([0.0, 8, -8, -1, 1, 0, 0, 0]) / (12 * _SPACING)
_BEND = np.array([-30.0, 16, 16, -1, -1, 0, 0, 0]) / (12 * _SPACING**2)


class _Mode(NamedTuple):
    layout: Layout
    loadings: Array
    effects: Array
    precision: Precision
    #: A family's channels at the mode and at `_OFFSETS` from it; for Gaussian rows, at the mode only.
    cells: Array


class _Profile(NamedTuple):
    """For columns X: W X times the rows' weights, and X - C H⁻¹ Cᵀ W X.

    `weighted.T @ residual` is their information once the effects are profiled out.
    """

    weighted: Array
    residual: Array


class LaplaceBlock(Block):
    """`groups` gives each level's codes, and `effects` its places in z.

    `row_terms` gives each row's outermost group, or zero throughout if the levels are crossed.
    """

    def __init__(
        self,
        row_set: RowSet,
        groups: Sequence[Indices],
        effects: Sequence[Indices],
        row_terms: Indices,
        terms: Terms,
    ) -> None:
        self._level_effects = effects
        #: The levels, with the one that has the most effects first.
        self._levels = largest_first(groups, list(map(len, effects)))
        self._effects = np.concatenate([effects[level] for level in self._levels])
        self._places = np.argsort(self._effects)
        order = np.argsort(groups[self._levels[0]], kind="stable")
        self._groups = [groups[level][order] for level in self._levels]
        self._row_terms = row_terms[order]
        self.rows = Rows([row_set.reordered(order).with_effects(self._effects)], len(self._effects))
        self.terms = terms
        self.rank = 0
        self._structure = Structure(self._groups, [len(effects[level]) for level in self._levels])
        self._effect_terms = np.empty(self._structure.n_effects, dtype=np.int64)
        self._effect_terms[self._structure.index] = self._row_terms[:, None]
        self._gaussian = row_set.kernel is None
        self.log_sd_totals = [
            LogSd(group_sums(one.design, self._row_terms, len(terms.sign)), one.parameters)
            for one in self.rows.log_sds
        ]
        self._n_predictors = int(self.rows.sets["n_predictors"][0])
        main = self.rows.entries["predictor"] == MEAN
        self._fixed = np.flatnonzero(main & (self.rows.entries["place"] == 0))
        self._random = np.flatnonzero(main & (self.rows.entries["place"] > 0))

    @cached_property
    def linear(self) -> LinearRows:
        """For Gaussian rows."""
        return LinearRows(self.rows, self._structure, self._row_terms, self._effect_terms)

    def _mode(self, natural: Array, state: State) -> _Mode:
        structure = self._structure
        layout = self.rows.layout(natural)
        loadings = loadings_of(layout, 0, MEAN)
        fixed = layout.given[PREDICTOR]
        if self._gaussian:
            precision = Precision(structure, loadings, np.ones(len(fixed)))
            effects = -precision.solve(structure.to_effects(loadings, fixed))
            residuals = fixed + structure.to_rows(loadings, effects)
            cells = np.array([-(residuals**2) / 2, -residuals, np.full(len(fixed), -1.0)])
            return _Mode(layout, loadings, effects, precision, cells[:, :, None])
        cells = aligned(n_channels(self._n_predictors), len(fixed), WIDTH)
        effects = np.zeros(structure.n_effects)
        step, done = state.guesses[0] if state.guesses else effects, False
        for _ in range(_MOST_STEPS):
            trials = effects[:, None] + step[:, None] * (np.ones(1) if done else STEP_LENGTHS[0])
            cells[0] = fixed[:, None] + structure.to_rows(loadings, trials) + done * _OFFSETS
            evaluate_rows(layout.sets["kernel"][0], layout.given, cells, 1)
            heights = np.nan_to_num(
                np.ones(len(fixed)) @ cells[0] - np.square(trials).sum(axis=0) / 2, nan=-np.inf
            )
            best = (
                0 if done or heights[0] >= heights.max() - 1e-12 * abs(heights[0]) else int(heights.argmax())
            )
            effects, precision = trials[:, best], Precision(structure, loadings, -cells[2, :, best])
            if done:
                break
            if np.isnan(precision.log_roots).any():
                precision = Precision(structure, loadings, np.maximum(-cells[2, :, best], 0))
            gradient = structure.to_effects(loadings, cells[1, :, best]) - effects
            step = precision.solve(gradient)
            done = not gradient @ step > 1e-11
            step *= min(1, 4 / np.abs(step).max(initial=4))
        return _Mode(layout, loadings, effects, precision, cells)

    def _values(self, mode: _Mode) -> Array:
        n_terms, by_effect = len(self.terms.sign), mode.precision.log_roots - mode.effects**2 / 2
        return np.asarray(
            group_sums(mode.cells[0, :, 0], self._row_terms, n_terms)
            + group_sums(by_effect, self._effect_terms, n_terms)
        )

    def valuer(self, natural: Array, scheme: Scheme, state: State) -> Callable[[Array], Array]:
        values = self._values(self._mode(natural, state))
        return lambda levels: values

    def shrinkage(self, natural: Array, state: State) -> Shrinkage:
        mode, size = self._mode(natural, state), self.rows.n_effects
        spread, explained, at = np.zeros((size, size)), np.zeros((size, size)), 0
        weights = np.split(state.weights[self._effect_terms], self._structure.starts[1:-1])
        for (mean, cov), own in zip(self._posteriors(mode), weights, strict=True):
            within, own, at = slice(at, at + mean.shape[1]), own[:: mean.shape[1]], at + mean.shape[1]
            spread[within, within] = (mean.T * own) @ mean
            explained[within, within] = own.sum() * np.eye(mean.shape[1]) - (cov.T @ own)
        squares = -2 * state.weights[self._row_terms] @ mode.cells[0]
        spread, explained = (part[np.ix_(self._places, self._places)] for part in (spread, explained))
        n_rows = state.weights @ self.log_sd_totals[0].design
        return Shrinkage(spread, explained, squares, n_rows - explained.trace())

    def at_mode(self, natural: Array, state: State) -> AtMode:
        cells = self._mode(natural, state).cells[:, :, 0]
        return AtMode.of(self._structure, self._effects, self._row_terms, cells)

    def _profiled(self, mode: _Mode, columns: Array, row_weights: Array) -> _Profile:
        weighted = columns * -mode.cells[2, :, :1]
        absorbed = mode.precision.solve(self._structure.to_effects(mode.loadings, weighted))
        residual = self._structure.to_rows(mode.loadings, -absorbed)
        residual += columns
        weighted = weighted if (row_weights == 1).all() else weighted * row_weights[:, None]
        return _Profile(weighted, residual)

    def _loading_columns(self, mode: _Mode) -> Array:
        """For each entry in the loadings, with D the derivative of C in it: D u + C Dᵀ f′."""
        columns, places = (self.rows.entries[field][self._random] for field in ("column", "place"))
        design, index = mode.layout.design[columns].T, self._structure.index[:, places - 1]
        cells, count = index * len(columns) + np.arange(len(columns)), len(mode.effects) * len(columns)
        pulls = np.bincount(cells.ravel(), (design * mode.cells[1, :, :1]).ravel(), count)
        moved = self._structure.to_rows(mode.loadings, pulls.reshape(len(mode.effects), -1))
        return np.asarray(moved + design * mode.effects[index])

    def _hessian(self, mode: _Mode, fixed: _Profile, information: Array, row_weights: Array) -> Array:
        """Between the loadings it is the average of the observed and expected information.

        That needs none of the traces that make either one dear.
        """
        random = self._profiled(mode, self._loading_columns(mode), row_weights)
        columns = self.rows.entries["column"][self._fixed] - self.rows.columns["first_fixed"][0, MEAN]
        hessian, across = np.zeros((len(self.rows.entries),) * 2), random.weighted.T @ fixed.residual
        hessian[self._fixed[:, None], self._fixed] = information[columns[:, None], columns]
        hessian[self._random[:, None], self._fixed] = across[:, columns]
        hessian[self._fixed[:, None], self._random] = across[:, columns].T
        hessian[self._random[:, None], self._random] = random.weighted.T @ random.residual / 2
        return -hessian

    def entry_derivatives(self, natural: Array, scheme: Scheme, state: State) -> Derivatives:
        """The Hessian is a guess, for the main predictor only. A Gaussian model's fixed rows are exact."""
        if self._gaussian:
            return self.linear.derivatives(natural, state)
        mode, structure, entries = self._mode(natural, state), self._structure, self.rows.entries
        cells, solved, values = mode.cells, mode.precision.solved_rows(), self._values(mode)
        row_weights = state.weights[self._row_terms]
        fixed = self._profiled(
            mode, np.ascontiguousarray(fixed_design_of(mode.layout, 0, MEAN).T), row_weights
        )
        information = fixed.weighted.T @ fixed.residual
        # -log|H| / 2 changes with the weights W, both directly and through the mode.
        half_variance = np.einsum("jk,jk->j", solved, mode.loadings) / 2
        shift = mode.precision.solve(structure.to_effects(mode.loadings, half_variance * (cells[2] @ _SLOPE)))
        row_shift = structure.to_rows(mode.loadings, shift)
        by_predictor = [
            cells[channel, :, 0]
            + row_shift * cells[channel + 1, :, 0]
            + half_variance * (cells[channel + 1] @ _SLOPE)
            for channel in map(n_channels, range(self._n_predictors))
        ]
        by_loading = cells[2, :, :1] * solved + cells[1, :, :1] * shift[structure.index]
        by_loading += by_predictor[0][:, None] * mode.effects[structure.index]
        scores = np.empty((len(values), len(entries)))
        for entry, (column, place, predictor) in enumerate(entries.tolist()):
            factor = by_loading[:, place - 1] if place else by_predictor[predictor]
            design = mode.layout.design[column]
            scores[:, entry] = (
                design @ factor if len(values) == 1 else np.bincount(self._row_terms, design * factor)
            )
        hessian = self._hessian(mode, fixed, information, row_weights)
        return Derivatives(values, scores, hessian, (mode.effects,), False)

    def information_change(self, point: Point, state: State, cov: Array) -> InformationChange:
        assert state.information_slopes is not None
        return from_entries(self.rows, point, state.information_slopes, len(cov))

    def _deviations(self, mode: _Mode, rng: np.random.Generator, count: int) -> Array:
        """Draws from N(0, H⁻¹), as H⁻¹ times noise whose covariance is H."""
        root = np.sqrt(np.maximum(-mode.cells[2, :, :1], 0))
        noise = self._structure.to_effects(mode.loadings, root * rng.standard_normal((len(root), count)))
        return mode.precision.solve(noise + rng.standard_normal(noise.shape))

    def _by_model_level(self, by_own_level: Sequence[Item]) -> list[Item]:
        return [by_own_level[at] for at in np.argsort(self._levels)]

    def draws_around(
        self,
        posteriors: Sequence[Posterior],
        natural: Array,
        state: State,
        rng: np.random.Generator,
        count: int,
    ) -> Draws:
        """Joint draws of z, from the means of these posteriors."""
        mode = self._mode(natural, state)
        structure = self._structure
        means = np.concatenate([posteriors[level].mean.ravel() for level in self._levels])
        z = self._deviations(mode, rng, padded(count)) + means[:, None]
        if not self._gaussian:
            sweep(structure, mode.layout, mode.loadings, -mode.cells[2, :, 0], z, rng)
        parts = zip(np.split(z[:, :count], structure.starts[1:-1]), structure.sizes, strict=True)
        by_level = [part.reshape(-1, size, count).transpose(0, 2, 1) for part, size in parts]
        return Draws(self._by_model_level(by_level))

    def draws(
        self, natural: Array, scheme: Scheme, state: State, rng: np.random.Generator, count: int
    ) -> Draws:
        return self.draws_around(self.posteriors(natural, scheme, state), natural, state, rng, count)

    def row_cloud_around(
        self,
        posteriors: Sequence[Posterior],
        natural: Array,
        state: State,
        groups: Sequence[Indices],
        loadings: Array,
    ) -> RowCloud:
        """One normal a row, with the means of these posteriors. The new rows join with no weight."""
        mode = self._mode(natural, state)
        n_predictors, n_rows, _ = loadings.shape
        n_new = n_predictors * n_rows
        codes = [
            np.append(np.tile(groups[level], n_predictors), old)
            for level, old in zip(self._levels, self._groups, strict=True)
        ]
        order = np.argsort(codes[0], kind="stable")
        own = loadings[:, :, self._effects]
        stacked = np.vstack([*own, mode.loadings])[order]
        weights = np.append(np.zeros(n_new), -mode.cells[2, :, 0])[order]
        structure = Structure([one[order] for one in codes], self._structure.sizes)
        solved = Precision(structure, stacked, weights).solved_rows()[np.argsort(order)[:n_new]]
        cov = np.einsum("pjk,qjk->jpq", solved.reshape(own.shape), own)
        shifts = sum(
            np.einsum("pjk,jk->pj", loadings[:, :, effects], posterior.mean[group])
            for effects, posterior, group in zip(self._level_effects, posteriors, groups, strict=True)
        )
        return RowCloud(np.arange(n_rows), np.asarray(shifts)[:, :, None], np.ones((n_rows, 1)), cov)

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: State, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        yield self.row_cloud_around(self.posteriors(natural, scheme, state), natural, state, groups, loadings)

    def next_term(self, natural: Array, state: State) -> float:
        """The next term of the expansion of the log-likelihood, which estimates Laplace's error.

        With K = C H⁻¹ Cᵀ it has a double sum over rows of f‴ f‴ K³, which a few fixed draws estimate.
        """
        mode, structure = self._mode(natural, state), self._structure
        variance = np.einsum("jk,jk->j", mode.precision.solved_rows(), mode.loadings)
        third, fourth = mode.cells[2] @ _SLOPE, mode.cells[2] @ _BEND
        draws = structure.to_rows(mode.loadings, self._deviations(mode, np.random.default_rng(0), _DRAWS))
        pairs = np.column_stack([variance, draws * np.roll(draws, 1, axis=1)])
        pulls = structure.to_effects(mode.loadings, third[:, None] * pairs)
        squares = (pulls * mode.precision.solve(pulls)).sum(axis=0)
        return float(fourth @ variance**2 / 8 + squares[0] / 8 + squares[1:].mean() / 12)

    def posteriors(self, natural: Array, scheme: Scheme, state: State) -> list[Posterior]:
        return self._by_model_level(self._posteriors(self._mode(natural, state)))

    def _posteriors(self, mode: _Mode) -> list[Posterior]:
        means = np.split(mode.effects, self._structure.starts[1:-1])
        return [
            Posterior(mean.reshape(len(cov), -1), cov)
            for mean, cov in zip(means, mode.precision.covariances(), strict=True)
        ]
