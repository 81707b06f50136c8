"""The manual's pages and their examples."""

import io
import re
from contextlib import chdir, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
#: By the name of its model file. The tutorial runs with the other pages.
ANALYSES = {
    name: ROOT / page
    for page, name in re.findall(
        r"^\| \[.*\]\((.*)\) \| `(\w+)` \|", (ROOT / "README.md").read_text(encoding="utf-8"), re.M
    )
    if name != "pbc"
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def run(page, folder):
    """The names that the examples define, and each quoted output that they did not print."""
    names, printed = {}, io.StringIO()
    with chdir(folder), redirect_stdout(printed):
        exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    return names, [quoted for quoted in blocks(page, "text") if quoted not in printed.getvalue()]
