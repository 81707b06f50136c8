"""Wider intervals for predictions, where few centres leave their variance uncertain."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask
from jointmix.inference.delta import gradients_from
from jointmix.inference.freedom import critical_value, critical_values, degrees_of_freedom
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort


class FewCentres(NamedTuple):
    estimates: Estimates
    #: By subject.
    in_new_centre: Mask

    @classmethod
    def of(cls, estimates: Estimates, cohort: Cohort) -> "FewCentres | None":
        known = estimates.model.known_centres
        if known is None or not estimates.cov_changes.size:
            return None
        return cls(estimates, known.places_of(cohort.clusters, len(cohort.ids)) < 0)

    def ratios(self, slopes: Array, confidence: float) -> Array:
        """Of t's critical value to the normal's, for values with these slopes along the covariance's root."""
        gradients = gradients_from(self.estimates, slopes.reshape(-1, slopes.shape[-1]))
        df = degrees_of_freedom(self.estimates, gradients)
        ratios = critical_values(confidence, df) / critical_value(confidence)
        return np.nan_to_num(ratios, nan=1.0).reshape(slopes.shape[:-1])

    def of_new_centre(self, errors: Array, own_errors: Array) -> Array:
        """A bound on the variance that a new centre adds, for values by subject and time.

        It is a part of the subject's own. The estimates' error holds it too, divided among the centres.
        """
        count = self.estimates.counts["groups"][self.estimates.model.spec.centre]
        return np.asarray(np.fmin(own_errors**2, count * errors**2) * self.in_new_centre[:, None])
