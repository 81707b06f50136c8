"""The record of a fit's estimates."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jointmix.arrays import Array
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

    @property
    def by_kenward_roger(self) -> bool:
        return self.errors == "model" and self.expected_cov is not None

    @property
    def aic(self) -> float:
        return 2 * len(self.working) - 2 * self.llf

    @property
    def bic(self) -> float:
        """Where there are events it counts subjects, and otherwise responses."""
        size = self.counts["weighted_subjects" if self.model.hazards else "weighted_responses"]
        return float(np.log(size) * len(self.working) - 2 * self.llf)
