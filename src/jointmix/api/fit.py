"""What every fit offers."""

from functools import cached_property
from typing import Generic

import numpy as np
import pandas as pd

from jointmix.data.dropped import dropped_table
from jointmix.errors import DataError
from jointmix.estimation.certificate import Certificate
from jointmix.inference.estimates import Reported
from jointmix.inference.training import Training
from jointmix.models.model import AnyModel, Estimates
from jointmix.report.summary import Summary, summarise


class Fit(Generic[AnyModel]):
    def __init__(self, estimates: Estimates[AnyModel], training: Training | None) -> None:
        self._estimates, self._kept = estimates, training

    def _training(self, wanted: str) -> Training:
        if self._kept is None:
            raise DataError(
                f"`{wanted}` needs the original data, which a saved model does not hold. Fit the model again."
            )
        return self._kept

    @cached_property
    def _reported(self) -> Reported:
        return Reported.of(self._estimates)

    def summary(self) -> Summary:
        """The model, the data used, the estimates and the integration error, as text (HTML in a notebook)."""
        return summarise(self._estimates, self._reported)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: part, term, estimate, std_error, ci_low, ci_high and p_value."""
        return self._reported.table(level)

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._reported.values, index=self._reported.names, copy=True)

    @property
    def bse(self) -> pd.Series:
        return pd.Series(self._reported.errors, index=self._reported.names)

    @property
    def pvalues(self) -> pd.Series:
        return self.tidy().p_value.set_axis(self._reported.names)

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(
            self._reported.cov, index=self._reported.names, columns=self._reported.names, copy=True
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper limits, in columns 0 and 1."""
        return (
            self.tidy(1 - alpha)[["ci_low", "ci_high"]]
            .set_axis(self._reported.names)
            .set_axis([0, 1], axis=1)
        )

    @property
    def llf(self) -> float:
        """The log-likelihood, with every constant."""
        if np.isnan(self._estimates.llf):
            raise AttributeError("A two-stage fit is not maximum likelihood, so it has no llf, aic or bic.")
        return self._estimates.llf

    @property
    def aic(self) -> float:
        return self._estimates.aic + 0 * self.llf

    @property
    def bic(self) -> float:
        return self._estimates.bic + 0 * self.llf

    @property
    def nobs(self) -> int:
        return int(sum(self._estimates.counts["responses"]))

    @property
    def n_subjects(self) -> int:
        return int(self._estimates.counts["subjects"])

    @property
    def converged(self) -> bool:
        return self._estimates.converged

    @property
    def integration(self) -> Certificate:
        return self._estimates.certificate

    @property
    def dropped(self) -> pd.DataFrame:
        """Each row or subject that was left out, with the reason."""
        return dropped_table(self._training("dropped").dropped)

    @property
    def cov_re(self) -> pd.DataFrame:
        effects = self._estimates.model.effects
        factor = effects.factor(self._estimates.natural)
        return pd.DataFrame(
            np.where(effects.free, factor @ factor.T, 0.0), index=effects.labels, columns=effects.labels
        )

    @property
    def random_sd(self) -> pd.Series:
        cov = self.cov_re
        return pd.Series(np.sqrt(np.diag(cov)), index=cov.index)

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or some effects are perfectly correlated."""
        return self._estimates.model.is_singular(self._estimates.natural)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.nobs:,} responses; see .summary()>"
