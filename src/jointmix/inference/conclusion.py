"""From a maximum to estimates with their covariance, and to warnings about what cannot be trusted."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from jointmix.arrays import Array
from jointmix.errors import FitError, FitWarning, first_few, warn
from jointmix.estimation.breslow import jumps_in
from jointmix.estimation.certificate import PROPAGATION, Certificate
from jointmix.estimation.cluster import ClusterPool
from jointmix.estimation.fitting import Solution
from jointmix.estimation.newton import FLAT, Curvature
from jointmix.inference.centres import with_centres
from jointmix.inference.classes import class_facts, class_faults
from jointmix.inference.collapse import check_not_collapsed
from jointmix.inference.estimates import Reported
from jointmix.inference.kenward_roger import adjusted
from jointmix.inference.linear_changes import linear_changes
from jointmix.inference.sandwich import robust_stretch_slopes, sandwich
from jointmix.inference.shortfall import changes_and_shortfall, has_ample_groups
from jointmix.inference.training import Training
from jointmix.inference.validity import tail_warnings
from jointmix.integration.ladder import Request
from jointmix.models.chunks import Study
from jointmix.models.estimates import Estimates
from jointmix.models.loading import Loaded
from jointmix.models.model import Model
from jointmix.models.quantities import name_of
from jointmix.models.residual import RESIDUAL
from jointmix.models.spec import KENWARD_ROGER

# The error of a crossed model is worth a warning from this many tolerances on.
_ERROR_MATTERS = 10
# Less curvature than this cannot be told from what the last Newton step left undone.
_LEAST_BEND = 1e-7
# A log-likelihood or a log variance that moves by less than this has not moved.
_UNMOVED = 1e-4
# An estimate is named as moving if its next step is at least this share of the longest, in standard errors.
_MOVING = 0.7
# Of the random effects' SD, in units of the noise or on a log or logit scale.
_HARDLY_DIFFERENT = 0.05
# A correlation matrix with an eigenvalue this small is on its way to being singular.
_SINGULAR = 1e-4
# Enough for every variance and correlation between 15 visits.
_MOST_NAMED = 125


def _flat_directions(curvature: Curvature) -> Array:
    """Each is longer than one by as much as its standard error exceeds that of a barely flat direction."""
    rounding = curvature.noise - FLAT + _LEAST_BEND
    bends = np.clip(np.abs(curvature.bends), np.minimum(rounding, FLAT), FLAT)
    return np.asarray((curvature.axes * np.sqrt(FLAT / bends))[:, curvature.flat])


def _resting_on_flat(solution: Solution, flat: Array, n_fixed: int) -> list[Array]:
    """Directions of the fixed effects whose variance is arbitrary, as when each arm is a single group.

    The restricted likelihood is then the same at any variance of the groups, but the information is not.
    """
    at, found = solution.at, []
    for direction in flat.T:
        step = direction / np.linalg.norm(direction)
        moved = solution.objective.evaluate(at.working + step, solution.scheme, at.states)
        if abs(moved.value - at.value) < _UNMOVED:
            ratios, axes = linalg.eigh(*(-one.hessian[:n_fixed, :n_fixed] for one in (moved, at)))
            changed = np.pad(axes[:, np.abs(ratios - 1) > _UNMOVED], ((0, len(flat) - n_fixed), (0, 0)))
            found.append(changed / np.linalg.norm(changed, axis=0))
    return found


def estimates_of(model: Model, solution: Solution, study: Study, counts: dict[str, Any]) -> Estimates:
    clustered = model.spec.cluster is not None
    if model.classes:
        counts = counts | {"classes": class_facts(model, solution)}
    at = solution.at
    curvature = Curvature.of(solution.at)
    cov = curvature.inverse()
    flat = _flat_directions(curvature)
    if model.restriction is not None:
        # The fixed effects are not parameters of the restricted likelihood: theirs is the GLS covariance.
        n_fixed = model.restriction.n_fixed
        cov[:n_fixed], cov[:, :n_fixed] = 0.0, 0.0
        cov[:n_fixed, :n_fixed] = np.linalg.inv(-at.hessian[:n_fixed, :n_fixed])
        flat = np.hstack([flat, *_resting_on_flat(solution, flat, n_fixed)])
    estimates = Estimates(
        model,
        at.working,
        cov,
        flat,
        at.value,
        solution.converged,
        solution.certificate,
        "model",
        counts,
        solution.other_maxima,
    )
    if jumps := jumps_in(study.pool, at.states) if model.spec.has_jumps else None:
        estimates = estimates.with_jumps(jumps._replace(events=jumps.events / study.design_effect))
    if clustered or study.weight_type == "sampling":
        robust = sandwich(model, cov, solution, study)
        return replace(
            estimates,
            cov=robust.cov,
            flat=np.hstack([flat, robust.alone]),
            errors="cluster" if clustered else "sandwich",
            counts=counts | {"clusters": robust.n_clusters},
            cov_changes=robust.changes,
            expected_cov=robust.expected,
            stretch_slopes=robust_stretch_slopes(estimates, jumps, solution, study) if jumps else None,
        )
    if model.spec.centre:
        return with_centres(estimates, solution)
    if model.hazards or model.spec.df == "normal":
        return estimates
    if model.spec.df == KENWARD_ROGER:
        return adjusted(estimates, solution)
    # A lognormal model is linear too, but it has no REML to keep its variances from falling short.
    if model.spec.linear and model.submodels[0].family.linear_mean:
        return replace(estimates, cov_changes=linear_changes(model, solution, cov))
    if has_ample_groups(model, counts) or not solution.converged:
        return estimates
    changes, shortfall = changes_and_shortfall(model, solution, cov, counts["weighted_responses"])
    return replace(estimates, cov_changes=changes, cov_shortfall=shortfall)


def _named(reported: Reported, which: Any, most: int = 8) -> str:
    return first_few((f"`{name}`" for name in np.array(reported.names)[which]), most)


def _rival_variances(reported: Reported) -> Iterator[str]:
    lost = set(np.array(reported.parts)[reported.undetermined])
    submodels = reported.estimates.model.submodels
    if {"random", RESIDUAL} <= lost:
        yield "The random terms and `residual` give the rows the same covariance. Drop one of them."
    elif RESIDUAL in lost and any(one.residual and one.residual.correlation.continuous for one in submodels):
        yield "A `range` runs to zero when the residuals are not positively correlated. Drop `residual`."
    elif {"random", "dispersion"} <= lost and all(one.linear for one in submodels):
        yield (
            "The random effects can stand in for the residuals, as when each row has one of its own. "
            + 'For a free covariance between visits, drop them and pass residual="us(visit | id)".'
            * (not reported.estimates.model.hazards)
        ).strip()


def _simpler_families(model: Model, undetermined: Collection[str]) -> Iterator[str]:
    """For each family whose last parameter has run off. One family given to `joint` would be all markers'."""
    for submodel in model.submodels:
        spec = submodel.spec
        if (limit := spec.family.limit) and spec.prefix + spec.family.dispersions[-1] in undetermined:
            choice = f"in `family`, use {{{spec.name!r}: {limit.family!r}}}"
            yield f"{limit.meaning}; {choice if spec.named else f'use family={limit.family!r}'}."
        if spec.family.signature and any(
            spec.prefix + name in undetermined for name in spec.family.dispersions
        ):
            yield (
                f"The parameters of the family {spec.family.name} are positive, so one that should be "
                "negative runs to zero. Change its sign in the log density, or use its logarithm there."
            )


