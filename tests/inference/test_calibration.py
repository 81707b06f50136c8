import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm


def trial(n_groups):
    rng = np.random.default_rng(3)
    group = np.repeat(np.arange(n_groups), 6)
    y = 2 * rng.normal(size=n_groups)[group] + rng.normal(size=len(group))
    return pd.DataFrame({"y": y, "g": group, "arm": group % 3, "visit": np.arange(len(group)) % 6})


def compared(data, small="C(visit)", large="C(visit) + C(arm)", **options):
    return jm.compare(*(jm.glmm(f"y ~ {x} + (1 | g)", data, **options) for x in (small, large))).iloc[1]


@pytest.mark.parametrize("reml", [True, False])
def test_a_term_between_groups_has_the_exact_test_of_their_means(reml):
    data = trial(9)
    means = data.groupby("g").mean()
    exact = stats.f_oneway(*(rows.y for _, rows in means.groupby("arm"))).pvalue
    row = compared(data, reml=reml)
    assert row.p_value == pytest.approx(exact, rel=1e-3)
    assert row.note.startswith("p-value from F(2, 6.0)")


def test_a_term_within_groups_has_the_exact_test_with_fixed_groups():
    data = trial(9)
    table = data.pivot(index="g", columns="visit", values="y").to_numpy()
    within = table - table.mean(axis=1, keepdims=True)
    f_value = (9 * np.square(within.mean(axis=0)).sum() / 5) / (9 * within.var(axis=0).sum() / 40)
    assert compared(data, small="C(arm)").p_value == pytest.approx(stats.f.sf(f_value, 5, 40), rel=1e-3)


def test_the_units_and_coding_of_the_terms_do_not_matter():
    data = trial(9).iloc[4:].assign(year=lambda rows: 2000 + 1000 * rows.visit)
    expected = compared(data, "visit", "visit + C(arm)").p_value
    assert compared(data, "year", "0 + C(arm) + visit").p_value == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("n_groups", "df"), [(3000, "auto"), (9, "normal")])
def test_many_groups_or_normal_tests_give_the_chi_square(n_groups, df):
    row = compared(trial(n_groups), df=df)
    assert row.p_value == pytest.approx(stats.chi2.sf(row.statistic, 2), rel=0.01)
