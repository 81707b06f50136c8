"""python -m benchmarks.growth [WORD ...]: the cost of ten times the visits, strata and so on. Linux only."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.costs import growth, measured, shown
from benchmarks.sweep_models import ADMISSIONS, glmm, joint, survival, with_series
from tests import histories, simulated

SUBJECTS = 5_000


def recurrences(count):
    """Visits and rows of a fifth of the subjects, who have about so many events each in five years."""
    rng, n = np.random.default_rng(count), SUBJECTS // 5
    x, effect, frailty = np.arange(n) % 2, rng.normal(size=n), rng.normal(0, 0.5, n)
    end = np.minimum(rng.exponential(10 / np.exp(0.3 * x + 0.3 * effect + 0.8 * frailty)), 5)
    events = rng.poisson(count * end / 5 * np.exp(0.4 * x + 0.3 * effect + frailty))
    rows = pd.DataFrame({"id": np.repeat(np.arange(n), events + 1)})
    last = ~rows.id.duplicated(keep="last")
    rows["stop"] = end[rows.id] * np.where(last, 1, rng.random(len(rows)))
    rows = rows.assign(x=x[rows.id], admitted=~last * 1, died=(last & (rows.stop < 5)) * 1)
    rows = rows.sort_values(["id", "stop"])
    rows["start"] = rows.groupby("id").stop.shift(fill_value=0.0)
    visits = pd.DataFrame({"id": np.repeat(np.arange(n), 5), "time": np.tile(np.arange(5.0), n)})
    visits = visits.assign(x=x[visits.id], y=effect[visits.id] + rng.normal(0, 0.5, len(visits)))
    return visits[visits.time < end[visits.id]], rows


def fitting(model, make):
    return lambda count: partial(model, make(count))


def in_strata(count):
    return simulated.cohort(4 * SUBJECTS).assign(stratum=lambda d: d.id % count)


def predicting(method):
    def prepare(count):
        data = simulated.cohort(SUBJECTS)
        return partial(getattr(joint()(data), method), data, 3, np.linspace(4, 9, count), threads=1)

    return prepare


def with_visits(count):
    return simulated.cohort(SUBJECTS, visits=count)


#: The smaller count, and the function of a count that gives the call to measure.
CASES = {
    "visits: joint": (20, fitting(joint(), with_visits)),
    "visits: binary marker": (
        20,
        fitting(
            joint("flag ~ time + (time | id)", "Surv(exit, status) ~ x + value(flag)", family="binomial"),
            with_visits,
        ),
    ),
    "visits: binary GLMM": (
        20,
        fitting(glmm("y ~ t + x + (t | g)"), partial(simulated.groups, SUBJECTS)),
    ),
    "visits: car1": (
        20,
        fitting(
            glmm(simulated.MARKER, "gaussian", residual="car1(time | id)"),
            lambda count: with_series(SUBJECTS // 5, visits=count),
        ),
    ),
    "events a subject: a frailty": (5, fitting(survival(**ADMISSIONS), recurrences)),
    "events a subject: joint": (5, fitting(joint(histories.MARKER, **ADMISSIONS), recurrences)),
    "strata": (10, fitting(joint(event=f"{simulated.EVENT} + strata(stratum)"), in_strata)),
    "centres": (
        20,
        fitting(joint(event=f"{simulated.EVENT} + (1 | centre)"), partial(simulated.in_centres, SUBJECTS)),
    ),
    "prediction times: survival": (5, predicting("predict_survival")),
    "prediction times: marker": (5, predicting("predict_marker")),
}


def main(words):
    warnings.simplefilter("ignore")
    print("| What grows | From | Seconds | Growth: time, memory |\n|---|---|---|---|")
    for name, (count, prepare) in CASES.items():
        if not words or any(word in name for word in words):
            # The first call only warms things up.
            _, small, large = (measured(prepare(count * factor))[1] for factor in (1, 1, 10))
            print(f"| {name} | {count} | {shown(small.seconds)} | {growth(small, large)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
