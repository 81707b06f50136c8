"""Subjects within centres: a nested block whose leaves may be mixtures, with several sets of rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.block import BlockState, Contributions
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.nested import NestedBlock, OuterLevel, Walk
from jointmix.likelihood.posterior import Draws, Posterior, RowCloud
from jointmix.likelihood.scheme import Scheme

# Each draw of the centres costs a pass over the subjects, so several draws of theirs share one.
_CENTRE_DRAWS = 4


class CentreBlock(NestedBlock):
    """`order` has the model's place of each of its effects."""

    def __init__(
        self, inner: FlatBlock, parents: Indices, contributions: Contributions, order: Indices
    ) -> None:
        super().__init__(inner, [OuterLevel(inner.n_pinned, parents)], contributions)
        self._order = order

    def draws(
        self, natural: Array, scheme: Scheme, state: BlockState, rng: np.random.Generator, count: int
    ) -> Draws:
        """A centre's posterior is taken as normal. Its subjects are drawn given that."""
        mean, cov = self.posteriors(natural, scheme, state)[0]
        variances, axes = np.linalg.eigh(cov)
        roots = axes * np.sqrt(np.maximum(variances, 0))[:, None]
        centres, parts = [], []
        for share in map(len, np.array_split(np.arange(count), min(count, _CENTRE_DRAWS))):
            drawn = mean + np.einsum("cij,cj->ci", roots, rng.standard_normal(mean.shape))
            centres.append(np.repeat(drawn[:, None], share, axis=1))
            parts.append(
                self.inner.pinned_at(drawn[self.roots], self.rows).draws(natural, scheme, state, rng, share)
            )
        of_leaves, by_unit, chosen = (
            np.concatenate(own, axis=1)
            for own in zip(*((one.by_level[0], *one[1:]) for one in parts), strict=True)
        )
        by_level = [np.concatenate(centres, axis=1), of_leaves[:, :, self.inner.n_pinned :]]
        return Draws(by_level, by_unit[:, :, np.argsort(self._order)], chosen)

    def row_clouds(
        self, natural: Array, scheme: Scheme, state: BlockState, groups: Sequence[Indices], loadings: Array
    ) -> Iterator[RowCloud]:
        """A normal with the exact moments, for rows of the leaves that are the last of `groups`."""
        mean, cov = Posterior.from_moments(self.moments(natural, scheme, state)[-1])
        own, leaf = loadings[:, :, self._order], groups[-1]
        shifts = np.einsum("pjq,jq->pj", own, mean[leaf])
        yield RowCloud(
            np.arange(len(leaf)),
            shifts[:, :, None],
            np.ones((len(leaf), 1)),
            np.einsum("pjq,jqr,sjr->jps", own, cov[leaf], own),
        )

    def unit_shares(self, natural: Array, scheme: Scheme, state: BlockState) -> tuple[Array, Indices]:
        """With the centres at their modes."""
        leaves = Walk(self, natural, scheme, state).leaves_at_modes()
        own = leaves.start(np.ones(leaves.contributions.subject.max() + 1))
        rungs = self.leaf_rungs(state)
        shares, _ = leaves.unit_shares(natural, self.inner_scheme(scheme), own._replace(rungs=rungs))
        return shares, leaves.unit_contributions
