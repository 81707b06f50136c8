"""Which rule each integral gets."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.ladder import (
    SAMPLING,
    WIDE_GROWTH,
    WIDE_REACH,
    ConditionalLadder,
    GridLadder,
    PaddedLadder,
    Request,
)
from jointmix.integration.rules import Rule, balanced

# With one sample for all subjects their errors would add up; with several they mostly cancel.
_SAMPLES = 16
_SCOUTING_REACH = 13.0


@dataclass(frozen=True)
class Scheme:
    """The user's rule, or for `auto` a ladder on which each integral has a rung of its own.

    Directions after the first `strong` get fewer nodes. `wide` is for integrands that are not
    log-concave, where a second mode may hide. `replicate` picks an independent set of samples.
    With `outer` directions, on which a row's dispersion loads, the others' nodes are placed given those.
    """

    request: Request = field(default_factory=Request)
    strong: int = 99
    wide: bool = False
    replicate: int = 0
    outer: int = 0
    #: Whether its rules only look for mass that others have missed.
    scouting: bool = False
    #: Whether the integrand may have a kink.
    kinked: bool = False
    #: Whether a pass serves only to find the next step, and never for a difference of gradients.
    rough: bool = False
    #: The nodes of the directions from `first_faint` on. They are refined for all at once, and not by rung.
    faint: tuple[int, ...] = ()
    first_faint: int = 99

    def with_finer_faint(self) -> "Scheme":
        return replace(self, faint=tuple(count + 1 for count in self.faint))

    @property
    def automatic(self) -> bool:
        return self.request.method == "auto"

    @property
    def sampled(self) -> bool:
        return self.request.method in SAMPLING

    @property
    def moving(self) -> bool:
        """Whether the rule is so coarse that the score must follow its nodes as they move with the mode."""
        return self.request.method in ("laplace", "adaptive")

    @property
    def mode_tolerance(self) -> float:
        """A fine rule hardly depends on where it is centred; a coarse one does."""
        return 1e-9 if self.moving else 0.03 if self.automatic else 1e-4

    def ladder(self, dimension: int) -> GridLadder:
        weak = max(dimension - self.strong, 0)
        if self.scouting:
            return GridLadder(dimension, weak, _SCOUTING_REACH, tapered=True, growth=WIDE_GROWTH)
        if 0 < self.outer < dimension:
            return ConditionalLadder(dimension, weak, outer=self.outer)
        if dimension > self.first_faint:
            faint = self.faint[: dimension - self.first_faint]
            return PaddedLadder(self.first_faint, weak - len(faint), tapered=True, faint=faint)
        return (
            GridLadder(dimension, weak, WIDE_REACH, growth=WIDE_GROWTH, kinked=self.kinked)
            if self.wide and dimension <= 2
            else GridLadder(dimension, weak, tapered=not self.wide, kinked=self.kinked)
        )

    def rule(self, dimension: int, rung: int, sample: int = 0) -> Rule:
        if self.automatic:
            return self.ladder(dimension).rule(rung if dimension else 0)
        rule = self.request.rule(dimension, (self.replicate, sample))
        return balanced(rule) if rule.method == "monte-carlo" else rule

    def shown_rule(self, dimension: int, rung: int, *, nested: bool) -> Rule:
        """To name a rung by. Nested levels never meet in one rule, which at a leaf's rung could be huge."""
        return (
            Scheme(wide=self.wide).rule(1, rung) if nested and self.automatic else self.rule(dimension, rung)
        )

    def assign(self, dimension: int, rungs: Array) -> Iterator[tuple[Rule, Array]]:
        """Each rule in use, with the units that get it. Units at rung -1 are left out."""
        if self.sampled and dimension:
            for sample in range(min(_SAMPLES, len(rungs))):
                units = np.arange(sample, len(rungs), _SAMPLES)
                yield self.rule(dimension, 0, sample), units[rungs[units] >= 0]
            return
        for rung in np.flatnonzero(np.bincount(rungs + 1)[1:]):
            yield self.rule(dimension, int(rung)), np.flatnonzero(rungs == rung)
