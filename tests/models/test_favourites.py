import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm
from benchmarks.maxima import SAME, fitted, restarted_maxima
from jointmix.estimation.fitting import Solution
from jointmix.estimation.objective import Pass
from jointmix.estimation.search import best_maximum
from tests import uneven_maxima


@pytest.mark.parametrize("seed", range(6))
def test_a_common_mean_is_at_the_best_of_its_maxima(seed):
    rng = np.random.default_rng(seed)
    level = np.repeat(np.arange(3), 12)
    y = rng.normal(rng.normal(0, 4, 3)[level], np.exp(rng.normal(0, 0.7, 3))[level])
    # Given the mean, each level's SD is the root mean square of its residuals.
    residuals = y.reshape(3, 12) - np.linspace(y.min(), y.max(), 20_000)[:, None, None]
    sds = np.sqrt(np.square(residuals).mean(axis=2, keepdims=True))
    best = stats.norm.logpdf(residuals, 0, sds).sum(axis=(1, 2)).max()
    fit = jm.glmm("y ~ 1", pd.DataFrame({"y": y, "level": level}), dispersion="~ C(level)", reml=False)
    assert fit.llf == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [("levels", 2), ("levels_in_groups", 21), ("location_scale", 13), ("location_scale", 46)],
)
def test_no_random_start_does_better(kind, seed):
    fit = fitted(uneven_maxima.case(kind, seed))
    assert fit.llf > restarted_maxima(fit, seed, 20)[0] - SAME


def test_a_peak_that_cannot_be_finished_gives_way_to_the_next():
    def climb(start):
        return Pass(start, float(start[0]), None, None, True, [], 0.0, None)

    def finish(working):
        if working[0] > 0:
            raise jm.FitError("The likelihood is not finite.")
        return Solution(climb(working), True, None, None, None)

    starts = list(np.array([[-1.0], [100.0], [-2.0]]))
    assert best_maximum(starts, climb, finish, 10).at.value == -1
    with pytest.raises(jm.FitError, match="not finite"):
        best_maximum([start + 3 for start in starts], climb, finish, 10)
