"""The argument `residual`, parsed and checked."""

import re
from dataclasses import replace

from jointmix.errors import FormulaError, check_choice
from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, parse
from jointmix.models.residual import STRUCTURES, ResidualSpec

_CALL = re.compile(r"\s*~?\s*(\w+)\s*\((.*\|.*)\)\s*", re.DOTALL)
_IN_A_FORMULA = re.compile(rf"(?<![\w.`])({'|'.join(STRUCTURES)})\s*\((?:[^()]|\([^()]*\))*\|[^()]*\)")
_OUR_WAYS = {
    **dict.fromkeys(("un", "corsymm"), "Write `us(visit | id)`."),
    **dict.fromkeys(("sp_exp", "ou", "exp", "corcar1", "corexp"), "Write `car1(time | id)`."),
    "corar1": "Write `ar1(visit | id)`.",
    "corcompsymm": "Write `cs(visit | id)`.",
    **dict.fromkeys(("ad", "adh"), "Ante-dependence is not offered; `us` contains it."),
}


def check_no_structure(formula: str) -> str:
    """mmrm writes a structure for the residuals in the formula, where glmmTMB means random effects by it."""
    if isinstance(formula, str) and (found := _IN_A_FORMULA.search(formula)):
        effects = f" For correlated random effects, write `{found[0].removeprefix('us')}`." * (
            found[1] == "us"
        )
        raise FormulaError(
            f"`{found[0]}` cannot be a term of the formula. For correlated residuals, take it out and pass "
            f'residual="{found[0]}".{effects}'
        )
    return formula


def _bare(expression: Expression) -> Expression:
    return expression.arguments[0] if expression.operation == "C" and expression.arguments else expression


def _read(text: object) -> ResidualSpec:
    call = _CALL.fullmatch(text) if isinstance(text, str) else None
    if call is None:
        raise FormulaError(
            f'`residual` must be a structure with visits and subjects, as "us(visit | id)", not {text!r}.'
        )
    check_choice("residual", call[1], STRUCTURES, _OUR_WAYS)
    formula = parse(f"~ ({call[2]})", "residual")
    if len(formula.random) > 1:
        raise FormulaError(
            f"`{call[0].strip()}` must have one grouping factor. A correlation for each group is not "
            "offered; for an SD for each, add a `dispersion` formula."
        )
    terms = [term for one in formula.random for term in one.terms if term]
    if len(terms) != 1 or len(terms[0]) != 1 or not terms[0][0].variables or any(formula.terms):
        raise FormulaError(f"`{call[0].strip()}` must name one column of visits or times before the bar.")
    return ResidualSpec(call[1], terms[0][0], formula.random[0].group)


def read_residual(text: object, dispersion: Formula | None) -> tuple[ResidualSpec, Formula | None]:
    """With the formula of the log SD, which under some structures gains a term for the visit."""
    spec = _read(text)
    if not spec.heterogeneous:
        return spec, dispersion
    position = spec.position
    by_visit = position.written if position.operation == "C" else f"C({position.written})"
    if dispersion is None:
        return replace(spec, owns_dispersion=True), parse(f"~ 0 + {by_visit}", "residual")
    present = [term[0] for term in dispersion.terms if len(term) == 1 and _bare(term[0]) == _bare(position)]
    crossed = present and any(present[0] in term for term in dispersion.terms if len(term) > 1)
    if present and (present[0].operation == "C" or crossed):
        return spec, dispersion
    # A bare column of visits may be numbers, which would give the SD only a trend.
    without = f" - {present[0].written}" if present else ""
    return spec, parse(f"{dispersion.text}{without} + {by_visit}", "dispersion")
