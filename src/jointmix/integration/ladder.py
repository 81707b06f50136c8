"""Sequences of ever finer rules, and the rule that a user asks for by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Integral, Real

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import FormulaError, check_choice
from jointmix.integration import rules
from jointmix.integration.rules import Rule

DEFAULT_NODES = {"adaptive": 11, "gauss-hermite": 21, "laplace": 1, "qmc": 2048, "monte-carlo": 8192}
SAMPLING = ("qmc", "monte-carlo")
#: Independent repeats of a sampling rule, and the multiple of their standard error that is reported.
REPLICATES, ERROR_MULTIPLE = 8, 3.5
#: No rule may have more nodes than this in all.
MOST_NODES = 2_000_000
MOST_RUNGS = 24
# A fit keeps 32 samples, each of nodes times dimensions numbers.
_MOST_SAMPLED = 3_000_000

_HERMITE_COUNTS = (5, 7, 9, 12, 16)
_LATER_COUNTS, _FEWEST_WEAK = (5, 6, 7, 9, 12), 3
# With nodes placed given the outer directions: the counts of those, and of the first and later others.
# On a skewed integrand the error falls only with every third node, so closer counts agree while both are off.
_OUTER_COUNTS = (5, 9, 12, 16, 21)
_INNER_COUNTS = ((3, 3), (4, 4), (7, 5), (10, 6), (13, 7))
_MOST_HERMITE = 300
# A trapezoid's central step, its ratio from rung to rung, and the longest step that still shows a peak.
_FIRST_STEP = 0.55
_SHRINK = 0.7
_WIDEST_GAP = 3.0
#: Heavy tails need a long reach, which costs few nodes.
WIDE_REACH, WIDE_GROWTH = 60.0, 1.5
# Outer directions are nearly normal, so their trapezoid takes only this share of each shrinking.
_OUTER_PACE = 0.25
# An inner direction becomes a trapezoid this many rungs later.
_INNER_LAG = 2
# Grids are preferred to sampling while their second rung is no larger than this.
_LARGEST_START = 20_000


@dataclass(frozen=True)
class GridLadder:
    """Gauss-Hermite grids, then trapezoid grids, up to `budget` nodes.

    The last `weak` directions hardly move the integrand and get fewer nodes. If `tapered`, they do on the
    trapezoid rungs too, and all directions but the first lag a rung. `reach` is how far, in posterior
    standard deviations, the first trapezoid rung looks; each later one looks `growth` times as far.
    """

    dimension: int
    weak: int = 0
    reach: float = 9.0
    budget: int = 250_000
    tapered: bool = False
    growth: float = 1.2
    #: Whether the integrand may have a kink.
    kinked: bool = False

    first_trapezoid = len(_HERMITE_COUNTS)
    #: Lower rungs serve only to get near a maximum.
    first_trusted = 0

    def _weak_counts(self, rung: int) -> tuple[int, ...]:
        return (_FEWEST_WEAK + rung,) * self.weak * (self.tapered or rung < self.first_trapezoid)

    def _counts(self, rung: int) -> tuple[int, ...]:
        later = (_LATER_COUNTS if self.tapered else _HERMITE_COUNTS)[rung]
        strong = (_HERMITE_COUNTS[rung], *[later] * self.dimension)
        return strong[: self.dimension - self.weak] + self._weak_counts(rung)

    def _step_and_reach(self, rung: int) -> tuple[float, float]:
        # The reach grows too, so that a tail cut off on one rung shows on the next.
        shrinkings = rung - self.first_trapezoid
        return _FIRST_STEP * _SHRINK**shrinkings, self.reach * self.growth**shrinkings

    def rungs_that_see(self, distances: Array) -> Array:
        """The first trapezoid rungs that cannot step over a peak like the central one, this far from it."""
        gaps = rules.trapezoid_gaps(_FIRST_STEP, distances)
        rungs = np.ceil(np.log(np.maximum(gaps / _WIDEST_GAP, 1)) / -np.log(_SHRINK))
        return np.asarray(np.fmin(self.first_trapezoid + rungs, self.top), dtype=int)

    def rungs_that_reach(self, distances: Array) -> Array:
        """Those that also look this far."""
        growths = np.ceil(np.log(np.maximum(distances / self.reach, 1)) / np.log(self.growth))
        reaching = np.fmin(self.first_trapezoid + growths, self.top).astype(int)
        return np.asarray(np.maximum(self.rungs_that_see(distances), reaching))

    def _size(self, rung: int) -> int:
        if rung < self.first_trapezoid:
            return math.prod(self._counts(rung))
        count = 2 * rules.trapezoid_steps(*self._step_and_reach(rung)) + 1
        weak = self._weak_counts(rung)
        strong = self.dimension - len(weak)
        # The grid fills a ball, which in many dimensions is a small part of its box.
        filled = (math.pi / 4) ** (strong / 2) / math.gamma(strong / 2 + 1) if strong > 2 else 1.0
        return int(filled * count**strong * math.prod(weak))

    def mean_size(self, counts: Sequence[int]) -> float:
        """The nodes of an average integral, if so many are at each rung."""
        return sum(count * self._size(rung) for rung, count in enumerate(counts)) / sum(counts)

    @property
    def affordable(self) -> bool:
        return self._size(1) <= _LARGEST_START

    @property
    def top(self) -> int:
        """The last rung within the budget."""
        rung = 1
        while rung < MOST_RUNGS and self._size(rung + 1) <= self.budget:
            rung += 1
        return rung

    def rule(self, rung: int) -> Rule:
        if rung < self.first_trapezoid:
            return rules.gauss_hermite(self._counts(rung), pruned=self.dimension > 2)
        weak = self._weak_counts(rung)
        strong = rules.trapezoid(self.dimension - len(weak), *self._step_and_reach(rung))
        strong = rules.turned(strong) if self.kinked else strong
        return rules.crossed(strong, rules.gauss_hermite(weak, pruned=True)) if weak else strong


@dataclass(frozen=True)
class ConditionalLadder(GridLadder):
    """For an integrand that is nearly normal given its last `outer` directions, and has its nodes placed so.

    Those get most of the nodes. The first `dimension - weak` of the others get a few more than the rest.
    On the last rungs, the first of them is a trapezoid too: under a small dispersion, a censored
    row is a cliff with a long slope behind it.
    """

    outer: int = 1

    # Three nodes can give the value of an inner integral, but not yet its information.
    first_trusted = 1

    def _inner_counts(self, rung: int) -> tuple[int, ...]:
        listed = min(rung, len(_INNER_COUNTS) - 1)
        first, later = (count + 3 * (rung - listed) for count in _INNER_COUNTS[listed])
        weak = min(later, _FEWEST_WEAK + rung)
        counts = (first, *[later] * (self.dimension - self.weak - 1), *[weak] * self.weak)
        return counts[: self.dimension - self.outer]

    def _trapezoid_parts(self, rung: int) -> list[Rule]:
        """The rules of the inner directions, and of one outer one."""
        inner = self._inner_counts(rung)
        outer = rules.trapezoid(1, *self._step_and_reach(rung))
        if rung < self.first_trapezoid + _INNER_LAG:
            return [rules.gauss_hermite(inner, pruned=True), outer]
        first = GridLadder(1, reach=WIDE_REACH, growth=WIDE_GROWTH).rule(rung - _INNER_LAG)
        return [first, rules.gauss_hermite(inner[1:], pruned=True), outer]

    def _step_and_reach(self, rung: int) -> tuple[float, float]:
        shrinkings = (rung - self.first_trapezoid) * _OUTER_PACE
        return _FIRST_STEP * _SHRINK**shrinkings, self.reach * self.growth**shrinkings

    def _size(self, rung: int) -> int:
        if rung < self.first_trapezoid:
            return int(math.prod(self._inner_counts(rung)) * _OUTER_COUNTS[rung] ** self.outer)
        *inner, outer = (len(part.nodes) for part in self._trapezoid_parts(rung))
        return int(math.prod(inner) * outer**self.outer)

    def rule(self, rung: int) -> Rule:
        if rung < self.first_trapezoid:
            counts = (*self._inner_counts(rung), *[_OUTER_COUNTS[rung]] * self.outer)
            return rules.gauss_hermite(counts, pruned=True)
        outer = rules.trapezoid(self.outer, *self._step_and_reach(rung))
        return reduce(rules.crossed, [*self._trapezoid_parts(rung)[:-1], outer])


@dataclass(frozen=True)
class PaddedLadder(GridLadder):
    """With further directions, so faint that these counts of nodes do for them on every rung."""

    faint: tuple[int, ...] = ()

    def _size(self, rung: int) -> int:
        return super()._size(rung) * len(rules.lean_grid(self.faint).nodes)

    def rule(self, rung: int) -> Rule:
        return rules.crossed(super().rule(rung), rules.lean_grid(self.faint))


@dataclass(frozen=True)
class Request:
    """How a user asked for an integral to be done."""

    integration: str = "auto"
    nodes: int | None = None
    tolerance: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("integration", self.integration, ["auto", *DEFAULT_NODES])
        if not isinstance(self.tolerance, Real) or not 0 < float(self.tolerance) < math.inf:
            raise FormulaError(f"`tolerance` must be a positive number, not {self.tolerance!r}.")
        check_count("seed", self.seed, least=0)
        if self.nodes is not None:
            check_count("nodes", self.nodes, least=1)
            if self.integration == "laplace" and self.nodes != 1:
                raise FormulaError(
                    "Laplace's rule has one node: drop `nodes`, or use integration='adaptive'."
                )

    @property
    def method(self) -> str:
        if self.nodes is None or self.integration not in ("auto", "adaptive"):
            return self.integration
        return "laplace" if self.nodes == 1 else "adaptive"

    @property
    def size(self) -> int:
        return int(self.nodes or DEFAULT_NODES[self.method])

    @property
    def adapted(self) -> bool:
        return self.method not in ("gauss-hermite", "monte-carlo")

    def rule(self, dimension: int, stream: tuple[int, ...] = ()) -> Rule:
        """The named rule. Each `stream` gives an independent sample."""
        sampled = self.method in SAMPLING and dimension > 0
        total = self.size if sampled else self.size**dimension
        if total > MOST_NODES or (not sampled and dimension > 0 and self.size > _MOST_HERMITE):
            raise FormulaError(
                f"nodes={self.size} in {dimension} dimensions makes {total:,} nodes an integral. The limits "
                f"are {MOST_NODES:,} in all and {_MOST_HERMITE} a dimension. "
                "Use fewer, or drop both `nodes` and `integration`."
            )
        if not sampled:
            return rules.gauss_hermite((self.size,) * dimension)
        if self.size < 4 * dimension:
            raise FormulaError(f"A sample in {dimension} dimensions needs nodes={4 * dimension} or more.")
        if self.size * dimension > _MOST_SAMPLED:
            raise FormulaError(
                f"A sample in {dimension} dimensions can have at most nodes={_MOST_SAMPLED // dimension}."
            )
        sampler = rules.sobol if self.method == "qmc" else rules.monte_carlo
        return sampler(dimension, self.size, (int(self.seed), *stream))


def check_count(option: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise FormulaError(f"`{option}` must be a whole number, {least} or more, not {value!r}.")
