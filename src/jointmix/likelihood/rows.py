"""Row sets packed into the arrays that kernels read, and the chain rule back to the parameters."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jointmix.arrays import Array, Indices, group_bounds
from jointmix.likelihood.blocked import dense
from jointmix.likelihood.columns import Columns, Products
from jointmix.likelihood.indexing import Indexing, Kinds
from jointmix.likelihood.jumps import Weighting
from jointmix.likelihood.kernels.families import PREDICTOR, RESPONSE, SIZE, address_of
from jointmix.likelihood.kernels.layout import COLUMNS, ELEMENT, SET, Layout
from jointmix.likelihood.parameters import ONE, Point
from jointmix.likelihood.row_sets import LOG_SD, MEAN, Addend, RowSet
from jointmix.likelihood.series import Series

# Of exp(-x).
_SIGNS_OF_DERIVATIVES = np.array([[1.0], [-1.0], [1.0]])
# A matrix of so many cells multiplies faster as a sparse one, if at most this share of them is not zero.
_LARGE, _SPARSE = 20_000, 0.08


class LogSd(NamedTuple):
    """That of a set of Gaussian rows is design @ natural[parameters]."""

    design: Array
    parameters: Indices
    #: If the rows' residuals are correlated.
    series: Series | None = None

    @classmethod
    def of(cls, rows: RowSet) -> "LogSd":
        addends = rows.of_predictor(LOG_SD)
        design = np.hstack([dense(one.design) for one in addends])
        parameters = np.concatenate([one.parameters for one in addends])
        free = parameters != ONE
        return cls(design, parameters, rows.serial and Series(rows.serial, design[:, free], parameters[free]))

    @property
    def shared(self) -> bool:
        """Whether all rows are independent and have one SD, which is then a factor of the coefficients."""
        one_sd = len(self.parameters) == 1 and self.parameters[0] != ONE and bool((self.design == 1).all())
        return one_sd and self.series is None

    def whitened(self, natural: Array, columns: Array) -> Array:
        """From (columns, rows)."""
        scaled = columns * np.exp(-(self.design @ natural[self.parameters]))
        return np.asarray(scaled if self.series is None else self.series.at(natural).whiten(scaled.T).T)


class _RowWiseSd(NamedTuple):
    """Gaussian rows whose SD differs by row, or that are correlated, so that each pass whitens them anew.

    Their second predictor has a column for each parameter of that and each of the `places` that their mean
    loads on. Independent rows have orthonormal `covariates` in place of the parameters.
    """

    set_index: int
    log_sd: LogSd
    covariates: Array
    places: Indices

    @classmethod
    def of(cls, index: int, log_sd: LogSd, places: Indices, first: int) -> tuple["_RowWiseSd", Columns]:
        n_rows = len(log_sd.design)
        if log_sd.series is None:
            free = log_sd.parameters != ONE
            addend = Addend(-log_sd.design[:, free], log_sd.parameters[free])
            covariates, (own,) = Columns.of([addend], n_rows, 0)
        else:
            covariates = np.empty((len(log_sd.series.parameters), 0))
            own = Products.one_each(0, log_sd.series.parameters)
        products = [
            own._replace(column=first + own.column * len(places) + at, place=own.place + place)
            for at, place in enumerate(places)
        ]
        unfilled = np.zeros((len(covariates) * len(places), n_rows))
        return cls(index, log_sd, covariates, places), Columns(unfilled, products)

    def whiten(self, natural: Array, design: Array, coefficients: Array) -> None:
        """In place. `design` has the mean's columns, with these coefficients, then room for the others."""
        log_sd = self.log_sd
        mean, changes = np.split(design, [len(coefficients)])
        mean[:] = log_sd.whitened(natural, mean)
        if log_sd.series is None:
            loadings = coefficients[:, self.places].T @ mean
            changes[:] = (self.covariates[:, None] * loadings).reshape(changes.shape)
        else:
            moved = log_sd.series.at(natural).changed(mean.T @ coefficients[:, self.places] / -2)
            changes[:] = moved.reshape(changes.shape[::-1]).T


