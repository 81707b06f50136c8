import re
import shlex
import subprocess
import sys

import pytest

from tests.pages import ANALYSES, PAGES, ROOT, blocks, run


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page not in ANALYSES.values()],
    ids=lambda page: page.name,
)
def test_the_examples_run_without_a_warning(page, tmp_path):
    assert run(page, tmp_path)[1] == []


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
