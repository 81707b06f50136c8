"""Each baseline hazard, and its integral."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jointmix.arrays import Array, Indices, group_sums
from jointmix.data.columns import take
from jointmix.errors import FormulaError
from jointmix.inference.delta import Wald
from jointmix.inference.freedom import critical_values
from jointmix.models.estimates import Estimates
from jointmix.models.events.baselines import Baseline
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.hazard import EVERYONE
from jointmix.models.events.spells import clock_of
from jointmix.models.events.timeline import Intervals
from jointmix.prediction.curves.hazard_terms import HazardTerms, check_known, typed
from jointmix.prediction.curves.tables import Curves, at_values, clock_label, read_times

_POINTS = 100
_MOST_JUMPS = 1_000
# Of the follow-up: how far beyond a step the hazard is shown again.
_BESIDE = 1e-9


class _Line:
    """One stratum's log hazard, with the terms in time alone and those whose inputs `at` gives."""

    def __init__(
        self,
        estimates: Estimates,
        terms: HazardTerms,
        baseline: Baseline,
        indices: Indices,
        at: Mapping[str, Any],
    ) -> None:
        self._estimates = estimates
        self._terms = terms
        self._indices = indices
        self._at = typed(
            pd.DataFrame({key: [value] for name, value in at.items() if (key := terms.key_of(name))})
        )
        self._reset = terms.hazard.spec.reset
        self.baseline = baseline
        self.start = 0.0 if self._reset else estimates.model.origin

    def gradients(self, time: Array) -> Array:
        columns = take(self._at, np.zeros(len(time), dtype=int))
        if not self._reset:
            columns[self._estimates.model.spec.time] = time
        places = self._terms.places_within(columns)
        found = self._terms.gradients(places, columns, len(time), len(self._estimates.natural))
        found[:, self._indices] = self.baseline.basis(time)
        return found

    def default_times(self) -> Array:
        baseline, model = self.baseline, self._estimates.model
        if isinstance(baseline, Cox):
            places = np.linspace(0, len(baseline.times) - 1, min(len(baseline.times), _MOST_JUMPS))
            return np.union1d(np.array(baseline.times)[places.astype(int)], self.start)
        end = baseline.last or self.start + model.last_exit - model.origin
        steps = np.array(baseline.cuts if baseline.stepped else [])
        even = np.linspace(self.start, end, _POINTS + 1)[1:]
        return np.unique(np.concatenate([even, steps, steps + _BESIDE * (end - self.start)]))

    def log_integrals(self, times: Array) -> tuple[Array, Array, Array]:
        """With their gradients, and the variance that single jumps add."""
        baseline, estimates = self.baseline, self._estimates
        if isinstance(baseline, Cox):
            time, weight = np.array(baseline.times), np.array(baseline.jumps)
            rough = baseline.roughness(np.full(len(times), -np.inf), times)
        else:
            edges = np.unique(
                np.clip([self.start, *baseline.cuts, *self.default_times(), *times], self.start, times[-1])
            )
            each = np.arange(len(edges) - 1)
            clock = clock_of(estimates.model, 2, estimates.natural)
            clock = clock._replace(zero=0.0) if self._reset else clock
            _, _, time, weight = clock.nodes(Intervals(each, each, edges[:-1], edges[1:]), np.diff(edges))
            rough = np.zeros(len(times))
        gradients = self.gradients(time)
        rises = weight * np.exp(gradients @ estimates.natural)
        parts = np.column_stack([rises, rises[:, None] * gradients])
        sums = group_sums(parts, np.searchsorted(times, time), len(times) + 1).cumsum(axis=0)[:-1]
        return np.log(sums[:, 0]), sums[:, 1:] / np.maximum(sums[:, :1], 1e-300), rough


def _with_limits(
    estimates: Estimates, logs: Array, gradients: Array, variance: Any, confidence: float
) -> Array:
    wald = Wald.of(estimates, logs, gradients @ estimates.jacobian)
    reach = critical_values(confidence, wald.df) * np.sqrt(wald.errors**2 + variance)
    return np.where(logs == -np.inf, 0.0, np.exp([logs, logs - reach, logs + reach]))


def _table(estimates: Estimates, line: _Line, times: Any, confidence: float) -> pd.DataFrame:
    time = line.default_times() if times is None else read_times(times, line.start)
    hazards = np.full((3, len(time)), np.nan)
    if not line.baseline.has_jumps:
        gradients = line.gradients(time)
        hazards = _with_limits(estimates, gradients @ estimates.natural, gradients, 0.0, confidence)
    integrals = _with_limits(estimates, *line.log_integrals(time), confidence)
    names = ("time", "hazard", "ci_low", "ci_high", "cumulative_hazard", "cumulative_low", "cumulative_high")
    return pd.DataFrame(dict(zip(names, (time, *hazards, *integrals), strict=True)))


def baseline_table(
    estimates: Estimates, times: Any, at: Mapping[str, Any] | None, confidence: float
) -> pd.DataFrame:
    estimates = estimates.with_baseline_errors()
    hazards = estimates.model.hazards
    all_terms = [HazardTerms(hazard) for hazard in hazards]
    if at is not None and not (
        isinstance(at, Mapping) and all(one is not None and not is_list_like(one) for one in at.values())
    ):
        raise FormulaError("`at` must give one value for each of some covariates, as in {'age': 50}.")
    check_known(at or {}, all_terms)
    tables = []
    for hazard, terms in zip(hazards, all_terms, strict=True):
        for level, baseline in hazard.baselines.items():
            if baseline is not None:
                line = _Line(estimates, terms, baseline, hazard.baseline_indices[level], at or {})
                table = _table(estimates, line, times, confidence)
                table.insert(0, "stratum", level)
                table.insert(0, "event", hazard.name)
                tables.append(table)
    whole = pd.concat(tables, ignore_index=True)
    return whole if any(hazard.spec.strata for hazard in hazards) else whole.drop(columns="stratum")


def baseline_curves(
    estimates: Estimates, table: pd.DataFrame, cumulative: bool | None, at: Mapping[str, Any]
) -> Curves:
    """A Cox baseline has only an integral."""
    model = estimates.model
    if model.spec.has_jumps and cumulative is False:
        raise FormulaError("A Cox baseline has jumps, and no hazard between them. Pass cumulative=True.")
    resets = {one.name: "Time since the last event or move" for one in model.hazards if one.spec.reset}
    names = {one.spec.strata_label for one in model.hazards} - {""}
    lines = [f"{' or '.join(sorted(names))}_"] * bool(names)
    if names:
        table = table.assign(**{lines[0]: table.stratum.where(table.stratum != EVERYONE)})
    curves = Curves(
        table,
        "time",
        "hazard",
        lines,
        clock_label(model),
        f"Baseline hazard{at_values(at)}",
        "event",
        x_labels=resets,
    )
    if not (cumulative or model.spec.has_jumps):
        return curves
    return curves._replace(
        table=table.assign(ci_low=table.cumulative_low, ci_high=table.cumulative_high),
        y="cumulative_hazard",
        y_label=f"Cumulative baseline hazard{at_values(at)}",
        stepped=model.spec.has_jumps,
    )
