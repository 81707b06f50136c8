"""Why a fit with a dispersion formula has no maximum: some of its rows have no noise.

The likelihood then grows without limit as their dispersion vanishes.
"""

import numpy as np
import pandas as pd

from jointmix.arrays import Array, group_sums
from jointmix.errors import FitError, first_few
from jointmix.estimation.fitting import Solution
from jointmix.estimation.newton import Curvature
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.quantities import name_of

# Rows whose variance is below this share of the largest have none. Rounding can make a fit seem to converge
# there, but only further on than one stops when random effects leave some rows no need of noise.
_NO_NOISE = 1e-8
_NO_NOISE_AT_A_TOP = 1e-11
# Nor has a group whose log SD is this far below the others'.
_COLLAPSED = 4.0


def _log_variances(model: Model, index: int, natural: Array, chunk: Chunk) -> Array:
    """Of each row's noise, up to a constant, from the dispersion's fixed terms."""
    submodel = model.submodels[index]
    designs = submodel.observe(chunk, index).designs
    log_dispersions = designs[DISPERSION].fixed @ natural[submodel.predictors[DISPERSION].coefficients]
    # An SD falls with the noise, and a shape or a precision rises.
    quiet, noisy = (submodel.family.start(sd, 1.0)[0] for sd in (0.01, 1.0))
    return np.asarray(log_dispersions * (2 if quiet < noisy else -1))


def _tied_groups(model: Model, index: int, variance: float, chunk: Chunk) -> list[str]:
    """Those whose rows all have one response, and lose their noise if its log has this `variance`."""
    submodel = model.submodels[index]
    values = submodel.observe(chunk, index).values
    names = []
    for level, labels in zip(model.levels, model.groups(chunk, index).values(), strict=True):
        if len(level.columns_in(submodel.predictors[DISPERSION])):
            count = len(labels.levels)
            any_value = np.zeros(count)
            any_value[labels.codes] = values
            spreads = group_sums(np.abs(values - any_value[labels.codes]), labels.codes, count)
            # Each tie moves the posterior of the group's log SD down by the variance.
            falls = (np.bincount(labels.codes, minlength=count) - 1) * variance
            tied = (spreads == 0) & (falls > _COLLAPSED)
            names += [f"`{level.name}` {label}" for label in labels.levels[tied]]
    return names


def _cause(model: Model, natural: Array, study: Study, converged: bool) -> str:
    """Empty if the fit has no such rows."""
    least = np.log(_NO_NOISE_AT_A_TOP if converged else _NO_NOISE)
    for index, submodel in enumerate(model.submodels):
        if submodel.spec.dispersion is None or submodel.family.discrete:
            continue
        label = submodel.spec.response.label
        log_variances = np.concatenate(study.run(_log_variances, model, index, natural))
        if count := int((log_variances < log_variances.max() + least).sum()):
            if submodel.n_effects and not submodel.spec.stated_dispersion:
                return (
                    f"The random terms leave `{label}` no residual variation at some visit, so `residual` "
                    "has nothing to correlate there. Drop the random terms, or use a structure with one SD."
                )
            argument, level = (
                ("dispersion", "level of a dispersion term")
                if submodel.spec.stated_dispersion
                else ("residual", "visit")
            )
            return (
                f"The model reproduces `{label}` exactly in {count:,} of its rows, and `{argument}` lets "
                f"their noise shrink to nothing, so the likelihood has no maximum. Look for a {level} that "
                "has very few rows, or tied values, and leave it out or merge it with another."
            )
        if converged:
            continue
        factor = model.standardised_factor(natural)[submodel.predictors[DISPERSION].effects]
        parts = study.run(_tied_groups, model, index, float(np.square(factor).sum()))
        if tied := [name for names in parts for name in names]:
            return (
                f"`{label}` has the same value in every row of {first_few(tied)}. The random effects in "
                "`dispersion` let the noise of such a group shrink to nothing, so the likelihood has no "
                "maximum. Look for values that were rounded, carried forward or set to a detection limit."
            )
    return ""


def check_not_collapsed(model: Model, solution: Solution, study: Study) -> None:
    if solution.converged and not Curvature.of(solution.at).flat.any():
        return
    natural = model.parameters.at(solution.at.working).natural
    if cause := _cause(model, natural, study, solution.converged):
        reached = {name_of(one.part, one.term): one.estimate for one in model.quantities(natural)}
        raise FitError(cause, pd.Series(reached))
