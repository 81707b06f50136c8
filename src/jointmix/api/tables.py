"""The tables of estimates and tests, for one fit or for several that were pooled."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from jointmix.arguments import described
from jointmix.inference.estimates import Reported
from jointmix.inference.functions import estimate_table
from jointmix.inference.ratios import exponential_scales, exponentiated, forest_table, with_ratios
from jointmix.inference.tests import anova_table, term_tests, wald_test, warn_of_obstacles
from jointmix.plots.forest import plot_forest


class Tables(ABC):
    @property
    @abstractmethod
    def _reported(self) -> Reported: ...

    @property
    def _sources(self) -> Sequence[Reported]:
        """The fits that tests draw on."""
        return [self._reported]

    @described()
    def tidy(self, confidence: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each parameter.

        The columns are `part`, `term`, `estimate`, `std_error`, `ci_low`, `ci_high`, `p_value`, `statistic`
        and `df`.

        Parameters
        ----------
        exponentiate
            Whether to turn coefficients into odds, rate and hazard ratios. The column `scale` then names
            each.
        """
        table = self._reported.table(confidence)
        if not exponentiate:
            return table
        scales = exponential_scales(self._reported.estimates.model, table)
        return exponentiated(table, scales != "").assign(scale=scales)

    @property
    def params(self) -> pd.Series:
        """The estimates, named `part: term`; but random effects and a GLMM's fixed effects by term alone."""
        return pd.Series(self._reported.values, index=self._reported.names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(self._reported.errors, index=self._reported.names)

    @property
    def pvalues(self) -> pd.Series:
        """The p-values of `params`, each against zero."""
        return self.tidy().p_value.set_axis(self._reported.names)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of `params`."""
        return pd.DataFrame(
            self._reported.cov, index=self._reported.names, columns=self._reported.names, copy=True
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper limits of `params`, in columns 0 and 1 as in statsmodels.

        Parameters
        ----------
        alpha
            One less the level of the intervals.
        """
        return (
            self.tidy(1 - alpha)[["ci_low", "ci_high"]]
            .set_axis(self._reported.names)
            .set_axis([0, 1], axis=1)
        )

    def anova(self, type: int = 3) -> pd.DataFrame:
        """An F test for each term, which no coding of a factor changes.

        Parameters
        ----------
        type
            3 weighs the levels of other factors equally, with covariates that interact with the term at zero.
            2 assumes that the interactions which contain the term are absent.
        """
        outcomes = term_tests(self._sources, type)
        warn_of_obstacles(outcomes)
        return anova_table(outcomes)

    def wald(self, terms: str | Sequence[str] | ArrayLike) -> pd.Series:
        """Test that several things are all zero.

        `statistic` is the chi-square on `df`; `p_value` is that of F.

        Parameters
        ----------
        terms
            Names of terms, each tested as in `anova`, or of coefficients. Or a matrix with a column for each
            of `params`, and a row for each hypothesis.
        """
        return wald_test(self._sources, terms)

    @described()
    def estimate(
        self,
        expressions: str | Sequence[str] | Mapping[str, str] | ArrayLike,
        confidence: float = 0.95,
        *,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Smooth functions of the parameters, with errors by the delta method. Each is tested against zero.

        Parameters
        ----------
        expressions
            Text with the names of `params` in backticks; a list or a mapping of such; or a matrix.
        exponentiate
            Whether to show each as a ratio, once its interval and test are formed.
        """
        return estimate_table(self._sources, expressions, confidence, exponentiate)

    @described()
    def plot_forest(
        self, terms: str | Sequence[str] | None = None, confidence: float = 0.95, *, ax: Any = None
    ) -> Any:
        """The rows of `tidy(exponentiate=True)` with their intervals: as ratios, where they are such.

        Parameters
        ----------
        terms
            Those to show; by default the hazards' coefficients, or a GLMM's fixed effects, without
            intercepts and splines.
        """
        return plot_forest(forest_table(self._reported, terms, confidence), confidence, ax)

    def _estimates_sheet(self) -> pd.DataFrame:
        return with_ratios(self._reported.estimates.model, self.tidy())

    def _anova_sheet(self) -> pd.DataFrame:
        """A file outlasts a warning, so it says itself why a test is missing."""
        outcomes = term_tests(self._sources)
        return anova_table(outcomes).assign(note=[one.obstacle for one in outcomes.values()]).reset_index()
