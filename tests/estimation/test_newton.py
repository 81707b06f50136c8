import numpy as np
import pytest

import jointmix as jm
from jointmix.estimation.newton import maximise
from jointmix.estimation.objective import Pass
from tests import simulated
from tests.support import assert_same


def evaluator(function):
    def evaluate(working, states):
        value, gradient, hessian = function(*working)
        return Pass(working, value, gradient, hessian, True, [], 0.0, hessian)

    return evaluate


def test_a_saddle_with_no_slope_is_left():
    evaluate = evaluator(
        lambda x, y: (
            -((x * x - 1) ** 2) - y * y,
            np.array([-4 * x * (x * x - 1), -2 * y]),
            np.diag([4 - 12 * x * x, -2]),
        )
    )
    at, converged = maximise(evaluate, evaluate(np.zeros(2), []), 1e-6)
    assert converged
    assert np.abs(at.working) == pytest.approx([1, 0], abs=1e-6)


def test_a_step_into_undefined_ground_is_taken_back():
    evaluate = evaluator(
        lambda x: (np.log(x) - 100 * x if x > 0 else np.nan, np.array([1 / x - 100]), np.array([[-1 / x**2]]))
    )
    at, converged = maximise(evaluate, evaluate(np.ones(1), []), 1e-6)
    assert converged
    assert at.working[0] == pytest.approx(0.01)


def test_a_likelihood_with_no_maximum_does_not_converge():
    evaluate = evaluator(lambda x: (x, np.ones(1), np.zeros((1, 1))))
    assert not maximise(evaluate, evaluate(np.zeros(1), []), 1e-6)[1]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_rare_level_in_a_large_study_has_a_settled_standard_error(seed):
    data = simulated.groups(20_000, 4, seed, sds=(1, 0)).assign(rare=0)
    rows = np.random.default_rng(seed).choice(len(data), 8, replace=False)
    data.loc[rows, "rare"], data.loc[rows, "y"] = 1, [1] * 7 + [0]
    fits = (jm.glmm("y ~ t + x + rare + (1 | g)", data, "binomial", tolerance=one) for one in (0.01, 1e-5))
    assert_same(*fits, within=0.003)
