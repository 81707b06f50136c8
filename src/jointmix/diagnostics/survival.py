"""The model's survival curve, with the random effects integrated out, beside the Kaplan-Meier curve."""

from functools import partial

import numpy as np
import pandas as pd

from jointmix.arrays import Array, group_sums
from jointmix.errors import FormulaError
from jointmix.inference.freedom import critical_value
from jointmix.inference.training import Training
from jointmix.integration.rules import gauss_hermite, sobol
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.episodes import NO_EVENT, joins
from jointmix.models.events.spells import course_of, observed_spells
from jointmix.models.model import Model
from jointmix.prediction.inspections import placed_events

_STEPS = 40
_POINTS = 128
_MOST_SUBJECTS = 4_000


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


def _outcomes(cohort: Cohort, placed: Array) -> tuple[Array, ...]:
    """By at-risk row."""
    outcomes, episodes = cohort.outcomes, cohort.episodes
    stop = np.array(episodes.columns["stop"])
    happened = np.zeros(len(episodes), dtype=bool)
    last = episodes.bounds[1:] - 1
    stop[last] = placed
    happened[last] = outcomes.cause != NO_EVENT
    return episodes.time, stop, happened, cohort.weights[episodes.subject]


def _survival(model: Model, natural: Array, grid: Array, cohort: Cohort) -> Array:
    """For each subject and time of the grid."""
    spells = observed_spells(model, cohort, model.spec.from_origin)
    factor = model.effects.factor(natural)
    rule = sobol(len(factor), _POINTS * (1 + len(factor) // 4), (0,)) if len(factor) else gauss_hermite(())
    edges = np.column_stack([spells.start, np.maximum(grid, spells.start[:, None])])
    course = course_of(
        model, cohort, Spells.surviving(spells.subject, spells.start, edges[:, -1]), 0, natural
    )
    effects = np.broadcast_to(rule.nodes @ factor.T, (len(edges), *rule.nodes.shape))
    hazards = course.cumulative_hazards(natural, spells.subject, edges, effects).sum(axis=0).cumsum(axis=1)
    return np.asarray(np.exp(rule.log_weights - hazards).sum(axis=2))


def _falls(model: Model, natural: Array, grid: Array, cohort: Cohort) -> Array:
    """For each subject and step of the grid, the chance of an event in it, given survival to its start."""
    by_class = [_survival(one, natural, grid, own) for one, own in model.by_class(cohort)]
    survival = by_class[0]
    if model.classes:
        survival = np.einsum(
            "jk,kjt->jt", model.classes.priors(model.classes.design(cohort), natural), by_class
        )
    return np.asarray(1 - survival[:, 1:] / np.maximum(survival[:, :-1], 1e-300))


def _expected(
    model: Model, natural: Array, grid: Array, share: float, cohort: Cohort, placed: Array
) -> Array:
    """By step, sums over those at risk: exposure, a rough risk, and in a sample that and the true one."""
    entry, *_ = cohort.outcomes
    everyone = np.arange(len(cohort.ids))
    at_risk = cohort.weights[:, None] * ((entry[:, None] <= grid[:-1]) & (placed[:, None] > grid[:-1]))
    subject, stop, start = joins(cohort.episodes)
    subject, stop, start = (part[start > stop] for part in (subject, stop, start))
    away = np.diff(np.clip(grid, stop[:, None], start[:, None])) / np.diff(grid)
    exposure = at_risk * (1 - group_sums(away, subject, len(entry)))
    rough = exposure
    if share < 1:
        edges = np.column_stack([entry, np.full(len(entry), grid[-1])])
        course = course_of(model, cohort, Spells.surviving(everyone, *edges.T), 0, natural)
        zero = np.zeros((len(entry), 1, len(model.effects.names)))
        total = course.cumulative_hazards(natural, everyone, edges, zero).sum(axis=0)[:, 0]
        rough = exposure * -np.expm1(-total * np.diff(grid).mean() / np.maximum(np.diff(edges), 1e-300))
    sample = np.random.default_rng(0).permutation(everyone)[: int(np.ceil(share * len(entry)))]
    falls = at_risk[sample] * _falls(model, natural, grid, cohort.take(sample))
    return np.array([part.sum(axis=0) for part in (exposure, rough, rough[sample], falls)])


def survival_curves(training: Training, model: Model) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fitted curve on a grid, and the Kaplan-Meier curve.

    Both follow those who are at risk at each time.
    """
    if model.spec.has_history:
        raise FormulaError(
            "A fitted survival curve is not offered with `recurrent` or `state`. Use `predict_states`."
        )
    pool, chunks = training.study.pool, training.study.chunks
    placed = pool.keep(partial(placed_events, model, training.estimates.natural), chunks)
    by_chunk = pool.run(_outcomes, chunks, placed)
    entry, exit, happened, weights = map(np.concatenate, zip(*by_chunk, strict=True))
    observed = product_limit(entry, exit, happened, weights / training.study.design_effect)
    first = max(model.origin, float(entry.min()))
    grid = first + (model.last_exit - first) * np.linspace(0, 1, _STEPS + 1) ** 1.5
    share = min(1.0, _MOST_SUBJECTS / training.estimates.counts["subjects"])
    exposure, rough, sampled, falls = np.sum(
        pool.run(partial(_expected, model, training.estimates.natural, grid, share), chunks, placed), axis=0
    )
    # The sample tells only how the risk compares with the rough one, which is known for everyone.
    rates = np.divide(falls * rough, sampled * exposure, out=np.zeros(_STEPS), where=sampled * exposure > 0)
    fitted = np.cumprod(np.append(1, np.maximum(1 - rates, 0)))
    return pd.DataFrame({"time": grid, "fitted": fitted}), observed


def survival_table(fitted: pd.DataFrame, observed: pd.DataFrame) -> pd.DataFrame:
    latest = np.searchsorted(observed.time, fitted.time, "right")
    names = {"kaplan_meier": "survival", "ci_low": "ci_low", "ci_high": "ci_high"}
    return fitted.assign(**{new: np.append(1, observed[old])[latest] for new, old in names.items()})
