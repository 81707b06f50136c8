"""The classes of new subjects, and each class's trajectories."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Labels
from jointmix.data.dropped import merge_dropped, warn_of_dropped
from jointmix.data.table import Table
from jointmix.errors import DataError, FormulaError
from jointmix.inference.members import probability_table
from jointmix.inference.training import Training
from jointmix.models.blocks import Likelihood
from jointmix.models.chunks import StudySample, response_records, split
from jointmix.models.classes import probabilities_from
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import outcome_columns, read_cohort
from jointmix.models.grouping import read_chunk
from jointmix.models.loading import new_joint_tables
from jointmix.models.parsing.classes import is_latent
from jointmix.models.spec import LATENT
from jointmix.prediction.events import history_probabilities, history_spells
from jointmix.prediction.histories import read_histories, widen_statuses
from jointmix.prediction.marginal import tables
from jointmix.prediction.marginal.averaging import Averaging
from jointmix.prediction.marginal.grid import read_names
from jointmix.prediction.marginal.population import Target

_POINTS = 41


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


def _clock(estimates: Estimates) -> str:
    """For a GLMM, the first number whose effect differs between the classes, or else is random."""
    model = estimates.model
    if model.hazards:
        return model.spec.time
    (submodel,) = model.submodels
    formula = submodel.spec.formula
    terms = [term for term in formula.terms if any(map(is_latent, term))]
    terms += [term for part in formula.random for term in part.terms]
    for factor in (factor for term in terms for factor in term):
        if not {"levels", "logical"} & set(submodel.states.get(factor.label, {})):
            return next(iter(factor.variables))
    raise FormulaError(
        "No number's effect differs between the classes, so name the covariate to go along as `x`."
    )


def trajectories(training: Training, x: str | None, confidence: float) -> tuple[str, pd.DataFrame]:
    """The covariate, and each response's marginal mean along it in each class."""
    estimates, study = training.estimates, training.study
    model = estimates.model
    x = x or _clock(estimates)
    found = []
    for index, submodel in enumerate(model.submodels):
        if x not in submodel.spec.mean_variables:
            continue
        seen = StudySample(study, partial(response_records, index))[x]
        values = (
            seen.levels.tolist() if isinstance(seen, Labels) else np.linspace(seen.min(), seen.max(), _POINTS)
        )
        for code in range(model.spec.classes):
            averaging = Averaging.of(Target(estimates.given_class(code), index), "data", None, "formula")
            by = {LATENT: [code + 1]} if LATENT in submodel.spec.mean_variables else None
            table = tables.marginal_means(
                averaging, lambda _: study, read_names("grid", {x: values}), read_names("by", by), confidence
            )
            found.append(table.assign(**{"response": submodel.spec.title, LATENT: code + 1}))
    if not found:
        raise FormulaError(f"No response's mean depends on `{x}`.")
    return x, pd.concat(found, ignore_index=True)[["response", LATENT, x, "mean", "ci_low", "ci_high"]]
