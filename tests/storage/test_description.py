"""A file describes its model: it is read without the parser, and whatever the order of the slots."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.formula.parse import parse
from jointmix.likelihood.parameters import Slots
from jointmix.storage.document import checksum
from jointmix.storage.trees import check_computable, formula_from, formula_record
from jointmix.storage.values import from_json, to_json
from tests.saved.kinds import FOLDER, sleep
from tests.storage.test_old_files import FILES, KINDS, assert_as_recorded

MEAN = ("model", "submodels", 0, "predictors", "mean")
CAUSE = ("model", "transitions", 0)
REORDERED = [
    "causes-1.json",
    *(f"{name}-2.json" for name in ("inflated", "heavy-tails", "nested", "markers", "strata-causes")),
    *(f"{name}-3.json" for name in ("theta-by-row", "variability")),
]
NUMBER = {"label": "2", "operation": "constant", "value": 2.0}


def content_of(file):
    return json.loads((FOLDER / file).read_text())["fit"]


def load_content(content, folder, **options):
    document = {"format": "jointmix-fit", "version": 3, "sha256": checksum(content), "fit": content}
    (folder / "fit.json").write_text(json.dumps(document, **options))
    return jm.load(folder / "fit.json")


def replaced(content, path, value):
    reduce(getitem, path[:-1], content)[path[-1]] = value
    return content


def saved_again(fit, folder):
    fit.save(folder / "again.json")
    return jm.load(folder / "again.json")


@pytest.mark.parametrize("file", FILES)
def test_the_description_comes_back_equal(file, tmp_path):
    fit = jm.load(FOLDER / file)
    before = fit._estimates.model
    after = saved_again(fit, tmp_path)._estimates.model
    assert after.spec == before.spec
    assert after.spec.written == before.spec.written
    np.testing.assert_array_equal(after.parameters.matrix, before.parameters.matrix)
    np.testing.assert_array_equal(after.effect_scaling, before.effect_scaling)
    np.testing.assert_equal(after.dependencies, before.dependencies)
    np.testing.assert_equal(after.centres, before.centres)


@pytest.mark.filterwarnings("ignore::jointmix.FitWarning")
@pytest.mark.parametrize("file", ["strata-causes-2.json", "strata-causes-3.json", "heavy-tails-2.json"])
def test_collinear_columns_are_known_as_in_a_new_fit(file):
    arguments = KINDS[file.rpartition("-")[0]]
    fresh = (jm.glmm if "formula" in arguments else jm.joint)(**arguments)._estimates.model
    loaded = jm.load(FOLDER / file)._estimates.model
    ((key, vectors),) = loaded.dependencies.items()
    np.testing.assert_allclose(vectors, fresh.dependencies[key], atol=1e-8)


@pytest.mark.parametrize("file", REORDERED)
def test_slots_may_be_handed_out_in_another_order(file, monkeypatch):
    usual = jm.load(FOLDER / file)._estimates.natural
    take = Slots.take
    monkeypatch.setattr(Slots, "take", lambda slots, count: len(usual) - take(slots, count))
    fit = jm.load(FOLDER / file)
    np.testing.assert_allclose(fit._estimates.natural[:0:-1], usual[1:], rtol=1e-12)
    assert_as_recorded(fit, file)


def test_the_order_of_keys_means_nothing(tmp_path):
    fit = load_content(content_of("variability-3.json"), tmp_path, sort_keys=True, indent=1)
    assert_as_recorded(fit, "variability-3.json")


@pytest.mark.parametrize("file", ["sd-by-row-3.json", "strata-causes-3.json", "variability-3.json"])
def test_no_formula_is_parsed_or_checked_again(file, monkeypatch):
    monkeypatch.setattr("jointmix.formula.parse._parse", None)
    monkeypatch.setattr("jointmix.formula.reading._Reader", None)
    monkeypatch.setattr("jointmix.formula.expression.Expression.check_functions", None)
    assert_as_recorded(jm.load(FOLDER / file), file)


def test_the_text_of_a_formula_is_only_shown(tmp_path):
    content = replaced(content_of("location-scale-3.json"), (*MEAN, "text"), "no formula (")
    fit = load_content(content, tmp_path)
    assert "no formula (" in fit.summary()
    assert_as_recorded(fit, "location-scale-3.json")


def test_parameters_are_named_after_the_model(tmp_path):
    jm.load(FOLDER / "variability-3.json").save(tmp_path / "fit.json")
    content = json.loads((tmp_path / "fit.json").read_text())["fit"]
    assert content["parameters"]["natural"].keys() >= {
        "mean of bili: year",
        "dispersion of albumin: year",
        "factor of (dispersion: bili: Intercept | id): (dispersion: bili: Intercept | id)",
        "baseline of event: Intercept",
        "hazard of event: dispersion(bili)",
    }
    assert "kind" not in content


def test_columns_whose_names_coincide_stay_apart(tmp_path, monkeypatch):
    """Earlier versions fitted and saved such models."""
    monkeypatch.setattr("jointmix.models.freezing._check_distinct_names", lambda model: None)
    data = sleep().assign(**{"Days:w": np.sin(np.arange(60))})
    fit = jm.glmm("Reaction ~ Days + `Days:w` + Days:w + (1 | Subject)", data)
    assert list(fit.params.index).count("Days:w") == 2
    pd.testing.assert_frame_equal(saved_again(fit, tmp_path).tidy(), fit.tidy())


@pytest.mark.parametrize(
    ("tree", "named"),
    [
        (3, "in place of a dict"),
        ({"operation": "log", "arguments": ["bili"]}, "has the fields"),
        ({"label": "x", "operation": "log", "arguments": ["bili"], "code": "1"}, "has the fields"),
        ({"label": "x", "operation": "log", "arguments": "bili"}, "in place of a list"),
        ({"label": "x", "operation": "column"}, "has the value None"),
        ({"label": "x", "operation": "constant", "value": [1]}, "has the value"),
        ({"label": "x", "operation": "+", "arguments": ["bili", NUMBER, "bili"]}, "number of arguments"),
        ({"label": "x", "operation": "log"}, "number of arguments"),
        ({"label": "x", "operation": "eval", "arguments": ["bili"]}, "unknown operation `eval`"),
    ],
)
@pytest.mark.parametrize(
    "path", [(*MEAN, "terms", 1, 0), (*CAUSE, "survival", "status")], ids=["mean", "cause"]
)
def test_a_malformed_tree_is_damage(tree, named, path, tmp_path):
    with pytest.raises(jm.DataError, match=f"fit.json is damaged: .*{named}"):
        load_content(replaced(content_of("variability-3.json"), path, tree), tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ((*MEAN, "terms", 1, 0), "age", "differ in `mean of bili: age`, `mean of bili: year`"),
        ((*CAUSE, "links", 0, "link", "name"), "height", "'height' is missing or unknown"),
        (("model", "levels", "order"), [], "levels are not those"),
        (("parameters", "natural", "mean of bili: year", "origin"), 7.0, "do not match"),
        (("parameters", "centres", "dispersion of bili", "age"), 1.0, "has no `age`"),
    ],
)
def test_parts_that_do_not_belong_together_are_damage(path, value, named, tmp_path):
    with pytest.raises(jm.DataError, match=f"fit.json is damaged: .*{named}"):
        load_content(replaced(content_of("variability-3.json"), path, value), tmp_path)


_ATOMS = st.sampled_from(["x", "`a b`", "`$`", "2", "0.0", "1e999", "pi", "TRUE", "FALSE", "'a'", "''"])
_UNARY = ["log({})", "-({})", "+({})", "!({})", "carry({})", "C({}, ref='a')", "as_saved({})", "c({}, 1)"]
_SIGNS = ["+", "-", "*", "/", "^", "%%", "%/%", "&", "|", "<", "<=", ">", ">=", "==", "!=", "%in%", "not in"]
_EXPRESSIONS = st.recursive(
    _ATOMS,
    lambda inner: (
        st.builds(str.format, st.sampled_from(_UNARY), inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(_SIGNS), inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None)
@given(_EXPRESSIONS, _EXPRESSIONS)
def test_any_formula_comes_back_equal(one, other):
    formula = parse(f"y ~ I({one}) * z - z + offset({other}) + (0 + I({other}) || a/b)", "formula")
    text = json.dumps(to_json(formula_record(formula)), allow_nan=False)
    back = formula_from(json.loads(text, object_hook=from_json))
    # As text, so that True does not pass for 1.0.
    assert repr(back) == repr(formula)
    for factor in back.factors():
        check_computable(factor)
