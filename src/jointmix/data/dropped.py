"""The record of every row and subject that a fit leaves out."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import DataWarning, first_few, warn


class Dropped(NamedTuple):
    """Rows (or, if `rows` is None, whole subjects) left out for one reason."""

    reason: str
    ids: Array
    rows: Array | None = None
    quiet: bool = False


def dropped_table(records: Sequence[Dropped]) -> pd.DataFrame:
    """A line for each row or subject. `row` is the table's own row label, and missing for a subject."""
    lines = [
        ("subject" if record.rows is None else "row", one, row, record.reason)
        for record in records
        for one, row in zip_longest(record.ids.tolist(), () if record.rows is None else record.rows.tolist())
    ]
    table = pd.DataFrame(lines, columns=["what", "id", "row", "reason"], dtype=object)
    return table.astype({"what": str, "reason": str})


def merge_dropped(records: Sequence[Dropped]) -> list[Dropped]:
    """One record for each reason that left anything out."""
    alike: dict[tuple[str, bool], list[Dropped]] = {}
    for record in records:
        if len(record.ids):
            alike.setdefault((record.reason, record.rows is None), []).append(record)
    return [
        parts[0]._replace(
            ids=np.concatenate([part.ids.astype(object) for part in parts]),
            rows=None if whole else np.concatenate([np.asarray(part.rows, dtype=object) for part in parts]),
        )
        for (_, whole), parts in alike.items()
    ]


def count_in_words(record: Dropped) -> str:
    noun = "subject" if record.rows is None else "row"
    return f"{len(record.ids):,} {noun}{'s' * (len(record.ids) != 1)}"


def warn_of_dropped(records: Sequence[Dropped], see: str = " See `fit.dropped`.", ids: str = "id") -> None:
    for record in records:
        if not record.quiet:
            named = record.rows is None or record.ids[0] is not None
            which = f"{ids} {first_few(record.ids)}" if named else f"row {first_few(np.asarray(record.rows))}"
            warn(f"Left out {count_in_words(record)} ({which}): {record.reason}.{see}", DataWarning)
