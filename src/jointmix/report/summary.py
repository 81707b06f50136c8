"""The summary of a fit, as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.inference.classes import class_faults
from jointmix.inference.estimates import Reported
from jointmix.inference.other_maxima import rivals
from jointmix.inference.ratios import with_ratios
from jointmix.inference.tests import term_tests
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.submodel import Submodel
from jointmix.report import classes, wording
from jointmix.report.wording import plural

_WIDTH = 100
_OTHER_PARTS = {
    "zero": "Extra zeros (logit)",
    "threshold": "Thresholds",
    "random": "Random effects",
    "dispersion": "Dispersion",
    "residual": "Residual correlation",
    "baseline": "Baseline log hazard",
    "membership": "Membership (log odds against class 1)",
}
# With more degrees of freedom than this, decimals say nothing.
_MANY_DF = 100
# A ratio outside these bounds is written with an exponent.
_SMALLEST_RATIO, _LARGEST_RATIO = 1e-4, 1e6
_MOST_DECIMALS = 12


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


def _interval(low: float, high: float, error: float, bounded: bool) -> str:
    """Near the end of a `bounded` range, the standard error can be far larger than the interval."""
    precision = min(error, high - low) if bounded else error
    return "" if math.isnan(low) else f"{number(low, precision)} to {number(high, precision)}"


def ratio_text(ratio: float, low: float, high: float) -> str:
    """Two decimals, but three digits from 10 and two below 0.1; more if the interval's width needs them."""
    width = high - low
    needed = 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 0

    def written(value: float) -> str:
        if not _SMALLEST_RATIO <= value < _LARGEST_RATIO:
            return f"{value:.2g}"
        magnitude = math.floor(math.log10(float(f"{value:.3g}")))
        usual = 2 - magnitude if magnitude >= 0 else 1 - magnitude
        return f"{value:.{min(max(usual, needed, 0), _MOST_DECIMALS)}f}"

    return f"{written(ratio)} ({written(low)} to {written(high)})"


def _p_value(p_value: float) -> str:
    return "" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _df(df: float) -> str:
    return "" if math.isnan(df) else f"{df:.{1 if df < _MANY_DF else 0}f}"


def _statistic(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2f}"


def _estimates_section(heading: str, table: pd.DataFrame) -> Section:
    rows = list(table.itertuples())
    columns = {
        heading: [row.term for row in rows],
        "Estimate": [number(row.estimate, row.std_error) or "missing" for row in rows],
        "SE": [number(row.std_error, row.std_error) for row in rows],
        "95% CI": [_interval(row.ci_low, row.ci_high, row.std_error, row.part == "random") for row in rows],
    }
    if table.p_value.notna().any():
        if np.isfinite(table.df).any():
            columns["df"] = [_df(row.df) for row in rows]
            columns["t"] = [_statistic(row.statistic) for row in rows]
        columns["p"] = [_p_value(row.p_value) for row in rows]
    if kind := max(table.ratio_kind):
        columns[f"{kind.capitalize().replace('Sd ', 'SD ')} (95% CI)"] = [
            ratio_text(row.ratio, row.ratio_low, row.ratio_high) if row.ratio_kind else "" for row in rows
        ]
    return Section(heading, list(columns)[1:], list(zip(*columns.values(), strict=True)))


def _dispersion_sections(model: Model, table: pd.DataFrame) -> Iterator[Section]:
    """Each formula's coefficients are logs of something else, so they stand apart from plain parameters."""
    for submodel in model.submodels:
        if submodel.spec.stated_dispersion is None:
            continue
        prefix = submodel.spec.prefix
        terms = {prefix + name: name for name in submodel.predictors[DISPERSION].fixed.names}
        own = table.term.isin(terms)
        if own.any():
            owner = f" of {submodel.name}" * submodel.spec.named
            heading = f"Dispersion{owner}: log({submodel.family.dispersions[0]})"
            yield _estimates_section(heading, table[own].assign(term=table.term[own].map(terms)))
        table = table[~own]
    if len(table):
        yield _estimates_section(_OTHER_PARTS[DISPERSION], table)


def estimate_sections(model: Model, reported: Reported) -> Iterator[Section]:
    table = with_ratios(model, reported.table())
    headings = {
        one.name: f"Marker {one.name}" if one.spec.named else "Fixed effects" for one in model.submodels
    }
    headings |= {one.name: "Event" if one.name == "event" else f"Event {one.name}" for one in model.hazards}
    headings |= {part: heading for part, heading in _OTHER_PARTS.items() if part not in headings}
    if kinds := {one.family.zeros for one in model.submodels if one.family.zeros}:
        headings["zero"] = (
            f"{' or '.join(sorted(wording.ZERO_PARTS[kind] for kind in kinds)).capitalize()} (logit)"
        )
    for part, heading in headings.items():
        rows = table[table.part == part]
        if part == DISPERSION and heading == _OTHER_PARTS[DISPERSION]:
            yield from _dispersion_sections(model, rows)
        elif len(rows):
            yield _estimates_section(heading, rows)
    if model.classes:
        yield _class_section(classes.class_table(reported.estimates))


def _class_section(table: pd.DataFrame) -> Section:
    header = ["Share", "Assigned", *(f"Mean P({number})" for number in table.index)]
    rows = [
        [
            str(number),
            f"{share:.1%}",
            f"{assigned:,.0f}",
            *("" if math.isnan(one) else f"{one:.3f}" for one in means),
        ]
        for number, share, assigned, *means in table.itertuples()
    ]
    return Section("Class", header, rows)


