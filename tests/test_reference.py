"""The docstrings, which are the API reference, and the site that is built from them."""

import dataclasses
import inspect
import re
import subprocess
import sys

import pytest

import jointmix as jm
from jointmix.api.classes import ClassComparison
from jointmix.api.curves import Standardised
from jointmix.api.results import Bootstrap, Evaluation, Validation
from jointmix.arguments import MODEL, described, parameters_of
from jointmix.cli.options import MeansOptions, ModelOptions
from jointmix.formula.functions import PLAIN
from jointmix.formula.r_calls import ALIASES
from jointmix.integration.integrate import Integral
from jointmix.integration.shared import SharedEffect
from tests.pages import ROOT

EXPORTED = {name: getattr(jm, name) for name in jm.__all__ if name != "datasets"}
EXPORTED |= {"datasets.load": jm.datasets.load, "datasets.path": jm.datasets.path}
# Users are given these, and never call their constructors.
RESULTS = [jm.GlmmFit, jm.JointFit, jm.SurvivalFit, jm.PooledFit, ClassComparison, Standardised]
RESULTS += [Bootstrap, Evaluation, Validation, Integral, SharedEffect]


def members(kind):
    """Its public methods and properties, without those that other libraries define."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("jointmix")]
    found = {name: one for base in ours for name, one in vars(base).items() if not name.startswith("_")}
    return {
        name: one
        for name, one in found.items()
        if hasattr(one, "__get__") and not isinstance(one, classmethod)
    }


def arguments(one, is_method):
    if not inspect.isfunction(one.__init__ if inspect.isclass(one) else one):
        return []
    return list(inspect.signature(one).parameters)[is_method:]


def undescribed(one, neighbours, is_method=False):
    """A docstring may leave arguments to a function that it names, and then mention any that are its own."""
    text = one.__doc__ or ""
    known = {name.lstrip("*") for name in parameters_of(text)}
    named = set(re.findall(r"`(?:jm\.|fit\.)?(\w+)`", text))
    lent = {
        name for other in named & set(neighbours) for name in parameters_of(neighbours[other].__doc__ or "")
    }
    # The reference describes `ax` once for all the plots.
    return set(arguments(one, is_method)) - known - lent - (named if lent else set()) - {"ax"}


def test_every_public_name_and_argument_is_described():
    lacking = {}
    for name, one in EXPORTED.items():
        neighbours = EXPORTED | members(jm.JointFit)
        lacking[name] = (one not in RESULTS and undescribed(one, neighbours)) or not one.__doc__
    for kind in [*RESULTS, jm.Normal, jm.Discrete]:
        for name, one in members(kind).items():
            lacking[f"{kind.__name__}.{name}"] = (
                undescribed(one, EXPORTED | members(kind), True) or not one.__doc__
            )
    assert {name: what for name, what in lacking.items() if what} == {}


@pytest.mark.parametrize("function", [jm.glmm, jm.joint, jm.survival])
def test_help_on_a_fitting_function_has_each_argument_in_order(function):
    assert list(parameters_of(function.__doc__)) == list(inspect.signature(function).parameters)


def test_shared_descriptions_fill_the_gaps_of_a_docstring():
    @described({"a": "Shared.", "b": "Shared too.", "unused": "No."})
    def function(a, b, forgotten):
        """Opening.

        Parameters
        ----------
        b
            Its own.

        Examples
        --------
        >>> function(1, 2, 3)
        """

    assert parameters_of(function.__doc__) == {"a": "    Shared.\n", "b": "    Its own.\n\n"}
    assert function.__doc__.startswith("Opening.\n\n")
    assert function.__doc__.endswith(">>> function(1, 2, 3)")
    assert undescribed(function, {}) == {"forgotten"}


def test_flags_share_the_descriptions(capsys):
    from jointmix.cli.app import app

    for options in (ModelOptions, MeansOptions):
        assert list(parameters_of(options.__doc__)) == [field.name for field in dataclasses.fields(options)]
    app(["fit", "--help"], result_action="return_value")
    assert MODEL["cluster"] in " ".join(capsys.readouterr().out.replace("│", " ").split())


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert set(jm.__all__) <= set(re.findall(r"^\.\. auto\w+:: jointmix\.(\w+)", reference, re.M))
    formulas = (ROOT / "docs/formulas.md").read_text(encoding="utf-8")
    assert {*PLAIN, *ALIASES} <= set(re.findall(r"`([\w.]+)", formulas))


def test_the_site_is_not_built_with_a_broken_link_or_anchor(tmp_path):
    pytest.importorskip("sphinx")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("# Page\n\n## There\n")
    links = "[a](docs/page.md#there) [b](docs/page.md#nowhere) [c](docs/absent.md) [d](#lost)"
    (tmp_path / "README.md").write_text(
        f"# Top\n\n{links}\n\n## Manual\n\n### Group\n\n[Page](docs/page.md)\n"
    )
    flags = re.search(r"sphinx-build (.*) --conf-dir", (ROOT / "Makefile").read_text())[1].split()
    done = subprocess.run(
        [sys.executable, "-m", "sphinx", *flags, "--conf-dir", ROOT / "docs", tmp_path, tmp_path / "site"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.count("WARNING") == 3
    assert all(name in done.stderr for name in ("nowhere", "absent", "lost"))
