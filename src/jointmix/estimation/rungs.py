"""Choosing the kind of rule for a model, and the rung of it for each contribution."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.nested import NestedBlock, Walk
from jointmix.likelihood.scheme import Scheme

SAMPLE_SIZES = (256, 1024, 4096, 8192)
# A direction gets fewer nodes if the standard deviation that it gives any predictor is below the first of
# these, or below both the second and a third of the strongest direction's.
_WEAK, _MILD = 0.15, 0.5
# With more directions than this a full grid is dear, and the second limit is twice as high.
_FEW_DIRECTIONS = 3
# A weak direction is faint if it needs no more nodes than this. The second is what studies show of the
# ratio between that power of its strength and its error.
_MOST_FAINT_NODES, _FAINT_SLACK = 4, 100.0
# A second mode with a smaller share of a subject's mass than this may be left out.
_MISSED = 1e-3
#: Errors add up with their number, and standard errors with its root. A threshold falls by this power of it.
THRESHOLD_POWER = 0.75
# An error in the precision of a group's effects counts as this share of one in its log-likelihood.
_OF_PRECISION = 0.01
_LEAST_VARIANCE = 1e-12
# Beyond this rung a group might only be chasing the errors of leaves at their lowest.
_OVER_COARSE_LEAVES = 3


def _count_strong(strengths: Array) -> int:
    mild = _MILD if len(strengths) <= _FEW_DIRECTIONS else 2 * _MILD
    return max(int((strengths > np.clip(strengths.max(initial=0) / 3, _WEAK, mild)).sum()), 1)


def _faint_counts(strengths: Array, threshold: float) -> tuple[int, ...]:
    """Of those among the last directions that need few nodes.

    With n nodes, the error of a direction of strength s goes as s to the power 2n.
    """
    logs = np.log(np.clip(strengths, 1e-12, 0.99))
    counts = np.maximum(np.ceil(np.log(_FAINT_SLACK * threshold) / (2 * logs)), 3).astype(int)
    counts = np.maximum.accumulate(counts[::-1])[::-1]
    return tuple(counts[counts <= _MOST_FAINT_NODES].tolist())


def cheapest_scheme(
    rank: int,
    n_outer: int,
    strengths: Callable[[], Sequence[Array]],
    log_concave: bool,
    threshold: float | None,
    seed: int = 0,
) -> Scheme:
    """The ladder of grids, or the smallest sample if the rank is too high for grids.

    `threshold` is the error that one integral may have. Without one, no direction counts as faint.
    """
    by_block = strengths() if rank - n_outer > 2 else []
    strong = max(_count_strong(one[n_outer:]) for one in by_block) + n_outer if by_block else rank
    scheme = Scheme(strong=strong, wide=not log_concave, outer=n_outer)
    if by_block and threshold and log_concave and not n_outer:
        largest = np.max([np.pad(one, (0, rank - len(one))) for one in by_block], axis=0)
        faint = _faint_counts(largest[strong:], threshold)
        scheme = replace(scheme, faint=faint, first_faint=rank - len(faint))
    if scheme.ladder(rank).affordable:
        return scheme
    return Scheme(Request("qmc", SAMPLE_SIZES[0], seed=seed), outer=n_outer)


def climb(
    block: Block, natural: Array, scheme: Scheme, state: BlockState, threshold: float
) -> tuple[Array, Array]:
    """Raise each contribution until the next rung changes it by less than `threshold`.

    Gives rungs and finer values.
    """
    ladder = scheme.ladder(block.rank)
    value_at = block.valuer(natural, scheme, state)
    rungs = np.maximum(state.rungs, ladder.first_trusted)
    current = value_at(rungs)
    top = ladder.top
    if scheme.wide and ladder.first_trapezoid < top:
        # Narrow rules agree with each other when they all miss a second mode.
        seeing = np.minimum(ladder.rungs_that_see(block.farthest_peaks(natural, scheme, state)), top - 1)
        narrow = rungs < seeing
        wide = value_at(np.where(narrow, seeing, -1))
        missed = narrow & ~(np.abs(wide - current) <= threshold)
        finest = value_at(np.where(missed, ladder.first_trapezoid - 1, -1))
        missed &= ~(np.abs(wide - finest) <= threshold)
        rungs[missed], current[missed] = seeing[missed], wide[missed]
    rungs, current = _ascend(value_at, rungs, current, rungs < top - 1, top, threshold)
    if block.rows.curved and ladder.first_trapezoid < top:
        distances = block.reach_of_curves(natural, scheme, state)
        missed = _has_more_mass(block, natural, scheme, state, distances, current)
        if missed.any():
            seeing = np.minimum(ladder.rungs_that_reach(distances), top - 1)
            rungs = np.where(missed, np.maximum(rungs, seeing), rungs)
            current = np.where(missed, value_at(np.where(missed, rungs, -1)), current)
            rungs, current = _ascend(value_at, rungs, current, missed & (rungs < top - 1), top, threshold)
    return rungs, current


def _ascend(
    value_at: Callable[[Array], Array],
    rungs: Array,
    current: Array,
    active: Array,
    top: int,
    threshold: float,
) -> tuple[Array, Array]:
    while active.any():
        finer = value_at(np.where(active, rungs + 1, -1))
        moved = ~(np.abs(finer - current) <= threshold).reshape(len(rungs), -1).all(axis=1)
        current = np.where(active, finer.T, current.T).T
        active = active & moved
        rungs = rungs + active
        active &= rungs < top - 1
    return rungs, current


def _has_more_mass(
    block: Block, natural: Array, scheme: Scheme, state: BlockState, distances: Array, values: Array
) -> Array:
    """Whether a coarse rule that looks this far from the mode finds clearly more than these values."""
    if not (far := distances > 0).any():
        return far
    scouting = replace(scheme, scouting=True, outer=0)
    rungs = np.where(far, scouting.ladder(block.rank).rungs_that_reach(distances), -1)
    return np.asarray(far & (block.valuer(natural, scouting, state)(rungs) > values + _MISSED))


def climb_nested(
    block: NestedBlock, natural: Array, scheme: Scheme, state: BlockState, threshold: float
) -> BlockState:
    """The leaves climb with their groups at the mode. Then the groups do, over leaves at the lowest rung.

    A group that is not soon done goes on over its leaves' own rungs, which then rise with its own.
    """
    walk = Walk(block, natural, scheme, state)
    leaf_rungs = block.leaf_rungs(state)
    if block.inner.rank:
        leaves = walk.leaves_at_modes()
        inner_state = BlockState(leaf_rungs, block.powers, block.powers, walk.guesses.inner_modes)
        share = block.n_leaves.mean() ** -THRESHOLD_POWER
        leaf_rungs = climb(leaves, natural, block.inner_scheme(scheme), inner_state, threshold * share)[0]

    def measures(leads: Array | None, rungs: Array) -> Array:
        """A group's information is a small difference, which an error in its precision goes straight into."""
        size = block.levels[0].n_effects
        found = np.zeros((len(rungs), 2))
        for tree in walk.trees(rungs, 0 * leaf_rungs if leads is None else rungs[block.roots] + leads):
            cov = tree.posterior().cov + _LEAST_VARIANCE * np.eye(size)
            precision = np.linalg.inv(np.nan_to_num(cov, nan=1.0) + np.isnan(cov) * np.eye(size)).trace(
                axis1=1, axis2=2
            )
            found[tree.roots] = np.column_stack([tree.values, precision * _OF_PRECISION])
        return found

    top = Scheme(wide=scheme.wide).ladder(block.inner.n_pinned).top
    # The levels' nodes multiply, so the ladder of all the directions bounds the work.
    whole = scheme.ladder(block.rank).top

    def ascended(leads: Array | None, rungs: Array, active: Array, top: int) -> Array:
        value_at = partial(measures, leads)
        return _ascend(value_at, rungs, value_at(np.where(active, rungs, -1)), active, top, threshold)[0]

    early = min(_OVER_COARSE_LEAVES, top - 1)
    rungs = ascended(None, state.rungs, state.rungs < early, early + 1)
    leads = leaf_rungs - rungs[block.roots]
    top = min(top, whole)
    rungs = ascended(leads, rungs, (rungs >= early) & (rungs < top - 1), top)
    return state._replace(rungs=rungs, leaf_leads=leads, guesses=walk.guesses)


def settle(block: Block, natural: Array, log_concave: bool, threshold: float) -> tuple[Scheme, BlockState]:
    """Rules for a block outside a fit. The state's values are the contributions', less their constants."""
    # Nothing checks the faint directions here, so they get what a far smaller error would ask for.
    plain = not (isinstance(block, NestedBlock) or block.rows.curved)
    scheme = cheapest_scheme(
        block.rank,
        block.n_outer,
        lambda: [block.strengths(natural)],
        log_concave,
        threshold / _FAINT_SLACK / 3 if plain else None,
    )
    state = block.start(np.ones(block.contributions.subject.max() + 1))
    if scheme.automatic and block.rank:
        rungs, values = climb(block, natural, scheme, state, threshold)
        return scheme, state._replace(rungs=rungs, values=values)
    scheme = scheme if scheme.automatic else Scheme(Request("qmc", SAMPLE_SIZES[-1]), outer=block.n_outer)
    return scheme, state._replace(values=block.valuer(natural, scheme, state)(state.rungs))
