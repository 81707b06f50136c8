import numpy as np
import pytest

import jointmix as jm
from jointmix.integration.ladder import Request
from jointmix.likelihood.scheme import Scheme
from tests import simulated
from tests.support import assert_same, cohort_fit, pbc_fit

MIXED = {
    "markers": [simulated.MARKER, "flag ~ time + (1 | id)"],
    "family": {"flag": "binomial"},
    "event": "Surv(exit, status) ~ x",
}
DATA = simulated.cohort(100, 3, visits=6)


@pytest.mark.parametrize(
    "options", [{"integration": "qmc", "nodes": 256}, {"tolerance": 0.1}], ids=["asked", "auto"]
)
def test_sobol_fits_are_within_their_reported_error_for_95_percent_of_seeds(options, monkeypatch):
    grid, covered = cohort_fit(DATA, **MIXED, tolerance=1e-4), []
    # With no grid affordable, the error must come from the samples alone.
    monkeypatch.setattr("jointmix.integration.ladder._LARGEST_START", 5)
    for seed in range(40):
        fit = cohort_fit(DATA, **MIXED, **options, seed=seed)
        assert fit.integration.method == "qmc"
        errors = (
            abs(fit.llf - grid.llf),
            ((fit.params - grid.params) / grid.bse).abs().max(),
            (fit.bse / grid.bse - 1).abs().max(),
        )
        covered.append(
            np.less_equal(
                errors, (fit.integration.llf_error, fit.integration.max_shift, fit.integration.se_change)
            )
        )
        assert fit.integration.max_shift < 0.5
    assert (np.mean(covered, axis=0) >= 0.95).all()


@pytest.mark.parametrize(("rule", "nodes"), [("gauss-hermite", 15), ("monte-carlo", 4096), ("adaptive", 7)])
def test_every_rule_approaches_the_certified_fit(rule, nodes):
    fit = cohort_fit(DATA, integration=rule, nodes=nodes)
    assert (fit.integration.method, fit.integration.nodes) == (rule, nodes)
    assert_same(fit, cohort_fit(DATA), within=0.03)


def counted_markers(count):
    data, each = simulated.cohort(80, 1, markers=count, visits=8), range(1, count + 1)
    for k in each:
        data[f"c{k}"] = np.random.default_rng(k).poisson(np.exp(data[f"y{k}"].clip(-3, 4) / 2 + 1))
    return data, {
        "markers": [f"c{k} ~ time + (time | id)" for k in each],
        "family": "poisson",
        "event": "Surv(exit, status) ~ " + " - ".join(f"value(c{k})" for k in each),
    }


def test_six_directions_of_which_three_are_mild_fit_on_a_grid():
    data, model = counted_markers(3)
    grid = cohort_fit(data, **model, tolerance=0.05)
    assert (grid.integration.method, grid.integration.dimension, grid.integration.ok) == ("adaptive", 6, True)
    sampled = cohort_fit(data, **model, integration="qmc", nodes=2**14, tolerance=0.5)
    assert abs(grid.llf - sampled.llf) < grid.integration.llf_error + sampled.integration.llf_error


def test_high_rank_is_sampled_the_same_way_each_time_and_says_what_it_reached():
    data, model = counted_markers(4)
    one, again = (cohort_fit(data, **model, tolerance=0.05) for _ in range(2))
    assert (one.integration.method, one.integration.dimension, one.integration.ok) == ("qmc", 8, True)
    assert one.llf == again.llf
    with pytest.warns(jm.FitWarning, match="ran out of nodes.*would help"):
        finer = cohort_fit(data, **model, tolerance=1e-5)
    assert not finer.integration.ok
    assert abs(finer.llf - one.llf) < one.integration.llf_error + finer.integration.llf_error


def test_a_binary_marker_with_a_slope_is_certified(pbc):
    markers = ["log(bili) ~ year + (year | id)", "hepato ~ year + (year | id)"]
    fit = pbc_fit(markers=markers, event="Surv(years, status == 2) ~ age", family={"hepato": "binomial"})
    assert fit.integration.ok
    objective, working = fit._kept.objective, fit._estimates.working
    sampled = [objective.value(working, Scheme(Request("qmc", 2**14, seed=seed))) for seed in range(2)]
    assert fit.llf == pytest.approx(np.mean(sampled), abs=0.03)
