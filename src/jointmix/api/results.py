"""Results that are more than one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jointmix.inference.estimates import Reported
from jointmix.plots import estimates, prediction
from jointmix.prediction.evaluation import EvaluationTable


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """The result of `bootstrap`."""

    #: Each estimate, with its standard error and percentile interval.
    table: pd.DataFrame
    #: The estimates of each successful refit.
    replicates: pd.DataFrame
    #: How many refits were left out.
    n_failed: int
    #: `subject` or `parametric`.
    kind: str
    _reported: Reported

    def plot(self, terms: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Histograms of the replicates.

        Parameters
        ----------
        terms
            The names of those to draw; by default all but the baseline's.
        ax
            Matplotlib axes to draw in, one for each term; by default a new figure.
        """
        shown = (self.table.part != "baseline") & self.table.estimate.notna()
        chosen = self.table.index[shown] if terms is None else self._reported.find(terms)
        return estimates.plot_replicates(self.table, self.replicates, list(chosen), ax)

    def __repr__(self) -> str:
        counts = f"{len(self.replicates):,} replicates, {self.n_failed:,} failed"
        return f"Bootstrap ({self.kind}): {counts}\n{self.table.to_string()}"


@dataclass(frozen=True, repr=False)
class Validation:
    """The result of `validate`."""

    #: For each event, landmark, horizon and measure: `apparent`, `optimism` and `corrected`, with the
    #: `monte_carlo_se` of the last two and the `n_refits` in which the measure had a value.
    table: pd.DataFrame
    #: Each successful refit's scores, on its own resample and on the original subjects.
    replicates: pd.DataFrame
    #: How many refits were left out.
    n_failed: int

    def __repr__(self) -> str:
        counts = f"{self.replicates.replicate.nunique():,} replicates, {self.n_failed:,} failed"
        return f"Validation: {counts}\n{self.table.to_string(index=False, float_format='{:.4g}'.format)}"


class Evaluation(EvaluationTable):
    """A pandas table of the AUC, the Brier score, observed over expected risk and the calibration slope.

    It has a row for each event, landmark and horizon. Each measure has columns that end in `_se`, `_low` and
    `_high`. It is the result of `evaluate`, `cross_validate` and `evaluate_risks`.
    """

    # pandas would return a plain table, without what is behind it.
    def __copy__(self) -> Any:
        return Evaluation(self.copy(deep=False)).__finalize__(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return Evaluation(self.copy()).__finalize__(self)

    def plot_roc(self, *, ax: Any = None) -> Any:
        """The curves of `roc`.

        Parameters
        ----------
        ax
            Matplotlib axes to draw in; by default a new figure.
        """
        return prediction.plot_roc(self.roc, ax)

    def plot_calibration(self, *, ax: Any = None) -> Any:
        """The groups of `calibration`, with their intervals.

        Parameters
        ----------
        ax
            Matplotlib axes to draw in; by default a new figure.
        """
        return prediction.plot_calibration(self.calibration, ax)
