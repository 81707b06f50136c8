"""Seeded models with a dispersion formula, whose likelihoods often have several maxima."""

import numpy as np
import pandas as pd

import jointmix as jm
from tests.two_maxima import Case


def _levels(rng):
    """Each level has a line and an SD of its own, but the model gives them one line."""
    n_levels = rng.integers(2, 5)
    level = np.repeat(np.arange(n_levels), rng.integers(8, 25, n_levels))
    x = rng.normal(size=len(level))
    intercepts, slopes, log_sds = rng.normal(0, [[2.0], [1.0], [0.7]], (3, n_levels))
    y = rng.normal(intercepts[level] + slopes[level] * x, 0.5 * np.exp(log_sds[level]))
    return pd.DataFrame({"level": level, "x": x, "y": y})


def levels(rng):
    return {"formula": "y ~ x", "data": _levels(rng), "dispersion": "~ C(level)"}


def levels_in_groups(rng):
    table = _levels(rng)
    table["g"] = rng.integers(8, size=len(table))
    table["y"] += rng.normal(0, 0.7, 8)[table.g]
    return {"formula": "y ~ x + (1 | g)", "data": table, "dispersion": "~ C(level)"}


def trend(rng):
    """A curve is fitted by a line, which can follow either end of it."""
    x = rng.uniform(-1, 1, 40)
    y = rng.normal(3 * x**2, 0.3 * np.exp(rng.normal(0, 0.5) * x))
    return {"formula": "y ~ x", "data": pd.DataFrame({"x": x, "y": y}), "dispersion": "~ x"}


def location_scale(rng):
    """A few groups are far off, or have slopes of their own, which either kind of effect can explain."""
    n_groups = rng.integers(8, 25)
    group = np.repeat(np.arange(n_groups), rng.integers(2, 7, n_groups))
    x = rng.normal(size=len(group))
    odd = rng.random(n_groups) < 0.25
    mean = rng.normal(0, 0.2 + 4 * odd)[group] + (rng.normal(0, 2) * odd)[group] * x
    y = rng.normal(mean, np.exp(rng.normal(-0.5, 0.5, n_groups))[group])
    table = pd.DataFrame({"g": group, "x": x, "y": y})
    return {"formula": "y ~ x + (1 | g)", "data": table, "dispersion": "~ 1 + (1 | g)"}


KINDS = {kind.__name__: kind for kind in (levels, levels_in_groups, trend, location_scale)}


def case(kind, seed):
    return Case(jm.glmm, KINDS[kind](np.random.default_rng([seed, *kind.encode()])))
