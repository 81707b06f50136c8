import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import jointmix as jm
from jointmix.formula.functions import PLAIN
from jointmix.formula.r_calls import ALIASES

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run_without_a_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})
    printed = capsys.readouterr().out
    for quoted in blocks(page, "text"):
        assert quoted in printed


def test_the_commands_run(tmp_path):
    (commands,) = blocks(ROOT / "docs/command-line.md", "sh")
    for command in commands.splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, check=True)
    assert {"survival.csv", "weibull.html", "results"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"`(?:jm\.)?([\w.]+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    names = {*jm.__all__, *dir(jm.JointFit), *dir(jm.GlmmFit), *PLAIN, *ALIASES} - {"datasets"}
    names |= {*inspect.signature(jm.joint).parameters, *inspect.signature(jm.glmm).parameters}
    assert {name for name in names if not name.startswith("_")} <= listed
