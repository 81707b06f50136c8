"""`joint` and its result."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from jointmix.api.events import FitWithEvents
from jointmix.api.means import FitWithMeans
from jointmix.api.parsing import joint_spec
from jointmix.diagnostics import plugin
from jointmix.errors import check_choice
from jointmix.estimation.cluster import make_pool
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.inference.effects import effects_table
from jointmix.inference.members import effects_of
from jointmix.integration.ladder import Request
from jointmix.likelihood.families.own import OwnFamily
from jointmix.models.loading import load
from jointmix.models.parsing.joint import JointArguments
from jointmix.plots import diagnostics as diagnostic_plots
from jointmix.plots.prediction import plot_patient
from jointmix.prediction import dynamic
from jointmix.prediction.bands import Band
from jointmix.prediction.histories import target_times
from jointmix.prediction.patient import at_landmarks


class JointFit(FitWithEvents, FitWithMeans):
    def predict_marker(
        self,
        newdata: Any,
        landmark: Any = None,
        times: Any = None,
        *,
        horizon: Any = None,
        event_data: Any = None,
        part: str = "mean",
        interval: str | bool | None = "subject",
        confidence: float = 0.95,
        seed: int = 0,
        threads: int | None = None,
    ) -> pd.DataFrame:
        """Each marker's mean, given the visits and survival up to the landmark.

        The arguments are those of `predict_survival`. `interval="observation"` adds the measurement error:
        it is the interval for the next value. `part="dispersion"` predicts the family's `sd`, `theta` or the
        like instead, and `"zero"` and `"conditional"` the two parts of a model for zeros, for the markers
        that have them. Under `residual` the mean allows for the nearest visits' residuals, which
        `part="smooth"` leaves out.
        """
        band = Band.of(interval, confidence, seed)
        histories = self._histories(newdata, event_data, landmark)
        when = target_times(histories, times, horizon)
        return dynamic.marker_table(part, self._estimates, histories, when, band, Pool(threads))

    def ranef(self, given: str | None = None) -> pd.DataFrame:
        """Each subject's posterior means and SDs, given `all` the data or the `markers` alone."""
        training = self._training("ranef")
        if given is not None:
            check_choice("given", given, ("all", "markers"))
        return effects_table(effects_of(training, attrgetter(f"given_{given}" if given else "posterior")))

    @serial_blas()
    def compare_plugin(self) -> pd.DataFrame:
        """By subject, the log event contribution: integrated, and at the markers' posterior mean or mode."""
        return plugin.compare_plugin(self._training("compare_plugin"), self._estimates.model)

    def plot_plugin(self, subject: Any = None, *, ax: Any = None) -> Any:
        """One subject's event contribution across plausible effects; or else everyone's plug-in error."""
        if subject is None:
            return diagnostic_plots.plot_plugin_errors(self.compare_plugin(), ax)
        found = plugin.subject_contributions(
            self._training("plot_plugin"), self._estimates.model, subject, self.compare_plugin()
        )
        return diagnostic_plots.plot_contributions(found, f"{self._estimates.model.spec.id} {subject}", ax)

    def plot_prediction(
        self,
        newdata: Any,
        landmark: float | Sequence[float] | None = None,
        horizon: float | None = None,
        *,
        event_data: Any = None,
        interval: str = "subject",
        ax: Any = None,
    ) -> Any:
        """One subject's markers and fitted paths up to the landmark, then the risk curve with its band.

        Several landmarks stand side by side, and show how the prediction changes as visits come in.
        """
        several = isinstance(landmark, list | tuple | range | np.ndarray)
        landmarks = np.unique(np.asarray(landmark, dtype=float)).tolist() if several else [landmark]
        histories = [self._histories(newdata, event_data, one) for one in landmarks]
        patient = at_landmarks(self._estimates, histories, horizon, interval or "subject")
        return plot_patient(patient, self._estimates.model.spec.time, ax)


@serial_blas()
def joint(
    markers: str | Sequence[str] | Mapping[str, str],
    event: str | Mapping[str, str],
    data: Any,
    time: str,
    *,
    event_data: Any = None,
    recurrent: str | Sequence[str] | None = None,
    state: str | None = None,
    clock: str | Mapping[str, str] = "forward",
    family: str | OwnFamily | Mapping[str, str | OwnFamily] = "gaussian",
    link: str | Mapping[str, str] | None = None,
    dispersion: str | Mapping[str, str] | None = None,
    zero_inflation: str | Mapping[str, str] | None = None,
    hurdle: str | Mapping[str, str] | None = None,
    residual: str | Mapping[str, str] | None = None,
    baseline: str | Mapping[str, str] = "spline",
    knots: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    covariance: str = "full",
    classes: int | None = None,
    membership: str | None = None,
    id: str | None = None,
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

    `data` is one table of visits, or a mapping from each marker's name to its own table.
    `dispersion` is a one-sided formula for the log of a marker's dispersion, which the link `dispersion(m)`
    puts in the hazard. `zero_inflation` and `hurdle` are such formulas for the logit of a zero, whose link
    is `zero(m)`. `residual="car1(time | id)"` correlates a Gaussian marker's errors over time.
    `recurrent`, `state` and `clock` are as in `survival`; `classes`, `membership` and `id` as in `glmm`.

    >>> joint("log(bili) ~ year + (year | id)", "Surv(years, status == 2) ~ age + value(bili)", pbc, "year")
    """
    arguments = JointArguments(
        markers=markers,
        event=event,
        time=time,
        recurrent=recurrent,
        state=state,
        clock=clock,
        family=family,
        link=link,
        dispersion=dispersion,
        zero_inflation=zero_inflation,
        hurdle=hurdle,
        residual=residual,
        baseline=baseline,
        knots=knots,
        covariance=covariance,
        after_event=after_event,
        delayed_entry=delayed_entry,
        origin=origin,
        association=association,
        method=method,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        df=df,
        classes=classes,
        membership=membership,
        id=id,
    )
    spec = joint_spec(arguments, data, event_data)
    request = Request(integration, nodes, tolerance, seed)
    return JointFit._fitted(spec, load(spec, make_pool(threads, client), data, event_data), request, progress)
