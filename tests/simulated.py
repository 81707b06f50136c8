"""Simulated studies for tests and benchmarks. Nothing here uses jointmix."""

import itertools

import numpy as np
import pandas as pd
from scipy import special

MARKER = "y1 ~ time + x + (time | id)"
EVENT = "Surv(exit, status == 1) ~ x + value(y1)"
#: The values that `cohort` uses by default.
TRUTH = {"y1: Intercept": 0.5, "y1: time": 0.15, "y1: x": 0.3, "event: x": 0.4, "event: value(y1)": 0.7}


def cohort(
    n,
    seed=0,
    *,
    markers=1,
    association=0.7,
    shape=1.3,
    level=-3.6,
    sds=(1.0, 0.25),
    noise=0.5,
    visits=10,
    latest_entry=0.0,
    other_cause=0.0,
):
    """Markers y1, y2, ... linear in time, a binary `flag`, a `count`, and a Weibull hazard over ten years.

    The hazard follows the mean of the markers. Subjects who die before their entry are not in the table.
    `left` and `right` bracket the event between yearly inspections.
    """
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, n)
    shared = rng.standard_normal((n, 1, 1))
    z = 0.3**0.5 * shared + 0.7**0.5 * rng.standard_normal((n, markers, 2))
    intercepts, slopes = 0.5 + 0.3 * x[:, None] + sds[0] * z[:, :, 0], 0.15 + sds[1] * z[:, :, 1]
    # On the clock u = t^shape the baseline is constant, so the midpoint rule is accurate.
    edges = np.linspace(0, 10**shape, 401)
    scale, trend = np.exp(level + 0.4 * x + association * intercepts.mean(1)), association * slopes.mean(1)
    remaining, death = rng.exponential(size=n), np.full(n, np.inf)
    for low, high in itertools.pairwise(edges):
        rate = scale * np.exp(trend * ((low + high) / 2) ** (1 / shape))
        now = (remaining > 0) & (remaining <= rate * (high - low))
        death[now] = (low + remaining[now] / rate[now]) ** (1 / shape)
        remaining -= rate * (high - low)
    entry = latest_entry * rng.random(n) * (np.arange(n) % 10 > 0)
    other = rng.exponential(size=n) / other_cause if other_cause else np.full(n, np.inf)
    times = np.column_stack([np.minimum(entry + rng.uniform(2, 25, n), 10), death, other])
    exit, status = times.min(1), times.argmin(1)
    when = (
        entry[:, None]
        + (np.arange(visits) + np.where(np.arange(visits) > 0, rng.uniform(-0.3, 0.3, (n, visits)), 0))
        * 10
        / visits
    )
    who, visit = np.nonzero(when < exit[:, None])
    time = when[who, visit]
    table = {
        "id": who + 1,
        "time": time,
        "x": x[who],
        "entry": entry[who],
        "exit": exit[who],
        "status": status[who],
    }
    table["left"] = np.where(status > 0, np.maximum(np.floor(exit), entry), exit)[who]
    table["right"] = np.where(status > 0, np.floor(exit) + 1, np.nan)[who]
    for k in range(markers):
        table[f"y{k + 1}"] = (
            intercepts[who, k] + slopes[who, k] * time + noise * rng.standard_normal(len(who))
        )
    frailty = 0.6 * shared[:, 0, 0] + 0.8 * rng.standard_normal(n)
    table["flag"] = (rng.random(len(who)) < special.expit(-0.3 + 0.1 * time + 1.2 * frailty[who])) * 1
    table["count"] = rng.poisson(np.exp(0.5 + 0.05 * time + 0.5 * frailty[who]))
    return pd.DataFrame(table)


def variable_cohort(n, seed=0, *, spread=0.4, slope_sd=0.2, visits=10):
    """A marker y1 whose noise differs by subject. Its log SD has the SD `spread`, and raises the hazard."""
    rng = np.random.default_rng(seed)
    correlation = np.array([[1, 0.2, 0.3], [0.2, 1, 0.1], [0.3, 0.1, 1]])
    b = rng.multivariate_normal(np.zeros(3), correlation, n) * [1.0, slope_sd, spread]
    x = rng.integers(0, 2, n)
    intercept = 0.5 + 0.3 * x + b[:, 0]
    slope = 0.15 + b[:, 1]
    log_sd = -0.7 + b[:, 2]
    # The log hazard is a line in time, so its integral can be inverted.
    rate = np.exp(-2.8 + 0.4 * x + 0.6 * intercept + log_sd)
    with np.errstate(divide="ignore"):
        death = np.log1p(np.maximum(0.6 * slope * rng.exponential(size=n) / rate, -1)) / (0.6 * slope)
    exit = np.minimum(death, 10)
    when = np.arange(visits) * 10 / visits
    who, visit = np.nonzero(when < exit[:, None])
    time = when[visit]
    y = intercept[who] + slope[who] * time + np.exp(log_sd[who]) * rng.standard_normal(len(who))
    columns = {
        "id": who,
        "time": time,
        "x": x[who],
        "y1": y,
        "exit": exit[who],
        "status": (death < 10)[who] * 1,
    }
    return pd.DataFrame(columns)


def groups(n, size=8, seed=0, *, sds=(1.0, 0.5), correlation=0.3):
    """Groups `g` with a predictor `eta` that has a random intercept and slope in `t`, and a binary `y`."""
    rng = np.random.default_rng(seed)
    g, t = np.repeat(np.arange(n), size), np.tile(np.linspace(-1, 1, size), n)
    x = rng.standard_normal(len(g))
    first, second = rng.standard_normal((2, n))
    eta = -0.3 + 0.5 * t + 0.4 * x + sds[0] * first[g]
    eta += sds[1] * (correlation * first + (1 - correlation**2) ** 0.5 * second)[g] * t
    return pd.DataFrame({"g": g, "t": t, "x": x, "eta": eta, "y": (rng.logistic(size=len(g)) < eta) * 1})


def in_centres(
    n, n_centres, seed=0, *, marker_sd=0.4, frailty_sd=0.5, association=0.7, level=-3.6, **options
):
    """A `cohort` for each centre. `arm` is a covariate of the centres, with no effect."""
    rng = np.random.default_rng([seed, n_centres])
    parts = []
    for centre in range(n_centres):
        shift, frailty = rng.normal(size=2) * [marker_sd, frailty_sd]
        own_level = level + association * shift + frailty
        own = cohort(n // n_centres, [seed, centre], association=association, level=own_level, **options)
        parts.append(
            own.assign(id=own.id * n_centres + centre, y1=own.y1 + shift, centre=centre, arm=centre % 2)
        )
    return pd.concat(parts, ignore_index=True)
