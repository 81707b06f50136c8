"""The model's survival, incidence or states in each group, beside the curve from the data alone.

Both follow those who are at risk at each time, so late entry and covariates that change part them no more
than chance does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Indices, group_sums
from jointmix.errors import FormulaError
from jointmix.inference.freedom import critical_value
from jointmix.inference.training import Training
from jointmix.likelihood.kernels.flows import Integrals
from jointmix.models.chunks import Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.episodes import by_episode, states_of
from jointmix.models.events.graph import Graph
from jointmix.models.model import Model
from jointmix.models.spec import LATENT
from jointmix.prediction.curves.empirical import Empirical, Stays
from jointmix.prediction.curves.groups import Group, groups_of
from jointmix.prediction.curves.prospects import Kind, Levels, expected_ahead, kind_of, unseen
from jointmix.prediction.curves.stand_ins import StandIns, chunk_bounds, fetched
from jointmix.prediction.curves.tables import Curves, clock_label, graded, labelled, read_times
from jointmix.prediction.futures import Ahead
from jointmix.prediction.inspections import placed_events

_OBSERVED = "observed"
_STEPS = 40
_STAND_INS = 512
# What entering at the two ends of follow-up is worth, in log hazard.
_SPAN_OF_ENTRIES = 4.0


def _entries(cohort: Cohort) -> Array:
    return cohort.outcomes.entry


def first_time(model: Model, study: Study, start: float | None) -> float:
    """By default the first entry."""
    if start is None:
        return max(model.origin, float(min(one.min() for one in study.run(_entries))))
    if not (isinstance(start, int | float | np.number) and model.origin <= start < model.last_exit):
        raise FormulaError(
            f"`start` must be a time from {model.origin:g} to before the last exit, {model.last_exit:g}."
        )
    return float(start)


def _stays(model: Model, natural: Array, cohort: Cohort) -> tuple[Array, ...]:
    """With their subjects first."""
    episodes = cohort.episodes
    start, _, stop, cause = by_episode(episodes)
    stop = stop.copy()
    stop[episodes.bounds[1:] - 1] = placed_events(model, natural, cohort)
    return episodes.subject, start, stop, states_of(episodes), cause, cohort.weights[episodes.subject]


def _gathered_stays(group: Group) -> tuple[Indices, Stays]:
    parts = group.study.run(_stays, group.estimates.model, group.estimates.natural)
    subject = np.concatenate(
        [one[0] + first for one, first in zip(parts, chunk_bounds(group.study), strict=False)]
    )
    return subject, Stays(*map(np.concatenate, list(zip(*parts, strict=True))[1:]))


def _features(model: Model, natural: Array, start: float, cohort: Cohort) -> tuple[Array, Array, Array]:
    """With the weights and entries."""
    features = Levels(model, natural, start, model.last_exit, cohort).features(natural)
    entry = cohort.outcomes.entry
    if model.spec.has_history or (model.spec.links_effects and not model.spec.from_origin):
        features = np.column_stack([features, _SPAN_OF_ENTRIES * entry / (model.last_exit - start)])
    return features, cohort.weights, entry


def _exposures(stays: Stays, key: Indices, n_keys: int, grid: Array) -> Array:
    """(keys, steps): the weighted time at risk."""

    def time_before(ends: Array) -> Array:
        places = key * (len(grid) + 1) + np.searchsorted(grid, ends)
        weight, moment = (
            group_sums(part, places, n_keys * (len(grid) + 1)).reshape(n_keys, -1).cumsum(axis=1)[:, :-1]
            for part in (stays.weight, stays.weight * ends)
        )
        return np.asarray(weight * grid - moment)

    found = np.diff(time_before(stays.start) - time_before(stays.stop))
    # Rounding must not put anyone at risk.
    return np.where(found > 1e-9 * np.abs(grid).max() * stays.weight.mean(), found, 0.0)


def _states_and_events(ahead: Ahead) -> Array:
    return np.concatenate([ahead.states(), ahead.events()], axis=-1)


def _rates(graph: Graph, ahead: Array, times: Array) -> Array:
    """Each cause's, among those in the state that it leaves: (subjects, causes, steps)."""
    occupied, counts = ahead[:, graph.leaves], ahead[:, len(graph.states) :]
    before, after = occupied[..., :-1], occupied[..., 1:]
    with np.errstate(all="ignore"):
        falls = np.log(before / after)
        mean = np.where((falls > 1e-6) & (after > 0), (before - after) / falls, (before + after) / 2)
        exposure = mean * np.diff(times)[:, None]
        return np.where(exposure > 0, np.diff(counts) / exposure, 0.0)


def _fitted_hazards(group: Group, subject: Indices, stays: Stays, grid: Array, most: int) -> Array:
    """(steps, causes): their integrals, averaged over those at risk."""
    model, natural = group.estimates.model, group.estimates.natural
    graph = model.spec.graph
    features, weights, entry = map(
        np.concatenate, zip(*group.study.run(_features, model, natural, grid[0]), strict=True)
    )
    cell, chosen, _ = StandIns.of(features, weights, most)
    # A stand-in needs a rate whenever one of its cell is at risk.
    earliest = np.full(len(chosen), np.inf)
    np.minimum.at(earliest, cell, np.maximum(entry, model.origin))
    cohort = unseen(fetched(group.study, chosen), earliest)
    ahead = expected_ahead(model, natural, cohort, grid, _states_and_events)
    rates = _rates(graph, ahead, np.maximum(grid, earliest[:, None]))
    n_states = len(graph.states)
    exposures = _exposures(stays, cell[subject] * n_states + stays.state, len(chosen) * n_states, grid)
    exposures = exposures.reshape(len(chosen), n_states, -1)[:, graph.leaves]
    means = (exposures * rates).sum(axis=0) / np.maximum(exposures.sum(axis=0), 1e-300)
    return np.ascontiguousarray((means * np.diff(grid)).T)


