"""The arguments for latent classes, checked and added to a spec."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from jointmix.data.table import matching
from jointmix.errors import FormulaError
from jointmix.formula.expression import Expression
from jointmix.formula.parse import Formula, Product, parse
from jointmix.integration.ladder import check_count
from jointmix.models.predictor import MEMBERSHIP
from jointmix.models.spec import BY_CLASS, KENWARD_ROGER, LATENT, Spec

_MOST_CLASSES = 12


def is_latent(factor: Expression) -> bool:
    return factor.operation == "column" and factor.value == LATENT


def terms_without_latent(terms: Iterable[Product]) -> tuple[Product, ...]:
    stripped = [tuple(factor for factor in term if not is_latent(factor)) for term in terms]
    return tuple(sorted({frozenset(term): term for term in stripped}.values(), key=len))


def _formula_without_latent(formula: Formula) -> Formula:
    return replace(formula, terms=terms_without_latent(formula.terms))


def without_latent(spec: Spec) -> Spec:
    """The model of one class."""
    submodels = [
        replace(
            one,
            formula=_formula_without_latent(one.formula),
            dispersion=one.dispersion and _formula_without_latent(one.dispersion),
            zero=one.zero and _formula_without_latent(one.zero),
        )
        for one in spec.submodels
    ]
    causes = [
        replace(
            one,
            terms=terms_without_latent(one.terms),
            strata=tuple(part for part in one.strata if not is_latent(part)),
        )
        for one in spec.causes
    ]
    covariance = "full" if spec.covariance == BY_CLASS else spec.covariance
    return replace(
        spec, submodels=submodels, causes=causes, covariance=covariance, membership=None, classes=1
    )


def _formulas(spec: Spec) -> Iterator[Formula]:
    yield from (one.formula for submodel in spec.submodels for one in submodel.predictors)
    yield from (cause.formula for cause in spec.causes)


def _check_use_of_latent(spec: Spec) -> None:
    """The classes must be interchangeable, since their numbers are given only after the fit."""
    plain = [factor for one in spec.submodels for factor in one.factors]
    plain += [factor for one in spec.causes for factor in (*one.factors, *one.linking)]
    using = [factor for factor in plain if any(map(is_latent, factor.walk()))]
    if not using:
        raise FormulaError(
            f"With `classes`, some formula must say what differs between them. Add the factor `{LATENT}`, as "
            f"in `y ~ time * {LATENT}` or `strata({LATENT})`."
        )
    for formula in _formulas(spec):
        bracketed = [factor for part in formula.random for term in part.terms for factor in term]
        if any(map(is_latent, bracketed)) or any(LATENT in part.group for part in formula.random):
            raise FormulaError(
                f"`{LATENT}` cannot stand in a random term. For a covariance of each class's own, pass "
                f"covariance={BY_CLASS!r}."
            )
    if inside := [factor for factor in using if not is_latent(factor)]:
        raise FormulaError(
            f"The classes have no order, so `{LATENT}` can only be a factor of a term, or be in `strata()`. "
            f"Rewrite `{inside[0].label}`."
        )


def _check_combinations(spec: Spec) -> None:
    levels = {*spec.all_groupings, *filter(None, [spec.subject, spec.centre])}
    refused = {
        "more than one grouping factor": len(levels) > 1 or spec.centre,
        "`recurrent` or `state`": spec.causes and spec.has_history,
        "a Cox baseline": spec.has_jumps,
        "a two-stage fit": spec.two_stage,
        "Kenward and Roger's method": spec.df == KENWARD_ROGER,
    }
    for what, given in refused.items():
        if given:
            raise FormulaError(f"`classes` is not offered with {what}.")
    if spec.covariance == BY_CLASS and not spec.groupings:
        raise FormulaError(f"covariance={BY_CLASS!r} needs a random term. Drop it, or add one.")
    if MEMBERSHIP in (part.name for part in spec.parts):
        raise FormulaError(f"With `classes`, no marker or event can be called `{MEMBERSHIP}`. Rename it.")


def _read_membership(text: str | None, clock: str) -> Formula:
    formula = parse("~ 1" if text is None else text, MEMBERSHIP)
    if formula.response is not None or formula.random or formula.offsets or () not in formula.terms:
        raise FormulaError(
            "`membership` must be a one-sided formula of fixed terms with an intercept, as '~ age + sex'."
        )
    for key, variable in formula.variables.items():
        if key in (LATENT, clock) or variable.carried:
            raise FormulaError(f"A subject has one class throughout, so `membership` cannot use `{key}`.")
    for factor in formula.factors():
        factor.check_functions()
    return formula


def with_classes(
    spec: Spec, classes: int | None, membership: str | None, columns: Callable[[], Sequence[object]]
) -> Spec:
    """`columns` gives those of the user's tables."""
    if classes is None:
        given = {
            "`membership`": membership is not None,
            f"covariance={BY_CLASS!r}": spec.covariance == BY_CLASS,
        }
        given["`id`"] = bool(spec.written.get("id") and spec.submodels)
        named = any(LATENT in part.variables for part in spec.parts)
        given[f"The factor `{LATENT}`, which is no column,"] = named and not matching(LATENT, columns())
        if wanting := [name for name, passed in given.items() if passed]:
            raise FormulaError(f"{wanting[0]} is for latent classes. Pass `classes` too, or drop it.")
        return spec
    check_count("classes", classes, least=1)
    if classes > _MOST_CLASSES:
        raise FormulaError(f"`classes` is {classes}; the limit is {_MOST_CLASSES}.")
    if LATENT in columns():
        raise FormulaError(f"With `classes`, `{LATENT}` is the class, but it is also a column. Rename that.")
    _check_use_of_latent(spec)
    _check_combinations(spec)
    # No small-sample rule is known for a mixture.
    spec = replace(
        spec, classes=int(classes), membership=_read_membership(membership, spec.time), df="normal"
    )
    return spec if classes > 1 else without_latent(spec)
