"""Too large a fit is refused before it starts, and a saved one opens whatever the limits are."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.likelihood import remainder
from jointmix.models import size
from tests import simulated

GROUPS = simulated.groups(40, 8)
COHORT = simulated.cohort(80).assign(site=lambda d: d.id % 2)
MARKER, EVENT = "y1 ~ time + (1 | id)", "Surv(exit, status) ~ x"


def test_a_wide_marker_is_refused():
    data = simulated.cohort(501, visits=3).assign(k=lambda d: d.id)
    with pytest.raises(jm.DataError, match=r"`y1` has 501 columns.*limit is 500"):
        jm.joint("y1 ~ C(k) + (1 | id)", EVENT, data, "time")


def test_many_binary_effects_are_refused():
    with pytest.raises(jm.FormulaError, match=r"21 random effects.*limit is 20"):
        jm.glmm("y ~ (C(k) | g)", GROUPS.assign(k=GROUPS.index % 21), "binomial")


def test_the_remedy_for_many_binary_effects_runs(monkeypatch):
    monkeypatch.setattr(size, "_MOST_SAMPLED_EFFECTS", 0)
    binary = COHORT.assign(y1=COHORT.y1 > COHORT.y1.median())
    for fit in (
        lambda **more: jm.glmm("y ~ t + (1 | g)", GROUPS, "binomial", **more),
        lambda **more: jm.joint(MARKER, EVENT, binary, "time", family="binomial", baseline="weibull", **more),
    ):
        with pytest.raises(jm.FormulaError, match="integration='laplace'"):
            fit()
        assert np.isfinite(fit(integration="laplace").llf)


def test_only_linked_effects_count_and_a_saved_model_is_exempt(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    a = np.arange(1200) // 3
    # Two studies, each with 100 levels of `b` of its own.
    b = rng.permutation(np.arange(1200)) % 100 + 100 * (a >= 200)
    y = rng.normal(size=400)[a] + rng.normal(size=200)[b] + rng.normal(size=1200)
    data, formula = pd.DataFrame({"a": a, "b": b, "y": y}), "y ~ (1 | a) + (1 | b)"
    monkeypatch.setattr(remainder.psutil, "virtual_memory", lambda: SimpleNamespace(total=1e6))
    fit = jm.glmm(formula, data)
    fit.save(tmp_path / "model.json", include_subjects=True)
    monkeypatch.setattr(remainder.psutil, "virtual_memory", lambda: SimpleNamespace(total=5e5))
    with pytest.raises(jm.DataError, match="so closely linked"):
        jm.glmm(formula, data)
    loaded = jm.load(tmp_path / "model.json")
    monkeypatch.undo()
    np.testing.assert_allclose(loaded.predict(), fit.predict())
