"""Functions of the parameters that users write, as text or as a matrix, by the delta method."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FitWarning, FormulaError, first_few, warn
from jointmix.formula.expression import LOGICAL, Expression
from jointmix.formula.functions import LEARNED
from jointmix.formula.reading import read_expression
from jointmix.formula.tokens import tokenize
from jointmix.inference.estimates import Reported, are_undetermined
from jointmix.inference.freedom import critical_values, degrees_of_freedom, p_values
from jointmix.inference.hypotheses import is_estimable
from jointmix.inference.ratios import exponentiated
from jointmix.inference.rubin import combine
from jointmix.inference.terms import predictors_of

# The imaginary part of f(x + ih), over h, is the derivative to within rounding.
_COMPLEX_STEP = 1e-40
_NOT_SMOOTH = {*LOGICAL, *LEARNED, "floor", "ceil", "round", "where", "%", "//", "c", "seq", "carry"}
_EXAMPLE = "Write arithmetic with the names of `params` in backticks, as in 2 * `{}`."


class _Linearised(NamedTuple):
    """`slopes` are in the reported quantities."""

    value: float
    slopes: Array


def is_text(wanted: Any) -> bool:
    """Whether it is one text or a collection of them, rather than a matrix."""
    if isinstance(wanted, str):
        return True
    listed = isinstance(wanted, Sequence | set | pd.Index | pd.Series) or np.ndim(wanted) == 1
    return listed and len(wanted) > 0 and all(isinstance(item, str) for item in wanted)


def _position(reported: Reported, name: str) -> int:
    if name in reported.names:
        return reported.names.index(name)
    found = reported.find(name)
    if len(found) > 1:
        choices = first_few(f"`{reported.names[place]}`" for place in found)
        raise FormulaError(f"`{name}` has several coefficients; choose from {choices}.")
    return int(found[0])


def read_matrix(reported: Reported, matrix: Any) -> tuple[list[Any], Array]:
    """The names of its rows, and their weights on all the parameters."""
    width = len(reported.parts)
    shape = f"a column for each of the {width} `params`, or be a DataFrame whose columns name some of them"
    named = matrix.to_frame().T if isinstance(matrix, pd.Series) else matrix
    try:
        numbers = np.atleast_2d(np.asarray(named, dtype=float))
    except (TypeError, ValueError) as error:
        raise FormulaError(f"Give text, or a matrix of numbers. A matrix must have {shape}.") from error
    labels = list(named.index if isinstance(named, pd.DataFrame) else range(len(numbers)))
    if isinstance(named, pd.DataFrame) and is_text(named.columns):
        numbers = numbers @ np.eye(width)[[_position(reported, name) for name in named.columns]]
    if numbers.shape[1:] != (width,) or not numbers.size:
        raise FormulaError(f"The matrix has shape {numbers.shape}, but must have {shape}.")
    if not np.isfinite(numbers).all():
        raise FormulaError("The matrix has a weight that is missing or infinite. Use 0 to leave a term out.")
    return labels, numbers


def _read(reported: Reported, text: str) -> Expression:
    if text in reported.names:
        return Expression(text, "column", value=text)
    example = _EXAMPLE.format(reported.names[0])
    try:
        expression = read_expression(tokenize(text))
        expression.check_functions()
    except FormulaError as error:
        raise FormulaError(f"{error} {example}") from error
    for part in expression.walk():
        if part.operation in _NOT_SMOOTH:
            raise FormulaError(f"`{part.operation}` is not a smooth function of the parameters. {example}")
    if not expression.variables:
        raise FormulaError(f"{text!r} has no parameter in it. {example}")
    return expression


def _held(reported: Reported) -> Array:
    """The values, with zero for a coefficient that was left out."""
    return np.where(reported.aliased, 0.0, reported.values)


def _of_expression(reported: Reported, expression: Expression) -> _Linearised:
    names = list(expression.variables)
    positions = [_position(reported, name) for name in names]
    values = _held(reported)[positions, None]
    value = expression.evaluate(dict(zip(names, values, strict=True)), {})
    stepped = values + 1j * _COMPLEX_STEP * np.eye(len(names))
    moved = expression.evaluate(dict(zip(names, stepped, strict=True)), {})
    slopes = np.zeros(len(reported.parts))
    np.add.at(slopes, positions, moved.imag / _COMPLEX_STEP)
    return _Linearised(float(value[0]), slopes)


def _of_weights(reported: Reported, weights: Array) -> _Linearised:
    used = weights != 0
    return _Linearised(float(weights[used] @ _held(reported)[used]), weights)


def _with_errors(reported: Reported, functions: Sequence[_Linearised]) -> tuple[Array, Array, Array]:
    """Their values, covariance and degrees of freedom."""
    estimates = reported.estimates
    values, slopes = map(np.array, zip(*functions, strict=True))
    undefined = ~np.isfinite(values) | ~np.isfinite(slopes).all(axis=1)
    slopes[undefined] = 0.0
    if reported.aliased.any():
        predictors = list(predictors_of(reported))
        undefined |= [not is_estimable(row, predictors) for row in slopes]
        # Nor has a coefficient that was left out a value by itself.
        undefined |= slopes[:, reported.aliased].any(axis=1) & ~slopes[:, ~reported.aliased].any(axis=1)
    gradients = slopes @ reported.gradients
    on_boundary = slopes[:, reported.boundary].any(axis=1)
    undefined |= ~on_boundary & are_undetermined(estimates, gradients)
    unknown = undefined | on_boundary | (not estimates.converged)
    cov = gradients @ estimates.cov @ gradients.T
    cov[unknown], cov[:, unknown] = np.nan, np.nan
    df = np.where(unknown, np.nan, degrees_of_freedom(estimates, gradients))
    return np.where(undefined, np.nan, values), cov, df


def _linearised(fits: Sequence[Reported], wanted: Any) -> tuple[list[Any], list[list[_Linearised]]]:
    """The functions' names, and the functions at each fit."""
    texts = list(wanted.values()) if isinstance(wanted, Mapping) else wanted
    if not is_text(texts):
        if isinstance(wanted, Mapping):
            raise FormulaError("A mapping must give each name an expression, as text.")
        labels, matrix = read_matrix(fits[0], wanted)
        return labels, [[_of_weights(fit, row) for row in matrix] for fit in fits]
    texts = [texts] if isinstance(texts, str) else list(texts)
    expressions = [_read(fits[0], text) for text in texts]
    labels = list(wanted) if isinstance(wanted, Mapping) else texts
    return labels, [[_of_expression(fit, one) for one in expressions] for fit in fits]


def estimate_table(fits: Sequence[Reported], wanted: Any, level: float, exponentiate: bool) -> pd.DataFrame:
    """From one fit, or from several of one model to imputed data."""
    labels, functions = _linearised(fits, wanted)
    each = list(map(_with_errors, fits, functions))
    values, cov, df = each[0] if len(fits) == 1 else combine(*map(np.array, zip(*each, strict=True)))[:3]
    errors = np.sqrt(np.maximum(cov.diagonal(), 0))
    if np.isnan(errors).any():
        names = first_few(repr(label) for label, error in zip(labels, errors, strict=True) if np.isnan(error))
        warn(
            f"There is no standard error for {names}: it is undefined at the estimates, or needs a "
            "parameter that the design cannot identify, is not determined or is at the end of its range.",
            FitWarning,
        )
    reach = critical_values(level, df) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = values / errors
    table = pd.DataFrame(
        {
            "estimate": values,
            "std_error": errors,
            "ci_low": values - reach,
            "ci_high": values + reach,
            "p_value": p_values(statistics, df),
            "statistic": statistics,
            "df": df,
        },
        index=pd.Index(labels, name="expression", tupleize_cols=False),
    )
    return exponentiated(table, np.ones(len(table), dtype=bool)) if exponentiate else table
