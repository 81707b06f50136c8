"""The summary of a fit, as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.inference.estimates import Reported
from jointmix.inference.other_maxima import rivals
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Estimates, Model
from jointmix.report import wording
from jointmix.report.wording import plural

_WIDTH = 100
_OTHER_PARTS = {
    "zero": "Extra zeros (logit)",
    "threshold": "Thresholds",
    "random": "Random effects",
    "dispersion": "Dispersion",
    "baseline": "Baseline log hazard",
}
_RATIOS = {
    ("binomial", "logit"): "Odds ratio",
    ("ordinal", "logit"): "Odds ratio",
    ("poisson", "log"): "Rate ratio",
}
_RATIOS |= {("negative_binomial", "log"): "Rate ratio", ("gamma", "log"): "Mean ratio"}


class Section(NamedTuple):
    """A table under a heading; with no `header`, pairs of a label and a sentence."""

    heading: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        if not self.header:
            indent = max(len(label) for label, _ in self.rows) + 2
            lines = [
                textwrap.fill(
                    words,
                    _WIDTH,
                    initial_indent=label.ljust(indent),
                    subsequent_indent=" " * indent,
                    break_on_hyphens=False,
                )
                for label, words in self.rows
            ]
            return "\n".join([self.heading, *lines] if self.heading else lines)
        table = [[self.heading, *self.header], *([f"  {row[0]}", *row[1:]] for row in self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in table
        )

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left", *["right" if self.header else "left"] * (len(cells) - 1)]
            return (
                "<tr>"
                + "".join(
                    f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                    for side, cell in zip(sides, cells, strict=True)
                )
                + "</tr>"
            )

        head = row([self.heading, *self.header], "th") if self.header else ""
        return f"<table>{head}{''.join(row(cells, 'td') for cells in self.rows)}</table>"


class Summary(str):
    """The text of the summary. A notebook shows it as tables."""

    _html: str

    @classmethod
    def of(cls, title: str, sections: Sequence[Section]) -> "Summary":
        summary = cls("\n\n".join([title, *(section.text() for section in sections)]))
        summary._html = f"<h4>{html.escape(title)}</h4>" + "".join(section.html() for section in sections)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def number(value: float, error: float = math.nan) -> str:
    """To the third digit of its standard error, so that no more is printed than is known."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else f"{value}"
    if not (math.isfinite(error) and 1e-7 < error < 1e6 and abs(value) < 1e9):
        return f"{value:.4g}"
    return f"{value:.{max(2 - math.floor(math.log10(error)), 0)}f}"


def _interval(low: float, high: float, error: float) -> str:
    return "" if math.isnan(low) else f"{number(low, error)} to {number(high, error)}"


def _estimates_section(heading: str, table: pd.DataFrame, ratio: str | None) -> Section:
    tested, rows = table.p_value.notna().any(), []
    for term, estimate, error, low, high, p_value in table.iloc[:, 1:7].itertuples(index=False):
        row = [term, number(estimate, error) or "missing", number(error, error), _interval(low, high, error)]
        if tested:
            row.append("" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}")
        if ratio:
            with np.errstate(over="ignore"):
                centre, lower, upper = np.exp([estimate, low, high])
            shown = term != "Intercept" and not math.isnan(low)
            row.append(
                f"{number(centre, 10 * centre * error)} ({_interval(lower, upper, 10 * centre * error)})"
                if shown
                else ""
            )
        rows.append(row)
    return Section(
        heading,
        ["Estimate", "SE", "95% CI", *["p"] * int(tested), *([f"{ratio} (95% CI)"] if ratio else [])],
        rows,
    )


