"""Derivatives of a linear model with several grouping factors, for which V = I + C Cᵀ.

The fixed columns A are orthonormal and span the response too, so the residuals r are A times coefficients.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.block import BlockState, Derivatives
from jointmix.likelihood.information import in_log_sd
from jointmix.likelihood.kernels.linear import RowSums, add_rows
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.row_sets import MEAN
from jointmix.likelihood.rows import Rows
from jointmix.likelihood.sparse import Precision, Structure


class _Kept(NamedTuple):
    """What a pass keeps for `hessian_correction`, in the elements of the loadings."""

    gradient: Array
    hessian: Array


class _Design(NamedTuple):
    whole: Array  # (columns, rows)
    random: Array  # (columns, rows)
    fixed: Array  # A, (rows, columns)


class _Whitened(NamedTuple):
    absorbed: Array  # H⁻¹ Cᵀ times some columns, (effects, columns)
    residual: Array  # V⁻¹ times them, (rows, columns)


class LinearRows:
    """`row_contributions` and `effect_contributions` give the contribution of each row and of each effect."""

    def __init__(
        self, rows: Rows, structure: Structure, row_contributions: Indices, effect_contributions: Indices
    ) -> None:
        self._rows, self._structure = rows, structure
        self._row_contributions, self._effect_contributions = row_contributions, effect_contributions
        self._first_fixed = int(rows.columns["first_fixed"][0, MEAN])
        # Elements are in the order of their columns: the loadings', the fixed ones, and any of a log SD.
        of_mean = rows.elements[rows.elements["predictor"] == MEAN]
        self._n_random = int(np.count_nonzero(of_mean["place"]))
        self._fixed_elements = slice(self._n_random, len(of_mean))
        self._random_cells = of_mean["column"][: self._n_random], of_mean["place"][: self._n_random] - 1
        self._fixed_columns = of_mean["column"][self._n_random :]

    def _split(self, design: Array) -> _Design:
        return _Design(
            design, design[: self._first_fixed], np.ascontiguousarray(design[self._fixed_columns].T)
        )

    @cached_property
    def _unscaled(self) -> _Design:
        return self._split(self._rows.design)

    def _factorised(self, design: _Design, coefficients: Array) -> tuple[Array, Precision]:
        loadings = design.random.T @ coefficients
        return loadings, Precision(self._structure, loadings)

    def _whitened(self, loadings: Array, precision: Precision, columns: Array) -> _Whitened:
        absorbed = precision.solve(self._structure.to_effects(loadings, columns))
        residual = self._structure.to_rows(loadings, absorbed)
        return _Whitened(absorbed, np.subtract(columns, residual, out=residual))

    def _coefficients(self, natural: Array) -> tuple[Array, Array]:
        """Of the loadings, and of A."""
        coefficients = self._rows.coefficients(natural)
        return coefficients[: self._first_fixed, 1:], coefficients[self._fixed_columns, 0]

    def derivatives(self, natural: Array, state: BlockState) -> Derivatives:
        """The Hessian is exact but between loadings: there, the average of observed and expected information.

        That needs none of the traces that make either one dear. An SD that differs by row gets no guess.
        """
        rows = self._rows
        structure = self._structure
        n_random = self._n_random
        on_effects, on_fixed = self._coefficients(natural)
        design = self._split(rows.layout(natural).design) if rows.has_row_wise_sd else self._unscaled
        loadings, precision = self._factorised(design, on_effects)
        absorbed, residual = self._whitened(loadings, precision, design.fixed)
        effects = absorbed @ -on_fixed
        sums = RowSums(
            np.bincount(self._effect_contributions, precision.log_roots - effects**2 / 2),
            np.zeros((len(state.weights), len(rows.elements))),
            np.empty((len(loadings), n_random)),
            np.zeros((len(effects), n_random)),
        )
        at_mode = residual @ on_fixed, effects, precision.solved_rows
        add_rows(rows.elements, design.whole, structure.index, self._row_contributions, *at_mode, sums)

        moved = structure.to_rows(loadings, sums.pulls)
        moved += sums.direct
        whitened = self._whitened(loadings, precision, moved).residual
        row_weights = state.weights[self._row_contributions]
        by_log_sd = in_log_sd(rows, natural, residual, row_weights)
        if (state.weights != 1).any():
            residual *= row_weights[:, None]
            whitened *= row_weights[:, None]
        fixed = self._fixed_elements
        hessian = np.zeros((len(rows.elements),) * 2)
        hessian[:n_random, :n_random] = moved.T @ whitened / -2
        hessian[:n_random, fixed] = -(moved.T @ residual)
        hessian[fixed, :n_random] = hessian[:n_random, fixed].T
        hessian[fixed, fixed] = -(design.fixed.T @ residual)
        kept = _Kept(state.weights @ sums.scores[:, :n_random], hessian[:n_random, :n_random])
        slopes = np.concatenate([self._information_slopes(design, absorbed, residual), by_log_sd])
        return Derivatives(sums.values, sums.scores, hessian, kept, exact=False, information_slopes=slopes)

    def _information_slopes(self, design: _Design, absorbed: Array, residual: Array) -> Array:
        """With D the derivative of C in an element, Aᵀ V⁻¹ A moves by −Aᵀ V⁻¹ (D Cᵀ + C Dᵀ) V⁻¹ A."""
        halves = np.empty((self._n_random, *absorbed.shape[1:] * 2))
        for half, column, place in zip(halves, *self._random_cells, strict=True):
            np.matmul(self._structure.to_place(place, design.random[column], residual).T, absorbed, half)
        return -halves - halves.transpose(0, 2, 1)

    def _loading_gradient(self, on_effects: Array, columns: Array, weighted_design: Array) -> Array:
        """Of −(log |H| + the trace of Bᵀ V⁻¹ B) / 2, for these columns B."""
        loadings, precision = self._factorised(self._unscaled, on_effects)
        absorbed, residual = self._whitened(loadings, precision, columns)
        slopes = -precision.solved_rows.T
        for slope, effects in zip(slopes, self._structure.index.T, strict=True):
            slope += np.einsum("jc,jc->j", residual, absorbed.take(effects, axis=0))
        return np.asarray((weighted_design @ slopes.T)[self._random_cells])

    def hessian_correction(self, point: Point, state: BlockState, root: Array, step: float) -> Array:
        """What the Hessian of the last pass, which was at this point, lacks in the working parameters.

        The rows must share one SD.
        Only the loadings' gradient is differenced, by this `step` in each parameter of the effects.
        Under REML, `root` is a square root of the fixed effects' covariance, and the information's second
        derivatives are included. Otherwise it has no columns.
        """
        assert state.information_slopes is not None
        last, n_random = state.guesses, self._n_random
        on_effects, on_fixed = self._coefficients(point.natural)
        jacobian = self._rows.jacobian(point)
        spread = jacobian[n_random:, : len(root)] @ root
        restricted = np.zeros(len(jacobian))
        restricted[:n_random] = -((state.information_slopes @ spread) * spread).sum(axis=(1, 2)) / 2
        here = last.gradient + restricted[:n_random]

        columns = self._unscaled.fixed @ np.column_stack([on_fixed, spread])
        weighted_design = self._unscaled.random * state.weights[self._row_contributions]
        by_loading = jacobian[:n_random]
        # Log σ scales all the loadings, which the other parameters can do together.
        moves = by_loading[
            :, by_loading.any(axis=0) & (point.jacobian[self._rows.log_sds[0].parameters[0]] == 0)
        ]
        changes = np.empty(moves.shape)
        for change, move in zip(changes.T, moves.T, strict=True):
            moved = on_effects.copy()
            moved[self._random_cells] += step * move
            change[:] = (self._loading_gradient(moved, columns, weighted_design) - here) / step
        missed = moves.T @ (changes - last.hessian @ moves)
        mixes = np.linalg.lstsq(moves, by_loading)[0]
        return np.asarray(mixes.T @ (missed + missed.T) @ mixes / 2 + self._rows.chain(point, restricted)[1])
