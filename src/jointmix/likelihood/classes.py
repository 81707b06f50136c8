"""A block whose subjects each belong to one of some latent classes.

A contribution is log Σ π exp(f), where f is that of an ordinary block in which everyone has one class.
Survival to entry is such a sum too, so delayed entry is conditioned over the classes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.block import Block, BlockState, Derivatives
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.scheme import Scheme


def _normalised(logs: Array) -> tuple[Array, Array]:
    """Of (rows, classes): the log of each row's total, and the logs of the shares."""
    by_class = np.ascontiguousarray(logs.T)
    highest = by_class.max(axis=0)
    totals = highest + np.log(np.exp(by_class - highest).sum(axis=0))
    return totals, logs - totals[:, None]


def log_priors(design: Array, coefficients: Array) -> Array:
    """(rows, classes), from the coefficients of all classes but the first."""
    return _normalised(np.column_stack([np.zeros(len(design)), design @ coefficients.T]))[1]


class ClassBlock(Block):
    """`design` has a row a subject, and `indices` places its coefficients for each class but the first.

    A state's `guesses` are a list of each class's. The posterior of the effects belongs to a class, so it is
    for that class's own block to give.
    """

    def __init__(self, blocks: Sequence[Block], design: Array, indices: Indices) -> None:
        self._blocks, self._indices = blocks, indices
        self.rows, self.contributions = blocks[0].rows, blocks[0].contributions
        self._design = design[self.contributions.subject]
        self.rank = max(block.rank for block in blocks)
        self.n_outer = max(block.n_outer for block in blocks)

    def _each(self, state: BlockState) -> Iterator[tuple[Block, BlockState]]:
        guesses = state.guesses or [None] * len(self._blocks)
        return (
            (block, state._replace(guesses=own)) for block, own in zip(self._blocks, guesses, strict=True)
        )

    def _log_priors(self, natural: Array) -> Array:
        return log_priors(self._design, natural[self._indices])

    def _joint_valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        """From rungs to log π + f, (contributions, classes)."""
        valuers = [block.valuer(natural, scheme, own) for block, own in self._each(state)]
        known = self._log_priors(natural) + np.column_stack([one.constants(natural) for one in self._blocks])
        return lambda rungs: known + np.column_stack([value_at(rungs) for value_at in valuers])

    def valuer(self, natural: Array, scheme: Scheme, state: BlockState) -> Callable[[Array], Array]:
        joint = self._joint_valuer(natural, scheme, state)
        return lambda rungs: _normalised(joint(rungs))[0]

    def constants(self, natural: Array) -> Array:
        """They differ between classes, so they are in the values."""
        return np.zeros(len(self._design))

    def probabilities(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        """(contributions, classes), given each one's data."""
        return np.exp(_normalised(self._joint_valuer(natural, scheme, state)(state.rungs))[1])

    def log_densities(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        """f, in the same shape."""
        return np.asarray(self._joint_valuer(natural, scheme, state)(state.rungs) - self._log_priors(natural))

    def class_scores(self, point: Point, scheme: Scheme, state: BlockState) -> Array:
        """Those of f: (classes, contributions, parameters)."""
        return np.array([block.derivatives(point, scheme, own).scores for block, own in self._each(state)])

    def derivatives(
        self, point: Point, scheme: Scheme, state: BlockState, summed: bool = False
    ) -> Derivatives:
        """With a state's `memberships`, they are of Σ membership (log π + f), as if classes were known."""
        if state.memberships is None:
            shares = self.probabilities(point.natural, scheme, state)
        else:
            shares = state.memberships[self.contributions.subject]
        weights = state.weights * shares.T
        found = [
            block.derivatives(point, scheme, own._replace(weights=own_weights))
            for (block, own), own_weights in zip(self._each(state), weights, strict=True)
        ]
        logs = self._log_priors(point.natural)
        priors = np.exp(logs).T
        of_odds = np.zeros((len(found), *found[0].scores.shape))
        of_odds[1:] = self._design @ point.jacobian[self._indices]
        of_priors = of_odds - np.einsum("kj,kjp->jp", priors, of_odds)
        by_class = np.array([one.scores for one in found]) + of_priors
        scores = np.einsum("jk,kjp->jp", shares, by_class)
        logs += np.column_stack([one.values for one in found])
        hessian = None
        if hessians := [one.hessian for one in found if one.hessian is not None]:
            hessian = np.sum(hessians, axis=0) - _squares(of_priors, state.weights * priors)
            if state.memberships is None:
                hessian += _squares(by_class - scores, weights)
        return Derivatives(
            _normalised(logs)[0] if state.memberships is None else (shares * logs).sum(axis=1),
            state.weights @ scores if summed else scores,
            hessian,
            [one.guesses for one in found],
            found[0].exact,
        )

    def strengths(self, natural: Array) -> Array:
        return np.asarray(np.max([block.strengths(natural) for block in self._blocks], axis=0))

    def farthest_peaks(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        return np.asarray(
            np.max([one.farthest_peaks(natural, scheme, own) for one, own in self._each(state)], 0)
        )

    def reach_of_curves(self, natural: Array, scheme: Scheme, state: BlockState) -> Array:
        return np.asarray(
            np.max([one.reach_of_curves(natural, scheme, own) for one, own in self._each(state)], 0)
        )

    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        raise NotImplementedError("Each class has elements of its own.")

    def posteriors(self, natural: Array, scheme: Scheme, state: BlockState) -> list[Posterior]:
        raise NotImplementedError

    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws:
        raise NotImplementedError

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        raise NotImplementedError


def _squares(scores: Array, weights: Array) -> Array:
    """The weighted sum of the outer products, over classes and contributions."""
    flat = scores.reshape(-1, scores.shape[2])
    return np.asarray((flat.T * weights.ravel()) @ flat)
