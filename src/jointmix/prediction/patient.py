"""One subject's markers up to a landmark and their risks after it, as a plot needs them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.errors import DataError, FormulaError
from jointmix.estimation.pool import Pool
from jointmix.models.estimates import Estimates
from jointmix.models.predictor import MEAN
from jointmix.prediction.bands import Band
from jointmix.prediction.dynamic import event_table, marker_table
from jointmix.prediction.histories import Histories, target_times
from jointmix.prediction.means import observed_values
from jointmix.prediction.parts import SMOOTH

_MOST_LANDMARKS = 6


class Patient(NamedTuple):
    name: str
    #: By each marker's title: its visits (`time`, `value`, `side`) and its fitted path.
    markers: dict[str, tuple[pd.DataFrame, pd.DataFrame]]
    risks: pd.DataFrame
    #: The kinds of interval.
    marker_band: str
    risk_band: str


def _patient(estimates: Estimates, histories: Histories, horizon: float | None, interval: str) -> Patient:
    model = estimates.model
    cohort = histories.cohort
    if len(cohort.ids) != 1:
        raise DataError(
            f"The plot is of one subject, but `newdata` has {len(cohort.ids)} values of `{model.spec.id}`."
        )
    landmark = float(cohort.outcomes.exit[0])
    first = min(one.time.min(initial=cohort.outcomes.entry[0]) for one in cohort.responses)
    reach = (
        max(model.last_exit - landmark, (model.last_exit - model.origin) / 10) if horizon is None else horizon
    )
    future = target_times(histories, None, np.linspace(0, reach, 31))
    past = np.linspace(first, landmark, 41)[None]
    band = Band.of(interval, 0.95, 0)
    paths = marker_table(SMOOTH, estimates, histories, past, band, Pool(1)).rename(columns={SMOOTH: MEAN})
    markers = {}
    for index, (marker, records) in enumerate(zip(model.submodels, cohort.responses, strict=True)):
        values = observed_values(marker, cohort, records)
        visits = pd.DataFrame({"time": records.time, "value": values, "side": marker.sides(cohort, index)})
        markers[marker.spec.title] = visits, paths[paths.marker == marker.name]
    of_risk = "subject" if interval == "observation" else interval
    risks = event_table("risk", estimates, histories, future, band._replace(interval=of_risk), Pool(1))
    return Patient(f"{model.spec.id} {cohort.ids[0]}", markers, risks, interval, of_risk)


def at_landmarks(
    estimates: Estimates, histories: Sequence[Histories], horizon: float | None, interval: str
) -> list[Patient]:
    if not 0 < len(histories) <= _MOST_LANDMARKS:
        raise FormulaError(f"The plot takes from one to {_MOST_LANDMARKS} landmarks, not {len(histories)}.")
    return [_patient(estimates, one, horizon, interval) for one in histories]
