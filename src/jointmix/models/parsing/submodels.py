"""A response's formulas and family, checked."""

from typing import NamedTuple

from jointmix.errors import FormulaError, first_few
from jointmix.formula.parse import Formula, parse
from jointmix.likelihood.families import FAMILIES
from jointmix.likelihood.families.family import HURDLE, INFLATED, Family
from jointmix.likelihood.families.zeros import why_not_with_zeros, with_zeros
from jointmix.models.parsing.residuals import read_residual
from jointmix.models.submodel import SubmodelSpec


class SideFormulas(NamedTuple):
    """The arguments that model a family's other parameters."""

    dispersion: str | None
    zero_inflation: str | None
    hurdle: str | None
    residual: str | None


def _with_zeros(family: Family, formulas: SideFormulas, marker: str | None) -> tuple[Family, Formula | None]:
    if formulas.zero_inflation is not None and formulas.hurdle is not None:
        raise FormulaError(f"Give `zero_inflation` or `hurdle`{f' for `{marker}`' * bool(marker)}, not both.")
    kind = HURDLE if formulas.zero_inflation is None else INFLATED
    if (text := getattr(formulas, kind)) is None:
        return family, None
    if isinstance(text, bool):
        remedy = (
            f"For one chance of a zero in all rows, write {kind}='~ 1'."
            if text
            else "For none, leave it out."
        )
        raise FormulaError(f"`{kind}` takes a formula, not {text}. {remedy}")
    zero = parse(text, kind)
    if zero.response or not (zero.terms or zero.offsets):
        raise FormulaError(
            f"`{kind}` must be a one-sided formula with a fixed term, such as `~ 1` or `~ x + (1 | id)`."
        )
    if obstacle := why_not_with_zeros(family, kind):
        remedy = f" Give `{kind}` as a mapping that leaves out `{marker}`." if marker else ""
        raise FormulaError(obstacle + remedy)
    return with_zeros(family, kind), zero


def _check_zeros_not_logged(formula: Formula, family: Family, formulas: SideFormulas) -> None:
    response = formula.response
    if formulas.hurdle is None or not family.closed_form or response is None:
        return
    if response.operation in ("log", "log2", "log10") and [
        one.operation for one in response.arguments[:1]
    ] == ["column"]:
        raise FormulaError(
            f"A `hurdle` needs the zeros, which have no logarithm. In place of `{response.label}`, write "
            f"`{response.arguments[0].written}` with family='lognormal', which logs the other values."
        )


def _check_identified(spec: SubmodelSpec) -> None:
    family = spec.family
    if family.has_trials and (family.dispersions or family.zeros) and not spec.response.counted:
        what = "`zero_inflation`" if family.zeros else f"The {family.name} family"
        raise FormulaError(
            f"{what} needs several trials a row, as `cbind(successes, failures)`: a response of 0 or 1 "
            "cannot vary more than a binomial."
        )
    if (
        family.mean_needs_dispersions
        and family.has_noise_scale
        and spec.dispersion
        and spec.dispersion.random
    ):
        raise FormulaError(
            f"A {family.name} response whose `dispersion` has a random term has an infinite mean. Model "
            f"`log({spec.response.label})` with the gaussian family instead."
        )


def _check_residual(spec: SubmodelSpec) -> None:
    if spec.residual is None or spec.linear:
        return
    obstacles = {
        "a censored response": spec.response.censoring,
        f"`{spec.family.zeros}`": spec.zero,
        "a random term in `dispersion`": spec.family.closed_form,
        f"the {spec.family.name} family": True,
    }
    remedy = f" Give `residual` as a mapping that leaves out `{spec.name}`." * spec.named
    raise FormulaError(
        "`residual` needs normal residuals that are all observed, so it is not offered with "
        f"{next(words for words, present in obstacles.items() if present)}.{remedy}"
    )


def _check_dispersion(dispersion: Formula, family: Family, marker: str | None) -> None:
    if not family.dispersions:
        having = dict.fromkeys(one.name for one in FAMILIES if one.dispersions)
        remedy = f" Give `dispersion` as a mapping that leaves out `{marker}`." if marker else ""
        raise FormulaError(
            f"The {family.name} family has no dispersion for `dispersion` to model. "
            f"Those that have one are {first_few(having, len(having))}.{remedy}"
        )
    if dispersion.response:
        right = dispersion.text.partition("~")[2].strip()
        raise FormulaError(f"`dispersion` is a one-sided formula. Write `~ {right}`.")
    if not (dispersion.terms or dispersion.offsets):
        raise FormulaError(
            f"`dispersion` is a formula for the log of `{family.dispersions[0]}`, so `{dispersion.text}` "
            "would hold that at one. It needs an intercept, another fixed term or an offset."
        )


def _check_response_is_not_a_covariate(spec: SubmodelSpec) -> None:
    own = spec.response.expression.variables.keys() - spec.formula.variables.keys()
    for predictor in spec.predictors[1:]:
        if len(own) == 1 and own <= predictor.variables.keys():
            raise FormulaError(
                f"`{own.pop()}` is the response, so it cannot be a covariate in `{predictor.formula.text}`: "
                "that would not be a likelihood. Use the covariates that predict it."
            )


def read_submodel(
    name: str, formula: Formula, family: Family, formulas: SideFormulas, named: bool = False
) -> SubmodelSpec:
    _check_zeros_not_logged(formula, family, formulas)
    family, zero = _with_zeros(family, formulas, name if named else None)
    dispersion = None if formulas.dispersion is None else parse(formulas.dispersion, "dispersion")
    if dispersion is not None:
        _check_dispersion(dispersion, family, name if named else None)
    residual = None
    if formulas.residual is not None:
        residual, dispersion = read_residual(formulas.residual, dispersion)
    spec = SubmodelSpec(name, family, formula, dispersion, zero, named, residual)
    _check_residual(spec)
    for factor in spec.factors:
        factor.check_functions()
    spec.response.check()
    _check_response_is_not_a_covariate(spec)
    _check_identified(spec)
    return spec
