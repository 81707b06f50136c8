"""Likelihood-ratio and Wald tests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jointmix.errors import DataError, FitWarning, FormulaError, first_few, warn
from jointmix.inference.estimates import Reported
from jointmix.inference.nesting import may_be_nested
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.model import Estimates, Model

_VERDICT = 0.05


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


class Compared(NamedTuple):
    name: str
    estimates: Estimates[Model]
    reported: Reported
    #: Equal for fits to the same responses.
    fingerprint: str

    @property
    def reml(self) -> bool:
        return isinstance(self.estimates.model, GlmmModel) and self.estimates.model.spec.reml

    @property
    def parameters(self) -> set[tuple[str, frozenset[str]]]:
        """Those that `may_be_nested` leaves aside, without the order within an interaction."""
        pairs = zip(self.reported.parts, self.reported.terms, self.reported.aliased, strict=True)
        return {
            (part, frozenset(term.split(":")))
            for part, term, aliased in pairs
            if not aliased and part not in ("random", "baseline", "dispersion")
        }

    @property
    def n_limits(self) -> int:
        """Those that a smaller model puts at the end of their range: variances, and a family's extras."""
        model = self.estimates.model
        return len(model.effects.names) + sum(
            len(one.zero.names) + (one.family.name in ("negative_binomial", "student_t"))
            for one in model.regressions
        )

    @property
    def outcomes(self) -> tuple[str, list[int]]:
        """The fingerprint does not tell causes apart."""
        return self.fingerprint, sorted(self.estimates.counts.get("events", []))

    @property
    def n_discrete(self) -> int:
        return sum(one.family.discrete for one in self.estimates.model.regressions)


def _check_comparable(fits: Sequence[Compared]) -> None:
    if len(fits) < 2:
        raise FormulaError("`compare` needs two fits or more.")
    first = fits[0]
    for fit in fits:
        if np.isnan(fit.estimates.llf):
            raise FormulaError(
                f"{fit.name} is a two-stage fit, which is not maximum likelihood and cannot be compared."
            )
        if fit.estimates.errors != "model":
            raise FormulaError(
                f"{fit.name} has sampling weights or clusters, under which a likelihood-ratio test fails. "
                "Use `wald()`."
            )
        if fit.outcomes != first.outcomes:
            rows = " and ".join(f"{sum(one.estimates.counts['responses']):,}" for one in (first, fit))
            raise DataError(
                f"{first.name} and {fit.name} were fitted to different data ({rows} responses): their "
                "responses, events or weights differ. Missing covariates often cause this; "
                "fit both to the rows that are complete for both."
            )
        if fit.n_discrete != first.n_discrete:
            raise FormulaError(
                f"One of {first.name} and {fit.name} gives a response a probability and the other a density, "
                "so neither their likelihoods nor their AIC can be compared."
            )
        fixed = [{name for name in one.parameters if name[0] == "fixed"} for one in (first, fit)]
        if fit.reml != first.reml or (fit.reml and fixed[0] != fixed[1]):
            raise FormulaError(
                "REML fits can be compared only with each other, and with the same fixed effects. "
                "Fit with reml=False."
            )


def _p_value(statistic: float, df: int, on_boundary: bool) -> float:
    tails = [
        float(special.chdtrc(k, statistic)) if k else float(statistic <= 0)
        for k in range(df - on_boundary, df + 1)
    ]
    return sum(tails) / len(tails)


def _ratio_test(small: Compared, large: Compared) -> dict[str, object]:
    df, limits = len(large.estimates.working) - len(small.estimates.working), large.n_limits - small.n_limits
    error = 2 * (small.estimates.certificate.llf_error + large.estimates.certificate.llf_error)
    statistic = 2 * (large.estimates.llf - small.estimates.llf)
    if statistic < -error - 0.01 or not may_be_nested(small.estimates, large.estimates):
        return {"note": "not nested: use AIC or BIC"}
    statistic = statistic if statistic > 1e-6 else 0.0
    notes = {
        "valid only if the models are nested": not small.parameters <= large.parameters,
        "boundary corrected": limits == 1,
        "conservative: several parameters on a boundary": limits > 1,
    }
    least, p_value, most = (
        _p_value(max(statistic + shift, 0), df, limits == 1) for shift in (error, 0, -error)
    )
    if least < _VERDICT <= most:
        warn(
            f"The integration errors of {small.name} and {large.name} allow any p-value from {least:.2g} to "
            f"{most:.2g}, so none is given. Refit with a smaller `tolerance` and the default integration, "
            "or use `wald()`.",
            FitWarning,
        )
        return {
            "against": small.name,
            "statistic": statistic,
            "df": df,
            "note": "integration error could overturn the verdict",
        }
    return {
        "against": small.name,
        "statistic": statistic,
        "df": df,
        "p_value": p_value,
        "note": "; ".join(note for note, holds in notes.items() if holds),
    }


def _null_for(large: Compared, earlier: Sequence[Compared]) -> Compared:
    """The largest smaller model whose terms it contains; failing that, one that it might contain."""
    return max(
        reversed(earlier),
        key=lambda small: (
            may_be_nested(small.estimates, large.estimates),
            small.parameters <= large.parameters,
        ),
    )


def compare_fits(fits: Sequence[Compared]) -> pd.DataFrame:
    """Smallest model first; `against` names the null model of each test."""
    _check_comparable(fits)
    ordered = sorted(fits, key=lambda fit: len(fit.estimates.working))
    rows = [
        {
            "n_parameters": len(fit.estimates.working),
            "llf": fit.estimates.llf,
            "aic": fit.estimates.aic,
            "bic": fit.estimates.bic,
        }
        | {"against": "", "statistic": np.nan, "df": np.nan, "p_value": np.nan, "note": ""}
        | (_ratio_test(_null_for(fit, ordered[:index]), fit) if index else {})
        for index, fit in enumerate(ordered)
    ]
    return pd.DataFrame(rows, index=pd.Index([fit.name for fit in ordered], name="model"))
