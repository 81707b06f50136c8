"""The pairs' part of a log-likelihood under expectation propagation. It has no analytic gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.pool import Held, Pool
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.propagated import PropagatedBlock


def _of_block(
    natural: Array, effort: int, block: PropagatedBlock, state: BlockState, seed: tuple[int, int]
) -> Array:
    return block.pair_terms(natural, state, seed, effort)


@dataclass(frozen=True)
class PairSum:
    """Where it is estimated from draws, their seed, and their number as a multiple of the least."""

    seed: int
    effort: int = 1

    def terms(self, natural: Array, pool: Pool, blocks: Sequence[Held], states: Sequence[Held]) -> Array:
        """(replicates, orders)."""
        seeds = pool.put([(self.seed, index) for index in range(len(blocks))])
        return np.asarray(sum(pool.run(partial(_of_block, natural, self.effort), blocks, states, seeds)))


@dataclass(frozen=True)
class Correction:
    """A stand-in for the sum, for refits: a plane that touches it at `origin`, and levels off at ±`reach`.

    Where the likelihood is nearly flat, a whole plane would rise for ever.
    """

    pairs: PairSum
    origin: Array
    value: float
    slopes: Array
    reach: float

    def at(self, working: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        share = float(np.tanh(self.slopes @ (working - self.origin) / self.reach)) if self.reach else 0.0
        return self.value + self.reach * share, self.slopes * (1 - share**2)
