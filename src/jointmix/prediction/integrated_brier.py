"""The Brier score averaged over a window, for a model and for one that gives everyone the observed risk."""

from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.prediction.metrics import Measure, Moment, Window

#: The shares of the horizon at which risks are predicted. Between them they are interpolated, which matters
#: little, since the score is at its least near the true risk. They are closer where a hazard may be steep.
PATH_SHARES = np.array([0.05, 0.2, 0.45, 0.7, 1.0])
# The score jumps at each event, so its mean is taken at the middles of equal pieces.
_PIECES = 40
_MIDDLES = (np.arange(_PIECES) + 0.5) / _PIECES
# (pieces, predictions): linear between the predictions, and zero at the landmark.
_INTERPOLATION = np.column_stack(
    [np.interp(_MIDDLES, np.append(0, PATH_SHARES), np.append(0, unit)) for unit in np.eye(len(PATH_SHARES))]
)


def _integrated(window: Window, risk_at: Callable[[int, Moment], Array | float]) -> Measure:
    moments = map(window.part_way, _MIDDLES)
    return window.mean_over((one, (one.case - risk_at(piece, one)) ** 2) for piece, one in enumerate(moments))


def integrated_brier(window: Window, path: Array) -> Measure:
    return _integrated(window, lambda piece, _: path @ _INTERPOLATION[piece])


def null_integrated_brier(window: Window) -> Measure:
    """The score is least at the observed risk, so the error in that risk adds no influence."""
    return _integrated(
        window,
        lambda _, moment: float(window.weights @ (moment.inverse * moment.case) / window.weights.sum()),
    )