def _standardised(rows: RowSet, log_sd: LogSd) -> list[Addend]:
    """The addends of a Gaussian row's residual, over its SD if that is shared."""
    response = Addend(-rows.response[:, None], np.array([ONE]))
    multiplier = int(log_sd.parameters[0]) if log_sd.shared else ONE
    return [one._replace(multiplier=multiplier) for one in (*rows.of_predictor(MEAN), response)]


def _sparse_if_faster(matrix: Array) -> Any:
    if matrix.size < _LARGE:
        return matrix
    row, column = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])
    if len(row) > _SPARSE * matrix.size:
        return matrix
    return sparse.csr_array((matrix[row, column], column, group_bounds(row, len(matrix))), matrix.shape)


def _part_of(layout: Layout, index: int, first: int, end: int) -> Array:
    """Some of a set's columns, a row each."""
    rows = layout.sets[index]
    columns = slice(first - rows["first_column"], end - rows["first_column"])
    return layout.design[columns, rows["first_row"] : rows["end_row"]]


def loadings_of(layout: Layout, index: int, predictor: int) -> Array:
    """(rows, effects): how one predictor of a set loads on z."""
    first, end, _ = layout.columns[index, predictor].tolist()
    return np.asarray(_part_of(layout, index, first, end).T @ layout.coefficients[first:end, 1:])


def fixed_design_of(layout: Layout, index: int, predictor: int) -> Array:
    """(columns, rows). A Gaussian set's response is among them."""
    _, first, end = layout.columns[index, predictor].tolist()
    return _part_of(layout, index, first, end)