def _links_to_nothing(estimates: Estimates) -> Iterator[str]:
    """A link's coefficient runs to infinity as the subjects' differences in its predictor vanish."""
    model = estimates.model
    factor = model.standardised_factor(estimates.natural)
    linked = {one.predictor: one.link for hazard in model.hazards for one in hazard.linking.read}
    for predictor, link in linked.items():
        if np.linalg.norm(factor[predictor.effects]) < _HARDLY_DIFFERENT:
            yield (
                f"Subjects hardly differ in the {predictor.role} of `{link.marker}`, so the hazard's link to "
                "it cannot be estimated. Drop the link, and test that random term with `compare`."
            )


def _singular_residuals(estimates: Estimates) -> Iterator[str]:
    for residual in (one.residual for one in estimates.model.submodels if one.residual):
        if residual.correlation.name != "us":
            continue
        matrix = residual.matrix(np.arange(float(len(residual.visits))), estimates.natural)
        if np.linalg.eigvalsh(matrix)[0] < _SINGULAR:
            yield (
                f"The correlations of `{residual.spec.text}` run to a singular matrix, as they do when too "
                "few subjects have some visit. Drop that visit, or use a structure with fewer correlations, "
                "such as `ar1h` or `csh`."
            )


def _accuracy_warning(certificate: Certificate, request: Request) -> str | None:
    if certificate.ok or request.method != "auto":
        return None
    reached = (
        f"estimates may be off by {certificate.max_shift:.2g} standard errors "
        f"and the log-likelihood by {certificate.llf_error:.2g}"
    )
    if certificate.next_term is not None:
        advice = "More rows a group would help, as would fewer random effects."
        if certificate.method != PROPAGATION:
            return (
                "Expectation propagation did not settle, so these grouping factors were integrated by "
                f"Laplace's method: {reached}. {advice}"
            )
        if certificate.max_shift < _ERROR_MATTERS * request.tolerance:
            return None
        return (
            f"These grouping factors cannot be integrated exactly, and here it matters: {reached}. {advice}"
        )
    remedy = (
        "Fewer random effects would help, or pass integration='qmc' with more `nodes`."
        if certificate.method == "qmc"
        else "A baseline that has few events to rest on is the usual cause; a simpler one would help."
        if not certificate.dimension
        else "A very large random-effect variance is the usual cause; a simpler random part would help."
    )
    return (
        f"The integration ran out of nodes before reaching tolerance={certificate.tolerance:g}: {reached}, "
        f"and standard errors by {certificate.se_change:.1%}. {remedy}"
    )


