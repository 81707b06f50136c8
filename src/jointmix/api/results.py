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
    """`table` has standard errors and percentile intervals; `replicates` a row for each successful refit."""

    table: pd.DataFrame
    replicates: pd.DataFrame
    n_failed: int
    kind: str
    _reported: Reported

    def plot(self, terms: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Histograms of the replicates; by default for all but the baseline."""
        shown = (self.table.part != "baseline") & self.table.estimate.notna()
        chosen = self.table.index[shown] if terms is None else self._reported.find(terms)
        return estimates.plot_replicates(self.table, self.replicates, list(chosen), ax)

    def __repr__(self) -> str:
        counts = f"{len(self.replicates):,} replicates, {self.n_failed:,} failed"
        return f"Bootstrap ({self.kind}): {counts}\n{self.table.to_string()}"


class Evaluation(EvaluationTable):
    """A pandas table of the AUC, the Brier score and observed over expected risk, with more behind it."""

    # pandas would return a plain table, without what is behind it.
    def __copy__(self) -> Any:
        return Evaluation(self.copy(deep=False)).__finalize__(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return Evaluation(self.copy()).__finalize__(self)

    def plot_roc(self, *, ax: Any = None) -> Any:
        return prediction.plot_roc(self.roc, ax)

    def plot_calibration(self, *, ax: Any = None) -> Any:
        return prediction.plot_calibration(self.calibration, ax)
