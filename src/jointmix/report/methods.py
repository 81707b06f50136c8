"""What a fit assumes, and a methods paragraph that is true of it."""

from importlib.metadata import version

import numpy as np

from jointmix.inference.classes import class_faults
from jointmix.inference.estimates import Reported
from jointmix.inference.other_maxima import rivals
from jointmix.likelihood.families.family import INFLATED
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS, Predictor
from jointmix.models.submodel import Submodel
from jointmix.report import classes, wording
from jointmix.report.wording import plural


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _terms(predictor: Predictor) -> list[str]:
    formula = predictor.spec.formula
    fixed = [":".join(factor.label for factor in term) for term in formula.terms if term]
    random = [
        f"{'uncorrelated ' * (not term.correlated)}random effects ({', '.join(design.names)}) by "
        f"{':'.join(term.group)}"
        for term, design in zip(formula.random, predictor.random, strict=True)
    ]
    offsets = [f"the offset {offset.label}" for offset in formula.offsets]
    return [f"fixed effects for {_listed(fixed)}"] * bool(fixed) + offsets + random or ["an intercept alone"]


def _submodel(submodel: Submodel, sides: list[int]) -> str:
    family = submodel.family
    terms = _listed(_terms(submodel.mean))
    sentences = [f"{submodel.spec.title} was modelled as {wording.family(submodel)}, with {terms}."]
    if submodel.spec.response.censoring:
        sentences.append(
            f"It had {wording.censored(*sides)}; each contributed the probability of being beyond its limit."
        )
    if family.zeros:
        which = "an extra zero" if family.zeros == INFLATED else "a zero"
        sentences.append(f"The log odds of {which} had {_listed(_terms(submodel.predictors[ZEROS]))}.")
    if words := wording.ratios_with_zeros(submodel):
        sentences.append(f"Ratios from the main predictor are {words}.")
    if residual := submodel.residual:
        smooth = "; they were no part of its trajectory" * submodel.spec.named
        sentences.append(
            f"Within each {residual.spec.factor}, its residuals had {wording.residual(residual)}{smooth}."
        )
    if submodel.spec.stated_dispersion is not None:
        terms = _listed(_terms(submodel.predictors[DISPERSION]))
        sentences.append(f"The log of its {family.dispersions[0]} had {terms}.")
    if family.valid:
        sentences.append(f"Under that link, {family.beyond}.")
    return " ".join(sentences)


def _covariance(model: Model) -> list[str]:
    """Between the effects of different formulas."""
    covariance = model.spec.covariance
    sentences = []
    if len(model.submodels) > 1:
        between = "correlated" if covariance == "full" else "independent"
        sentences.append(f"The random effects of different markers were {between}.")
    fed = {(bracket.submodel, bracket.level, bracket.role) for bracket in model.effects.brackets}
    for role, what in ((DISPERSION, "a dispersion"), (ZEROS, "the odds of a zero")):
        if any((submodel, level, MEAN) in fed for submodel, level, own in fed if own == role):
            within = "independent of" if covariance == "separate" else "correlated with"
            sentences.append(f"Random effects on {what} were {within} the same group's effects on its mean.")
    return sentences


def _hazard(model: Model, index: int) -> str:
    spec = model.hazards[index].spec
    in_baseline = model.hazards[index].left_to_baseline
    plain = [
        ":".join(factor.label for factor in term)
        for term in spec.terms
        if term and term not in in_baseline and (len(term) > 1 or term[0] not in spec.links)
    ]
    parts = plain + [
        spec.links[term[0]].words for term in spec.terms if len(term) == 1 and term[0] in spec.links
    ]
    parts += [f"the offset {offset.label}" for offset in spec.formula.offsets]
    strata = f", stratified by {_listed([one.label for one in spec.strata])}" * bool(spec.strata)
    for term in spec.formula.random:
        slopes = _listed(
            [":".join(factor.label for factor in product) or "the intercept" for product in term.terms]
        )
        of_centre = f"normal effects of {model.spec.centre} on {slopes}"
        parts.append(of_centre if term.group == (model.spec.centre,) else "a normal frailty")
    subject = (
        f"The cause-specific hazard of {spec.name}" if len(model.hazards) > 1 else "The hazard of the event"
    )
    if model.spec.has_history:
        subject = f"The hazard of {spec.name}{', which could recur,' * (spec.leaves == spec.enters)}"
    depends = f"was log-linear in {_listed(parts)}" if parts else "had no covariates"
    return f"{subject} {depends}{strata} (baseline: {wording.baselines(model, index)})."


def model_in_words(estimates: Estimates) -> list[str]:
    model = estimates.model
    sentences = [
        _submodel(submodel, wording.censored_counts(estimates.counts, index))
        for index, submodel in enumerate(model.submodels)
    ]
    sentences += _covariance(model)
    if model.hazards:
        if model.spec.state:
            sentences.append(f"Subjects moved between the states {_listed(list(model.spec.graph.states))}.")
        sentences += [_hazard(model, index) for index in range(len(model.hazards))]
        sentences += [
            f"In {label}, 2 was read as the event and 1 as censoring." for label in model.follow_up.from_one
        ]
        if estimates.counts["interval_events"]:
            sentences.append("Event times that were known only to an interval were integrated over it.")
        if words := wording.delayed_entry(model, estimates.counts["late_entries"]):
            sentences.append(f"Delayed entry was {words}.")
    return sentences


