"""The null distribution of a likelihood ratio for added fixed terms, when there are few groups.

In a balanced linear design the terms are judged by n independent values, such as the groups' means, of which
the larger model's fixed effects leave ν. The ratio is then n log(1 + q F / ν), for F on q and ν degrees of
freedom. Elsewhere n and ν are Satterthwaite's. As they grow, the distribution tends to the chi-square.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from jointmix.arrays import Array, Indices
from jointmix.inference.freedom import values_and_left
from jointmix.inference.nesting import Embedding
from jointmix.inference.working_model import further_roles, working_places
from jointmix.likelihood.parameters import ZERO
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN


class Calibration(NamedTuple):
    """q, n and ν."""

    n_added: int
    size: float
    left: float

    def p_value(self, statistic: float) -> float:
        f_value = np.expm1(statistic / self.size) * self.left / self.n_added
        return float(special.fdtrc(self.n_added, self.left, f_value))


def _free(model: Model, coefficients: Sequence[Indices]) -> Indices:
    """Those of these places among the natural parameters that the fit moved."""
    places = np.concatenate(coefficients)
    places = places[places != ZERO]
    return np.asarray(places[model.parameters.matrix[places].any(axis=1)])


def _added(small: Model, large: Model, embedding: Embedding) -> Array:
    """Gradients, in the larger model's working parameters, of the fixed terms that the smaller one lacks."""
    roles = [MEAN, *further_roles(large)]
    rows = _free(large, [large.submodels[0].predictors[role].coefficients for role in roles])
    mine, theirs = (np.concatenate([working_places(one, role) for role in roles]) for one in (small, large))
    within = np.linalg.solve(
        large.parameters.matrix[np.ix_(rows, theirs)],
        embedding.coefficients[rows] @ small.parameters.matrix[:, mine],
    )
    beyond = np.linalg.qr(within, mode="complete")[0][:, len(mine) :]
    return np.asarray(beyond.T @ np.eye(large.parameters.n_working)[theirs])


def _regression_coefficients(model: Model) -> Indices:
    """Of the markers and the hazards, without the baselines."""
    of_markers = [one.coefficients for submodel in model.submodels for one in submodel.predictors.values()]
    return _free(model, [*of_markers, *(hazard.coefficients for hazard in model.hazards)])


def _for_centres(small: Estimates, large: Estimates, embedding: Embedding) -> Calibration | None:
    rows = _regression_coefficients(large.model)
    within = embedding.coefficients[np.ix_(rows, _regression_coefficients(small.model))]
    beyond = linalg.null_space(within.T) if within.size else np.eye(len(rows))
    if not 0 < beyond.shape[1] == len(large.working) - len(small.working):
        return None
    size, left = values_and_left(large, beyond.T @ large.jacobian[rows])
    return Calibration(beyond.shape[1], size, left) if np.isfinite(size) else None


def _for_free_covariance(large: Estimates, n_added: int) -> Calibration | None:
    """Bartlett's correction for a structure within `us`, which is close to Box's for compound symmetry.

    The ratio's mean exceeds the number of parameters by the same share as for a whole Wishart matrix.
    """
    residual = large.model.submodels[0].residual
    if residual is None or residual.correlation.name != "us" or large.flat.size:
        return None
    n_visits = len(residual.visits)
    slopes = large.jacobian[residual.indices]
    # From ν subjects, Fisher's z has a variance of 1 / ν.
    df = max(1 / ((slopes @ large.cov) * slopes).sum(axis=1).mean(), n_visits)
    mean = df * (np.log(df / 2) - special.digamma((df - np.arange(n_visits)) / 2)).sum()
    excess = mean / (n_visits * (n_visits + 1) / 2)
    left = df * n_visits
    # The mean of log(1 + q F / ν).
    unit = special.digamma((left + n_added) / 2) - special.digamma(left / 2)
    return Calibration(n_added, float(excess * n_added / unit), float(left))


def calibration(
    small: Estimates, large: Estimates, embedding: Embedding, *, restricted: bool
) -> Calibration | None:
    """None if the larger model adds anything but fixed terms or `us`, or if its tests are normal.

    The ratio may be of `restricted` likelihoods, if the terms are the dispersion's.
    """
    if embedding.n_boundary or not large.converged or not large.cov_changes.size:
        return None
    if large.model.hazards:
        return _for_centres(small, large, embedding) if large.model.spec.centre else None
    added = _added(small.model, large.model, embedding)
    if len(added) != (n_added := len(large.working) - len(small.working)):
        same_mean = len(working_places(small.model, MEAN)) == len(working_places(large.model, MEAN))
        return _for_free_covariance(large, n_added) if same_mean else None
    size, left = values_and_left(large, added)
    if restricted:
        # The fixed effects have used none. This n gives Bartlett's correction for equal variances.
        size = left + len(added) / 2
    return Calibration(len(added), size, left) if np.isfinite(size) else None
