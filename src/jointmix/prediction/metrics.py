"""AUC, Brier score and calibration of predicted risks, weighted for censoring.

Subjects are at risk if their time is after the landmark. An event at the end of the window is in
it; someone censored there counts as event-free; and an event comes before a censoring at its time.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, group_sums, run_starts
from jointmix.data.columns import as_labels

CENSORED = 0
EVENT = 1
OTHER_EVENT = 2
_MOST_BINS = 10
_EVENTS_A_BIN = 8
# With fewer than these, 95% intervals cover less than about 93% of the time in simulations: the cases
# or controls, and those who reach the end if censoring makes anyone stand for more than two.
FEWEST_COMPARED = 10
FEWEST_AT_END = 20
_HEAVY_WEIGHT = 2.0


class Scored(NamedTuple):
    """The subjects at risk at one landmark, with their predicted risks of one event and what happened.

    An event that is known only to an interval has consecutive rows, each with a possible time and its
    probability, the `share`. Risks of one `fold` come from one fit.
    """

    event: str
    landmark: float
    horizon: float
    ids: Array
    risk: Array
    time: Array
    status: Array
    weights: Array
    share: Array
    #: Whether a row is its subject's first.
    first: Array
    fold: Array
    clusters: Array | None = None
    #: For the integrated Brier score: each row's risks at the `PATH_SHARES` of the horizon.
    path: Array | None = None

    @property
    def rows(self) -> dict[str, Array]:
        """The fields that have a value for each row."""
        return {name: value for name, value in self._asdict().items() if isinstance(value, np.ndarray)}

    def with_rows(self, rows: dict[str, Any]) -> "Scored":
        return self._replace(**rows)

    def take(self, which: Array) -> "Scored":
        return self.with_rows({name: value[which] for name, value in self.rows.items()})

    @property
    def key(self) -> dict[str, Any]:
        return {"event": self.event, "landmark": self.landmark, "horizon": self.horizon}


class Measure(NamedTuple):
    """An estimate, and how much each row moves it per unit of its subject's weight."""

    value: float
    influence: Array
    #: For a mean: how many equal, uncensored subjects would give one as precise.
    size: float = np.nan
    #: Whether there are enough subjects behind it for an interval.
    supported: bool = True


class Moment(NamedTuple):
    """The rows of a window, as if it ended sooner."""

    case: Array
    inverse: Array
    #: Among the window's times, that by which each row's outcome is known.
    place: Array


