"""Marginal means, contrasts and slopes, of a GLMM's response or of a joint model's markers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from jointmix.api.fit import Fit
from jointmix.errors import DataError, first_few
from jointmix.estimation.pool import serial_blas
from jointmix.models.chunks import Study
from jointmix.prediction.marginal import tables
from jointmix.prediction.marginal.averaging import Averaging
from jointmix.prediction.marginal.grid import Grid, read_names
from jointmix.prediction.marginal.population import Target


@contextmanager
def _computing() -> Iterator[None]:
    """A mean that is missing, or outside a scale's range, is named by the tables' own messages."""
    with serial_blas(), np.errstate(all="ignore"):
        yield


class FitWithMeans(Fit):
    def _study_for(self, covariates: list[str]) -> Study:
        if self._kept is None:
            names = first_few(f"`{name}`" for name in covariates)
            raise DataError(
                f"This table needs the original data for the values of {names}, and a saved model does not "
                "hold them. Give the values in a mapping as `by`, or save the fit with include_subjects=True."
            )
        return self._kept.study

    def _averaging(self, marker: str | None, over: str, level: str | None, scale: str) -> Averaging:
        return Averaging.of(Target.of(self._estimates, marker), over, level, scale)

    @_computing()
    def marginal_means(
        self,
        grid: Grid | None = None,
        level: str | None = None,
        confidence: float = 0.95,
        *,
        by: Grid | None = None,
        over: str = "data",
        scale: str = "formula",
        marker: str | None = None,
    ) -> pd.DataFrame:
        """The mean at each combination of `grid` and `by`: covariates' names, or a mapping to their values.

        The other covariates are averaged `over` the `data`, over its `subjects`, or `balanced` as in emmeans.
        The random effects are at the `level` `marginal` or `zero`; by default at zero only if balanced.
        The `scale` is the `formula`'s, the `link`'s, or the `response`'s with its transformation undone.
        """
        averaging = self._averaging(marker, over, level, scale)
        return tables.marginal_means(
            averaging, self._study_for, read_names("grid", grid), read_names("by", by), confidence
        )

    @_computing()
    def contrasts(
        self,
        grid: Grid,
        kind: str = "difference",
        level: str | None = None,
        confidence: float = 0.95,
        *,
        by: Grid | None = None,
        over: str = "data",
        scale: str = "formula",
        pairs: Any = None,
        adjust: str = "none",
        marker: str | None = None,
    ) -> pd.DataFrame:
        """The `difference`, `ratio` or `odds_ratio` of those means, along the grid's first covariate.

        `pairs` is `all`, `reference` (the default for Dunnett), `consecutive`, `interaction` or rows of
        weights. `adjust` is `none`, `tukey`, `dunnett`, `holm` or `bonferroni`, within each cell of the rest.
        """
        return tables.contrasts(
            self._averaging(marker, over, level, scale),
            self._study_for,
            read_names("grid", grid),
            read_names("by", by),
            kind,
            tables.Testing.of(pairs, adjust, confidence),
        )

    @_computing()
    def slopes(
        self,
        x: str,
        by: Grid | None = None,
        *,
        over: str = "data",
        scale: str = "formula",
        level: str | None = None,
        pairs: Any = None,
        adjust: str = "none",
        confidence: float = 0.95,
        marker: str | None = None,
    ) -> pd.DataFrame:
        """The change in those means per unit of the numeric covariate `x`, at each combination of `by`.

        With `pairs` or `adjust`, the differences between the slopes along the first covariate of `by`.
        """
        compared = pairs is not None or adjust != "none"
        return tables.slopes(
            self._averaging(marker, over, level, scale),
            self._study_for,
            x,
            read_names("by", by),
            tables.Testing.of(pairs, adjust, confidence) if compared else None,
            confidence,
        )
