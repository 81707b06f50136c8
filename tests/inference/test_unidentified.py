"""What the design cannot tell is missing and named."""

import numpy as np
import pytest

import jointmix as jm

SLEEP = jm.datasets.load("sleepstudy").assign(arm=lambda d: np.where(d.Subject < 340, "a", "b"))


def test_arms_of_one_group_have_no_test_under_reml():
    with pytest.warns(jm.FitWarning, match="arm"):
        fit = jm.glmm("Reaction ~ Days + arm + (1 | arm)", SLEEP)
    assert np.isnan(fit.pvalues["arm[T.b]"])
    assert fit.bse["Days"] == pytest.approx(jm.glmm("Reaction ~ Days + arm", SLEEP).bse["Days"], rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Reaction ~ Days + arm + (1 | arm)", {"reml": False}),
        ("I(Reaction > 300) ~ Days + arm + (1 | arm)", {"family": "binomial"}),
        ("Reaction ~ arm + (1 | arm) + (1 | Days)", {"family": "gamma"}),
    ],
)
def test_arms_of_one_group_are_refused_otherwise(formula, options):
    with pytest.raises(jm.DataError, match="every group of `arm`"):
        jm.glmm(formula, SLEEP, **options)


def test_a_cluster_with_its_own_effect_has_no_robust_error():
    with pytest.warns(jm.FitWarning, match="single group or cluster"):
        fit = jm.glmm("Reaction ~ Days + C(Subject)", SLEEP, cluster="Subject")
    slopes = SLEEP.groupby("Subject").apply(lambda own: np.polyfit(own.Days, own.Reaction, 1)[0])
    assert fit.bse["Days"] == pytest.approx(slopes.sem(), rel=1e-3)
    assert fit.bse.filter(like="Subject").isna().all()


@pytest.mark.filterwarnings("ignore::jointmix.FitWarning", "ignore::jointmix.DataWarning")
def test_an_empty_cell_has_no_estimate():
    data = SLEEP.assign(late=SLEEP.Days > 4).query("arm == 'b' or late")
    fit = jm.glmm("Reaction ~ arm * late + (1 | Subject)", data)
    found = fit.estimate({"empty": "`Intercept`", "seen": "`Intercept` + `late`"}).estimate
    assert np.isnan(found["empty"])
    assert found["seen"] == pytest.approx(data.query("arm == 'a'").Reaction.mean())


def test_a_share_of_variance_that_is_not_identified():
    with pytest.warns(jm.FitWarning):
        fit = jm.glmm("Reaction ~ 1 + (1 | Subject)", SLEEP[SLEEP.Days == 0])
    with pytest.warns(jm.FitWarning, match="share for `Subject`"):
        assert fit.icc().isna().all(axis=None)
