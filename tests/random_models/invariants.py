"""What must hold of every fit. Each invariant is function(case, fit), and yields what it finds wrong."""

import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from tests.random_models import accounting, brute_force, figures
from tests.random_models.drawing import Tables
from tests.random_models.features.table import stream
from tests.random_models.fitting import attempt, fit_case, given_tables, load, log_likelihood_at

#: By how much a fit may fall short of its maximum, besides the error that it reports.
_SHORTFALL = 0.01
# Chance must pass neither limit in thousands of small studies.
_MOST_ERRORS = 6.0
_LEAST_P = 1e-7
#: A few events cannot tell ten times as much of a marker as its own values do.
_LEAST_ERROR_RATIO = 0.3
_PREDICTED_SUBJECTS = 3


def _slack(*fits):
    return _SHORTFALL + 2 * sum(fit.integration.llf_error for fit in fits)


def has_numbers(case, fit, warned):
    """It needs to know whether the fit warned, so it is not in the table."""
    str(fit.summary())
    fit.methods()
    if warned:
        return
    errors = fit.bse[(fit.tidy().part != "random").to_numpy()]
    # An effect with no variance has no correlations.
    estimates = fit.params[~(fit.params.index.str.startswith("cor(") & fit.singular)]
    if not (np.isfinite(fit.llf) and np.isfinite(estimates).all() and np.isfinite(errors).all()):
        yield "a number is missing, with no warning"
    if not fit.converged:
        yield "not converged, with no warning"
    if not (fit.integration.ok or "crossed factors" in case.names):
        yield "not certified, with no warning"


def above_truth(case, fit):
    at_truth = log_likelihood_at(fit, case.truth_of(fit.params.index))
    if fit.converged and not fit.llf >= at_truth - _slack(fit):
        yield f"{fit.llf:.3f} is below {at_truth:.3f} at the true parameters"


def above_submodel(case, fit):
    plan = case.submodel()
    if plan is None or not fit.converged:
        return
    smaller = attempt(plan, case.tables).fit
    if smaller is None:
        return
    if fit.llf < smaller.llf - _slack(fit, smaller):
        yield f"{fit.llf:.3f} is below {smaller.llf:.3f} of {plan.arguments}"


def keeps_other_errors(case, fit):
    """When a hazard's estimate runs off, the markers' errors are absent, or like those without the hazard."""
    if not case.plan.joint or not (fit.bse.isna() & fit.params.notna()).any():
        return
    unlinked = fit_case(case, association=False).fit
    if unlinked is not None:
        names = fit.params.index[fit.tidy().part.isin([one.name for one in case.plan.responses])]
        ratios = fit.bse[names] / unlinked.bse[names]
        if ratios.min() < _LEAST_ERROR_RATIO:
            yield f"the standard error of `{ratios.idxmin()}` is {ratios.min():.2g} of that without the link"


def _weight_range(case):
    """Each subject was drawn once, so weights can inflate a likelihood ratio by as much as this."""
    if "weights" not in case.plan.options:
        return 1.0
    weights = case.plain.data.weight
    return weights.max() / (weights.mean() if case.plan.options["weight_type"] == "sampling" else 1)


def standardised_errors(fit, params):
    """How many standard errors each coefficient is from its value in `params`."""
    tested = fit.pvalues.dropna().index
    return (fit.params[tested] - pd.Series(params).reindex(tested)) / fit.bse[tested]


def _near(case, fit, params, same_basis=True, same_labels=True):
    inflation = _weight_range(case)
    errors = standardised_errors(fit, params).abs()
    if same_labels and errors.max() > _MOST_ERRORS * np.sqrt(inflation):
        yield f"`{errors.idxmax()}` is {errors.max():.1f} standard errors off"
    if same_basis:
        ratio = 2 * (fit.llf - log_likelihood_at(fit, params)) / inflation
        if not -2 * _slack(fit) <= ratio <= stats.chi2.isf(_LEAST_P, len(params)):
            yield f"the likelihood ratio is {ratio:.1f} for {len(params)} parameters"


def recovers_truth(case, fit):
    if not case.forgoes("truth"):
        yield from _near(case, fit, case.truth_of(fit.params.index))


def recovers_simulated(case, fit):
    if case.forgoes("simulate"):
        return
    study = fit.simulate(case.seed)
    again, messages = attempt(case.plan, Tables(*study) if isinstance(study, tuple) else Tables(study))
    if again is None:
        yield messages[-1]
    else:
        same_basis = not (case.plan.joint and case.forgoes("basis"))
        # Classes are numbered by size, so a small study may swap them. The likelihood ratio is blind to that.
        same_labels = not (same_basis and "latent classes" in case.names)
        yield from _near(case, again, dict(fit.params.fillna(0.0)), same_basis, same_labels)


def _predictions(case, fit, model, with_subjects):
    """By `model`, for some subjects whom `fit` used."""
    used = accounting.used_rows(case, fit, case.plan.first)
    landmark = 0.4 * case.plan.span
    # A carried covariate needs a value by the landmark.
    known = used[used.time <= landmark] if case.plan.joint and case.plan.changing else used
    chosen = known.id.drop_duplicates().head(_PREDICTED_SUBJECTS)
    rows = case.tables.data.loc[used.index[accounting.is_among(used.id, chosen)]]
    if not case.plan.joint:
        levels = ["zero", "marginal", "subject"] if with_subjects else ["zero", "marginal"]
        return [model.predict(rows, level, interval=level == "zero") for level in levels]
    events = case.tables.event_data
    arguments = {
        "landmark": landmark,
        "horizon": 0.2 * case.plan.span,
        "event_data": None if events is None else events[accounting.is_among(events.id, chosen)],
        "interval": None,
        "threads": 1,
    }
    return [
        predict(case.plan.as_given(rows), **arguments)
        for predict in (model.predict_risk, model.predict_marker)
    ]


