"""Climb the likelihood of a sketch from many covariances at once, to see whether they all lead one way.

The covariance of the effects is σ² F Fᵀ. Given F, the fixed effects and σ have closed forms. The score in
F is (U − I) F, where U adds up the squares of the groups' scores for their effects and I their
information. A step multiplies F by the square root of I⁻¹ U. That crosses many decades at once and, unlike
EM, can turn a covariance of rank one.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels import climbing
from jointmix.likelihood.sketch import RIDGE, Sketch

# The variance that effects add to a row of the sketch, next to the noise: at the low end for the most
# informative group, and otherwise for an average one.
_LOW, _MIDDLE, _HIGH = 0.3, 3.0, 1e7
_MOST_SINGLED_OUT = 4
_ODD_GROUPS = 2
_TINY = 1e-300
# Groups are alike if the best informed has at most this many times the information of the least.
_ALIKE = 3.0
_MOST_STEPS = 40
_LAST_STEPS = 3
# In the log-likelihood. One Newton step finishes from here.
_SMALL_GAIN = 0.002
# Climbers have met, or stopped, when no row's log SD differs by more than this.
_MET, _SETTLED = 0.25, 0.003
# A conflict raises the log of the variance between groups by this much, and the gain within them need be
# only a `_SLACK`th of that loss.
_CONFLICT, _SLACK = 0.5, 10.0
# A stall: this far in a log SD, no more than this much lower, and gaining less than this share in a step.
_FAR, _NEARLY, _STALLED = 1.0, 40.0, 0.1


class Site(NamedTuple):
    """A place to start a fit from, in the sketch's units."""

    coefficients: Array
    noise_sd: float
    covariance: Array


class Climbers(NamedTuple):
    """Points of the profile likelihood, along the first axis of each field."""

    factors: Array
    coefficients: Array
    noise_sds: Array
    values: Array
    #: For each row of each group, the log of its SD given the earlier rows, next to the noise.
    log_sds: Array
    #: U and I.
    squares: Array
    information: Array

    def take(self, which: Array) -> "Climbers":
        return Climbers(*(part[which] for part in self))

    def sites(self) -> list[Site]:
        parts = zip(self.coefficients, self.noise_sds, self.factors, strict=True)
        return [Site(coefficients, sd, sd**2 * factor @ factor.T) for coefficients, sd, factor in parts]

    def distinct(self) -> "Climbers":
        """Highest first, without those that have met a higher one."""
        near = np.abs(self.log_sds[:, None] - self.log_sds).max(axis=2) < _MET
        kept: list[int] = []
        for index in np.argsort(-self.values):
            if np.isfinite(self.values[index]) and not near[index, kept].any():
                kept.append(int(index))
        return self.take(np.array(kept, dtype=int))


def _climbers(sketch: Sketch, factors: Array, restricted: bool) -> Climbers:
    count, size = factors.shape[:2]
    rows, log_sds = sketch.whitened(factors)
    rows = np.ascontiguousarray(rows)
    flat = rows.reshape(count, rows.shape[1], -1)
    products = (rows * sketch.weights).reshape(flat.shape) @ flat.transpose(0, 2, 1)
    n_fixed = len(sketch.within) - 1
    found = climbing.Profiles(
        np.empty((count, n_fixed)),
        np.empty(count),
        np.empty(count),
        np.zeros((count, size, size)),
        products[:, :size, :size].copy(),
    )
    climbing.profile(
        rows,
        sketch.weights,
        products[:, size:, size:] + sketch.within,
        RIDGE * sketch.n_rows,
        climbing.Noise(max(sketch.n_rows - n_fixed * restricted, 1.0), RIDGE, sketch.most_noise),
        restricted,
        np.empty((n_fixed + 1, *rows.shape[2:])),
        found,
    )
    coefficients, noise_sds, values, squares, information = found
    values -= log_sds.sum(axis=1) @ sketch.weights
    return Climbers(
        factors, coefficients, noise_sds, values, log_sds.reshape(count, -1), squares, information
    )


def _stepped(climbers: Climbers, free: Array) -> Array:
    factors = climbers.factors.copy()
    climbing.step(climbers.information * free, climbers.squares * free, factors, np.empty((2, *free.shape)))
    return factors


def _first_factors(sketch: Sketch, free: Array) -> Array:
    """All small, middling, or so large that each group is fitted alone; then large in one direction."""
    size = len(free)
    loadings = sketch.between[:, :size]
    responses = sketch.between[:, -1]
    strengths = np.square(loadings).sum(axis=0)
    typical = 1 / np.sqrt(strengths @ sketch.weights / sketch.weights.sum() + _TINY)
    low = np.diag(np.sqrt(_LOW / (strengths.max(axis=1) + _TINY)))
    factors = [low, np.diag(np.sqrt(_MIDDLE) * typical), np.diag(np.sqrt(_HIGH) * typical)]
    if size > 1:
        odd = np.argsort(-np.square(responses).sum(axis=0))[:_ODD_GROUPS]
        own_effects = np.linalg.pinv(loadings[:, :, odd].transpose(2, 0, 1)) @ responses[:, odd].T[:, :, None]
        for direction in [*np.eye(size)[:_MOST_SINGLED_OUT], *own_effects[:, :, 0]]:
            along = np.outer(direction, direction) * free / (direction @ direction + _TINY)
            factors.append(low + np.sqrt(_HIGH) * typical.min() * along)
    return np.array(factors)


