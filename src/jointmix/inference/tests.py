"""Wald tests of terms, of coefficients and of matrices.

Each takes one fit, or several fits of one model to imputed data.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from jointmix.arrays import Array
from jointmix.errors import DataError, FitWarning, FormulaError, first_few, warn
from jointmix.inference.estimates import Reported, are_undetermined, name_key
from jointmix.inference.freedom import FTest, f_test
from jointmix.inference.functions import is_text, read_matrix
from jointmix.inference.hypotheses import Hypothesis, observed_root, type_2, type_3, unit_rows
from jointmix.inference.rubin import pooled_test
from jointmix.inference.terms import FixedTerms, ModelTerm, predictors_of
from jointmix.models.quantities import RANGES

_COLUMNS = pd.Index(FTest._fields)
_REDUNDANT = 1e-10


class Outcome(NamedTuple):
    """The fields of an `FTest`, which are missing if there was an `obstacle`."""

    numbers: tuple[float, ...] = (np.nan,) * len(_COLUMNS)
    obstacle: str = ""


def _values(reported: Reported, weights: Array) -> Array:
    """A coefficient that was left out is held at zero."""
    return np.asarray(weights @ np.where(np.isfinite(reported.values), reported.values, 0.0))


def _test(fits: Sequence[Reported], hypothesis: Hypothesis) -> Outcome:
    if hypothesis.obstacle:
        return Outcome(obstacle=hypothesis.obstacle)
    parts = []
    for fit in fits:
        gradients = hypothesis.weights @ fit.gradients
        if not fit.estimates.converged:
            return Outcome(obstacle="the fit did not converge")
        if are_undetermined(fit.estimates, gradients).any():
            return Outcome(obstacle="an estimate that it needs is infinite or not determined")
        parts.append((fit.estimates, _values(fit, hypothesis.weights), gradients))
    return Outcome(f_test(*parts[0]) if len(parts) == 1 else pooled_test(parts))


def _terms(reported: Reported) -> list[tuple[ModelTerm, FixedTerms]]:
    return [(term, predictor) for predictor in predictors_of(reported) for term in predictor.terms]


def term_tests(fits: Sequence[Reported], kind: int = 3) -> dict[str, Outcome]:
    if kind not in (2, 3):
        raise FormulaError(f"`type` must be the number 2 or 3, not {kind!r}.")
    root = np.hstack([observed_root(fit) for fit in fits]) if kind == 2 else None
    outcomes = {}
    for term, predictor in _terms(fits[0]):
        hypothesis = type_3(term, predictor) if root is None else type_2(term, predictor, root)
        try:
            outcomes[term.name] = _test(fits, hypothesis)
        except DataError:
            outcomes[term.name] = Outcome(obstacle="there are too few clusters")
    return outcomes


def anova_table(outcomes: dict[str, Outcome]) -> pd.DataFrame:
    numbers = np.array([one.numbers for one in outcomes.values()], dtype=float).reshape(-1, len(_COLUMNS))
    index = pd.Index(list(outcomes), dtype=object, name="term")
    return pd.DataFrame(numbers, index=index, columns=_COLUMNS.copy(), copy=False)


def warn_of_obstacles(outcomes: dict[str, Outcome]) -> None:
    missing = [f"`{name}` has no test: {one.obstacle}." for name, one in outcomes.items() if one.obstacle]
    if missing:
        warn(" ".join(missing), FitWarning)


def _check_testable(reported: Reported, refused: Array) -> None:
    if len(refused):
        raise FormulaError(
            "A Wald test needs coefficients with standard errors, which "
            f"{first_few(np.array(reported.names)[refused])} is not. "
            "To test a variance, use `jointmix.compare`."
        )


def _of_name(reported: Reported, terms: list[tuple[ModelTerm, FixedTerms]], text: str) -> Hypothesis:
    key = name_key(text)
    matches = [pair for pair in terms if name_key(pair[0].name) == key]
    matches = matches or [pair for pair in terms if name_key(pair[0].label) == key]
    if len(matches) > 1:
        names = first_few(term.name for term, _ in matches)
        raise FormulaError(f"`{text}` is in several parts; choose from {names}.")
    if matches:
        return type_3(*matches[0])
    chosen = reported.find(text)
    kept = chosen[~reported.aliased[chosen]]
    _check_testable(reported, kept[(reported.scales[kept] != "tested") | np.isnan(reported.errors[kept])])
    return Hypothesis(np.eye(len(reported.parts))[kept])


def _of_matrix(reported: Reported, matrix: Any) -> Hypothesis:
    weights = read_matrix(reported, matrix)[1]
    refused = reported.aliased | np.isin(reported.scales, list(RANGES))
    _check_testable(reported, np.flatnonzero(weights.any(axis=0) & refused))
    return Hypothesis(weights)


def _independent(weights: Array, reported: Reported) -> Array:
    """Without the rows that repeat others."""
    triangle, order = linalg.qr(unit_rows(weights @ reported.gradients)[0].T, mode="r", pivoting=True)
    return np.asarray(weights[np.sort(order[: (np.abs(triangle.diagonal()) > _REDUNDANT).sum()])])


def _chi_square(reported: Reported, weights: Array) -> float:
    values = _values(reported, weights)
    gradients = weights @ reported.gradients
    return float(values @ np.linalg.solve(gradients @ reported.estimates.cov @ gradients.T, values))


def wald_test(fits: Sequence[Reported], wanted: Any) -> pd.Series:
    reported = fits[0]
    if is_text(wanted):
        terms = _terms(reported)
        texts = [wanted] if isinstance(wanted, str) else wanted
        hypotheses = {text: _of_name(reported, terms, text) for text in texts}
    else:
        hypotheses = {"the matrix": _of_matrix(reported, wanted)}
    outcomes = {name: Outcome(obstacle=one.obstacle) for name, one in hypotheses.items() if one.obstacle}
    weights = np.concatenate([one.weights for one in hypotheses.values()])
    if not outcomes:
        name = first_few(hypotheses)
        if not weights.any():
            raise FormulaError(f"There is nothing to test: {name} has no coefficient that was estimated.")
        weights = _independent(weights, reported)
        outcomes = {name: _test(fits, Hypothesis(weights))}
    warn_of_obstacles(outcomes)
    f_value, df_num, df_den, p_value = next(iter(outcomes.values())).numbers
    # With robust errors, F is less than the chi-square over its degrees of freedom.
    plain = len(fits) == 1 and np.isfinite(f_value)
    return pd.Series(
        {
            "statistic": _chi_square(reported, weights) if plain else f_value * df_num,
            "df": df_num,
            "p_value": p_value,
            "f_value": f_value,
            "df_num": df_num,
            "df_den": df_den,
        }
    )
