"""`glmm` and its result."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import pandas as pd

from jointmix.api.means import FitWithMeans
from jointmix.api.parsing import glmm_spec
from jointmix.arguments import MODEL, described
from jointmix.data.table import Table
from jointmix.diagnostics import shares
from jointmix.estimation.cluster import make_pool
from jointmix.estimation.pool import serial_blas
from jointmix.inference.effects import effects_table
from jointmix.inference.members import effects_of
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.likelihood.families.own import OwnFamily
from jointmix.models.loading import load
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.prediction.glmm import predict_categories, predict_part
from jointmix.prediction.marginal.coefficients import marginal_coefficients
from jointmix.prediction.marginal.over_classes import marginal_coefficients_over_classes
from jointmix.simulation.tables import simulated_tables


class GlmmFit(FitWithMeans):
    """The result of `glmm`. It is also a `Fit` and a `FitWithMeans`."""

    def ranef(self) -> pd.DataFrame:
        """Each group's posterior means and standard deviations."""
        return effects_table(effects_of(self._training("ranef"), attrgetter("given_all")))

    def _prediction_inputs(self, newdata: Any) -> tuple[Callable[[], Training], Table]:
        """The data of the fit are asked for only if a group's own effects matter."""
        table = self._training("predict").own_table() if newdata is None else Table(newdata, "newdata")
        return partial(self._training, "predict(level='subject')"), table

    @described()
    @serial_blas()
    def predict(
        self,
        newdata: Any = None,
        level: str = "subject",
        *,
        part: str = "mean",
        interval: bool | str = False,
        confidence: float = 0.95,
    ) -> Any:
        """The mean of each row.

        It is a Series, or with `interval` a table whose first column is named after the part, with `ci_low`
        and `ci_high`. A row with a missing value gets NaN.

        Parameters
        ----------
        newdata
            The rows; by default those of the fit.
        level
            `subject`, given the data of the row's group; at `zero` random effects; or `marginal` over them.
        part
            `mean`; `dispersion`, the family's `sd`, `theta` or the like; `zero`, the chance of a zero from
            `zero_inflation` or `hurdle`; or `conditional`, the mean of the other responses.
        interval
            `True` or `subject` allows for the parameters and the group's own effects, and `parameters` for
            the first alone. `observation` is for a new response.
        """
        kind = interval if isinstance(interval, str) else "subject"
        table = predict_part(
            self._estimates,
            *self._prediction_inputs(newdata),
            part=part,
            level=level,
            interval=kind if interval else None,
            confidence=confidence,
        )
        return table if interval else table[part]

    @serial_blas()
    def predict_categories(self, newdata: Any = None, level: str = "subject") -> pd.DataFrame:
        """For an ordinal model, the probability of each category. The arguments are those of `predict`."""
        return predict_categories(self._estimates, *self._prediction_inputs(newdata), level)

    @described()
    @serial_blas()
    def marginal_coefficients(self, confidence: float = 0.95) -> pd.DataFrame:
        """Population-averaged coefficients: those that best give the link of the marginal means."""
        table = marginal_coefficients_over_classes if self._estimates.model.classes else marginal_coefficients
        return table(self._estimates, self._training("marginal_coefficients").study, confidence)

    @described()
    @serial_blas()
    def icc(self, confidence: float = 0.95) -> pd.DataFrame:
        """Each grouping factor's share of the variance that the fixed terms leave, on the link's scale."""
        self._estimates.model.refuse_classes("`icc`")
        return shares.icc(self._estimates, lambda: self._training("icc").study, confidence)

    @serial_blas()
    def r_squared(self) -> pd.Series:
        """The share of variance that the fixed terms explain (`marginal`), or all terms (`conditional`)."""
        self._estimates.model.refuse_classes("`r_squared`")
        return shares.r_squared(self._estimates, lambda: self._training("r_squared").study)

    def simulate(self, seed: int = 0) -> pd.DataFrame:
        """The rows of the fit with new random effects and responses.

        Parameters
        ----------
        seed
            The seed of the draws.
        """
        training = self._training("simulate")
        return simulated_tables(
            self._estimates.model, self._estimates.natural, training.study, training.tables, seed
        )


@described(MODEL)
@serial_blas()
def glmm(
    formula: str,
    data: Any,
    family: str | OwnFamily = "gaussian",
    *,
    link: str | None = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    residual: str | None = None,
    covariance: str = "full",
    classes: int | None = None,
    membership: str | None = None,
    id: str | None = None,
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

    Parameters
    ----------
    data
        A pandas, polars or pyarrow table, which is never changed. With `client`, also a Dask DataFrame or a
        folder of Parquet files.

    Examples
    --------
    >>> glmm("outcome ~ treatment * time + (1 | patientID)", toenail, "binomial")
    """
    arguments = GlmmArguments(
        formula=formula,
        family=family,
        link=link,
        zero_inflation=zero_inflation,
        hurdle=hurdle,
        dispersion=dispersion,
        residual=residual,
        covariance=covariance,
        reml=reml,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        df=df,
        classes=classes,
        membership=membership,
        id=id,
    )
    spec = glmm_spec(arguments, data)
    request = Request(integration, nodes, tolerance, seed)
    return GlmmFit._fitted(spec, load(spec, make_pool(threads, client), data), request, progress)
