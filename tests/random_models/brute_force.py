"""A case's log-likelihood on dense grids, for up to two effects of one grouping factor.

A GLMM with correlated residuals is one multivariate normal, so it may have any effects, and REML.
"""

import numpy as np
import pandas as pd
from scipy import special

from tests import brute
from tests.random_models import terms
from tests.random_models.hazards import KNOTS, Moment

#: The step and reach of the grid, in posterior SDs, by its dimension.
_GRIDS = {1: (0.1, 10.0), 2: (0.45, 7.5)}
#: A random dispersion makes a funnel of the posterior, with a narrow neck and long tails.
_FUNNEL_GRID = (0.3, 11.0)
#: A precise response that is censored cuts the posterior off sharply.
_SHARP_GRID = (0.12, 9.0)
#: With second modes nothing is centred, so the step is in prior SDs.
_FINE_GRID = (0.004, 7.0)
#: A grid that is made finer also reaches further.
_WIDER = 1.5
_SEARCH_GRID = (1.0, 4.0)
_MOST_SEARCHES = 200
#: A search keeps this share of the last variance, so that it cannot collapse on one point.
_KEPT = 0.1
#: The search ends when no variance changes by more than this share.
_SETTLED = 0.3
_TIME_NODES = 16
#: These columns change between visits, but no predictor has them.
_OF_VISITS = {"trials", "lower", "upper"}
#: These forgo the grids, but not the multivariate normal.
_ONLY_DENSE = {"REML", "nested factors"}


def _weighted_grid(log_integrand, centre, cov, step, reach, shift=0.0):
    """Points around each subject's centre, and the logs of their contributions."""
    standard, log_mass = brute.grid(np.eye(cov.shape[1]), step, reach)
    z = centre + (standard + shift) @ np.linalg.cholesky(cov).mT
    moved = ((standard**2).sum(axis=1) - (z**2).sum(axis=2) + np.linalg.slogdet(cov)[1][:, None]) / 2
    return z, log_integrand(z) + log_mass + moved


def _located(log_integrand, centre, cov):
    """Roughly each subject's posterior mean and covariance."""
    for _ in range(_MOST_SEARCHES):
        z, logs = _weighted_grid(log_integrand, centre, cov, *_SEARCH_GRID)
        shares = special.softmax(logs, axis=1)[..., None]
        # Taken about the old centre, the grid stretches in the direction in which it is moving.
        spread = (shares * (z - centre)).mT @ (z - centre) + _KEPT * cov
        changes = np.linalg.eigvals(np.linalg.solve(cov, spread)) - 1
        centre = (shares * z).sum(axis=1, keepdims=True)
        cov = spread
        if np.abs(changes).max() < _SETTLED:
            return centre, cov
    raise AssertionError("Brute force did not find every posterior.")


def _log_integrals(log_integrand, n_subjects, plan, fineness):
    """Against a standard normal. `log_integrand` maps (subjects, points, dimension) to (subjects, points)."""
    dimension = len(plan.effects)
    prior = np.zeros((n_subjects, 1, dimension)), np.tile(np.eye(dimension), (n_subjects, 1, 1))
    spacing = _FUNNEL_GRID if plan.first.dispersion_brackets or _inflated(plan.first) else _GRIDS[dimension]
    if plan.first.limits and plan.first.extras:
        spacing = _SHARP_GRID
    place = _located(log_integrand, *prior) if _centred(plan) else prior
    step, reach = spacing if _centred(plan) else _FINE_GRID
    reach *= _WIDER if fineness > 1 else 1
    # Shifted copies make a lattice that is so much finer across a cliff along an axis or a diagonal.
    shifts = np.outer(np.arange(fineness) / fineness, (1, 2)[:dimension]) % 1 * step
    copies = [
        special.logsumexp(_weighted_grid(log_integrand, *place, step, reach, shift)[1], axis=1)
        for shift in shifts
    ]
    return special.logsumexp(copies, axis=0) - np.log(len(copies))


class _Study:
    def __init__(self, case, params):
        self.plan = case.plan
        self.params = params
        needed = ["id", "arm"] if self.plan.joint else ["id", "arm", "time", "y1"]
        self.data = case.plain.data.dropna(subset=needed)
        outcomes = self.data if case.plain.event_data is None else case.plain.event_data.dropna(subset=needed)
        self.subjects = outcomes.drop_duplicates("id")
        labels = list(self.plan.effects.values())
        sds = np.array([params[f"sd({label})"] for label in labels])
        unit_sds = {f"sd({label})": 1.0 for label in labels}
        variances, axes = np.linalg.eigh(brute.covariance(params | unit_sds, labels))
        self.root = sds[:, None] * axes * np.sqrt(np.abs(variances))

    def _effects(self, z):
        return dict(zip(self.plan.effects, np.moveaxis(z @ self.root.T, -1, 0), strict=True))

    def log_responses(self, z):
        total = np.zeros(z.shape[:2])
        for response in self.plan.responses:
            seen = self.data.dropna(subset=["time", response.name])
            subject = pd.Index(self.subjects.id).get_indexer(seen.id)
            rows = {name: seen[name].to_numpy()[:, None] for name in seen}
            np.add.at(total, subject, response.log_density(self.params, rows, self._effects(z[subject])))
        return total

    def _log_hazards(self, z, time):
        constants = {name: self.subjects[name].to_numpy()[:, None, None] for name in self.subjects}
        effects = self._effects(z[:, :, None])
        moment = Moment(self.plan, self.params, effects, lambda t: constants | {"time": t}, time[:, None])
        return [moment.log_hazard(cause) for cause in self.plan.causes]

    def log_survival(self, z, start, stop):
        cuts = [knot * self.plan.clock for knot in KNOTS] if "knots" in self.plan.options else []
        ends = np.column_stack([start, *(np.clip(cut, start, stop) for cut in cuts), stop])
        shares, weights = brute.time_nodes(0, 1, count=_TIME_NODES)
        widths = np.diff(ends)[..., None]
        time = (ends[:, :-1, None] + widths * shares).reshape(len(ends), -1)
        weights = (widths * weights).reshape(len(ends), 1, -1)
        # A piece of no width may lie at zero, where a Weibull is not defined.
        time = np.where(time > 0, time, self.plan.clock)
        return -sum((np.exp(one) * weights).sum(axis=2) for one in self._log_hazards(z, time))

    def log_events(self, z, start):
        exit = self.subjects.exit.to_numpy()
        total = self.log_survival(z, start, exit)
        for cause, log_hazard in zip(self.plan.causes, self._log_hazards(z, exit[:, None]), strict=True):
            total = total + (self.subjects.status.to_numpy() == cause.code)[:, None] * log_hazard[..., 0]
        return total


