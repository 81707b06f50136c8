"""Likelihood-ratio tests between fits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import DataError, FitWarning, FormulaError, warn
from jointmix.estimation.certificate import PROPAGATION
from jointmix.inference.calibration import calibration
from jointmix.inference.class_tests import has_fewer_classes, has_fewer_terms, simulated_class_statistic
from jointmix.inference.comparison_refits import (
    refitted_at_once,
    refitted_from,
    simulated_p_value,
    simulated_statistic,
)
from jointmix.inference.estimates import Reported
from jointmix.inference.forms import matching_orders, observed_form
from jointmix.inference.nesting import Embedding, embed, same_kind, working_within
from jointmix.inference.probes import Probe
from jointmix.inference.training import Training
from jointmix.integration.ladder import check_count
from jointmix.models.estimates import Estimates
from jointmix.models.events.baselines.cox import Cox

_VERDICT = 0.05
# How far below zero a statistic may be from stopping short of a limit, and above it from rounding.
_SHORTFALL, _ROUNDING = 0.01, 1e-6
# Unless asked, a p-value is simulated this often, and for no more responses than this.
_REPLICATES, _MOST_RESPONSES = 199, 10_000
# An error in a log-likelihood that is not worth a refit.
_NEGLIGIBLE = 0.05
# A statistic below this, and below its own error, is zero.
_BLUR = 1e-3


class Compared(NamedTuple):
    name: str
    estimates: Estimates
    reported: Reported
    #: Equal for fits to the same responses.
    fingerprint: str
    #: None if the data were not saved, or are on a cluster, which may have gone.
    training: Training | None
    #: The estimates before any refit, whose degrees of freedom a saved model has too.
    given: Estimates
    #: What was done to the fit that was given.
    note: str = ""

    @property
    def size(self) -> int:
        return len(self.estimates.working)

    @property
    def reml(self) -> bool:
        return self.estimates.model.restriction is not None

    @property
    def fixed(self) -> set[frozenset[str]]:
        """Without the order within an interaction."""
        terms = zip(self.reported.parts, self.reported.terms, self.reported.aliased, strict=True)
        return {
            frozenset(term.split(":")) for part, term, aliased in terms if part == "fixed" and not aliased
        }

    @property
    def log_scaling(self) -> float:
        """A restricted likelihood depends on the units of the fixed terms, through this."""
        restriction = self.estimates.model.restriction
        return restriction.log_scaling if restriction else 0.0

    @property
    def outcomes(self) -> tuple[str, list[int]]:
        """The fingerprint does not tell causes apart."""
        return self.fingerprint, sorted(self.estimates.counts.get("events", []))

    @property
    def with_jumps(self) -> set[tuple[str, bool, bytes]]:
        """The event times of each stratum. Single precision forgives how the times were computed."""
        hazards = self.estimates.model.hazards
        return {
            (one.name * (len(hazards) > 1), one.spec.reset, np.array(baseline.times, np.float32).tobytes())
            for one in hazards
            for baseline in one.baselines.values()
            if isinstance(baseline, Cox)
        }

    @property
    def n_discrete(self) -> int:
        return sum(one.family.discrete for one in self.estimates.model.submodels)

    @property
    def zeros(self) -> set[str]:
        """How its continuous families treat a zero: with a `density`, or with a `mass`."""
        families = [one.family for one in self.estimates.model.submodels if not one.family.discrete]
        at_zero = [one for one in families if one.supports(np.zeros(1), np.ones(1))[0]]
        return {"mass" if one.line is None else "density" for one in at_zero}


def _difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    """Why two fits' outcomes differ, as far as their counts show."""
    censored = [int(np.sum(counts.get("censored", 0))) for counts in (one, other)]
    if one["responses"] == other["responses"] and censored[0] != censored[1]:
        return (
            f"{censored[0]:,} and {censored[1]:,} of them are censored. A censored value has a "
            "probability and an exact one a density, so neither the likelihoods nor the AIC can be compared. "
            "Give both the same limits."
        )
    return (
        "their responses, events or weights differ. Missing covariates often cause this; "
        "fit both to the rows that are complete for both."
    )