def _review(estimates: Estimates, reported: Reported, solution: Solution, request: Request) -> None:
    """Raise if the fit failed, and warn of each part of it that should not be trusted."""
    faults = list(class_faults(estimates))
    for fault in faults if estimates.converged else ():
        warn(fault, FitWarning)
    if reported.aliased.any():
        warn(
            f"The data cannot identify {_named(reported, reported.aliased)}: each is constant, or a "
            "combination of the terms before it. It was left out, and its estimate is missing.",
            FitWarning,
        )
    if not estimates.converged:
        leverage = reported.gradients @ estimates.cov
        errors = np.sqrt(np.abs((leverage * reported.gradients).sum(axis=1)))
        known = ~(reported.aliased | reported.boundary | reported.undetermined) & (errors > 0)
        pulls = np.abs(leverage @ solution.at.gradient) / np.where(known, errors, np.inf)
        moving = reported.undetermined | (pulls >= _MOVING * pulls.max())
        causes = " ".join([*faults, *_links_to_nothing(estimates), *_singular_residuals(estimates)]) or (
            "The likelihood may have no maximum, as when a term separates the outcomes or a variance runs to "
            "zero or infinity. Try a simpler model."
        )
        message = f"The fit did not converge: {_named(reported, moving)} kept moving. {causes}"
        if not (reported.undetermined.any() or not estimates.certificate.ok):
            raise FitError(message, pd.Series(reported.values, index=reported.names))
        warn(f"{message} Standard errors hold only at a maximum, so there are none.", FitWarning)
    elif reported.undetermined.any():
        terms = np.array(reported.terms)[reported.undetermined & reported.are_dispersions]
        hints = [
            *_simpler_families(estimates.model, terms.tolist()),
            *_links_to_nothing(estimates),
            *_rival_variances(reported),
            *["A class may be too small for it, or have no event."] * bool(estimates.model.classes),
        ]
        names = _named(reported, reported.undetermined, _MOST_NAMED)
        warn(
            f"The data do not determine {names}: the likelihood is flat "
            "there, so the estimate runs to infinity or is not identified, and has no standard error. "
            + " ".join(
                hints
                or [
                    "Look for a term that separates the outcomes, a level with no events, or too few rows "
                    "a group. A level that is a single group or cluster has no standard error either."
                ]
            ),
            FitWarning,
        )
    if (perfect := reported.boundary & (np.array(reported.parts) == RESIDUAL)).any():
        warn(
            f"{_named(reported, perfect)} is at the end of its range, so the residuals' covariance is "
            "singular and the other standard errors are too small. Use a simpler `residual`, or drop the "
            "random terms.",
            FitWarning,
        )
    for residual in (one.residual for one in estimates.model.submodels if one.residual):
        if not residual.is_possible(estimates.natural):
            warn(
                f"No `{residual.spec.factor}` has every visit, and the correlations of "
                f"`{residual.spec.text}` could not all hold in one that had. Use a structure with fewer of "
                "them, such as `ar1h`.",
                FitWarning,
            )
    for one in estimates.model.baseline_quantities(estimates.natural):
        if one.fault:
            warn(f"`{name_of(one.part, one.term)}` {one.fault}", FitWarning)
    if message_ := _accuracy_warning(estimates.certificate, request):
        warn(message_, FitWarning)


def conclude(
    model: Model, solution: Solution, loaded: Loaded, request: Request, counts: dict[str, Any]
) -> tuple[Estimates, Training, Reported]:
    check_not_collapsed(model, solution, loaded.study)
    estimates = estimates_of(model, solution, loaded.study, counts)
    reported = Reported.of(estimates)
    _review(estimates, reported, solution, request)
    for message in tail_warnings(model, estimates.natural, loaded.study):
        warn(message, FitWarning)
    level = solution.objective.time_rung
    study, dropped, tables, positions, _ = loaded
    training = Training(estimates, study, request, level, solution.at.hessian, dropped, tables, positions)
    if isinstance(study.pool, ClusterPool):
        # Saving needs this, and must work after the cluster has gone.
        _ = training.fingerprint
    return estimates, training, reported
