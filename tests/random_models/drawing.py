"""From a plan to its tables. Nothing here uses jointmix."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests import brute
from tests.random_models.hazards import Moment
from tests.random_models.plan import SPAN

# The hazard is taken as constant in each cell. The short first cells follow a Weibull's start.
_EDGES = np.concatenate([[0], np.geomspace(1e-9, 0.02, 50)[:-1], np.linspace(0.02, 1, 250)])
_JITTER = 0.35
#: One subject in this many enters at zero, which is then the origin.
_EARLY = 5


@dataclass
class Tables:
    data: pd.DataFrame
    event_data: pd.DataFrame | None = None

    def __iter__(self):
        return (table for table in (self.data, self.event_data) if table is not None)

    def map(self, function):
        return Tables(*map(function, self))


class Subjects:
    """Everyone's covariates and planned visits."""

    def __init__(self, plan, rng):
        self.count = round(plan.n_subjects)
        shape = (self.count, plan.n_visits)
        self.constants = {"id": np.arange(self.count) + 1}
        for name, draw in plan.constants.items():
            self.constants[name] = draw(rng, self.count, self.constants)
        self.changing = {name: draw(rng, shape, self.constants) for name, draw in plan.changing.items()}
        late = self.constants["id"] % _EARLY > 0
        self.entry = plan.latest_entry * plan.clock * rng.random(self.count) * late
        place = np.arange(plan.n_visits) + rng.uniform(-_JITTER, _JITTER, shape)
        place[:, 0] = 0
        # The last visit is before the end of the study.
        spacing = (plan.span - self.entry) / (plan.n_visits - 1 + _JITTER)
        self.visits = self.entry[:, None] + spacing[:, None] * place
        #: When the second start/stop row begins.
        self.switch = self.entry + plan.clock * (plan.gap + rng.uniform(0.5, SPAN / 2, self.count))

    def rows(self):
        """A column for each covariate, with every planned visit."""
        rows = {name: np.repeat(values, self.visits.shape[1]) for name, values in self.constants.items()}
        return rows | {
            name: values.ravel() for name, values in (self.changing | {"time": self.visits}).items()
        }

    def columns_at(self, time):
        """A changing column keeps its last value, and its first also holds earlier."""
        columns = {name: values[:, None, None] for name, values in self.constants.items()}
        columns |= {"time": time, "switched": time > self.switch[:, None, None]}
        latest = (self.visits[:, 1:, None] < time).sum(axis=1)
        for name, values in self.changing.items():
            columns[name] = np.take_along_axis(values, latest, axis=1)[:, None]
        return columns


def _draw_effects(plan, truth, subjects, rows, rng):
    """For each effect, a value for each level of its group; and the truth, as far as there is one."""
    labels = plan.effects
    effects = {}
    for group in dict.fromkeys(group for _, group, _ in labels):
        keys = [key for key in labels if key[1] == group]
        sds = np.array([truth[f"sd({labels[key]})"] for key in keys])
        unit_sds = {f"sd({labels[key]})": 1.0 for key in keys}
        correlations = brute.covariance(truth | unit_sds, [labels[key] for key in keys])
        drawn = rng.standard_normal((rows[group].max(), len(keys))) @ np.linalg.cholesky(correlations).T
        effects |= dict(zip(keys, (drawn * sds).T, strict=True))
    for distort in plan.distortions:
        distort(rng, subjects.constants, effects)
    return effects, truth | (_moments(labels, truth, effects) if plan.distortions else {})


def _moments(labels, truth, effects):
    """The normal distribution that is nearest to the effects as they were drawn."""
    sds = {key: np.sqrt(np.mean(values**2)) for key, values in effects.items()}
    moments = {f"sd({labels[key]})": sd for key, sd in sds.items()}
    pairs = {f"cor({labels[a]}, {labels[b]})": (a, b) for a, b in itertools.combinations(labels, 2)}
    # Some sample correlations beside some zeros need not make a covariance matrix.
    if pairs.keys() <= truth.keys():
        moments |= {
            name: np.mean(effects[a] * effects[b]) / (sds[a] * sds[b]) for name, (a, b) in pairs.items()
        }
    return moments


