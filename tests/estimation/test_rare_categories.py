"""An ordinal category so rare that a part or a resample of the data lacks it."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm

FORMULA = "y ~ x + (1 | id)"


def ratings(n):
    """Only the first row is in the middle one of five categories."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(n), 5), "x": rng.normal(size=5 * n)})
    latent = data.x + rng.normal(size=n)[data.id] + rng.logistic(size=5 * n)
    data["y"] = np.array([0, 1, 3, 4])[np.digitize(latent, [-1, 0, 1])]
    data.loc[0, "y"] = 2
    return data


def test_a_large_fit_starts_from_a_part_that_lacks_it():
    data = ratings(15_000)
    fit, merged = (jm.glmm(FORMULA, one, "ordinal") for one in (data, data.replace({"y": {2: 3}})))
    assert fit.converged
    assert fit.params["x"] == pytest.approx(merged.params["x"], abs=0.01 * merged.bse["x"])


@pytest.mark.parametrize("absent", [0, 2, 4])
def test_a_refit_without_a_category_is_a_fit_to_the_others(absent):
    data = ratings(60)
    rest = data[data.y != absent]
    found = jm.glmm(FORMULA, data, "ordinal").refit(rest)
    pd.testing.assert_frame_equal(found.tidy(), jm.glmm(FORMULA, rest, "ordinal").tidy())


@pytest.mark.parametrize("kind", ["subject", "parametric"])
def test_its_thresholds_meet_in_a_resample_that_lacks_it(kind):
    fit = jm.glmm(FORMULA, ratings(150), "ordinal")
    found = fit.bootstrap(60, kind=kind)
    gaps = found.replicates["threshold: 2|3"] - found.replicates["threshold: 1|2"]
    assert found.n_failed == 0
    assert gaps.min() > 0
    assert 0.2 < (gaps < 1e-6).mean() < 0.55
    assert found.replicates["x"].std() == pytest.approx(fit.bse["x"], rel=0.25)
