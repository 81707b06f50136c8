"""The calibration slope, the integrated Brier score and the correction for optimism, against the truth.

`python -m benchmarks.validation [slope] [brier] [optimism] [speed]`; by default all four.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import jointmix as jm
from jointmix.prediction.metrics import Scored, Window
from tests import simulated

WINDOW = {"landmark": 0, "horizon": 1}
MEASURES = ["auc", "brier", "integrated_brier", "calibration_slope"]
#: Subjects, the SD of their log hazard, their median hazard, and the hazard of a competing event.
SETTINGS = [
    (60, 1, 0.4, 0),
    (60, 1.6, 0.4, 0),
    (150, 1, 0.1, 0),
    (150, 1.6, 1.2, 0),
    (150, 1, 0.4, 0.4),
    (1000, 1, 0.4, 0),
    (1000, 1, 0.4, 0.4),
]


def follow(rng, hazard, other=0.0, censored=True):
    """Times and statuses. Censoring lets 60% be followed to the horizon."""
    time = rng.exponential(1 / (hazard + other))
    status = np.where(rng.random(len(time)) * (hazard + other) < hazard, 1, 2)
    end = rng.uniform(0, 2.5, len(time)) if censored else np.full(len(time), 2.5)
    return np.minimum(time, end), np.where(time <= end, status, 0)


def covers(row, name, truth):
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return np.nan if np.isnan(low) else float(low <= truth <= high)


def likelihood_covers(x, time, status, truth):
    """The alternative: the weighted binomial likelihood, with the same kind of sandwich."""
    ones = np.ones(len(x))
    window = Window(Scored("", 0, 1, ones, x, time, status, ones, ones, ones > 0, ones), sampled=False)
    design, coefficients = np.column_stack([ones, x]), np.array([0, truth])
    for _ in range(50):
        hazard = np.exp(np.clip(design @ coefficients, -30, 3.4))
        risk = -np.expm1(-hazard)
        weights = window.inverse * hazard / risk
        information = (design.T * weights * hazard * np.exp(-hazard)) @ design
        moves = np.linalg.pinv(information) @ (design.T * weights * (window.case - risk))
        step = moves.sum(axis=1)
        coefficients = coefficients + step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-7:
            break
    error = window.error(window.measure(coefficients[1], moves[1]).influence)
    return float(abs(coefficients[1] - truth) < 1.96 * error)


def slope(studies=2000):
    """Of risks whose complementary log-log is stretched, so that their true slope is 0.8."""
    rng, truth, rows = np.random.default_rng(0), 0.8, []
    for n, spread, rate, other in SETTINGS:
        for _ in range(studies):
            hazard = rate * np.exp(spread * rng.normal(size=n))
            risk = hazard / (hazard + other) * -np.expm1(-hazard - other)
            # Few stretched risks are then too near one to be told apart.
            x = (np.log(-np.log1p(-np.minimum(risk, 1 - 1e-15))) - 1) / truth
            time, status = follow(rng, hazard, other)
            row = jm.evaluate_risks(-np.expm1(-np.exp(x)), time, status, **WINDOW).iloc[0]
            covered = covers(row, "calibration_slope", truth)
            rows.append(
                {
                    "setting": (n, spread, rate, other),
                    "events": row.n_events,
                    "slope": row.calibration_slope,
                    "has_interval": not np.isnan(covered),
                    "coverage": covered,
                    "by_likelihood": np.nan
                    if np.isnan(covered)
                    else likelihood_covers(x, time, status, truth),
                }
            )
    groups = pd.DataFrame(rows).groupby("setting", sort=False)
    return groups.mean().assign(slope=groups.slope.median())


def patients(rng, n, n_covariates=1, censored=True):
    """Only the first covariate has an effect."""
    table = pd.DataFrame(rng.normal(size=(n, n_covariates))).add_prefix("x")
    time, status = follow(rng, 0.4 * np.exp(0.7 * table.x0.to_numpy()), censored=censored)
    return table.assign(time=time, status=status)


def fitted(table):
    terms = " + ".join(table.filter(regex=r"x\d+"))
    return jm.survival(f"Surv(time, status) ~ {terms}", table, baseline="weibull", threads=1)


def brier(studies=1000):
    """How often the intervals cover the scores that one fit has in a large study with no censoring."""
    rng, rows = np.random.default_rng(1), []
    fit = fitted(patients(rng, 300))

    def scores(table):
        return fit.evaluate(table, **WINDOW, integrated=True, threads=1).iloc[0]

    truth = scores(patients(rng, 400_000, censored=False))
    for n in (60, 150, 1000):
        for row in (scores(patients(rng, n)) for _ in range(studies)):
            names = ("integrated_brier", "null_integrated_brier")
            rows.append({"subjects": n} | {name: covers(row, name, truth[name]) for name in names})
    return pd.DataFrame(rows).groupby("subjects").agg(["count", "mean"])


def optimism(studies=60, replicates=50):
    """Ten covariates, of which nine are noise. The truth is each fit's score in 10,000 new subjects."""
    rng, tables = np.random.default_rng(2), []
    for n in (100, 300):
        for seed in range(studies):
            fit = fitted(patients(rng, n, 10))
            new = fit.evaluate(patients(rng, 10_000, 10, False), **WINDOW, integrated=True, threads=1)
            found = fit.validate(**WINDOW, n=replicates, seed=seed, progress=False)
            truth = new[MEASURES].iloc[0].to_numpy()
            tables.append(found.table.assign(subjects=n, truth=truth, failed=found.n_failed))
    table = pd.concat(tables).assign(error=lambda rows: rows.corrected - rows.truth)
    groups = table.groupby(["subjects", "measure"], sort=False)
    means = groups[["apparent", "corrected", "truth", "failed"]].mean()
    return means.assign(se_of_bias=groups.error.sem())


def seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def speed():
    """Seconds on one thread, for a joint model with a random slope and a spline baseline."""
    rows = {}
    for n in (300, 10_000):
        data = simulated.cohort(n)
        fit = jm.joint(simulated.MARKER, simulated.EVENT, data, "time", threads=1)
        fit.evaluate(data, 2, 3, threads=1)
        rows[n] = {
            "evaluate": seconds(fit.evaluate, data, 2, 3, threads=1),
            "integrated": seconds(fit.evaluate, data, 2, 3, integrated=True, threads=1),
            "validate": seconds(fit.validate, 2, 3, progress=False),
            "not integrated": seconds(fit.validate, 2, 3, integrated=False, progress=False),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (slope, brier, optimism, speed)}
    for name in sys.argv[1:] or parts:
        print(parts[name]().round(4).to_string(), end="\n\n", flush=True)
