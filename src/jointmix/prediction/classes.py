"""The classes of new subjects."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.dropped import merge_dropped, warn_of_dropped
from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError
from jointmix.inference.members import probability_table
from jointmix.models.blocks import Likelihood
from jointmix.models.chunks import split
from jointmix.models.classes import probabilities_from
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import outcome_columns, read_cohort
from jointmix.models.grouping import read_chunk
from jointmix.models.loading import new_joint_tables
from jointmix.prediction.events import history_probabilities, history_spells
from jointmix.prediction.histories import read_histories, widen_statuses


def _new_subjects(estimates: Estimates, newdata: Any, event_data: Any, landmark: Any) -> Any:
    model = estimates.model
    spec = replace(model.spec, weights=None, cluster=None)
    if not model.hazards:
        if event_data is not None or landmark is not None:
            raise FormulaError("`event_data` and `landmark` are for models with events.")
        chunk, (_, dropped) = read_chunk(spec, Table(newdata, "newdata"), model.frozen.nesting)
        # Someone with no response at all gets no row, which must not pass unsaid.
        lost = [one._replace(quiet=one.quiet and bool(np.isin(one.ids, chunk.ids).all())) for one in dropped]
        warn_of_dropped(lost, "")
        return chunk
    found = new_joint_tables(spec, newdata, event_data, "newdata", optional=True)
    given = [table for table in found if table is not None]
    if landmark is not None or not all(any(name in one for one in given) for name in outcome_columns(spec)):
        return read_histories(model, *found, landmark).cohort
    widen_statuses(model, given[::-1])
    cohort, left_out = read_cohort(spec, *found, model.follow_up.from_one, new=True)
    warn_of_dropped(merge_dropped(left_out), "")
    return cohort


def new_probabilities(estimates: Estimates, newdata: Any, event_data: Any, landmark: Any) -> pd.DataFrame:
    model, natural = estimates.model, estimates.natural
    subjects = _new_subjects(estimates, newdata, event_data, landmark)
    if not len(subjects.ids) or not (model.hazards or len(subjects.responses[0])):
        raise DataError("The new data have no usable rows.")

    def of(chunk: Any) -> Array:
        if model.hazards:
            return history_probabilities(model, chunk, history_spells(model, chunk), natural)(natural)
        return probabilities_from(Likelihood(model).block(chunk, 0, natural), natural, model.log_concave)(
            natural
        )

    return probability_table(model, subjects.ids, np.vstack([of(chunk) for chunk in split(subjects)]))