class Rows:
    """It maps natural parameters to a layout, and derivatives in the elements back again.

    Given each unit's subject, it indexes the columns that few of those touch.
    """

    def __init__(self, row_sets: Sequence[RowSet], n_effects: int, subjects: Indices | None = None) -> None:
        row_sets = sorted(row_sets, key=lambda rows: (rows.kernel is not None, -rows.n_random))
        self.n_effects = n_effects
        self.pooled = row_sets[-1].pooled
        self.peaked = [index for index, rows in enumerate(row_sets) if rows.peaked]
        self.funnelled = [index for index, rows in enumerate(row_sets) if rows.funnelled]
        self.curved = [index for index, rows in enumerate(row_sets) if rows.curved]
        self._constants = {index: row_sets[index].constants for index in self.curved}
        self.n_random = max(rows.n_random for rows in row_sets)
        self._weighting_makers = {
            index: rows.weighting for index, rows in enumerate(row_sets) if rows.weighting
        }
        self._kernels = [rows.kernel for rows in row_sets]
        #: By Gaussian set.
        self.log_sds = [LogSd.of(rows) for rows in row_sets if rows.kernel is None]
        self.n_gaussian = len(self.log_sds)
        self._shared_sds = np.array([one.parameters[0] for one in self.log_sds if one.shared], dtype=int)
        self._row_wise: list[_RowWiseSd] = []
        self.sets = np.zeros(len(row_sets), dtype=SET)
        self.columns = np.zeros((len(row_sets), max(rows.n_predictors for rows in row_sets)), dtype=COLUMNS)
        self.spans = np.empty((len(row_sets[0].spans), len(row_sets), 2), dtype=np.int64)
        self.n_columns = 0
        self._indexing = Indexing(subjects)
        self._pack(row_sets, [self._lay_out(index, rows) for index, rows in enumerate(row_sets)])

    @property
    def has_row_wise_sd(self) -> bool:
        return bool(self._row_wise)

    @property
    def log_sd_covariates(self) -> Array:
        """Of a single Gaussian set: the slope of each row's log SD in each coefficient, negated."""
        return self._row_wise[0].covariates

    @property
    def series(self) -> dict[int, Series]:
        """By each set whose residuals are correlated."""
        return {index: one.series for index, one in enumerate(self.log_sds) if one.series}

    @cached_property
    def weightings(self) -> dict[int, Weighting]:
        """By each set of a hazard whose baseline is jumps."""
        return {index: make() for index, make in self._weighting_makers.items()}

    def sizes(self, index: int) -> Array:
        """Of a set's rows, as a view."""
        return self._given[SIZE, self.sets["first_row"][index] : self.sets["end_row"][index]]

    def with_sizes(self, sizes: Mapping[int, Array]) -> "Rows":
        """New ones for the rows of some sets."""
        other = copy.copy(self)
        other._given = self._given.copy()
        for index, own in sizes.items():
            other.sizes(index)[:] = own
        return other

    def change_elements(self, index: int) -> Indices:
        """Of such a set, one element for each of its series' parameters."""
        first, _, end = self.columns[index, LOG_SD].tolist()
        column = self.elements["column"]
        return np.flatnonzero((first <= column) & (column < end) & (self.elements["place"] == 0))

    def _next_columns(self, addends: Sequence[Addend], n_rows: int) -> Columns:
        columns = Columns.of(addends, n_rows, self.n_columns)
        self.n_columns += len(columns.design)
        return columns

    def _fixed_columns(
        self, addends: Sequence[Addend], predictor: int, spans: Indices, within: slice
    ) -> list[Columns]:
        addends, local = self._indexing.split(addends, spans, within.stop - within.start)
        parts = [self._next_columns(addends, within.stop - within.start)]
        for one in local:
            parts.append(self._indexing.add(one, predictor, within, self.n_columns))
            self.n_columns += len(one.design)
        return parts

    def _lay_out(self, index: int, rows: RowSet) -> list[Columns]:
        """Give a set its rows, and each of its predictors its columns."""
        own = self.sets[index]
        n_rows = len(rows.response)
        own["first_row"] = self.sets["end_row"][index - 1] if index else 0
        own["end_row"] = own["first_row"] + n_rows
        own["first_column"] = self.n_columns
        own["n_predictors"] = rows.n_predictors if rows.kernel else 1
        own["n_given"] = own["n_predictors"] + len(rows.constants)
        own["n_random"] = rows.n_random
        own["unit"] = rows.unit
        self.spans[:, index] = own["first_row"] + rows.spans
        parts = []
        for predictor in range(own["n_predictors"]):
            addends = (
                rows.of_predictor(predictor) if rows.kernel else _standardised(rows, self.log_sds[index])
            )
            first = self.n_columns
            parts.append(self._next_columns([one for one in addends if one.random], n_rows))
            first_fixed = self.n_columns
            fixed = [one for one in addends if not one.random]
            if rows.kernel or self.log_sds[index].shared:
                parts += self._fixed_columns(
                    fixed, predictor, rows.spans, slice(own["first_row"], own["end_row"])
                )
            else:
                parts.append(self._next_columns(fixed, n_rows))
            self.columns[index, predictor] = first, first_fixed, self.n_columns
        if not rows.kernel and not self.log_sds[index].shared:
            places = np.unique(np.concatenate([[0], *(one.place for one in parts[0].products)]))
            row_wise, columns = _RowWiseSd.of(index, self.log_sds[index], places, self.n_columns)
            self._row_wise.append(row_wise)
            self.columns[index, LOG_SD] = self.n_columns, self.n_columns, self.n_columns + len(columns.design)
            self.n_columns += len(columns.design)
            parts.append(columns)
        own["end_column"] = self.n_columns
        return parts

    def _pack(self, row_sets: Sequence[RowSet], columns: Sequence[list[Columns]]) -> None:
        n_rows = self.sets["end_row"][-1]
        widths = self.sets["end_column"] - self.sets["first_column"]
        self._n_given = max(self.columns.shape[1], int(self.sets["n_given"].max()))
        #: Before any row is divided by an SD of its own.
        self.design = np.empty((widths.max(), n_rows))
        self._given = np.empty((PREDICTOR, n_rows))
        for rows, parts, packed, width in zip(row_sets, columns, self.sets, widths, strict=True):
            within = slice(packed["first_row"], packed["end_row"])
            np.concatenate([part.design for part in parts], out=self.design[:width, within])
            self._given[RESPONSE, within] = rows.response
            self._given[SIZE, within] = rows.size
        products = [one for parts in columns for part in parts for one in part.products]
        products += self._indexing.products(self.n_columns)
        self._products = Products(*map(np.concatenate, zip(*products, strict=True)))
        multipliers = np.flatnonzero(np.bincount(self._products.multiplier))
        self._used_multipliers = multipliers, np.searchsorted(multipliers, self._products.multiplier)
        #: For each product, its place in the flattened coefficients.
        self._cells = self._products.column * (1 + self.n_effects) + self._products.place
        used = np.bincount(self._cells) > 0
        self._element_of_product = (np.cumsum(used) - 1)[self._cells]
        #: With those of indexed columns, which come after the kernels' `elements`.
        self.n_elements = int(used.sum())
        cells = np.flatnonzero(used)[: self.n_elements - self._indexing.n_columns]
        self.elements = np.empty(len(cells), dtype=ELEMENT)
        self.elements["column"], self.elements["place"] = np.divmod(cells, 1 + self.n_effects)
        n_columns = (self.columns["end"] - self.columns["first"]).ravel()
        predictors = np.repeat(np.arange(len(n_columns)) % self.columns.shape[1], n_columns)
        self.elements["predictor"] = predictors[self.elements["column"]]
        self.sets["first_element"] = np.searchsorted(self.elements["column"], self.sets["first_column"])
        self.sets["end_element"] = np.searchsorted(self.elements["column"], self.sets["end_column"])
        self.kinds: Kinds = self._indexing.kinds(self.elements["column"], self.spans, n_rows)
        #: Each predictor that has a fixed part: its number, rows, place in the design, and columns.
        self._fixed_parts = [
            (predictor, slice(row, end_row), slice(first - start, end - start), slice(first, end))
            for (row, end_row, start, count), own in zip(
                self.sets[["first_row", "end_row", "first_column", "n_predictors"]].tolist(),
                self.columns.tolist(),
                strict=True,
            )
            for predictor, (_, first, end) in enumerate(own[:count])
        ]

    def log_sd_totals(self, spans: Indices) -> list[LogSd]:
        """By Gaussian set: the sum of its rows' log SDs, with a row for each of these (sets, 2) spans."""
        totals = []
        for index, log_sd in enumerate(self.log_sds):
            first, end = (spans[:, index] - self.sets["first_row"][index]).T
            if log_sd.shared:
                sums = (end - first)[:, None].astype(float)
            else:
                running = np.cumsum(np.vstack([np.zeros(len(log_sd.parameters)), log_sd.design]), axis=0)
                sums = running[end] - running[first]
            totals.append(LogSd(sums, log_sd.parameters))
        return totals

    def _multipliers(self, natural: Array) -> Array:
        """Each natural parameter as a multiplier, with two derivatives; a shared log SD acts as 1 / SD."""
        table = np.zeros((3, len(natural)))
        table[0] = natural
        table[1] = 1.0
        table[:, self._shared_sds] = np.exp(-natural[self._shared_sds]) * _SIGNS_OF_DERIVATIVES
        return table.take(self._products.multiplier, axis=1) * self._products.weight

    def _scaled_design(self, natural: Array, coefficients: Array) -> Array:
        """With the Gaussian rows whitened. Their log SDs' elements are changes from here, so zero."""
        design = self.design.copy()
        for row_wise in self._row_wise:
            rows = self.sets[row_wise.set_index]
            own = design[: rows["end_column"] - rows["first_column"], rows["first_row"] : rows["end_row"]]
            mean, change = self.columns[row_wise.set_index, [MEAN, LOG_SD]]
            row_wise.whiten(natural, own, coefficients[mean["first"] : mean["end"]])
            coefficients[change["first"] : change["end"]] = 0.0
        return design

    def whitened_mean(self, natural: Array) -> Array:
        """Of a single Gaussian set whose SD is not shared: its mean's part of the layout's design."""
        return self.log_sds[0].whitened(natural, self.design[: self.columns["end"][0, MEAN]])

    def coefficients(self, natural: Array) -> Array:
        """Those of any indexed columns come last."""
        products = self._multipliers(natural)[0] * natural[self._products.parameter]
        shape = (self.n_columns + self._indexing.n_columns, 1 + self.n_effects)
        return (
            np.bincount(self._cells, products, shape[0] * shape[1]).reshape(shape).astype(float, copy=False)
        )

    def layout(self, natural: Array) -> Layout:
        whole = self.coefficients(natural)
        coefficients = whole[: self.n_columns]
        design = self._scaled_design(natural, coefficients) if self._row_wise else self.design
        # Addresses are looked up here, not kept, because rows may move to another process.
        sets = self.sets.copy()
        sets["kernel"] = [0 if kernel is None else address_of(kernel) for kernel in self._kernels]
        given = np.empty((PREDICTOR + self._n_given, design.shape[1]))
        given[:PREDICTOR] = self._given
        for index, constants in self._constants.items():
            for place, constant in enumerate(constants, PREDICTOR + sets["n_predictors"][index]):
                given[place, sets["first_row"][index] : sets["end_row"][index]] = constant
        for predictor, within, own, columns in self._fixed_parts:
            given[PREDICTOR + predictor, within] = coefficients[columns, 0] @ design[own, within]
        self._indexing.add_fixed_parts(whole[self.n_columns :, 0], given[PREDICTOR:])
        return Layout(
            design,
            coefficients,
            given,
            self.spans,
            sets,
            self.columns,
            self.elements,
            self.n_gaussian,
            self.n_random,
            self.pooled,
        )

    def _natural_jacobian(self, natural: Array, multipliers: Array) -> Array:
        products = self._products
        factor, slope, _ = multipliers
        starts = self._element_of_product * len(natural)
        cells = np.concatenate([starts + products.parameter, starts + products.multiplier])
        slopes = np.concatenate([factor, slope * natural[products.parameter]])
        return np.bincount(cells, slopes, self.n_elements * len(natural)).reshape(-1, len(natural))

    def natural_jacobian(self, natural: Array) -> Array:
        return self._natural_jacobian(natural, self._multipliers(natural))

    def jacobian(self, point: Point) -> Array:
        """Of the elements, in the working parameters."""
        return np.asarray(self.natural_jacobian(point.natural) @ point.jacobian)

    def row_slopes(self, index: int, jacobian: Array, moments: Array) -> Array:
        """(rows, parameters): the slopes of a set's predictor, with `moments` in place of each row's ω."""
        own = self.sets[index]
        rows = slice(own["first_row"], own["end_row"])
        elements = np.arange(own["first_element"], own["end_element"])
        pulls = self.design[self.elements["column"][elements] - own["first_column"], rows]
        for pull, place in zip(pulls, self.elements["place"][elements], strict=True):
            pull *= moments[place]
        slopes = pulls.T @ jacobian[elements]
        if (places := self.kinds.places) is not None:
            for local in np.flatnonzero((places[:, elements] != elements).any(axis=0)):
                slopes += pulls[local, :, None] * jacobian[places[self.kinds.of_rows[rows], elements[local]]]
        for element, among_all, values in self.kinds.spreads:
            if own["first_element"] <= element < own["end_element"]:
                by_kind = values @ jacobian[among_all]
                slopes += pulls[element - own["first_element"], :, None] * by_kind[self.kinds.of_rows[rows]]
        return np.asarray(slopes)

    def chain(self, point: Point, gradient: Array) -> tuple[Any, Array]:
        """The elements' Jacobian in the working parameters, and their Hessians summed against `gradient`.

        The first may be a sparse matrix.
        """
        multiplier, parameter = self._products.multiplier, self._products.parameter
        size = len(point.natural)
        values = point.natural[parameter]
        _, slope, bend = multipliers = self._multipliers(point.natural)
        jacobian = self._natural_jacobian(point.natural, multipliers)
        used, row = self._used_multipliers
        cells = np.concatenate([row * size + parameter, row * size + multiplier])
        scores = gradient[self._element_of_product]
        half = np.bincount(
            cells, np.concatenate([scores * slope, scores * bend * values / 2]), len(used) * size
        )
        half = point.jacobian[used].T @ (half.reshape(-1, size) @ point.jacobian)
        curvature = half + half.T
        for index, hessian in point.hessians.items():
            curvature += (gradient @ jacobian[:, index]) * hessian
        return _sparse_if_faster(_sparse_if_faster(jacobian) @ point.jacobian), curvature
