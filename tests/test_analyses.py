"""Each worked analysis, from Python, from its model file and from an installed wheel."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import pytest

import jointmix as jm
from jointmix.cli.app import app
from tests.pages import ANALYSES, ROOT, blocks, run

each_analysis = pytest.mark.parametrize("name", ANALYSES)

_FROM_WHEEL = """
import contextlib, io, json, sys
import jointmix
from jointmix.cli.app import app

found = {}
for name in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for command in (["example", name, "--out", name], ["fit", f"{name}/{name}.toml", "--json"]):
            app(command, result_action="return_value")
    found[name] = json.loads(printed.getvalue())["llf"]
files = [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "jointmix"]
print(json.dumps({"llf": found, "files": files}))
"""


@pytest.fixture(scope="module")
def from_python(tmp_path_factory):
    return cache(lambda name: run(ANALYSES[name], tmp_path_factory.mktemp(name)))


def test_every_model_file_but_the_starters_has_its_page():
    shipped = {file.stem for file in jm.datasets.path("pbc").parent.glob("*.toml")}
    assert shipped == {"pbc", "toenail", *ANALYSES}


@each_analysis
def test_the_page_quotes_what_it_prints(name, from_python):
    assert from_python(name)[1] == []


@each_analysis
def test_the_commands_run_and_the_model_file_is_the_pages_model(
    name, from_python, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (commands,) = blocks(ANALYSES[name], "sh")
    with warnings.catch_warnings():
        # The cohort's file says that this warning comes.
        warnings.filterwarnings("ignore", "Left out 11 subjects", jm.DataWarning)
        for command in commands.splitlines():
            app(shlex.split(command)[1:], result_action="return_value")
        capsys.readouterr()
        app(["fit", f"{name}.toml", "--json"], result_action="return_value")
    assert json.loads(capsys.readouterr().out)["llf"] == pytest.approx(
        from_python(name)[0]["fit"].llf, abs=1e-6
    )
    assert commands.splitlines()[-1] in Path(f"{name}.toml").read_text(encoding="utf-8")


def test_an_installed_wheel_gives_the_same_fits(from_python, tmp_path):
    expected = {name: from_python(name)[0]["fit"].llf for name in ANALYSES}
    target, work = tmp_path / "target", tmp_path / "work"
    work.mkdir()
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-compile", "--target", target, wheel], check=True)
    # This saves compiling again. Numba takes cached code only if its source is the same.
    source = Path(jm.__file__).parent
    for compiled in source.rglob("*.nb[ic]"):
        copy = target / "jointmix" / compiled.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(compiled, copy)

    done = subprocess.run(
        [sys.executable, "-c", _FROM_WHEEL, *ANALYSES],
        cwd=work,
        env=os.environ | {"PYTHONPATH": str(target)},
        stdout=subprocess.PIPE,
        check=True,
    )
    found = json.loads(done.stdout)
    assert found["files"]
    assert all(Path(file).is_relative_to(target) for file in found["files"])
    assert found["llf"] == pytest.approx(expected, abs=1e-6)
