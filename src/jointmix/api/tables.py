"""The tables of estimates and tests, for one fit or for several that were pooled."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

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

    def tidy(self, confidence: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each parameter: part, term, estimate, std_error, ci_low, ci_high, p_value, statistic, df.

        `exponentiate` turns coefficients into odds, rate and hazard ratios; `scale` then names each.
        """
        table = self._reported.table(confidence)
        if not exponentiate:
            return table
        scales = exponential_scales(self._reported.estimates.model, table)
        return exponentiated(table, scales != "").assign(scale=scales)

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

    def anova(self, type: int = 3) -> pd.DataFrame:
        """An F test for each term, which no coding of a factor changes.

        Type 3 weighs the levels of other factors equally, with covariates that interact with the term at
        zero. Type 2 assumes that the interactions which contain the term are absent.
        """
        outcomes = term_tests(self._sources, type)
        warn_of_obstacles(outcomes)
        return anova_table(outcomes)

    def wald(self, terms: str | Sequence[str] | ArrayLike) -> pd.Series:
        """Test that all these terms or coefficients are zero, or every row of a matrix over `params`.

        A term is tested as in `anova()`. `statistic` is the chi-square on `df`; `p_value` is that of F.
        """
        return wald_test(self._sources, terms)

    def estimate(
        self,
        expressions: str | Sequence[str] | Mapping[str, str] | ArrayLike,
        confidence: float = 0.95,
        *,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Smooth functions of the parameters, as text with their names in backticks, or as a matrix.

        Each is tested against zero. With `exponentiate` it is then shown as a ratio.
        """
        return estimate_table(self._sources, expressions, confidence, exponentiate)

    def plot_forest(
        self, terms: str | Sequence[str] | None = None, confidence: float = 0.95, *, ax: Any = None
    ) -> Any:
        """The rows of `tidy(exponentiate=True)` with their intervals: as ratios, where they are such.

        By default they are the hazards' coefficients, or a GLMM's fixed effects without the intercept.
        """
        return plot_forest(forest_table(self._reported, terms, confidence), confidence, ax)

    def _estimates_sheet(self) -> pd.DataFrame:
        return with_ratios(self._reported.estimates.model, self.tidy())

    def _anova_sheet(self) -> pd.DataFrame:
        """A file outlasts a warning, so it says itself why a test is missing."""
        outcomes = term_tests(self._sources)
        return anova_table(outcomes).assign(note=[one.obstacle for one in outcomes.values()]).reset_index()
