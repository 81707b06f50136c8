"""A response's formulas and family, checked."""

from jointmix.errors import FormulaError, first_few
from jointmix.formula.parse import Formula, parse
from jointmix.likelihood.families import FAMILIES
from jointmix.likelihood.families.family import Family
from jointmix.models.submodel import SubmodelSpec


def _check_zero(zero: Formula) -> None:
    if zero.response or zero.random or zero.offsets or not zero.terms:
        raise FormulaError(
            "`zero_inflation` must be a one-sided formula of fixed terms, such as `~ 1` or `~ x`."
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
    name: str,
    formula: Formula,
    family: Family,
    dispersion: str | None,
    zero_inflation: str | None = None,
    named: bool = False,
) -> SubmodelSpec:
    spec = SubmodelSpec(
        name,
        family,
        formula,
        None if dispersion is None else parse(dispersion, "dispersion"),
        None if zero_inflation is None else parse(zero_inflation, "zero_inflation"),
        named,
    )
    if spec.zero is not None:
        _check_zero(spec.zero)
    if spec.dispersion is not None:
        _check_dispersion(spec.dispersion, family, name if named else None)
    for factor in spec.factors:
        factor.check_functions()
    spec.response.check()
    _check_response_is_not_a_covariate(spec)
    return spec