def _check_comparable(fits: Sequence[Compared]) -> None:
    if len(fits) < 2:
        raise FormulaError("`compare` needs two fits or more.")
    first = fits[0]
    for fit in fits:
        if fit.estimates.model.spec.two_stage:
            raise FormulaError(
                f"{fit.name} is a two-stage fit, which is not maximum likelihood and cannot be compared."
            )
        if fit.estimates.errors != "model":
            raise FormulaError(
                f"{fit.name} has sampling weights or clusters, under which a likelihood-ratio test fails. "
                "Use `wald()`."
            )
        if fit.outcomes != first.outcomes:
            counts = [one.estimates.counts for one in (first, fit)]
            rows = " and ".join(f"{sum(one['responses']) or one['subjects']:,}" for one in counts)
            raise DataError(
                f"{first.name} and {fit.name} were fitted to different data ({rows} responses): "
                + _difference(*counts)
            )
        if fit.with_jumps != first.with_jumps:
            raise FormulaError(
                f"{first.name} and {fit.name} differ in their Cox baselines, or in the strata or clocks of "
                "those. Such a baseline has a parameter for each event time, so neither their likelihoods "
                "nor their AIC can be compared."
            )
        if fit.n_discrete != first.n_discrete or fit.zeros ^ first.zeros == {"mass", "density"}:
            raise FormulaError(
                f"One of {first.name} and {fit.name} gives a response a probability and the other a density, "
                "so neither their likelihoods nor their AIC can be compared."
            )


def need_ml(fits: Sequence[Compared]) -> bool:
    """Restricted likelihoods can be compared only with each other, and with the same fixed effects."""
    _check_comparable(fits)
    first = fits[0]
    return any(fit.reml for fit in fits) and not all(
        fit.reml and fit.fixed == first.fixed and abs(fit.log_scaling - first.log_scaling) < _SHORTFALL / 10
        for fit in fits
    )


class Simulation(NamedTuple):
    """`replicates` is None to simulate only where no formula holds."""

    replicates: int | None
    seed: int


class _Null(NamedTuple):
    """A fit that is nested in another."""

    fit: Compared
    embedding: Embedding
    #: For each row of the other's first response, its place among this one's; None without the data.
    source: Array | None


class _Test(NamedTuple):
    against: str = ""
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    note: str = ""

    def noting(self, note: str) -> "_Test":
        return self._replace(note="; ".join(filter(None, (self.note, note))))


def _nested(small: Compared, large: Compared) -> _Null | None:
    if not same_kind(small.estimates, large.estimates):
        return None
    if small.training is None or large.training is None:
        probe = Probe([small.estimates.model, large.estimates.model])
        embedding = embed(probe.form(small.estimates.model), probe.form(large.estimates.model))
        return embedding and _Null(small, embedding, None)
    for mine, theirs in matching_orders(small.training, large.training):
        if embedding := embed(observed_form(small.training, mine), observed_form(large.training, theirs)):
            return _Null(small, embedding, mine[0][np.argsort(theirs[0])] if mine else None)
    return None


def _p_value(statistic: float, df: int, on_boundary: bool) -> float:
    """One limit leaves the larger model half a space. More leave it less, so this is then an upper bound."""
    tails = [
        float(special.chdtrc(k, statistic)) if k else float(statistic <= 0)
        for k in range(df - on_boundary, df + 1)
    ]
    return sum(tails) / len(tails)


def _statistic(small: Estimates, large: Estimates) -> tuple[float, float]:
    """With its integration error."""
    mine, theirs = small.certificate, large.certificate
    if mine.next_term is None or theirs.next_term is None or mine.method != theirs.method:
        error = mine.llf_error + theirs.llf_error
    else:
        unsigned = mine.llf_error - abs(mine.next_term) + theirs.llf_error - abs(theirs.next_term)
        error = abs(theirs.next_term - mine.next_term) + unsigned
    return 2 * (large.llf - small.llf), 2 * error


def _falls_short(small: Estimates, large: Estimates) -> bool:
    statistic, error = _statistic(small, large)
    return statistic < -error - _SHORTFALL


