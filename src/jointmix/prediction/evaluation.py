"""The table that says how well risks predict, for a fit of ours or for any model."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from jointmix.errors import DataError, DataWarning, first_few, warn
from jointmix.inference.estimates import critical_value
from jointmix.prediction.metrics import Measure, Window
from jointmix.prediction.scoring import Scored


class EvaluationTable(pd.DataFrame):  # type: ignore[misc]
    """For each event, landmark and horizon: the AUC, the Brier score and observed over expected."""

    _metadata: ClassVar[list[str]] = ["_scored", "_sampled", "_confidence"]
    _scored: Sequence[Scored]
    _sampled: bool
    _confidence: float

    @classmethod
    def of(cls, scored: Sequence[Scored], sampled: bool, confidence: float) -> Any:
        rows = []
        for one in scored:
            window = one.window(sampled)
            row = one.key | {"n_at_risk": len(one.risk), "n_events": int(window.case.sum())}
            row |= _limits("auc", window, window.auc(one.risk), confidence, 1.0) | _limits(
                "brier", window, window.brier(one.risk), confidence, 1.0
            )
            rows.append(
                row
                | _limits(
                    "observed_expected", window, window.observed_over_expected(one.risk), confidence, np.inf
                )
            )
        table = cls(rows)
        table._scored, table._sampled, table._confidence = scored, sampled, confidence
        if (blank := table.auc.isna()).any():
            where = first_few(f"{row.landmark:g} + {row.horizon:g}" for row in table[blank].itertuples())
            warn(
                f"At landmark + horizon = {where} there are no events, or nobody is followed that long; "
                "some measures are missing.",
                DataWarning,
            )
        return table

    def _tables(self, make: Any) -> pd.DataFrame:
        return pd.concat(
            [pd.DataFrame(one.key | make(one, one.window(self._sampled))) for one in self._scored],
            ignore_index=True,
        )

    @property
    def risks(self) -> pd.DataFrame:
        """Each subject's predicted risk, and the time and status (1 this event, 2 another) that followed."""
        return self._tables(
            lambda one, _: {"id": one.ids, "risk": one.risk, "time": one.time, "status": one.status}
        )

    @property
    def roc(self) -> pd.DataFrame:
        return self._tables(lambda one, window: window.roc(one.risk))

    @property
    def calibration(self) -> pd.DataFrame:
        """Observed against mean predicted risk, in groups of predicted risk."""

        def bins(one: Scored, window: Window) -> dict[str, Any]:
            rows = [
                {
                    "n": count,
                    "predicted": predicted,
                    **_limits("observed", window, observed, self._confidence, 1.0),
                }
                for count, predicted, observed in window.bins(one.risk)
            ]
            return {
                name: [row[name] for row in rows]
                for name in ("n", "predicted", "observed", "observed_low", "observed_high")
            }

        return self._tables(bins)

    def difference(self, other: "EvaluationTable") -> pd.DataFrame:
        """This model's AUC and Brier score less the other's, with intervals paired by subject."""
        rows = []
        if len(self._scored) != len(other._scored):
            raise DataError(
                "A paired difference needs the same events, landmarks and horizons in both evaluations."
            )
        for mine, theirs in zip(self._scored, other._scored, strict=True):
            own, its = (np.lexsort((one.ids.astype(str), one.status, one.time)) for one in (mine, theirs))
            same = (
                mine[1:3] == theirs[1:3]
                and len(own) == len(its)
                and (mine.ids[own].astype(str) == theirs.ids[its].astype(str)).all()
            )
            if not (
                same
                and np.allclose(mine.time[own], theirs.time[its])
                and (mine.status[own] == theirs.status[its]).all()
            ):
                raise DataError(
                    f"At landmark {mine.landmark:g} the two evaluations differ in their subjects, ids, "
                    "outcomes or horizon."
                )
            window, their_risk = mine.window(self._sampled), theirs.risk[its][np.argsort(own)]
            for name, measure in (("auc", window.auc), ("brier", window.brier)):
                first, second = measure(mine.risk), measure(their_risk)
                gap, error = first.value - second.value, window.error(first.influence - second.influence)
                reach, p_value = (
                    critical_value(self._confidence) * error,
                    2 * special.ndtr(-abs(gap) / error) if error else np.nan,
                )
                rows.append(
                    mine.key
                    | {
                        "measure": name,
                        "difference": gap,
                        "std_error": error,
                        "ci_low": gap - reach,
                        "ci_high": gap + reach,
                        "p_value": p_value,
                    }
                )
        return pd.DataFrame(rows)


def _limits(name: str, window: Window, measure: Measure, confidence: float, top: float) -> dict[str, float]:
    """Symmetric on the logit scale for a proportion (`top` is one), and on the log scale for a ratio."""
    value, error = measure.value, window.error(measure.influence)
    low = high = np.nan
    if value in (0, top) and measure.size > 0:
        # The influence is zero here. These are Clopper and Pearson's limits.
        least = ((1 - confidence) / 2) ** (1 / measure.size)
        low, high = (least, 1.0) if value else (0.0, 1 - least)
    if 0 < value < top:
        odds, stretch = (
            value / (1 - value / top),
            np.exp(min(critical_value(confidence) * error / (value * (1 - value / top)), 100)),
        )
        low, high = (end / (1 + end / top) for end in (odds / stretch, odds * stretch))
    return {name: value, f"{name}_se": error, f"{name}_low": low, f"{name}_high": high}
