"""`joint` and its result."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from jointmix.api.events import FitWithEvents
from jointmix.api.means import FitWithMeans
from jointmix.api.parsing import joint_spec
from jointmix.arguments import MODEL, described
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
    """The result of `joint`. It is also a `Fit`, `FitWithMeans`, `FitWithEvents` and `FitWithCurves`."""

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

        The other arguments are those of `predict_survival`.

        Parameters
        ----------
        part
            `mean`; or for the markers that have them, `dispersion`, the family's `sd`, `theta` or the like,
            and `zero` and `conditional`, the two parts of a model for zeros. Under `residual` the mean allows
            for the nearest visits' residuals, which `smooth` leaves out.
        interval
            `subject`, `parameters` or None; or `observation`, for the next value with its measurement error.
        """
        band = Band.of(interval, confidence, seed)
        histories = self._histories(newdata, event_data, landmark)
        when = target_times(histories, times, horizon)
        return dynamic.marker_table(part, self._estimates, histories, when, band, Pool(threads))

    def ranef(self, given: str | None = None) -> pd.DataFrame:
        """Each subject's posterior means and SDs of the random effects.

        Parameters
        ----------
        given
            `all` the data, or the `markers` alone. By default, what the fit used: all, unless it is
            two-stage.
        """
        training = self._training("ranef")
        if given is not None:
            check_choice("given", given, ("all", "markers"))
        return effects_table(effects_of(training, attrgetter(f"given_{given}" if given else "posterior")))

    @serial_blas()
    def compare_plugin(self) -> pd.DataFrame:
        """By subject, the log event contribution: integrated, and at the markers' posterior mean or mode."""
        return plugin.compare_plugin(self._training("compare_plugin"), self._estimates.model)

    @described()
    def plot_plugin(self, subject: Any = None, *, ax: Any = None) -> Any:
        """One subject's event contribution across plausible effects; or else everyone's plug-in error.

        Parameters
        ----------
        subject
            An id.
        """
        if subject is None:
            return diagnostic_plots.plot_plugin_errors(self.compare_plugin(), ax)
        found = plugin.subject_contributions(
            self._training("plot_plugin"), self._estimates.model, subject, self.compare_plugin()
        )
        return diagnostic_plots.plot_contributions(found, f"{self._estimates.model.spec.id} {subject}", ax)

    @described()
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

        Parameters
        ----------
        newdata
            The subject's visits.
        landmark
            The time up to which visits are used; by default the last. Several stand side by side, and show
            how the prediction changes as visits come in.
        horizon
            How far beyond the landmark to draw.
        event_data
            The subject's row or start/stop rows, if the model has such a table.
        interval
            `subject`, `parameters` or `observation`, as in `predict_marker`.
        """
        several = isinstance(landmark, list | tuple | range | np.ndarray)
        landmarks = np.unique(np.asarray(landmark, dtype=float)).tolist() if several else [landmark]
        histories = [self._histories(newdata, event_data, one) for one in landmarks]
        patient = at_landmarks(self._estimates, histories, horizon, interval or "subject")
        return plot_patient(patient, self._estimates.model.spec.time, ax)


@described(MODEL)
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

    Parameters
    ----------
    data
        The visits, a row each: a pandas, polars or pyarrow table, which is never changed. Or a mapping from
        each marker's name to its own table. With `client`, also a Dask DataFrame or a folder of Parquet
        files.

    Examples
    --------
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
