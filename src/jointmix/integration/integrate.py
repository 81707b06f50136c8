"""The mean of a user's function over a latent effect."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jointmix.arguments import MODEL, described
from jointmix.arrays import Array, log_sums
from jointmix.errors import FitWarning, warn
from jointmix.integration.adaptation import Adaptation, adapt
from jointmix.integration.distributions import Discrete, Normal
from jointmix.integration.ladder import (
    ERROR_MULTIPLE,
    MOST_NODES,
    REPLICATES,
    SAMPLING,
    GridLadder,
    Request,
)
from jointmix.integration.rules import Rule

LogFunction = Callable[[Array], Array]

# A scan for modes: its points, their spread in prior SDs, and how many of the best and of any others go on.
_SCAN_POINTS = 256
_SCAN_SPREAD = 2.0
_BEST_STARTS = 2
_OTHER_STARTS = 8
# In posterior SDs.
_SPACING = 1e-2
_MODE_TOLERANCE = 1e-6
# A mode whose log height is this far below the main one's holds no mass.
_NEGLIGIBLE_DEPTH = 40.0
# In posterior SDs, how far the first trapezoid rung looks: in few dimensions, and in more.
_FEW_DIMENSIONS = 2
_LONG_REACH = 60.0
_SHORT_REACH = 9.0
# That rung sees a mode this far away. Each later one has steps that are shorter by this ratio.
_FIRST_SIGHT = 10.0
_STEP_RATIO = 0.7
_SAMPLE_SIZES = (2**10, 2**12, 2**14, 2**16)


@dataclass(frozen=True)
class Integral:
    """`error` is estimated for `log_value`. `nodes` are effects, and `weights` their posterior weights."""

    log_value: float
    error: float
    nodes: Array
    weights: Array
    method: str

    @property
    def value(self) -> float:
        """The integral itself, whose log is `log_value`."""
        return float(np.exp(self.log_value))


def evaluate(log_f: LogFunction, effects: Array) -> Array:
    """Call a user's function and check what it returns."""
    with np.errstate(divide="ignore", over="ignore"):
        values = np.asarray(log_f(effects.copy()), dtype=float)
    if values.shape not in ((len(effects),), (len(effects), 1)):
        raise ValueError(
            f"The function must map effects of shape {effects.shape} to {len(effects)} values, "
            f"but gave shape {values.shape}."
        )
    values = values.reshape(-1)
    if not (values < np.inf).all():
        at = int(np.argmin(values < np.inf))
        raise ValueError(f"The function gave {values[at]} at {effects[at]}; a log must be finite or -inf.")
    return values


def _weighted_sum(log_terms: Array, effects: Array, method: str) -> Integral:
    if log_terms.max() == -np.inf:
        return Integral(-np.inf, 0.0, effects, np.zeros(len(effects)), method)
    total, weights = log_sums(log_terms, np.array([0, len(log_terms)]))
    return Integral(float(total[0]), 0.0, effects, weights, method)


def _gap(one: Integral, other: Integral) -> float:
    """Two rules that both find nothing have not agreed: they may both have missed it."""
    return np.inf if one.log_value == -np.inf else abs(one.log_value - other.log_value)