def _integrated_alike(fit: Compared, other: Compared) -> Estimates:
    """Beside a model that quadrature cannot fit, the same method makes most of the error cancel."""
    model, mine, theirs = fit.estimates.model, fit.estimates.certificate, other.estimates.certificate
    if fit.training is None or model.spec.linear or not model.levels or theirs.next_term is None:
        return fit.estimates
    propagated = theirs.method == PROPAGATION
    if mine.next_term is None:
        needed = not (propagated and mine.llf_error + theirs.llf_error < _NEGLIGIBLE)
    else:
        needed = propagated and mine.method != PROPAGATION
    return refitted_at_once(fit.training, propagated) if needed else fit.estimates


def _at_best_maximum(null: _Null, large: Compared) -> Compared:
    """A smaller model with a higher likelihood proves that the larger fit stopped at a lower maximum."""
    small = null.fit
    if not _falls_short(small.estimates, large.estimates):
        return large
    found, remedy = large.estimates, "With its data, `compare` would refit it from there."
    if large.training is not None:
        start = working_within(null.embedding, small.estimates, large.estimates.model)
        found = refitted_from(large.training, start)
        remedy = f"A refit from there reached {found.llf:.2f}, which the table shows."
    warn(
        f"{large.name} is not at its best maximum, so do not use its estimates: its log-likelihood is "
        f"{large.estimates.llf:.2f}, but {small.name}, a special case of it, has {small.estimates.llf:.2f}. "
        + remedy,
        FitWarning,
    )
    return large._replace(estimates=found)


def _by_simulation(test: _Test, null: _Null, large: Compared, simulation: Simulation) -> _Test:
    small, replicates = null.fit, simulation.replicates
    if large.estimates.model.hazards:
        return test.noting("no p-value: only GLMMs are simulated")
    if small.training is None or large.training is None or null.source is None:
        return test.noting("no p-value: a simulation needs the data of both fits")
    if small.training.study.weight_type:
        return test.noting("no p-value: a simulation cannot mimic weights")
    if replicates == 0 or (replicates is None and len(null.source) > _MOST_RESPONSES):
        return test.noting(f"no p-value: pass replicates={_REPLICATES} to simulate one")
    simulate = partial(simulated_statistic, small.training, large.training, null.source)
    return _simulated(test, simulate, simulation)


def _simulated(test: _Test, simulate: Callable[[tuple[int, ...]], float], simulation: Simulation) -> _Test:
    most = simulation.replicates or _REPLICATES
    p_value, count = simulated_p_value(simulate, test.statistic, most, simulation.seed)
    return test._replace(p_value=p_value).noting(f"from {count} simulated data sets" if count else "")


def _class_test(large: Compared, earlier: Sequence[Compared], simulation: Simulation) -> _Test:
    spec = large.estimates.model.spec
    for small in reversed(earlier):
        own = small.estimates.model.spec
        if has_fewer_classes(own, spec) or (has_fewer_terms(own, spec) and small.size < large.size):
            break
    else:
        return _Test(note="not nested: use AIC or BIC")
    if _falls_short(small.estimates, large.estimates):
        return _Test(small.name, note=f"no test: it contains {small.name}, but stopped at a lower maximum")
    test = _Test(
        small.name, max(_statistic(small.estimates, large.estimates)[0], 0.0), large.size - small.size
    )
    if own.classes == spec.classes:
        return test._replace(p_value=_p_value(test.statistic, int(test.df), on_boundary=False))
    test = test.noting("no chi-squared p-value holds between numbers of classes")
    if small.training is None or large.training is None or large.training.study.weight_type:
        return test.noting("a simulation needs the data of both fits, without weights")
    if not simulation.replicates:
        return test.noting(f"pass replicates={_REPLICATES} to simulate one")
    return _simulated(test, partial(simulated_class_statistic, small.training, large.training), simulation)


def _by_formula(test: _Test, error: float, null: _Null, large: Compared) -> _Test:
    n_boundary = null.embedding.n_boundary
    calibrated = calibration(null.fit.given, large.given, null.embedding, restricted=large.reml)
    tail = (
        calibrated.p_value if calibrated else partial(_p_value, df=int(test.df), on_boundary=n_boundary > 0)
    )
    least, p_value, most = (tail(max(test.statistic + shift, 0)) for shift in (error, 0, -error))
    if least < _VERDICT <= most:
        warn(
            f"The integration errors of {test.against} and {large.name} allow any p-value from {least:.2g} "
            f"to {most:.2g}, so none is given. "
            + (
                f"Pass replicates={_REPLICATES} to simulate one."
                if large.estimates.certificate.next_term is not None
                else "Refit with a smaller `tolerance` and the default integration, or use `wald()`."
            ),
            FitWarning,
        )
        return test.noting("integration error could overturn the verdict")
    if calibrated:
        test = test.noting(f"p-value from F({calibrated.n_added}, {calibrated.left:,.1f})")
    notes = ("", "boundary corrected", f"conservative: {n_boundary} parameters on a boundary")
    return test._replace(p_value=p_value).noting(notes[min(n_boundary, 2)])