def anova_sections(reported: Reported) -> Iterator[Section]:
    """None for a model with no terms."""
    outcomes = term_tests([reported])
    noted = any(one.obstacle for one in outcomes.values())
    rows = []
    for name, ((f_value, df_num, df_den, p_value), obstacle) in outcomes.items():
        cells = [_statistic(f_value) or "missing", number(df_num), _df(df_den), _p_value(p_value)]
        rows.append([name, *cells, *[obstacle] * noted])
    if rows:
        yield Section("Type III tests", ["F", "df", "Denominator df", "p", *["Note"] * noted], rows)


def _submodel_facts(submodel: Submodel, count: int, sides: Sequence[int]) -> list[tuple[str, str]]:
    spec = submodel.spec
    if spec.named:
        name = spec.prefix if spec.renamed else ""
        facts = [
            ("Marker", f"{name}{spec.formula.text} ({wording.family(submodel)}; {plural(count, 'value')})")
        ]
    else:
        facts = [("Formula", spec.formula.text), ("Family", wording.family(submodel))]
    if submodel.residual:
        facts.append(("Residuals", f"{submodel.residual.spec.text}: {wording.residual(submodel.residual)}"))
    if dispersion := spec.stated_dispersion:
        facts.append(("Dispersion", f"log({submodel.family.dispersions[0]}) {dispersion.text}"))
    if spec.zero is not None:
        facts.append((wording.ZERO_PARTS[spec.family.zeros], spec.zero.text))
    if words := wording.ratios_with_zeros(submodel):
        facts.append(("Ratios", f"{words}; `contrasts` gives overall ratios"))
    if spec.response.censoring:
        facts.append(("Censored", wording.censored(*sides)))
    return facts


def model_facts(estimates: Estimates) -> list[tuple[str, str]]:
    model, counts = estimates.model, estimates.counts
    facts = [
        fact
        for index, submodel in enumerate(model.submodels)
        for fact in _submodel_facts(
            submodel, counts["responses"][index], wording.censored_counts(counts, index)
        )
    ]
    if not model.hazards:
        groups = ", ".join(f"{plural(count, 'level')} of {name}" for name, count in counts["groups"].items())
        facts.append(("Data", "; ".join(filter(None, (plural(counts["responses"][0], "row"), groups)))))
    else:
        for index, (hazard, count) in enumerate(zip(model.hazards, counts["events"], strict=True)):
            facts += [
                (
                    "Event",
                    f"{f'{hazard.name}: ' * model.spec.has_history}{hazard.spec.formula.text} "
                    f"({plural(count, 'event')})",
                ),
                ("Baseline", wording.baselines(model, index)),
            ]
            if time_terms := wording.time_terms(model, index):
                facts.append(("Time terms", time_terms))
        vague = f"; {plural(counts['interval_events'], 'event')} known only to an interval" * (
            counts["interval_events"] > 0
        )
        facts.append(
            (
                f"{wording.unit(model).capitalize()}s",
                f"{counts['subjects']:,}{wording.in_centres(model, counts)}{vague}",
            )
        )
        facts += (
            [("Delayed entry", words)]
            if (words := wording.delayed_entry(model, counts["late_entries"]))
            else []
        )
    facts += [("Classes", classes.in_words(estimates))] if model.classes else []
    facts += [("Weights", f"{model.spec.weights} ({counts['weight_type']})")] if counts["weight_type"] else []
    return facts + [("Left out", words) for words in counts["dropped"]]


def fit_facts(estimates: Estimates, reported: Reported) -> list[tuple[str, str]]:
    model = estimates.model
    certificate = estimates.certificate
    facts = []
    if not model.spec.two_stage:
        name = "Pseudo-log-likelihood" if estimates.counts["weight_type"] == "sampling" else "Log-likelihood"
        criteria = (
            f"AIC {estimates.aic:.2f}, BIC {estimates.bic:.2f}, {plural(len(estimates.working), 'parameter')}"
        )
        facts.append((name, f"{estimates.llf:.3f} ({criteria})"))
    if model.classes:
        facts += [("Separation", classes.separation(estimates)), ("Search", classes.search(estimates))]
    facts.append(("Standard errors", wording.standard_errors(estimates)))
    facts.append(("Tests", wording.tests(estimates)))
    facts.append(
        ("Integration", wording.rule(certificate) + "; Gauss-Legendre over time" * bool(model.hazards))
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
    facts += [("Note", fault) for fault in class_faults(estimates)]
    return facts + [("Note", wording.rival(one)) for one in rivals(estimates, reported)]


def summarise(estimates: Estimates, reported: Reported) -> Summary:
    sections = [
        Section("", (), model_facts(estimates)),
        *estimate_sections(estimates.model, reported),
        Section("", (), fit_facts(estimates, reported)),
    ]
    return Summary.of(wording.title(estimates.model), sections)


def summarise_pooled(pooled: Reported, n_fits: int) -> Summary:
    estimates = pooled.estimates
    facts = [
        ("Pooling", f"Rubin's rules over {n_fits:,} fits, with Barnard and Rubin's degrees of freedom"),
        ("Standard errors", f"in each fit, {wording.standard_errors(estimates)}"),
        ("Counts", "those above are of the first fit"),
    ]
    if (lacking := np.isnan(pooled.errors)).any():
        names = ", ".join(np.array(pooled.names)[lacking])
        facts.append(("Note", f"Some of the fits have no standard error for {names}."))
    sections = [
        Section("", (), model_facts(estimates)),
        *estimate_sections(estimates.model, pooled),
        Section("", (), facts),
    ]
    return Summary.of(f"{wording.title(estimates.model)}, pooled over imputations", sections)
