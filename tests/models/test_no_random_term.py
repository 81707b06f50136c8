import numpy as np
import pytest
from scipy import stats

import jointmix as jm

approx = pytest.approx
EPIL = jm.datasets.load("epil")


def test_a_linear_model_is_least_squares():
    fit, line = jm.glmm("y ~ lbase", EPIL), stats.linregress(EPIL.lbase, EPIL.y)
    row = fit.tidy().set_index("term").loc["lbase"]
    assert (row.estimate, row.std_error, row.df) == approx((line.slope, line.stderr, len(EPIL) - 2), rel=1e-4)
    assert fit.r_squared().marginal == approx(line.rvalue**2, abs=0.005)
    assert fit.predict(EPIL).tolist() == approx(line.intercept + line.slope * EPIL.lbase)
    assert "Linear model" in fit.summary()


def test_a_poisson_regression_and_the_test_of_its_missing_variance(tmp_path):
    small, large = (jm.glmm(f"y ~ trt{term}", EPIL, "poisson") for term in ("", " + (1 | subject)"))
    means = EPIL.groupby("trt").y.transform("mean")
    assert small.llf == approx(stats.poisson.logpmf(EPIL.y, means).sum())
    assert small.residuals().fitted.tolist() == approx(means, rel=1e-4)
    for name, fit in (("small", small), ("large", large)):
        fit.save(tmp_path / name)
    for pair in ((small, large), (jm.load(tmp_path / "small"), jm.load(tmp_path / "large"))):
        test = jm.compare(*pair).iloc[1]
        assert test.p_value == approx(stats.chi2.sf(2 * (large.llf - small.llf), 1) / 2, rel=1e-6, abs=0)
    small.report(tmp_path / "report.html")
    assert "random effects" not in small.methods()


def test_weights_belong_to_rows():
    data = EPIL.assign(w=np.arange(len(EPIL)) % 3)
    weighted = jm.glmm("y ~ lbase", data, weights="w", weight_type="frequency")
    repeated = jm.glmm("y ~ lbase", data.loc[data.index.repeat(data.w)])
    assert weighted.llf == approx(repeated.llf)
    assert weighted.bse.tolist() == approx(repeated.bse, rel=1e-4)


def test_a_missing_value_names_its_row():
    with pytest.warns(jm.DataWarning):
        fit = jm.glmm("y ~ lbase", EPIL.assign(lbase=EPIL.lbase.mask(EPIL.index == 7)))
    assert fit.dropped.row.tolist() == [7]


@pytest.mark.parametrize("method", ["ranef", "plot_ranef", "icc"])
def test_what_needs_random_effects_says_so(method):
    with pytest.raises(jm.FormulaError, match="no random term"):
        getattr(jm.glmm("y ~ lbase", EPIL), method)()
