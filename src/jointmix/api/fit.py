"""What every fit offers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointmix.api.classes import WithClasses
from jointmix.api.computing import computing
from jointmix.api.results import Bootstrap
from jointmix.api.tables import Tables
from jointmix.arguments import MODEL, described
from jointmix.data.dropped import dropped_table, warn_of_dropped
from jointmix.diagnostics import checks, integration, residuals
from jointmix.diagnostics.completed import with_drawn_classes
from jointmix.errors import DataError, FitError, FormulaError
from jointmix.estimation.certificate import Certificate
from jointmix.estimation.cluster import ClusterPool, make_pool
from jointmix.estimation.pool import serial_blas
from jointmix.estimation.progress import Progress
from jointmix.inference import profile, refits
from jointmix.inference.by_ml import refitted_by_ml, with_ml_llf
from jointmix.inference.comparison import Compared, Simulation, compare_fits, need_ml
from jointmix.inference.conclusion import conclude
from jointmix.inference.estimates import Reported
from jointmix.inference.members import effects_of
from jointmix.inference.terms import check_same_meanings
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.models.counts import check_enough_groups, count_study
from jointmix.models.estimates import Estimates
from jointmix.models.fitting import fit_model
from jointmix.models.freezing import freeze, frozen_as
from jointmix.models.loading import Loaded, load
from jointmix.models.model import Model
from jointmix.models.size import check_size
from jointmix.models.spec import ROW, Spec
from jointmix.plots import diagnostics as diagnostic_plots
from jointmix.plots import estimates as estimate_plots
from jointmix.plots.figures import off_screen
from jointmix.prediction.residual_covariance import residual_covariance
from jointmix.report.exhibits import chapters
from jointmix.report.methods import methods_paragraph
from jointmix.report.page import render_page
from jointmix.report.results import results
from jointmix.report.summary import Summary, summarise
from jointmix.storage import fit_document
from jointmix.writing import write_atomically

TermNames = str | Sequence[str]


class Fit(Tables, WithClasses):
    """What every fit offers. Tables are pandas, and each plot returns a Matplotlib figure."""

    def __init__(
        self, estimates: Estimates, training: Training | None, fingerprint: str | None = None
    ) -> None:
        self._estimates = estimates
        self._kept = training
        self._saved_fingerprint = fingerprint

    @classmethod
    def _fitted(
        cls, spec: Spec, loaded: Loaded, request: Request, progress: bool | None, like: Model | None = None
    ) -> Self:
        warn_of_dropped(loaded.dropped, ids=ROW if spec.numbers_rows else "id")
        with Progress(progress) as bar:
            frozen = freeze(spec, loaded) if like is None else frozen_as(like, loaded)
            counts = count_study(frozen, loaded)
            check_enough_groups(frozen, counts)
            check_size(frozen, request)
            model, solution = fit_model(frozen, loaded.study, request, bar)
        estimates, training, reported = conclude(model, solution, loaded, request, counts)
        fit = cls(estimates, training)
        fit._reported = reported
        if isinstance(loaded.study.pool, ClusterPool):
            # Saving needs this, and must work after the cluster has gone.
            _ = fit._ml_llf
        return fit

    @serial_blas()
    @described(MODEL)
    def refit(
        self,
        data: Any,
        *,
        event_data: Any = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> Self:
        """The same model fitted to other data, as in a simulation study.

        The formulas are not read again, and their factors keep this fit's levels, knots and centres. So each
        coefficient means the same, but for a baseline's, whose knots follow the new events. Data that cannot
        keep that meaning, as without a reference level, are refused. An ordinal response has thresholds only
        between the categories that occur. It is a whole fit, with the search for the best maximum and the
        certificate.

        Parameters
        ----------
        data
            In any form that the first fit could take.
        """
        model, certificate = self._estimates.model, self._estimates.certificate
        if event_data is not None and not (model.hazards and model.submodels):
            raise FormulaError("`event_data` is for joint models. This one takes one table.")
        request = self._kept.request if self._kept else Request(tolerance=certificate.tolerance)
        spec = model.spec
        if spec.marker_tables is not None:
            spec = replace(spec, marker_tables=isinstance(data, Mapping))
        loaded = load(spec, make_pool(threads, client), data, event_data)
        fit = self._fitted(spec, loaded, request, progress, model.changed(spec=spec))
        check_same_meanings(self._reported, fit._reported)
        return fit

    @property
    def _fingerprint(self) -> str:
        return self._saved_fingerprint or self._training("compare").fingerprint

    def _training(self, wanted: str) -> Training:
        if self._kept is None:
            raise DataError(
                f"`{wanted}` needs the original data, which a saved model does not hold. "
                "Fit the model again, or save it with include_subjects=True."
            )
        return self._kept

    @cached_property
    def _reported(self) -> Reported:
        return Reported.of(self._estimates)

    def _compared(self, name: str) -> Compared:
        at_hand = self._kept if self._kept and self._kept.tables else None
        return Compared(name, self._estimates, self._reported, self._fingerprint, at_hand, self._estimates)

    @cached_property
    def _by_ml(self) -> "Fit":
        if self._estimates.model.restriction is None:
            return self
        if self._estimates.ml_llf is not None and self._kept is None:
            return Fit(with_ml_llf(self._estimates, self._estimates.ml_llf), None, self._fingerprint)
        training = refitted_by_ml(self._training("compare"))
        return Fit(training.estimates, training, self._fingerprint)

    @property
    def _ml_llf(self) -> float | None:
        """What `compare` would need of a REML fit that is saved without its data."""
        estimates = self._estimates
        if self._kept is None or estimates.model.restriction is None or estimates.errors != "model":
            return estimates.ml_llf
        try:
            return self._by_ml.llf
        except FitError:
            # That is no reason to lose the fit itself.
            return None

    def _profiled(self, method: str, wanted: Sequence[int]) -> list[profile.Task]:
        """The restricted likelihood has no fixed effects, so theirs are profiles of the unrestricted one."""
        runs = groupby(wanted, lambda index: self._by_ml if self._reported.parts[index] == "fixed" else self)
        return [profile.Task(fit._training(method), fit._reported, list(own)) for fit, own in runs]

    def summary(self) -> Summary:
        """The model, the data used, the estimates and the integration error, as text (HTML in a notebook)."""
        return summarise(self._estimates, self._reported)

    @property
    def _likelihood(self) -> Estimates:
        if self._estimates.model.spec.two_stage:
            raise AttributeError("A two-stage fit is not maximum likelihood, so it has no llf, aic or bic.")
        return self._estimates

    @property
    def llf(self) -> float:
        """The log-likelihood, with every constant."""
        return self._likelihood.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts every parameter but a Cox baseline's jumps."""
        return self._likelihood.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion. It counts a GLMM's responses, or with events or classes the subjects."""
        return self._likelihood.bic

    @property
    def nobs(self) -> int:
        """The number of responses that were used."""
        return int(sum(self._estimates.counts["responses"]))

    @property
    def n_subjects(self) -> int:
        """The groups of the outermost grouping factor, or if they are crossed, of the first.

        With no random term each row is a subject.
        """
        if self._estimates.model.hazards:
            return int(self._estimates.counts["subjects"])
        level = self._estimates.model.subject_level
        return self.nobs if level is None else int(self._estimates.counts["groups"][level])

    @property
    def converged(self) -> bool:
        """Whether a maximum was reached."""
        return self._estimates.converged

    @property
    def integration(self) -> Certificate:
        """The `Certificate`: how much finer integration changes the result."""
        return self._estimates.certificate

    @property
    def dropped(self) -> pd.DataFrame:
        """Each row or subject that was left out, with the reason."""
        return dropped_table(self._training("dropped").dropped)

    @property
    def cov_re(self) -> pd.DataFrame:
        """The random effects' covariance; under `covariance="by_class"`, with a block for each class."""
        all_effects = self._estimates.model.all_effects
        factors = [one.factor(self._estimates.natural) for one in all_effects]
        cov = block_diag(*(np.where(all_effects[0].free, factor @ factor.T, 0.0) for factor in factors))
        labels = [label for one in all_effects for label in one.labels]
        return pd.DataFrame(cov, index=labels, columns=labels)

    @property
    def random_sd(self) -> pd.Series:
        """The SD of every random effect: those of frailties, centres and dispersions too."""
        cov = self.cov_re
        return pd.Series(np.sqrt(np.diag(cov)), index=cov.index)

    def residual_covariance(
        self, at: Mapping[str, Any] | None = None, *, marker: str | None = None, correlation: bool = False
    ) -> pd.DataFrame:
        """The covariance of the visits' residuals under `residual`, without the random effects.

        Parameters
        ----------
        at
            The times for `car1`, as `{"month": [0, 1, 6]}`, and a value for each other column that
            `dispersion` uses.
        marker
            In a joint model with several markers, the one that is wanted.
        correlation
            Whether to give correlations instead.
        """
        return residual_covariance(self._estimates, at, marker, correlation)

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or some effects are perfectly correlated."""
        return self._estimates.model.is_singular(self._estimates.natural)

    @described()
    @serial_blas()
    def profile(self, terms: TermNames | None = None, confidence: float = 0.95) -> pd.DataFrame:
        """Profile-likelihood intervals beside the Wald ones.

        Parameters
        ----------
        terms
            One or several names of parameters; by default all but the baseline's.
        """
        wanted = profile.wanted(self._training("profile"), self._reported, terms)
        return profile.profile_table(self._reported, self._profiled("profile", wanted), confidence)

    @described()
    @serial_blas()
    def bootstrap(
        self,
        n: int = 1000,
        kind: str = "subject",
        *,
        seed: int = 0,
        confidence: float = 0.95,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Standard errors and percentile intervals from refits.

        Parameters
        ----------
        n
            The number of refits.
        kind
            `subject` resamples the subjects, or their centres. `parametric` simulates from the fit.
        seed
            The seed of the draws.
        """
        return Bootstrap(
            *refits.bootstrap(
                self._training("bootstrap"), self._reported, n, kind, seed, confidence, progress
            ),
            self._reported,
        )

    @serial_blas()
    def check_integration(self) -> pd.DataFrame:
        """The log-likelihood, and the shift of the estimates in standard errors, under other rules."""
        return integration.check_integration(self._training("check_integration"))

    @serial_blas()
    def hardest_subjects(self, n: int = 10) -> pd.DataFrame:
        """Those who need the most nodes, with the errors that coarse rules make for them.

        Parameters
        ----------
        n
            How many to list.
        """
        return integration.hardest_subjects(self._training("hardest_subjects"), n)

    @serial_blas()
    def check_model(self, seed: int = 0) -> pd.DataFrame:
        """Tests of the effects' normality, serial correlation, and each family, dispersion, link, baseline.

        Parameters
        ----------
        seed
            The seed of the posterior draws. A p-value is valid for any, but differs between them.
        """
        training = with_drawn_classes(self._training("check_model"), seed)
        return checks.check_table(checks.departures(training, seed))

    @described()
    @serial_blas()
    def gradient_function(self, confidence: float = 0.95, seed: int = 0) -> pd.DataFrame:
        """For each random effect, a curve that stays in its band around one if the effect is normal.

        Parameters
        ----------
        seed
            The seed of the posterior draws.
        """
        training = with_drawn_classes(self._training("gradient_function"), seed)
        found = checks.departures(training, seed, effects_only=True)
        return checks.gradient_table(training.estimates, found, confidence)

    @serial_blas()
    def residuals(self, kind: str = "subject", seed: int = 0) -> pd.DataFrame:
        """The residuals of the responses, or of the events.

        Parameters
        ----------
        kind
            `subject` or `marginal`: the response less its mean, with or without the subject's own effects.
            `pearson`: the first over its SD. `normalised`: that, made uncorrelated. `quantile`: standard
            normal under the model, for any family. For events, `martingale` or `cox-snell`.
        seed
            The seed of the draws that quantile and Cox-Snell residuals use, and that choose a latent class.
        """
        return residuals.residual_table(self._training("residuals"), kind, seed)

    @described()
    def plot_residuals(self, kind: str = "quantile", seed: int = 0, *, ax: Any = None) -> Any:
        """A plot of the `residuals`."""
        return diagnostic_plots.plot_residuals(self._estimates.model, self.residuals(kind, seed), kind, ax)

    @described()
    def plot_integration(self, *, ax: Any = None) -> Any:
        """The errors of the rules in `check_integration`."""
        rank = self._training("plot_integration").objective_by_quadrature.rank
        return diagnostic_plots.plot_integration(
            self.check_integration(), self.integration.tolerance, rank, ax
        )

    @described()
    def plot_gradient(self, confidence: float = 0.95, seed: int = 0, *, ax: Any = None) -> Any:
        """The curves of `gradient_function`, with their bands."""
        return diagnostic_plots.plot_gradient(self.gradient_function(confidence, seed), ax)

    @described()
    def plot_ranef(self, show_ids: bool = True, *, ax: Any = None) -> Any:
        """A caterpillar plot for each random effect.

        Parameters
        ----------
        show_ids
            Whether to name the groups.
        """
        return estimate_plots.plot_ranef(
            effects_of(self._training("plot_ranef"), attrgetter("posterior")), show_ids, ax
        )

    @described()
    @serial_blas()
    def plot_profile(
        self, terms: TermNames | None = None, confidence: float = 0.95, *, ax: Any = None
    ) -> Any:
        """The curves behind the intervals of `profile`."""
        wanted = profile.wanted(self._training("plot_profile"), self._reported, terms)
        curves = profile.profile_curves(self._reported, self._profiled("plot_profile", wanted), confidence)
        return estimate_plots.plot_profiles(curves, confidence, ax)

    def methods(self) -> str:
        """A paragraph for a paper's methods section."""
        return methods_paragraph(self._estimates)

    @serial_blas()
    @off_screen()
    def _page(self, show_ids: bool = False) -> str:
        with computing():
            leading = results(self._reported, self._kept)
        return render_page(self._estimates, self._reported, leading, chapters(self._kept, show_ids))

    def report(self, path: str | os.PathLike[str], show_ids: bool = False) -> None:
        """Write one self-contained HTML page, with the results, the checks and a methods paragraph.

        Parameters
        ----------
        path
            The file to write or replace.
        show_ids
            Whether the page may name subjects.
        """
        write_atomically(path, self._page(show_ids))

    @serial_blas()
    def _document(self, include_subjects: bool) -> str:
        subjects = self._training("include_subjects") if include_subjects else None
        estimates = replace(self._estimates, ml_llf=self._ml_llf)
        return fit_document(estimates, self._reported, self._fingerprint, subjects)

    def save(self, path: str | os.PathLike[str], include_subjects: bool = False) -> None:
        """Write the fit as JSON, for `load`.

        Parameters
        ----------
        path
            The file to write or replace.
        include_subjects
            Whether to add the columns that the fit used. Residuals, checks, averages over the data and a
            GLMM's subject-level predictions need them.
        """
        write_atomically(path, self._document(include_subjects))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.nobs:,} responses; see .summary()>"


@serial_blas()
def compare(*fits: Fit, replicates: int | None = None, seed: int = 0, **named: Fit) -> pd.DataFrame:
    """AIC, BIC and likelihood-ratio tests, each of a model against the largest that it contains.

    REML fits whose fixed effects differ are refitted by ML. A p-value for which no formula holds is
    simulated.

    Parameters
    ----------
    *fits
        Fits to the same data.
    replicates
        Simulate every p-value, from at most this many data sets.
    seed
        The seed of those simulations.
    **named
        More fits, under names of your own.
    """
    everyone = {f"model {place + 1}": fit for place, fit in enumerate(fits)} | named
    if not all(isinstance(fit, Fit) for fit in everyone.values()):
        raise TypeError("`compare` takes the results of `glmm`, `joint`, `survival` or `load`.")
    compared = [fit._compared(name) for name, fit in everyone.items()]
    if need_ml(compared):
        compared = [
            fit._by_ml._compared(one.name)._replace(given=one.given, note="refitted by ML")
            if one.reml
            else one
            for one, fit in zip(compared, everyone.values(), strict=True)
        ]
    return compare_fits(compared, Simulation(replicates, seed))
