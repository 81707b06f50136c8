"""Indexed columns, against the same models with dense ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.arrays import bounds_of
from jointmix.likelihood import indexing
from jointmix.likelihood.blocked import Blocked, weighted_triangle
from tests import simulated
from tests.histories import MARKER, recurrent_study


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(0, 30), st.integers(0, 3))
def test_a_blocked_design_acts_as_its_dense_one(widths, n_rows, n_others):
    rng = np.random.default_rng(n_rows)
    block = rng.integers(len(widths), size=n_rows)
    values = rng.normal(size=(max(widths), n_rows)) * (
        np.arange(max(widths))[:, None] < np.array(widths)[block]
    )
    design = Blocked(values, block, bounds_of(np.array(widths)))
    dense = np.zeros(design.shape)
    for row, own in enumerate(block):
        dense[row, sum(widths[:own]) : sum(widths[: own + 1])] = values[: widths[own], row]
    np.testing.assert_array_equal(design.dense(), dense)
    coefficients = rng.normal(size=sum(widths))
    np.testing.assert_allclose(design @ coefficients, dense @ coefficients, atol=1e-12)
    others, roots = rng.normal(size=(n_rows, n_others)), rng.uniform(size=n_rows)
    triangle = weighted_triangle(design, others, roots)
    whole = np.hstack([dense, others]) * roots[:, None]
    np.testing.assert_allclose(triangle.T @ triangle, whole.T @ whole, atol=1e-10)
    assert not np.tril(triangle, -1).any()


def _cohort(**options):
    data = simulated.cohort(500, **options)
    values = np.random.default_rng(0).normal(size=(16, data.id.max() + 1))[:, data.id]
    return data.assign(
        **{f"v{place}": 100 * place + column for place, column in enumerate(values)},
        centre=data.id % 9,
        site="s" + (data.id % 20).astype(str),
        left=np.where(data.status > 0, np.floor(data.exit), data.exit),
        right=np.where(data.status > 0, np.ceil(data.exit), np.nan),
    )


def _changing_strata():
    visits, rows = recurrent_study(250, link=0.5)
    rows["kind"] = rows.id // 2 % 6 * 2 + (rows.groupby("id").cumcount() > 0)
    formula = "Surv(start, stop, admitted) ~ x + strata(kind) + (1 | id)"
    return jm.joint(MARKER, formula, visits, "time", event_data=rows, recurrent="event", baseline="weibull")


def _joint(event, marker=simulated.MARKER, latest_entry=0, **options):
    return lambda: jm.joint(marker, event, _cohort(latest_entry=latest_entry), "time", **options)


STEADY = " + ".join(f"v{place}" for place in range(16))
MODELS = {
    "strata": _joint("Surv(exit, status) ~ x + strata(centre)"),
    "Laplace": _joint("Surv(exit, status) ~ x + strata(centre)", baseline="weibull", nodes=3),
    "late entry": _joint(
        "Surv(entry, exit, status) ~ x + strata(centre)", latest_entry=2, baseline="weibull"
    ),
    "intervals": _joint("Surv(left, right, type='interval') ~ site", baseline="exponential"),
    "a factor in the marker": _joint("Surv(exit, status) ~ x", "y1 ~ time + site + (time | id)"),
    "Cox": _joint("Surv(exit, status) ~ site + strata(centre)", baseline="cox", cluster="id"),
    "changing strata": _changing_strata,
    "steady": _joint(f"Surv(entry, exit, status) ~ {STEADY} + x:time", latest_entry=2, baseline="weibull"),
    "steady in both, with strata": _joint(
        f"Surv(exit, status) ~ {STEADY} + strata(centre)",
        f"y1 ~ time + {STEADY} + (1 | id)",
        baseline="weibull",
    ),
    "steady, intervals": _joint(f"Surv(left, right, type='interval') ~ {STEADY}", baseline="exponential"),
    "steady, Cox": _joint(f"Surv(exit, status) ~ {STEADY}", baseline="cox"),
    "steady, centres": _joint(
        f"Surv(exit, status) ~ {STEADY} + (1 | centre)", "y1 ~ time + (1 | id)", baseline="weibull"
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_indexing_changes_no_result(name, monkeypatch):
    added = []
    add = indexing.Indexing.add
    monkeypatch.setattr(indexing.Indexing, "add", lambda *given: added.append(given) or add(*given))
    indexed = MODELS[name]()
    assert added
    monkeypatch.setattr(indexing, "_MANY_COLUMNS", 10**6)
    dense = MODELS[name]()
    assert indexed.llf == pytest.approx(dense.llf, abs=1e-6)
    pd.testing.assert_frame_equal(indexed.tidy(), dense.tidy(), rtol=1e-4, atol=1e-6)
