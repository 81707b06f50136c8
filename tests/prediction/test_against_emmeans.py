from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.prediction.trial import trial

EMMEANS = pd.read_csv(Path(__file__).with_name("emmeans.csv"), comment="#")
MODELS = {
    "linear": ("y ~ arm * factor(visit) + site + male + age", "gaussian"),
    "log": ("log(y) ~ arm * ns(visit, 2) + log(age)", "gaussian"),
    "sqrt": ("sqrt(y + 1) ~ arm + site", "gaussian"),
    "empty": ("y ~ arm * site + visit + male", "gaussian"),
    "binomial": ("cbind(cured, 5 - cured) ~ arm * visit + site", "binomial"),
    "poisson": ("count ~ arm + site + offset(log(days))", "poisson"),
    "ordinal": ("grade ~ arm + site", "ordinal"),
}
LATE = {"visit": 3}
CASES = {
    "means": ("linear", "marginal_means", "arm", {}),
    "tukey": ("linear", "contrasts", "arm", {"by": "visit", "adjust": "tukey"}),
    "dunnett": ("linear", "contrasts", "arm", {"by": "visit", "adjust": "dunnett"}),
    "holm": ("linear", "contrasts", "visit", {"by": "arm", "pairs": "consecutive", "adjust": "holm"}),
    "interaction": (
        "linear",
        "contrasts",
        {"arm": None, "visit": [0, 4]},
        {"pairs": "interaction", "adjust": "bonferroni"},
    ),
    "own": ("linear", "contrasts", "arm", {"pairs": [[-1, 0.5, 0.5]]}),
    "log": ("log", "marginal_means", "arm", {"by": LATE, "scale": "response"}),
    "ratio": ("log", "contrasts", "arm", {"kind": "ratio", "by": LATE, "adjust": "tukey"}),
    "log_difference": ("log", "contrasts", "arm", {"by": LATE, "scale": "response"}),
    "trend": ("log", "slopes", "visit", {"by": "arm"}),
    "trend_pairs": ("log", "slopes", "visit", {"by": "arm", "adjust": "tukey"}),
    "sqrt": ("sqrt", "marginal_means", "arm", {"scale": "response"}),
    "empty": ("empty", "marginal_means", "arm", {}),
    "empty_pairs": ("empty", "contrasts", "arm", {"by": "site", "adjust": "tukey"}),
    "empty_male": ("empty", "contrasts", "male", {}),
    "probability": ("binomial", "marginal_means", "arm", {}),
    "odds_ratio": ("binomial", "contrasts", "arm", {"kind": "odds_ratio", "adjust": "tukey"}),
    "logit": ("binomial", "marginal_means", "arm", {"scale": "link"}),
    "probability_trend": ("binomial", "slopes", "visit", {"by": {"arm": None, "site": "west"}}),
    "rate": ("poisson", "marginal_means", "arm", {}),
    "unit_rate": ("poisson", "marginal_means", "arm", {"by": {"days": 1}}),
    "latent": ("ordinal", "marginal_means", "arm", {"scale": "link"}),
}


@cache
def fitted(model):
    formula, family = MODELS[model]
    data = trial().query("arm != 'C' or site != 'west'") if model == "empty" else trial()
    return jm.glmm(f"{formula} + (1 | id)", data, family, df="auto" if family == "gaussian" else "normal")


@pytest.mark.filterwarnings("ignore:.*identify")
@pytest.mark.parametrize("case", CASES)
def test_balanced_tables_are_those_of_emmeans(case):
    model, method, first, options = CASES[case]
    table = getattr(fitted(model), method)(first, over="balanced", **options)
    table, expected = table.rename(columns={"mean": "estimate"}), EMMEANS[EMMEANS.case == case]
    errors = expected.std_error.to_numpy()
    np.testing.assert_array_equal(table.estimate.isna(), expected.estimate.isna())
    # After a change of scale, emmeans gives a contrast the lesser df of its two means.
    columns = ["estimate", "std_error"] + ["ci_low", "ci_high"] * (case != "log_difference")
    for column in columns:
        np.testing.assert_allclose(table[column] / errors, expected[column] / errors, atol=2e-3)
    if case != "log_difference":
        np.testing.assert_allclose(table.df, expected.df, rtol=1e-3)
    if "p_value" in table:
        np.testing.assert_allclose(table.p_value, expected.p_value, atol=1e-3)


def test_what_an_empty_cell_hides_is_named():
    with pytest.warns(jm.FitWarning, match="cannot identify"):
        fit = fitted.__wrapped__("empty")
    with pytest.warns(jm.DataWarning, match=r"mean for \(arm = C\)") as caught:
        assert fit.marginal_means("arm", over="balanced")["mean"].isna().tolist() == [False, False, True]
    assert caught[0].filename == __file__
    with pytest.warns(jm.DataWarning, match=r"site = west, contrast = C / A"):
        assert fit.contrasts("arm", "ratio", by="site").estimate.isna().sum() == 2
