"""Latent classes: the chance of each before a subject's outcomes are seen, and a chunk in given ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.data.columns import Labels, take
from jointmix.data.records import Records, per_subject
from jointmix.errors import DataError, first_few
from jointmix.estimation.rungs import settle
from jointmix.formula.functions import FactorState
from jointmix.likelihood.block import Block
from jointmix.likelihood.classes import ClassBlock, log_priors
from jointmix.likelihood.parameters import Group, Slots
from jointmix.likelihood.scaling import scaling_of, triangle_of
from jointmix.models.chunks import Chunk, Study, group_key, in_turn
from jointmix.models.events.cohort import Cohort
from jointmix.models.grouping import GroupedRows
from jointmix.models.predictor import MEMBERSHIP, Predictor
from jointmix.models.quantities import Quantity, linear
from jointmix.models.spec import LATENT, Spec

# The error allowed in the log of one integral.
_THRESHOLD = 1e-5

SomeChunk = TypeVar("SomeChunk", bound=Chunk)


def class_name(code: int) -> str:
    return f"class {code + 1}"


def in_classes(count: int, codes: Indices | int, chunk: SomeChunk) -> SomeChunk:
    """With each subject in the class of their code, out of `count`."""
    labels = replace(in_turn(count, 0), codes=np.broadcast_to(codes, len(chunk.ids)).copy())
    responses = tuple(
        replace(records, columns={**records.columns, LATENT: labels[records.subject]})
        for records in chunk.responses
    )
    if not isinstance(chunk, Cohort):
        return replace(chunk, responses=responses)
    return replace(chunk, responses=responses).with_constants({LATENT: labels})


def in_every_class(count: int, chunk: SomeChunk) -> SomeChunk:
    """With a copy of each subject in each class."""
    subjects, codes = np.divmod(np.arange(count * len(chunk.ids)), count)
    copies = in_classes(count, codes, chunk.take(subjects))
    if not isinstance(copies, GroupedRows) or copies.factor is None:
        return copies
    # Each copy is a series of its own.
    (records,) = copies.responses
    own = {group_key(copies.factor): Labels(records.subject, copies.ids)}
    return replace(copies, responses=(replace(records, columns={**records.columns, **own}),))


def drawn_classes(probabilities: Array, rng: np.random.Generator) -> Indices:
    draws = rng.random((len(probabilities), 1))
    return np.asarray((probabilities.cumsum(axis=1)[:, :-1] < draws).sum(axis=1))


def probabilities_from(block: Block, natural: Array, log_concave: bool) -> Callable[[Array], Array]:
    """For a block outside a fit: from natural parameters near these to (contributions, classes)."""
    assert isinstance(block, ClassBlock)
    scheme, state = settle(block, natural, log_concave, _THRESHOLD)
    return partial(block.probabilities, scheme=scheme, state=state)


def members(spec: Spec, chunk: Chunk) -> Records:
    """A row for each subject, with the covariates of `membership`."""
    keys = [key for one in spec.of_membership for key in one.variables]
    everyone = np.arange(len(chunk.ids))
    if isinstance(chunk, Cohort):
        columns = {key: chunk.marker_covariates.constants[key] for key in keys}
        return Records.of(everyone, len(everyone), np.zeros(len(everyone)), columns, everyone)
    (records,) = chunk.responses
    for key in keys:
        if len(differing := per_subject(records.columns[key], records.subject, len(everyone))[1]):
            raise DataError(
                f"A subject has one class, so `{key}` in `membership` must have one value for each. It "
                f"changes within id {first_few(chunk.ids[records.subject[differing]])}."
            )
    columns = take({key: records.columns[key] for key in keys}, records.bounds[:-1])
    return Records.of(everyone, len(everyone), np.zeros(len(everyone)), columns, everyone)


class Classes:
    """The log odds of each class against the first are linear in the columns of `membership`."""

    def __init__(self, spec: Spec, states: dict[str, FactorState], slots: Slots) -> None:
        self._spec = spec
        self.count = spec.classes
        (own,) = spec.of_membership
        predictors = [Predictor(own, states, slots, 0) for _ in range(1, self.count)]
        #: Any of them: they differ only in their coefficients.
        self.predictor = predictors[0]
        #: (classes but the first, columns)
        self.indices: Indices = np.array([one.coefficients for one in predictors])

    @property
    def names(self) -> list[str]:
        columns = self.predictor.fixed.names
        return [f"{class_name(code)}: {column}" for code in range(1, self.count) for column in columns]

    def design(self, chunk: Chunk) -> Array:
        rows = members(self._spec, chunk)
        return self.predictor.fixed.matrix(
            rows.columns, len(rows), lambda mask: f"id {first_few(chunk.ids[mask].reshape(-1))}"
        )

    def priors(self, design: Array, natural: Array) -> Array:
        """(rows, classes)."""
        return np.exp(log_priors(design, natural[self.indices]))

    def _triangle(self, chunk: Chunk) -> tuple[Array, int]:
        return triangle_of(self.design(chunk)), len(chunk.ids)

    def groups(self, study: Study) -> list[Group]:
        """From equal odds."""
        triangles, counts = zip(*study.run(self._triangle), strict=True)
        forward = scaling_of(triangle_of(np.vstack(triangles)), sum(counts)).forward
        return [Group(indices, np.zeros(len(indices)), forward) for indices in self.indices]

    def quantities(self, natural: Array) -> Iterator[Quantity]:
        return linear(MEMBERSHIP, self.names, self.indices.ravel(), natural)
