"""The curves of a fit with events: survival, standardised curves and hazards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jointmix.api.computing import computing
from jointmix.api.fit import Fit
from jointmix.arguments import described
from jointmix.plots.curves import plot_comparison, plot_curves
from jointmix.prediction.curves import standardised
from jointmix.prediction.curves.baselines import baseline_curves, baseline_table
from jointmix.prediction.curves.groups import read_by
from jointmix.prediction.curves.hazard_ratios import hazard_ratios
from jointmix.prediction.curves.survival import beside_the_data
from jointmix.prediction.curves.tables import Curves
from jointmix.prediction.marginal.grid import Grid, read_names


@dataclass(frozen=True, repr=False)
class Standardised:
    """The result of `standardise`."""

    #: At each time, under each value of the treatment.
    curves: pd.DataFrame
    #: The areas under them up to each time. For survival that is the restricted mean survival time.
    restricted_means: pd.DataFrame
    #: Each value against the first: the difference and ratio of the risks, and the difference of the areas.
    contrasts: pd.DataFrame
    _drawn: Curves

    @property
    def grid(self) -> pd.DataFrame:
        """The curves at all the times that `plot` draws."""
        return self._drawn.table

    @described()
    def plot(self, *, ax: Any = None) -> Any:
        """The curves with their bands, in a panel for each event or state."""
        return plot_curves(self._drawn, ax, "positive" if self._drawn.panel == "event" else "probability")

    def __repr__(self) -> str:
        tables = (one for one in (self.curves, self.contrasts) if len(one))
        return "\n\n".join(one.to_string(index=False, float_format="{:.4g}".format) for one in tables)


class FitWithCurves(Fit):
    @computing()
    @described()
    def marginal_survival(
        self,
        by: str | Sequence[str] | None = None,
        *,
        kind: str = "survival",
        times: Any = None,
        start: float | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """The fitted curve of each group, beside its Kaplan-Meier or Aalen-Johansen curve.

        The interval is that of the curve from the data. Nothing is given after a group's last exit.

        Parameters
        ----------
        by
            Covariates of the model whose values make the groups, or `latent` for classes.
        kind
            `survival`; `risk`, each cause's cumulative incidence; `states`, each state's probability; or
            `events`, the mean number of each.
        times
            On the model's clock; by default a grid.
        start
            The curves are among those who survive to this time; by default the first entry.
        """
        training = self._training("marginal_survival")
        return beside_the_data(training, read_by(by), kind, times, start, confidence).fitted.table

    @computing()
    @described()
    def plot_survival(
        self,
        by: str | Sequence[str] | None = None,
        *,
        kind: str = "survival",
        start: float | None = None,
        confidence: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The curves of `marginal_survival`, in a panel for each event or state."""
        found = beside_the_data(self._training("plot_survival"), read_by(by), kind, None, start, confidence)
        return plot_comparison(found, confidence, ax)

    @computing()
    @described()
    def standardise(
        self,
        treatment: Grid,
        times: Any = None,
        *,
        kind: str = "survival",
        start: float | None = None,
        confidence: float = 0.95,
    ) -> Standardised:
        """The curves of all the fit's subjects, had each been given each value of the treatment.

        It is set in every formula, so its effects through the markers count. The intervals allow for the
        parameters and for the sampling of the other covariates.

        Parameters
        ----------
        treatment
            A covariate's name, or a mapping from names to values. The first value is the reference.
        times
            For the tables, on the model's clock; by default a few round ones.
        kind
            As in `marginal_survival`.
        start
            When everyone is alive and in their first state; by default the first entry. Those whose
            follow-up had ended by then are left out.
        """
        asked = read_names("treatment", treatment)
        training = self._training("standardise")
        return Standardised(*standardised.standardise(training, asked, kind, times, start, confidence))

    @computing()
    @described()
    def baseline_hazard(
        self, times: Any = None, *, at: Mapping[str, Any] | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Each event's and stratum's hazard and its integral, where every other term is zero.

        Parameters
        ----------
        times
            On the baseline's own clock; by default a grid, or for a Cox baseline its jumps.
        at
            Values of covariates or links, as `{"age": 50}`. The terms that read only these then count too.
        """
        return baseline_table(self._estimates, times, at, confidence)

    @described()
    def plot_baseline(
        self,
        cumulative: bool | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        confidence: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The curves of `baseline_hazard`; or if `cumulative`, as under a Cox baseline, their integrals."""
        table = self.baseline_hazard(at=at, confidence=confidence)
        return plot_curves(baseline_curves(self._estimates, table, cumulative, at or {}), ax, "positive")

    @computing()
    def _hazard_ratios(
        self,
        x: str,
        values: Any,
        reference: Any,
        times: Any,
        by: Grid | None,
        event: str | None,
        confidence: float,
    ) -> Curves:
        study = self._kept.study if self._kept else None
        asked = read_names("by", by)
        return hazard_ratios(self._estimates, study, x, values, reference, times, asked, event, confidence)

    @described()
    def hazard_ratios(
        self,
        x: str,
        values: Any = None,
        *,
        reference: Any = None,
        times: Any = None,
        by: Grid | None = None,
        event: str | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """The hazard ratio of a covariate or link: over time if it changes with that, or over its values.

        It compares subjects who are alike in all else, their markers and frailties too.

        Parameters
        ----------
        x
            A covariate, or a link such as `slope(bili)`. A marker's name stands for its value.
        values
            Of `x`. By default its levels; or a number's central 95%, and over time the reference plus one.
        reference
            The value to compare with; by default the first level or the median.
        times
            On the model's clock. With just one, the ratio is over the values at that time.
        by
            A mapping to the values of what `x` interacts with. By default each level, or the median.
        event
            With several, the one that is wanted; by default each that has `x`.
        """
        return self._hazard_ratios(x, values, reference, times, by, event, confidence).table

    @described()
    def plot_hazard_ratios(
        self,
        x: str,
        values: Any = None,
        *,
        reference: Any = None,
        times: Any = None,
        by: Grid | None = None,
        event: str | None = None,
        confidence: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The curves of `hazard_ratios`, in a panel for each event."""
        return plot_curves(
            self._hazard_ratios(x, values, reference, times, by, event, confidence), ax, "ratio"
        )
