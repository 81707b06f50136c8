import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import jointmix as jm
from jointmix.likelihood.sketch import Sketch
from jointmix.models.survey import _climbers, _stepped

approx = pytest.approx


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_climber_and_its_step_agree_with_dense_algebra(size, restricted):
    rng = np.random.default_rng(size)
    sizes, factor = rng.integers(2, 8, 9), rng.normal(size=(size, size))
    groups, columns = np.repeat(np.arange(9), sizes), rng.normal(size=(size + 4, sizes.sum()))
    random, fixed, response = columns[:size].T, columns[size:-1].T, columns[-1]
    together = groups[:, None] == groups
    precision = np.linalg.inv(np.eye(len(groups)) + random @ factor @ factor.T @ random.T * together)
    information = fixed.T @ precision @ fixed
    projection = precision - precision @ fixed @ np.linalg.solve(information, fixed.T @ precision)
    freedom = len(groups) - 3 * restricted
    variance = response @ projection @ response / freedom
    log_dets = np.linalg.slogdet(precision)[1] - restricted * np.linalg.slogdet(information)[1]
    pulls = projection @ response
    squares = random.T @ (np.outer(pulls, pulls) * together) @ random / variance
    expected = random.T @ ((projection if restricted else precision) * together) @ random

    sketch = Sketch.of(columns.copy(), size, sizes, np.ones(9), np.inf)
    climbers = _climbers(sketch, factor[None], restricted)
    assert climbers.values[0] == approx((log_dets - freedom * (np.log(variance) + 1)) / 2)
    assert climbers.coefficients[0] == approx(np.linalg.solve(information, fixed.T @ precision @ response))
    stepped = linalg.sqrtm(np.linalg.solve(expected, squares)).real @ factor
    assert _stepped(climbers, np.ones((size, size), dtype=bool))[0] == approx(stepped)


@pytest.mark.parametrize(
    ("random", "response"),
    [
        ("(1 | top/g)", "of_g + t"),
        ("(t | top) + (1 | g)", "of_g + of_top * t"),
        ("(1 | top/g) + (1 | item)", "of_g + of_item"),
    ],
)
def test_a_response_that_several_factors_determine_is_refused(random, response):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 6)
    data = pd.DataFrame({"g": g, "top": g // 3, "item": np.arange(72) % 6, "t": rng.normal(size=72)})
    effects = {f"of_{name}": rng.normal(size=12)[data[name]] for name in ("g", "top", "item")}
    with pytest.raises(jm.DataError, match="reproduce `y` exactly"):
        jm.glmm(f"y ~ t + {random}", data.assign(**effects).eval(f"y = {response}"))


@pytest.mark.parametrize("fixed", ["x + arm", "arm + x"])
@pytest.mark.parametrize("seed", range(4))
def test_a_covariate_of_a_crossed_factor_starts_sensibly_when_a_few_rows_are_missing(fixed, seed):
    rng, (g, item) = np.random.default_rng(seed), np.divmod(np.arange(1200), 12)
    x = rng.normal(size=12)[item]
    y = rng.normal(x / 4 + rng.normal(0, 0.4, 100)[g] + rng.normal(0, 0.2, 12)[item])
    data = pd.DataFrame({"g": g, "item": item, "x": x, "arm": g % 2, "y": y})
    formula = f"y ~ {fixed} + (x | g) + (1 | item)"
    fit = jm.glmm(formula, data.drop(rng.choice(1200, 3, replace=False)))
    assert fit.converged
    assert fit.params["x"] == approx(jm.glmm(formula, data).params["x"], abs=0.02)