def _ratio_test(null: _Null, large: Compared, simulation: Simulation) -> _Test:
    small, embedding = null.fit, null.embedding
    if _falls_short(small.estimates, large.estimates):
        return _Test(small.name, note=f"no test: it contains {small.name}, but stopped at a lower maximum")
    if small.size == large.size:
        return _Test(small.name, note=f"no test: it has no more parameters than {small.name}")
    test = _Test(small.name, df=large.size - small.size)
    simulated = bool(embedding.unidentified or simulation.replicates)
    pair = small.estimates, large.estimates
    if not simulated:
        pair = _integrated_alike(small, large), _integrated_alike(large, small)
    if pair[0] is not small.estimates or pair[1] is not large.estimates:
        by_laplace = pair[0].certificate.method == "laplace"
        test = test.noting(f"statistic from {'Laplace' if by_laplace else 'propagation'} fits of both")
    if {one.certificate.method for one in pair} == {"laplace", PROPAGATION}:
        return test.noting("no test: fit both with the same `integration`")
    statistic, error = _statistic(*pair)
    test = test._replace(statistic=statistic if statistic > np.clip(error, _ROUNDING, _BLUR) else 0.0)
    if embedding.unidentified:
        test = test.noting(f"{embedding.unidentified} are not identified under {small.name}")
    if simulated:
        return _by_simulation(test, null, large, simulation)
    return _by_formula(test, error, null, large)


def _tested(large: Compared, earlier: Sequence[Compared], simulation: Simulation) -> tuple[Compared, _Test]:
    """Against the largest earlier model that it contains. The fit comes back at its best known maximum."""
    if large.estimates.model.classes:
        return large, _class_test(large, earlier, simulation)
    plain = [small for small in reversed(earlier) if not small.estimates.model.classes]
    nulls = [null for small in plain if (null := _nested(small, large))]
    if not nulls:
        unsure = any(
            same_kind(small.estimates, large.estimates) and None in (small.training, large.training)
            for small in earlier
        )
        note = "the formulas show no nesting, and the data are not at hand" if unsure else "not nested"
        return large, _Test(note=f"{note}: use AIC or BIC")
    best = _at_best_maximum(max(nulls, key=lambda null: null.fit.estimates.llf), large)
    null = next((null for null in nulls if null.fit.size < large.size), nulls[0])
    test = _ratio_test(null, best, simulation)
    refitted = best.estimates is not large.estimates
    return best, test.noting("refitted, as the fit given was not at its best maximum" if refitted else "")


def compare_fits(fits: Sequence[Compared], simulation: Simulation) -> pd.DataFrame:
    """Smallest model first; `against` names the null model of each test."""
    check_count("replicates", simulation.replicates or 0, least=0)
    check_count("seed", simulation.seed, least=0)
    if {"laplace", PROPAGATION} <= {fit.estimates.certificate.method for fit in fits}:
        warn(
            "Some of these fits are by Laplace's method and some by expectation propagation, so their AIC "
            "and BIC differ by Laplace's error too. Fit all with the same `integration`.",
            FitWarning,
        )
    ordered = list[Compared]()
    rows = []
    for given in sorted(fits, key=lambda fit: fit.size):
        fit, test = _tested(given, ordered, simulation) if ordered else (given, _Test())
        ordered.append(fit)
        scores = {name: getattr(fit.estimates, name) for name in ("llf", "aic", "bic")}
        if any(one.estimates.model.spec.classes for one in fits):
            scores["bic"] = fit.estimates.bic_counting(subjects=True)
        rows.append({"n_parameters": fit.size} | scores | test.noting(fit.note)._asdict())
    return pd.DataFrame(rows, index=pd.Index([fit.name for fit in ordered], name="model"))
