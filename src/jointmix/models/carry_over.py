"""What the other rows of a series tell of a row's residual, given the random effects."""

import numpy as np

from jointmix.arrays import Array, Indices, group_sums
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.series import Series, SeriesAt
from jointmix.models.chunks import Chunk
from jointmix.models.serial import serial_of
from jointmix.models.submodel import Submodel

# At the time of a visit nothing is left of the variance, but its log must be finite.
_LEAST_SHARE = 1e-16


def series_at(submodel: Submodel, natural: Array, chunk: Chunk, index: int) -> SeriesAt | None:
    """For the rows of a chunk's `index`th submodel, if their residuals are correlated."""
    serial = serial_of(submodel, chunk, chunk.responses[index])
    return None if serial is None else Series.of(serial).at(natural)


def standardised(submodel: Submodel, values: Array, at: Predictors) -> Array:
    """The residuals over their SD, where the predictors have a column for each draw of the effects."""
    return np.asarray(
        (submodel.family.linearise(values[:, None], at.size) - at.main) * np.exp(-at.auxiliary[0])
    )


def given_earlier(submodel: Submodel, series: SeriesAt, values: Array, at: Predictors) -> Predictors:
    """Each row's mean and log SD given the earlier rows of its series. So given, the rows are independent."""
    residuals = standardised(submodel, values, at)
    shares = series.innovation_sds[:, None]
    foreseen = residuals - shares * series.whiten(residuals)
    (log_sd,) = at.auxiliary
    return at._replace(main=at.main + foreseen * np.exp(log_sd), auxiliary=(log_sd + np.log(shares),))


class CarryOver:
    """To some subjects' new `time`s from their visits. Under `car1`, only the nearest on each side counts."""

    def __init__(self, submodel: Submodel, chunk: Chunk, index: int, subject: Indices, time: Array) -> None:
        self._submodel = submodel
        self._observed = submodel.observe(chunk, index)
        visits = chunk.responses[index]
        # This refuses two visits at one time.
        serial_of(submodel, chunk, visits)
        is_visit = np.arange(len(visits) + len(time)) < len(visits)
        order = np.lexsort([np.append(visits.time, time), np.append(visits.subject, subject)])
        n_earlier = np.cumsum(is_visit[order])[np.argsort(order)][len(visits) :]
        sides = np.array([n_earlier - 1, n_earlier])
        self._present = (sides >= visits.bounds[subject]) & (sides < visits.bounds[subject + 1])
        #: Each pair of a new row and a visit next to it.
        self._new = np.nonzero(self._present)[1]
        self._visit = sides[self._present]
        self._gaps = np.abs(visits.time[self._visit] - time[self._new])

    def _weights(self, natural: Array) -> tuple[Array, Array]:
        """Of each pair's standardised residual; and the share of each new row's variance that is left."""
        assert self._submodel.residual is not None
        correlations = np.zeros(self._present.shape)
        positions = np.column_stack([np.zeros(len(self._gaps)), self._gaps])
        correlations[self._present] = self._submodel.residual.matrix(positions, natural)[:, 0, 1]
        between = correlations.prod(axis=0)
        weights = correlations * (1 - correlations[::-1] ** 2) / np.maximum(1 - between**2, _LEAST_SHARE)
        return weights[self._present], np.maximum(1 - (weights * correlations).sum(axis=0), _LEAST_SHARE)

    def applied(
        self, natural: Array, factor: Array, at: Predictors, loadings: Array
    ) -> tuple[Predictors, Array]:
        """The new rows' predictors with the effects at zero, and their loadings, given the visits."""
        submodel = self._submodel
        values, size, designs = self._observed
        seen = submodel.at_zero(natural, designs, size)
        weights, left = self._weights(natural)
        (log_sd,) = at.auxiliary
        weights *= np.exp(log_sd[self._new] - seen.auxiliary[0][self._visit])
        residuals = submodel.family.linearise(values, size) - seen.main
        columns = np.column_stack([residuals, submodel.loadings(designs, factor)[0]])
        carried = group_sums(weights[:, None] * columns[self._visit], self._new, len(left))
        given = at._replace(main=at.main + carried[:, 0], auxiliary=(log_sd + np.log(left) / 2,))
        return given, loadings - carried[:, 1:]
