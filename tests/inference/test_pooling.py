import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm
from tests.inference.designs import study

DATA = study()


def imputations(count=5):
    rng = np.random.default_rng(1)
    missing = rng.random(len(DATA)) < 0.3
    return [DATA.assign(x=np.where(missing, rng.normal(1, 1, len(DATA)), DATA.x)) for _ in range(count)]


@pytest.fixture(scope="module")
def fits():
    return [jm.glmm("y ~ b + x + (1 | g)", data) for data in imputations()]


def test_rubins_rules_with_barnard_and_rubins_degrees_of_freedom(fits):
    rows = pd.DataFrame([fit.tidy().set_index("term").loc["x"] for fit in fits])
    between = 1.2 * rows.estimate.var()
    total = np.square(rows.std_error).mean() + between
    share, complete = between / total, rows.df.mean()
    df = 1 / (share**2 / 4 + (complete + 3) / (complete + 1) / complete / (1 - share))
    pooled = jm.pool(fit for fit in fits)
    found = pooled.tidy().set_index("term").loc["x"]
    assert [found.estimate, found.std_error**2, found.df] == pytest.approx([rows.estimate.mean(), total, df])
    assert [found.ci_low, found.ci_high] == pytest.approx(
        stats.t.interval(0.95, df, found.estimate, total**0.5)
    )
    assert pooled.missing_share["x"] == pytest.approx(share)
    for p_value in (
        pooled.anova().p_value["x"],
        pooled.wald("x").p_value,
        pooled.estimate("2 * x").p_value.item(),
    ):
        assert p_value == pytest.approx(found.p_value)
    assert pooled.params["sd(Intercept)"] == pytest.approx(
        stats.gmean([fit.random_sd.item() for fit in fits])
    )
    assert "Rubin's rules over 5 fits" in pooled.summary()


def test_several_coefficients_are_tested_by_d1():
    fits = [jm.glmm("y ~ b + x + (1 | g)", data, df="normal") for data in imputations()]
    names = ["b[T.v]", "x"]
    values = np.array([fit.params[names] for fit in fits])
    precision = np.linalg.inv(np.mean([fit.cov_params().loc[names, names] for fit in fits], axis=0))
    increase = 1.2 * np.trace(np.cov(values.T) @ precision) / 2
    f_value = values.mean(axis=0) @ precision @ values.mean(axis=0) / 2 / (1 + increase)
    df = 4 + 4 * (1 + 0.75 / increase) ** 2
    found = jm.pool(fits).wald(names)
    assert [found.f_value, found.df_den, found.p_value] == pytest.approx(
        [f_value, df, stats.f.sf(f_value, 2, df)]
    )


def test_copies_of_a_joint_fit_pool_to_that_fit(plain, tmp_path):
    plain.save(tmp_path / "fit.json")
    pooled = jm.pool([plain, jm.load(tmp_path / "fit.json"), plain])
    np.testing.assert_allclose(pooled.params, plain.params)
    np.testing.assert_allclose(pooled.conf_int(), plain.conf_int(), rtol=0.005)
    np.testing.assert_allclose(pooled.anova(2).f_value, plain.anova(2).f_value)


def test_a_variance_of_zero_in_one_fit_does_not_make_the_pooled_one_zero():
    flat = DATA.assign(y=DATA.y - DATA.groupby("g").y.transform("mean"))
    fits = [jm.glmm("y ~ (1 | g)", data) for data in (DATA, flat)]
    assert jm.pool(fits).params["sd(Intercept)"] == pytest.approx(fits[0].random_sd.item() / 2**0.5)


@pytest.mark.parametrize(
    ("formulas", "change", "message"),
    [
        (("x", "x + b"), {}, "`formula`"),
        (("ns(x, 2)",) * 2, {}, r"knots, centre or scale of `ns\(x, 2\)`"),
        (("scale(x)",) * 2, {}, r"`scale\(x\)`"),
        (("b",) * 2, {"b": DATA.b.replace("u", "v")}, "levels of `b`"),
    ],
)
def test_other_models_are_refused_by_name(formulas, change, message):
    first, second = imputations(2)
    pairs = zip(formulas, (first, second.assign(**change)), strict=True)
    with pytest.raises(jm.FormulaError, match=f"Fits 1 and 2.*{message}"):
        jm.pool([jm.glmm(f"y ~ {terms} + (1 | g)", data) for terms, data in pairs])


def test_stated_knots_can_be_pooled():
    formula = "y ~ ns(x, knots=c(1, 2), Boundary.knots=c(0, 3)) + (1 | g)"
    assert jm.pool([jm.glmm(formula, data) for data in imputations(2)]).anova().df_num.item() == 3


def test_what_is_not_several_fits_is_refused(fits, plain):
    with pytest.raises(jm.FormulaError, match="kind of model"):
        jm.pool([fits[0], plain])
    with pytest.raises(jm.FormulaError, match="two fits"):
        jm.pool(fits[:1])
    with pytest.raises(TypeError, match="list of the results"):
        jm.pool(fits[0])


def test_pooling_copies_of_a_robust_fit_keeps_its_f_values():
    fit = jm.glmm("y ~ b + x", DATA, cluster="g")
    assert fit.anova().df_num.max() > 1
    assert jm.pool([fit] * 3).anova().f_value.tolist() == pytest.approx(fit.anova().f_value.tolist())
