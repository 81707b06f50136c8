"""A fit as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import pandas as pd

from jointmix.inference.estimates import Reported
from jointmix.models.estimates import Estimates
from jointmix.report import methods, wording
from jointmix.report.summary import Section, anova_sections, estimate_sections, fit_facts, model_facts


class Exhibit(NamedTuple):
    """A sentence, with a table or a figure or both."""

    caption: str
    table: pd.DataFrame | None = None
    figure: Any = None


#: By heading.
Chapters = dict[str, Sequence[Exhibit]]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.{3 if abs(value) < 100 else 7}g}" if isinstance(value, float) else str(value)


def _section(table: pd.DataFrame | None) -> Section | None:
    if table is None:
        return None
    first, *others = (str(name).replace("_", " ") for name in table.columns)
    return Section(
        first, others, [list(map(_cell, row)) for row in table.astype(object).itertuples(index=False)]
    )


def _image(figure: Any) -> tuple[str, int] | None:
    """As base64 PNG, and its width on the page."""
    if figure is None:
        return None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return base64.b64encode(buffer.getvalue()).decode(), round(figure.get_figwidth() * 96)


def _rendered(chapters: Chapters) -> dict[str, Any]:
    return {
        title: [(one.caption, _section(one.table), _image(one.figure)) for one in exhibits]
        for title, exhibits in chapters.items()
    }


def render_page(estimates: Estimates, reported: Reported, results: Chapters, checks: Chapters) -> str:
    import jinja2

    source = resources.files("jointmix.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    ).from_string(source)
    return template.render(
        title=wording.title(estimates.model),
        words=methods.model_in_words(estimates),
        data=model_facts(estimates),
        estimates=[*estimate_sections(estimates.model, reported), *anova_sections(reported)],
        fit=fit_facts(estimates, reported),
        results=_rendered(results),
        checks=_rendered(checks),
        assumptions=methods.assumptions(estimates),
        methods=methods.methods_paragraph(estimates),
    )
