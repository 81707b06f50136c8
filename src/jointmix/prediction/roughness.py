"""The error that a prediction has from resting on few of a Cox baseline's jumps."""

import numpy as np

from jointmix.arrays import Array
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.hazard import Hazard


def rough_errors(hazard: Hazard, clock: str, cohort: Cohort, times: Array) -> Array:
    """Those of the log of the baseline's rise from each landmark to its times, beyond the stretches'."""
    episodes = cohort.episodes
    last = episodes.bounds[1:] - 1
    landmark = cohort.outcomes.exit
    strata = hazard.strata_at(cohort, clock, np.arange(len(times)), landmark)
    # A reset clock that is not yet running can start no earlier than now.
    zero = np.where(
        hazard.exposed(episodes)[last] | (not hazard.spec.reset), hazard.zeros(episodes)[last], landmark
    )
    start = np.broadcast_to((landmark - zero)[:, None], times.shape)
    variances = np.zeros(times.shape)
    for code, baseline in enumerate(hazard.baselines.values()):
        if isinstance(baseline, Cox) and (own := strata == code).any():
            variances[own] = baseline.roughness(start[own], times[own] - zero[own, None])
    return np.sqrt(variances)
