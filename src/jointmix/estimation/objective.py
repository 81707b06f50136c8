"""The log-likelihood of a whole data set, as a sum over blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array, added
from jointmix.estimation.breslow import Baselines, event_counts, profiled, with_jumps
from jointmix.estimation.correction import Correction
from jointmix.estimation.pool import Deferred, Held, Pool, quietly
from jointmix.estimation.progress import Progress
from jointmix.estimation.restriction import Restriction, restricted
from jointmix.estimation.rungs import climb, climb_nested
from jointmix.estimation.ties import Ties
from jointmix.integration.ladder import MOST_RUNGS
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.nested import NestedBlock
from jointmix.likelihood.parameters import Parameters, Point
from jointmix.likelihood.scheme import Scheme

# Of the blocks' designs, which are most of a fit's memory.
_KEPT_BYTES, _ALWAYS_KEPT = 450_000_000, 4
# Fewer groups, such as large centres, may put their SD far too low, and Newton's method raises it slowly.
_FEWEST_TO_START = 8


class Problem(Protocol):
    """What estimation needs of a model. A *chunk* is some subjects' data, with their `weights`."""

    @property
    def parameters(self) -> Parameters: ...

    @property
    def log_concave(self) -> bool: ...

    @property
    def integrates_time(self) -> bool: ...

    @property
    def restriction(self) -> Restriction | None:
        """For REML."""

    @property
    def baselines(self) -> Baselines | None:
        """Those that are jumps, over which each pass maximises."""

    @property
    def least_chunks(self) -> int:
        """Fewer would be no place to start from."""

    def watched(self, point: Point) -> Array:
        """The gradients, in the working parameters, of the quantities that the certificate is about."""

    def ties(self, pool: Pool, chunks: Sequence[Held]) -> Ties | None:
        """Those that these chunks need, at the distances that they start from."""

    def block(self, chunk: Any, time_rung: int, natural: Array) -> Block:
        """The chunk's rows, on a time grid of this fineness that suits parameters near `natural`."""


