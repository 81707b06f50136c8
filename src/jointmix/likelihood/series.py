"""Gaussian rows whose residuals are correlated within *series*, such as a subject's visits.

Over their SDs, a series' residuals have the correlation R, and W = chol(R)⁻¹ *whitens* them. A parameter,
of the correlation or of the log SD, changes their covariance by D; and that of the whitened ones by
G = W D Wᵀ.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.chains import Chains, ChainsAt
from jointmix.likelihood.correlations import Serial
from jointmix.likelihood.patterns import PatternsAt, batches_of


class SeriesAt(Protocol):
    """At these `values` of the correlation's parameters. Arrays of columns are (rows, columns)."""

    values: Array

    @property
    def innovation_sds(self) -> Array:
        """By row: the share of its SD that the earlier rows of its series leave."""

    def whiten(self, columns: Array) -> Array:
        """W times the columns."""

    def colour(self, columns: Array) -> Array:
        """Independent columns get the correlation."""

    def log_root_slopes(self) -> tuple[Indices, Array]:
        """Some rows, and their parts of the slopes of log |R| / 2 in the correlation's parameters."""

    def changed(self, columns: Array, directions: Array | None = None) -> Array:
        """G times whitened columns, for each parameter or row of `directions`: (rows, those, columns)."""

    def products(self, columns: Array, weights: Array) -> Array:
        """For each parameter, columnsᵀ G columns, with a weight for each row's series."""

    def curvature(self, left: Array, right: Array, share: float, less: Array | None = None) -> Array:
        """For each pair of parameters, the trace of (share G_a G_b - G_ab) N, summed over series.

        G_ab is the whitened second derivative of the covariance. N is left @ right.T over the rows of a
        series, less the identity times its rows' entry in `less`.
        """


class Series:
    """The `parameters` are those of the log SD, with these `covariates`, and then the correlation's."""

    def __init__(self, serial: Serial, covariates: Array, log_sd_parameters: Indices) -> None:
        self.serial = serial
        self.covariates = covariates
        self.parameters = np.append(log_sd_parameters, serial.parameters)
        self._at: Callable[[Array], SeriesAt]
        if serial.correlation.fades:
            self._at = partial(ChainsAt, serial, covariates, Chains.of(serial))
        else:
            batches = list(batches_of(serial, covariates, len(self.parameters)))
            self._at = partial(PatternsAt, serial, covariates, batches)
        self._latest: SeriesAt | None = None

    @classmethod
    def of(cls, serial: Serial) -> "Series":
        """For whitening alone."""
        return cls(serial, np.zeros((len(serial.series), 0)), np.zeros(0, dtype=int))

    def at(self, natural: Array) -> SeriesAt:
        """A pass needs the factors several times, so the latest are kept."""
        values = natural[self.serial.parameters]
        latest = self._latest
        if latest is None or not np.array_equal(latest.values, values):
            self._latest = latest = self._at(values)
        return latest
