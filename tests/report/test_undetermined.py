"""When an estimate runs to infinity, other standard errors are right or absent, and the words say which."""

import numpy as np
import pytest

import jointmix as jm
from tests import simulated
from tests.support import cohort_fit, pbc_fit


def few_events(pbc, seed, censored):
    rng, subjects = np.random.default_rng(seed), pbc.drop_duplicates("id")
    died = subjects.status == 2
    chosen = [*rng.choice(subjects.id[died], 8, False), *rng.choice(subjects.id[~died], censored, False)]
    return pbc[pbc.id.isin(chosen)].assign(safe=lambda d: (d.status != 2) & (d.id % 2 == 0))


def test_the_other_errors_are_those_of_the_limiting_model(pbc, tmp_path):
    data = few_events(pbc, 0, 30)
    with pytest.warns(jm.FitWarning, match="safe"):
        fit = pbc_fit(data, event="Surv(years, status == 2) ~ safe")
    limit = pbc_fit(data.assign(never=-30.0 * data.safe), event="Surv(years, status == 2) ~ offset(never)")
    np.testing.assert_allclose(fit.bse[limit.bse.index], limit.bse, rtol=0.01)
    assert "did not determine event: safe" in fit.methods()
    fit.save(tmp_path / "model.json")
    assert jm.load(tmp_path / "model.json").methods() == fit.methods()


@pytest.mark.parametrize("seed", [3, 5])
def test_an_estimate_that_is_dragged_along_has_no_error(seed):
    # The marker's coefficient of `clear` runs to minus infinity. Those subjects have events, so the link
    # shrinks to zero to keep the product finite, and its curvature there says nothing of its error.
    data = simulated.cohort(60, seed, level=-4.5).assign(clear=lambda d: d.id % 2 == 0)
    with pytest.warns(jm.FitWarning, match=r"value\(flag\)"):
        fit = cohort_fit(
            data.assign(flag=data.flag * ~data.clear),
            markers="flag ~ time + clear + (1 | id)",
            event="Surv(exit, status) ~ 1",
            family="binomial",
        )
    assert np.isnan(fit.bse["event: value(flag)"])
    assert "event: value(flag)" in fit.methods()
    assert np.isfinite(fit.bse["flag: time"])


def test_a_fit_that_did_not_converge_has_no_errors(pbc):
    separating = "age + trt + value(bili) + slope(bili)"
    with pytest.warns(jm.FitWarning) as caught:
        fit = pbc_fit(few_events(pbc, 0, 4), event=f"Surv(years, status == 2) ~ {separating}")
    assert "did not converge" in str(caught[0].message)
    assert fit.bse.isna().all()
    assert "did not converge" in fit.methods()
    assert "Wald" not in fit.methods()


def test_methods_name_the_terms_left_out(pbc):
    with pytest.warns(jm.FitWarning, match="twice"):
        fit = pbc_fit(pbc.assign(twice=2 * pbc.age), event="Surv(years, status == 2) ~ age + twice")
    assert "collinear were event: twice" in fit.methods()
