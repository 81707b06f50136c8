"""Random models keep every invariant, and the invariants notice a fit that is wrong."""

import ast
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jointmix.likelihood.families import FAMILIES, find_family
from jointmix.models.events.baselines import BASELINES
from jointmix.models.residual import STRUCTURES
from tests.random_models import accounting, invariants
from tests.random_models.cases import draw
from tests.random_models.families import Own
from tests.random_models.features import FEATURES
from tests.random_models.features.dispersion import WITH_DISPERSION
from tests.random_models.features.hard import HARD
from tests.random_models.fitting import fit_case, log_likelihood_at
from tests.random_models.running import judge

# The slow ones are left to the benchmark.
SEEDS = [seed for seed in range(250) if not draw(seed).is_slow]
AWKWARD_SEEDS = {
    1796: "a Student t subject's mode lies past an inflection",
    1447: "heavy tails give the best maximum",
    1984: "four and five nodes agree on a skewed integrand, and both are off",
    1341: "random zeros make no funnel",
    1892: "nor do they in a joint model",
}
ORDINARY = [name for name, one in FEATURES.items() if one.group != HARD and one.chance < 1]


@cache
def verdict_of(seed):
    return judge(draw(seed))


@pytest.mark.parametrize("seed", [*SEEDS, *AWKWARD_SEEDS])
def test_a_random_model_keeps_every_invariant(seed):
    assert verdict_of(seed).broken == [], draw(seed).names


@pytest.mark.parametrize("name", ORDINARY)
def test_a_feature_keeps_every_invariant_on_its_own(name):
    case = draw(len(name), name, alone=True)
    assert judge(case).broken == [], case.names


@pytest.mark.parametrize(
    "features",
    [
        *((family, "dispersion formula") for family in WITH_DISPERSION),
        ("gaussian", "random dispersion", "dispersion formula"),
        ("gamma", "separate covariances"),
        ("gaussian", "dispersion link", "weibull"),
        ("poisson", "zero inflation", "random zeros"),
        ("gamma", "hurdle", "zero link", "exponential"),
        ("gaussian", "limits by row", "random slope"),
        ("lognormal", "marked cells", "delayed entry", "exponential"),
        ("us", "gaussian", "Kenward-Roger", "frequency weights", "dispersion formula"),
        ("ar1h", "lognormal", "nested factors", "random slope"),
        ("car1", "gaussian", "delayed entry", "competing cause", "exponential"),
    ],
    ids=", ".join,
)
def test_dispersions_zeros_limits_and_series_agree_with_brute_force(features):
    case = draw(1, *features, alone=True)
    fit = fit_case(case).fit
    assert invariants.is_brute_forced(case, fit)
    assert not list(invariants.matches_brute_force(case, fit))


def test_every_family_with_a_dispersion_can_have_a_formula_for_it():
    drawn = {draw(0, name, alone=True).plan.first.family.options["family"] for name in WITH_DISPERSION}
    assert {one for one in drawn if not isinstance(one, Own)} == {
        one.name for one in FAMILIES if one.dispersions
    }


def test_estimates_are_as_far_from_the_truth_as_their_errors_say():
    errors = np.concatenate([verdict_of(seed).errors for seed in SEEDS])
    assert len(errors) > 400
    assert 0.92 < np.mean(np.abs(errors) < 1.96) < 0.975


def test_every_family_link_and_baseline_is_drawn():
    plans = [
        draw(0, name, alone=True).plan
        for name, one in FEATURES.items()
        if one.group in ("family", "baseline")
    ]
    asked = {(plan.first.family.options["family"], plan.first.family.options.get("link")) for plan in plans}
    drawn = {
        (one.name, one.link) for one in (find_family(*pair) for pair in asked if not isinstance(pair[0], Own))
    }
    assert drawn == {(one.name, one.link) for one in FAMILIES}
    assert {plan.options["baseline"] for plan in plans} == set(BASELINES)


def test_every_structure_of_residuals_is_drawn():
    assert {draw(1, name, alone=True).plan.first.residual.structure for name in STRUCTURES} == set(STRUCTURES)


def test_a_seed_always_gives_the_same_case():
    pd.testing.assert_frame_equal(draw(5).tables.data, draw(5).tables.data)


