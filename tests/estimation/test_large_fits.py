"""What spares a large or many-sided fit its time and memory changes no result."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.estimation import fitting, objective, rungs
from jointmix.estimation.pool import Deferred
from jointmix.integration.rules import quintic
from tests import simulated
from tests.support import assert_same, cohort_fit


@pytest.mark.parametrize("dimension", range(1, 11))
def test_the_lean_rule_has_the_normal_moments_to_degree_five(dimension):
    rule = quintic(dimension)
    direction = np.random.default_rng(dimension).normal(size=dimension)
    along = rule.nodes @ direction / np.linalg.norm(direction)
    moments = [np.exp(rule.log_weights) @ along**power for power in range(6)]
    assert moments == pytest.approx([1, 0, 1, 0, 3, 0], abs=1e-12)


def many_sided(**options):
    markers = ["y1 ~ time + (time | id)", "y2 ~ time + (time | id)", "flag ~ time + (1 | id)"]
    event = "Surv(exit, status) ~ value(y1) + slope(y1) + area(y2) + value(flag)"
    data = simulated.cohort(150, 1, markers=2, visits=6)
    return jm.joint(markers, event, data, "time", family={"flag": "binomial"}, baseline="weibull", **options)


def test_faint_directions_give_the_full_grids_fit_and_are_refined_if_misjudged(monkeypatch):
    monkeypatch.setattr(rungs, "_MOST_FAINT_NODES", 0)
    full = many_sided(tolerance=0.002)
    monkeypatch.setattr(rungs, "_faint_counts", lambda strengths, _: (3,) * len(strengths))
    monkeypatch.setattr(rungs, "_count_strong", lambda _: 1)
    misjudged = many_sided()
    monkeypatch.undo()
    for fit in (many_sided(), misjudged):
        assert fit.integration.ok
        assert_same(fit, full)


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_wide_explicit_rule_has_its_own_maximum_and_errors_with_few_differences(nodes, monkeypatch):
    quick = many_sided(nodes=nodes)
    monkeypatch.setattr(fitting, "_MOST_DIFFERENCED", 99)
    differenced = many_sided(nodes=nodes)
    assert quick.llf == pytest.approx(differenced.llf, abs=1e-4)
    assert ((quick.params - differenced.params).abs() / quick.bse).max() < 0.01
    np.testing.assert_allclose(quick.bse, differenced.bse, rtol=0.005)


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
def test_blocks_that_are_built_for_each_pass_give_the_same_fit(baseline, monkeypatch):
    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 700)
    data = simulated.cohort(400, 1)
    kept = cohort_fit(data, baseline=baseline)
    monkeypatch.setattr(objective, "_KEPT_BYTES", 0)
    spared = cohort_fit(data, baseline=baseline)
    assert any(isinstance(block, Deferred) for block in spared._kept.objective.blocks)
    pd.testing.assert_frame_equal(spared.tidy(), kept.tidy())
    pd.testing.assert_frame_equal(spared.ranef(), kept.ranef())
    pd.testing.assert_frame_equal(spared.bootstrap(3).replicates, kept.bootstrap(3).replicates)
