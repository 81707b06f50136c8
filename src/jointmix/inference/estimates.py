"""The table of estimates, with standard errors by the delta method."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Mask
from jointmix.errors import FormulaError, first_few, suggestion
from jointmix.estimation.newton import FLAT
from jointmix.inference.freedom import critical_values, degrees_of_freedom, p_values
from jointmix.inference.spreads import (
    are_tied,
    correlation_limits,
    effect_sample,
    errors_if_free,
    residual_correlation_limits,
    residual_sample,
    sd_limits,
)
from jointmix.models.estimates import Estimates
from jointmix.models.quantities import RANGES, from_scale, gradients_of, name_of, to_scale
from jointmix.models.residual import RESIDUAL

# A quantity that moves by more than this share along a flat direction is not determined.
_ALONG_FLAT = 0.02
# Nor is one whose variance those directions would raise by this share, however little it moves along them.
_FLAT_VARIANCE = 0.1
_CERTAIN = 1 - 1e-6


def along_flat(gradients: Array, flat: Array) -> Array:
    directions = flat / np.linalg.norm(flat, axis=0)
    return np.asarray(
        np.linalg.norm(gradients @ directions, axis=1) > _ALONG_FLAT * np.linalg.norm(gradients, axis=1)
    )


def are_undetermined(estimates: Estimates, gradients: Array) -> Array:
    if not estimates.flat.size:
        return np.zeros(len(gradients), dtype=bool)
    variances = ((gradients @ estimates.cov) * gradients).sum(axis=1)
    flat_variances = np.square(gradients @ estimates.flat).sum(axis=1) / FLAT
    dragged = flat_variances > _FLAT_VARIANCE * np.abs(variances)
    return np.asarray(along_flat(gradients, estimates.flat) | dragged)


def name_key(name: str) -> frozenset[str]:
    """The same for any spacing, and any order within an interaction."""
    return frozenset(name.replace(" ", "").split(":"))


class Reported(NamedTuple):
    """What a fit reports. A quantity is `aliased` if it was left out, and on a `boundary` of its range."""

    parts: list[str]
    terms: list[str]
    scales: Array
    values: Array
    gradients: Array
    cov: Array
    aliased: Array
    boundary: Array
    undetermined: Array
    #: Infinite where inference is normal.
    df: Array
    estimates: Estimates

    @classmethod
    def of(cls, estimates: Estimates) -> "Reported":
        model, natural = estimates.model, estimates.natural
        quantities = list(model.quantities(natural))
        parts, terms, values, _, _, scales, _ = (list(column) for column in zip(*quantities, strict=True))
        gradients = gradients_of(quantities, estimates.jacobian)
        random = np.array(parts) == "random"
        vanished = model.of_vanished(natural, quantities)
        estimate = np.array(values)
        scale = np.array(scales)
        lengths = np.linalg.norm(gradients, axis=1)
        aliased = (lengths == 0) & ~random
        boundary = vanished | ((scale == "fisher") & (np.abs(estimate) > _CERTAIN))
        cov = gradients @ estimates.cov @ gradients.T
        undetermined = ~boundary & are_undetermined(estimates, gradients)
        estimate[aliased | (vanished & (scale == "fisher"))] = np.nan
        # Away from a maximum, the curvature says nothing of the sampling error.
        unknown = aliased | boundary | undetermined | (not estimates.converged)
        cov[unknown], cov[:, unknown] = np.nan, np.nan
        df = np.where(unknown, np.nan, degrees_of_freedom(estimates, gradients))
        if estimates.errors == "model":
            # Their intervals allow for the number of groups in their own way.
            df[random & ~unknown] = np.inf
        return cls(
            parts, terms, scale, estimate, gradients, cov, aliased, boundary, undetermined, df, estimates
        )

    @property
    def names(self) -> list[str]:
        return [name_of(part, term) for part, term in zip(self.parts, self.terms, strict=True)]

    @property
    def are_dispersions(self) -> Array:
        """Which are a family's own parameters, and not coefficients of a formula for one."""
        return np.asarray((np.array(self.parts) == "dispersion") & np.isin(self.scales, list(RANGES)))

    def find(self, wanted: str | Sequence[str]) -> Array:
        """Positions by name or bare term. A factor or spline, as `C(period)`, stands for all its columns."""
        found = []
        for text in [wanted] if isinstance(wanted, str) else wanted:
            key = name_key(text)
            spellings = (self.names, self.terms)
            matches = [
                [index for index, label in enumerate(labels) if name_key(re.sub(pattern, "", label)) == key]
                for labels in spellings
                for pattern in ("^$", r"\[[^]]*\]")
            ]
            chosen = next((match for match in matches if match), [])
            if not chosen:
                raise FormulaError(f"The model has no term `{text}`. {suggestion(text, self.names)}")
            if len({self.parts[index] for index in chosen}) > 1:
                raise FormulaError(
                    f"`{text}` is in several parts; choose from "
                    f"{first_few(self.names[index] for index in chosen)}."
                )
            found += chosen
        return np.array(list(dict.fromkeys(found)), dtype=int)

    @property
    def errors(self) -> Array:
        return np.where(np.isnan(self.values), np.nan, np.sqrt(np.maximum(self.cov.diagonal(), 0)))

    def _limits(self, level: float) -> Array:
        errors = self.errors
        critical = critical_values(level, self.df)
        centre, slope = to_scale(self.values, self.scales)
        reach = critical * errors * slope
        limits = from_scale(centre + np.array([-reach, reach]), self.scales)
        if self.estimates.model.spec.df == "normal":
            return limits
        parts = np.array(self.parts)
        residual = self.are_dispersions & [term.rpartition(": ")[2] == "sd" for term in self.terms]
        limits[:, residual] = sd_limits(
            self.values[residual], errors[residual], critical[residual], residual_sample(residual.sum())
        )
        # Robust errors have degrees of freedom of their own.
        serial = (parts == RESIDUAL) & (self.scales == "fisher") & np.isinf(self.df)
        limits[:, serial] = residual_correlation_limits(self.values[serial], errors[serial], level)
        if (random := parts == "random").any():
            limits[:, random] = self._effect_limits(random, critical[random])
        return limits

    def _effect_limits(self, random: Mask, critical: Array) -> Array:
        """Of the random effects' SDs, and then their correlations."""
        tested = (self.scales == "tested") & (self.errors > 0)
        sample = effect_sample(self.estimates, self.gradients[tested], np.array(self.parts)[tested])
        values = self.values[random]
        errors = self.errors[random]
        is_tied = are_tied(self.estimates)
        tied = np.flatnonzero(is_tied)
        errors[tied] = errors_if_free(values, errors, sample)[tied]
        known = (values, errors, critical, sample)
        limits = np.where(self.scales[random] == "log", sd_limits(*known), correlation_limits(*known))
        # These are jointly at the end of their range, though each may be inside its own.
        one, other = np.nonzero(np.triu(self.estimates.model.effects.free, 1))
        limits[:, len(is_tied) + np.flatnonzero(is_tied[one] & is_tied[other])] = np.nan
        return limits

    def table(self, level: float = 0.95) -> pd.DataFrame:
        with np.errstate(all="ignore"):
            statistics = np.where(self.scales == "tested", self.values / self.errors, np.nan)
            low, high = self._limits(level)
        return pd.DataFrame(
            {
                "part": self.parts,
                "term": self.terms,
                "estimate": self.values,
                "std_error": self.errors,
                "ci_low": low,
                "ci_high": high,
                "p_value": p_values(statistics, self.df),
                "statistic": statistics,
                "df": self.df,
            }
        )
