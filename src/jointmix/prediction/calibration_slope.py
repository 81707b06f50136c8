"""The calibration slope: the regression of the outcome on the complementary log-log of its predicted risk.

With x = log(-log(1 - risk)), the fitted risk is 1 - exp(-exp(a + slope * x)). Both coefficients are chosen so
that the residuals, weighted for censoring, sum to zero and are orthogonal to x. The binomial likelihood would
give a survivor of high risk an unbounded score, and its sandwich intervals cover less often.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Mask
from jointmix.prediction.metrics import FEWEST_COMPARED, Measure, Window

# Risks are kept this far from 0 and 1, where x is infinite.
_LEAST_RISK = 1e-6
# Above this, the fitted risk is one to every digit.
_LARGEST_PREDICTOR = 6.0
_MOST_STEPS = 100
_MOST_HALVINGS = 50
_SETTLED = 1e-9
# The share of its first gradient with which the far end of a step may point back.
_OVERSHOOT = 0.5


def _cloglog(risk: Array) -> Array:
    return np.asarray(np.log(-np.log1p(-np.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK))))


class _Regression(NamedTuple):
    """Rows whose outcome is known. Each fold has its own intercept, since its risks are from its own fit."""

    x: Array
    case: Mask
    weights: Array
    fold: Array

    def _by_fold(self, values: Array) -> Array:
        """For each row, the weighted sum over its fold."""
        return np.asarray(np.bincount(self.fold, self.weights * values)[self.fold])

    def residuals(self, predictor: Array) -> Array:
        return np.asarray(self.case + np.expm1(-np.exp(np.minimum(predictor, _LARGEST_PREDICTOR))))

    def newton(self, predictor: Array) -> tuple[Array, Array]:
        """How each row moves the slope per unit of its weight, and the step in each row's predictor."""
        bounded = np.minimum(predictor, _LARGEST_PREDICTOR)
        steepness = np.exp(bounded - np.exp(bounded))
        residuals = self.residuals(predictor)
        totals = self._by_fold(steepness)
        centred = self.x - self._by_fold(steepness * self.x) / totals
        moves = centred * residuals / (self.weights @ (steepness * centred**2))
        return moves, self._by_fold(residuals) / totals + (self.weights @ moves) * centred

    def solve(self) -> tuple[float, Array] | None:
        """The slope and each row's influence on it. The equations are the gradient of a concave function."""
        predictor = _cloglog(self._by_fold(self.case) / self._by_fold(np.ones(len(self.x))))
        slope = 0.0
        for _ in range(_MOST_STEPS):
            moves, step = self.newton(predictor)
            if np.abs(step).max() < _SETTLED:
                return slope, moves
            along = self.weights * step
            least = -_OVERSHOOT * (along @ self.residuals(predictor))
            lengths = (0.5**halvings for halvings in range(_MOST_HALVINGS))
            length = next(
                (one for one in lengths if along @ self.residuals(predictor + one * step) >= least), 0
            )
            if not length:
                break
            predictor = predictor + length * step
            slope += length * float(self.weights @ moves)
        return None


def calibration_slope(window: Window) -> Measure:
    """Undefined unless some case has a higher risk than a control of its fold, and some case a lower."""
    x = _cloglog(window.risk)
    weights = window.weights * window.inverse
    fold = np.full(len(x), -1)
    higher = lower = False
    for index, rows in enumerate(window.folds):
        known = rows[weights[rows] > 0]
        cases, controls = x[known[window.case[known]]], x[known[window.control[known]]]
        if len(cases) and len(controls):
            fold[known] = index
            higher |= cases.max() > controls.min()
            lower |= cases.min() < controls.max()
    if not (higher and lower and window.covered):
        return window.undefined()
    used = fold >= 0
    with np.errstate(all="ignore"):
        solved = _Regression(x[used], window.case[used], weights[used], fold[used]).solve()
    if solved is None:
        return window.undefined()
    direct = np.zeros(len(x))
    direct[used] = window.inverse[used] * solved[1]
    measure = window.measure(solved[0], direct)
    fewest = min(window.known(window.case & used), window.known(window.control & used))
    return measure._replace(supported=measure.supported and fewest >= FEWEST_COMPARED)