def _in_conflict(sketch: Sketch, factor: Array, pooled: Array, within: Array) -> bool:
    """Whether these two fits of the fixed effects come anywhere near to making two maxima.

    The second is better within the groups, and pays for that with a larger variance between them.
    Groups count as they do under `factor`.
    """
    to_residuals = np.column_stack([np.append(-pooled, 1), np.append(-within, 1)])
    size = len(sketch.between)
    n_groups = sketch.weights.sum()
    rows = sketch.whitened(factor[None])[0][0, size:]
    between = np.square(to_residuals.T @ rows.transpose(1, 0, 2)).sum(axis=0) @ sketch.weights
    inside = (to_residuals * (sketch.within @ to_residuals)).sum(axis=0)
    spreading = np.log(between[1] / between[0])
    gain = (inside[0] - inside[1]) / min(inside[1] / (sketch.n_rows - n_groups), sketch.most_noise)
    return bool(spreading > _CONFLICT and _SLACK * gain > n_groups * spreading)


class _Stall(NamedTuple):
    """Where a climber, far from the leader but nearly as high, made up the least `share` of that gap."""

    share: float
    site: Site | None

    def updated(self, before: Climbers, after: Climbers) -> "_Stall":
        leader = np.nan_to_num(after.values, nan=-np.inf).argmax()
        gaps = after.values[leader] - after.values
        far = np.abs(after.log_sds - after.log_sds[leader]).max(axis=1) > _FAR
        shares = np.where(far & (gaps < _NEARLY), np.abs(after.values - before.values) / gaps, np.inf)
        slowest = shares.argmin()
        return _Stall(shares[slowest], after.sites()[slowest]) if shares[slowest] < self.share else self


def _closer(sketch: Sketch, climbers: Climbers, free: Array, restricted: bool) -> Climbers:
    """A lone climber goes on a little, since its steps cost a fraction of the fit's."""
    for _ in range(_LAST_STEPS if len(climbers.values) == 1 else 0):
        after = _climbers(sketch, _stepped(climbers, free), restricted)
        gain = after.values[0] - climbers.values[0]
        if gain > 0:
            climbers = after
        if not gain > _SMALL_GAIN:
            break
    return climbers


def _has_like_groups(sketch: Sketch) -> bool:
    """With one effect that all groups tell about as much of, only a conflict can make two maxima."""
    strengths = np.square(sketch.between[0, 0])
    return len(sketch.between) == 1 and bool(strengths.max() <= _ALIKE * strengths.min())


def survey(sketch: Sketch, free: Array, restricted: bool, exact: bool, rough: bool) -> list[Site]:
    """The maxima, highest first. `free` says which effects may be correlated.

    Unless the sketch is `exact`, the model may have maxima that it lacks. So both ends of a conflict
    follow, or else a place where a climber nearly stopped. A lone site may be `rough`.
    """
    factors = _first_factors(sketch, free)
    climbers = _climbers(sketch, factors, restricted)
    ends = climbers._replace(factors=_stepped(climbers, free))
    pooled, middle, within, *_ = ends.sites()
    conflicts = partial(_in_conflict, sketch, pooled=pooled.coefficients, within=within.coefficients)

    def off_zero(site: Site) -> Site:
        # The model may want a variance that the sketch does not, and could not leave zero.
        return site._replace(covariance=site.covariance + (site.noise_sd * factors[0]) ** 2)

    if (
        rough
        and np.isfinite(climbers.values).all()
        and _has_like_groups(sketch)
        and not conflicts(factors[1])
    ):
        return [off_zero(middle)]
    stall = _Stall(_STALLED, None)
    for step in range(_MOST_STEPS):
        before = climbers
        climbers = _climbers(sketch, _stepped(climbers, free) if step else ends.factors, restricted)
        settled = np.abs(climbers.log_sds - before.log_sds).max() < _SETTLED
        stall = stall if exact else stall.updated(before, climbers)
        climbers = climbers.distinct()
        if settled or len(climbers.values) <= 1:
            break
    if exact:
        return _closer(sketch, climbers, free, restricted).sites()
    sites = climbers.sites()
    if sites and conflicts(climbers.factors[0]):
        sites += [pooled, within]
    if stall.site is not None and len(sites) == 1:
        sites.append(stall.site)
    return list(map(off_zero, sites))