def survives_saving(case, fit):
    with_subjects = bool(stream(case.seed, "saving").integers(2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        fit.save(path, include_subjects=with_subjects)
        loaded = load(case.plan, path)
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy(), rtol=1e-9, atol=0)
    # Without a maximum there may be nothing to predict.
    if not (
        fit.converged
        and np.isfinite(fit.bse[fit.params.notna() & ~fit.params.index.str.match("sd|cor")]).all()
    ):
        return
    # A Weibull whose shape is lognormal has no finite mean.
    if {"own weibull", "random dispersion"} <= set(case.names):
        return
    pairs = zip(*(_predictions(case, fit, model, with_subjects) for model in (fit, loaded)), strict=True)
    for before, after in pairs:
        before, after = pd.DataFrame(before), pd.DataFrame(after)
        pd.testing.assert_frame_equal(after, before, rtol=1e-9, atol=0)
        if before.empty or before.isna().any(axis=None):
            yield "a prediction is missing"


def refits_alike(case, fit):
    """For a quarter of the cases, since it is a whole fit."""
    if not (fit.converged and stream(case.seed, "refit").integers(4) == 0):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        again = fit.refit(
            **given_tables(case.plan, case.tables, case.plan.convert), threads=1, progress=False
        )
    if list(again.params.index) != list(fit.params.index) or not abs(again.llf - fit.llf) <= _slack(
        fit, again
    ):
        yield f"a refit to the same data has {again.llf:.3f}, not {fit.llf:.3f}"


def tables_agree(case, fit):
    """Every table that has the treatment's effect alone gives it the test that `tidy()` does."""
    name = f"{case.plan.first.prefix}arm"
    if not (fit.converged and np.isfinite(fit.bse).all() and name in fit.params):
        return
    found = {"estimate": fit.estimate(f"`{name}`").p_value.iloc[0]}
    if not fit.params.index.str.contains(r"\w:arm|arm:").any():
        found |= {f"anova {kind}": fit.anova(kind).p_value[name] for kind in (2, 3)}
    for table, p_value in found.items():
        if not np.isclose(p_value, fit.pvalues[name], rtol=1e-3, atol=1e-12):
            yield f"{table} has p = {p_value}, not {fit.pvalues[name]}"
    plain = not (case.plan.joint or "latent classes" in case.names)
    if plain and case.plan.first.has_shares and "dispersion: df" not in fit.params:
        shares, (marginal, conditional) = fit.icc(), fit.r_squared()
        ordered = shares.eval("0 <= ci_low <= estimate <= ci_high <= 1").all()
        if not (ordered and 0 <= marginal <= conditional <= 1):
            yield "the shares of variance are out of order"


def only_widens(case, fit):
    """Kenward and Roger's method leaves the estimates, and makes no standard error smaller."""
    if case.plan.options.get("df") != "kenward-roger" or not fit.converged:
        return
    plain = fit_case(case, df="normal").fit
    pd.testing.assert_series_equal(fit.params, plain.params, rtol=1e-9, atol=0)
    ratios = (fit.bse / plain.bse)[fit.pvalues.dropna().index]
    if ratios.min() < 1 - 1e-6:
        yield f"the standard error of `{ratios.idxmin()}` is {ratios.min():.4f} of the model's own"


def passes_its_checks(case, fit):
    """Residuals that were drawn as the model says are not found to be otherwise."""
    if not any(one.residual for one in case.plan.responses) or case.forgoes("truth"):
        return
    if not np.isfinite(fit.residuals("normalised").residual).any():
        yield "there is no normalised residual"
    checks = fit.check_model()
    if checks.p_value.min() < _LEAST_P ** _weight_range(case):
        yield f"it fails {checks.loc[checks.p_value.idxmin()].to_dict()}"


def is_brute_forced(case, fit):
    return brute_force.covers(case) and fit.integration.ok and bool(np.isfinite(fit.params).all())


def matches_brute_force(case, fit):
    """A miss may be the grid's own, so it is tried again on a finer one."""
    if not is_brute_forced(case, fit):
        return
    for fineness in (1, 5):
        expected = brute_force.log_likelihood(case, dict(fit.params), fineness)
        if abs(fit.llf - expected) <= 2 * fit.integration.llf_error + 1e-4:
            return
    yield f"{fit.llf:.5f} against {expected:.5f}"


def ends_as_built(case, messages):
    """It says what its features must make it say, and nothing that they do not allow."""
    required = [one.must for one in case.features if one.must]
    allowed = required + [one.may for one in case.features if one.may]
    for message in messages:
        if not any(re.match(pattern, message) for pattern in allowed):
            yield f"unexpected {message}"
    # An error may come before the warnings of other features.
    refused = any(re.match(r"\w+Error", message) for message in messages)
    for pattern in required:
        excused = refused and "Error" not in pattern
        if not (excused or any(re.match(pattern, message) for message in messages)):
            yield f"nothing like {pattern}"


INVARIANTS = {
    "above the truth": above_truth,
    "above a submodel": above_submodel,
    "keeps the other errors": keeps_other_errors,
    "accounts for all": accounting.faults,
    "survives saving": survives_saving,
    "refits alike": refits_alike,
    "tables agree": tables_agree,
    "only widens": only_widens,
    "passes its checks": passes_its_checks,
    "draws its figures": figures.draws_its_figures,
    "recovers the truth": recovers_truth,
    "recovers what it simulates": recovers_simulated,
    "matches brute force": matches_brute_force,
}
