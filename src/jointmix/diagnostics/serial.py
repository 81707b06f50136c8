"""Which of a group's rows follow each other, for a check that their residuals are not correlated."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, added, run_starts
from jointmix.data.columns import as_labels
from jointmix.errors import spelled
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model
from jointmix.models.serial import serial_of
from jointmix.models.submodel import Submodel

CHECKS = {lag: f"serial correlation at lag {lag}" for lag in (1, 2, 3)}
# A covariate orders a group's rows unless more than this share of them tie with the one before.
_MOST_TIES = 0.05
_FEWEST_PAIRS = 10
# Of a uniform score, and more than that of any discrete one.
_SCORE_VARIANCE = 1 / 12


def _sorted(series: Array, positions: Array) -> tuple[Indices, Indices]:
    """The rows in order, and how many come before each of those in its series."""
    order = np.lexsort([positions, series])
    places = np.arange(len(order))
    return order, places - np.maximum.accumulate(places * run_starts(series[order]))


class Order(NamedTuple):
    """A level's groups, by a covariate. With neither, the rows have series of their own, or visit times."""

    level: str = ""
    covariate: str = ""
    lags: tuple[int, ...] = ()

    def keys(self, model: Model, index: int, chunk: Chunk) -> tuple[Array, Array]:
        """Each row's series and position."""
        records = chunk.responses[index]
        if self.level:
            groups = model.groups(chunk, index)[self.level]
            return groups.codes, as_labels(records.columns[self.covariate]).codes
        serial = serial_of(model.submodels[index], chunk, records)
        return (records.subject, records.time) if serial is None else (serial.series, serial.positions)

    def pairs(self, model: Model, index: int, chunk: Chunk) -> Iterator[tuple[str, Indices, Indices]]:
        """For each lag: its check, and the earlier and the later row of each pair."""
        order, n_before = _sorted(*self.keys(model, index, chunk))
        for lag in self.lags:
            later = np.flatnonzero(n_before >= lag)
            yield CHECKS[lag], order[later - lag], order[later]


def _candidates(model: Model, submodel: Submodel) -> list[Order]:
    """Inner levels first, and a covariate with a random slope before the others."""
    if model.hazards or submodel.residual:
        return [Order()]
    terms = submodel.spec.formula.random
    sloped = [key for term in terms for product in term.terms for one in product for key in one.variables]
    covariates = dict.fromkeys([*sloped, *submodel.mean.spec.variables])
    levels = reversed(model.levels) if model.nested else model.written_levels
    return [Order(level.name, covariate) for level in levels for covariate in covariates]


def _counts(model: Model, index: int, candidate: Order, chunk: Chunk) -> list[int]:
    """Of ties, and of the pairs at each lag."""
    series, positions = candidate.keys(model, index, chunk)
    order, n_before = _sorted(series, positions)
    n_ties = int((~run_starts(series[order], positions[order])).sum())
    return [n_ties, *(int((n_before >= lag).sum()) for lag in CHECKS)]


def _order_of(model: Model, index: int, study: Study) -> Order | None:
    for candidate in _candidates(model, model.submodels[index]):
        n_ties, *n_pairs = added(study.run(_counts, model, index, candidate))
        # With two rows a group, their correlation is that of a random intercept.
        enough = n_pairs[1 if model.levels else 0] >= _FEWEST_PAIRS
        if enough and (n_ties <= _MOST_TIES * n_pairs[0] or not candidate.level):
            lags = (lag for lag, count in zip(CHECKS, n_pairs, strict=True) if count >= _FEWEST_PAIRS)
            return candidate._replace(lags=tuple(lags))
    return None


def orders_of(model: Model, study: Study) -> list[Order | None]:
    """For each submodel; None if nothing puts its rows in order."""
    return [_order_of(model, index, study) for index in range(len(model.submodels))]


def _remedy(model: Model, submodel: Submodel, order: Order) -> str:
    """The argument that gives the residuals a correlation, or a freer one; empty if there is none."""
    if residual := submodel.spec.residual:
        free = residual.correlation.continuous or residual.structure == "us"
        return "" if free else f'residual="us{residual.text.removeprefix(residual.structure)}"'
    if not submodel.linear:
        return ""
    level = order.level or model.spec.id
    group = ":".join(map(spelled, model.spec.groupings.get(level, [level])))
    position = order.covariate or model.spec.time
    is_factor = any(
        "levels" in submodel.states.get(one.label, {})
        for one in submodel.spec.factors
        if position in one.variables
    )
    text = f"{'us' if is_factor and order.level else 'car1'}({spelled(position)} | {group})"
    others = {one.name: one.spec.residual.text for one in model.submodels if one.spec.residual}
    argument = others | {submodel.name: text} if submodel.spec.named else text
    return f"residual={json.dumps(argument, ensure_ascii=False)}"


def remedies(model: Model, orders: Sequence[Order | None]) -> dict[tuple[str, str], str]:
    """By check and part."""
    return {
        (check, submodel.spec.label): _remedy(model, submodel, order)
        for submodel, order in zip(model.submodels, orders, strict=False)
        if order
        for check in CHECKS.values()
    }


def slacks(model: Model) -> dict[tuple[str, str], float]:
    """By check and part, the most that fitting the mean takes from a sum of products.

    It gives two residuals minus their entry in the hat matrix, and those of one lag add up to at most its
    trace. That matters when each subject has a fixed effect, or a few long series have a flexible trend.
    """
    return {
        (check, submodel.spec.label): len(submodel.mean.coefficients) * _SCORE_VARIANCE
        for submodel in model.submodels
        for check in CHECKS.values()
    }
