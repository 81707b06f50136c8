"""Likelihoods by plain dense grids, written from the formulas. Nothing here uses jointmix."""

import itertools

import numpy as np
from scipy import special, stats


def covariance(params, names):
    sds = np.array([params[f"sd({name})"] for name in names])
    upper = np.array([[params.get(f"cor({one}, {other})", 0.0) for other in names] for one in names])
    return (upper + upper.T + np.eye(len(names))) * np.outer(sds, sds)


def grid(cov, step=0.1, reach=7.0):
    """Effects on an even grid in standard coordinates, with the logs of their prior masses."""
    axis = np.arange(-reach, reach + step / 2, step)
    z = np.array(list(itertools.product(axis, repeat=len(cov))))
    z = z[(z**2).sum(axis=1) <= reach**2]
    variances, axes = np.linalg.eigh(cov)
    return z @ (axes * np.sqrt(np.abs(variances))).T, (stats.norm.logpdf(z) + np.log(step)).sum(axis=1)


def time_nodes(start, stop, cuts=(), count=24):
    """Gauss-Legendre on each piece. The fourth power smooths a Weibull's start."""
    ends = np.unique([start, stop, *(cut for cut in cuts if start < cut < stop)])
    x, w = special.roots_sh_legendre(count)
    return (ends[:-1, None] + np.diff(ends)[:, None] * x**4).ravel(), (
        np.diff(ends)[:, None] * 4 * x**3 * w
    ).ravel()


def weibull(params, t, prefix=""):
    shape = params[f"baseline: {prefix}shape"]
    return params[f"baseline: {prefix}Intercept"] + np.log(shape) + (shape - 1) * np.log(t)


def log_survival(log_hazards, start, stop, cuts=()):
    """Each of `log_hazards` maps times (m,) to an array (effects, m)."""
    t, w = time_nodes(start, stop, cuts)
    return -sum(np.exp(log_hazard(t)) @ w for log_hazard in log_hazards)


def glmm_terms(data, group, cov, log_density, step=0.1):
    """By group. `log_density(rows, b)` gives an array (effects, rows)."""
    b, log_mass = grid(cov, step)
    return np.array(
        [special.logsumexp(log_density(rows, b).sum(axis=1) + log_mass) for _, rows in data.groupby(group)]
    )


def slopes(function, params, errors):
    """Central differences of a function of the parameters, per standard error of each."""
    moved = [
        [function({**params, name: params[name] + sign * 0.01 * errors[name]}) for sign in (1, -1)]
        for name in params
    ]
    return np.array([(up - down) / 0.02 for up, down in moved])


def line(params, rows, b, t, name="y1"):
    """The marker `name ~ time + x + (time | id)`, with its effects in the first two columns of b."""
    fixed = params[f"{name}: Intercept"] + params[f"{name}: x"] * rows.x.iloc[0] + params[f"{name}: time"] * t
    return fixed + b[:, :1] + b[:, 1:2] * t


def line_density(params, rows, b, name="y1"):
    mean = line(params, rows, b, rows.time.to_numpy(), name)
    return stats.norm.logpdf(rows[name].to_numpy(), mean, params[f"dispersion: {name}: sd"]).sum(axis=1)
