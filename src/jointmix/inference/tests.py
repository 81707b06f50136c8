"""Wald tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from jointmix.errors import DataError, FormulaError, first_few
from jointmix.inference.estimates import Reported


def wald_test(reported: Reported, terms: str | Sequence[str]) -> pd.Series:
    chosen = reported.find(terms)
    chosen = chosen[~reported.aliased[chosen]]
    if (
        not len(chosen)
        or (bad := (reported.scales[chosen] != "tested") | np.isnan(reported.errors[chosen])).any()
    ):
        raise FormulaError(
            "A Wald test needs coefficients with standard errors, which "
            f"{first_few(np.array(reported.names)[chosen[bad]] if len(chosen) else [str(terms)])} is not. "
            "To test a variance, use `jointmix.compare`."
        )
    errors = reported.errors[chosen]
    scores, correlations = (
        reported.values[chosen] / errors,
        reported.cov[np.ix_(chosen, chosen)] / np.outer(errors, errors),
    )
    if np.linalg.matrix_rank(correlations, tol=1e-10) < len(chosen):
        raise DataError(f"There are too few clusters to test {len(chosen)} coefficients at once.")
    statistic = float(scores @ np.linalg.solve(correlations, scores))
    return pd.Series(
        {"statistic": statistic, "df": len(chosen), "p_value": float(special.chdtrc(len(chosen), statistic))}
    )
