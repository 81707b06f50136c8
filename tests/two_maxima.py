"""Data whose likelihood tends to have several maxima, and an exact scan that shares no code with jointmix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

import jointmix as jm


class Case(NamedTuple):
    function: Callable
    arguments: dict


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def between_and_within(rng, n_groups=None):
    """x varies mostly between groups, and acts differently within them. `eta` has no noise."""
    n_groups = n_groups or int(log_uniform(rng, 10, 150))
    sizes = rng.integers(1, 10, n_groups) if rng.random() < 0.5 else np.full(n_groups, rng.integers(3, 9))
    g = np.repeat(np.arange(n_groups), sizes)
    between, within = rng.normal(size=n_groups)[g], rng.normal(0, log_uniform(rng, 0.08, 0.5), len(g))
    effects = rng.normal(0, log_uniform(rng, 0.02, 0.3), n_groups)[g]
    eta = between + rng.choice([0, 0, -1, 3]) * within + effects
    return pd.DataFrame({"g": g, "x": between + within, "eta": eta})


def odd_subject(rng, n_groups=None):
    """Groups see x over very different ranges, and one that sees little of it has a steep slope."""
    n_groups = n_groups or int(rng.integers(15, 50))
    g = np.repeat(np.arange(n_groups), rng.integers(5, 10))
    reach = np.resize([0, 1, 3, 10, 30, 60.0], n_groups) / 60
    x = reach[g] * rng.uniform(0.5, 1.5, len(g))
    odd = rng.integers(1, 4)
    steep = rng.choice([-1, 1]) * log_uniform(rng, 1, 6) * (x / reach[odd] - 1) + rng.normal(0, 0.7)
    slopes = rng.normal(0, rng.choice([0, 0, 0.3]), n_groups)
    eta = rng.normal(0, 0.35, n_groups)[g] + slopes[g] * x + (g == odd) * steep
    return pd.DataFrame({"g": g, "x": x, "eta": eta})


def _either(rng):
    """A design, its random term, and a noise at which the two maxima are about as high."""
    if rng.random() < 0.5:
        return between_and_within(rng), "(1 | g)", log_uniform(rng, 0.04, 0.3)
    return odd_subject(rng), "(x | g)", 0.25


def _glmm(data, y, term, family):
    return Case(
        jm.glmm, {"formula": f"y ~ x + {term}", "data": data.assign(y=y), "family": family, "reml": False}
    )


def _intercept(rng):
    data = between_and_within(rng)
    return _glmm(data, rng.normal(data.eta, log_uniform(rng, 0.04, 0.3)), "(1 | g)", "gaussian")


def _slope(rng):
    data, noise = (odd_subject(rng), 0.25) if rng.random() < 0.8 else (between_and_within(rng), 0.1)
    return _glmm(data, rng.normal(data.eta, noise), "(x | g)", "gaussian")


def _gamma(rng):
    data, term, noise = _either(rng)
    return _glmm(data, rng.gamma(noise**-2, np.exp(data.eta) * noise**2), term, "gamma")


def _poisson(rng):
    data, term, noise = _either(rng)
    return _glmm(data, rng.poisson(np.exp(data.eta) / noise**2), term, "poisson")


def _binomial(rng):
    data, term, noise = _either(rng)
    trials = int(6 / noise**2)
    data = data.assign(n=trials, y=rng.binomial(trials, special.expit(data.eta)))
    return Case(jm.glmm, {"formula": f"cbind(y, n - y) ~ x + {term}", "data": data, "family": "binomial"})


def _with_another_factor(rng, levels):
    data, term, noise = _either(rng)
    data = data.assign(other=levels(data))
    effects = rng.normal(0, noise * log_uniform(rng, 0.3, 5), data.other.max() + 1)
    return _glmm(data, rng.normal(data.eta + effects[data.other], noise), f"{term} + (1 | other)", "gaussian")


def _nested(rng):
    """The other factor is outside the groups, or inside them."""
    outside = rng.random() < 0.5
    return _with_another_factor(
        rng, lambda data: data.g // 3 if outside else 5 * data.g + data.groupby("g").cumcount() // 2
    )


def _crossed(rng):
    return _with_another_factor(rng, lambda data: rng.integers(0, 8, len(data)))


def _joint(rng):
    data, term, noise = _either(rng)
    level = data.groupby("g").eta.mean().to_numpy()
    death = 1 + rng.exponential(np.exp(-0.5 * level))
    data = data.assign(
        y=rng.normal(data.eta, noise),
        t=data.groupby("g").cumcount() / 10,
        exit=np.minimum(death, 3)[data.g],
        died=(death < 3)[data.g],
    )
    marker = f"y ~ x + {term}".replace("x", "carry(x)")
    model = {"markers": marker, "event": "Surv(exit, died) ~ 1", "time": "t", "baseline": "gompertz"}
    return Case(jm.joint, model | {"data": data})


KINDS = {
    "intercept": _intercept,
    "slope": _slope,
    "gamma": _gamma,
    "poisson": _poisson,
    "binomial": _binomial,
    "nested": _nested,
    "crossed": _crossed,
    "joint": _joint,
}


def case(kind, seed):
    return KINDS[kind](np.random.default_rng(seed))


def scan(data):
    """The heights of the maxima of y ~ x + (1 | g), highest first, along the variance ratio."""
    columns = np.column_stack([np.ones(len(data)), data.x, data.y])
    sizes = data.groupby("g").size().to_numpy()
    means = pd.DataFrame(columns).groupby(data.g.to_numpy()).mean().to_numpy()
    centred = columns - means[data.g]
    within = centred.T @ centred

    def height(log_ratio):
        spread = 1 + np.exp(np.atleast_1d(log_ratio))[:, None] * sizes
        products = within + np.einsum("kg,gi,gj->kij", sizes / spread, means, means)
        squares = np.linalg.cholesky(products)[:, -1, -1] ** 2
        return -(len(data) * (np.log(2 * np.pi * squares / len(data)) + 1) + np.log(spread).sum(axis=1)) / 2

    grid = np.linspace(-14, 16, 301)
    heights = np.concatenate([[-np.inf], height(grid), [-np.inf]])
    peaks = grid[(heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])]
    tops = [
        optimize.minimize_scalar(lambda at: -height(at)[0], bounds=(peak - 0.1, peak + 0.1), method="bounded")
        for peak in peaks
    ]
    return sorted((-top.fun for top in tops), reverse=True)
