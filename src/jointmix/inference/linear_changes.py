"""How the covariance of a linear model's coefficients varies, for Satterthwaite's degrees of freedom."""

from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.fitting import Solution
from jointmix.estimation.restriction import restricted
from jointmix.inference.whitening import in_shares, root_of, symmetric_power
from jointmix.inference.working_model import n_terms
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION


def _of_mean(model: Model, solution: Solution, cov: Array) -> Array:
    """From the slopes of its information."""
    at = solution.at
    objective = solution.objective
    n_fixed = model.fixed_effects.n_fixed
    slopes = at.information_slopes
    if slopes is None:
        point = model.parameters.at(at.working)
        found = restricted(
            model.fixed_effects, point, at.hessian, objective.pool, objective.blocks, at.states
        )
        slopes = found.information_slopes
    variances, axes = np.linalg.eigh(cov[n_fixed:, n_fixed:])
    fixed = np.linalg.inv(-at.hessian[:n_fixed, :n_fixed])
    return np.asarray(fixed @ np.tensordot((axes * np.sqrt(np.maximum(variances, 0))).T, slopes, 1) @ fixed)


def _weighted_squares(model: Model, own: slice, steps: Array, chunk: Chunk) -> Array:
    """The cross-products of the log SD's columns, and then how each step changes them, row by row."""
    submodel = model.submodels[0]
    design = submodel.observe(chunk, 0).designs[DISPERSION].fixed
    columns = design @ model.parameters.matrix[submodel.predictors[DISPERSION].coefficients, own]
    weighted = columns.T * chunk.weights[chunk.responses[0].subject]
    return np.array([(weighted * change) @ columns for change in (1.0, *(2 * steps @ columns.T))])


def _of_dispersion(model: Model, solution: Solution, cov: Array, own: slice) -> Array:
    """A row's information on its log SD is twice its squared residual over its variance, so varies as that.

    The log of an SD from ν residuals then has ν degrees of freedom, and a ratio of two such SDs has 2ν.
    """
    root = root_of(cov[own, own])
    work = partial(_weighted_squares, model, own, symmetric_power(cov[own, own], 0.5))
    total, *changes = np.sum(solution.objective.pool.run(work, solution.objective.chunks), axis=0)
    carrier = root @ in_shares(root, np.eye(len(total)), total)
    return np.asarray(carrier @ np.array(changes) @ carrier.T)


def with_dispersion_changes(model: Model, solution: Solution, cov: Array, of_mean: Array) -> Array:
    """`Estimates.cov_changes`, from those of the mean's coefficients."""
    n_fixed = model.fixed_effects.n_fixed
    n_own = n_terms(model, DISPERSION)
    if not n_own:
        return of_mean
    own = slice(n_fixed, n_fixed + n_own)
    changes = np.zeros((len(of_mean) + n_own, own.stop, own.stop))
    changes[: len(of_mean), :n_fixed, :n_fixed] = of_mean
    changes[len(of_mean) :, own, own] = _of_dispersion(model, solution, cov, own)
    return changes


def linear_changes(model: Model, solution: Solution, cov: Array) -> Array:
    return with_dispersion_changes(model, solution, cov, _of_mean(model, solution, cov))
