"""The model's survival curve, with the random effects integrated out, beside the Kaplan-Meier curve."""

import numpy as np
import pandas as pd

from jointmix.arrays import Array, group_sums
from jointmix.inference.estimates import critical_value
from jointmix.inference.training import Training
from jointmix.integration.rules import sobol
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.course import Spells
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.survival import NO_EVENT

_STEPS, _POINTS, _MOST_SUBJECTS = 40, 128, 2_000


def product_limit(
    entry: Array, exit: Array, happened: Array, weights: Array, confidence: float = 0.95
) -> pd.DataFrame:
    """The Kaplan-Meier curve at each event time, with Greenwood's interval on the log-log scale."""
    times, place = np.unique(exit[happened], return_inverse=True)
    events = group_sums(weights[happened], place, len(times))

    def before(values: Array) -> Array:
        return np.cumsum(group_sums(weights, np.searchsorted(times, values, "right"), len(times) + 1))[:-1]

    at_risk = np.maximum(before(np.minimum(entry, np.nextafter(exit, -np.inf))) - before(exit), events)
    survival = np.cumprod(1 - events / at_risk)
    with np.errstate(all="ignore"):
        stretch = np.exp(
            critical_value(confidence)
            * np.sqrt(np.cumsum(events / at_risk / (at_risk - events)))
            / -np.log(survival)
        )
        return pd.DataFrame(
            {
                "time": times,
                "survival": survival,
                "ci_low": survival**stretch,
                "ci_high": survival ** (1 / stretch),
            }
        )


def _outcomes(cohort: Cohort) -> tuple[Array, ...]:
    """By at-risk row."""
    outcomes, episodes = cohort.outcomes, cohort.episodes
    stop, happened = np.array(episodes.columns["stop"]), np.zeros(len(episodes), dtype=bool)
    last = episodes.bounds[1:] - 1
    stop[last], happened[last] = outcomes.placed(), outcomes.cause != NO_EVENT
    return episodes.time, stop, happened, cohort.weights[episodes.subject]


def _expected(model: JointModel, natural: Array, grid: Array, share: float, cohort: Cohort) -> Array:
    """For each step of the grid: the weight at risk at its start, and how much of that should survive it."""
    cohort = cohort.take(np.arange(0, len(cohort.ids), int(np.ceil(1 / share))))
    spells, factor = model.observed_spells(cohort, model.from_origin), model.effects.factor(natural)
    rule, edges = (
        sobol(len(factor), _POINTS * (1 + len(factor) // 4), (0,)),
        np.maximum(grid, spells.start[:, None]),
    )
    course = model.course(cohort, Spells.surviving(spells.subject, spells.start, edges[:, -1]), 0, natural)
    effects = np.broadcast_to(rule.nodes @ factor.T, (len(edges), *rule.nodes.shape))
    survival = np.exp(
        rule.log_weights
        - course.cumulative_hazards(natural, spells.subject, edges, effects).sum(axis=0).cumsum(axis=1)
    ).sum(axis=2)
    steps = survival / np.maximum(np.column_stack([np.ones(len(edges)), survival[:, :-1]]), 1e-300)
    at_risk = cohort.weights[:, None] * (
        (cohort.outcomes.entry[:, None] <= grid[:-1]) & (cohort.outcomes.placed()[:, None] > grid[:-1])
    )
    return np.array([at_risk.sum(axis=0), (at_risk * steps).sum(axis=0)])


def survival_curves(training: Training, model: JointModel) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fitted curve on a grid, and the Kaplan-Meier curve.

    Both follow those who are at risk at each time.
    """
    entry, exit, happened, weights = map(np.concatenate, zip(*training.study.run(_outcomes), strict=True))
    observed = product_limit(entry, exit, happened, weights / training.design_effect)
    grid = model.origin + (model.last_exit - model.origin) * np.linspace(0, 1, _STEPS + 1) ** 1.5
    share = min(1.0, _MOST_SUBJECTS / training.estimates.counts["subjects"])
    at_risk, surviving = np.sum(
        training.study.run(_expected, model, training.estimates.natural, grid, share), axis=0
    )
    fitted = np.cumprod(np.append(1, np.divide(surviving, at_risk, out=np.ones(_STEPS), where=at_risk > 0)))
    return pd.DataFrame({"time": grid, "fitted": fitted}), observed


def survival_table(fitted: pd.DataFrame, observed: pd.DataFrame) -> pd.DataFrame:
    latest = np.searchsorted(observed.time, fitted.time, "right")
    names = {"kaplan_meier": "survival", "ci_low": "ci_low", "ci_high": "ci_high"}
    return fitted.assign(**{new: np.append(1, observed[old])[latest] for new, old in names.items()})
