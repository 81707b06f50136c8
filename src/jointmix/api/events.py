"""What every fit with events offers."""

from typing import Any

import pandas as pd

from jointmix.api.curves import FitWithCurves
from jointmix.api.results import Evaluation, Validation
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.models.loading import new_joint_tables
from jointmix.prediction import dynamic
from jointmix.prediction.bands import Band
from jointmix.prediction.histories import Histories, read_histories, target_times
from jointmix.prediction.optimism import correct_for_optimism
from jointmix.prediction.scoring import read_windows, score_tables
from jointmix.simulation.tables import simulated_tables


class FitWithEvents(FitWithCurves):
    """The predictions, validation and simulation that `JointFit` and `SurvivalFit` share."""

    def predict_survival(
        self,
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
        """The probability of no terminal event by each time, given survival to the landmark.

        Parameters
        ----------
        newdata
            The subjects' visits and covariates, in the form of the fit's `data`. No outcome is needed; but
            with `recurrent` or `state`, the start/stop rows so far are.
        landmark
            A number, a column or its name, or a mapping by id. Later visits are ignored. By default each
            subject's last visit, or with `recurrent` or `state` the end of their rows.
        times
            When to predict, on the model's clock.
        horizon
            Instead of `times`: how long after the landmark.
        event_data
            A row a subject, or start/stop rows, which may run past the landmark to give a covariate's path.
        interval
            `subject` allows for the estimates' error and the subject's own random effects, and `parameters`
            for the first alone. None gives no interval.
        confidence
            The level of the intervals.
        seed
            Scrambles the points from which a subject's own limits are found.
        threads
            How many to use; by default one for each core.
        """
        band = Band.of(interval, confidence, seed)
        return self._predict("survival", newdata, event_data, landmark, times, horizon, band, threads)

    def predict_risk(
        self,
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
        """The chance of each event, or of its next recurrence, given survival to the landmark.

        Parameters
        ----------
        newdata, landmark, times, horizon, event_data, interval, confidence, seed, threads
            As in `predict_survival`.
        """
        band = Band.of(interval, confidence, seed)
        return self._predict("risk", newdata, event_data, landmark, times, horizon, band, threads)

    def predict_hazard(
        self,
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
        """Each cause's hazard among survivors, and its integral from the landmark.

        Parameters
        ----------
        newdata, landmark, times, horizon, event_data, interval, confidence, seed, threads
            As in `predict_survival`.
        """
        band = Band.of(interval, confidence, seed)
        return self._predict("hazard", newdata, event_data, landmark, times, horizon, band, threads)

    def predict_states(
        self,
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
        """The probability of being in each state.

        Parameters
        ----------
        newdata, landmark, times, horizon, event_data, interval, confidence, seed, threads
            As in `predict_survival`.
        """
        band = Band.of(interval, confidence, seed)
        return self._predict("states", newdata, event_data, landmark, times, horizon, band, threads)

    def predict_events(
        self,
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
        """The expected number of each event after the landmark.

        Parameters
        ----------
        newdata, landmark, times, horizon, event_data, interval, confidence, seed, threads
            As in `predict_survival`.
        """
        band = Band.of(interval, confidence, seed)
        return self._predict("events", newdata, event_data, landmark, times, horizon, band, threads)

    def _predict(
        self,
        kind: str,
        newdata: Any,
        event_data: Any,
        landmark: Any,
        times: Any,
        horizon: Any,
        band: Band,
        threads: int | None,
    ) -> pd.DataFrame:
        histories = self._histories(newdata, event_data, landmark)
        when = target_times(histories, times, horizon)
        return dynamic.event_table(kind, self._estimates, histories, when, band, Pool(threads))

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
        integrated: bool = False,
        confidence: float = 0.95,
        threads: int | None = None,
    ) -> Evaluation:
        """The AUC, Brier score and calibration of the risk within `horizon` of each `landmark`, by cause.

        Parameters
        ----------
        data
            Subjects with their outcomes, in the form of the fit's `data`.
        landmark
            The time at which risks are predicted, or a list of them.
        horizon
            How far they look ahead of the landmark, or a list.
        event_data
            Their table of events, if the fit had one.
        integrated
            Whether to add the integrated Brier score, which takes five predictions for each horizon.
        confidence
            The level of the intervals.
        threads
            How many to use; by default one for each core.
        """
        tables = new_joint_tables(self._estimates.model.spec, data, event_data)
        windows = read_windows(landmark, horizon, integrated)
        table: Evaluation = Evaluation.of(
            *score_tables(self._estimates, *tables, windows, Pool(threads)), confidence
        )
        return table

    @serial_blas()
    def validate(
        self,
        landmark: Any,
        horizon: Any,
        n: int = 200,
        *,
        seed: int = 0,
        integrated: bool = True,
        progress: bool | None = None,
    ) -> Validation:
        """The AUC, Brier scores and calibration slope of the fit's own subjects, corrected for optimism.

        This is Harrell's bootstrap. Subjects, or whole clusters or centres, are resampled. Each refit is
        scored on its resample and on the original subjects, and the mean difference is taken from the fit's
        own score.

        Parameters
        ----------
        landmark
            The time at which risks are predicted, or a list of them.
        horizon
            How far they look ahead of the landmark, or a list.
        n
            The number of resamples.
        seed
            Of the resamples. The result does not depend on the number of threads.
        integrated
            Whether to include the integrated Brier score. It is quicker without.
        progress
            Whether to show a bar; by default after two seconds, in a terminal or a notebook.
        """
        windows = read_windows(landmark, horizon, integrated)
        return Validation(*correct_for_optimism(self._training("validate"), windows, n, seed, progress))

    def simulate(self, seed: int = 0) -> Any:
        """A new study of the same subjects: `data` in the fit's form, or the pair (data, event_data).

        Parameters
        ----------
        seed
            Of the random draws.
        """
        training = self._training("simulate")
        return simulated_tables(
            self._estimates.model, self._estimates.natural, training.study, training.tables, seed
        )
