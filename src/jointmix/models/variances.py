"""Starting values for the variances of Gaussian models, by a fixed point that needs no derivatives.

Each variance is rescaled by the ratio of its effects' squares to their degrees of freedom
(the Fellner-Schall update). Far from the maximum this is much quicker than Newton's method.
"""

from functools import partial

import numpy as np

from jointmix.arrays import Array, added
from jointmix.estimation.objective import Objective
from jointmix.likelihood.block import Block, BlockState, Shrinkage
from jointmix.likelihood.parameters import ZERO
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, FRAILTY

_MOST_STEPS = 6
_SETTLED = 0.4
# The bounds keep a variance away from zero, which the update could not leave.
_LEAST, _MOST = 0.2, 50.0


def _shrinkage(natural: Array, block: Block, state: BlockState) -> Shrinkage:
    return block.shrinkage(natural, state)


def _power(matrix: Array, exponent: float, least: float, most: float = np.inf) -> Array:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray((axes * np.clip(values, least, most) ** exponent) @ axes.T)


def better_variances(model: Model, objective: Objective, working: Array) -> Array:
    """A start that allows for several grouping factors or markers together, if each has one residual SD."""
    parameters = model.parameters
    effects = model.effects
    part = objective.thinned()
    if (
        model.spec.centre
        or len(set(effects.owners)) - len(model.frailties) <= 1
        or not all(one.linear and one.spec.plain_noise for one in model.submodels)
    ):
        return working
    present = effects.indices != ZERO
    log_sds = np.concatenate([one.predictors[DISPERSION].coefficients for one in model.submodels])
    matrix = parameters.matrix[np.append(effects.indices[present], log_sds)]
    lengths = np.maximum(np.linalg.norm(matrix, axis=1), 1e-300)
    to_working = np.linalg.pinv(matrix / lengths[:, None]) / lengths
    for _ in range(_MOST_STEPS):
        natural = parameters.at(working).natural
        spread, explained, squares, freedom = added(
            part.pool.run(partial(_shrinkage, natural), part.blocks, part.states)
        )
        with np.errstate(all="ignore"):
            noise = np.log(np.clip(squares / freedom, 1e-3, _MOST)) / 2
        if not (np.isfinite(noise).all() and np.isfinite(spread).all()):
            break
        whitening = _power(explained * effects.free, -0.5, 1e-8)
        ratio = _power(whitening @ (spread * effects.free) @ whitening, 1, _LEAST, _MOST)
        factor = effects.factor(natural)
        change = np.linalg.cholesky(ratio) - np.eye(len(ratio))
        # The responses say nothing of a frailty.
        change[effects.roles == FRAILTY] = 0.0
        working = working + to_working @ np.append((factor @ change)[present], noise)
        if max(np.abs(change).max(), np.abs(noise).max()) < _SETTLED:
            break
    return working
