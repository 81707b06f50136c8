"""Marginal means, contrasts and slopes, of a GLMM's response or of a joint model's markers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jointmix.api.computing import computing
from jointmix.api.fit import Fit
from jointmix.arguments import MEANS, described
from jointmix.errors import DataError, first_few
from jointmix.models.chunks import Study
from jointmix.plots import curves as curve_plots
from jointmix.prediction.curves.groups import read_by
from jointmix.prediction.curves.means import mean_curves, with_range
from jointmix.prediction.curves.trajectories import trajectories
from jointmix.prediction.marginal import tables
from jointmix.prediction.marginal.averaging import Averaging
from jointmix.prediction.marginal.grid import Grid, read_names
from jointmix.prediction.marginal.population import Target


class FitWithMeans(Fit):
    """What a GLMM offers for its response, and a joint model for its markers."""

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

    @described(MEANS)
    @computing()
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
        """The mean at each combination of `grid` and `by`, averaged over the other covariates."""
        averaging = self._averaging(marker, over, level, scale)
        return tables.marginal_means(
            averaging, self._study_for, read_names("grid", grid), read_names("by", by), confidence
        )

    @described(MEANS)
    @computing()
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
        """Comparisons of the `marginal_means` along the grid's first covariate, later value against earlier.

        Parameters
        ----------
        kind
            `difference`, `ratio` or `odds_ratio`.
        """
        return tables.contrasts(
            self._averaging(marker, over, level, scale),
            self._study_for,
            read_names("grid", grid),
            read_names("by", by),
            kind,
            tables.Testing.of(pairs, adjust, confidence),
        )

    @described(MEANS)
    @computing()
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
        """The change in the `marginal_means` per unit of a covariate, at each combination of `by`.

        With `pairs` or `adjust`, the differences between the slopes along the first covariate of `by`.

        Parameters
        ----------
        x
            A numeric covariate.
        by
            Covariates to split the result by, given like the `grid` of `marginal_means`.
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

    @described()
    @computing()
    def plot_means(
        self,
        grid: Grid,
        level: str | None = None,
        confidence: float = 0.95,
        *,
        by: Grid | None = None,
        over: str = "data",
        scale: str = "formula",
        marker: str | None = None,
        ax: Any = None,
    ) -> Any:
        """The `marginal_means` along the grid's first covariate, with a line for each cell of the rest.

        Lines that are not parallel on the `link` scale show an interaction. A number that is given no values
        runs over its range.
        """
        target = Target.of(self._estimates, marker)
        asked, as_factor = with_range(target, self._study_for, read_names("grid", grid))
        table = self.marginal_means(asked, level, confidence, by=by, over=over, scale=scale, marker=marker)
        curves = mean_curves(table, len(read_names("by", by)), list(asked), as_factor)
        return curve_plots.plot_curves(curves, ax, as_factor=as_factor)

    @computing()
    def trajectories(
        self,
        by: str | Sequence[str] | None = None,
        *,
        x: str | None = None,
        times: Any = None,
        marker: str | None = None,
        among: str | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """The mean response over time in each group of subjects, over their random effects.

        Each subject keeps their other covariates, and counts equally. Rows with `among` as `observed` have
        the data's own means in bins, unless `times` are given. With latent classes they are by class.

        Parameters
        ----------
        by
            Covariates of the model whose values make the groups.
        x
            In a GLMM, the covariate to go along. By default it is one that changes within subjects.
        times
            Its values; by default a grid over those of the data.
        marker
            In a joint model, the one that is wanted; by default all.
        among
            `everyone`, as if nobody left, or the `survivors` at each time. By default a joint model has both.
        confidence
            The level of the intervals.
        """
        found = trajectories(self._training("trajectories"), read_by(by), x, times, marker, among, confidence)
        return pd.concat([one.curves.table for one in found], ignore_index=True)

    @described()
    @computing()
    def plot_trajectories(
        self,
        by: str | Sequence[str] | None = None,
        *,
        x: str | None = None,
        marker: str | None = None,
        among: str | None = None,
        confidence: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The `trajectories` over the observed values, in a panel for each marker and population."""
        training = self._training("plot_trajectories")
        return curve_plots.plot_trajectories(
            trajectories(training, read_by(by), x, None, marker, among, confidence), ax
        )
