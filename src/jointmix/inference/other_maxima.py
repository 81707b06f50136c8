"""Other maxima that the data hardly tell from the best, and that say something else."""

from typing import NamedTuple

import numpy as np

from jointmix.inference.estimates import Reported
from jointmix.models.estimates import Estimates

# A maximum is close if its likelihood is at least a fiftieth of the best's, and far if an estimate is
# this many standard errors away.
_CLOSE, _FAR = 3.9, 2.0
_MOST_NAMED = 3


class Rival(NamedTuple):
    #: How much lower its log-likelihood is.
    fall: float
    #: The estimates that differ most, by name.
    estimates: dict[str, float]


def rivals(estimates: Estimates, reported: Reported) -> list[Rival]:
    found, model = [], estimates.model
    # A variance of zero has no reported error, but its curvature still says what is far from it.
    errors = np.sqrt(np.abs(((reported.gradients @ estimates.cov) * reported.gradients).sum(axis=1)))
    of_effects = (reported.scales == "fisher") & (np.array(reported.parts) == "random")
    compared = ~reported.undetermined & np.isfinite(reported.values) & ~of_effects
    for other in estimates.other_maxima:
        values = np.array(
            [one.estimate for one in model.quantities(model.parameters.at(other.working).natural)]
        )
        distances = np.where(compared, np.abs(values - reported.values) / np.maximum(errors, 1e-300), 0)
        far = [index for index in np.argsort(-distances)[:_MOST_NAMED] if distances[index] > _FAR]
        if far and (fall := estimates.llf - other.llf) < _CLOSE:
            found.append(Rival(fall, {reported.names[index]: float(values[index]) for index in sorted(far)}))
    return found
