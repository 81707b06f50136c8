"""`survival` and its result."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from jointmix.api.events import FitWithEvents
from jointmix.api.parsing import survival_spec
from jointmix.arguments import MODEL, described
from jointmix.estimation.cluster import make_pool
from jointmix.estimation.pool import serial_blas
from jointmix.inference.effects import effects_table
from jointmix.inference.members import effects_of
from jointmix.integration.ladder import Request
from jointmix.models.loading import load
from jointmix.models.parsing.survival import SurvivalArguments
from jointmix.models.spec import NO_CLOCK


class SurvivalFit(FitWithEvents):
    """The result of `survival`. It is also a `Fit`, `FitWithEvents` and `FitWithCurves`."""

    def ranef(self) -> pd.DataFrame:
        """Each subject's posterior means and SDs of their frailties."""
        return effects_table(effects_of(self._training("ranef"), attrgetter("given_all")))

    def residuals(self, kind: str = "martingale", seed: int = 0) -> pd.DataFrame:
        """The residuals of the events.

        Parameters
        ----------
        kind
            `martingale` or `cox-snell`.
        seed
            The seed of the posterior draws that Cox-Snell residuals use.
        """
        return super().residuals(kind, seed)

    @described()
    def plot_residuals(self, kind: str = "cox-snell", seed: int = 0, *, ax: Any = None) -> Any:
        """A plot of the `residuals`."""
        return super().plot_residuals(kind, seed, ax=ax)

    def __repr__(self) -> str:
        return f"<SurvivalFit of {self.n_subjects:,} subjects; see .summary()>"


@described(MODEL)
@serial_blas()
def survival(
    event: str | Mapping[str, str],
    data: Any,
    id: str | None = None,
    *,
    recurrent: str | Sequence[str] | None = None,
    state: str | None = None,
    clock: str | Mapping[str, str] = "forward",
    time: str | None = None,
    baseline: str | Mapping[str, str] = "spline",
    knots: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    classes: int | None = None,
    membership: str | None = None,
    delayed_entry: str = "marginal",
    origin: float | None = None,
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
) -> SurvivalFit:
    """Fit a model of events with no marker, by maximum likelihood.

    Parameters
    ----------
    data
        A row a subject, or start/stop rows: a pandas, polars or pyarrow table, which is never changed.
    id
        The column of subjects. Without it or a frailty, each row is a subject.
    time
        A name by which formulas can use the clock, as in `arm:log(t)`.

    Examples
    --------
    >>> survival({"admission": "Surv(start, stop, admitted) ~ arm + (1 | id)"}, rows, recurrent="admission")
    """
    arguments = SurvivalArguments(
        event=event,
        id=id,
        recurrent=recurrent,
        state=state,
        clock=clock,
        time=NO_CLOCK if time is None else time,
        baseline=baseline,
        knots=knots,
        delayed_entry=delayed_entry,
        origin=origin,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        df=df,
        classes=classes,
        membership=membership,
    )
    spec = survival_spec(arguments, data)
    request = Request(integration, nodes, tolerance, seed)
    return SurvivalFit._fitted(spec, load(spec, make_pool(threads, client), data), request, progress)