def thin(chunks: Sequence[Held], least: int = 1) -> list[Held]:
    """Chunks from all over the data: enough to find roughly where the maximum is."""
    usual = len(chunks) if len(chunks) < 4 else min(1 + len(chunks) // 12, 3)
    return spread_out(chunks, min(max(usual, least), len(chunks)))


def spread_out(chunks: Sequence[Held], count: int) -> list[Held]:
    return [chunks[(2 * index + 1) * len(chunks) // (2 * count)] for index in range(count)]


class Pass(NamedTuple):
    """`hessian` may be a guess, unless `exact`. `change` is how far the values moved from the states'."""

    working: Array
    value: float
    gradient: Array
    hessian: Array
    exact: bool
    states: list[Held]
    change: float
    #: The Hessian as the blocks gave it, before a guess was improved.
    own_hessian: Array
    #: Under REML: those of the fixed effects' information, in the other working parameters.
    information_slopes: Array | None = None


def _deferred(problem: Problem, time_rung: int, natural: Array, chunk: Any) -> Deferred:
    return Deferred(problem.block, chunk, time_rung, natural)


def built(block: Block) -> Block:
    """For a pool to keep one that may have been deferred."""
    return block


def _bytes(block: Block) -> int:
    return int(block.rows.design.nbytes)


def _blocks(
    problem: Problem, pool: Pool, chunks: Sequence[Held], time_rung: int, natural: Array
) -> list[Held]:
    """Those beyond a budget are built again for each pass."""
    deferred = pool.keep(partial(_deferred, problem, time_rung, natural), chunks)
    if len(chunks) <= _ALWAYS_KEPT:
        return pool.keep(built, deferred)
    first = pool.keep(built, deferred[:1])
    count = max(_KEPT_BYTES // max(pool.run(_bytes, first)[0], 1), _ALWAYS_KEPT)
    return [*first, *pool.keep(built, deferred[1:count]), *deferred[count:]]


def _start(block: Block, chunk: Any) -> tuple[BlockState, tuple[int, ...]]:
    state = block.start(chunk.weights)
    return state, (
        block.rank,
        block.n_outer,
        len(state.rungs),
        len(chunk.weights),
        isinstance(block, NestedBlock),
    )


def _evaluate(
    point: Point, scheme: Scheme, bump: int, block: Block, state: BlockState
) -> tuple[BlockState, tuple[Any, ...]]:
    values, scores, hessian, guesses, exact, slopes, _ = block.derivatives(
        point, scheme, state._replace(rungs=state.rungs + bump), summed=True
    )
    hessian = np.zeros((len(scores),) * 2) if hessian is None else hessian
    change = np.abs(state.weights) @ np.abs(values - state.values)
    return state._replace(values=values, guesses=guesses, information_slopes=slopes), (
        state.weights @ values,
        scores,
        hessian,
        change,
        exact,
    )


def _choose(
    natural: Array, scheme: Scheme, threshold: float, lowest: int, block: Block, state: BlockState
) -> tuple[BlockState, tuple[int, Array]]:
    block = with_jumps(block, state)
    if isinstance(block, NestedBlock):
        found = climb_nested(block, natural, scheme, state, threshold)
        before, after = block.leaf_rungs(state), block.leaf_rungs(found)
        raised = (found.rungs - state.rungs).sum() + (after - before).sum()
        rungs = np.maximum(after, found.rungs[block.roots] - 1)
    else:
        start = state._replace(rungs=np.maximum(state.rungs, lowest))
        rungs = climb(block, natural, scheme, start, threshold)[0] if block.rank else state.rungs
        found = state._replace(rungs=rungs)
        raised = (rungs - state.rungs).sum()
    return found, (int(raised), np.bincount(rungs, minlength=MOST_RUNGS + 1))


def _on_rung(rung: int, state: BlockState) -> BlockState:
    return state._replace(rungs=np.full_like(state.rungs, rung))


def _lowest(state: BlockState, valued: BlockState) -> BlockState:
    return state._replace(rungs=np.zeros_like(state.rungs), values=valued.values)


def _value(natural: Array, scheme: Scheme, block: Block, state: BlockState) -> float:
    return float(
        state.weights @ (block.valuer(natural, scheme, state)(state.rungs) + block.constants(natural))
    )


def _strengths(natural: Array, block: Block) -> Array:
    return block.strengths(natural)


@dataclass(frozen=True)
class Objective:
    problem: Problem
    pool: Pool
    chunks: Sequence[Held]
    blocks: Sequence[Held]
    time_rung: int
    #: The states to start from, the most directions of any block, and the counts over all blocks.
    states: list[Held]
    rank: int
    n_outer: int
    n_contributions: int
    n_subjects: int
    restriction: Restriction | None
    nested: bool
    ties: Ties | None
    progress: Progress = field(default_factory=Progress)
    #: Under expectation propagation, what is added to the blocks' sum.
    correction: Correction | None = None

    @classmethod
    def build(
        cls, problem: Problem, pool: Pool, chunks: Sequence[Held], time_rung: int, natural: Array
    ) -> "Objective":
        blocks = _blocks(problem, pool, chunks, time_rung, natural)
        states, counts = pool.step(_start, blocks, chunks)
        ranks, outers, contributions, subjects, nested = zip(*counts, strict=True)
        sizes = max(ranks), max(outers), sum(contributions), sum(subjects)
        rest = problem.restriction, any(nested), problem.ties(pool, chunks)
        return cls(problem, pool, chunks, blocks, time_rung, states, *sizes, *rest)

    def natural(self, working: Array) -> Array:
        return self.problem.parameters.at(working).natural

    def watched(self, at: Pass) -> Array:
        return self.problem.watched(self.problem.parameters.at(at.working))

    def rebuilt(self, time_rung: int, working: Array) -> "Objective":
        fresh = Objective.build(self.problem, self.pool, self.chunks, time_rung, self.natural(working))
        return replace(fresh, progress=self.progress)

    def thinned(self, count: int | None = None) -> "Objective":
        count = count or len(thin(self.blocks, self.problem.least_chunks))
        part = spread_out(self.blocks, count)
        if len(part) == len(self.blocks):
            return self
        n_contributions, n_subjects = (
            total * len(part) // len(self.blocks) for total in (self.n_contributions, self.n_subjects)
        )
        return replace(
            self,
            chunks=spread_out(self.chunks, count),
            blocks=part,
            states=spread_out(self.states, count),
            n_contributions=n_contributions,
            n_subjects=n_subjects,
            # A part may lack a rare category, and then has no restricted likelihood.
            restriction=None,
        )

    def growing_parts(self) -> list["Objective"]:
        """To start from. A step on a tenth of many subjects saves one on them all."""
        enough = math.ceil(_FEWEST_TO_START * len(self.blocks) / max(self.n_contributions, _FEWEST_TO_START))
        first = self.thinned(len(thin(self.blocks, max(self.problem.least_chunks, enough))))
        tenth = len(self.blocks) // 10
        parts = [first, self.thinned(tenth)] if tenth >= 2 * len(first.blocks) else [first]
        return [
            part if part is self else replace(part, ties=self.problem.ties(self.pool, part.chunks))
            for part in parts
        ]

    def finer_in_time(self, working: Array) -> "Objective":
        """For a check. Its blocks are not kept, since they would more than double the memory."""
        if not self.problem.integrates_time:
            return self
        recipe = partial(_deferred, self.problem, self.time_rung + 1, self.natural(working))
        return replace(self, blocks=self.pool.keep(recipe, self.chunks), time_rung=self.time_rung + 1)

    def evaluate(self, working: Array, scheme: Scheme, states: Sequence[Held], bump: int = 0) -> Pass:
        """With `bump`, every contribution is taken that many rungs up the ladder, for this pass only."""
        if self.ties is None:
            return self._pass(working, scheme, states, bump)
        at = self._pass(self.ties.onto(working), scheme, states, bump)
        gradient, hessian = self.ties.held(at.gradient, at.hessian)
        return at._replace(gradient=gradient, hessian=hessian, own_hessian=hessian)

    def _pass(self, working: Array, scheme: Scheme, states: Sequence[Held], bump: int) -> Pass:
        baselines = self.problem.baselines
        if baselines and not scheme.moving:
            blocks = self.pool.keep(built, self.blocks)
            found = profiled(
                baselines, self.problem.parameters, working, scheme, bump, self.pool, blocks, states
            )
            self.progress.advance(f"Fitting: log-likelihood {found.value:.3f}")
            return Pass(working, *found[:3], True, found.states, found.change, found.hessian)
        point = self.problem.parameters.at(working)
        states, results = self.pool.step(partial(_evaluate, point, scheme, bump), self.blocks, states)
        value, gradient, hessian, change, n_exact = added(results)
        value += self._log_jumps()
        if self.correction:
            value, gradient = added([(value, gradient), self.correction.at(working)])
        slopes = None
        if self.restriction is not None:
            *extra, slopes = quietly(
                restricted, self.restriction, point, hessian, self.pool, self.blocks, states
            )
            value, gradient, hessian = added([(value, gradient, hessian), extra])
        self.progress.advance(f"Fitting: log-likelihood {value:.3f}")
        exact = n_exact == len(results)
        return Pass(working, float(value), gradient, hessian, exact, states, float(change), hessian, slopes)

    def difference_on_lowest_rung(self, at: Pass, first: Scheme, second: Scheme) -> Pass:
        """`at` as the second scheme would change it from the first, by a part of the data if there are many.

        The nodes are centred alike in both.
        """
        part = self.thinned()
        states = spread_out(at.states, len(part.blocks))
        one = part.evaluate(at.working, first, self.pool.keep(_lowest, states, states))
        other = part.evaluate(at.working, second, self.pool.keep(_lowest, states, one.states))
        scale = self.n_subjects / part.n_subjects
        return at._replace(
            gradient=at.gradient + scale * (other.gradient - one.gradient),
            hessian=at.hessian + scale * (other.hessian - one.hessian),
            change=scale * other.change,
        )

    def value(self, working: Array, scheme: Scheme) -> float:
        if self.restriction is not None or self.correction:
            return self.evaluate(working, scheme, self.states).value
        values = self.pool.run(partial(_value, self.natural(working), scheme), self.blocks, self.states)
        return float(sum(values)) + self._log_jumps()

    def missed(self, at: Pass) -> float:
        """What the value lacks because the correction is only a stand-in."""
        if self.correction is None:
            return 0.0
        terms = self.correction.pairs.terms(self.natural(at.working), self.pool, self.blocks, at.states)
        return float(terms.sum(axis=1).mean()) - self.correction.at(at.working)[0]

    def _log_jumps(self) -> float:
        """What the model's own jumps add at the events, which the blocks leave out."""
        if not (baselines := self.problem.baselines):
            return 0.0
        events = event_counts(baselines, self.pool, self.pool.keep(built, self.blocks), self.states)
        return float(events[events > 0] @ np.log(baselines.sizes[events > 0]))

    def choose_rungs(
        self, working: Array, states: Sequence[Held], scheme: Scheme, threshold: float, lowest: int = 0
    ) -> tuple[list[Held], int, Array]:
        """New states, how many steps up the ladder were taken in all, and the contributions at each rung."""
        states, results = self.pool.step(
            partial(_choose, self.natural(working), scheme, threshold, lowest), self.blocks, states
        )
        raised, counts = added(results)
        return states, int(raised), np.trim_zeros(counts, "b")

    def on_rung(self, rung: int, states: Sequence[Held] | None = None) -> list[Held]:
        return self.pool.keep(partial(_on_rung, rung), states or self.states)

    def strengths(self, working: Array) -> list[Array]:
        return self.pool.run(partial(_strengths, self.natural(working)), self.blocks)
