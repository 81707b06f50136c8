"""What is known of a response at some rows, and each kind of interval around its mean."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.inference.delta import covariance_root
from jointmix.likelihood.families.family import Predictors
from jointmix.models.estimates import Estimates
from jointmix.models.submodel import Submodel
from jointmix.prediction.means import Expected, Scale
from jointmix.prediction.observations import observation_limits
from jointmix.prediction.parts import Predictand

#: Each allows for more than the one before: the estimates' error, the subject's own random effects,
#: and the error of a new measurement.
INTERVALS = ("parameters", "subject", "observation")
# Beyond this standard error the likelihood of a log dispersion is flat on one side, as when counts are not
# overdispersed. A normal error would then reach values on the other side that the data rule out.
_MOST_DISPERSION_ERROR = 1.0
# In standard errors, for a second difference.
_STEP = 0.25
_HALVINGS = 40


def variance_gain(estimates: Estimates, variance: Callable[[Array], Array]) -> Array:
    """How much larger a variance is on average over the parameters' error, where it curves upwards.

    Few rows say little of a group's dispersion, so the variance of its effects is often estimated near zero,
    where the slope shows no error at all.
    """
    root = covariance_root(estimates)
    determined = root[:, : root.shape[1] - estimates.flat.shape[1]]
    at_estimates = variance(estimates.natural)
    gain = np.zeros_like(at_estimates)
    for step in _STEP * determined.T:
        up, down = (
            variance(estimates.model.parameters.at(estimates.working + s).natural) for s in (step, -step)
        )
        gain += ((up + down) / 2 - at_estimates) / _STEP**2
    return np.asarray(np.fmax(gain, 0))


def _mixture_limits(centres: Array, sds: Array, shares: Array, confidence: float) -> Array:
    """(2, rows), by bisection between the normals' own. The arguments are (classes, rows)."""
    tails = np.array([[1 - confidence], [1 + confidence]]) / 2
    own = centres + special.ndtri(tails)[:, None] * sds
    low, high = own.min(axis=1), own.max(axis=1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        short = (shares * special.ndtr((middle[:, None] - centres) / sds)).sum(axis=1) < tails
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.asarray((low + high) / 2)


class Belief(NamedTuple):
    """The predictors are at their means over the random effects."""

    submodel: Submodel
    scale: Scale
    at: Predictors
    #: Of the first few predictors, over those effects: (rows, predictors, predictors).
    cov: Array
    mean: Array
    #: With latent classes: the belief in each, and the rows' shares of them.
    by_class: Sequence[Any] = ()
    shares: Array | None = None

    @classmethod
    def of(cls, wanted: Predictand, at_zero: Predictors, found: Expected) -> "Belief":
        return cls(wanted.submodel, wanted.scale, at_zero.shifted(found.shifts), found.cov, found.mean)

    @classmethod
    def mixed(cls, by_class: Sequence["Belief"], shares: Array) -> "Belief":
        """With the moments of the mixture, for shares (rows, classes)."""
        first = by_class[0]
        if len(by_class) == 1:
            return first
        predictors = np.array([[one.at.main, *one.at.auxiliary] for one in by_class])
        centres = np.einsum("jk,kpj->pj", shares, predictors)
        apart = (predictors - centres)[:, : first.cov.shape[1]]
        spreads = np.array([one.cov for one in by_class]) + np.einsum("kpj,kqj->kjpq", apart, apart)
        return first._replace(
            at=first.at._replace(main=centres[0], auxiliary=tuple(centres[1:])),
            cov=np.einsum("jk,kjpq->jpq", shares, spreads),
            mean=np.einsum("jk,kj->j", shares, [one.mean for one in by_class]),
            by_class=by_class,
            shares=shares,
        )

    @property
    def variance(self) -> Array:
        """Of the main predictor."""
        return self.cov[:, 0, 0]

    def loosened(self, gain: Array) -> "Belief":
        """With more variance, if only the main predictor is random."""
        by_class = [one.loosened(gain) for one in self.by_class]
        return self._replace(cov=self.cov + gain[:, None, None], by_class=by_class)

    def centres(self, interval: str) -> Array:
        """What the parameters' error moves, on the scale on which it is added: (centres, rows).

        There is one, and for an observation also the other predictors, as far as they have formulas.
        """
        if interval == "parameters":
            return self.scale.unbounded(self.mean)[None]
        if interval == "subject":
            return self.scale.unbounded(self.scale.mean(self.at))[None]
        with_formula = [one.spec.parameter is None for one in self.submodel.auxiliary]
        if any(with_formula):
            others = [own * moves for own, moves in zip(self.at.auxiliary, with_formula, strict=True)]
            return np.array([self.at.main, *others[: 1 + np.flatnonzero(with_formula)[-1]]])
        # An ordinal model's intercept is in its thresholds.
        intercept = -np.mean(self.at.auxiliary, axis=0) if self.submodel.ordered else 0
        return np.asarray(self.at.main + intercept)[None]

    def _whole_cov(self, slopes: Array) -> Array:
        """Of the centres of an observation, over the parameters' error and the random effects."""
        errors = np.linalg.norm(slopes[1:], axis=-1, keepdims=True)
        slopes = np.concatenate([slopes[:1], slopes[1:] / np.maximum(errors / _MOST_DISPERSION_ERROR, 1)])
        cov = np.einsum("pjk,qjk->jpq", slopes, slopes)
        n_random = self.cov.shape[1]
        cov[:, :n_random, :n_random] += self.cov
        return np.asarray(cov)

    def limits(self, interval: str, slopes: Array, confidence: float) -> Array:
        """(2, rows), given the slopes of the centres along independent errors of the parameters."""
        if interval == "observation":
            return observation_limits(self.submodel, self.at, self._whole_cov(slopes), confidence)
        error = np.square(slopes[0]).sum(axis=-1)
        if interval == "subject" and self.shares is not None:
            centres = np.array([one.centres(interval)[0] for one in self.by_class])
            variances = np.array(
                [one.scale.unbounded_variance(one.at, one.cov) + error for one in self.by_class]
            )
            ends = _mixture_limits(centres, np.sqrt(variances), self.shares.T, confidence)
            return np.array([self.scale.band(end, np.zeros(len(end)), confidence)[0] for end in ends])
        own = self.scale.unbounded_variance(self.at, self.cov) if interval == "subject" else 0
        return np.array(self.scale.band(self.centres(interval)[0], own + error, confidence))
