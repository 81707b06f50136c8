"""A fit in words: the sentences that the summary and the report share."""

from collections.abc import Mapping
from typing import Any

from jointmix.errors import first_few
from jointmix.estimation.certificate import PROPAGATION, Certificate
from jointmix.inference.other_maxima import Rival
from jointmix.likelihood.families.family import HURDLE, INFLATED
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.residual import Residual
from jointmix.models.spec import LATENT
from jointmix.models.submodel import Submodel

# With more, their names and knots are not all listed.
_MOST_STRATA = 6
_RULES = {
    "exact": "closed form",
    "laplace": "Laplace's approximation",
    PROPAGATION: "expectation propagation with a correction for pairs of rows",
    "adaptive": "adaptive Gauss-Hermite quadrature",
    "adaptive+trapezoid": "adaptive Gauss-Hermite and trapezoid quadrature",
    "gauss-hermite": "Gauss-Hermite quadrature, not adapted",
    "qmc": "scrambled Sobol importance sampling",
    "monte-carlo": "Monte Carlo sampling",
}


_MOST_LISTED = 12
_ZEROS = {"": "", INFLATED: "zero-inflated ", HURDLE: "hurdle "}
#: What the model for zeros is of.
ZERO_PARTS = {INFLATED: "Extra zeros", HURDLE: "Zeros"}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def title(model: Model) -> str:
    kind, comma, method = _title(model).partition(", ")
    return (
        f"{kind} with {model.spec.classes} latent classes{comma}{method}" if model.classes else _title(model)
    )


def _title(model: Model) -> str:
    if not model.hazards:
        family = model.submodels[0].family
        kind = "Linear" if family.closed_form and family.linear_mean else "Generalised linear"
        method = "restricted maximum likelihood (REML)" if model.spec.reml else "maximum likelihood"
        mixed = "mixed " * bool(model.effects.names)
        spread = "location-scale " * (model.submodels[0].spec.stated_dispersion is not None)
        serial = " with correlated residuals" * (model.submodels[0].residual is not None)
        return f"{kind} {mixed}{spread}model{serial}, fitted by {method}"
    if not model.submodels:
        kind = (
            "Multi-state" if model.spec.state else "Recurrent-event" if model.spec.has_history else "Survival"
        )
        return f"{kind} model{' with a frailty' * bool(model.frailties)}, fitted by maximum likelihood"
    if model.spec.two_stage:
        return "Two-stage plug-in fit of a joint model: not maximum likelihood"
    return "Joint model, fitted by maximum likelihood" + (
        ", with no association" * (not model.spec.association)
    )


def family(submodel: Submodel) -> str:
    own = submodel.family
    words = _ZEROS[own.zeros] + "censored " * bool(submodel.spec.response.censoring)
    if own.signature:
        return f"{words}{own.name}, a family defined by the analyst"
    words += f"{own.name.replace('_', ' ')}, {'cumulative ' * bool(submodel.ordered)}{own.link} link"
    if submodel.ordered:
        return f"{words}; categories {' < '.join(map(str, submodel.categories))}"
    return f"{words}; success is {submodel.categories[1]!r}" if submodel.categories else words


def ratios_with_zeros(submodel: Submodel) -> str:
    """What the exponentials of the main coefficients compare, if a model for zeros leaves that in doubt."""
    own = submodel.family
    if not (own.zeros and own.measure):
        return ""
    if own.zeros == INFLATED:
        which = "the responses that are not extra zeros"
    elif own.discrete:
        which = "the counts before their zeros are truncated"
    else:
        which = "the responses that are not zero"
    return f"of the {own.measure} of {which}, not of the overall mean"


def residual(own: Residual) -> str:
    spec = own.spec
    if own.correlation.continuous:
        return f"{own.correlation.words} with the gap in {spec.position.label}"
    visits = (" < " if own.correlation.needs_order else ", ").join(map(str, own.visits))
    if len(own.visits) > _MOST_LISTED:
        visits = f"{len(own.visits):,} of them, from {own.visits[0]} to {own.visits[-1]}"
    spacing = ", taken as equally spaced" * own.correlation.needs_order
    sds = ", with an SD for each" * spec.heterogeneous
    return f"{own.correlation.words} between the visits ({visits}{spacing}){sds}"


def censored(n_below: int, n_above: int) -> str:
    return f"{plural(n_below, 'value')} at or below a limit, and {n_above:,} at or above one"


def censored_counts(counts: Mapping[str, Any], index: int) -> list[int]:
    """Below and above. A fit with no censored response has no such counts."""
    return list(counts["censored"][index]) if "censored" in counts else [0, 0]


def in_centres(model: Model, counts: Mapping[str, Any]) -> str:
    centre = model.spec.centre
    return f" within {plural(counts['groups'][centre], 'level')} of {centre}" if centre else ""


