"""The table that says how well risks predict, for a fit of ours or for any model."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from jointmix.errors import DataError, DataWarning, first_few, warn
from jointmix.inference.freedom import critical_value
from jointmix.prediction.calibration_slope import calibration_slope
from jointmix.prediction.integrated_brier import integrated_brier, null_integrated_brier
from jointmix.prediction.metrics import FEWEST_AT_END, Measure, Scored, Window


def _accuracy(scored: Scored, window: Window) -> dict[str, Measure]:
    """The measures by which one model is better than another."""
    measures = {"auc": window.auc(), "brier": window.brier()}
    if scored.path is not None:
        measures["integrated_brier"] = integrated_brier(window, scored.path)
    return measures


def compared_measures(scored: Scored, window: Window) -> dict[str, Measure]:
    """Those that flatter a model on its own subjects."""
    return _accuracy(scored, window) | {"calibration_slope": calibration_slope(window)}


class EvaluationTable(pd.DataFrame):  # type: ignore[misc]
    """For each event, landmark and horizon: the AUC, the Brier score and calibration."""

    _metadata: ClassVar[list[str]] = ["_scored", "_sampled", "_confidence"]
    _scored: Sequence[Scored]
    _sampled: bool
    _confidence: float

    @classmethod
    def of(cls, scored: Sequence[Scored], sampled: bool, confidence: float) -> Any:
        rows = []
        thin = []
        for one in scored:
            window = Window(one, sampled)
            row = one.key | {
                "n_at_risk": window.count(),
                "n_events": window.count(window.case),
                "n_controls": window.count(window.control),
            }
            row |= _limits("auc", window, window.auc(), confidence, 1.0)
            row |= _limits("brier", window, window.brier(), confidence, 1.0)
            row |= _limits("observed_expected", window, window.observed_over_expected(), confidence, np.inf)
            row |= _plain_limits("calibration_slope", window, calibration_slope(window), confidence)
            if one.path is not None:
                model, null = integrated_brier(window, one.path), null_integrated_brier(window)
                row |= _limits("integrated_brier", window, model, confidence, 1.0)
                row |= _limits("null_integrated_brier", window, null, confidence, 1.0)
            rows.append(row)
            thin.append(window.thin)
        table = cls(rows)
        table._scored = scored
        table._sampled = sampled
        table._confidence = confidence
        blank = table.auc.isna()
        unpaired = blank & table.brier.notna() & (table.n_events > 0) & (table.n_controls > 0)
        warn_at(
            table[unpaired], "no fold has both a case and a control, so there is no AUC. Use fewer folds."
        )
        warn_at(
            table[blank & ~unpaired],
            "there are no events, or nobody is followed that long; some measures are missing.",
        )
        warn_at(
            table[~blank & np.array(thin)],
            f"censoring leaves fewer than {FEWEST_AT_END} subjects to speak for all who would get that far, "
            "so the AUC, Brier score and calibration slope have no intervals. Choose a shorter horizon.",
        )
        return table

    def _tables(self, make: Any) -> pd.DataFrame:
        return pd.concat(
            [pd.DataFrame(one.key | make(one, Window(one, self._sampled))) for one in self._scored],
            ignore_index=True,
        )

    @property
    def risks(self) -> pd.DataFrame:
        """Each subject's predicted risk, and the time and status (1 this event, 2 another) that followed.

        An event in an interval has a row for each piece of it, whose probability is the `share`.
        """
        names = ("risk", "time", "status", "share", "fold")
        return self._tables(lambda one, _: {"id": one.ids} | {name: getattr(one, name) for name in names})

    @property
    def roc(self) -> pd.DataFrame:
        """The sensitivity and specificity at each threshold of risk."""
        return self._tables(lambda _, window: window.roc())

    @property
    def calibration(self) -> pd.DataFrame:
        """Observed against mean predicted risk, in groups of predicted risk."""

        def bins(_: Scored, window: Window) -> dict[str, Any]:
            rows = [
                {
                    "n": count,
                    "predicted": predicted,
                    **_limits("observed", window, observed, self._confidence, 1.0),
                }
                for count, predicted, observed in window.bins()
            ]
            return {
                name: [row[name] for row in rows]
                for name in ("n", "predicted", "observed", "observed_low", "observed_high")
            }

        return self._tables(bins)

    def difference(self, other: "EvaluationTable") -> pd.DataFrame:
        """This model's AUC and Brier score less the other's, with intervals paired by subject.

        The integrated Brier score is compared too, if both have it.

        Parameters
        ----------
        other
            An evaluation of the same subjects, events, landmarks and horizons.
        """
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
            # Both are weighted as this one is, since other models' risks come with no weights.
            alike = theirs._replace(weights=mine.weights[own][np.argsort(its)])
            window, their_window = (Window(one, self._sampled) for one in (mine, alike))
            ours, others = _accuracy(mine, window), _accuracy(alike, their_window)
            for name in (name for name in ours if name in others):
                first, second = ours[name], others[name]
                gap = first.value - second.value
                error = window.error(first.influence - second.influence[its][np.argsort(own)])
                if not (first.supported and second.supported):
                    error = np.nan
                reach = critical_value(self._confidence) * error
                p_value = 2 * special.ndtr(-abs(gap) / error) if error else np.nan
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


def warn_at(rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        where = first_few(f"{row.landmark:g} + {row.horizon:g}" for row in rows.itertuples())
        warn(f"At landmark + horizon = {where} {problem}", DataWarning)


def _limits(name: str, window: Window, measure: Measure, confidence: float, top: float) -> dict[str, float]:
    """Symmetric on the logit scale for a proportion (`top` is one), and on the log scale for a ratio."""
    value = measure.value
    error = window.error(measure.influence)
    low = high = np.nan
    if measure.supported and value in (0, top) and measure.size > 0:
        # The influence is zero here. These are Clopper and Pearson's limits.
        least = ((1 - confidence) / 2) ** (1 / measure.size)
        low, high = (least, 1.0) if value else (0.0, 1 - least)
    if measure.supported and 0 < value < top:
        odds = value / (1 - value / top)
        stretch = np.exp(min(critical_value(confidence) * error / (value * (1 - value / top)), 100))
        low, high = (end / (1 + end / top) for end in (odds / stretch, odds * stretch))
    return _columns(name, value, error, low, high)


def _plain_limits(name: str, window: Window, measure: Measure, confidence: float) -> dict[str, float]:
    error = window.error(measure.influence) if measure.supported else np.nan
    reach = critical_value(confidence) * error
    return _columns(name, measure.value, error, measure.value - reach, measure.value + reach)


def _columns(name: str, value: float, error: float, low: float, high: float) -> dict[str, float]:
    return {
        name: value,
        f"{name}_se": np.nan if np.isnan(low) else error,
        f"{name}_low": low,
        f"{name}_high": high,
    }
