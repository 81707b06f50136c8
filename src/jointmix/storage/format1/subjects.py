"""The subjects of a joint model in format 1.

It looked for a covariate in one table only, and never in a visit after the exit. So it left out subjects
whom today's reading would keep, and the estimates are not those of a study with them.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import is_missing
from jointmix.models.events.cohort import outcome_columns, read_follow_up, without_late_visits
from jointmix.models.events.episodes import by_subject
from jointmix.models.events.sources import Source, Sources, holding, type_columns
from jointmix.models.loading import joint_tables
from jointmix.models.spec import Spec


def _lacking(name: str, sources: Sequence[Source], n_subjects: int) -> Array:
    """Each subject's value had to be in the first table that had both the column and a row for them."""
    everyone = np.arange(n_subjects)
    lacking = np.ones(n_subjects, dtype=bool)
    for source in reversed(holding(name, sources)):
        with_value = source.subject[~is_missing(source.columns[name])]
        lacking = np.where(np.isin(everyone, source.subject), ~np.isin(everyone, with_value), lacking)
    return lacking


def _left_out(spec: Spec, sources: Sources) -> Iterator[tuple[str, Array]]:
    """Each covariate that is not carried, with the subjects who were left out for want of it."""
    for parts, order in ((spec.submodels, sources.visits_first), (spec.causes, sources.events_first)):
        for part in parts:
            for name, variable in part.variables.items():
                if name != spec.time and not variable.carried:
                    yield name, _lacking(name, order, len(sources.ids))


def as_fitted(spec: Spec, frames: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables, without the values that the fit did not see in the subjects that it left out."""
    outcomes = outcome_columns(spec)
    sources = type_columns(spec, *joint_tables(spec, frames["data"], frames.get("event_data")), outcomes)
    subjects = {source.table.name: source.subject for source in sources.events_first}
    sources = without_late_visits(
        spec, sources, by_subject(read_follow_up(spec, sources, from_one=()).episodes).exit
    )
    never_blank = {spec.id, spec.weights, spec.cluster, *outcomes}
    frames = {table: frame.copy() for table, frame in frames.items()}
    removed = np.empty(0, dtype=int)
    for name, lacking in _left_out(spec, sources):
        if name in never_blank:
            removed = np.union1d(removed, np.flatnonzero(lacking))
            continue
        for table, frame in frames.items():
            unseen = np.isin(subjects[table], np.flatnonzero(lacking))
            if name in frame and unseen.any():
                frame[name] = frame[name].mask(unseen).array
    return {table: frame[~np.isin(subjects[table], removed)] for table, frame in frames.items()}
