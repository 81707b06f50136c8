"""The block for crossed factors, and nested ones too large for quadrature, under the default integration."""

from functools import cache, cached_property

from jointmix.arrays import Array, Indices
from jointmix.integration.ladder import GridLadder
from jointmix.integration.rules import Rule
from jointmix.likelihood import expansion
from jointmix.likelihood.block import BlockState, Derivatives
from jointmix.likelihood.joint_mode import JointMode
from jointmix.likelihood.kernels.tilting import Nodes
from jointmix.likelihood.laplace import LaplaceBlock
from jointmix.likelihood.pairs import ORDERS, Pairs
from jointmix.likelihood.propagation import NEARLY_SETTLED, SETTLED, Propagated, Propagation, nodes_of
from jointmix.likelihood.scheme import Scheme

_MOST_ROW_NODES = 5_000


@cache
def row_rules(n_random: int) -> list[Rule]:
    """Ever finer. One predictor starts at two full lanes, and more at the fewest nodes that will do."""
    ladder = GridLadder(n_random, budget=_MOST_ROW_NODES)
    first = ladder.first_trapezoid - 1 if n_random == 1 else 1
    return [ladder.rule(rung) for rung in range(first, max(ladder.top, first + 1) + 1)]


class PropagatedBlock(LaplaceBlock):
    """All rows are integrated on the highest of a state's rungs. Its `guesses` are the latest sites."""

    def _rule(self, state: BlockState) -> Rule:
        return row_rules(self.rows.n_random)[max(int(state.rungs.max()), 0)]

    def _settled(self, natural: Array, state: BlockState, nodes: Nodes, tolerance: float) -> Propagated:
        return Propagation(self.rows.layout(natural), self._structure).settled(
            state.guesses, nodes, tolerance
        )

    def _mode(self, natural: Array, state: BlockState) -> JointMode:
        return super()._mode(natural, state._replace(guesses=None))

    def _normal(self, natural: Array, state: BlockState) -> JointMode:
        return self._settled(natural, state, nodes_of(self._rule(state)), NEARLY_SETTLED).normal

    def element_derivatives(self, natural: Array, scheme: Scheme, state: BlockState) -> Derivatives:
        tolerance = NEARLY_SETTLED if scheme.rough else SETTLED
        at = self._settled(natural, state, nodes_of(self._rule(state)), tolerance)
        normal = at.normal
        return Derivatives(
            self._values(normal),
            expansion.stationary_scores(normal, self._row_contributions, len(self.contributions.sign)),
            expansion.hessian_guess(normal, state.weights[self._row_contributions]),
            guesses=at.sites,
            exact=False,
        )

    @property
    def n_leading_groups(self) -> int:
        return self._structure.n_groups[0]

    @cached_property
    def _connected(self) -> Indices:
        return self._structure.connected_groups()[:: self.rows.n_random]

    def pair_terms(self, natural: Array, state: BlockState, seed: tuple[int, ...], effort: int) -> Array:
        """(replicates, orders): what the weighted values lack."""
        at = self._settled(natural, state, nodes_of(self._rule(state), max(ORDERS)), SETTLED)
        return Pairs(at, state.weights[self._row_contributions]).replicates(self._connected, seed, effort)