def test_a_new_feature_changes_only_the_cases_that_get_it(monkeypatch):
    before = [draw(seed) for seed in range(20)]
    monkeypatch.setitem(FEATURES, "new", FEATURES["interaction"]._replace(name="new", chance=0.3))
    unchanged = [(old, new) for old in before if "new" not in (new := draw(old.seed)).names]
    assert 5 < len(unchanged) < len(before)
    for old, new in unchanged:
        pd.testing.assert_frame_equal(old.tables.data, new.tables.data)


def test_features_name_only_what_exists():
    groups = {one.group for one in FEATURES.values()}
    for one in FEATURES.values():
        assert set(one.needs) <= FEATURES.keys()
        assert set(one.bars) <= FEATURES.keys() | groups
        assert set(one.forgoes) <= {"truth", "brute", "simulate", "basis"}


def test_data_are_drawn_without_the_package():
    def imports_package(path):
        imports = [
            node
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        return any("jointmix" in ast.unparse(node) for node in imports)

    paths = Path(invariants.__file__).parent.rglob("*.py")
    assert {path.name for path in paths if imports_package(path)} == {"fitting.py"}


@pytest.mark.parametrize(
    "features",
    [
        ("REML", "crossed factors"),
        ("poisson", "crossed factors"),
        ("ordinal", "nested factors"),
        ("uncorrelated slope", "third marker", "weibull"),
        ("interval censoring", "delayed entry", "sampling weights"),
    ],
    ids=", ".join,
)
def test_the_likelihood_at_the_estimates_is_the_one_reported(features):
    fit = fit_case(draw(1, *features, alone=True)).fit
    assert log_likelihood_at(fit, dict(fit.params)) == pytest.approx(fit.llf, abs=0.01)


class Altered:
    """A fit with some of its attributes replaced."""

    def __init__(self, fit, **attributes):
        vars(self).update(attributes, fit=fit)

    def __getattr__(self, name):
        return getattr(self.fit, name)


@pytest.fixture(scope="module")
def sound():
    case = draw(0, "gaussian", "weibull", "missing covariate", "missing responses", alone=True)
    return SimpleNamespace(case=case, fit=fit_case(case).fit)


@pytest.mark.parametrize("name", ["above the truth", "above a submodel", "matches brute force"])
def test_a_low_likelihood_is_noticed(sound, name):
    assert not list(invariants.INVARIANTS[name](sound.case, sound.fit))
    assert list(invariants.INVARIANTS[name](sound.case, Altered(sound.fit, llf=sound.fit.llf - 50)))


def test_a_wrong_estimate_is_noticed(sound):
    other = replace(sound.case, truth=sound.case.truth | {"dispersion: y1: sd": 0.8})
    assert list(invariants.recovers_truth(other, sound.fit))


@pytest.mark.parametrize(
    "alter",
    [
        pytest.param(lambda lines: lines[lines.what == "row"], id="subjects are not listed"),
        pytest.param(lambda lines: lines.drop(lines.index[lines.what == "row"][0]), id="a row is not listed"),
        pytest.param(lambda lines: lines.assign(reason="`arm` is missing"), id="a false reason"),
        pytest.param(lambda lines: lines.assign(reason="it looked odd"), id="an unknown reason"),
    ],
)
def test_a_wrong_account_is_noticed(sound, alter):
    assert not list(accounting.faults(sound.case, sound.fit))
    assert list(accounting.faults(sound.case, Altered(sound.fit, dropped=alter(sound.fit.dropped))))


def test_a_wrong_ending_is_noticed():
    assert list(invariants.ends_as_built(draw(1, "separation", alone=True), []))
    assert list(invariants.ends_as_built(draw(1, alone=True), ["FitWarning: The fit did not converge"]))


@pytest.mark.parametrize(("seed", "structure"), [(5056, "us"), (5246, "toeph"), (5049, "cs")])
def test_a_small_study_survives_a_leap_to_impossible_correlations(seed, structure):
    assert judge(draw(seed, structure)).broken == []


def test_a_perfect_residual_correlation_is_warned_of():
    _, messages = fit_case(draw(9035, "lognormal", "ar1"))
    assert any("at the end of its range" in message for message in messages)
