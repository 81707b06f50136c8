"""How much data a fit used, for its summary."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from jointmix.data.dropped import Dropped, count_in_words
from jointmix.models.chunks import Chunk, Study
from jointmix.models.joint.cohort import Cohort


def _count(origin: float, chunk: Chunk) -> Counter[Any]:
    counts: Counter[Any] = Counter(subjects=len(chunk.ids))
    weighted: dict[Any, Any] = {"weighted_subjects": float(chunk.weights.sum())}
    for index, records in enumerate(chunk.responses):
        counts["responses", index] = len(records)
        weighted["weighted_responses"] = weighted.get("weighted_responses", 0) + float(
            records.counts @ chunk.weights
        )
    if isinstance(chunk, Cohort):
        entry, left, exit, cause = chunk.outcomes
        counts.update(late_entries=int((entry > origin).sum()), interval_events=int((left < exit).sum()))
        counts.update({("events", index): int((cause == index).sum()) for index in range(cause.max() + 1)})
    counts.update(weighted)
    return counts


def count_study(study: Study, dropped: Sequence[Dropped], origin: float = 0.0) -> dict[str, Any]:
    """Plain numbers, and lists by marker and by cause."""
    total: Counter[Any] = Counter()
    for part in study.run(_count, origin):
        total.update(part)
    counts: dict[str, Any] = {key: value for key, value in total.items() if isinstance(key, str)}
    for name, _ in (keys := sorted(key for key in total if not isinstance(key, str))):
        counts[name] = [total[key] for key in keys if key[0] == name]
    left_out = [f"{count_in_words(record)}: {record.reason}" for record in dropped]
    return counts | {"dropped": left_out, "weight_type": study.weight_type}
