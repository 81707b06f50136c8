"""The score of a coarse adapted rule, whose nodes move with the parameters.

In adapted coordinates x, let h be the log integrand and s the score at fixed x. The mode moves by
∇s, and the curvature by -∇²s and by the third derivative of h along the mode's move. Following both
adds tr(Ω ∇²s) + λ·∇s at the mode, where Ω and λ vanish if the rule is exact. The derivatives in x
are central differences of the analytic s and ∇h.
"""

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.adaptation import stencil
from jointmix.integration.rules import gauss_hermite
from jointmix.likelihood.indexing import Kinds
from jointmix.likelihood.kernels.sums import Sums
from jointmix.likelihood.units import Units

_SPACING = 2e-3


def score_corrections(units: Units, kinds: Kinds, sums: Sums) -> Array:
    """What to add to `sums.scores`; `sums` must hold the moments."""
    coefficients = units.layout.coefficients
    frames, priors, _ = units.placement
    rank, n_effects = units.rank, frames.shape[1]
    visible = frames[:, :, 1 : 1 + rank]
    # ∇h is linear in (ω, pulls).
    to_gradient = visible.transpose(0, 2, 1) @ np.hstack([-np.eye(n_effects), coefficients.T])
    to_nodes = (
        np.linalg.pinv(visible) if n_effects > frames.shape[2] else np.linalg.inv(frames)[:, 1 : 1 + rank]
    )
    moments = np.tril(sums.moments[:, :, :n_effects])
    moments[:, :n_effects] += np.tril(moments[:, :n_effects], -1).transpose(0, 2, 1)
    with_effects = to_gradient @ moments
    mean_gradient = with_effects[:, :, 0]
    centred = with_effects - mean_gradient[:, :, None] * frames[:, None, :, 0]
    stretch = np.triu(centred @ to_nodes.transpose(0, 2, 1) + np.eye(rank))
    stretch -= np.eye(rank) * stretch / 2

    points, slope_weights, bend_weights = stencil(rank)
    bends = np.tensordot(stretch, bend_weights, 2) / _SPACING**2
    one_node = [(gauss_hermite((1,) * rank), np.arange(len(frames)))]
    shift = mean_gradient.copy()
    scores = []
    for index, point in enumerate(_SPACING * points):
        moved = frames.copy()
        moved[:, :, 0] += visible @ point
        at = units.derivatives(
            one_node, kinds, None, True, units.placement._replace(frames=moved, priors=priors)
        )
        shift += bends[:, index, None] * np.einsum("urf,uf->ur", to_gradient, at.moments[:, :, 0])
        scores.append(at.scores)
    return np.asarray(np.einsum("up,pue->ue", bends + shift @ slope_weights / _SPACING, np.array(scores)))
