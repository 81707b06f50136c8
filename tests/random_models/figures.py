"""What must hold of the figures of a case that has that feature."""

import re

import numpy as np

_REFUSALS = "changes during follow-up|No covariate changes within|no event ends|No event ends"
# In standard errors of a probability.
_MOST_APART = 6.0


def _unless_refused(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except ValueError as error:
        if not re.search(_REFUSALS, str(error)):
            raise
        return None


def _outside(table, name):
    return not ((table.ci_low <= table[name] + 1e-9) & (table[name] <= table.ci_high + 1e-9)).all()


def _of_events(case, fit):
    model = fit._estimates.model
    states = fit.marginal_survival(kind="states").dropna(subset="fitted")
    if not np.allclose(states.groupby("time")[["fitted", "aalen_johansen"]].sum(), 1):
        yield "the states do not add up"
    if not (model.spec.has_history or case.forgoes("truth") or case.plan.options.get("weights")):
        curve = fit.marginal_survival(start=np.median(states.time.unique()[:20])).dropna()
        errors = np.maximum((curve.ci_high - curve.ci_low) / 4, 3 / fit.n_subjects)
        if (apart := ((curve.fitted - curve.kaplan_meier).abs() / errors).max()) > _MOST_APART:
            yield f"the fitted survival is {apart:.1f} standard errors from the data's"
    baseline = fit.baseline_hazard()
    if _outside(
        baseline.assign(ci_low=baseline.cumulative_low, ci_high=baseline.cumulative_high), "cumulative_hazard"
    ):
        yield "a cumulative baseline is outside its band"
    for hazard in model.hazards:
        for link in hazard.spec.links:
            if f"{hazard.name}: {link.label}" in fit.params and not hazard.spec.curved:
                step = 1 / fit.params[f"{hazard.name}: {link.label}"]
                ratios = fit.hazard_ratios(link.label, [step], reference=0, event=hazard.name)
                alone = sum(link in term for term in hazard.spec.terms) == 1
                if alone and not np.allclose(ratios.hazard_ratio, np.e):
                    yield f"the hazard ratio of {link.label} is not its coefficient's"
    if fit.params.index.str.contains(r"\barm\b").any():
        found = _unless_refused(fit.standardise, "arm", kind="states")
        if found and not np.allclose(found.curves.groupby(["arm", "time"]).probability.sum(), 1):
            yield "the standardised states do not add up"
        if found and _outside(found.curves, "probability"):
            yield "a standardised curve is outside its band"


def draws_its_figures(case, fit):
    if "figures" not in case.names:
        return
    page = fit._page()
    if not (fit.converged and np.isfinite(fit.bse[fit.params.notna()]).all()):
        return
    means = _unless_refused(fit.trajectories)
    if means is not None and _outside(means[means.among != "observed"], "mean"):
        yield "a trajectory is outside its band"
    if (means is not None) != ("<h2>Trajectories" in page) or case.plan.joint != ("<h2>Events" in page):
        yield "the report lacks a figure"
    if case.plan.joint:
        yield from _of_events(case, fit)
