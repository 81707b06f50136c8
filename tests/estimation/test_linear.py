import numpy as np
import pytest

import jointmix as jm
from jointmix.estimation.laplace_fitting import _SCHEME
from jointmix.estimation.linear import with_true_hessian
from jointmix.estimation.objective import Objective
from tests.estimation.test_restriction import unbalanced

STEP = 1e-5
WEIGHTED = {"weights": "w", "weight_type": "frequency"}


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("t + x + (1 | top/g)", WEIGHTED),
        ("t + x + (t | g) + (1 | item)", {}),
        ("t + x + (t || g) + (0 + x | item)", {}),
        ("0 + (1 | g) + (1 | item)", {}),
    ],
)
def test_the_true_hessian_is_the_slope_of_the_gradient(terms, options, reml):
    fit = jm.glmm(f"y ~ {terms}", unbalanced().eval("w = 1 + top % 2"), reml=reml, **options)
    training = fit._training("test")
    model, study = training.estimates.model, training.study
    objective = Objective.build(training.likelihood, study.pool, study.chunks, 0, training.estimates.natural)

    def evaluate(working):
        return objective.evaluate(working, _SCHEME, objective.states)

    working = training.estimates.working + 0.1
    steps = STEP * np.eye(len(working))
    slopes = [(evaluate(working + step).gradient - evaluate(working - step).gradient) for step in steps]
    expected = np.array(slopes) / (2 * STEP)
    found = with_true_hessian(objective, model.fixed_effects.n_fixed, evaluate(working)).hessian
    assert found == pytest.approx(expected, abs=1e-4 * np.abs(expected).max())
