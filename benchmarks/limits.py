"""python -m benchmarks.limits [NAME ...]: each size of docs/limits.md at its limit, within 8 GB.

Each case has a process of its own, and takes up to a few minutes. Linux only.
"""

import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pandas as pd

import jointmix as jm
from tests import simulated

MEMORY = 8 * 10**9
PLAIN_MARKER, PLAIN_EVENT = "y1 ~ time + (1 | id)", "Surv(exit, status) ~ 1"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def glmm(formula, data, family="gaussian", **options):
    return jm.glmm(formula, data, family, threads=1, progress=False, **options)


def joint(markers, event, data, **options):
    return jm.joint(markers, event, data, "time", threads=1, progress=False, **options)


def with_covariates(data, count, by=None):
    """The table with normal covariates, constant within `by`; and their sum as formula text."""
    names = [f"v{k}" for k in range(count)]
    owner = np.arange(len(data)) if by is None else pd.factorize(data[by])[0]
    values = np.random.default_rng(1).standard_normal((owner.max() + 1, count))[owner]
    return data.join(pd.DataFrame(values, columns=names)), " + ".join(names)


def continuous(n, size):
    data = simulated.groups(n, size, sds=(1.0, 0.0))
    return data.assign(y=data.eta + np.random.default_rng(2).standard_normal(len(data)))


def many_events(n):
    return simulated.cohort(n, level=-2.0, visits=5)


def with_slopes(n, size, count):
    """Groups whose covariates all have random slopes."""
    data, terms = with_covariates(continuous(n, size), count)
    slopes = 0.5 * np.random.default_rng(3).standard_normal((n, count))[data.g]
    data["y"] += (data.filter(regex="^v").to_numpy() * slopes).sum(axis=1)
    return data, terms


@case
def columns_gaussian():
    data, terms = with_covariates(continuous(500, 6), 999)
    return glmm(f"y ~ {terms} + (1 | g)", data)


@case
def columns_binary():
    data, terms = with_covariates(simulated.groups(100, 60), 999)
    return glmm(f"y ~ {terms} + (1 | g)", data, "binomial")


@case
def columns_of_a_power():
    data, terms = with_covariates(continuous(500, 6), 9)
    return glmm(f"y ~ ({terms})^9 + (1 | g)", data)


@case
def columns_of_a_marker():
    data, terms = with_covariates(simulated.cohort(200, level=-4.5, visits=30), 49, by="id")
    return joint(f"y1 ~ poly(time, 9) * ({terms}) + (1 | id)", PLAIN_EVENT, data, baseline="weibull")


@case
def columns_of_a_hazard():
    data, terms = with_covariates(many_events(2_500), 998, by="id")
    return joint(PLAIN_MARKER, f"{PLAIN_EVENT} + {terms}", data, baseline="weibull")


@case
def effects_gaussian():
    data, terms = with_slopes(150, 60, 39)
    return glmm(f"y ~ 1 + ({terms} | g)", data)


@case
def effects_binary():
    data, terms = with_slopes(10, 200, 19)
    return glmm(f"I(y > 0) ~ 1 + ({terms} || g)", data, "binomial")


@case
def effects_joint():
    markers = [f"y{k + 1} ~ time + (time | id)" for k in range(20)]
    return joint(markers, PLAIN_EVENT, simulated.cohort(300, markers=20), baseline="weibull")


@case
def strata():
    data = many_events(3_000)
    return joint(PLAIN_MARKER, f"{PLAIN_EVENT} + strata(centre)", data.assign(centre=data.id % 200))


@case
def knots():
    data = many_events(1_000)
    events = data.exit[data.status == 1].unique()
    return joint(
        PLAIN_MARKER,
        PLAIN_EVENT,
        data,
        knots=np.quantile(events, np.arange(1, 201) / 201).tolist(),
        baseline="piecewise",
    )


@case
def categories():
    data = continuous(300, 6)
    return glmm("y ~ x + (1 | g)", data.assign(y=pd.qcut(data.y, 100, labels=False)), "ordinal")


@case
def degrees():
    data = continuous(300, 6)
    uniform = np.random.default_rng(4).random((3, len(data)))
    data = data.assign(a=uniform[0], b=uniform[1], c=uniform[2])
    return glmm("y ~ ns(a, 100) + bs(b, 100) + poly(c, 100) + (1 | g)", data)


@case
def nodes_in_a_dimension():
    return glmm("y ~ t + (1 | g)", simulated.groups(50), "binomial", nodes=300)


@case
def nodes_of_a_grid():
    data, terms = with_slopes(6, 12, 2)
    return glmm(f"I(y > 0) ~ 1 + ({terms} || g)", data, "binomial", nodes=125)


@case
def nodes_of_a_sample():
    data = simulated.groups(16)
    return glmm("y ~ 1 + (1 | g)", data, "binomial", integration="qmc", nodes=2_000_000)


@case
def cells():
    fit = glmm("y ~ t + x + (1 | g)", simulated.groups(100), "binomial")
    fit.marginal_means({"t": np.linspace(-1, 1, 2_000)})
    return fit


def predicting(kind, n_subjects, n_times, **options):
    data = simulated.cohort(300, other_cause=0.05)
    events = {name: f"Surv(exit, status == {code}) ~ x" for code, name in enumerate(["death", "other"], 1)}
    fit = joint(simulated.MARKER, events, data, baseline="weibull")
    new = simulated.cohort(n_subjects, seed=1).query("time == 0")
    getattr(fit, f"predict_{kind}")(new, 0, np.linspace(0.1, 10, n_times), threads=1, **options)
    return fit


@case
def times_of_a_risk():
    return predicting("risk", 1, 10_000)


@case
def times_of_a_hazard():
    return predicting("hazard", 1, 10_000)


@case
def predicted_rows():
    return predicting("marker", 1_000, 10_000, interval=None)


def measure(name):
    """Its processor seconds, with any compiling; its peak gigabytes; and how it ended."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    warnings.simplefilter("ignore", jm.FitWarning)
    began = time.process_time()
    try:
        outcome = "converged" if CASES[name]().converged else "DID NOT CONVERGE"
    except (MemoryError, jm.DataError, jm.FormulaError, jm.FitError) as error:
        outcome = f"FAILED: {error!r}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{time.process_time() - began:.0f} s | {peak:.1f} GB | {outcome}"


def main():
    print("| Case | Time | Peak memory | Outcome |\n|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                cells = process.submit(measure, name).result()
            except BrokenProcessPool:
                cells = " | | FAILED: the process ended"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