def baselines(model: Model, index: int) -> str:
    #: By description, the strata that have it.
    strata: dict[str, list[str]] = {}
    fitted = model.hazards[index].baselines
    by_class = model.classes and [part.label for part in model.hazards[index].spec.strata] == [LATENT]
    for level, baseline in fitted.items():
        words = "zero (no events)" if baseline is None else baseline.words
        if baseline is not None and (knots := baseline.shown_knots):
            places = f"at {', '.join(f'{knot:.4g}' for knot in knots)}"
            words += f" with knots {places if len(fitted) <= _MOST_STRATA else 'of its own'}"
        strata.setdefault(words, []).append(f"class {level}" if by_class else level)
    named = f"{model.hazards[index].spec.strata_label} = " * (not by_class)
    described = [
        f"{named}{first_few(levels, _MOST_STRATA)}: {words}" if levels[0] else words
        for words, levels in strata.items()
    ]
    return "; ".join(described) + _clock(model, index)


def _clock(model: Model, index: int) -> str:
    spec = model.hazards[index].spec
    if not spec.reset:
        return ""
    since = (
        "entering the state"
        if model.spec.state
        else "the last such event"
        if spec.leaves == spec.enters
        else "entry"
    )
    return f"; in the time since {since}"


def time_terms(model: Model, index: int) -> str | None:
    """What the event formula left to its baseline, if anything."""
    products = model.hazards[index].left_to_baseline
    names = ", ".join(":".join(factor.label for factor in product) for product in products)
    return f"{names}: left to the baseline, which is the effect of time alone" if names else None


def unit(model: Model) -> str:
    """Without ids, several rows may be one subject's."""
    several = model.spec.causes[0].survival.entry or model.spec.cluster
    return "row" if model.spec.numbers_rows and several else "subject"


def delayed_entry(model: Model, late: int) -> str | None:
    if not late:
        return None
    entered = f"{plural(late, unit(model))} entered after {model.origin:g}"
    if not (model.effects.names and any(cause.selects_entrants for cause in model.spec.causes)):
        return f"left truncation: {entered}"
    if model.spec.delayed_entry == "marginal" and not model.spec.two_stage:
        return (
            f"marginal: {entered}, and each is conditioned on the marginal probability of surviving to entry"
        )
    return (
        f"conditional: {entered}; the hazard starts at entry, "
        "and random effects are taken as normal among entrants"
    )


def standard_errors(estimates: Estimates) -> str:
    model = estimates.model
    words = {
        "model": "from the observed information",
        "sandwich": "sandwich, for sampling weights",
        "cluster": (
            f"cluster-robust, over {estimates.counts.get('clusters', 0):,} values of {model.spec.cluster}"
        ),
    }[estimates.errors]
    if estimates.by_kenward_roger:
        return "model-based, with Kenward and Roger's first-order adjustment"
    if estimates.expected_cov is not None:
        words = f"bias-corrected {words}"
    if model.spec.two_stage:
        return f"{words} of each stage; they ignore the uncertainty of the first stage"
    return words


def tests(estimates: Estimates) -> str:
    """The distribution that tests and intervals refer to."""
    if estimates.by_kenward_roger:
        return "t and F, with Kenward and Roger's degrees of freedom"
    if estimates.expected_cov is not None:
        return "t and F, with Satterthwaite's degrees of freedom for the robust errors"
    if estimates.cov_shortfall is not None and (estimates.cov_shortfall.any() or estimates.cov_changes.any()):
        return (
            "t and F, with Satterthwaite's degrees of freedom from the linearised model, lowered to allow "
            "for the bias of its estimated variances"
        )
    if estimates.cov_changes.any() and estimates.model.submodels[0].residual:
        return "t with Satterthwaite's degrees of freedom, and F with Kenward and Roger's scaling"
    if estimates.cov_changes.any():
        return "t and F, with Satterthwaite's degrees of freedom"
    return "normal and chi-squared"


def rule(certificate: Certificate) -> str:
    words = _RULES[certificate.method]
    if certificate.method in ("exact", "laplace", PROPAGATION):
        return words
    nodes = (
        f"{certificate.nodes:,} points"
        if certificate.method in ("qmc", "monte-carlo")
        else f"up to {certificate.nodes} nodes a dimension"
    )
    return f"{words}, {nodes}, in {plural(certificate.dimension, 'dimension')}"


def accuracy(certificate: Certificate) -> str:
    if certificate.llf_error == certificate.max_shift == 0 and certificate.ok:
        return "none"
    size = (
        f"{certificate.llf_error:.1g} in the log-likelihood, "
        f"{certificate.max_shift:.1g} standard errors in any estimate"
    )
    if certificate.method == "laplace" and certificate.dimension == 0:
        return f"about {size}, by the next term of the expansion; not certified"
    if certificate.method == PROPAGATION and not certificate.ok:
        return f"about {size}, by the size of the correction; not certified"
    return (
        f"{size}: {'within' if certificate.ok else 'NOT within'} the tolerance of {certificate.tolerance:g}"
    )


def rival(other: Rival) -> str:
    estimates = ", ".join(f"{name} = {value:.3g}" for name, value in other.estimates.items())
    return (
        f"The log-likelihood has another maximum, only {other.fall:.2g} lower, with {estimates}. "
        "Profile intervals allow for it, but Wald intervals do not."
    )