class NormalIntegrand:
    """A function of a normal effect, in standard coordinates, with the place of its highest mode."""

    def __init__(self, log_f: LogFunction, prior: Normal) -> None:
        self._log_f, self._prior = log_f, prior
        self.dimension = prior.rank
        scan = np.random.default_rng(0).standard_normal((_SCAN_POINTS, self.dimension)) * _SCAN_SPREAD
        scan[0] = 0
        heights = self._log_posterior(scan)
        # The best points of the scan find the main mode; arbitrary ones find any other.
        order = np.append(
            np.argsort(-heights)[:_BEST_STARTS], np.flatnonzero(heights > -np.inf)[:_OTHER_STARTS]
        )
        start = Adaptation.of_prior(len(order), self.dimension)._replace(centres=scan[order])
        modes, scales = adapt(lambda _, z: self._log_values(z), start, _SPACING, _MODE_TOLERANCE)
        heights = self._log_posterior(modes)
        main = int(np.argmax(heights))
        self.mode, self.scale = modes[main], scales[main]
        distances = np.linalg.norm(np.linalg.solve(self.scale, (modes - self.mode).T), axis=0)
        # The distance, in its own standard deviations, from the main mode to the furthest that matters.
        self._spread = float(distances[heights >= heights[main] - _NEGLIGIBLE_DEPTH].max())

    def effects(self, z: Array) -> Array:
        return np.asarray(self._prior.mean + z @ self._prior.support.T)

    def _log_values(self, z: Array) -> Array:
        return evaluate(self._log_f, self.effects(z.reshape(-1, self.dimension))).reshape(z.shape[:-1])

    def _log_posterior(self, z: Array) -> Array:
        return np.asarray(self._log_values(z) - np.square(z).sum(axis=-1) / 2)

    def apply(self, rule: Rule, adapted: bool = True) -> Integral:
        z = self.mode + rule.nodes @ self.scale.T if adapted else rule.nodes
        log_jacobian = np.linalg.slogdet(self.scale)[1] if adapted else 0.0
        log_terms = rule.log_volumes + self._log_posterior(z) + log_jacobian
        return _weighted_sum(log_terms, self.effects(z), rule.method)

    def sampled(self, request: Request) -> Integral:
        """The requested sample, with an error from independent repeats of it."""
        first, *others = (
            self.apply(request.rule(self.dimension, (repeat,)), request.adapted)
            for repeat in range(REPLICATES + 1)
        )
        spread = math.sqrt(np.mean([_gap(first, other) ** 2 for other in others]) / 2)
        return replace(first, error=ERROR_MULTIPLE * spread)

    def refined(self, request: Request) -> Integral:
        """Climb the ladder until the error is within the tolerance, or the rungs run out."""
        few = self.dimension <= _FEW_DIMENSIONS
        reach = max(_LONG_REACH, 2 * self._spread) if few else _SHORT_REACH + self._spread
        ladder = GridLadder(self.dimension, reach=reach, budget=MOST_NODES)
        if not ladder.affordable:
            for size in _SAMPLE_SIZES:
                result = self.sampled(replace(request, integration="qmc", nodes=size))
                if result.error <= request.tolerance:
                    break
            return result
        # Nothing is known of the function's tails, so a wide rung must agree, and it must be fine
        # enough to see the furthest mode.
        finer_rungs = math.ceil(math.log(max(self._spread / _FIRST_SIGHT, 1), 1 / _STEP_RATIO))
        least = ladder.first_trapezoid + finer_rungs
        result = self.apply(ladder.rule(0))
        gap = np.inf
        for rung in range(1, ladder.top + 1):
            finer = self.apply(ladder.rule(rung))
            # Two rungs can agree by luck; three seldom do.
            previous = gap
            gap = _gap(result, finer)
            result = replace(finer, error=max(gap, previous))
            if result.error <= request.tolerance and rung >= least:
                return result
        unseen = self._spread > 1 and ladder.top < least
        return replace(result, error=np.inf) if unseen else result


def integrate_as(log_f: LogFunction, prior: Normal | Discrete, request: Request) -> Integral:
    if isinstance(prior, Discrete):
        possible = prior.probabilities > 0
        log_terms = np.full(len(possible), -np.inf)
        log_terms[possible] = evaluate(log_f, prior.values[possible]) + np.log(prior.probabilities[possible])
        return _weighted_sum(log_terms, prior.values, "exact")
    if not isinstance(prior, Normal):
        raise TypeError(f"`prior` must be a Normal or a Discrete, not {type(prior).__name__}.")
    if prior.rank == 0:
        return integrate_as(log_f, Discrete([prior.mean], [1.0]), request)
    integrand = NormalIntegrand(log_f, prior)
    if request.method in SAMPLING:
        return integrand.sampled(request)
    if request.method != "auto":
        result = integrand.apply(request.rule(prior.rank), request.adapted)
        reference = integrand.refined(request)
        return replace(result, error=_gap(result, reference) + reference.error, method=request.method)
    result = integrand.refined(request)
    if not result.error <= request.tolerance:
        warn(
            f"The integral reached an estimated error of {result.error:.2g}, not the tolerance of "
            f"{request.tolerance:.2g}. It may have a jump, a narrow peak, distant modes or too many "
            "dimensions.",
            FitWarning,
        )
    return result


@described(MODEL)
def integrate(
    log_f: LogFunction,
    prior: Normal | Discrete,
    *,
    integration: str = "auto",
    nodes: int | None = None,
    tolerance: float = 1e-8,
    seed: int = 0,
) -> Integral:
    """The mean of `exp(log_f(b))` over a latent effect.

    A very narrow peak beside a broad one can go unseen.

    Parameters
    ----------
    log_f
        A function from an (n, d) array of effects to n values.
    prior
        The effect's distribution: a `Normal` or a `Discrete`.
    tolerance
        The error in the log of the integral that `auto` must reach.
    seed
        The seed of the sampling rules.
    """
    return integrate_as(log_f, prior, Request(integration, nodes, tolerance, seed))
