"""An outcome belongs to its episode, not to its subject."""

from dataclasses import replace

import numpy as np
import pytest

import jointmix as jm
from jointmix.likelihood.scheme import Scheme
from jointmix.models.events.episodes import by_episode, by_subject
from tests.support import with_gaps


def test_an_event_that_ends_an_earlier_episode_adds_its_log_hazard():
    fit = jm.joint(**with_gaps(60), time="time", association=False)
    training, natural = fit._kept, fit._estimates.natural
    (cohort,) = training.study.chunks
    episodes = cohort.episodes
    earlier = np.delete(np.arange(len(episodes)), episodes.bounds[1:] - 1)
    cause = by_episode(episodes).cause.copy()
    cause[earlier] = 0
    again = replace(cohort, episodes=replace(episodes, columns={**episodes.columns, "cause": cause}))

    def likelihood(chunk):
        block = training.likelihood.block(chunk, 0, natural)
        state = block.start(chunk.weights)
        return block.valuer(natural, Scheme(), state)(state.rungs).sum()

    # Only those in the arm have two episodes.
    log_hazard = fit.params["baseline: Intercept"] + fit.params["event: arm"]
    assert len(earlier) > 10
    assert likelihood(again) - likelihood(cohort) == pytest.approx(len(earlier) * log_hazard)
    np.testing.assert_array_equal(by_subject(again.episodes), cohort.outcomes)
