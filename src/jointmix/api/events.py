"""What every fit with events offers."""

from typing import Any

import pandas as pd

from jointmix.api.curves import FitWithCurves
from jointmix.api.results import Evaluation
from jointmix.estimation.pool import Pool
from jointmix.models.loading import new_joint_tables
from jointmix.prediction import dynamic
from jointmix.prediction.bands import Band
from jointmix.prediction.histories import Histories, read_histories, target_times
from jointmix.prediction.scoring import score_tables
from jointmix.simulation.tables import simulated_tables

_PREDICTION_ARGUMENTS = """

        `landmark` is a number, a column, a mapping by id, or by default each subject's last visit; later
        visits are ignored. With `recurrent` or `state`, the start/stop rows so far are needed, and the
        default is their end. Give `times` on the model's clock, or a `horizon` from the landmark.
        `interval` allows for the parameters and the `subject`'s own random effects, for the `parameters`
        alone, or is None.
        """


def _prediction(kind: str, description: str) -> Any:
    def predict(
        fit: "FitWithEvents",
        newdata: Any,
        landmark: Any = None,
        times: Any = None,
        *,
        horizon: Any = None,
        event_data: Any = None,
        interval: str | bool | None = "subject",
        confidence: float = 0.95,
        seed: int = 0,
        threads: int | None = None,
    ) -> pd.DataFrame:
        band = Band.of(interval, confidence, seed)
        histories = fit._histories(newdata, event_data, landmark)
        return dynamic.event_table(
            kind,
            fit._estimates,
            histories,
            target_times(histories, times, horizon),
            band,
            Pool(threads),
        )

    predict.__doc__ = description + _PREDICTION_ARGUMENTS
    return predict


class FitWithEvents(FitWithCurves):
    predict_survival = _prediction(
        "survival", "The probability of no terminal event by each time, given survival to the landmark."
    )
    predict_risk = _prediction(
        "risk", "The chance of each event, or of its next recurrence, given survival to the landmark."
    )
    predict_hazard = _prediction(
        "hazard", "Each cause's hazard among survivors, and its integral from the landmark."
    )
    predict_states = _prediction("states", "The probability of being in each state.")
    predict_events = _prediction("events", "The expected number of each event after the landmark.")

    def _histories(self, newdata: Any, event_data: Any, landmark: Any) -> Histories:
        model = self._estimates.model
        tables = new_joint_tables(model.spec, newdata, event_data, "newdata", optional=True)
        return read_histories(model, *tables, landmark)

    def evaluate(
        self,
        data: Any,
        landmark: Any,
        horizon: Any,
        *,
        event_data: Any = None,
        confidence: float = 0.95,
        threads: int | None = None,
    ) -> Evaluation:
        """The AUC, Brier score and calibration of the risk within `horizon` of each `landmark`, by cause."""
        tables = new_joint_tables(self._estimates.model.spec, data, event_data)
        table: Evaluation = Evaluation.of(
            *score_tables(self._estimates, *tables, landmark, horizon, Pool(threads)), confidence
        )
        return table

    def simulate(self, seed: int = 0) -> Any:
        """A new study of the same subjects: `data` in the fit's form, or the pair (data, event_data)."""
        training = self._training("simulate")
        return simulated_tables(
            self._estimates.model, self._estimates.natural, training.study, training.tables, seed
        )
