"""The null distribution of a likelihood ratio for added fixed terms, when there are few groups.

In a balanced linear design the terms are judged by n independent values, such as the groups' means, of which
the larger model's fixed effects leave ν. The ratio is then n log(1 + q F / ν), for F on q and ν degrees of
freedom. Elsewhere n and ν are Satterthwaite's. As they grow, the distribution tends to the chi-square.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.inference.freedom import values_and_left
from jointmix.inference.nesting import Embedding
from jointmix.likelihood.parameters import ZERO
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model


class Calibration(NamedTuple):
    """q, n and ν."""

    n_added: int
    size: float
    left: float

    def p_value(self, statistic: float) -> float:
        f_value = np.expm1(statistic / self.size) * self.left / self.n_added
        return float(special.fdtrc(self.n_added, self.left, f_value))


def _added(small: Model, large: Model, embedding: Embedding) -> Array:
    """Gradients, in the larger model's working parameters, of what the smaller one holds at zero."""
    n_small, n_large = small.fixed_effects.n_fixed, large.fixed_effects.n_fixed
    rows = large.submodels[0].mean.coefficients[large.submodels[0].mean.coefficients != ZERO]
    rows = rows[large.parameters.matrix[rows].any(axis=1)]
    within = np.linalg.solve(
        large.parameters.matrix[rows, :n_large],
        embedding.coefficients[rows] @ small.parameters.matrix[:, :n_small],
    )
    beyond = np.linalg.qr(within, mode="complete")[0][:, n_small:]
    return np.asarray(beyond.T @ np.eye(n_large, large.parameters.n_working))


def calibration(small: Estimates, large: Estimates, embedding: Embedding) -> Calibration | None:
    """None if the larger model adds anything but a GLMM's fixed terms, or if its tests are normal."""
    if large.model.transitions:
        return None
    count = large.model.fixed_effects.n_fixed - small.model.fixed_effects.n_fixed
    if count != len(large.working) - len(small.working) or embedding.n_boundary:
        return None
    if not large.converged or not large.cov_changes.size:
        return None
    size, left = values_and_left(large, _added(small.model, large.model, embedding))
    return Calibration(count, size, left) if np.isfinite(size) else None
