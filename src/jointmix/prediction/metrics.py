"""AUC, Brier score and calibration of predicted risks, weighted for censoring.

Subjects are at risk if their time is after the landmark. An event at the end of the window is in
it; someone censored there counts as event-free; and an event comes before a censoring at its time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.data.columns import as_labels

_MOST_BINS, _EVENTS_A_BIN = 10, 8


class Measure(NamedTuple):
    """An estimate, and how much each subject moves it per unit of weight."""

    value: float
    influence: Array
    #: For a mean: how many equal, uncensored subjects would give one as precise.
    size: float = np.nan


class Window:
    """Subjects at risk at a landmark, followed to `end`.

    `status` is 0 if censored, 1 for the event, 2 for another.
    """

    def __init__(
        self, time: Array, status: Array, end: float, weights: Array, sampled: bool, clusters: Array | None
    ) -> None:
        self.weights, self._sampled = weights, sampled
        self._clusters = None if clusters is None else as_labels(clusters).codes
        self.case = (status == 1) & (time <= end)
        self._censored = (status == 0) & (time < end)
        times, self._place = np.unique(np.minimum(time, end), return_inverse=True)
        lost = group_sums(weights * self._censored, self._place, len(times))
        self._at_risk = weights.sum() - np.cumsum(group_sums(weights, self._place, len(times))) + lost
        self._rate = np.divide(lost, self._at_risk, out=np.zeros(len(times)), where=lost > 0)
        uncensored = np.cumprod(np.append(1, 1 - self._rate[:-1]))[self._place]
        #: One over the probability of not being censored before the outcome is known.
        self.inverse = ~self._censored / uncensored
        #: Whether anyone's follow-up reaches the end, without which later events cannot be seen.
        self.covered = bool(
            (time >= end).any() or not self._censored[time == time.max(initial=-np.inf)].any()
        )

    def _measure(self, value: float, direct: Array) -> Measure:
        """`direct` holds the censoring weights fixed; the rest is from estimating them."""
        by_time = group_sums(direct * self.weights, self._place, len(self._rate))
        later = np.divide(
            by_time.sum() - np.cumsum(by_time),
            self._at_risk,
            out=np.zeros(len(by_time)),
            where=self._rate > 0,
        )
        expected = (
            np.cumsum(later * self._rate)[self._place] - (later * self._rate)[self._place] * ~self._censored
        )
        return Measure(value, direct + self._censored * later[self._place] - expected)

    def undefined(self) -> Measure:
        return Measure(np.nan, np.full(len(self.case), np.nan))

    def error(self, influence: Array) -> float:
        if self._clusters is not None:
            totals = np.bincount(self._clusters, self.weights * influence)
            return (
                float(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)))
                if len(totals) > 1
                else np.nan
            )
        count = len(influence) if self._sampled else self.weights.sum()
        return float(np.sqrt(self.weights ** (1 + self._sampled) @ influence**2 * count / max(count - 1, 1)))

    def mean(self, values: Array, among: Array | bool = True) -> Measure:
        """Of something that depends on the outcome."""
        share = self.inverse * among
        total = float(self.weights @ share)
        if total == 0 or not self.covered:
            return self.undefined()
        value = float(self.weights @ (share * values)) / total
        size = total**2 / float(self.weights ** (1 + self._sampled) @ share**2)
        return self._measure(value, share * (values - value) / total)._replace(size=size)

    def brier(self, risk: Array) -> Measure:
        return self.mean((self.case - risk) ** 2)

    def _by_risk(self, risk: Array) -> tuple[Array, Array, Array, Array]:
        """The distinct risks, each subject's place among them, and the cases and controls at each."""
        values, place = np.unique(risk, return_inverse=True)
        cases, controls = (
            group_sums(self.weights * self.inverse * which, place, len(values))
            for which in (self.case, ~self.case)
        )
        return values, place, cases, controls

    def auc(self, risk: Array) -> Measure:
        """Controls are all who have not had the event by the end, including those who had another."""
        _, place, cases, controls = self._by_risk(risk)
        if not (cases.any() and controls.any() and self.covered):
            return self.undefined()
        below = ((np.cumsum(controls) - controls / 2) / controls.sum())[place]
        above = (1 - (np.cumsum(cases) - cases / 2) / cases.sum())[place]
        value = float(self.weights @ (self.inverse * self.case * below)) / cases.sum()
        return self._measure(
            value,
            self.inverse
            * np.where(self.case, (below - value) / cases.sum(), (above - value) / controls.sum()),
        )

    def roc(self, risk: Array) -> dict[str, Array]:
        values, _, cases, controls = self._by_risk(risk)
        with np.errstate(invalid="ignore"):
            found, false = (np.cumsum(np.append(0, part[::-1])) / part.sum() for part in (cases, controls))
        return {"threshold": np.append(np.inf, values[::-1]), "sensitivity": found, "specificity": 1 - false}

    def observed_over_expected(self, risk: Array) -> Measure:
        observed, expected = self.mean(self.case * 1.0), float(self.weights @ risk)
        if not expected > 0:
            return self.undefined()
        total = self.weights.sum()
        value = observed.value * total / expected
        return Measure(value, (observed.influence * total - value * (risk - expected / total)) / expected)

    def bins(self, risk: Array) -> Iterator[tuple[int, float, Measure]]:
        """Groups by predicted risk: the number of subjects, their mean risk and their observed risk."""
        count = int(np.clip(self.case.sum() // _EVENTS_A_BIN, 3, _MOST_BINS))
        group = np.searchsorted(np.quantile(risk, np.arange(1, count) / count), risk) if len(risk) else risk
        for member in (group == one for one in np.unique(group)):
            yield (
                int(member.sum()),
                float(np.average(risk[member], weights=self.weights[member])),
                self.mean(self.case * 1.0, member),
            )
