"""The classes' shares given some covariates, averaged over the other ones of `membership`.

The average is over subjects and not rows, so it does not depend on who leaves early.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask, added
from jointmix.inference.delta import with_gradients
from jointmix.models.chunks import Chunk, Study
from jointmix.models.classes import Classes
from jointmix.models.estimates import Estimates

_LEAST_SHARE = 1e-9


def _normal_equations(classes: Classes, kept: Mask, natural: Array, chunk: Chunk) -> tuple[Array, ...]:
    """With the slopes of the right side in the coefficients of `membership`."""
    design = classes.design(chunk)
    priors, weighted = classes.priors(design, natural), design[:, kept].T * chunk.weights
    by_odds = priors[:, :, None] * (np.eye(classes.count) - priors[:, None])[:, :, 1:]
    slopes = np.einsum("zj,jkl,jm->zklm", weighted, by_odds, design, optimize=True)
    return weighted @ design[:, kept], weighted @ priors, slopes


def _squares(classes: Classes, kept: Mask, natural: Array, fitted: Array, power: int, chunk: Chunk) -> Array:
    design = classes.design(chunk)
    residuals = classes.priors(design, natural) - design[:, kept] @ fitted
    pulls = (design[:, kept, None] * residuals[:, None]).reshape(len(design), -1)
    return np.asarray((pulls.T * chunk.weights**power) @ pulls)


class Shares(NamedTuple):
    """They are linear in the `kept` columns of `membership`, unless those are all of them."""

    estimates: Estimates
    kept: Mask
    coefficients: Array  # (kept columns, classes)
    slopes: Array  # with two more axes, those of the coefficients of `membership`
    #: Independent errors of the coefficients, from having seen only a sample of the other covariates.
    errors: Array

    @classmethod
    def of(cls, estimates: Estimates, study: Study, covariates: Collection[str]) -> "Shares":
        classes, natural = estimates.model.classes, estimates.natural
        assert classes is not None
        kept = np.array(
            [
                all(key in covariates for part in parts for key in part.factor.variables)
                for parts in classes.predictor.fixed.columns
            ]
        )
        gram, totals, slopes = added(study.run(_normal_equations, classes, kept, natural))
        inverse = np.linalg.pinv(gram, hermitian=True)
        fitted = inverse @ totals
        power = 2 if study.weight_type == "sampling" else 1
        variances, axes = np.linalg.eigh(sum(study.run(_squares, classes, kept, natural, fitted, power)))
        errors = inverse @ (axes * np.sqrt(np.maximum(variances, 0))).T.reshape(-1, *fitted.shape)
        return cls(estimates, kept, fitted, np.tensordot(inverse, slopes, 1), errors)

    def _at(self, design: Array, natural: Array, error: Array | float = 0.0) -> Array:
        classes = self.estimates.model.classes
        assert classes is not None
        if self.kept.all():
            return classes.priors(design, natural)
        moved = (natural - self.estimates.natural)[classes.indices]
        coefficients = self.coefficients + np.tensordot(self.slopes, moved, 2) + error
        return np.asarray(np.clip(design[:, self.kept] @ coefficients, _LEAST_SHARE, 1))

    def with_errors(
        self, design: Array, function: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array, Array]:
        """As `with_gradients`, of a function of the natural parameters and these subjects' shares."""
        value, slopes, gradients = with_gradients(
            self.estimates, lambda at: function(at, self._at(design, at))
        )
        natural = self.estimates.natural
        of_sample = [function(natural, self._at(design, natural, error)) - value for error in self.errors]
        return value, np.column_stack([*of_sample, slopes]), gradients
