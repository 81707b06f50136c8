"""`glmm` and its result."""

from typing import Any

import pandas as pd

from jointmix.api.means import FitWithMeans
from jointmix.data.dropped import warn_of_dropped
from jointmix.data.table import Table
from jointmix.diagnostics import shares
from jointmix.estimation.cluster import make_pool
from jointmix.estimation.pool import serial_blas
from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import conclude
from jointmix.inference.effects import effects_table, predict_effects
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.models.constants import for_tables
from jointmix.models.counts import count_study
from jointmix.models.family_names import read_family
from jointmix.models.glmm.fitting import count_groups, fit_glmm, freeze_glmm
from jointmix.models.model import Model
from jointmix.models.spec import Spec
from jointmix.models.loading import load_glmm
from jointmix.models.size import check_glmm_size
from jointmix.prediction.glmm import predict_categories, predict_means
from jointmix.prediction.marginal.coefficients import marginal_coefficients
from jointmix.simulation.tables import simulated_tables


class GlmmFit(FitWithMeans[GlmmModel]):
    @property
    def n_subjects(self) -> int:
        """The levels of the outermost grouping factor, or if they are crossed, of the first.

        With no random term each row is a subject.
        """
        model, groups = self._estimates.model, self._estimates.counts["groups"]
        if not groups:
            return self.nobs
        return int(
            groups[model.nesting.order[0] if model.nesting.nested else next(iter(model.spec.groupings))]
        )

    def ranef(self) -> pd.DataFrame:
        """Each group's posterior means and standard deviations."""
        return effects_table(predict_effects(self._estimates.model, self._training("ranef").given_all))

    def _prediction_inputs(self, newdata: Any, level: str) -> tuple[Training | None, Table]:
        table = self._training("predict").own_table() if newdata is None else Table(newdata, "newdata")
        own_effects = level == "subject" and self._estimates.model.effects.names
        return self._training("predict(level='subject')") if own_effects else None, table

    @serial_blas()
    def predict(
        self,
        newdata: Any = None,
        level: str = "subject",
        *,
        interval: bool | str = False,
        confidence: float = 0.95,
    ) -> Any:
        """The mean of each row: given its group's data, at `zero` effects, or `marginal` over them.

        A Series, or with `interval` a table of mean, ci_low and ci_high. A row with a missing value gets NaN.
        The interval allows for the group's own effects; `"parameters"` leaves them out, and `"observation"`
        is for a new response.
        """
        table = predict_means(
            self._estimates,
            *self._prediction_inputs(newdata, level),
            level,
            confidence if interval else None,
            interval,
        )
        return table if interval else table["mean"]

    @serial_blas()
    def predict_categories(self, newdata: Any = None, level: str = "subject") -> pd.DataFrame:
        """For an ordinal model, the probability of each category."""
        return predict_categories(self._estimates, *self._prediction_inputs(newdata, level), level)

    @serial_blas()
    def marginal_coefficients(self, confidence: float = 0.95) -> pd.DataFrame:
        """Population-averaged coefficients: those that best give the link of the marginal means."""
        return marginal_coefficients(
            self._estimates, self._training("marginal_coefficients").study, confidence
        )

    @serial_blas()
    def icc(self, confidence: float = 0.95) -> pd.DataFrame:
        """Each grouping factor's share of the variance that the fixed terms leave, on the link's scale."""
        return shares.icc(self._estimates, lambda: self._training("icc").study, confidence)

    @serial_blas()
    def r_squared(self) -> pd.Series:
        """The share of variance that the fixed terms explain (`marginal`), or all terms (`conditional`)."""
        return shares.r_squared(self._estimates, lambda: self._training("r_squared").study)

    def simulate(self, seed: int = 0) -> pd.DataFrame:
        """The rows of the fit with new random effects and responses."""
        training = self._training("simulate")
        return simulated_tables(
            self._estimates.model, self._estimates.natural, training.study, training.tables, seed
        )


@serial_blas()
def glmm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    zero_inflation: str | None = None,
    reml: bool | None = None,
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
) -> GlmmFit:
    """Fit a generalised linear mixed model, written in lme4's notation.

    A linear Gaussian model is fitted by REML unless `reml=False`, and any other by maximum likelihood.

    >>> glmm("outcome ~ treatment * time + (1 | patientID)", toenail, "binomial")
    """
    if reml is None:
        reml = read_family(family, link, zero_inflation is not None).kernel is None
    spec = Spec(formula, family, link, zero_inflation, reml, weights, weight_type, cluster, df)
    spec = for_tables(spec, data)
    request = Request(integration, nodes, tolerance, seed)
    loaded, nesting = load_glmm(spec, data, make_pool(threads, client))
    warn_of_dropped(loaded.dropped)
    with Progress(progress) as bar:
        groups = count_groups(nesting, loaded.study)
        model = freeze_glmm(spec, nesting, loaded.study)
        check_glmm_size(model, loaded.study, request)
        model, solution = fit_glmm(model, loaded.study, request, bar)
    counts = count_study(loaded.study, loaded.dropped) | {"groups": groups}
    fit = GlmmFit._concluded(*conclude(model, solution, loaded, request, counts))
    if client is not None:
        # Saving needs this, and must work after the cluster has gone.
        _ = fit._ml_llf
    return fit