def _caveats(estimates: Estimates) -> list[str]:
    """What the fit could not estimate."""
    reported = Reported.of(estimates)
    sentences = []
    names = np.array(reported.names)
    if estimates.model.is_singular(estimates.natural):
        sentences.append("The estimated random-effect covariance was singular.")
    if reported.aliased.any():
        sentences.append(
            f"Terms left out as constant or collinear were {_listed(list(names[reported.aliased]))}."
        )
    if reported.undetermined.any():
        sentences.append(
            f"The data did not determine {_listed(list(names[reported.undetermined]))}: the likelihood was "
            "flat there, as when an estimate runs to infinity, and no standard error is given."
        )
    sentences += [wording.rival(one) for one in rivals(estimates, reported)]
    if not estimates.converged:
        sentences.append(
            "The fit did not converge, so the estimates are not a maximum and have no standard errors."
        )
    return sentences


def _classes_in_words(estimates: Estimates) -> list[str]:
    if not estimates.model.classes:
        return []
    return [
        f"In this model of {plural(estimates.counts['subjects'], 'subject')}, {classes.in_words(estimates)}.",
        f"In a seeded search, {classes.search(estimates)} ({classes.separation(estimates)}).",
        *class_faults(estimates),
    ]


def methods_paragraph(estimates: Estimates) -> str:
    model, counts, certificate = estimates.model, estimates.counts, estimates.certificate
    if model.hazards:
        data = (
            f"{plural(sum(counts['responses']), 'marker value')} and " * bool(model.submodels)
            + f"{plural(sum(counts['events']), 'event')} in {plural(counts['subjects'], wording.unit(model))}"
            + wording.in_centres(model, counts)
        )
        how = (
            "in two stages, with predicted random effects plugged into the hazard (not by maximum likelihood)"
            if model.spec.two_stage
            else f"by {'semiparametric ' * model.spec.has_jumps}maximum likelihood"
        )
        kind = "joint model" if model.submodels else wording.title(model).partition(", ")[0].lower()
        opening = f"A {kind} was fitted {how} to {data}"
    else:
        kind, _, how = wording.title(model).lower().replace("reml", "REML").partition(", ")
        opening = f"A {kind} was {how} to {plural(counts['responses'][0], 'observation')}"
    weights = f", with {counts['weight_type']} weights" * bool(counts["weight_type"])
    if counts["weight_type"] == "frequency":
        total, what = ("subjects", "subjects") if model.hazards else ("responses", "observations")
        weights += f" by which they stood for {counts[f'weighted_{total}']:,.0f} {what}"
    integral = "in closed form" if certificate.method == "exact" else f"by {wording.rule(certificate)}"
    sentences = [
        f"{opening}{weights}, using jointmix {version('jointmix')}.",
        *[f"Left out were {'; '.join(counts['dropped']).replace('`', '')}."] * bool(counts["dropped"]),
        *model_in_words(estimates),
        *_classes_in_words(estimates),
        *[f"The normal random effects were integrated out {integral}."] * bool(model.effects.names),
        *[f"The estimated integration error was {wording.accuracy(certificate)}."]
        * (wording.accuracy(certificate) != "none"),
        *[
            f"Standard errors are {wording.standard_errors(estimates)}, and intervals are Wald intervals.",
            f"The reference distributions were {wording.tests(estimates)}.",
        ]
        * estimates.converged,
        *_caveats(estimates),
    ]
    return " ".join(sentences)


def _dispersion_assumed(submodel: Submodel) -> str:
    spec = submodel.spec
    parameter = f"{submodel.family.dispersions[0]} of {spec.label}"
    if spec.dispersion is None:
        return f"The {parameter} is the same in every row."
    if spec.stated_dispersion is None:
        return f"The {parameter} depends only on the visit."
    return f"The log of the {parameter} follows its formula, {spec.dispersion.text}."


def assumptions(estimates: Estimates) -> list[str]:
    model = estimates.model
    units = "Clusters" if estimates.errors == "cluster" else "Centres" if model.spec.centre else "Subjects"
    within = "Within each class, the" if model.classes else "The"
    known = [*["class"] * bool(model.classes), *["random effects"] * bool(model.effects.names), "covariates"]
    given = f"Given the {_listed(known)}"
    serial = ", but for the stated correlation of residuals" * any(one.residual for one in model.submodels)
    shared = [
        *[f"There are {model.spec.classes} classes, whose odds depend on no covariate outside `membership`."]
        * bool(model.classes),
        *[f"{within} random effects are normal, and independent of the covariates."]
        * bool(model.effects.names),
        *["Each response's family, link and terms are right."] * bool(model.submodels),
        *(_dispersion_assumed(submodel) for submodel in model.submodels if submodel.family.dispersions),
    ]
    if not model.hazards:
        return [
            *shared,
            f"{given}, responses are independent{serial}.",
            "Whether a response is missing does not depend on its unseen value, given the observed data.",
        ]
    entry = [
        "Given the covariates and survival to entry, the entry time says nothing of the random effects or "
        "the event."
    ]
    with_markers = [
        f"{given}, marker values are independent of the event, and of each other{serial}.",
        "The hazard's baseline, covariates and links are right, and each trajectory holds between and "
        "after the visits.",
        "Censoring and visit times depend only on what was observed earlier.",
    ]
    alone = [
        "The hazard's baseline and covariates are right.",
        "Censoring depends only on what was observed earlier.",
    ]
    history = "Earlier events change a hazard only through the state, the clock and the covariates."
    return [
        *shared,
        *(with_markers if model.submodels else alone),
        *[history] * model.spec.has_history,
        f"{units} are independent of each other.",
        *entry * bool(estimates.counts["late_entries"]),
    ]
