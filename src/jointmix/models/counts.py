"""How much data a fit used, for its summary."""

from typing import Any

import numpy as np

from jointmix.arrays import added
from jointmix.data.columns import as_labels
from jointmix.data.dropped import count_in_words
from jointmix.errors import DataError
from jointmix.likelihood.families.tails import ABOVE, BELOW
from jointmix.models.chunks import Chunk, group_key
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.episodes import by_episode
from jointmix.models.loading import Loaded
from jointmix.models.model import Model


def _count_rows(model: Model, chunk: Chunk) -> dict[str, Any]:
    # A subject may have no rows, but any other group has.
    groups = [
        len(labels.levels if model.nested else labels.compact().levels)
        for labels in model.groups(chunk).values()
    ]
    for name in model.spec.all_groupings.keys() - model.spec.groupings.keys():
        groups.append(len(as_labels(chunk.responses[0].columns[group_key(name)]).compact().levels))
    return {
        "subjects": len(chunk.ids),
        "weighted_subjects": chunk.weights.sum(),
        "responses": np.array([len(records) for records in chunk.responses], dtype=int),
        "weighted_responses": sum(records.counts @ chunk.weights for records in chunk.responses),
        "groups": np.array(groups, dtype=int),
    }


def _count_censored(model: Model, chunk: Chunk) -> dict[str, Any]:
    sides = [submodel.sides(chunk, index) for index, submodel in enumerate(model.submodels)]
    return {"censored": np.array([[(own == side).sum() for side in (BELOW, ABOVE)] for own in sides])}


def _count_events(model: Model, cohort: Cohort) -> dict[str, Any]:
    entry, left, exit, _ = cohort.outcomes
    cause = by_episode(cohort.episodes).cause
    return {
        "late_entries": (entry > model.origin).sum(),
        "interval_events": (left < exit).sum(),
        "events": np.bincount(cause[cause >= 0], minlength=len(model.hazards)),
    }


def count_study(model: Model, loaded: Loaded) -> dict[str, Any]:
    """Plain numbers; lists by submodel and by cause; and the groups of each level."""
    counts: dict[str, Any] = {}
    censored = any(one.spec.response.censoring for one in model.submodels)
    for count in [_count_rows, *[_count_censored] * censored, *[_count_events] * bool(model.hazards)]:
        parts = loaded.study.run(count, model)
        totals = added([list(part.values()) for part in parts])
        counts |= {name: np.asarray(total).tolist() for name, total in zip(parts[0], totals, strict=True)}
    factors = dict.fromkeys([*(level.name for level in model.levels), *model.spec.all_groupings])
    counts["groups"] = dict(zip(factors, counts["groups"], strict=True))
    left_out = [f"{count_in_words(record)}: {record.reason}" for record in loaded.dropped]
    return counts | {"dropped": left_out, "weight_type": loaded.study.weight_type}


def check_enough_groups(model: Model, counts: dict[str, Any]) -> None:
    if model.classes and counts["subjects"] < 2 * model.classes.count:
        raise DataError(f"{counts['subjects']} subjects are too few for {model.classes.count} classes.")
    for name in model.spec.groupings:
        if counts["groups"][name] < 2:
            raise DataError(
                f"The grouping factor `{name}` has only one level, so its variance cannot be estimated."
            )
