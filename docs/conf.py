"""The manual as a site; see `make docs`. Its root is the repository's, so that links work in both."""

import re
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

project = html_title = "jointmix"
release = metadata.version(project)
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
highlight_language = "none"

default_role = "literal"
add_module_names = False
napoleon_google_docstring = False
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_show_sphinx = False


def _add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Each subsection of the README's manual lists a group of pages."""
    if page == root_doc:
        manual = source[0].partition("\n## Manual\n")[2]
        for group in manual.split("\n### ")[1:]:
            caption = group.partition("\n")[0]
            links = re.findall(r"\[(.+?)\]\(([^)#]+)\.md\)", group)
            pages = "\n".join(f"{title} <{path}>" for title, path in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def _keep_colons(app: Sphinx, what: str, name: str, item: Any, options: Any, lines: list[str]) -> None:
    """Napoleon takes all before the first colon of an attribute's docstring as its type."""
    if what in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_sidebar)
    app.connect("autodoc-process-docstring", _keep_colons, priority=0)
    app.connect("build-finished", _add_index)