def _cumulative_hazards(plan, truth, subjects, effects):
    """An array (causes, subjects, edges)."""
    edges = _EDGES * plan.span
    middles = np.broadcast_to((edges[1:] + edges[:-1]) / 2, (subjects.count, len(edges) - 1))
    own = {key: values[subjects.constants[key[1]] - 1, None, None] for key, values in effects.items()}
    moment = Moment(plan, truth, own, subjects.columns_at, middles[:, None])
    switch = subjects.switch[:, None]
    at_risk = (middles < switch - plan.gap * plan.clock) | (middles >= switch)
    if plan.options.get("delayed_entry") == "conditional":
        at_risk &= middles > subjects.entry[:, None]
    hazards = np.array([np.exp(moment.log_hazard(cause))[:, 0] * at_risk for cause in plan.causes])
    return np.pad(np.cumsum(hazards * np.diff(edges), axis=2), ((0, 0), (0, 0), (1, 0)))


def _next_time(plan, total, now, rng):
    """Of one subject's cause; infinite where the study ends first."""
    edges = _EDGES * plan.span
    return np.interp(np.interp(now, edges, total) + rng.exponential(), total, edges, right=np.inf)


def _ends(plan, subjects, rng):
    """Follow-up ends at a visit, so that an inspection can have seen any earlier event."""
    last = np.minimum(rng.integers(1, 3 * plan.n_visits, subjects.count), plan.n_visits - 1)
    return subjects.visits[np.arange(subjects.count), last]


def _histories(plan, subjects, totals, rng):
    """Start/stop rows, each up to the next event."""
    rows = []
    for subject, end in enumerate(_ends(plan, subjects, rng)):
        now, state = subjects.entry[subject], "well"
        while state and now < end:
            possible = [pair for pair in zip(plan.causes, totals, strict=True) if pair[0].leaves == state]
            times = [_next_time(plan, total[subject], now, rng) for _, total in possible]
            cause = possible[np.argmin(times)][0]
            rows.append((subject + 1, now, min(*times, end), cause.code * (min(times) < end), state))
            now, state = min(times), cause.enters
    return pd.DataFrame(rows, columns=["id", "entry", "exit", "status", "during"])


def _outcomes(plan, subjects, totals, rng):
    """A row a subject."""
    everyone = np.arange(subjects.count)
    times = np.array([[_next_time(plan, total, 0.0, rng) for total in own] for own in totals])
    end = _ends(plan, subjects, rng)
    exit = np.minimum(times.min(axis=0), end)
    codes = np.array([cause.code for cause in plan.causes])
    status = np.where(exit < end, codes[times.argmin(axis=0)], 0)
    outcomes = pd.DataFrame({"id": everyone + 1, "entry": subjects.entry, "exit": exit, "status": status})
    if plan.inspected:
        following = (subjects.visits < exit[:, None]).sum(axis=1)
        hidden = (status > 0) & (rng.random(subjects.count) < plan.inspected)
        outcomes["left"] = np.where(hidden, subjects.visits[everyone, following - 1], exit)
        right = np.where(hidden, subjects.visits[everyone, following], exit)
        outcomes["right"] = np.where(status > 0, right, np.nan)
    return outcomes


def _start_stop(plan, subjects, events):
    switch = subjects.switch[events.id - 1]
    pause = switch - plan.gap * plan.clock
    goes_on = events.exit > switch
    first = events.assign(
        exit=np.minimum(events.exit, pause), status=events.status.mask(goes_on, 0), switched=0
    )
    return pd.concat([first, events.assign(entry=switch, switched=1)[goes_on]], ignore_index=True)


def draw_tables(plan, rng):
    """The tables, and the true parameters."""
    subjects = Subjects(plan, rng)
    rows = subjects.rows()
    effects, truth = _draw_effects(plan, plan.truth, subjects, rows, rng)
    by_row = {key: values[rows[key[1]] - 1] for key, values in effects.items()}
    data = pd.DataFrame(rows | {one.name: one.draw(truth, rows, by_row, rng) for one in plan.responses})
    if not plan.joint:
        return Tables(data), truth
    totals = _cumulative_hazards(plan, truth, subjects, effects)
    outcomes = (_histories if plan.has_history else _outcomes)(plan, subjects, totals, rng)
    constants = {name: values[outcomes.id - 1] for name, values in subjects.constants.items()}
    events = outcomes.assign(**constants)[outcomes.exit > outcomes.entry]
    if plan.start_stop:
        events = _start_stop(plan, subjects, events)
    data = data[data.time <= data.id.map(events.groupby("id").exit.max())]
    if plan.two_tables or plan.start_stop or plan.has_history:
        return Tables(data.reset_index(drop=True), events.reset_index(drop=True)), truth
    return Tables(data.merge(outcomes, on="id")), truth