def _fitted(graph: Graph, kind: Kind, hazards: Array, shares: Array) -> Array:
    """(times, parts), from these shares of the states."""
    present = np.vstack([np.zeros(hazards.shape[1]), hazards])[None]
    none = np.zeros((0, 0, 0))
    integrals, restarts = Integrals(present, none, none), np.zeros(hazards.shape[1], dtype=bool)
    by_state = [
        share * kind.measure(Ahead(graph, restarts, integrals, state, np.arange(len(hazards) + 1)))[0]
        for state, share in enumerate(shares)
    ]
    return np.asarray(np.sum(by_state, axis=0))


def _observed(graph: Graph, kind: Kind, curve: Empirical, confidence: float | None) -> dict[str, Array]:
    """Its values and limits, each (times, parts)."""
    if kind.column == "survival":
        values, causes = curve.states @ ~graph.absorbing[:, None], [np.arange(len(graph.leaves))]
    elif kind.column == "probability":
        values, causes = curve.states, []
    else:
        values, causes = curve.counts, list(np.arange(len(graph.leaves))[:, None])
    limits = np.full((2, *values.shape), np.nan)
    if confidence is not None and causes:
        limits = np.stack([curve.risk_limits(own, confidence) for own in causes], axis=-1)
    low, high = 1 - limits[::-1] if kind.column == "survival" else limits
    return {_OBSERVED: values, "ci_low": low, "ci_high": high}


def _long(group: Group, kind: Kind, time: Array, columns: dict[str, Array]) -> pd.DataFrame:
    names = {kind.label: np.repeat(kind.names, len(time))} if kind.label else {}
    values = {name: column.T.ravel() for name, column in columns.items()}
    return labelled(group.labels, pd.DataFrame(names | {"time": np.tile(time, len(kind.names))} | values))


class Comparison(NamedTuple):
    #: The table, on a grid; and the data's curves at each of their steps, as `observed`.
    fitted: Curves
    steps: pd.DataFrame
    estimator: str


def _of_group(
    group: Group, kind: Kind, start: float, times: Array | None, confidence: float | None, most: int
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Its rows of the table and of the steps, unless nobody in it is at risk after the start."""
    model = group.estimates.model
    graph = model.spec.graph
    subject, stays = _gathered_stays(group)
    later = (stays.stop > start) | (stays.start >= start)
    if not later.any():
        return None
    subject, stays = subject[later], stays.take(later)
    first = stays.start <= max(start, stays.start.min())
    shares = group_sums(stays.weight[first], stays.state[first], len(graph.states))
    shares /= shares.sum()
    last = stays.stop.max()
    grid = graded(start, model.last_exit, _STEPS)
    wanted = np.append(grid[grid < last], last) if times is None else times
    grid = np.union1d(grid, np.minimum(wanted, last))
    fitted = _fitted(graph, kind, _fitted_hazards(group, subject, stays, grid, most), shares)
    curve = Empirical(graph, stays, start, shares)
    observed = _observed(graph, kind, curve, confidence)
    latest = np.searchsorted(curve.time, wanted, "right") - 1
    columns = {"fitted": fitted[np.searchsorted(grid, np.minimum(wanted, last))]}
    columns |= {name: values[latest] for name, values in observed.items()}
    followed = {name: np.where(wanted[:, None] > last, np.nan, values) for name, values in columns.items()}
    steps = {name: np.vstack([values, values[-1]]) for name, values in observed.items()}
    return _long(group, kind, wanted, followed), _long(group, kind, np.append(curve.time, last), steps)


def beside_the_data(
    training: Training, by: Sequence[str], kind_name: str, times: Any, start: float | None, confidence: float
) -> Comparison:
    model = training.estimates.model
    kind = kind_of(model, kind_name)
    critical_value(confidence)
    if kind_name == "risk" and model.spec.has_history:
        raise FormulaError(
            "With `recurrent` or `state`, pass kind='states' or 'events'. `standardise` gives risks too."
        )
    start = first_time(model, training.study, start)
    wanted = None if times is None else read_times(times, start)
    groups = groups_of(training, by)
    # The usual variances hold for one event each of independent, equal subjects, in groups that are known.
    spec = model.spec
    unequal = spec.cluster or spec.centre or training.study.weight_type == "sampling"
    level = None if spec.has_history or unequal or (model.classes and LATENT in by) else confidence
    most = _STAND_INS // min(len(groups), 4)
    found = filter(None, (_of_group(group, kind, start, wanted, level, most) for group in groups))
    table, steps = (pd.concat(parts, ignore_index=True) for parts in zip(*found, strict=True))
    estimator = "kaplan_meier" if kind_name == "survival" and not model.spec.state else "aalen_johansen"
    table = table.rename(columns={_OBSERVED: estimator})
    lines = list(table.columns[: len(by)])
    curves = Curves(table, "time", "fitted", lines, clock_label(model), kind.words, kind.label)
    return Comparison(curves, steps, estimator.replace("_", "-").title())