class Window:
    """The subjects, followed from the landmark to the horizon. `sampled` is for sampling weights."""

    def __init__(self, scored: Scored, sampled: bool) -> None:
        time = scored.time
        status = scored.status
        end = scored.landmark + scored.horizon
        self._scored = scored
        self.risk = scored.risk
        self.share = scored.share
        self.weights = weights = scored.weights * scored.share
        self.sampled = sampled
        self._subject = np.cumsum(scored.first) - 1
        self._subject_weights = scored.weights[scored.first]
        self._clusters = None if scored.clusters is None else as_labels(scored.clusters[scored.first]).codes
        self.folds = [np.flatnonzero(scored.fold == fold) for fold in np.unique(scored.fold)]
        self.case = (status == EVENT) & (time <= end)
        self._censored = (status == CENSORED) & (time < end)
        self.control = ~self.case & ~self._censored
        times, self._place = np.unique(np.minimum(time, end), return_inverse=True)
        lost = group_sums(weights * self._censored, self._place, len(times))
        self._at_risk = weights.sum() - np.cumsum(group_sums(weights, self._place, len(times))) + lost
        self._rate = np.divide(lost, self._at_risk, out=np.zeros(len(times)), where=lost > 0)
        self._times = times
        self._uncensored = np.cumprod(np.append(1, 1 - self._rate[:-1]))
        #: One over the probability of not being censored before the outcome is known.
        self.inverse = ~self._censored / self._uncensored[self._place]
        heavy = self.inverse.max(initial=1) > _HEAVY_WEIGHT
        all_ended = not heavy and not self._censored[time == time.max(initial=-np.inf)].any()
        #: Whether anyone's follow-up reaches the end, without which later events cannot be seen.
        self.covered = bool((time >= end).any() or all_ended)
        #: Whether censoring leaves so few at the end that they cannot speak for those whom they stand for.
        self.thin = bool(heavy and self.known(self.control & (time >= end)) < FEWEST_AT_END)

    def count(self, which: Array | bool = True) -> int:
        """Of subjects, unweighted. One whose event is in an interval counts in part."""
        return round(float(np.sum(self.share * which)))

    def _size(self, values: Array) -> float:
        """How many equal subjects are worth these, when their weights are multiplied by `values`."""
        squares = float(self.weights @ (values**2 * self._subject_weights[self._subject] ** self.sampled))
        return float(self.weights @ values) ** 2 / squares if squares else 0.0

    def known(self, which: Array) -> int:
        """How many equal, uncensored subjects are worth these."""
        return round(self._size(self.inverse * which))

    def _by_time(self, direct: Array, place: Array) -> Array:
        return group_sums(direct * self.weights, place, len(self._times))

    def measure(self, value: float, direct: Array, by_time: Array | None = None) -> Measure:
        """`direct` holds the censoring weights fixed; the rest is from estimating them.

        `by_time` has its weighted sums by when they become known, if that is not as each row ends.
        """
        by_time = self._by_time(direct, self._place) if by_time is None else by_time
        later = np.divide(
            by_time.sum() - np.cumsum(by_time),
            self._at_risk,
            out=np.zeros(len(by_time)),
            where=self._rate > 0,
        )
        expected = (
            np.cumsum(later * self._rate)[self._place] - (later * self._rate)[self._place] * ~self._censored
        )
        influence = direct + self._censored * later[self._place] - expected
        return Measure(value, self.share * influence, supported=not self.thin)

    def undefined(self) -> Measure:
        return Measure(np.nan, np.full(len(self.case), np.nan))

    def error(self, influence: Array) -> float:
        weights = self._subject_weights
        influence = group_sums(influence, self._subject, len(weights))
        if self._clusters is not None:
            totals = np.bincount(self._clusters, weights * influence)
            return (
                float(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)))
                if len(totals) > 1
                else np.nan
            )
        count = len(influence) if self.sampled else weights.sum()
        return float(np.sqrt(weights ** (1 + self.sampled) @ influence**2 * count / max(count - 1, 1)))

    def mean(self, values: Array, among: Array | bool = True) -> Measure:
        """Of something that depends on the outcome."""
        counted = self.inverse * among
        total = float(self.weights @ counted)
        if total == 0 or not self.covered:
            return self.undefined()
        value = float(self.weights @ (counted * values)) / total
        return self.measure(value, counted * (values - value) / total)._replace(size=self._size(counted))

    def part_way(self, share: float) -> Moment:
        """At this share of the horizon."""
        end = self._scored.landmark + share * self._scored.horizon
        last = np.searchsorted(self._times, end)
        place = np.minimum(self._place, last)
        lost = self._censored & (self._place < last)
        return Moment(self.case & (self._scored.time <= end), ~lost / self._uncensored[place], place)

    def mean_over(self, outcomes: Iterable[tuple[Moment, Array]]) -> Measure:
        """The average of the means of these values, each of which depends on the outcome at its moment."""
        if not (self.weights.any() and self.covered):
            return self.undefined()
        means = []
        direct = np.zeros(len(self.weights))
        by_time = np.zeros(len(self._times))
        for moment, values in outcomes:
            counted = moment.inverse / (self.weights @ moment.inverse)
            means.append(self.weights @ (counted * values))
            own = counted * (values - means[-1])
            direct += own
            by_time += self._by_time(own, moment.place)
        return self.measure(float(np.mean(means)), direct / len(means), by_time / len(means))

    def brier(self) -> Measure:
        return self.mean((self.case - self.risk) ** 2)

    def _by_risk(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """These rows' distinct risks, each row's place among them, and the cases and controls at each."""
        values, place = np.unique(self.risk[rows], return_inverse=True)
        cases, controls = (
            group_sums((self.weights[rows] * self.inverse[rows]) * which[rows], place, len(values))
            for which in (self.case, self.control)
        )
        return values, place, cases, controls

    def auc(self) -> Measure:
        """Controls are all who have not had the event by the end, including those who had another.

        Cases meet the controls of their own fold only. A fit that lacked a fold's many events gives that
        fold low risks, so pairs across folds are biased.
        """
        # For each row: the weight of those whom it is compared with, and of those ranked rightly against it.
        met, right = np.zeros((2, len(self.risk)))
        for rows in self.folds:
            _, place, cases, controls = self._by_risk(rows)
            below = np.cumsum(controls) - controls / 2
            above = cases.sum() - np.cumsum(cases) + cases / 2
            met[rows] = np.where(self.case[rows], controls.sum(), cases.sum())
            right[rows] = np.where(self.case[rows], below[place], above[place])
        case_weights = self.weights * self.inverse * self.case
        pairs = float(case_weights @ met)
        if not (pairs > 0 and self.covered):
            return self.undefined()
        # Rounding error must not pass for a ranking that is short of perfect.
        value = round(float(case_weights @ right) / pairs, 12)
        fewest = min(self.known(self.case * met), self.known(self.control * met))
        measure = self.measure(value, self.inverse * (right - value * met) / pairs)
        return measure._replace(supported=measure.supported and fewest >= FEWEST_COMPARED)

    def roc(self) -> dict[str, Array]:
        """The folds' curves are averaged where they flag equally many, so that the area is the AUC."""
        curves = []
        pairs = []
        for values, _, cases, controls in map(self._by_risk, self.folds):
            if cases.any() and controls.any():
                found, false = (
                    np.cumsum(np.append(0, part[::-1])) / part.sum() for part in (cases, controls)
                )
                known = np.append(True, (cases + controls)[::-1] > 0)
                curves.append(np.array([found + false, np.append(values[-1], values[::-1]), found])[:, known])
                pairs.append(cases.sum() * controls.sum())
        if not curves:
            return dict.fromkeys(("threshold", "sensitivity", "specificity"), np.array([np.nan]))
        flagged = np.unique(np.concatenate([curve[0] for curve in curves]))
        threshold, sensitivity = np.average(
            [[np.interp(flagged, own, part) for part in parts] for own, *parts in curves],
            axis=0,
            weights=np.divide(pairs, sum(pairs)),
        )
        threshold[0] = np.inf
        specificity = np.clip(1 - flagged + sensitivity, 0, 1)
        return {"threshold": threshold, "sensitivity": sensitivity, "specificity": specificity}

    def observed_over_expected(self) -> Measure:
        observed = self.mean(self.case * 1.0)
        expected = float(self.weights @ self.risk)
        if not expected > 0:
            return self.undefined()
        total = self.weights.sum()
        value = observed.value * total / expected
        of_expected = self.share * (self.risk - expected / total)
        influence = (observed.influence * total - value * of_expected) / expected
        return Measure(value, influence)

    def bins(self) -> Iterator[tuple[int, float, Measure]]:
        """Groups by predicted risk within each fold: their number, mean risk and observed risk."""
        count = int(np.clip(self.count(self.case) // _EVENTS_A_BIN, 3, _MOST_BINS))
        group = np.empty(len(self.risk), dtype=int)
        for rows in self.folds:
            risk, subject = self.risk[rows], self._subject[rows]
            cuts = np.quantile(risk[run_starts(subject)], np.arange(1, count) / count)
            group[rows] = np.searchsorted(cuts, risk)
        for member in (group == one for one in np.unique(group)):
            yield (
                self.count(member),
                float(np.average(self.risk[member], weights=self.weights[member])),
                self.mean(self.case * 1.0, member),
            )
