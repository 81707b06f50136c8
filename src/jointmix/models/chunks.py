"""Chunks of subjects, and what is learned from all of them together."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from jointmix.arrays import Array, run_starts
from jointmix.data.columns import Column, Labels, concatenate
from jointmix.data.records import Records
from jointmix.data.table import Table, having
from jointmix.errors import DataError, check_choice, first_few
from jointmix.estimation.pool import Held, Pool
from jointmix.formula.design import Whose
from jointmix.formula.expression import Expression

# A chunk's size never depends on the number of threads, so neither does the order of any sum.
_ROWS_IN_CHUNK = 40_000
_ROWS_FOR_SUBJECT = 8
_MANY_CHUNKS = 100
_MOST_REPEATS = 10_000_000


def in_turn(n_classes: int, count: int) -> Labels:
    """What stands for the latent classes of some rows until they are given: each class in turn."""
    return Labels(np.arange(count) % n_classes, np.arange(1, n_classes + 1), "own")


def group_key(name: str) -> str:
    """Where a chunk keeps a grouping factor, which may also be a covariate."""
    return f"| {name}"


@dataclass(frozen=True)
class Chunk:
    """Some subjects (in a GLMM, outermost groups), with the rows of each response."""

    ids: Array
    weights: Array
    clusters: Labels | None
    responses: tuple[Records, ...]
    logical: frozenset[str] = field(default=frozenset(), kw_only=True)

    def take(self, subjects: Array | slice) -> Self:
        return replace(
            self,
            ids=self.ids[subjects],
            weights=self.weights[subjects],
            clusters=None if self.clusters is None else self.clusters[subjects],
            responses=tuple(records.take(subjects) for records in self.responses),
        )

    @cached_property
    def observed(self) -> dict[int, Any]:
        """By response, what a submodel last made of its rows, if they are few enough to keep."""
        return {}

    def whose(self, subject: Array) -> Whose:
        return lambda mask: f"id {first_few(self.ids[subject[mask]].reshape(-1))}"


def split(chunk: Chunk, whole_clusters: bool = False) -> list[Chunk]:
    """Chunks of about equal work. To keep `whole_clusters`, the subjects must be sorted by them."""
    work = np.cumsum(
        sum((records.counts for records in chunk.responses), np.full(len(chunk.ids), _ROWS_FOR_SUBJECT))
    )
    if len(work) == 0 or work[-1] <= _ROWS_IN_CHUNK:
        return [chunk] if len(work) else []
    # Larger chunks leave less of the time to Python, which threads cannot share.
    size = np.clip(work[-1] / _MANY_CHUNKS, _ROWS_IN_CHUNK, 2 * _ROWS_IN_CHUNK)
    part = (work - 1) * (2 * math.ceil(work[-1] / size / 2)) // work[-1]
    if whole_clusters and chunk.clusters is not None:
        part = part[np.searchsorted(chunk.clusters.codes, chunk.clusters.codes)]
    bounds = [*np.flatnonzero(run_starts(part)).tolist(), len(part)]
    return [chunk.take(slice(start, end)) for start, end in itertools.pairwise(bounds)]


def check_text(
    factors: Iterable[Expression], tables: Sequence[Table], supplied: Collection[str] = ()
) -> None:
    """Look for mistakes in the text columns of these factors, unless `C()` vouches for them."""
    for factor in factors:
        vouched = {key for part in factor.walk() if part.operation == "C" for key in part.variables}
        for key, variable in factor.variables.items():
            if key not in vouched and key not in supplied:
                table = having(variable.value, tables)[0]
                table.check_not_numbers(variable.value)
                table.check_spelling(variable.value)
        check_codes([part for one in factor.walk() if one.operation == "C" for part in one.arguments], tables)


def check_codes(factors: Iterable[Expression], tables: Sequence[Table]) -> None:
    """For expressions whose values serve as labels."""
    for factor in factors:
        if factor.operation == "column":
            having(factor.value, tables)[0].check_not_merged(factor.value)


def check_weights(name: str, weights: Column, ids: Array) -> Array:
    if isinstance(weights, Labels):
        raise DataError(f"The weights `{name}` must be numbers.")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise DataError(f"The weight `{name}` is missing, negative or infinite for id {first_few(ids[bad])}.")
    return weights.astype(float)


def _weight_summary(chunk: Chunk) -> tuple[int, float, float]:
    rows = sum(float(records.counts @ chunk.weights) for records in chunk.responses)
    return len(chunk.ids), float(chunk.weights.sum()), rows


def _scale_weights(scale: float, chunk: Chunk) -> Chunk:
    return replace(chunk, weights=chunk.weights * scale)


def _repeated(pick: Callable[[Any], tuple[Column, Array]], repeats: float, chunk: Chunk) -> Column:
    column, subject = pick(chunk)
    if not repeats:
        return column
    return column[np.repeat(np.arange(len(subject)), np.ceil(repeats * chunk.weights[subject]).astype(int))]


def _column(pick: Callable[[Any], Records], name: str, chunk: Chunk) -> tuple[Column, Array]:
    records = pick(chunk)
    return records.columns[name], records.subject


def _is_text(pick: Callable[[Any], Records], name: str, chunk: Chunk) -> bool:
    return isinstance(pick(chunk).columns[name], Labels)


def response_records(index: int, chunk: Chunk) -> Records:
    return chunk.responses[index]


@dataclass(frozen=True)
class Study:
    """All the chunks of a fit, wherever the pool keeps them."""

    pool: Pool
    chunks: Sequence[Held]
    #: None, `frequency` or `sampling`.
    weight_type: str | None = None
    #: How often a row counts in knots and centring, per unit of weight; zero for once.
    repeats: float = 0.0

    def weighted(self, name: str | None, weight_type: str | None) -> "Study":
        if weight_type is not None:
            check_choice("weight_type", weight_type, ("frequency", "sampling"))
        if name is None:
            if weight_type is not None:
                raise DataError("`weight_type` was given without `weights`.")
            return self
        if weight_type is None:
            raise DataError(
                f"The weights `{name}` need a `weight_type`, because the standard errors depend on it. Pass "
                "weight_type='sampling' for survey or inverse-probability weights, even if they are whole "
                "numbers; or weight_type='frequency' if each counts that many identical subjects, all of "
                "whom were observed."
            )
        counts, totals, rows = zip(*self.run(_weight_summary), strict=True)
        if weight_type == "sampling":
            # With a mean of one, nothing depends on the scale of the weights.
            scaled = self.pool.keep(partial(_scale_weights, sum(counts) / sum(totals)), self.chunks)
            return Study(self.pool, scaled, weight_type)
        return Study(self.pool, self.chunks, "frequency", min(1.0, _MOST_REPEATS / max(sum(rows), 1)))

    @cached_property
    def design_effect(self) -> float:
        """By how much sampling weights inflate the variance of a sum."""
        if self.weight_type != "sampling":
            return 1.0
        return float(np.mean(np.concatenate(self.run(attrgetter("weights"))) ** 2))

    @cached_property
    def logical(self) -> frozenset[str]:
        return frozenset().union(*self.run(attrgetter("logical")))

    def run(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """function(*arguments, chunk) for each chunk."""
        return self.pool.run(partial(function, *arguments), self.chunks)

    def map(self, function: Callable[..., Any], *arguments: Any) -> "Study":
        return replace(self, chunks=self.pool.keep(partial(function, *arguments), self.chunks))

    def gather(self, pick: Callable[[Any], tuple[Column, Array]]) -> Column:
        """One column from every chunk; `pick` gives it with each row's subject."""
        return concatenate(self.run(_repeated, pick, self.repeats))


@dataclass(frozen=True)
class StudySample:
    """The rows that `pick` takes from each chunk, as a sample to freeze a design on."""

    study: Study
    pick: Callable[[Any], Records]

    def __getitem__(self, name: str) -> Column:
        return self.study.gather(partial(_column, self.pick, name))

    def is_text(self, name: str) -> bool:
        return any(self.study.run(_is_text, self.pick, name))

    def is_logical(self, name: str) -> bool:
        return name in self.study.logical
