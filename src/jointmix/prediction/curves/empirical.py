"""The estimators of Kaplan and Meier, and of Aalen and Johansen."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Indices, group_sums
from jointmix.inference.freedom import critical_value
from jointmix.models.events.episodes import NO_EVENT
from jointmix.models.events.graph import Graph


class Stays(NamedTuple):
    """Stretches at risk, each in one state, which may end in an event."""

    start: Array
    stop: Array
    state: Indices
    cause: Indices
    weight: Array

    def take(self, which: Array) -> "Stays":
        return Stays(*(part[which] for part in self))


def _running_products(matrices: Array) -> Array:
    """By doubling, in place."""
    reach = 1
    while reach < len(matrices):
        matrices[reach:] = matrices[:-reach] @ matrices[reach:]
        reach *= 2
    return matrices


def probability_limits(risks: Array, variances: Array, confidence: float) -> Array:
    """On the scale of log(-log(1 - risk))."""
    with np.errstate(all="ignore"):
        intensity = -np.log1p(-np.minimum(risks, 1))
        reach = critical_value(confidence) * np.sqrt(np.maximum(variances, 0)) / ((1 - risks) * intensity)
        return np.where(risks > 0, -np.expm1(-intensity * np.exp([-reach, reach])), 0.0)


class Empirical:
    """At the start, with these shares of the states, and just after each event."""

    def __init__(self, graph: Graph, stays: Stays, start: float, shares: Array) -> None:
        n_states, n_causes = len(graph.states), len(graph.leaves)
        ended = stays.take(stays.cause != NO_EVENT)
        times, place = np.unique(ended.stop, return_inverse=True)
        self._events = group_sums(
            ended.weight, place * n_causes + ended.cause, len(times) * n_causes
        ).reshape(-1, n_causes)

        def reaching(ends: Array) -> Array:
            places = np.searchsorted(times, ends, "right") * n_states + stays.state
            sums = group_sums(stays.weight, places, (len(times) + 1) * n_states).reshape(-1, n_states)
            return np.asarray(sums[::-1].cumsum(axis=0)[-2::-1])

        # An event at the very start of a stay counts its subject as at risk.
        at_risk = reaching(stays.stop) - reaching(np.minimum(stays.start, np.nextafter(stays.stop, -np.inf)))
        self._at_risk = np.maximum(at_risk[:, graph.leaves], self._events)
        rates = np.divide(
            self._events, self._at_risk, out=np.zeros_like(self._events), where=self._events > 0
        )
        moves = np.tile(np.eye(n_states), (len(times), 1, 1))
        for rate, left, entered in zip(rates.T, graph.leaves, graph.enters, strict=True):
            moves[:, left, entered] += rate
            moves[:, left, left] -= rate
        self.time = np.append(start, times)
        #: (times, states) and (times, causes).
        self.states = np.clip(np.vstack([shares, shares @ _running_products(moves)]), 0, 1)
        self.counts = np.vstack([np.zeros(n_causes), (self.states[:-1, graph.leaves] * rates).cumsum(axis=0)])

    def risk_limits(self, causes: Indices, confidence: float) -> Array:
        """(2, times), for any of these causes, where every event ends follow-up. Greenwood's, for all."""
        risk = self.counts[:, causes].sum(axis=1)
        at_risk = self._at_risk[:, 0]
        own, total = self._events[:, causes].sum(axis=1), self._events.sum(axis=1)
        alive = self.states[:-1, 0]
        left = at_risk * (at_risk - total)
        of_any = np.divide(total, left, out=np.zeros(len(left)), where=left > 1e-9 * at_risk**2)
        shared = alive * own / at_risk**2

        def summed(terms: Array) -> Array:
            return np.append(0, terms.cumsum())

        then = risk[1:]
        variances = (
            risk**2 * summed(of_any)
            - 2 * risk * summed(then * of_any + shared)
            + summed(then**2 * of_any + 2 * then * shared + alive * shared * (1 - own / at_risk))
        )
        return probability_limits(risk, variances, confidence)


def kaplan_meier(time: Array, happened: Array) -> pd.DataFrame:
    """From time zero."""
    zeros = np.zeros(len(time), dtype=int)
    stays = Stays(np.zeros(len(time)), time, zeros, np.where(happened, 0, NO_EVENT), np.ones(len(time)))
    curve = Empirical(Graph.of([("at risk", "event")]), stays, 0.0, np.array([1.0, 0.0]))
    high, low = 1 - curve.risk_limits(np.array([0]), 0.95)
    return pd.DataFrame({"time": curve.time, "observed": curve.states[:, 0], "ci_low": low, "ci_high": high})