def estimate_sections(model: Model, reported: Reported) -> Iterator[Section]:
    table, joint = reported.table(), isinstance(model, JointModel)
    headings: dict[str, tuple[str, str | None]] = {
        one.name: (
            f"Marker {one.name}" if joint else "Fixed effects",
            _RATIOS.get((one.family.name, one.family.link)),
        )
        for one in model.regressions
    }
    if isinstance(model, JointModel):
        headings |= {
            one.name: ("Event" if one.name == "event" else f"Event {one.name}", "Hazard ratio")
            for one in model.hazards
        }
    headings |= {part: (heading, None) for part, heading in _OTHER_PARTS.items() if part not in headings}
    for part, (heading, ratio) in headings.items():
        if (table.part == part).any():
            yield _estimates_section(heading, table[table.part == part], ratio)


def model_facts(estimates: Estimates[Model]) -> list[tuple[str, str]]:
    model, counts = estimates.model, estimates.counts
    if isinstance(model, GlmmModel):
        groups = ", ".join(f"{plural(count, 'level')} of {name}" for name, count in counts["groups"].items())
        facts = [("Formula", model.spec.formula), ("Family", wording.family(model.regression))]
        facts += [("Extra zeros", model.spec.zero_inflation)] if model.spec.zero_inflation else []
        facts.append(("Data", "; ".join(filter(None, (plural(counts["responses"][0], "row"), groups)))))
    else:
        assert isinstance(model, JointModel)
        facts = [
            ("Marker", f"{marker.spec.formula.text} ({wording.family(marker)}; {plural(count, 'value')})")
            for marker, count in zip(model.regressions, counts["responses"], strict=True)
        ]
        for index, (hazard, count) in enumerate(zip(model.hazards, counts["events"], strict=True)):
            facts += [
                ("Event", f"{hazard.spec.formula.text} ({plural(count, 'event')})"),
                ("Baseline", wording.baselines(model, index)),
            ]
            if time_terms := wording.time_terms(model, index):
                facts.append(("Time terms", time_terms))
        vague = f"; {plural(counts['interval_events'], 'event')} known only to an interval" * (
            counts["interval_events"] > 0
        )
        facts.append(("Subjects", f"{counts['subjects']:,}{vague}"))
        facts += (
            [("Delayed entry", words)]
            if (words := wording.delayed_entry(model, counts["late_entries"]))
            else []
        )
    facts += [("Weights", f"{model.spec.weights} ({counts['weight_type']})")] if counts["weight_type"] else []
    return facts + [("Left out", words) for words in counts["dropped"]]


def fit_facts(estimates: Estimates[Model], reported: Reported) -> list[tuple[str, str]]:
    model, certificate, facts = estimates.model, estimates.certificate, []
    if not math.isnan(estimates.llf):
        name = "Pseudo-log-likelihood" if estimates.counts["weight_type"] == "sampling" else "Log-likelihood"
        criteria = (
            f"AIC {estimates.aic:.2f}, BIC {estimates.bic:.2f}, {plural(len(estimates.working), 'parameter')}"
        )
        facts.append((name, f"{estimates.llf:.3f} ({criteria})"))
    facts.append(("Standard errors", wording.standard_errors(estimates)))
    facts.append(
        ("Integration", wording.rule(certificate) + "; Gauss-Legendre over time" * model.integrates_time)
    )
    facts.append(("Integration error", wording.accuracy(certificate)))
    names = np.array(reported.names)
    singular = (
        "The random-effect covariance is singular: a variance is zero, or effects are perfectly correlated."
    )
    undetermined = ", ".join(names[reported.undetermined])
    notes = {
        "The fit did not converge.": not estimates.converged,
        singular: model.is_singular(estimates.natural),
        f"Left out, as constant or collinear: {', '.join(names[reported.aliased])}.": reported.aliased.any(),
        f"Not determined by the data: {undetermined}.": reported.undetermined.any(),
    }
    facts += [("Note", note) for note, holds in notes.items() if holds]
    return facts + [("Note", wording.rival(one)) for one in rivals(estimates, reported)]


def summarise(estimates: Estimates[Model], reported: Reported) -> Summary:
    sections = [
        Section("", (), model_facts(estimates)),
        *estimate_sections(estimates.model, reported),
        Section("", (), fit_facts(estimates, reported)),
    ]
    return Summary.of(wording.title(estimates.model), sections)
