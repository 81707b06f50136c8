"""The record of a fit's estimates."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from jointmix.arrays import Array, group_sums
from jointmix.estimation.breslow import Jumps
from jointmix.estimation.certificate import Certificate
from jointmix.estimation.fitting import Maximum
from jointmix.models.model import Model


@dataclass(frozen=True)
class Estimates:
    """Everything of a fit that is saved. `cov` and the columns of `flat` are in the working parameters.

    `flat` has the directions that the data do not determine, each longer the flatter it is.
    """

    model: Model
    working: Array
    cov: Array
    flat: Array
    #: Missing for a two-stage fit.
    llf: float
    converged: bool
    certificate: Certificate
    #: `model`, `sandwich` or `cluster`.
    errors: str
    #: Numbers of subjects, responses, events and rows left out, for the summary.
    counts: dict[str, Any]
    #: Lower maxima that the fit came upon, highest first.
    other_maxima: tuple[Maximum, ...] = ()
    #: How the covariance of the first working parameters changes with one standard error in each independent
    #: direction of the variances. It gives the degrees of freedom; with no direction, inference is normal.
    cov_changes: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    #: In a saved REML fit, the maximum of the unrestricted likelihood, for comparing fixed effects.
    ml_llf: float | None = None
    #: How far maximum likelihood's variances are expected to leave that covariance short.
    cov_shortfall: Array | None = None
    #: What `cov_changes` are relative to, if not `cov`: what robust errors are expected to be, or the
    #: covariance before Kenward and Roger's adjustment.
    expected_cov: Array | None = None
    #: How the stretches of a Cox baseline move: with each working parameter, and then with one standard
    #: error in each of their own independent directions.
    stretch_slopes: Array | None = None

    def __post_init__(self) -> None:
        # A file holds one triangle of each, so a saved fit equals this one only if the two agree exactly.
        for name in ("cov_changes", "cov_shortfall", "expected_cov"):
            if (matrices := getattr(self, name)) is not None:
                object.__setattr__(self, name, (matrices + np.swapaxes(matrices, -1, -2)) / 2)

    @cached_property
    def natural(self) -> Array:
        return self.model.parameters.at(self.working).natural

    @cached_property
    def jacobian(self) -> Array:
        return self.model.parameters.at(self.working).jacobian

    def with_jumps(self, jumps: Jumps) -> "Estimates":
        """From those of a pass at or near its parameters."""
        jumps = jumps.expected_at(self.working)
        stretch = np.unique(jumps.baselines.times.slot, return_inverse=True)[1]
        totals = group_sums(
            jumps.events[:, None] * np.column_stack([np.ones(len(stretch)), jumps.slopes]),
            stretch,
            stretch.max() + 1,
        )
        own = np.linalg.inv(np.linalg.cholesky(jumps.information)).T
        slopes = np.hstack([totals[:, 1:] / np.maximum(totals[:, :1], np.finfo(float).tiny), own])
        return replace(self, model=self.model.with_jumps(jumps), stretch_slopes=slopes)

    def with_baseline_errors(self) -> "Estimates":
        """For predictions: with further working parameters, for what a Cox baseline adds to their error."""
        if self.stretch_slopes is None or not (baselines := self.model.baselines):
            return self
        parameters = self.model.parameters
        count = len(self.stretch_slopes)
        working = np.append(self.working, np.zeros(count))
        moves = np.zeros((len(parameters.origin), len(working)))
        moves[baselines.slots] = self.stretch_slopes
        freed = replace(
            parameters,
            origin=parameters.origin - moves @ working,
            matrix=np.pad(parameters.matrix, ((0, 0), (0, count))) + moves,
        )
        return replace(
            self,
            model=self.model.changed(parameters=freed),
            working=working,
            cov=block_diag(self.cov, np.eye(count)),
            flat=np.pad(self.flat, ((0, count), (0, 0))),
            stretch_slopes=None,
        )

    def given_class(self, code: int) -> "Estimates":
        return replace(self, model=self.model.given_class(code))

    @property
    def by_kenward_roger(self) -> bool:
        return self.errors == "model" and self.expected_cov is not None

    @property
    def aic(self) -> float:
        return 2 * len(self.working) - 2 * self.llf

    @property
    def bic(self) -> float:
        """Where there are events or classes it counts subjects, and otherwise responses."""
        return self.bic_counting(bool(self.model.hazards or self.model.spec.classes))

    def bic_counting(self, subjects: bool) -> float:
        size = self.counts["weighted_subjects" if subjects else "weighted_responses"]
        return float(np.log(size) * len(self.working) - 2 * self.llf)
