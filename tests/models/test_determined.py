"""A response with no residual variation is named, and one with any is fitted."""

import numpy as np
import pytest

import jointmix as jm
from tests.support import grouped, pbc_fit

RNG = np.random.default_rng(0)
LEVEL, SLOPE, ITEM = (RNG.normal(size=90)[grouped()[name]] for name in ("g", "g", "item"))
DATA = grouped().assign(level=LEVEL, line=LEVEL + SLOPE * grouped().t + grouped().x, both=LEVEL + ITEM)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("method", ["ml", "two-stage"])
def test_a_marker_that_the_clock_determines(pbc, precision, method):
    data = pbc.assign(now=(pbc.age + pbc.year).astype(precision))
    with pytest.raises(jm.DataError, match="reproduce `now` exactly"):
        pbc_fit(
            data,
            markers=["log(bili) ~ year + (1 | id)", "now ~ year + (year | id)"],
            event="Surv(years, status == 2) ~ age",
            method=method,
        )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("level ~ t + (1 | g)", "gaussian"),
        ("level ~ t + (1 | top/g)", "gaussian"),
        ("line ~ x + (t || g)", "gaussian"),
        ("both ~ 1 + (1 | g) + (1 | item)", "gaussian"),
        ("level ~ t + (1 | g)", "student_t"),
        ("exp(line) ~ x + (t | g)", "gamma"),
        ("I(1 / (1 + exp(level))) ~ t + (1 | g)", "beta"),
    ],
)
def test_a_response_that_the_groups_determine(formula, family):
    with pytest.raises(jm.DataError, match="no residual variation"):
        jm.glmm(formula, DATA, family)


def test_variation_in_the_last_group_alone_is_enough():
    data = DATA.assign(level=DATA.level + DATA.x * (DATA.g == 89))
    within = np.square(data.level - data.groupby("g")["level"].transform("mean")).sum() / (len(data) - 90)
    assert jm.glmm("level ~ 1 + (1 | g)", data).params.filter(like="dispersion").iloc[0] == pytest.approx(
        within**0.5, rel=1e-4
    )
