"""Where, by the model, an event lies within the interval to which it is known."""

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.estimation.rungs import settle
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model
from jointmix.prediction.events import THRESHOLD, history_spells, mixed_history_block

_SUBJECTS_AT_ONCE = 300
_PIECES = 8


def piece_shares(model: Model, natural: Array, cohort: Cohort, subjects: Array, edges: Array) -> Array:
    """For these subjects, the probability of the event between each two `edges`, given all their data.

    A subject's edges run from one end of their interval to the other, and may repeat.
    """
    log_shares = np.full(edges[:, 1:].shape, -np.inf)
    for start in range(0, len(subjects), _SUBJECTS_AT_ONCE):
        some = slice(start, start + _SUBJECTS_AT_ONCE)
        batch = cohort.take(subjects[some])
        left = edges[some, :-1]
        right = edges[some, 1:]
        wide = left < right
        spells = history_spells(model, batch).take(np.nonzero(wide)[0])
        block = mixed_history_block(model, batch, spells._replace(left=left[wide], end=right[wide]), natural)
        log_shares[some][wide] = settle(block, natural, model.log_concave, THRESHOLD)[1].values
    return np.asarray(special.softmax(log_shares, axis=1)) if len(subjects) else log_shares


def placed_events(model: Model, natural: Array, cohort: Cohort) -> Array:
    """Each subject's time. Events in intervals are at evenly spread quantiles of the model's distribution."""
    _, left, exit, _ = cohort.outcomes
    time = cohort.outcomes.placed()
    vague = np.flatnonzero(left < exit)
    left, exit = left[vague], exit[vague]
    shares = piece_shares(model, natural, cohort, vague, np.linspace(left, exit, _PIECES + 1, axis=1))
    probability = (time[vague] - left) / (exit - left)
    earlier = shares.cumsum(axis=1) - shares
    passed = np.clip(probability[:, None] - earlier, 0, shares) / np.maximum(shares, 1e-300)
    time[vague] = left + (exit - left) * passed.mean(axis=1)
    return time