def _is_dense(plan):
    return bool(plan.first.residual) and not plan.joint


def _dense_covariance(plan, params, rows):
    response = plan.first
    sds = response.sds(params, rows)
    same = {name: np.equal.outer(rows[name], rows[name]) for name in ("id", "centre") if name in rows}
    cov = response.residual.correlations(params, "", rows) * np.outer(sds, sds) * same["id"]
    for bracket in response.brackets:
        labels = [plan.effects[response.name, bracket.group, name] for name in bracket.sds]
        design = np.column_stack(
            [np.ones(len(sds)) if one == "Intercept" else rows[one] for one in bracket.sds]
        )
        cov += design @ brute.covariance(params, labels) @ design.T * same[bracket.group]
    return cov


def _dense_log_likelihood(plan, params, data):
    response = plan.first
    data = data.dropna(subset=["id", "arm", "time", response.name])
    weights, logs, informations = [], [], []
    for _, table in data.groupby("centre" if "centre" in data else "id"):
        rows = {name: table[name].to_numpy() for name in table}
        root = np.linalg.cholesky(_dense_covariance(plan, params, rows))
        values, log_slopes = response.normal_values(rows)
        errors = np.linalg.solve(root, values - terms.predictor(response.terms, params, "", rows))
        columns = [
            one * np.ones(len(table)) for term in response.terms for one in term.columns(rows).values()
        ]
        design = np.linalg.solve(root, np.column_stack(columns))
        weights.append(rows["weight"][0] if "weights" in plan.options else 1)
        logs.append(np.sum(log_slopes - np.log(root.diagonal()) - (errors**2 + np.log(2 * np.pi)) / 2))
        informations.append(design.T @ design)
    weights = _scaled(plan, np.array(weights))
    restriction = np.linalg.slogdet(np.tensordot(weights, informations, 1) / (2 * np.pi))[1] / 2
    return weights @ logs - (restriction if plan.options.get("reml") else 0)


def _scaled(plan, weights):
    return weights / (weights.mean() if plan.options.get("weight_type") == "sampling" else 1)


def covers(case):
    plan = case.plan
    if _is_dense(plan):
        return {one.name for one in case.features if "brute" in one.forgoes} <= _ONLY_DENSE
    most = 2 if _centred(plan) else 1
    # The time rule is not cut at visits or at a marker's knots.
    smooth = not plan.joint or (plan.changing.keys() <= _OF_VISITS and "stated spline" not in case.names)
    # A Tweedie's series is summed again for each value of its dispersion.
    series = "tweedie" in case.names and plan.first.dispersion_brackets
    affordable = (_centred(plan) or not plan.joint) and not series
    return not case.forgoes("brute") and len(plan.effects) <= most and smooth and affordable


def _inflated(response):
    return bool(response.zero_terms) and response.zeros == "zero_inflation"


def _log_concave(plan):
    """In the effects on the means."""
    return all(one.family.log_concave and not _inflated(one) for one in plan.responses)


def _centred(plan):
    """Whether a grid around each posterior will do. Extra zeros give only broad second modes."""
    return _log_concave(plan) or bool(plan.first.zero_brackets)


def log_likelihood(case, params, fineness=1):
    plan = case.plan
    if _is_dense(plan):
        return _dense_log_likelihood(plan, params, case.plain.data)
    study = _Study(case, params)
    subjects = study.subjects

    def integrate(log_integrand):
        return _log_integrals(log_integrand, len(subjects), plan, fineness)

    if plan.joint:
        entry = subjects.entry.to_numpy()
        start = entry if plan.options.get("delayed_entry") == "conditional" else np.zeros(len(entry))
        logs = integrate(lambda z: study.log_responses(z) + study.log_events(z, start))
        if (start < entry).any():
            logs -= integrate(lambda z: study.log_survival(z, start, entry))
    else:
        logs = integrate(study.log_responses)
    weights = subjects.weight.to_numpy() if "weights" in plan.options else np.ones(len(subjects))
    return logs @ _scaled(plan, weights)
