"""`joint` and its result."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jointmix.api.means import FitWithMeans
from jointmix.api.results import Evaluation
from jointmix.data.dropped import warn_of_dropped
from jointmix.diagnostics import plugin, survival
from jointmix.errors import check_choice
from jointmix.estimation.cluster import make_pool
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import conclude
from jointmix.inference.effects import effects_table, predict_effects
from jointmix.integration.ladder import Request
from jointmix.models.constants import for_tables
from jointmix.models.counts import count_study
from jointmix.models.events.fitting import fit_joint, fit_two_stage
from jointmix.models.events.freezing import freeze_joint
from jointmix.models.model import Model
from jointmix.models.spec import Spec
from jointmix.models.loading import joint_tables, load_joint, with_formulas_clock
from jointmix.models.size import check_joint_size
from jointmix.plots import diagnostics as diagnostic_plots
from jointmix.plots.prediction import plot_patient
from jointmix.prediction import dynamic
from jointmix.prediction.histories import read_histories, target_times
from jointmix.prediction.scoring import score_tables
from jointmix.simulation.tables import simulated_tables

_PREDICTION_ARGUMENTS = """

        `landmark` is a number, a column, a mapping by id, or by default each subject's last visit; later
        visits are ignored. Give `times` on the model's clock, or a `horizon` from the landmark. `interval`
        allows for the parameters and the `subject`'s own random effects, for the `parameters` alone, or is
        None. For a marker, `observation` adds the measurement error: it is the interval for the next value.
        """


def _prediction(predictor: dynamic.Predictor, description: str) -> Any:
    def predict(
        fit: "JointFit",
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
        band = dynamic.Band.of(interval, confidence, seed)
        histories = read_histories(
            fit._estimates.model, *joint_tables(newdata, event_data, "newdata"), landmark
        )
        return dynamic.predict_table(
            predictor, fit._estimates, histories, target_times(histories, times, horizon), band, Pool(threads)
        )

    predict.__doc__ = description + _PREDICTION_ARGUMENTS
    return predict


class JointFit(FitWithMeans[JointModel]):
    predict_survival = _prediction(
        dynamic.survival_columns, "The probability of no event by each time, given survival to the landmark."
    )
    predict_risk = _prediction(
        dynamic.risk_columns, "The cumulative incidence of each cause, given survival to the landmark."
    )
    predict_hazard = _prediction(
        dynamic.hazard_columns, "Each cause's hazard among survivors, and its integral from the landmark."
    )
    predict_marker = _prediction(
        dynamic.marker_columns, "Each marker's mean, given the visits and survival up to the landmark."
    )

    def ranef(self, given: str | None = None) -> pd.DataFrame:
        """Each subject's posterior means and SDs, given `all` the data or the `markers` alone."""
        training = self._training("ranef")
        if given is not None:
            check_choice("given", given, ("all", "markers"))
        settled = (
            training.posterior
            if given is None
            else training.given_all
            if given == "all"
            else training.given_markers
        )
        return effects_table(predict_effects(self._estimates.model, settled))

    @serial_blas()
    def compare_plugin(self) -> pd.DataFrame:
        """By subject, the log event contribution: integrated, and at the markers' posterior mean or mode."""
        return plugin.compare_plugin(self._training("compare_plugin"), self._estimates.model)

    def plot_plugin(self, subject: Any = None) -> Any:
        """One subject's event contribution across plausible effects; or else everyone's plug-in error."""
        if subject is None:
            return diagnostic_plots.plot_plugin_errors(self.compare_plugin())
        found = plugin.subject_contributions(
            self._training("plot_plugin"), self._estimates.model, subject, self.compare_plugin()
        )
        return diagnostic_plots.plot_contributions(found, f"{self._estimates.model.spec.id} {subject}")

    def marginal_survival(self) -> pd.DataFrame:
        """The fitted survival curve, integrated over the random effects, beside the Kaplan-Meier curve."""
        return survival.survival_table(
            *survival.survival_curves(self._training("marginal_survival"), self._estimates.model)
        )

    def plot_survival(self) -> Any:
        curves = survival.survival_curves(self._training("plot_survival"), self._estimates.model)
        return diagnostic_plots.plot_survival(*curves, self._estimates.model.spec.time)

    def plot_prediction(
        self,
        newdata: Any,
        landmark: float | None = None,
        horizon: float | None = None,
        *,
        event_data: Any = None,
        interval: str = "subject",
    ) -> Any:
        """One subject's markers and fitted paths up to the landmark, then the risk curve with its band."""
        histories = read_histories(
            self._estimates.model, *joint_tables(newdata, event_data, "newdata"), landmark
        )
        return plot_patient(
            *dynamic.patient_tables(
                self._estimates, histories, horizon, dynamic.Band.of(interval or "subject", 0.95, 0)
            )
        )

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
        table: Evaluation = Evaluation.of(
            *score_tables(self._estimates, *joint_tables(data, event_data), landmark, horizon, Pool(threads)),
            confidence,
        )
        return table

    def simulate(self, seed: int = 0) -> Any:
        """A new study of the same subjects: one table, or the pair (data, event_data) if the fit had two."""
        training = self._training("simulate")
        return simulated_tables(
            self._estimates.model, self._estimates.natural, training.study, training.tables, seed
        )


@serial_blas()
def joint(
    markers: str | Sequence[str] | Mapping[str, str],
    event: str | Mapping[str, str],
    data: Any,
    time: str,
    *,
    event_data: Any = None,
    family: str | Mapping[str, str] = "gaussian",
    link: str | Mapping[str, str] | None = None,
    baseline: str | Mapping[str, str] = "spline",
    knots: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    covariance: str = "full",
    after_event: str = "error",
    delayed_entry: str = "marginal",
    origin: float | None = None,
    association: bool = True,
    method: str = "ml",
    df: str = "auto",
    integration: str = "auto",
    tolerance: float = 0.01,
    nodes: int | None = None,
    seed: int = 0,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> JointFit:
    """Fit a joint model of repeated markers and the time to an event, by maximum likelihood.

    >>> joint("log(bili) ~ year + (year | id)", "Surv(years, status == 2) ~ age + value(bili)", pbc, "year")
    """
    options = (
        family,
        link,
        baseline,
        knots,
        covariance,
        after_event,
        delayed_entry,
        origin,
        association,
        method,
    )
    spec = Spec(markers, event, time, *options, weights, weight_type, cluster, df)
    spec = for_tables(spec, data, event_data)
    spec = with_formulas_clock(spec, data)
    request = Request(integration, nodes, tolerance, seed)
    loaded = load_joint(spec, data, event_data, make_pool(threads, client))
    warn_of_dropped(loaded.dropped)
    study = loaded.study
    with Progress(progress) as bar:
        model = freeze_joint(spec, study)
        check_joint_size(model, study, request)
        model, solution = (fit_two_stage if method == "two-stage" else fit_joint)(model, study, request, bar)
    return JointFit._concluded(
        *conclude(model, solution, loaded, request, count_study(study, loaded.dropped, model.origin))
    )
